"""The closed loop in torch."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from estimators.control.network.policy_network import PolicyNetwork
from estimators.control.safety.tabulated import Room, retreats
from estimators.control.training.scenarios import Scenarios
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.linearization import linearize

#: Training narrows the state bounds by this share of each state's scale.
MARGIN = 0.005
#: Past this share, a deeper violation costs ever less extra. Deep ones are mostly unavoidable, and
#: at the full price their gradient drowns all else.
DEEP = 0.1
#: The observed values that one chunk of validation loops may hold.
CHUNK_VALUES = 2**22


@dataclass
class Rollout:
    """A batch of closed loops, steps first. `states` has one step more."""

    states: list[Tensor]
    actions: Tensor
    relaxed: Tensor
    costs: Tensor


class ClosedLoop(nn.Module):
    """A policy on its plant, with a differentiable stand-in for the safety step.

    Without the stand-in, a policy would pay to keep clear of bounds that it can safely ride.
    """

    prices: Tensor
    push: Tensor
    retreat: Tensor

    def __init__(self, system: ControlSystem, network: PolicyNetwork, safety: bool) -> None:
        super().__init__()
        self.system, self.network = system, network
        self.room = Room(system, network.layout.horizon)
        self.shielded = bool(safety and system.n_inputs and self.room.offsets.numel())
        units, scales, n = network.units, system.scales, system.n_inputs
        point = units.state_centre[: system.n_states], units.action_centre, units.signal_centre
        sides = self.room.sides.numpy().T
        push = sides @ linearize(system, *point)[1]
        retreat = retreats(-push[:, :n], network.head.curvature.numpy()[:n, :n])
        for name, values in {
            "prices": np.abs(sides) @ (units.violation_prices * scales.state**2),
            "push": push.T,
            "retreat": np.pad(retreat, ((0, 0), (0, system.n_integers))),
        }.items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, state: Tensor, signals: Tensor, previews: Tensor) -> Rollout:
        """Run from `state` for all but the last step of `signals`, with violations priced."""
        system, network, n = self.system, self.network, self.system.n_states
        weights, readings = network.weights(), zip(*network.read(previews[:-1]), strict=True)
        states, actions, relaxed = [state], [], []
        for now, preview, reading in zip(signals[:-1], previews[:-1], readings, strict=True):
            action, unrounded, _ = network.act(states[-1], reading, weights)
            if self.shielded:
                action, unrounded = self._shield(states[-1], preview, action, unrounded.detach())
            states.append(advance(system, states[-1], action, now))
            actions.append(action)
            relaxed.append(unrounded.detach())
        path, applied = torch.stack(states), torch.stack(actions)
        costs = system.stage_cost(path[:-1, :, :n], applied, signals[:-1], path[:-1, :, n:])
        # The price sets in smoothly over the margin, so that a near miss teaches something too.
        depth = (MARGIN - self.room.at(path[1:, :, :n], signals[1:])).relu()
        eased = depth.clamp(max=MARGIN)
        costs = (
            costs
            + (DEEP * torch.log1p((depth - eased) / DEEP) + eased * eased / (2 * MARGIN))
            @ self.prices
        )
        return Rollout(states, applied, torch.stack(relaxed), costs / network.units.cost)

    @torch.no_grad()
    def mean_cost(self, scenarios: Scenarios, rows: Tensor, n_steps: int) -> float:
        """The mean unit-free cost of a step from these rows, once under way.

        The first third is left out: from some starts no policy avoids a violation, and the price
        of that would drown what the policy can change.
        """
        n_steps = min(n_steps, scenarios.n_steps)
        chunks = rows.split(max(1, CHUNK_VALUES // (n_steps * self.network.layout.size)))
        runs = (self(scenarios.starts[c], *scenarios.stretch(c, 0, n_steps)) for c in chunks)
        costs = torch.cat([run.costs for run in runs], 1)
        # One loop that runs away counts as bad, but must not hide how the others did.
        return float(costs[len(costs) // 3 :].nan_to_num(math.inf).clamp(max=1e3).mean())

    def _shield(
        self, state: Tensor, preview: Tensor, action: Tensor, relaxed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Move the continuous inputs back from each broken bound, wherever that helps."""
        n = self.system.n_states
        x, memory = (state[:, :n], state[:, n:]) if self.system.n_memory else (state, None)
        if memory is not None and not self.system.actions.has_ramps:
            memory = None
        room = self.room.after(x, action, preview) - MARGIN
        if not room.min() < 0:
            return action, relaxed
        lacking = room.clamp(max=0)
        moved = self.system.actions.limit(torch.addmm(action, lacking, self.retreat), memory)
        with torch.no_grad():
            left = torch.addmm(room, moved - action, self.push).clamp(max=0)
            helps = left.sum(1, keepdim=True) > 0.5 * lacking.sum(1, keepdim=True)
        moved = torch.where(helps, moved, action)
        return moved, relaxed + (moved.detach() - action.detach())


def advance(system: ControlSystem, state: Tensor, action: Tensor, signals: Tensor) -> Tensor:
    """The next ``[x, memory]``."""
    if not system.n_memory:
        return system.step(state, action, signals)
    x, memory = state[:, : system.n_states], state[:, system.n_states :]
    after = system.step(x, action, signals), system.actions.next_memory(memory, action)
    return torch.cat(after, 1)
