"""The power flow as a torch operation, differentiated through its own Jacobian."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ltof_gym import ops
from ltof_gym.problems.acopf import power_flow
from ltof_gym.problems.acopf.newton import Circuit
from ltof_gym.problems.acopf.power_flow import FlowInputs


def solve(circuit: Circuit, rows: FlowInputs, wanted: np.ndarray) -> tuple[Tensor, Tensor]:
    """`power_flow.solve` for tensors. It runs on the CPU in float64, whatever theirs are."""
    return _PowerFlow.apply(rows.x, ops.like(rows.loads, rows.x), circuit, rows, wanted)


class _PowerFlow(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        x: Tensor,
        loads: Tensor,
        circuit: Circuit,
        rows: FlowInputs,
        wanted: np.ndarray,
    ) -> tuple[Tensor, Tensor]:
        given, taken = (tensor.detach().cpu().double().numpy().copy() for tensor in (x, loads))
        rows, slots = rows._replace(x=given, loads=taken), len(circuit.held)
        values, converged = power_flow.solve(circuit, rows, np.append(np.arange(slots), wanted))
        # A row that diverged has no derivative, and NaN makes the kernel skip it at once.
        states = np.where(converged[:, None], values[:, :slots], np.nan)
        context.solved = circuit, rows._replace(start=states), wanted
        flags = torch.tensor(converged, device=x.device)
        context.mark_non_differentiable(flags)
        return torch.tensor(values[:, slots:], dtype=x.dtype, device=x.device), flags

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, weights: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        circuit, rows, wanted = context.solved
        slopes = power_flow.gradients(circuit, rows, wanted, weights.cpu().numpy())
        return (*(torch.from_numpy(slope).to(weights) for slope in slopes), None, None, None)
