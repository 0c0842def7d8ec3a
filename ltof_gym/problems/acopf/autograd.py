"""The power flow as a torch operation, differentiated through its own Jacobian."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ltof_gym.problems.acopf import power_flow
from ltof_gym.problems.acopf.newton import Circuit


class PowerFlow(torch.autograd.Function):
    """`power_flow.solve` for tensors. It runs on the CPU in float64, whatever theirs are."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, loads: Tensor, circuit: Circuit, wanted: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        rows = [tensor.detach().cpu().double().numpy().copy() for tensor in (x, loads)]
        slots = len(circuit.held)
        with_state = np.append(np.arange(slots), wanted)
        values, converged = power_flow.solve(circuit, rows[0], rows[1], with_state)
        context.solved = circuit, rows, values[:, :slots], wanted, converged
        flags = torch.tensor(converged, device=x.device)
        context.mark_non_differentiable(flags)
        return torch.tensor(values[:, slots:], dtype=x.dtype, device=x.device), flags

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, weights: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        circuit, (x, loads), states, wanted, converged = context.solved
        # A row that diverged has no derivative, and NaN makes the kernel skip it at once.
        states = np.where(converged[:, None], states, np.nan)
        slopes = power_flow.gradients(circuit, x, loads, states, wanted, weights.cpu().numpy())
        return (*(torch.from_numpy(slope).to(weights) for slope in slopes), None, None)
