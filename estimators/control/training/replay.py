"""A formula over `ltof_gym.ops` as one torch operation, compiled in both directions.

A step of a small plant is hundreds of tiny tensor operations, whose overhead would be nearly all
of training's time. Casadi records the formula and its reverse-mode derivative once instead.
"""

from collections.abc import Callable
from typing import Any

import casadi
import numpy as np
import torch
from torch import Tensor

from ltof_gym._core.graph import Graph
from ltof_gym._core.traced import Formula, replayed


def compiled(formula: Formula, width: int, n_differentiated: int) -> Callable[[Tensor], Tensor]:
    """`formula` on float32 rows, with a gradient by their first `n_differentiated` columns.

    A formula that can't be recorded runs in torch. Either way it computes in float64.
    """
    try:
        function = Graph.of(formula, width).function
    except Exception:  # Users' formulas fail on symbols in every way; check_system says how.
        return in_torch(formula)
    row, seed = casadi.SX.sym("row", width), casadi.SX.sym("seed", function.numel_out(0))
    gradient = casadi.jtimes(function(row), row[:n_differentiated], seed, True)
    reverse = casadi.Function(
        "reverse", [casadi.vertcat(row, seed)], [casadi.densify(gradient)], {"cse": True}
    )
    forward, backward = replayed(function), replayed(reverse)
    # A formula that turns a symbol into a Python number records NaN.
    if forward is None or backward is None or any(np.isnan(n.value) for n in Graph(function).nodes):
        return in_torch(formula)
    return lambda rows: _Replay.apply(rows, forward, backward)


def in_torch(formula: Formula) -> Callable[[Tensor], Tensor]:
    """`formula` on float32 rows, by torch's own operations."""
    return lambda rows: formula(rows.double()).float()


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, forward: Formula, backward: Formula) -> Tensor:
        context.rows, context.reverse = rows.detach(), backward
        return torch.from_numpy(forward(context.rows.numpy()))

    @staticmethod
    def backward(context: Any, seed: Tensor) -> tuple[Tensor, None, None]:
        found = torch.from_numpy(context.reverse(torch.cat([context.rows, seed], 1).numpy()))
        # At the edge of a domain, such as a square root's, the chain rule gives 0 times infinity.
        found.nan_to_num_(0.0, 0.0, 0.0)
        return (
            torch.nn.functional.pad(found, (0, context.rows.shape[1] - found.shape[1])),
            None,
            None,
        )
