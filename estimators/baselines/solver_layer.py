"""The solver as a differentiable layer, by implicit differentiation of its KKT conditions."""

import copy
from typing import Any

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from estimators.feasibility.closed_form import row_lengths
from estimators.feasibility.polytope import MAX_FACES, Faces, null_space
from estimators.fitting.derivatives import row_gradient, row_jacobian
from estimators.fitting.task import Task
from ltof_gym import ops
from ltof_gym.problems import Problem

#: A constraint within this many natural units of its limit counts as active.
ACTIVE = 1e-5
#: Keeps the KKT matrix regular where active constraints are dependent or the cost is flat.
DAMPING = 1e-9


class SolverLayer:
    """Maps a tensor of parameters to the optimal decisions, with exact gradients.

    A strictly convex QP is a projection in its Hessian's metric, and is solved as one. Other
    problems go to the reference solver, from one start.
    """

    def __init__(self, task: Task) -> None:
        self.problem, self.units, self.n_jobs = copy.copy(task.problem), task.units, task.n_jobs
        self.problem.n_starts = 1
        self.quadratic = _ProjectedQP.of(task.problem, task.units.scale)

    def solve(self, params: np.ndarray) -> np.ndarray:
        """The optimum of each row; NaN where there is none."""
        if self.quadratic is None:
            return self.problem.solve(params, n_jobs=self.n_jobs, cache=False).x
        x, failed = self.quadratic.solve(params)
        if failed.any():
            x[failed] = self.problem.solve(params[failed], cache=False).x
        return x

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
        room = torch.minimum(x - ops.like(problem.lower, x), ops.like(problem.upper, x) - x)
        # Only free variables and active constraints enter, which keeps each system small.
        free, is_free = _leading(room > ACTIVE * scale)
        active, is_active = _leading(values > -ACTIVE)
        gain = scale[free] * is_free

        if problem.is_polyhedral:
            matrix = np.vstack(
                [problem.linear_inequalities.matrix, problem.linear_equalities.matrix]
            )
            normals = (ops.like(matrix, x) / lengths[:, None])[active[:, :, None], free[:, None]]
        else:
            normals = row_jacobian(values.gather(1, active), x).take_along_dim(free[:, None], 2)
        normals = normals * gain[:, None] * is_active[:, :, None]
        values = values.gather(1, active) * is_active

        slope = row_gradient(cost / units.cost, x, create_graph=True)
        if not problem.is_polyhedral:
            identity = torch.diag_embed(torch.ones_like(gain))
            multipliers = _solve_kkt(identity, normals, -slope.detach().gather(1, free) * gain)[1]
            slope = slope + row_gradient((multipliers * values).sum(1), x, create_graph=True)
        slope = slope.gather(1, free) * gain
        if self.quadratic is not None:
            hessian = ops.like(self.quadratic.hessian / units.cost, x)[
                free[..., None], free[:, None]
            ]
            hessian = hessian * gain[:, :, None]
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


class _ProjectedQP:
    """The optimum under the equalities alone, projected onto the faces."""

    def __init__(self, problem: Problem, hessian: np.ndarray, basis: np.ndarray) -> None:
        self.problem, self.hessian, self.inverse = problem, hessian, basis @ basis.T
        self.faces = Faces(problem, problem.linear_inequalities, basis)
        matrix = problem.linear_equalities.matrix
        lengths = row_lengths(matrix)
        self.particular = (np.linalg.pinv(matrix / lengths[:, None]) / lengths).T

    @classmethod
    def of(cls, problem: Problem, scale: np.ndarray) -> "_ProjectedQP | None":
        cost = problem.quadratic_cost
        faces = len(problem.linear_inequalities) + 2 * problem.n_variables
        if cost is None or cost.hessian is None or not problem.is_polyhedral or faces > MAX_FACES:
            return None
        basis = scale[:, None] * null_space(problem.linear_equalities, scale)
        curvatures, axes = linalg.eigh(basis.T @ cost.hessian @ basis)
        if not len(curvatures) or curvatures[0] <= 1e-7 * curvatures[-1]:
            return None
        return cls(problem, cost.hessian, basis @ axes / np.sqrt(curvatures))

    def solve(self, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The optima, and which rows failed."""
        cost = self.problem.quadratic_cost
        assert cost is not None
        x = self.problem.linear_equalities.right_side(params) @ self.particular
        x = np.ascontiguousarray(x - (cost.linear_term(params) + x @ self.hessian) @ self.inverse)
        return x, self.faces.project(x, params) < 0
