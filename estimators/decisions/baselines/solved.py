"""The base of estimators that predict the parameters and then call the solver."""

import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from estimators.decisions.base import DecisionEstimator, only
from estimators.feasibility.base import Outcome
from ltof_gym._core.arrays import as_row
from ltof_gym.solvers.solution import SOLVED

#: How much of an unsolvable estimate's distance from the mean is kept, attempt by attempt.
RETREATS = (0.75, 0.5, 0.0)


class SolvingEstimator(DecisionEstimator):
    """Solves for the estimated parameters.

    An estimate can leave the range where the problem has a solution, as a negative demand
    does. Such a row is moved towards the training mean until it has one, with a warning.
    """

    n_jobs: int | None
    mean_parameters_: np.ndarray

    def _step(self, names: Sequence[str] | None) -> Callable[[Any], np.ndarray]:
        local, estimate = threading.local(), self._row_estimator()

        def decide(row: Any) -> np.ndarray:
            row = as_row(row, self._width, names)
            if not hasattr(local, "solver"):
                local.solver = self.problem_.make_solver()
            x, status = local.solver(row if self.known_ else estimate(row))
            return x if status in SOLVED else only(*self._decide(row[None]))

        return decide

    def _row_estimator(self) -> Callable[[np.ndarray], np.ndarray]:
        return lambda row: self._estimate(row[None])[0]

    def _decide(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | Outcome]:
        params = rows if self.known_ else self._estimate(rows)
        solution = self.problem_.solve(params, n_jobs=self.n_jobs, cache=False)
        x = solution.x
        outcome = np.where(solution.solved, Outcome.SOLVER, Outcome.FAILED)
        for share in () if self.known_ else RETREATS:
            failed = np.flatnonzero(outcome == Outcome.FAILED)
            if not len(failed):
                break
            typical = self.mean_parameters_ + share * (params[failed] - self.mean_parameters_)
            retry = self.problem_.solve(typical, n_jobs=self.n_jobs, cache=False)
            x[failed], outcome[failed[retry.solved]] = retry.x, Outcome.FALLBACK
        if count := np.count_nonzero(outcome == Outcome.FALLBACK):
            warnings.warn(
                f"The problem has no solution for the estimated parameters of {count} row(s), so "
                "they were moved towards the training mean. decide(X) shows which.",
                stacklevel=2,
            )
        x[outcome == Outcome.FAILED] = np.nan
        return x, outcome
