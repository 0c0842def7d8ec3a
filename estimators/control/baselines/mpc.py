"""Model predictive control by a solver, behind the interface of the learned policies."""

import time
import warnings
from collections import Counter
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from estimators._validation import all_or_nothing, input_names, prediction_rows
from estimators.control.base import ControlEstimator
from ltof_gym._core.parallel import parallel_map
from ltof_gym.control.mpc import SOLVED, RecedingHorizon
from ltof_gym.control.mpc.plan import roll_out
from ltof_gym.solvers.solution import Solution
from ltof_gym.systems import ControlSystem

CHUNK_ROWS = 64


class MPCPolicy(ControlEstimator):
    """Solves the optimal control problem over the preview, and applies its first action.

    The answer is exact for a plant whose formulas are piecewise linear, with convex quadratic
    costs. For any other it is a local optimum. Every action is admissible, whatever the status:

    ============ ===========================================================================
    "optimal"    The exact optimum, within `gap`.
    "relaxed"    With `relax`: a rounded plan, solved again and improved by local changes.
    "local"      The same for a nonlinear plant, from a local optimum.
    "infeasible" No plan was found within the state bounds and constraints. This violates least.
    "time_limit" The best plan found in time, or else the rounded relaxation.
    "failed"     The solvers broke down, as on values far outside the plant's range.
    ============ ===========================================================================

    Parameters
    ----------
    system : ControlSystem
    horizon : int, default=30
    relax : bool, default=False
        Round a relaxation and don't search. It is not exact, and its time grows only slowly
        with the horizon.
    gap : float, default=1e-6
        A search over integers may stop once its plan is within this share of the least cost.
    time_limit : float or None, default=15.0
        Seconds for one solve.
    terminal_bounds : bool, default=True
        Whether the state bounds hold after the last step too.
    n_jobs : int, optional
        Workers for many rows, through joblib.

    Attributes
    ----------
    exact_ : bool
        Whether a solve that ends in time is the exact optimum.
    fit_seconds_ : float

    Examples
    --------
    >>> from ltof_gym.systems import building
    >>> mpc = MPCPolicy(building(), horizon=2).fit()
    >>> mpc.solve([[4.2, 0.0, 1.0, 0.0, 1.0, 0.0]]).status.tolist()
    ['optimal']
    """

    def __init__(
        self,
        system: ControlSystem,
        horizon: int = 30,
        relax: bool = False,
        *,
        gap: float = 1e-6,
        time_limit: float | None = 15.0,
        terminal_bounds: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.system = system
        self.horizon = horizon
        self.relax = relax
        self.gap = gap
        self.time_limit = time_limit
        self.terminal_bounds = terminal_bounds
        self.n_jobs = n_jobs

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Build the problem. Nothing is learned, so `X` is only checked and may be left out.

        Parameters
        ----------
        X : array-like of shape (rows, n_features), optional
        y : ignored

        Returns
        -------
        self
        """
        with all_or_nothing(self):
            settings = (self.relax, self.time_limit, self.terminal_bounds, self.gap)
            controller = self.controller_ = RecedingHorizon(self.system, self.horizon, *settings)
            self._fitting_rows(np.zeros((1, controller.n_inputs)) if X is None else X)
            controller.names, self.exact_ = input_names(self), controller.is_exact
            controller.prepare()
        return self

    system_ = property(lambda self: self.controller_.system)  # type: ignore[assignment]
    horizon_ = property(lambda self: self.controller_.horizon)  # type: ignore[assignment]

    def solve(self, X: Any) -> Solution:
        """The action for each row, with the cost of its plan, its status and its time.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)

        Returns
        -------
        Solution
        """
        rows = prediction_rows(self, X)
        jobs = [
            (self.controller_, rows[i : i + CHUNK_ROWS]) for i in range(0, len(rows), CHUNK_ROWS)
        ]
        parts = zip(*parallel_map(_solve_rows, jobs, self.n_jobs, "solving"), strict=True)
        return Solution(*(np.concatenate(part) for part in parts))

    def predict(self, X: Any) -> np.ndarray:
        """The action ``[u, delta]`` for each row. Warns of any row that was not solved.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)

        Returns
        -------
        ndarray of shape (rows, n_actions)
        """
        solution = self.solve(X)
        unsolved = Counter(status for status in solution.status.tolist() if status not in SOLVED)
        if unsolved:
            warnings.warn(
                f"Of {len(solution.x)} MPC solves, some ended as {dict(unsolved)}. Their actions "
                "are admissible; solve(X) gives each row's status.",
                RuntimeWarning,
                stacklevel=2,
            )
        return solution.x

    def compile(self) -> RecedingHorizon:
        """A warm-started function from one observation to one action. `act` adds the status."""
        check_is_fitted(self)
        return self.controller_


def _solve_rows(controller: RecedingHorizon, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    answers = []
    for row in rows:
        controller.forget()
        start = time.perf_counter()
        answers.append((*controller.plan(row), time.perf_counter() - start))
    actions, plans, statuses, seconds = (np.array(part) for part in zip(*answers, strict=True))
    return actions, roll_out(controller.program, rows, plans).cost, statuses, seconds
