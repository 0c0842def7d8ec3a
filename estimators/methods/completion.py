"""DC3's completion: the dependent variables as a function of the free ones."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.feasibility.base import with_known
from estimators.task.derivatives import row_gradient, row_jacobian
from estimators.task.task import Task
from ltof_gym import ops
from ltof_gym.solvers.native.active_set import Faces
from ltof_gym.structure import independent_rows, row_lengths

NEWTON_STEPS = 12


def completion_for(task: Task) -> LinearCompletion | NewtonCompletion:
    """A linear solve where every constraint that applies is linear, otherwise Newton's method."""
    only_linear = task.n_restorable == task.region.n_rows
    return LinearCompletion(task) if only_linear else NewtonCompletion(task)


def partition(jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Independent equalities, well-conditioned dependent variables, and the free variables."""
    everything = np.arange(jacobian.shape[1])
    if not len(jacobian):
        return everything[:0], everything[:0], everything
    jacobian = jacobian / row_lengths(jacobian)[:, None]
    rows = np.sort(independent_rows(jacobian))
    if len(rows) == len(everything):
        raise ValueError("DC3 needs a free variable, but the equalities fix all of them.")
    columns = independent_rows(jacobian[rows].T, tolerance=0.0)
    return rows, columns, np.setdiff1d(everything, columns)


class LinearCompletion(nn.Module):
    """``x = partial @ spread + offset + params @ slope``."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        problem, scale = task.problem, task.units.scale
        equalities = task.region.equalities
        rows, dependent, self.free = partition(equalities.dense_matrix * scale)
        solve = np.zeros((len(equalities), problem.n_variables))
        solve[np.ix_(rows, dependent)] = np.linalg.inv(
            equalities.dense_matrix[np.ix_(rows, dependent)]
        ).T
        self.spread = (
            np.eye(problem.n_variables)[self.free] - equalities.dense_matrix.T[self.free] @ solve
        )
        self.offset, self.slope = equalities.offset @ solve, equalities.dense_slope().T @ solve

        basis = self.spread.T * scale[self.free]
        faces = Faces(task.region, basis)
        self.normals = self.spread @ faces.matrix
        self.slack = faces.offset - self.offset @ faces.matrix
        self.slack_slope = np.zeros((max(len(faces.slope), len(self.slope)), len(self.slack)))
        self.slack_slope[: len(faces.slope)] += faces.slope
        self.slack_slope[: len(self.slope)] -= self.slope @ faces.matrix
        # Only the known parameters, which end each row of X, have a slope.
        n_unknown = problem.n_parameters - task.n_known
        self.slope, self.slack_slope = self.slope[n_unknown:], self.slack_slope[n_unknown:]
        self.moves = faces.moves[:, self.free]
        self.has_inequalities = bool(faces.gram.any())
        self.stable_step = 1 / np.linalg.norm(faces.gram, 2) if self.has_inequalities else 0.0

    def forward(self, partial: Tensor, rows: Tensor) -> Tensor:
        x = partial @ ops.like(self.spread, partial) + ops.like(self.offset, partial)
        return (
            x + rows[:, -len(self.slope) :] @ ops.like(self.slope, rows) if len(self.slope) else x
        )

    def violation_descent(self, partial: Tensor, rows: Tensor) -> Tensor:
        """The gradient of half the squared violation, as a move of the free variables."""
        excess = partial @ ops.like(self.normals, partial) - ops.like(self.slack, partial)
        if len(self.slack_slope):
            excess = excess - rows[:, -len(self.slack_slope) :] @ ops.like(self.slack_slope, rows)
        return excess.relu() @ ops.like(self.moves, partial)


class NewtonCompletion(nn.Module):
    """Newton's method from a typical decision, differentiated by the implicit function theorem."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.problem, self.n_known, units = task.problem, task.n_known, task.units
        self.placeholder, self.scale = task.y[:1].copy(), units.scale
        self.inequalities, equalities = map(np.flatnonzero, task.restorable)
        self.lengths = units.inequalities[self.inequalities]
        # A real optimum, since the mean of points on a curved surface can be a singular point.
        central = np.square((units.optima - units.centre) / units.scale).sum(1).argmin()
        self.start = units.optima[central]
        x = torch.tensor(self.start[None], requires_grad=True)
        values = self.problem.evaluate(x, torch.tensor(units.params[central, None])).equalities
        jacobian = row_jacobian(values[:, equalities], x)[0].numpy()
        rows, self.dependent, self.free = partition(jacobian * units.scale)
        self.equalities = equalities[rows]
        self.order = np.argsort(np.concatenate([self.free, self.dependent]))
        bounded = np.isfinite([self.problem.lower, self.problem.upper]).any()
        self.has_inequalities = bool(len(self.inequalities) or bounded)
        self.stable_step = 1 / np.sqrt(4 + len(self.inequalities))
        self.unrolls = _twice_differentiable(task)

    def forward(self, partial: Tensor, rows: Tensor) -> Tensor:
        if not len(self.dependent):
            return partial
        params, limit = self._params(rows), ops.like(3 * self.scale[self.dependent], partial)
        rest = ops.like(self.start[self.dependent], partial).expand(len(partial), -1)
        for _ in range(NEWTON_STEPS):
            with torch.enable_grad():
                rest = rest.detach().requires_grad_()
                residual = self._residual(partial.detach(), rest, params)
                jacobian = row_jacobian(residual, rest)
            rest = rest.detach() - _solve(jacobian, residual.detach()).clamp(-limit, limit)
        # One more step, with its Jacobian held fixed, carries exactly the implicit gradient.
        step = _solve(jacobian, self._residual(partial, rest, params))
        return self._join(partial, rest - step.clamp(-limit, limit))

    def violation_descent(self, partial: Tensor, rows: Tensor) -> Tensor:
        """The gradient of half the squared violation, as a move of the free variables."""
        problem, unrolled = self.problem, partial.requires_grad and self.unrolls
        with torch.enable_grad():
            partial = partial if unrolled else partial.detach().requires_grad_()
            x = self(partial, rows)
            values = problem.evaluate(x, self._params(rows)).inequalities[:, self.inequalities]
            outside = (x - ops.clip(x, problem.lower, problem.upper)) / ops.like(self.scale, x)
            violations = torch.cat([values.relu() / ops.like(self.lengths, x), outside], 1)
            slope = row_gradient(violations.square().sum(1) / 2, partial, create_graph=unrolled)
        # A curved constraint is ever steeper far out, where a full step would overshoot.
        scale = ops.like(self.scale[self.free], slope)
        return (slope * scale).clamp(-3.0, 3.0) * scale

    def _params(self, rows: Tensor) -> Tensor:
        return with_known(ops.like(self.placeholder, rows), rows, self.n_known)

    def _join(self, partial: Tensor, rest: Tensor) -> Tensor:
        return torch.cat([partial, rest], 1)[:, self.order]

    def _residual(self, partial: Tensor, rest: Tensor, params: Tensor) -> Tensor:
        x = self._join(partial, rest)
        return self.problem.evaluate(x, params).equalities[:, self.equalities]


def _twice_differentiable(task: Task) -> bool:
    """Whether the constraints have second derivatives. If not, corrections count as constants."""
    x = torch.tensor(task.units.optima[:1], requires_grad=True)
    values = torch.cat(task.problem.evaluate(x, torch.tensor(task.units.params[:1]))[1:], 1)
    try:
        slope = row_gradient(values.square().sum(1), x, create_graph=True)
        slope.sum().backward()
    except RuntimeError:
        return False
    return True


def _solve(jacobian: Tensor, residual: Tensor) -> Tensor:
    """Newton's step for each row; none where the Jacobian is singular."""
    inverse = torch.linalg.inv_ex(jacobian)[0].nan_to_num(0.0, 0.0, 0.0)
    return (inverse @ residual.nan_to_num(0.0)[..., None])[..., 0]
