"""A batch of closed loops that keeps running from one update to the next."""

import torch
from torch import Tensor

from estimators.control.training.rollout import ClosedLoop
from estimators.control.training.scenarios import Stretch
from estimators.control.training.step import LOST

#: A loop this many scales from the centre counts less, and at twice that it starts anew.
FAR = 8.0
#: The range of the weight with which a second scenario's signals are mixed into a loop's.
MIXED = (-0.6, 0.7)
#: The share of loops that go on from the rival option, which shows the states after a mistake.
EXPLORED = 0.1


class RunningLoops:
    """Where each loop stands. So training meets the states to which the policy really leads.

    A loop whose scenario ends starts on another from its first state, so transients stay in.
    With `mixes`, its signals lie on the line through two scenarios' (mixup): a short log has too
    few days for a network not to learn them by heart.
    """

    def __init__(self, loop: ClosedLoop, count: int, n_steps: int, mixes: bool) -> None:
        self.loop, self.n_steps, self.mixes = loop, n_steps, mixes
        self.rows, self.partners = loop.scenarios.draw(count), loop.scenarios.draw(count)
        self.steps = torch.randint_like(self.rows, loop.scenarios.n_steps - n_steps + 1)
        self.state = loop.starts[self.rows]
        self.shares = self.state.new_zeros(count)
        self.far = (1.5 * loop.starts.abs().amax(0)).clamp(min=FAR)

    def next_stretch(self, fresh: Tensor) -> Stretch:
        """What the loops meet next. Those that have ended take their row from `fresh`."""
        scenarios, lost = self.loop.scenarios, (self.state.abs() > 2 * self.far).any(1)
        ended = lost | (self.steps + self.n_steps > scenarios.n_steps)
        self.rows, self.steps = fresh.where(ended, self.rows), self.steps * ~ended
        self.state = self.loop.starts[fresh].where(ended[:, None], self.state)
        if not self.mixes:
            return scenarios.stretch(self.rows, self.steps, self.n_steps)
        self.partners = scenarios.draw(len(fresh)).where(ended, self.partners)
        self.shares = torch.empty_like(self.shares).uniform_(*MIXED).where(ended, self.shares)
        return scenarios.stretch(self.rows, self.steps, self.n_steps, (self.partners, self.shares))

    def weights(self, path: Tensor) -> Tensor:
        """1 for each branch of a `path` of shape (steps, branches, loops, n), or less if far.

        A loop that ran away counts for nothing: no small weight would tame its slopes.
        """
        reach = path.abs().amax(0)
        return (reach / self.far).amax(2).clamp(min=1) ** -4 * (reach.amax(2) < LOST)

    def advance(self, path: Tensor) -> None:
        """Move each loop along its `path`: to the end, or with rivals to a step with a choice."""
        system, n_steps = self.loop.system, self.n_steps
        if path.shape[1] == 1:
            self.state, self.steps = path[-1, 0], self.steps + n_steps
            return
        explores = torch.rand_like(self.shares) < EXPLORED
        path = path[1:, 1].where(explores[:, None], path[1:, 0])
        odds = torch.rand_like(path[..., 0])
        odds[n_steps // 2 :] += 1
        if system.actions.has_dwell:
            odds += 2 * (self.loop.memory(path)[..., system.n_actions :] < 0.5).any(2)
        step = odds.argmax(0)
        self.state = path.take_along_dim(step[None, :, None], 0)[0]
        self.steps = self.steps + step + 1
