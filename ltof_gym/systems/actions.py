"""Which actions ``[u, delta]`` are admissible, and the memory that equipment limits need."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ltof_gym import ops
from ltof_gym.ops import Array
from ltof_gym.systems._arguments import as_amounts
from ltof_gym.systems._constants import HasConstants
from ltof_gym.systems.polytope import InputPolytope


class ActionSet(HasConstants):
    """A plant's inputs and their limits. Found at ``system.actions``.

    The memory is empty for a plant without equipment limits. Otherwise it is the previous action,
    followed, if there are dwell times, by the steps for which each integer input must still stay
    on or off. An input is off at its lowest level and on at any other. Each method takes arrays,
    tensors or symbols with any leading axes, and any finite memory leaves an admissible action.

    Attributes
    ----------
    inputs : InputPolytope
        The continuous inputs' ``lower``, ``upper``, ``G``, ``h`` and ``center``.
    levels : list of ndarray
        The sorted admissible values of each integer input.
    lower, upper, ramp_limits, switching_cost : ndarray of shape (n_actions,)
    min_on, min_off, start_cost, stop_cost : ndarray of shape (n_integers,)
    has_ramps, has_dwell, has_switching_cost : bool
        The last covers start and stop costs too.
    """

    def __init__(
        self,
        input_names: Sequence[str],
        integer_names: Sequence[str],
        levels: list[np.ndarray],
        input_bounds: tuple[np.ndarray, np.ndarray],
        input_constraints: Any,
        ramp_limits: Any,
        switching_cost: Any,
        start_cost: Any,
        stop_cost: Any,
        min_on: Any,
        min_off: Any,
    ) -> None:
        self.names = (*input_names, *integer_names)
        self.n_inputs, self.levels = len(input_names), levels
        self.inputs = InputPolytope(*input_bounds, input_constraints)
        self.lowest = np.array([values[0] for values in levels])
        self.highest = np.array([values[-1] for values in levels])
        self.lower = np.concatenate([self.inputs.lower, self.lowest])
        self.upper = np.concatenate([self.inputs.upper, self.highest])

        # One row an integer input, padded by repeating its highest level.
        width = max([2, *map(len, levels)])
        self.table = np.array([np.pad(v, (0, width - len(v)), "edge") for v in levels])
        self.table = self.table.reshape(len(levels), width)
        self.midpoints = (self.table[:, 1:] + self.table[:, :-1]) / 2
        self.on_threshold, self.lowest_on = self.midpoints[:, 0].copy(), self.table[:, 1].copy()

        self.ramp_limits = as_amounts(ramp_limits, "ramp_limits", self.names, np.inf)
        self.switching_cost = as_amounts(switching_cost, "switching_cost", self.names, 0.0)
        self.start_cost = as_amounts(start_cost, "start_cost", integer_names, 0.0)
        self.stop_cost = as_amounts(stop_cost, "stop_cost", integer_names, 0.0)
        self.min_on = np.maximum(as_amounts(min_on, "min_on", integer_names, 1.0), 1.0)
        self.min_off = np.maximum(as_amounts(min_off, "min_off", integer_names, 1.0), 1.0)
        self._check_integer_limits(integer_names)
        self.has_ramps = bool(np.isfinite(self.ramp_limits).any())
        self.has_dwell = bool((np.maximum(self.min_on, self.min_off) > 1).any())
        self.has_switching_cost = any(
            map(np.any, (self.switching_cost, self.start_cost, self.stop_cost))
        )
        remembers = self.has_ramps or self.has_dwell or self.has_switching_cost
        self.memory_names = (
            *(f"previous {name}" for name in self.names if remembers),
            *(f"{name} timer" for name in integer_names if self.has_dwell),
        )

    def initial_memory(self) -> np.ndarray:
        """The memory of a plant at rest: the action nearest zero, and no running timer."""
        memory = np.zeros(len(self.memory_names))
        if len(memory):
            zero = np.zeros((1, len(self.names)))
            memory[: len(self.names)] = self.admissible(zero, nearest=True)[0]
        return memory

    def next_memory(self, memory: Array, action: Array) -> Array:
        """The memory after `action` is applied."""
        if not self.has_dwell:
            return action if self.memory_names else memory
        n, on = len(self.names), self.is_on(action)
        was_on, running = self.is_on(memory), ops.relu(memory[..., n:] - 1.0)
        after_on = ops.where(was_on, running, self.constant("min_on", action) - 1.0)
        after_off = ops.where(was_on, self.constant("min_off", action) - 1.0, running)
        return ops.concatenate([action, ops.where(on, after_on, after_off)])

    def change_cost(self, action: Array, memory: Array) -> Array:
        """The switching, start and stop costs of `action` after the one in `memory`."""
        previous, terms = memory[..., : len(self.names)], []
        if self.switching_cost.any():
            terms.append(
                ops.dot(ops.abs(action - previous), self.constant("switching_cost", action))
            )
        if self.start_cost.any() or self.stop_cost.any():
            rise = self._share_on(action) - self._share_on(previous)
            terms.append(ops.dot(ops.relu(rise), self.constant("start_cost", action)))
            terms.append(ops.dot(ops.relu(-rise), self.constant("stop_cost", action)))
        return sum(terms)

    def is_on(self, action: Array) -> Array:
        """Whether each integer input of an action, or of a memory's previous action, is on."""
        delta = action[..., self.n_inputs : len(self.names)]
        return ops.greater(delta, self.constant("on_threshold", action))

    def previous(self, memory: Array) -> Array:
        """The previous action, made admissible if the memory holds one that is not."""
        return self.admissible(memory[..., : len(self.names)])

    def bounds(self, memory: Array) -> tuple[Array, Array]:
        """The lowest and highest value of each input now. An integer's are among its levels."""
        lower, upper = self.constant("lower", memory), self.constant("upper", memory)
        if not (self.has_ramps or self.has_dwell):
            return lower, upper
        n = self.n_inputs
        if self.has_ramps:
            previous, ramp = self.previous(memory), self.constant("ramp_limits", memory)
            lower, upper = ops.maximum(lower, previous - ramp), ops.minimum(upper, previous + ramp)
        else:
            blank = 0.0 * memory[..., : len(self.names)]
            lower, upper = lower + blank, upper + blank
        low, high = lower[..., n:], upper[..., n:]
        if np.isfinite(self.ramp_limits[n:]).any():
            table = self.constant("table", memory)
            slack = 1e-6 * (table[:, 1:] - table[:, :-1])
            low = self._level_above(low, table[:, :-1] + slack)
            high = self._level_above(high, table[:, 1:] - slack)
        if self.has_dwell:
            locked, on = ops.greater(memory[..., len(self.names) :], 0.5), self.is_on(memory)
            low = ops.where(locked * on, ops.maximum(low, self.constant("lowest_on", low)), low)
            high = ops.where(locked, ops.where(on, high, self.constant("lowest", high)), high)
        return ops.concatenate([lower[..., :n], low]), ops.concatenate([upper[..., :n], high])

    def round(self, delta: Array) -> Array:
        """The nearest level of each integer input, whatever the memory."""
        return self._level_above(delta, self.constant("midpoints", delta))

    def limit(self, action: Array, memory: Array = None, *, nearest: bool = False) -> Array:
        """`action` within its bounds and input constraints, with the integers left unrounded.

        An admissible action is unchanged. Without `memory`, ramps and dwell times are ignored.
        A broken input constraint is mended by a cheap pull toward the centre, or with
        `nearest` by a projection.
        """
        if memory is None:
            lower, upper = self.constant("lower", action), self.constant("upper", action)
        else:
            lower, upper = self.bounds(memory)
        n, clipped = self.n_inputs, ops.clip(action, lower, upper)
        if not len(self.inputs.h):
            return clipped
        u = clipped[..., :n]
        if nearest:
            u = self.inputs.project(action[..., :n], lower[..., :n], upper[..., :n])
        ramped = memory is not None and np.isfinite(self.ramp_limits[:n]).any()
        u = self.inputs.retract(u, self._anchor(memory) if ramped else None)
        # Clipped again, so that rounding error never crosses a bound.
        return ops.clip(ops.concatenate([u, clipped[..., n:]]), lower, upper)

    def admissible(self, action: Array, memory: Array = None, *, nearest: bool = False) -> Array:
        """`limit`, with each integer at the nearest level that is allowed now."""
        limited, n = self.limit(action, memory, nearest=nearest), self.n_inputs
        if not self.levels:
            return limited
        return ops.concatenate([limited[..., :n], self.round(limited[..., n:])])

    def _share_on(self, action: Array) -> Array:
        """0 for an integer input that is off, 1 for one that is on, and linear in between."""
        above = action[..., self.n_inputs :] - self.constant("lowest", action)
        return ops.minimum(above / self.constant("_first_gap", action), 1.0)

    @property
    def _first_gap(self) -> np.ndarray:
        return np.where(self.lowest_on > self.lowest, self.lowest_on - self.lowest, 1.0)

    def _anchor(self, memory: Array) -> Array:
        """The previous inputs, moved as far toward the centre as the ramp limits allow."""
        previous = self.previous(memory)[..., : self.n_inputs]
        move = self.inputs.constant("center", memory) - previous
        steps = ops.amax(ops.abs(move) / self.constant("ramp_limits", memory)[: self.n_inputs])
        return previous + move / ops.maximum(steps[..., None], 1.0)

    def _level_above(self, delta: Array, thresholds: Array) -> Array:
        """The level that follows the last of `thresholds` that `delta` exceeds."""
        table = self.constant("table", delta)
        passed = ops.greater(delta[..., None], thresholds)
        # A maximum, because a sum of gaps would miss levels such as 0.3 by rounding error.
        return ops.amax(ops.where(passed, table[:, 1:], table[:, :1]))

    def _check_integer_limits(self, integer_names: Sequence[str]) -> None:
        for index in np.flatnonzero(self.ramp_limits == 0).tolist():
            raise ValueError(f"A ramp limit of 0 freezes {self.names[index]!r}. None is no limit.")
        for index, (name, values) in enumerate(zip(integer_names, self.levels, strict=True)):
            dwell = np.array([self.min_on[index], self.min_off[index]])
            if (dwell % 1).any():
                raise ValueError(f"min_on and min_off count whole steps, but {name!r} has {dwell}.")
            if dwell.max() > 1 and 0 in values[1:]:
                raise ValueError(
                    f"Dwell times take the lowest level as off, but {name!r} has levels below 0. "
                    "Split it into one input for each direction."
                )
            ramp = self.ramp_limits[self.n_inputs + index]
            if (np.diff(values) > ramp * (1 + 1e-9)).any():
                raise ValueError(
                    f"{name!r} could never pass between some of its levels {values.tolist()} "
                    f"under its ramp limit of {ramp:g}. Give ramp_limits by name."
                )
