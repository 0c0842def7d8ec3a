"""Training on short stretches of long closed loops."""

from typing import NamedTuple

import torch
from torch import Tensor

from estimators.control.network.options import OptionHead
from estimators.control.network.regulator import DISCOUNT
from estimators.control.training.comparison import Rivals
from estimators.control.training.loops import RunningLoops
from estimators.control.training.rollout import ClosedLoop
from estimators.control.training.value import CostToGo
from estimators.training.learner import Learner, Optimizer, Schedule
from estimators.training.soap import Soap

#: With options, it keeps the cost to go finite where a difference never fades, as in a running
#: peak. A rounding head takes the regulator's, since a stronger one leaves a steady error.
OPTION_DISCOUNT = 0.995
#: The weights of the rival's branch in the inputs' gradient, and of the comparison beside that.
RIVAL_WEIGHT, COMPARISON_WEIGHT = 0.3, 5.0
#: Options are compared by their mean return over these shares of a rollout, each closed by the
#: cost to go. Short ones have little noise, and long ones lean little on what was learned.
RETURNS = (1 / 6, 1 / 3, 2 / 3)
#: The steps of each rollout from which the cost to go learns.
SAMPLED_STEPS = 2


class _Sample(NamedTuple):
    """Some steps of the last rollout. Their `states` have a gradient once it is backpropagated."""

    states: list[Tensor]
    previews: Tensor
    returns: Tensor
    gradient_weights: Tensor
    weights: Tensor


class RolloutLearner(Learner):
    """Takes a batch of running loops a few steps further in each update.

    Continuous inputs, and integers under a rounding layer, follow the gradient of the cost through
    those steps and the cost to go. Options are learned by comparison: each loop branches into the
    policy's own option and a rival. The cost to go learns from both.
    """

    def __init__(self, loop: ClosedLoop, value: CostToGo, n_steps: int, batch_size: int) -> None:
        super().__init__()
        self.loop, self.network, self.value, self.n_steps = loop, loop.network, value, n_steps
        system, has_options = loop.system, isinstance(loop.network.head, OptionHead)
        self.loops = RunningLoops(loop, batch_size, n_steps, mixes=has_options)
        self.compares = has_options and system.n_integers > 0
        n_moved = system.n_inputs if self.compares else system.n_actions
        #: The leading entries of a state through which a gradient flows.
        self.n_smooth = system.n_states + min(n_moved, system.n_memory) if n_moved else 0
        discount = OPTION_DISCOUNT if has_options else DISCOUNT
        self.discounts = (discount ** torch.arange(n_steps + 1.0)).to(loop.starts)[:, None, None]
        self.sample: _Sample | None = None

    def optimizer(self, schedule: Schedule) -> Optimizer:
        return Soap(self.trained_parameters())

    def validation_loss(self, *rows: Tensor) -> float:
        return self.loop.mean_cost(rows[0], self.value)

    def forward(self, *batch: Tensor) -> Tensor:
        loop, loops, value, discounts = self.loop, self.loops, self.value, self.discounts
        loss, stretch = self._value_loss(), loops.next_stretch(batch[0])
        previews, shape = stretch.previews, (1 + self.compares, len(loops.state))
        rivals = Rivals(*loop.scores(loops.state, stretch)) if self.compares else None
        with torch.set_grad_enabled(self.n_smooth > 0):
            states, costs = loop.run(loops.state, stretch, rivals.bonus if rivals else None)
        costs = discounts[:-1] * costs[..., 0].unflatten(1, shape)
        with torch.no_grad():
            path = torch.stack(states).unflatten(1, shape)
            end, slope = value.with_slope(path[-1], previews[-1])
            returns = torch.cat([costs, discounts[-1:] * end]).flip(0).cumsum(0).flip(0)
            weights = loops.weights(path)
            shares = weights * weights.new_tensor([[1.0], [RIVAL_WEIGHT]])[: shape[0]] / shape[1]
            loops.advance(path)
        if self.n_smooth:
            ahead = (slope * states[-1].unflatten(0, shape))[..., : self.n_smooth].sum(2)
            loss = loss + (shares * (costs.sum(0) + discounts[-1] * ahead)).sum()
        if rivals:
            with torch.no_grad():
                cuts = [max(1, round(share * self.n_steps)) for share in RETURNS]
                closed = discounts[cuts] * value(path[cuts], previews[cuts, None]) - returns[cuts]
                own, rival = returns[0] + closed.sum(0) / (1 + len(cuts))
            loss = loss + COMPARISON_WEIGHT * rivals.loss((rival - own) * weights[0])

        steps = (1 + torch.randperm(max(1, self.n_steps - 1))[:SAMPLED_STEPS]).tolist()
        for step in steps if self.n_smooth else ():
            states[step].retain_grad()
        found = previews[steps, None], returns[steps] / discounts[steps], discounts[steps] * shares
        self.sample = _Sample([states[step] for step in steps], *found, weights.amin(0))
        return costs[:, 0].detach().mean() * self.network.units.cost + (loss - loss.detach())

    def _value_loss(self) -> Tensor:
        """The error of the cost to go on the returns and the gradients of the last update."""
        if self.sample is None:
            return self.discounts.new_zeros(())
        states, previews, returns, gradient_weights, weights = self.sample
        slopes = None
        if self.n_smooth:
            found = torch.stack([state.grad for state in states])  # type: ignore[misc]
            slopes = found.unflatten(1, returns.shape[1:])[..., : self.n_smooth]
            slopes = slopes / gradient_weights.clamp(min=1e-30)[..., None]
        points = torch.stack(states).detach().unflatten(1, returns.shape[1:])
        return self.value.loss(points, previews, returns, slopes, weights)
