"""The learned cost to go, which lets short rollouts stand for long ones."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.control.network.policy_network import PolicyNetwork
from estimators.training.networks import MLP

HIDDEN = (64, 64)
#: The network's output is in this many times the mean error, which it follows at this rate.
UNIT, UNIT_RATE = 4.0, 0.05
#: Errors count in proportion, and not by their square, beyond this many times the mean one.
HUBER = 2.0


class CostToGo(nn.Module):
    """The cost from a unit-free state on, up to a term that depends on the preview alone.

    It is the regulator's quadratic plus a network for what that misses. Only its slopes, and its
    differences between states under one preview, are learned: they are all that a choice needs,
    and the cost of the signals themselves, which would drown them, cancels.

    Parameters
    ----------
    network : PolicyNetwork
    costate : ndarray, optional
        That of the `Regulator`, if it minimizes the plant's own cost.
    """

    summary: Tensor
    costate: Tensor
    unit: Tensor
    error: Tensor

    def __init__(self, network: PolicyNetwork, costate: np.ndarray | None = None) -> None:
        super().__init__()
        n, (width, n_summary) = len(network.feedback), network.summary.shape
        costate = np.zeros((n + width + 1, n)) if costate is None else costate
        self.register_buffer("summary", network.summary.clone())
        self.register_buffer("costate", torch.tensor(costate, dtype=torch.float32))
        self.register_buffer("unit", torch.zeros(()))
        self.register_buffer("error", torch.zeros(()))
        self.correction = MLP(n + n_summary, 1, HIDDEN, nn.SiLU)
        for parameter in self.correction.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, state: Tensor, previews: Tensor) -> Tensor:
        """The value of each state. The flat `previews` broadcast over its leading axes."""
        summary = (previews @ self.summary).expand(*state.shape[:-1], -1)
        learned = self.correction(torch.cat([state, summary], -1))[..., 0]
        return self.quadratic(state, previews) + self.unit * learned

    def quadratic(self, state: Tensor, previews: Tensor) -> Tensor:
        """The regulator's part, which training leaves as it is."""
        n, costate = state.shape[-1], self.costate.to(state)
        slope = state @ costate[:n] / 2 + (previews @ costate[n:-1] + costate[-1])
        return (state * slope).sum(-1)

    def with_slope(self, state: Tensor, previews: Tensor) -> tuple[Tensor, Tensor]:
        """The value and its gradient by the state."""
        learns = torch.is_grad_enabled()
        with torch.enable_grad():
            value = self(state := state.detach().requires_grad_(), previews)
            return value, torch.autograd.grad(value.sum(), state, create_graph=learns)[0]

    def loss(
        self,
        state: Tensor,
        previews: Tensor,
        returns: Tensor,
        slopes: Tensor | None,
        weights: Tensor,
    ) -> Tensor:
        """The error on states of shape (steps, branches, loops, n), with a weight for each loop.

        It covers the differences of `returns` between branches, and the leading `slopes`.
        """
        self._follow_error()
        errors = []
        if slopes is None:
            value = self(state, previews)
        else:
            value, slope = self.with_slope(state, previews)
            errors.append(slope[..., : slopes.shape[-1]] - slopes.nan_to_num(0.0, 0.0, 0.0))
        if state.shape[1] > 1:
            errors.append((value - returns).diff(dim=1)[..., None])
        errors = [error * weights[:, None] for error in errors]
        sizes = torch.stack([error.detach().abs().mean() for error in errors]) + 1e-12
        self.error.copy_(sizes.mean())
        scaled = (error / size for error, size in zip(errors, sizes, strict=True))
        losses = [nn.functional.huber_loss(e, torch.zeros_like(e), delta=HUBER) for e in scaled]
        return torch.stack(losses).sum()

    @torch.no_grad()
    def _follow_error(self) -> None:
        """Move the output's unit toward the last error, and keep the function as it is (PopArt)."""
        if not 0 < self.error < torch.inf:
            return
        unit = self.unit.lerp(UNIT * self.error, UNIT_RATE if self.unit else 1.0)
        for name, parameter in self.correction.named_parameters():
            if not name.startswith("body"):
                parameter.mul_(self.unit / unit)
        self.unit.copy_(unit)
