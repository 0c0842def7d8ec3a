"""One step's action as scaled continuous variables and ordered binaries."""

import numpy as np

from ltof_gym.systems import ControlSystem

#: A bound this many scales away only costs the solver digits.
UNREACHABLE = 1e9


class Encoding:
    """``action = origin + decoder @ v``.

    An integer input is its lowest level plus a binary for each gap to the next level. The relaxed
    form needs only its whole range, or with dwell times the first gap and the rest.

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
    """

    def __init__(self, system: ControlSystem, relax: bool) -> None:
        actions, scales, n = system.actions, system.scales, system.n_inputs
        dwells = np.maximum(actions.min_on, actions.min_off) > 1
        owner, start, gap = [*range(n)], [*scales.action_center[:n]], [*scales.action[:n]]
        for index, levels in enumerate(actions.levels):
            if relax:
                levels = np.unique([*levels[: 2 if dwells[index] else 1], levels[-1]])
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

        first = np.diff(self.owner, prepend=-1) > 0
        dwelling = np.concatenate([np.zeros(n, bool), dwells])[self.owner]
        self.switches = np.flatnonzero(first & dwelling)
        self.risers = np.flatnonzero((first & dwelling) | (actions.switching_cost[self.owner] > 0))

        # The part of rho that can be charged on the binaries linearly, which is its convex hull.
        self.hull_weight = np.zeros(system.n_actions)
        if not relax and system.rho.any():
            root = np.sqrt(np.diag(system.rho))
            unit = system.rho[root > 0][:, root > 0] / np.outer(root[root > 0], root[root > 0])
            self.hull_weight[n:] = max(np.linalg.eigvalsh(unit)[0], 0.0) * root**2
        self.hull_cost = self.hull_weight[self.owner] * self.gap * (2 * self.start + self.gap)

        # With equal gaps and rising charges the cheaper binaries fill first by themselves.
        loose = [
            self.hull_weight[action] > 0
            and np.ptp(self.gap[self.owner == action]) == 0
            and not (self.owner[self.risers] == action).any()
            for action in self.owner
        ]
        self.followers = np.flatnonzero(~first & ~np.array(loose, bool))

    def encode(self, action: np.ndarray) -> np.ndarray:
        """The variables of an admissible action."""
        return np.clip((action[self.owner] - self.start) / self.gap, self.lower, self.upper)
