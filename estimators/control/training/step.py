"""One step of the closed loop in training, from the network's output to the next state."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from estimators.control.network.options import OptionHead, Situation
from estimators.control.network.policy_network import PolicyNetwork
from estimators.control.training.limits import PricedLimits
from estimators.control.training.replay import compiled, in_torch
from estimators.control.training.scenarios import Scenarios
from ltof_gym import ops
from ltof_gym.ops import Array
from ltof_gym.systems.transition import MAX_TRACED_SIZE

#: The unit-free state at which a loop that runs away is held, and the cost of each such step.
LOST = 1e3


class StepResult(NamedTuple):
    """What a step leaves."""

    state: Tensor
    #: Two columns: the cost with training's penalty for violations, and with their true price.
    costs: Tensor
    #: How far the limits and the shield moved each continuous input back, in its scale.
    overshoot: Tensor


class Step:
    """The head's choice, the shield, the plant and its cost, as one unit-free operation.

    Its arguments are the state, the network's command, a nudge that is added to the continuous
    inputs last of all, and one step of `Scenarios.stretch`'s conditions. The command is a target
    and offsets for an `OptionHead`, and otherwise the action itself.
    """

    def __init__(self, network: PolicyNetwork, scenarios: Scenarios, safety: bool) -> None:
        system = self.system = scenarios.system
        self.scenarios, self.units, self.head = scenarios, network.units, network.head
        curvature = network.head.curvature.cpu().numpy()
        self.limits = PricedLimits(scenarios, self.units, curvature)
        self.shielded = safety and bool(self.limits.moves.any())
        n, m = len(self.units.state_scale), system.n_actions
        offsets = self.head.offsets.out_features if isinstance(self.head, OptionHead) else 0
        widths = [n, m, offsets, system.n_inputs, *scenarios.condition_widths]
        self.columns = [slice(*ends) for ends in pairwise(accumulate([0, *widths]))]
        self.results = [n, 2, system.n_inputs]
        self.apply = in_torch(self._formula)
        if system.n_states + m <= MAX_TRACED_SIZE and scenarios.starts.is_cpu:
            self.apply = compiled(self._formula, sum(widths), sum(widths[:4]))

    def __call__(self, *parts: Tensor) -> StepResult:
        rows = torch.cat(parts, 1)
        result = self.apply(rows)
        state = result.detach()[:, : self.results[0]].abs()
        if not (result.detach().sum().isfinite() and state.max() < LOST):
            # A loop that ran away or left the dynamics' domain would spoil the gradient of all.
            sound = result.isfinite().all(1, keepdim=True) & (state < LOST).all(1, keepdim=True)
            result = torch.where(sound, self.apply(torch.where(sound, rows, 0.0)), LOST)
        return StepResult(*result.split(self.results, 1))

    def _formula(self, rows: Array) -> Array:
        system, units, limits, n = self.system, self.units, self.limits, self.system.n_inputs
        z, target, offsets, nudge, signals, seen, shocks, variant = (
            rows[:, c] for c in self.columns
        )
        centre, scale, action_scale = (
            ops.like(v, rows) for v in (units.state_centre, units.state_scale, units.action_scale)
        )
        state, felt = centre + scale * z, self._signals(signals)
        x, memory = state[:, : system.n_states], state[:, system.n_states :]
        known = Situation(x, memory, *(self._signals(seen) if seen.shape[1] else felt))
        if isinstance(self.head, OptionHead):
            wanted = self.head.wanted(target, offsets, known)
            action = system.actions.limit(wanted, memory)
        else:
            action = wanted = ops.like(units.action_centre, rows) + action_scale * target
        if self.shielded:
            action = limits.shield(action, known)
        overshoot = (wanted - action)[:, :n] / action_scale[:n]
        action = ops.concatenate([action[:, :n] + action_scale[:n] * nudge, action[:, n:]])

        afters = [plant.step(x, action, felt[0]) for plant in self.scenarios.plants]
        after = afters[0]
        for index, other in enumerate(afters[1:]):
            after = ops.where(variant > index + 0.5, other, after)
        if shocks.shape[1]:
            after = after + shocks * ops.like(self.scenarios.noise, rows)
        cost = system.stage_cost(x, action, felt[0], memory) / units.cost
        slack = limits.slack(x, action, after, *felt)
        costs = [cost, cost]
        if slack.shape[1]:
            costs = [cost + limits.penalty(slack), cost + limits.price(slack)]
        state = ops.concatenate([after, system.actions.next_memory(memory, action)])
        z = ops.clip((state - centre) / scale, -LOST, LOST)
        return ops.concatenate([z, ops.stack(costs), overshoot])

    def _signals(self, pair: Array) -> tuple[Array, Array]:
        """This step's signals and the next one's, in their own units."""
        units, n = self.units, self.system.n_signals
        centre, scale = (np.tile(v, 2) for v in (units.signal_centre, units.signal_scale))
        pair = ops.like(centre, pair) + ops.like(scale, pair) * pair
        return pair[:, :n], pair[:, n:]
