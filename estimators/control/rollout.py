"""The closed loop in torch."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ltof_gym.systems import ControlSystem

from .network import PolicyNetwork
from .scenarios import Scenarios


@dataclass
class Rollout:
    """A batch of closed loops, steps first. `states` and `signals` have one step more."""

    states: list[Tensor]
    signals: Tensor
    actions: Tensor
    relaxed: Tensor

    def costs(self, system: ControlSystem, prices: Tensor, margin: Tensor | None = None) -> Tensor:
        """The cost of each step, with the violation that it leads to.

        With a `margin`, the price of violation sets in smoothly over that distance either side
        of a bound, so that a near miss teaches something too.
        """
        states, n = torch.stack(self.states), system.n_states
        x, memory = states[..., :n], states[:-1, :, n:]
        costs = system.stage_cost(x[:-1], self.actions, self.signals[:-1], memory)
        if margin is None:
            return costs + system.violation(x[1:], self.signals[1:]) @ prices
        lower, upper = system.lower(self.signals[1:]), system.upper(self.signals[1:])
        depth = (torch.maximum(lower - x[1:], x[1:] - upper) + margin).relu()
        eased = depth.minimum(2 * margin)
        return costs + (depth - eased + eased * eased / (4 * margin)) @ prices


def advance(system: ControlSystem, state: Tensor, action: Tensor, signals: Tensor) -> Tensor:
    """The next ``[x, memory]``."""
    if not system.n_memory:
        return system.step(state, action, signals)
    x, memory = state[:, : system.n_states], state[:, system.n_states :]
    after = system.step(x, action, signals), system.actions.next_memory(memory, action)
    return torch.cat(after, 1)


def roll_out(
    system: ControlSystem, network: PolicyNetwork, state: Tensor, signals: Tensor, previews: Tensor
) -> Rollout:
    """Run `network` on the plant from `state`, for all but the last step of `signals`."""
    weights, readings = network.weights(), zip(*network.read(previews[:-1]), strict=True)
    states, actions, relaxed = [state], [], []
    for now, reading in zip(signals[:-1], readings, strict=True):
        action, unrounded = network.act(states[-1], reading, weights)
        states.append(advance(system, states[-1], action, now))
        actions.append(action)
        relaxed.append(unrounded.detach())
    return Rollout(states, signals, torch.stack(actions), torch.stack(relaxed))


@torch.no_grad()
def closed_loop_cost(
    system: ControlSystem, network: PolicyNetwork, scenarios: Scenarios, rows: Tensor, n_steps: int
) -> float:
    """The mean cost of a step from these rows, with violations priced."""
    stretch = scenarios.stretch(rows, 0, min(n_steps, scenarios.n_steps))
    run = roll_out(system, network, scenarios.starts[rows], *stretch)
    costs = run.costs(system, run.signals.new_tensor(network.units.violation_prices))
    # One loop that runs away counts as bad, but must not hide how the others did.
    worst = 1e3 * network.units.cost
    return float(costs.nan_to_num(math.inf).clamp(max=worst).mean())
