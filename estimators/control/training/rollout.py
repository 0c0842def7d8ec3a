"""The closed loop in torch."""

import torch
from torch import Tensor

from estimators.control.network.options import OptionHead
from estimators.control.network.policy_network import PolicyNetwork
from estimators.control.training.scenarios import Scenarios, Stretch
from estimators.control.training.step import LOST, Step
from estimators.control.training.value import CostToGo

#: An input that is this many scales past its limit is pushed no further.
OVERSHOOT = 0.5
#: The steps of a whole loop, and the observed values that one chunk of such loops may hold.
WHOLE_STEPS, CHUNK_VALUES = 120, 2**22


class ClosedLoop:
    """A policy on the plant of some scenarios, in unit-free coordinates."""

    def __init__(self, network: PolicyNetwork, scenarios: Scenarios, safety: bool) -> None:
        self.system, self.scenarios = scenarios.system, scenarios
        self.step = Step(network, scenarios, safety)
        self.network = network.to(scenarios.starts.device)
        # A regulator that is right but for its limits needs no help to leave them.
        helped = isinstance(network.head, OptionHead) or not scenarios.is_certain
        self.frees = helped and self.system.n_inputs > 0
        self.starts = network.states(scenarios.starts).float()

    def run(
        self, state: Tensor, stretch: Stretch, bonus: Tensor | None = None
    ) -> tuple[list[Tensor], Tensor]:
        """The states, and the `StepResult.costs` of each step, steps first.

        With the `bonus` of `Rivals`, the batch runs twice over, on the same signals.
        """
        network, copies = self.network, 1 if bonus is None else 2
        weights, states = network.weights(), [state.repeat(copies, 1)]
        costs: list[Tensor] = []
        zeros = state.new_zeros(len(states[0]), self.system.n_inputs)
        for parts in zip(*network.read(stretch.previews[:-1]), stretch.conditions, strict=True):
            *reading, conditions = (torch.cat([part] * copies) for part in parts)
            command = self._command(states[-1], *network.propose(states[-1], reading, weights))
            nudge = zeros
            if not costs and bonus is not None:
                command[1] = command[1] + bonus
            if not costs and self.frees and torch.is_grad_enabled():
                nudge = _past_limits(self.step(states[0], *command, zeros, conditions).overshoot)
            outcome = self.step(states[-1], *command, nudge, conditions)
            states.append(outcome.state)
            costs.append(outcome.costs)
        return states, torch.stack(costs)

    def scores(self, state: Tensor, stretch: Stretch) -> tuple[OptionHead, Tensor]:
        """The head, and the score that it gives each option in the first step."""
        network, head, preview = self.network, self.network.head, stretch.previews[0]
        assert isinstance(head, OptionHead)
        target, features = network.propose(state, network.read(preview), network.weights())
        raw = network.signals.inverse(
            preview.reshape(len(state), network.layout.horizon, self.system.n_signals)
        )
        known = network.situation(network.states.inverse(state), raw)
        return head, head.scores(target.double(), head.offsets(features), known)

    @torch.no_grad()
    def whole(self, rows: Tensor, n_steps: int = WHOLE_STEPS) -> tuple[Tensor, Tensor]:
        """The states and the priced costs of loops from the start of these rows, steps first."""
        self.network.to(self.starts.device).eval()
        n_steps, generator = min(n_steps, self.scenarios.n_steps), torch.Generator().manual_seed(0)
        paths, priced = [], []
        for chunk in rows.split(max(1, CHUNK_VALUES // (n_steps * self.network.layout.size))):
            stretch = self.scenarios.stretch(chunk, 0, n_steps, generator=generator)
            states, costs = self.run(self.starts[chunk], stretch)
            paths.append(torch.stack(states))
            priced.append(costs[..., 1])
        # One loop that runs away counts as bad, but must not hide how the others did.
        return torch.cat(paths, 1), torch.cat(priced, 1).clamp(max=LOST)

    def held(self, rows: Tensor, n_steps: int = WHOLE_STEPS) -> Tensor:
        """The rows from which the loop does not run away, or all if those are the fewer.

        A plant such as a reactor has starts from which nothing saves it. A mean over those would
        count runaways alone, and say nothing of how well the plant is run.
        """
        kept = self.whole(rows, n_steps)[0].abs().amax((0, 2)) < LOST
        return rows[kept] if kept.float().mean() > 0.5 else rows

    def mean_cost(self, rows: Tensor, value: CostToGo) -> float:
        """The mean cost of a step in whole loops, violations priced, in the plant's units.

        Under a rounding head the regulator prices the last state, or running a store down would
        pass for a gain larger than any that training can make.
        """
        path, costs = self.whole(rows)
        total = costs.double().sum(0)
        if not isinstance(self.network.head, OptionHead):
            previews = self.scenarios.stretch(rows, len(costs) - 1, 1).previews[-1]
            total += value.quadratic(path[-1], previews).clamp(max=LOST * len(costs))
        return float(total.mean()) / len(costs) * self.network.units.cost

    def memory(self, state: Tensor) -> Tensor:
        """The memory in a unit-free state, in its own units."""
        return self.network.states.inverse(state)[..., self.system.n_states :]

    def _command(self, state: Tensor, target: Tensor, features: Tensor) -> list[Tensor]:
        head, targets = self.network.head, self.network.targets
        if isinstance(head, OptionHead):
            return [target, head.offsets(features)]
        memory = self.memory(state) if self.system.n_memory else target[:, :0].double()
        action = head(targets.inverse(target), memory, features)
        return [((action - targets.centre) / targets.scale).float()]


def _past_limits(overshoot: Tensor) -> Tensor:
    """Zeros that give an input which is held at a limit the gradient that it would have if free.

    The part that points further out fades with the overshoot. So no input stays stuck at a limit
    that it should leave, and none drifts away from one that it should keep.
    """
    past = overshoot.detach()
    nudge, kept = overshoot - past, (1 - past.abs() / OVERSHOOT).relu()
    nudge.register_hook(lambda slope: torch.where(slope * past < 0, kept * slope, slope))
    return nudge
