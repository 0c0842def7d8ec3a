"""Row-by-row derivatives of a problem's formulas."""

import torch
from torch import Tensor

from ltof_gym.problems import Problem


def row_gradient(values: Tensor, x: Tensor, create_graph: bool = False) -> Tensor:
    """The gradient of each row's one value with respect to that row of `x`."""
    if not values.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(
        values.sum(), x, retain_graph=True, create_graph=create_graph, materialize_grads=True
    )[0]


def row_jacobian(values: Tensor, x: Tensor) -> Tensor:
    """The derivatives of `values` (rows, m) with respect to `x`, of shape (rows, m, n)."""
    if not values.shape[1]:
        return x.new_zeros((len(x), 0, x.shape[1]))
    return torch.stack([row_gradient(column, x) for column in values.unbind(1)], 1)


def cost_gradient(problem: Problem, x: Tensor, params: Tensor) -> Tensor:
    """The gradient of each row's cost."""
    if (cost := problem.quadratic_cost) is not None:
        return cost.gradient(x, params)
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return row_gradient(problem.cost(x, params), x)
