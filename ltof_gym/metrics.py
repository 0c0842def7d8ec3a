"""How good decisions are: regret, violation and their prices."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ltof_gym._core.arrays import as_weights
from ltof_gym.problems.base import Problem

#: A unit of violation costs this many times what it could save.
PRICE_MARGIN = 10.0
PRICING_ROWS, PROBED_VARIABLES = 8, 256


@dataclass(eq=False)
class Assessment:
    """Decisions measured against the reference solver, row by row.

    Attributes
    ----------
    regret : ndarray
        The cost above the optimum, plus priced violations. Never negative.
    optimum : ndarray
        The reference objective, in the problem's own sense.
    violation : ndarray
        The worst violation.
    feasible : ndarray of bool
        Whether that is within the problem's tolerance.
    """

    regret: np.ndarray
    optimum: np.ndarray
    violation: np.ndarray
    feasible: np.ndarray

    def relative_regret(self, sample_weight: Any = None) -> float:
        """Total regret over the total absolute optimum; mean regret if every optimum is 0."""
        weights = as_weights(sample_weight, len(self.regret))
        counted = weights > 0
        regret, scale = (
            np.average(values[counted], weights=weights[counted])
            for values in (self.regret, np.abs(self.optimum))
        )
        return float(regret / (scale or 1.0))


def assess(problem: Problem, x: Any, params: Any, *, n_jobs: int | None = None) -> Assessment:
    """Measure decisions `x` under the true `params`.

    An infeasible decision earns nothing for undercutting the optimum, and pays for its
    violations. A row that the reference solver can't solve raises an error.

    Parameters
    ----------
    problem : Problem
    x : array-like of shape (rows, n_variables)
    params : array-like of shape (rows, n_parameters)
    n_jobs : int, optional
        The joblib workers for the reference solves.

    Returns
    -------
    Assessment

    Examples
    --------
    >>> from ltof_gym.problems import Portfolio
    >>> assess(Portfolio(np.eye(2), 0.5), [[0.5, 0.5]], [[0.5, 0.0]]).regret
    array([0.0625])
    """
    x, params = problem.check_rows(x, params)
    optimum = problem.solve(params, n_jobs=n_jobs).require_solved("Regret").objective
    problem, x = problem.before_recourse(x)
    cost, violations = problem.cost_and_violations(x, params)
    excess = np.maximum(cost - (-optimum if problem.maximize else optimum), 0.0)
    # A decision outside the objective's domain has no finite cost.
    excess[np.isnan(excess)] = np.inf
    worst = violations.max(1)
    feasible = worst == 0
    if not feasible.all():
        excess += penalty(problem, violations, violation_prices(problem, params))
    return Assessment(excess, optimum, worst, feasible)


def regret(problem: Problem, x: Any, params: Any) -> np.ndarray:
    """Each row's regret. See `assess`.

    Parameters
    ----------
    problem : Problem
    x : array-like of shape (rows, n_variables)
    params : array-like of shape (rows, n_parameters)

    Returns
    -------
    ndarray of shape (rows,)
    """
    return assess(problem, x, params).regret


def relative_regret(problem: Problem, x: Any, params: Any, sample_weight: Any = None) -> float:
    """Total regret over the total absolute optimum. See `assess`.

    Parameters
    ----------
    problem : Problem
    x : array-like of shape (rows, n_variables)
    params : array-like of shape (rows, n_parameters)
    sample_weight : array-like of shape (rows,), optional

    Returns
    -------
    float
    """
    return assess(problem, x, params).relative_regret(sample_weight)


def feasible_share(problem: Problem, x: Any, params: Any) -> float:
    """The share of rows whose worst violation is within the problem's tolerance.

    Parameters
    ----------
    problem : Problem
    x : array-like of shape (rows, n_variables)
    params : array-like of shape (rows, n_parameters)

    Returns
    -------
    float
    """
    problem, x = problem.before_recourse(problem.check_decisions(x))
    return float(np.mean(problem.is_feasible(x, params)))


def penalty(problem: Problem, violations: np.ndarray, prices: np.ndarray | float) -> np.ndarray:
    """What each row pays for its `violations`: nothing if it is feasible within tolerance."""
    return (violations * prices).sum(1)


def violation_prices(problem: Problem, params: np.ndarray) -> np.ndarray:
    """The cost of a unit of violation in each column of `Problem.cost_and_violations`.

    This is the problem's `violation_price` if it has one. Otherwise it is ten times the steepest
    slope of the cost over the slope of the constraint, at the optima of a few rows of `params`,
    so it follows the units of both.

    Parameters
    ----------
    problem : Problem
    params : ndarray of shape (rows, n_parameters)

    Returns
    -------
    ndarray of shape (n_constraints + n_variables,)
    """
    n = problem.n_variables
    if problem.violation_price is not None:
        width = sum(map(len, problem.uncertain_constraints)) + n
        return np.full(width, float(problem.violation_price))
    # Spread over the rows' sizes, so that their order does not matter.
    order = np.argsort(params.sum(1), kind="stable")
    sample = params[order[np.linspace(0, len(order) - 1, PRICING_ROWS).astype(int)]]
    solution = problem.solve(sample)
    if not solution.solved.any():
        solution.require_solved("Pricing violations")
    optima, sample = solution.x[solution.solved], sample[solution.solved]
    size = np.abs(optima).max(0)
    size[size < 1e-9 * size.max()] = size.max()
    size[size == 0] = 1.0
    # Steps of a tenth of each variable's size also see a cost that is flat at its optimum.
    changes = np.zeros(1 + sum(map(len, problem.uncertain_constraints)))
    for first in range(0, n, PROBED_VARIABLES):
        steps = np.eye(min(PROBED_VARIABLES, n - first), n, first) * size / 10
        for x, row in zip(optima, sample, strict=True):
            points = np.vstack([x, x + steps, x - steps])
            with np.errstate(all="ignore"):
                values = np.column_stack(problem.evaluate(points, np.tile(row, (len(points), 1))))
                change = np.nan_to_num(np.abs(values[1:] - values[0]), posinf=0.0)
            changes = np.maximum(changes, change.max(0))
    reach = np.concatenate([changes[1:], size / 10])
    return PRICE_MARGIN * (changes[0] or 1.0) / np.where(reach > 0, reach, 1.0)
