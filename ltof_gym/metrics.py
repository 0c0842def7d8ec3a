"""How good decisions are: regret, violation and their prices."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ltof_gym._core.arrays import as_weights
from ltof_gym.problems.base import Problem
from ltof_gym.problems.pricing import violation_prices as violation_prices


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
    problem, x = problem.realized(x, params)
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
    x, params = problem.check_rows(x, params)
    problem, x = problem.realized(x, params)
    return float(np.mean(problem.is_feasible(x, params)))


def penalty(problem: Problem, violations: np.ndarray, prices: np.ndarray | float) -> np.ndarray:
    """What each row pays for its `violations`: nothing if it is feasible within tolerance."""
    return (violations * prices).sum(1)
