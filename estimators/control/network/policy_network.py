"""The default policy: a regulator, a small network that corrects it, and the action head."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from estimators.control.network.actions import ActionHead
from estimators.control.network.regulator import Regulator
from estimators.control.network.units import PolicyScaling, lag_basis
from estimators.rounding import Rounding
from estimators.training.networks import Standardize
from ltof_gym.systems import ControlSystem

#: The network's output is in this share of an action's scale.
CORRECTION_SCALE = 0.3


class PolicyNetwork(nn.Module):
    """Maps observations to admissible actions. Untrained, it is the regulator within its limits.

    `read` takes the previews of any number of steps at once, which leaves `act` with the little
    that depends on the state. A state here is ``[x, memory]``.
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
        rounding: Rounding,
    ) -> None:
        super().__init__()
        self.layout, self.units = system.layout(horizon), units
        self.states = Standardize(units.state_centre, units.state_scale)
        self.signals = Standardize(units.signal_centre, units.signal_scale)
        self.wishes = Standardize(units.action_centre, units.action_scale)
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
        layer = rounding.build(system.integer_values, hidden[-1]) if system.n_integers else None
        curvature = regulator.curvature * units.cost / np.outer(*[units.action_scale] * 2)
        self.head = ActionHead(system, curvature, layer)

    def forward(self, rows: Tensor) -> Tensor:
        return self.decide(rows)[0]

    def decide(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`act` on whole observations."""
        x, preview, memory = self.layout.split(rows)
        return self.act(torch.cat([x, memory], 1), self.read(preview), self.weights())

    def flat(self, previews: Tensor) -> Tensor:
        """Each preview as one unit-free row."""
        scaled = self.signals(previews).to(self.summary)
        return scaled.reshape(*previews.shape[:-2], len(self.summary))

    def read(self, previews: Tensor) -> tuple[Tensor, Tensor]:
        """What the previews add to the first layer and to the output."""
        flat, n = self.flat(previews), len(self.feedback)
        summary, planned = flat @ self.summary, flat @ self.feedforward + self.offset[0]
        first = nn.functional.linear(
            torch.cat([summary, planned], -1), self.first.weight[:, n:], self.first.bias
        )
        linear = nn.functional.linear(summary, self.skip.weight[:, n:], self.last.bias)
        return first, planned + CORRECTION_SCALE * linear

    def weights(self) -> list[Tensor]:
        """The matrices that `act` needs, prepared once for a whole rollout."""
        n, m = self.feedback.shape
        first = self.first.weight[:, :n].T + self.feedback @ self.first.weight[:, -m:].T
        skip = self.feedback + CORRECTION_SCALE * self.skip.weight[:, :n].T
        middle = [cast(nn.Linear, layer).weight.T for layer in self.middle]
        return [first, skip, CORRECTION_SCALE * self.last.weight.T, *middle]

    def act(
        self, state: Tensor, reading: Sequence[Tensor], weights: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The admissible action, the relaxed one and the unlimited one, from a step of `read`."""
        first, skip, last, *middle = weights
        z = self.states(state).to(first)
        hidden = torch.addmm(reading[0], z, first).relu_()
        for layer, weight in zip(self.middle, middle, strict=True):
            hidden = torch.addmm(cast(nn.Linear, layer).bias, hidden, weight).relu_()
        wish = torch.addmm(torch.addmm(reading[1], z, skip), hidden, last)
        wish = torch.addcmul(self.wishes.centre, wish.to(state), self.wishes.scale)
        action, relaxed = self.head(wish, state[:, self.layout.n_states :], hidden)
        return action, relaxed, wish
