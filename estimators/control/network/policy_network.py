"""The default policy: a regulator, a small network that corrects it, and a head."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from estimators.control.network.actions import RoundingHead
from estimators.control.network.options import OptionHead, Situation
from estimators.control.network.regulator import Regulator
from estimators.control.network.units import PolicyScaling, lag_basis
from estimators.rounding import Rounding
from estimators.training.networks import Standardize
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.observation import LARGEST

#: The network's output is in this share of an action's scale.
CORRECTION_SCALE = 0.3


class PolicyNetwork(nn.Module):
    """Maps observations to admissible actions. Untrained, it is the regulator within its limits.

    `read` takes the previews of any number of steps at once, which leaves `propose` with the little
    that depends on the state. Both work in unit-free coordinates, and a state is ``[x, memory]``.
    The head rounds the integers with `rounding`, or without one chooses among options.
    """

    summary: Tensor
    feedback: Tensor
    feedforward: Tensor
    offset: Tensor

    def __init__(
        self,
        system: ControlSystem,
        horizon: int,
        units: PolicyScaling,
        regulator: Regulator,
        hidden: Sequence[int],
        rounding: Rounding | None,
    ) -> None:
        super().__init__()
        self.layout, self.units = system.layout(horizon), units
        self.states = Standardize(units.state_centre, units.state_scale)
        self.signals = Standardize(units.signal_centre, units.signal_scale)
        self.targets = Standardize(units.action_centre, units.action_scale)
        n, m = len(units.state_scale), system.n_actions
        summary = lag_basis(horizon, system.n_signals)
        gains = np.split(regulator.action, [n, -1])
        names = ("summary", "feedback", "feedforward", "offset")
        for name, values in zip(names, (summary, *gains), strict=True):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

        # The first layer reads the state, the summarised preview and the regulator's action.
        self.first = nn.Linear(n + summary.shape[1] + m, hidden[0])
        self.skip = nn.Linear(n + summary.shape[1], m, bias=False)
        self.middle = nn.ModuleList(nn.Linear(*widths) for widths in pairwise(hidden))
        self.last = nn.Linear(hidden[-1], m)
        for parameter in (*self.skip.parameters(), *self.last.parameters()):
            nn.init.zeros_(parameter)
        curvature = regulator.curvature * units.cost / np.outer(*[units.action_scale] * 2)
        self.head: OptionHead | RoundingHead
        if rounding is None:
            self.head = OptionHead(system, units, curvature, hidden[-1])
        else:
            layer = rounding.build(system.integer_values, hidden[-1]) if system.n_integers else None
            self.head = RoundingHead(system, curvature, layer)

    def forward(self, rows: Tensor) -> Tensor:
        return self.decide(rows)[0]

    def decide(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The admissible action for each observation, and the unit-free target behind it."""
        x, preview, memory = self.layout.split(rows)
        state = torch.cat([x, memory], 1)
        reading = self.read(self.signals(preview).to(self.summary).flatten(1))
        target, features = self.propose(
            self.states(state).to(self.summary), reading, self.weights()
        )
        if isinstance(self.head, OptionHead):
            return self.head(target.to(rows), features, self.situation(state, preview)), target
        return self.head(self.targets.inverse(target), memory, features), target

    def situation(self, state: Tensor, preview: Tensor) -> Situation:
        """What the head needs of a state and a preview, in their own units."""
        n, steps = self.layout.n_states, preview[:, :2].clamp(-LARGEST, LARGEST)
        return Situation(
            state[:, :n].clamp(-LARGEST, LARGEST), state[:, n:], steps[:, 0], steps[:, -1]
        )

    def read(self, previews: Tensor) -> tuple[Tensor, Tensor]:
        """What flat previews add to the first layer and to the output."""
        n = len(self.feedback)
        summary, planned = previews @ self.summary, previews @ self.feedforward + self.offset[0]
        first = nn.functional.linear(
            torch.cat([summary, planned], -1), self.first.weight[:, n:], self.first.bias
        )
        linear = nn.functional.linear(summary, self.skip.weight[:, n:], self.last.bias)
        return first, planned + CORRECTION_SCALE * linear

    def weights(self) -> list[Tensor]:
        """The matrices that `propose` needs, prepared once for a whole rollout."""
        n, m = self.feedback.shape
        first = self.first.weight[:, :n].T + self.feedback @ self.first.weight[:, -m:].T
        skip = self.feedback + CORRECTION_SCALE * self.skip.weight[:, :n].T
        middle = [cast(nn.Linear, layer).weight.T for layer in self.middle]
        return [first, skip, CORRECTION_SCALE * self.last.weight.T, *middle]

    def propose(
        self, state: Tensor, reading: Sequence[Tensor], weights: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The target action and the last hidden layer, from one step of `read`."""
        first, skip, last, *middle = weights
        hidden = torch.addmm(reading[0], state, first).relu_()
        for layer, weight in zip(self.middle, middle, strict=True):
            hidden = torch.addmm(cast(nn.Linear, layer).bias, hidden, weight).relu_()
        return torch.addmm(torch.addmm(reading[1], state, skip), hidden, last), hidden
