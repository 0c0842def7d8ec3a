"""Model predictive control as a function of one observation."""

import threading
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from ltof_gym._specification import Specification
from ltof_gym.mpc.dense import Condensed
from ltof_gym.mpc.linear import LinearPlanner, condense
from ltof_gym.mpc.nonlinear import NonlinearPlanner
from ltof_gym.mpc.program import LinearProgram, Program
from ltof_gym.ops import Array
from ltof_gym.systems import ControlSystem, is_linear
from ltof_gym.systems._traced import Formula, traced
from ltof_gym.systems.checks import require_system
from ltof_gym.systems.sampling import probe_rows

#: The statuses of a solve that did what was asked, within the state bounds.
SOLVED = ("optimal", "relaxed", "local")


class Controller(Specification):
    """Maps one 1-D observation to the first action of the best plan. It is thread-safe.

    See `estimators.MPCPolicy` for the arguments and the statuses. Each call starts from the last
    one on its thread, which saves time and changes the answer only among equally good plans.
    """

    def __init__(
        self,
        system: ControlSystem,
        horizon: int,
        relax: bool = False,
        time_limit: float | None = 15.0,
        terminal_bounds: bool = True,
    ) -> None:
        require_system(system)
        if time_limit is not None and not (isinstance(time_limit, Real) and time_limit > 0):
            raise ValueError(f"time_limit must be positive seconds or None, not {time_limit!r}.")
        self.system, self.horizon, self.n_inputs = system, horizon, system.layout(horizon).size
        self.is_linear, self.terminal_bounds = is_linear(system), bool(terminal_bounds)
        self.relax = not self.is_linear or bool(relax and system.n_integers)
        self.seconds = 0.0 if time_limit in (None, np.inf) else float(time_limit)  # type: ignore[arg-type]

    def __call__(self, observation: Any) -> np.ndarray:
        """The action."""
        return self.act(observation)[0]

    def act(self, observation: Any) -> tuple[np.ndarray, str]:
        """The action, which is always admissible, and the status of the solve."""
        variables, status, memory = self._solve(observation)
        first = variables[: self.program.encoding.size]
        return self._first_action(np.concatenate((first, memory))[None])[0], status

    def plan(self, observation: Any) -> tuple[np.ndarray, np.ndarray, str]:
        """The action, the unrounded plan of shape (horizon, n_actions), and the status."""
        variables, status, memory = self._solve(observation)
        code = self.program.encoding
        stages = variables[: self.program.n_controls].reshape(self.horizon, -1)[:, : code.size]
        action = self._first_action(np.concatenate((stages[0], memory))[None])[0]
        return action, code.origin + stages @ code.decoder.T, status

    def prepare(self) -> None:
        """Build the solver now rather than in the first step."""
        self._planner()
        self._first_action  # noqa: B018

    def forget(self) -> None:
        """Make this thread's next solve independent of the earlier ones."""
        self._planner().forget()

    @cached_property
    def program(self) -> Program:
        """The problem that each step solves."""
        kind: Any = LinearProgram if self.is_linear else Program
        return kind(self.system, self.horizon, self.relax, self.terminal_bounds)

    def _solve(self, observation: Any) -> tuple[np.ndarray, str, np.ndarray]:
        row, program = np.asarray(observation, dtype=np.float64), self.program
        if row.shape != (self.n_inputs,) or not np.isfinite(row).all():
            program.layout.rows(row)
            raise ValueError(f"Pass one 1-D observation, not an array of shape {row.shape}.")
        variables, status = self._planner()(program.parameters(row))
        if status == "optimal":
            status = "relaxed" if self.relax else status
        elif status == "unbounded":
            raise ValueError("The cost has no minimum. Bound each input that has a price.")
        elif variables is None and program.binary.any():
            plan = self._relaxed.plan(row)[1]
            code, width = program.encoding, program.n_controls // self.horizon
            variables = np.ravel([np.pad(code.encode(a), (0, width - code.size)) for a in plan])
        elif variables is None:
            variables = np.zeros(program.n_controls)
        return variables, status, row[self.n_inputs - self.system.n_memory :]

    def _planner(self) -> Any:
        own = self._threads.__dict__
        if "planner" not in own:
            if isinstance(self.program, LinearProgram):
                own["planner"] = LinearPlanner(self.program, self._condensed, self.seconds)
            else:
                own["planner"] = NonlinearPlanner(self.program, self.seconds)
        return own["planner"]

    @cached_property
    def _threads(self) -> threading.local:
        return threading.local()

    @cached_property
    def _condensed(self) -> Condensed | None:
        return condense(self.program)  # type: ignore[arg-type]

    @cached_property
    def _relaxed(self) -> "Controller":
        """What answers when the search ends without any plan."""
        return Controller(self.system, self.horizon, True, None, self.terminal_bounds)

    @cached_property
    def _first_action(self) -> Formula:
        code = self.program.encoding

        def formula(rows: Array) -> Array:
            action = code.origin + rows[:, : code.size] @ code.decoder.T
            return self.system.actions.admissible(action, rows[:, code.size :])

        _, memory, actions, _ = probe_rows(self.system)
        return traced(formula, np.hstack([[code.encode(action) for action in actions], memory]))
