"""The learned terminal value, which lets short rollouts stand for long ones."""

import torch
from torch import Tensor, nn

from estimators.control.network.policy_network import PolicyNetwork
from estimators.control.network.regulator import Regulator
from estimators.training.networks import MLP

HIDDEN = (64, 64)
#: Gradients more than this many times the usual size are cut down to it.
OUTLIER = 50.0


class TerminalValue(nn.Module):
    """The gradient of the cost to go, by the unit-free state.

    It is the regulator's gradient plus a network for what that misses. The network learns from
    the gradients that backpropagation finds at the earlier steps of each rollout.
    """

    regulated: Tensor
    curvature: Tensor
    size: Tensor

    def __init__(self, network: PolicyNetwork, regulator: Regulator) -> None:
        super().__init__()
        n_states = len(network.feedback)
        self.register_buffer("regulated", torch.tensor(regulator.costate, dtype=torch.float32))
        scale = network.units.action_scale
        self.register_buffer(
            "curvature", torch.tensor(regulator.curvature / scale / scale[:, None])
        )
        self.register_buffer("size", torch.zeros(n_states))
        self.correction = MLP(network.first.in_features, n_states, HIDDEN)
        for parameter in self.correction.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, network: PolicyNetwork, state: Tensor, previews: Tensor) -> Tensor:
        features, regulated = self._read(network, state, previews)
        return regulated + self.size * self.correction(features)

    def errors(
        self, network: PolicyNetwork, state: Tensor, previews: Tensor, gradient: Tensor
    ) -> Tensor:
        """The squared error of each estimate of `gradient`."""
        features, regulated = self._read(network, state, previews)
        missed = gradient.to(regulated) - regulated
        if not self.size.any():
            sizes = 2 * missed.abs() + 0.05 * regulated.abs()
            self.size.copy_(sizes.flatten(0, -2).mean(0) + 1e-9)
        target = (missed / self.size).clamp(-OUTLIER, OUTLIER)
        return (self.correction(features) - target).square().mean(-1)

    @torch.no_grad()
    def _read(
        self, network: PolicyNetwork, state: Tensor, previews: Tensor
    ) -> tuple[Tensor, Tensor]:
        z, flat = network.states(state).to(self.size), network.flat(previews)
        planned = z @ network.feedback + flat @ network.feedforward + network.offset
        regulated = torch.cat([z, flat], -1) @ self.regulated[:-1] + self.regulated[-1]
        return torch.cat([z, flat @ network.summary, planned], -1), regulated
