"""One step's action as scaled continuous variables and ordered binaries."""

import numpy as np

from ltof_gym import ops
from ltof_gym.ops import Array
from ltof_gym.systems import ControlSystem

#: A bound this many scales away only costs the solver digits.
UNREACHABLE = 1e9


class Encoding:
    """``action = origin + decoder @ v``.

    An integer input is its lowest level plus a binary for each gap to the next level. The relaxed
    form needs only its whole range, or where being off matters, the first gap and the rest.

    Attributes
    ----------
    owner : ndarray of int
        The input that each variable belongs to.
    start, gap : ndarray
        A variable adds `gap` for each unit, counting from the value `start` of its input.
    is_step : ndarray of bool
        Which variables belong to integer inputs.
    switches : ndarray of int
        The variable that says whether an input is on, for each input with dwell times.
    risers : ndarray of int
        The variables whose increases must be counted, for switching costs or dwell times.
    rise_cost, fall_cost : ndarray
        The price of a unit's increase and decrease in each variable.
    followers : ndarray of int
        The variables that may not exceed the one before them.
    """

    def __init__(self, system: ControlSystem, relax: bool) -> None:
        actions, scales, n = system.actions, system.scales, system.n_inputs
        dwells = np.maximum(actions.min_on, actions.min_off) > 1
        has_off = dwells | (actions.start_cost + actions.stop_cost > 0)
        owner, start, gap = [*range(n)], [*scales.action_center[:n]], [*scales.action[:n]]
        for index, levels in enumerate(actions.levels):
            if relax:
                levels = np.unique([*levels[: 2 if has_off[index] else 1], levels[-1]])
            owner += [n + index] * (len(levels) - 1)
            start += [*levels[:-1]]
            gap += [*np.diff(levels)]
        self.owner, self.start, self.gap = np.array(owner, int), np.array(start), np.array(gap)
        self.size, self.is_step = len(owner), self.owner >= n
        self.origin = np.concatenate([scales.action_center[:n], actions.lowest])
        self.decoder = np.eye(system.n_actions)[:, self.owner] * self.gap
        self.lower = np.where(self.is_step, 0.0, (actions.lower[self.owner] - start) / self.gap)
        self.upper = np.where(self.is_step, 1.0, (actions.upper[self.owner] - start) / self.gap)
        for side in (self.lower, self.upper):
            side[np.abs(side) > UNREACHABLE] *= np.inf
        self.marks = np.nan_to_num(
            [0 * self.origin, actions.lower, actions.upper], posinf=0, neginf=0
        )
        self.noise = 1e-9 * scales.action

        first = np.diff(self.owner, prepend=-1) > 0
        dwelling, start_cost, stop_cost = (
            np.pad(values, (n, 0))[self.owner] * first
            for values in (dwells, actions.start_cost, actions.stop_cost)
        )
        moving = actions.switching_cost[self.owner] * self.gap
        self.rise_cost, self.fall_cost = moving + start_cost, moving + stop_cost
        self.switches = np.flatnonzero(dwelling)
        self.risers = np.flatnonzero(dwelling | (self.rise_cost + self.fall_cost > 0))
        self.followers = np.flatnonzero(~first)

    def decode(self, variables: Array) -> Array:
        """The action of each row. Noise off a bound or zero could tip a formula's comparison."""
        action = self.origin + variables @ self.decoder.T
        for mark in self.marks:
            action = ops.where(ops.greater(self.noise, ops.abs(action - mark)), mark, action)
        return action

    def encode(self, action: np.ndarray) -> np.ndarray:
        """The variables of an admissible action."""
        return np.clip((action[self.owner] - self.start) / self.gap, self.lower, self.upper)
