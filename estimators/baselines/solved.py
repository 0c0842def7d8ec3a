"""The base of estimators that predict the parameters and then call the solver."""

import copy
import threading
import warnings
from collections.abc import Callable

import numpy as np
from sklearn.utils.validation import check_is_fitted

from estimators.deciding.estimator import DecisionEstimator, failure
from estimators.feasibility.base import Outcome
from ltof_gym._arrays import as_array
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

    def compile(self) -> Callable[[np.ndarray], np.ndarray]:
        """A thread-safe function from one 1-D row to one decision, equal to `predict`."""
        check_is_fitted(self)
        fitted, local = copy.copy(self), threading.local()
        estimate = fitted._row_estimator()

        def decide(row: np.ndarray) -> np.ndarray:
            row = as_array(row, "row", (fitted.n_features_in_,))
            if not hasattr(local, "solver"):
                local.solver = fitted.problem_.make_solver()
            x, status = local.solver(row if fitted.known_ else estimate(row))
            if status in SOLVED:
                return x
            x, outcome = fitted._decide(row[None])
            if np.any(outcome == Outcome.FAILED):
                raise failure(np.zeros(1, int))
            return x[0]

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
