"""Schedules of the integer inputs that keep their ramps and dwell times, near a relaxed plan."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ltof_gym.systems.actions import ActionSet

#: For each integer input, its level at each step.
type Schedule = tuple[tuple[float, ...], ...]


class Schedules:
    """The admissible schedules from one `memory` on. Lists are faster than arrays at this size."""

    def __init__(self, actions: ActionSet, memory: np.ndarray) -> None:
        self.actions, self.memory = actions, memory.tolist()
        self.levels = [values.tolist() for values in actions.levels]

    def nearest(self, wanted: Sequence[Sequence[float]]) -> Schedule:
        """The nearest level at each step."""
        return tuple(self._rounded(index, column) for index, column in enumerate(wanted))

    def summed_up(self, wanted: list[list[float]], block: int = 1, bias: float = 0.0) -> Schedule:
        """Sum-up rounding (Sager, 2009): each `block` of steps makes up what the last ones missed.

        A `bias` near 1 never lets the sum fall behind, and one near -1 never lets it get ahead.
        """
        return tuple(self._rounded(i, column, block, bias) for i, column in enumerate(wanted))

    def unchanged(self, n_steps: int) -> Schedule:
        """Leaving the equipment as it is."""
        previous = self.memory[self.actions.n_inputs : len(self.actions.names)]
        return self.nearest([[level] * n_steps for level in previous])

    def neighbours(self, schedule: Schedule) -> Iterator[Schedule]:
        """Schedules that differ in one input, near the first step, since only that is applied."""
        for index, column in enumerate(schedule):
            for changed in self._changes(self.levels[index], column):
                own = self._rounded(index, changed) if self.memory else changed
                yield (*schedule[:index], own, *schedule[index + 1 :])

    def _changes(
        self, levels: list[float], column: tuple[float, ...]
    ) -> Iterator[tuple[float, ...]]:
        now, place = column[0], levels.index(column[0])
        switches = [k for k, (a, b) in enumerate(pairwise(column), 1) if a != b]
        run = switches[0] if switches else len(column)
        for level in (*levels[max(place - 1, 0) : place], *levels[place + 1 : place + 2]):
            # For one step, in exchange for a later step, or until the next switch.
            yield (level, *column[1:])
            if level in column:
                later = column.index(level)
                yield (level, *column[1:later], now, *column[later + 1 :])
            if self.memory:
                yield (*[level] * run, *column[run:])
        # Where switching is costly or slow, when it happens next bears on the first step.
        for k in switches[:2] if self.memory else ():
            yield (*column[:k], column[k - 1], *column[k + 1 :])
            yield (*column[: k - 1], column[k], *column[k:])

    def _rounded(
        self, index: int, wanted: Sequence[float], block: int = 0, bias: float = 0.0
    ) -> tuple[float, ...]:
        """One input's levels: by sum-up rounding, or the nearest if `block` is 0."""
        actions, levels, own = self.actions, self.levels[index], self.actions.n_inputs + index
        ramp, off = float(actions.ramp_limits[own]) * (1 + 1e-6), levels[0]
        dwell = float(actions.min_off[index]), float(actions.min_on[index])
        level = min(levels, key=lambda v: abs(v - self.memory[own])) if self.memory else off
        timer = self.memory[len(actions.names) + index] if actions.has_dwell else 0.0
        column, owed, target = [], 0.0, 0.0
        for step, value in enumerate(wanted):
            if block < 2:
                target = value + owed * block
            elif step % block == 0:
                target = (owed + sum(ahead := wanted[step : step + block])) / len(ahead)
            was_on, allowed = level != off, levels
            if timer > 0.5 or ramp < np.inf:
                near = (v for v in levels if abs(v - level) <= ramp)
                allowed = [v for v in near if timer <= 0.5 or (v != off) == was_on]
            place = min(bisect_left(allowed, target), len(allowed) - 1)
            below, above = allowed[max(place - 1, 0)], allowed[place]
            level = below if 2 * (target - below) <= (1 - bias) * (above - below) else above
            timer = timer - 1 if (level != off) == was_on else dwell[level != off] - 1
            owed += value - level
            column.append(level)
        return tuple(column)
