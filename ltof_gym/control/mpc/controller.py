"""Model predictive control as a function of one observation."""

import threading
from collections.abc import Sequence
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np
from scipy.linalg.blas import ddot

from ltof_gym._core.arrays import in_column_order
from ltof_gym._core.settings import as_limit
from ltof_gym._core.specification import Specification
from ltof_gym._core.traced import Formula, traced
from ltof_gym.control.mpc.dense import Condensed
from ltof_gym.control.mpc.linear import LinearPlanner, condense
from ltof_gym.control.mpc.nonlinear import NonlinearPlanner
from ltof_gym.control.mpc.program import HorizonProgram, LinearProgram
from ltof_gym.ops import Array
from ltof_gym.systems import ControlSystem, is_linear
from ltof_gym.systems.checks import require_system
from ltof_gym.systems.observation import LARGEST
from ltof_gym.systems.sampling import probe_rows

#: The statuses of a solve that did what was asked, within the state bounds.
SOLVED = ("optimal", "relaxed", "local")


class RecedingHorizon(Specification):
    """Maps one 1-D observation to the first action of the best plan. It is thread-safe.

    See `estimators.MPCPolicy` for the arguments and the statuses. Each call starts from the last
    one on its thread, which saves time and changes the answer only among equally good plans.
    """

    #: The names of an observation's entries, where they are not the layout's.
    names: Sequence[str] | None = None

    def __init__(
        self,
        system: ControlSystem,
        horizon: int,
        relax: bool = False,
        time_limit: float | None = 15.0,
        terminal_bounds: bool = True,
    ) -> None:
        require_system(system)
        seconds = as_limit(time_limit, "time_limit")
        self.system, self.horizon, self.n_inputs = system, horizon, system.layout(horizon).size
        self.is_linear, self.terminal_bounds = is_linear(system), bool(terminal_bounds)
        self.remembers = bool(system.n_memory)
        self.relax = not self.is_linear or bool(relax and system.n_integers)
        self.seconds = seconds if seconds < np.inf else 0.0

    def __call__(self, observation: Any) -> np.ndarray:
        """The action."""
        return self._solve(observation)[0]

    def act(self, observation: Any) -> tuple[np.ndarray, str]:
        """The action, which is always admissible, and the status of the solve."""
        return self._solve(observation)[:2]

    def plan(self, observation: Any) -> tuple[np.ndarray, np.ndarray, str]:
        """The action, the unrounded plan of shape (horizon, n_actions), and the status."""
        action, status, variables = self._solve(observation)
        code = self.program.encoding
        stages = variables[: self.program.n_controls].reshape(self.horizon, -1)[:, : code.size]
        return action, code.origin + stages @ code.decoder.T, status

    def prepare(self) -> None:
        """Build the solver now rather than in the first step."""
        self._planner()
        self._first_action  # noqa: B018

    def forget(self) -> None:
        """Make this thread's next solve independent of the earlier ones."""
        self._planner().forget()

    @cached_property
    def program(self) -> HorizonProgram:
        """The problem that each step solves."""
        kind: Any = LinearProgram if self.is_linear else HorizonProgram
        return kind(self.system, self.horizon, self.relax, self.terminal_bounds)

    def _solve(self, observation: Any) -> tuple[np.ndarray, str, np.ndarray]:
        # The relaxation takes microseconds, so each NumPy call here counts.
        program = self.program
        if type(observation) is not np.ndarray:
            observation = in_column_order(observation, self.names or program.layout.names)
        row = np.asarray(observation, dtype=np.float64)
        if row.ndim != 1:
            raise ValueError(f"Pass one 1-D observation, not an array of shape {row.shape}.")
        if len(row) != self.n_inputs or not isfinite(ddot(row, row)):
            row = program.layout.rows(row)[0].clip(-LARGEST, LARGEST)
        variables, status = self._planner()(program.parameters(row))
        if status == "unbounded":
            raise ValueError("The cost has no minimum. Bound each input that has a price.")
        if variables is None:
            variables = self._stand_in(row)
        first = variables[: program.encoding.size]
        if self.remembers:
            first = np.concatenate((first, row[program.layout.memory_columns]))
        status = "relaxed" if self.relax and status == "optimal" else status
        return self._first_action(first[None])[0], status, variables

    def _stand_in(self, row: np.ndarray) -> np.ndarray:
        """The variables to act on when a solve ends without any plan."""
        program, code = self.program, self.program.encoding
        stages = np.zeros(program.n_controls).reshape(self.horizon, -1)
        if program.binary.any():
            stages[:, : code.size] = [code.encode(action) for action in self._relaxed.plan(row)[1]]
        return stages.ravel()

    def _planner(self) -> Any:
        own, program = self._threads, self.program
        if not hasattr(own, "planner"):
            seconds = self.seconds or np.inf
            if isinstance(program, LinearProgram):
                own.planner = LinearPlanner(program, self._condensed, seconds)
            else:
                own.planner = NonlinearPlanner(program, seconds)
        return own.planner

    @cached_property
    def _threads(self) -> threading.local:
        return threading.local()

    @cached_property
    def _condensed(self) -> Condensed | None:
        return condense(self.program)  # type: ignore[arg-type]

    @cached_property
    def _relaxed(self) -> "RecedingHorizon":
        return RecedingHorizon(self.system, self.horizon, True, None, self.terminal_bounds)

    @cached_property
    def _first_action(self) -> Formula:
        code = self.program.encoding

        def formula(rows: Array) -> Array:
            action = code.origin + rows[:, : code.size] @ code.decoder.T
            return self.system.actions.admissible(action, rows[:, code.size :])

        _, memory, actions, _ = probe_rows(self.system)
        return traced(formula, np.hstack([[code.encode(action) for action in actions], memory]))
