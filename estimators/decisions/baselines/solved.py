"""The base of estimators that predict the parameters and then call the solver."""

import threading
import warnings
from collections.abc import Callable

import numpy as np

from estimators.decisions.base import DecisionEstimator
from estimators.decisions.baselines.planner import ScenarioPlanner
from estimators.decisions.results import only
from estimators.feasibility.base import Outcome
from ltof_gym._core.arrays import as_row
from ltof_gym.solvers.solution import SOLVED

#: How much of an unsolvable estimate's distance from the mean is kept, attempt by attempt.
RETREATS = (0.75, 0.5, 0.0)


class SolvingEstimator(DecisionEstimator):
    """Solves for the estimated parameters, or with a `planner_` for scenarios around them.

    An estimate can leave the range where the problem has a solution, as a negative demand
    does. Such a row is moved towards the training mean until it has one, with a warning.
    """

    n_jobs: int | None
    mean_parameters_: np.ndarray
    planner_: ScenarioPlanner | None = None

    def _step(self) -> Callable[[np.ndarray], np.ndarray]:
        if self.planner_ is not None:
            return super()._step()
        local, estimate = threading.local(), self._row_estimator()

        def decide(row: np.ndarray) -> np.ndarray:
            row = as_row(row, self._width, None)
            if not hasattr(local, "solver"):
                local.solver = self.problem_.make_solver()
            x, status = local.solver(row if self.known_ else estimate(row))
            return x if status in SOLVED else only(*self._decide(row[None]))

        return decide

    def _row_estimator(self) -> Callable[[np.ndarray], np.ndarray]:
        return lambda row: self._estimate(row[None])[0]

    def _decide(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | Outcome]:
        params = rows if self.known_ else self._estimate(rows)
        problem = self.problem_
        retreats: tuple[float, ...] = () if self.known_ else RETREATS
        if self.planner_ is None:
            solution = problem.solve(params, n_jobs=self.n_jobs, cache=False)
            x, solved = solution.x, solution.solved
        else:
            x, retreats = self.planner_.plan(rows, params, self.n_jobs), (1.0, *retreats)
            solved = ~np.isnan(x).any(1)
        outcome = np.where(solved, Outcome.SOLVER, Outcome.FAILED)
        is_unknown = np.arange(problem.n_parameters) < problem.n_unknown
        for share in retreats:
            failed = np.flatnonzero(outcome == Outcome.FAILED)
            if not len(failed):
                break
            moves = (1 - share) * (self.mean_parameters_ - params[failed]) * is_unknown
            retry = problem.solve(params[failed] + moves, n_jobs=self.n_jobs, cache=False)
            x[failed], outcome[failed[retry.solved]] = retry.x, Outcome.FALLBACK
        if count := np.count_nonzero(outcome == Outcome.FALLBACK):
            warnings.warn(
                f"The problem has no solution for the estimated parameters of {count} row(s), so "
                "they were moved towards the training mean. decide(X) shows which.",
                stacklevel=2,
            )
        x[outcome == Outcome.FAILED] = np.nan
        return x, outcome
