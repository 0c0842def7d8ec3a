"""How good decisions are: regret, violation and their prices."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ltof_gym._core.arrays import as_weights
from ltof_gym.problems.base import Problem
from ltof_gym.problems.pricing import violation_prices as violation_prices
from ltof_gym.problems.scenarios import sample_average

#: An optimum below this share of the regret is a solver's rounding of zero.
NEGLIGIBLE = 1e-7


class AbsoluteRegretWarning(UserWarning):
    """A relative regret was asked for, and the mean regret was returned."""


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

    def mean_regret(self, sample_weight: Any = None) -> float:
        """The mean regret, in the objective's units."""
        return _mean(self.regret, sample_weight)

    def relative_regret(self, sample_weight: Any = None) -> float:
        """Total regret over the total absolute optimum.

        If every optimum is 0, as where the only costs are those of missing a demand, there is no
        such ratio. It then gives an `AbsoluteRegretWarning` and returns `mean_regret`.
        """
        regret, scale = self.mean_regret(sample_weight), _mean(np.abs(self.optimum), sample_weight)
        if scale > (NEGLIGIBLE * regret if np.isfinite(regret) else 0.0):
            return regret / scale
        warnings.warn(
            "Every row's optimum is 0, so regret can't be relative to it. This is the mean regret "
            "in the objective's units. make_regret_scorer(problem, relative=False) asks for that.",
            AbsoluteRegretWarning,
            stacklevel=3,
        )
        return regret


def assess(problem: Problem, x: Any, params: Any, *, n_jobs: int | None = None) -> Assessment:
    """Measure decisions `x` under the true `params`.

    Recourse variables take their best value under `params`. An infeasible decision earns nothing
    for undercutting the optimum, and pays for its violations. A row that the reference solver
    can't solve raises an error.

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
    solution, sign = problem.solve(params, n_jobs=n_jobs), -1.0 if problem.maximize else 1.0
    judge, x = problem.realized(x, params)
    cost, violations = judge.cost_and_violations(x, params)
    worst, charges = violations.max(1), np.zeros(len(x))
    if worst.any():
        charges = violations @ (prices := violation_prices(judge, params))
        hopeless = (solution.status == "infeasible") & (problem.first_stage is not None)
        if hopeless.any():
            # No first stage leaves a feasible second one, so hindsight too pays for violations.
            best = sample_average(judge, 1, prices).solve(params[hopeless], n_jobs=n_jobs)
            solution.objective[hopeless] = sign * best.objective
            solution.status[hopeless] = best.status
            cost, charges = cost + charges * hopeless, charges * ~hopeless
    optimum = solution.require_solved("Regret").objective
    regret = np.maximum(cost - sign * optimum, 0.0) + charges
    # A decision outside the objective's domain has no finite cost.
    return Assessment(np.where(np.isnan(regret), np.inf, regret), optimum, worst, worst == 0)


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


def _mean(values: np.ndarray, sample_weight: Any) -> float:
    weights = as_weights(sample_weight, len(values))
    return float(np.average(values[weights > 0], weights=weights[weights > 0]))
