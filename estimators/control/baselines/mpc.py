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
from ltof_gym.solvers.solution import Solution
from ltof_gym.systems import ControlSystem

CHUNK_ROWS = 64


class MPCPolicy(ControlEstimator):
    """Solves the optimal control problem over the preview, and applies its first action.

    For a `LinearSystem` the answer is exact. For any other plant it is a local optimum of the
    relaxation, rounded, and so not exact. Every action is admissible, whatever the status:

    ============ ===========================================================================
    "optimal"    The exact optimum.
    "relaxed"    The optimum with the integers relaxed, rounded to the nearest allowed level.
    "local"      The same for a nonlinear plant, from a local optimum.
    "infeasible" No plan meets the state bounds. This one violates them least.
    "time_limit" The best plan found in time, or else the rounded relaxation.
    "failed"     The solvers broke down, as on values far outside the plant's range.
    ============ ===========================================================================

    Parameters
    ----------
    system : ControlSystem
    horizon : int, default=30
    relax : bool, default=False
        Solve the relaxation and round, which is far faster and not exact.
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
        time_limit: float | None = 15.0,
        terminal_bounds: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.system = system
        self.horizon = horizon
        self.relax = relax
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
            settings = (self.relax, self.time_limit, self.terminal_bounds)
            controller = self.controller_ = RecedingHorizon(self.system, self.horizon, *settings)
            self._fitting_rows(np.zeros((1, controller.n_inputs)) if X is None else X)
            controller.names, self.exact_ = input_names(self), not controller.relax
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
    system = controller.system
    x, preview, memory = controller.program.layout.split(rows)
    costs = np.zeros(len(rows))
    with np.errstate(all="ignore"):
        for action, signals in zip(plans.swapaxes(0, 1), preview.swapaxes(0, 1), strict=True):
            costs += system.stage_cost(x, action, signals, memory)
            x, memory = system.step(x, action, signals), system.actions.next_memory(memory, action)
        return actions, costs + system.terminal_cost(x, preview[:, -1]), statuses, seconds
