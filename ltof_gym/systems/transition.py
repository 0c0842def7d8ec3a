"""One whole step of a plant, as simulations and environments take it."""

from functools import cached_property
from itertools import accumulate, pairwise
from math import isclose

import numpy as np

from ltof_gym import ops
from ltof_gym._core.specification import Specification
from ltof_gym._core.traced import Formula, traced
from ltof_gym.ops import Array
from ltof_gym.systems.base import ControlSystem
from ltof_gym.systems.checks import require_same_order, require_system
from ltof_gym.systems.sampling import probe_rows

#: Past this many states and inputs, NumPy's matrix products beat scalar instructions.
MAX_TRACED_SIZE = 40
#: An action that moves by less than this share of its scale counts as admissible.
ADMISSIBLE = 1e-6


class Transition(Specification):
    """Maps rows ``[x, memory, action, signals]`` to what the step leaves.

    The action is first moved to the nearest admissible one. `plant` gives the dynamics, and
    `system` the costs and limits. Call `apply`, and read its columns with the attributes.

    Attributes
    ----------
    x, memory : slice
        The next state and memory. They sit in the same columns as in the input.
    action : slice
        The action that was applied, likewise.
    violation : slice
        How far each state was out of bounds before the step, then each constraint above zero.
    cost, correction : int
        The stage cost, and the largest change made to the action as a share of its scale.
    """

    def __init__(self, system: ControlSystem, plant: ControlSystem | None = None) -> None:
        self.system, self.plant = system, system if plant is None else plant
        require_system(self.plant)
        for size in ("n_states", "n_inputs", "n_integers", "n_disturbances"):
            if getattr(self.plant, size) != getattr(system, size):
                raise ValueError(
                    f"The plant has {size}={getattr(plant, size)}, but the system has "
                    f"{getattr(system, size)}."
                )
        require_same_order(system, self.plant, "The plant")
        ours, theirs = system.sample_time, self.plant.sample_time
        if ours and theirs and not isclose(ours, theirs, rel_tol=1e-6):
            raise ValueError(f"A step of the system is {ours:g} s, but the plant's {theirs:g} s.")
        n_limits = system.n_states + system.n_constraints
        widths = (0, system.n_states, system.n_memory, system.n_actions, n_limits)
        parts = (slice(*ends) for ends in pairwise(accumulate(widths)))
        self.x, self.memory, self.action, self.violation = parts
        self.cost, self.correction = self.violation.stop, self.violation.stop + 1

    def prices(self, signals: np.ndarray) -> np.ndarray:
        """The price of a unit in each column of `violation`, given a sample of the signals."""
        system = self.system
        return np.concatenate([system.violation_prices(signals), system.constraint_prices(signals)])

    def require_accurate(self, x: np.ndarray, action: np.ndarray, signals: np.ndarray) -> None:
        """Raise an error if the plant's `derivative` is integrated badly in these steps."""
        self.plant.require_accurate(np.hstack([x, action, self._felt(signals)]))

    @property
    def advice(self) -> str:
        """What else a value that is not finite may be due to."""
        return " The integration may be unstable: pass more substeps." * bool(self.plant.integrator)

    @cached_property
    def apply(self) -> Formula:
        """The function from C-ordered float64 rows to rows."""
        if self.system.n_states + self.system.n_actions > MAX_TRACED_SIZE:
            return self._formula
        return traced(self._formula, np.hstack(probe_rows(self.system)))

    @cached_property
    def _admit(self) -> Formula:
        """`_admission`, traced by itself where only the states are too many for that."""
        system = self.system
        if system.n_actions <= MAX_TRACED_SIZE < system.n_states + system.n_actions:
            return traced(self._admission, np.hstack(probe_rows(system)[1:3]))
        return self._admission

    def _admission(self, rows: Array) -> Array:
        """From ``[memory, action]`` to the next memory, the action applied and its correction."""
        system = self.system
        memory, wanted = rows[:, : system.n_memory], rows[:, system.n_memory :]
        action = system.actions.admissible(wanted, memory, nearest=True)
        correction = ops.amax(ops.abs(action - wanted) / system.scales.action)
        return ops.concatenate(
            [system.actions.next_memory(memory, action), action, correction[:, None]]
        )

    def _felt(self, signals: Array) -> Array:
        """The signals of `plant`, which shares only its disturbances with `system`."""
        plant = self.plant
        if plant is self.system:
            return signals
        unused = np.zeros((len(signals), plant.n_signals - plant.n_disturbances))
        return np.hstack([signals[:, : plant.n_disturbances], unused])

    def _formula(self, rows: Array) -> Array:
        system, plant = self.system, self.plant
        x, memory, signals = rows[:, self.x], rows[:, self.memory], rows[:, self.action.stop :]
        admitted = self._admit(rows[:, self.memory.start : self.action.stop].copy())
        action, felt = admitted[:, memory.shape[1] : -1], self._felt(signals)
        parts = [plant.step(x, action, felt), admitted[:, :-1], system.violation(x, signals)]
        parts.append(ops.relu(system.constraint_values(x, action, signals)))
        cost = system.stage_cost(x, action, signals, memory)
        return ops.concatenate([*parts, cost[:, None], admitted[:, -1:]])
