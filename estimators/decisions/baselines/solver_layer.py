"""The solver as a differentiable layer, by implicit differentiation of its KKT conditions."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from estimators.task.derivatives import row_gradient, row_jacobian
from estimators.task.stationarity import least_squares_multipliers
from estimators.task.task import Task
from ltof_gym import ops

#: A constraint within this many natural units of its limit counts as active.
ACTIVE = 1e-5
#: Keeps the KKT matrix regular where active constraints are dependent or the cost is flat.
DAMPING = 1e-9


class SolverLayer:
    """Maps a tensor of parameters to the reference solver's optima, with exact gradients."""

    def __init__(self, task: Task) -> None:
        self.problem, self.units, self.n_jobs = copy.copy(task.problem), task.units, task.n_jobs
        self.problem.n_starts = 1

    def solve(self, params: np.ndarray) -> np.ndarray:
        """The optimum of each row, from one start; NaN where there is none."""
        return self.problem.solve(params, n_jobs=self.n_jobs, cache=False).x

    def __call__(self, params: Tensor) -> tuple[Tensor, Tensor]:
        """The decisions of the rows that have one, and which rows those are."""
        x = ops.like(self.solve(params.numpy(force=True)), params)
        solved = x.isfinite().all(1)
        return _Implicit.apply(params[solved], x[solved], self), solved

    def pull_back(self, x: Tensor, params: Tensor, upstream: Tensor) -> Tensor:
        """Turn a gradient with respect to the optima `x` into one with respect to `params`."""
        problem, units = self.problem, self.units
        x, params = x.detach().requires_grad_(), params.detach().requires_grad_()
        scale = ops.like(units.scale, x)
        cost, inequalities, equalities = problem.evaluate(x, params)
        lengths = ops.like(np.concatenate([units.inequalities, units.equalities]), x)
        values = torch.cat([inequalities, equalities], 1) / lengths
        slack = torch.minimum(x - ops.like(problem.lower, x), ops.like(problem.upper, x) - x)
        # Only free variables and active constraints enter, which keeps each system small.
        free, is_free = _leading(slack > ACTIVE * scale)
        active, is_active = _leading(values > -ACTIVE)
        gain = scale[free] * is_free

        if problem.is_polyhedral:
            matrix = np.vstack(
                [problem.linear_inequalities.dense_matrix, problem.linear_equalities.dense_matrix]
            )
            normals = (ops.like(matrix, x) / lengths[:, None])[active[:, :, None], free[:, None]]
        else:
            normals = row_jacobian(values.gather(1, active), x).take_along_dim(free[:, None], 2)
        normals = normals * gain[:, None] * is_active[:, :, None]
        values = values.gather(1, active) * is_active

        slope = row_gradient(cost / units.cost, x, create_graph=True)
        if not problem.is_polyhedral:
            rows = (part.numpy(force=True) for part in (slope.gather(1, free) * gain, normals))
            multipliers = ops.like(
                np.array(list(map(least_squares_multipliers, *rows, strict=True))), x
            )
            slope = slope + row_gradient((multipliers * values).sum(1), x, create_graph=True)
        slope = slope.gather(1, free) * gain
        quadratic = problem.quadratic_cost if problem.is_polyhedral else None
        if quadratic is not None and quadratic.hessian is not None:
            whole = ops.like(quadratic.dense_hessian / units.cost, x)
            hessian = whole[free[..., None], free[:, None]] * gain[:, :, None]
        else:
            hessian = row_jacobian(slope, x).take_along_dim(free[:, None], 2)
        u, v = _solve_kkt(hessian * gain[:, None], normals, upstream.gather(1, free) * gain)
        return -row_gradient((u * slope).sum(1) + (v * values).sum(1), params)


class _Implicit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, params: Tensor, x: Tensor, layer: SolverLayer) -> Tensor:
        ctx.save_for_backward(x, params)
        ctx.layer = layer
        return x.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        with torch.enable_grad():
            gradient = ctx.layer.pull_back(*ctx.saved_tensors, upstream)
        return gradient.nan_to_num(0.0, 0.0, 0.0), None, None


def _leading(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's true columns, padded to the longest row's count, and which are not padding."""
    count = int(mask.sum(1).max()) if mask.numel() else 0
    columns = mask.byte().argsort(dim=1, descending=True, stable=True)[:, :count]
    return columns, mask.gather(1, columns)


def _solve_kkt(hessian: Tensor, normals: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """``[[hessian, normals'], [normals, 0]] @ [u, v] = [target, 0]`` for each row."""
    count, size = normals.shape[1:]
    matrix = hessian.new_zeros((len(hessian), size + count, size + count))
    matrix[:, :size, :size] = hessian
    matrix[:, size:, :size], matrix[:, :size, size:] = normals, normals.mT
    matrix.diagonal(dim1=1, dim2=2).add_(
        ops.like(np.repeat([DAMPING, -DAMPING], [size, count]), target)
    )
    answer = torch.linalg.solve_ex(matrix, torch.nn.functional.pad(target, (0, count)))[0]
    return answer[:, :size], answer[:, size:]
