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
from ltof_gym.control.mpc.linear_program import LinearProgram, has_constant_matrices
from ltof_gym.control.mpc.nonlinear import NonlinearPlanner
from ltof_gym.control.mpc.piecewise.atoms import NotPiecewiseLinear
from ltof_gym.control.mpc.piecewise.planner import PiecewisePlanner
from ltof_gym.control.mpc.piecewise.program import PiecewiseProgram
from ltof_gym.control.mpc.plan import Planner
from ltof_gym.control.mpc.program import HorizonProgram
from ltof_gym.control.mpc.rounding import RelaxAndRound
from ltof_gym.ops import Array
from ltof_gym.solvers.instance import Limits
from ltof_gym.systems import ControlSystem, is_linear
from ltof_gym.systems.checks import require_formulas, require_system
from ltof_gym.systems.observation import LARGEST
from ltof_gym.systems.sampling import probe_rows

#: The statuses of a solve that did what was asked, within the state bounds and constraints.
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
        gap: float = 1e-6,
    ) -> None:
        require_system(system)
        seconds = as_limit(time_limit, "time_limit")
        self.system, self.horizon, self.n_inputs = system, horizon, system.layout(horizon).size
        if not isinstance(gap, int | float | np.number) or not 0 <= gap < 1:
            raise ValueError(f"gap must be a share from 0 to below 1, such as 0.01, not {gap!r}.")
        self.relax, self.terminal_bounds = bool(relax and system.n_integers), bool(terminal_bounds)
        self.seconds, self.gap = seconds if seconds < np.inf else 0.0, float(gap)

    @property
    def is_exact(self) -> bool:
        """Whether a solve that ends in time is the optimum, within the gap."""
        return not self.relax and type(self.program) is not HorizonProgram

    def __call__(self, observation: Any) -> np.ndarray:
        """The action."""
        return self._solve(observation)[0]

    def act(self, observation: Any) -> tuple[np.ndarray, str]:
        """The action, which is always admissible, and the status of the solve."""
        return self._solve(observation)[:2]

    def plan(self, observation: Any) -> tuple[np.ndarray, np.ndarray, str]:
        """The action, the plan of shape (horizon, n_actions), and the status."""
        action, status, variables = self._solve(observation)
        return action, self.program.decode(variables), status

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
        system, horizon = self.system, self.horizon
        if not is_linear(system):
            require_formulas(system, symbols=True)
        if has_constant_matrices(system):
            return LinearProgram(system, horizon, self.relax, self.terminal_bounds)
        try:
            return PiecewiseProgram(system, horizon, self.terminal_bounds)
        except NotPiecewiseLinear:
            return HorizonProgram(system, horizon, True, self.terminal_bounds)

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
        p = program.parameters(row)
        variables, status = self._planner()(p)[:2]
        if status == "nonconvex":
            variables, status = self._planner(local=True)(p)[:2]
        if status == "unbounded":
            raise ValueError("The cost has no minimum. Bound each input that has a price.")
        if variables is None:
            variables = self._stand_in(row)
        first = variables[: program.encoding.size]
        if self.n_inputs > self._memory_start:
            first = np.concatenate((first, row[self._memory_start :]))
        status = "relaxed" if self.relax and status == "optimal" else status
        return self._first_action(first[None])[0], status, variables

    def _stand_in(self, row: np.ndarray) -> np.ndarray:
        """The variables to act on when a solve ends without any plan."""
        program, code = self.program, self.program.encoding
        stages = np.zeros(program.n_controls).reshape(self.horizon, -1)
        if self.is_exact and self.system.n_integers:
            stages[:, : code.size] = [code.encode(action) for action in self._relaxed.plan(row)[1]]
        return stages.ravel()

    def _planner(self, local: bool = False) -> Planner:
        """This thread's planner, or its `local` one for steps that are not convex."""
        own = vars(self._threads).setdefault("planners", {})
        if local not in own:
            program, limits = self.program, Limits(self.seconds or np.inf, self.gap)
            planner: Planner
            if isinstance(program, LinearProgram):
                planner = LinearPlanner(program, self._condensed, limits)
            elif isinstance(program, PiecewiseProgram) and not local:
                planner = PiecewisePlanner(program, limits, self.relax)
            else:
                planner = NonlinearPlanner(program, limits.seconds)
            if self.system.n_integers and (local or not self.is_exact):
                planner = RelaxAndRound(program, planner, limits.seconds)
            own[local] = planner
        return own[local]

    @cached_property
    def _memory_start(self) -> int:
        return self.program.layout.memory_columns.start

    @cached_property
    def _threads(self) -> threading.local:
        return threading.local()

    @cached_property
    def _condensed(self) -> Condensed | None:
        return condense(self.program)  # type: ignore[arg-type]

    @cached_property
    def _relaxed(self) -> RecedingHorizon:
        return RecedingHorizon(
            self.system, self.horizon, True, self.seconds or None, self.terminal_bounds
        )

    @cached_property
    def _first_action(self) -> Formula:
        code = self.program.encoding

        def formula(rows: Array) -> Array:
            action = code.decode(rows[:, : code.size])
            return self.system.actions.admissible(action, rows[:, code.size :])

        _, memory, actions, _ = probe_rows(self.system)
        return traced(formula, np.hstack([[code.encode(action) for action in actions], memory]))
