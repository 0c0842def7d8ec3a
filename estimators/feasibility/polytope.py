"""Exact projection onto bounds, linear equalities and linear inequalities."""

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from estimators.feasibility.active_set import project_rows
from estimators.feasibility.base import Feasibility, Layer, Outcome, take
from estimators.feasibility.closed_form import CompletionLayer, applying, dense_slope, row_lengths
from estimators.feasibility.few_rows import FewRows
from estimators.fitting.task import Task
from ltof_gym.problems import Problem
from ltof_gym.structure import LinearConstraints

#: The Gram matrix of this many inequalities and bounds takes 200 MB.
MAX_FACES = 5_000
#: Multiplications for one row's projection: about a third of a millisecond.
MAX_TRAINING_WORK = 2e6


class Polytope(Feasibility):
    """Project onto the bounds and the linear constraints.

    Distance counts each variable in its own scale, so the user's units do not matter.
    """

    def build(self, task: Task) -> Layer:
        return PolytopeLayer(task)


class Faces:
    """The inequalities and bounds of a polytope, seen from within its equalities.

    Parameters
    ----------
    problem : Problem
    inequalities : LinearConstraints
    basis : ndarray of shape (n_variables, dimension)
        The directions that keep the equalities, orthonormal in the metric of the projection.
    """

    def __init__(
        self, problem: Problem, inequalities: LinearConstraints, basis: np.ndarray
    ) -> None:
        lower, upper = np.isfinite(problem.lower), np.isfinite(problem.upper)
        identity, slope = np.eye(problem.n_variables), dense_slope(inequalities)
        matrix = np.vstack([inequalities.matrix, -identity[lower], identity[upper]])
        offset = np.concatenate([inequalities.offset, -problem.lower[lower], problem.upper[upper]])
        normals = matrix @ basis
        # What is left of a row that the equalities fix is rounding noise.
        normals[np.abs(normals) < 1e-12 * (np.abs(matrix) @ row_lengths(basis))[:, None]] = 0.0
        lengths = row_lengths(normals)
        normals /= lengths[:, None]
        self.matrix, self.offset = matrix.T / lengths, offset / lengths
        self.slope = np.pad(slope, ((0, len(matrix) - len(slope)), (0, 0))).T / lengths
        self.gram, self.moves = normals @ normals.T, normals @ basis.T
        self.tolerance = np.clip(problem.tolerance / 100 / lengths, 1e-13, 1e-9)
        self.tolerance[~normals.any(1)] = problem.tolerance
        self.rank = min(normals.shape)

    def excess(self, x: np.ndarray, params: np.ndarray | None) -> np.ndarray:
        """The signed distance of each row beyond each face."""
        excess = x @ self.matrix
        excess -= self.offset
        if params is not None and len(self.slope):
            excess -= params @ self.slope
        return excess

    def project(self, x: np.ndarray, params: np.ndarray | None) -> np.ndarray:
        """Project rows that meet the equalities, in place. Returns their steps; -1 is failure."""
        excess = self.excess(x, params)
        multipliers, steps = np.zeros(excess.shape), np.empty(len(x), np.int64)
        project_rows(
            x, excess, self.gram, self.moves, self.tolerance, self.rank, multipliers, steps
        )
        return steps


class PolytopeLayer(CompletionLayer):
    """Completes the equalities in `forward`, and projects onto the faces after it."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        problem, scale = task.problem, task.units.scale
        equalities = applying(problem.linear_equalities, task)
        inequalities = applying(problem.linear_inequalities, task)
        if count_faces(task) > MAX_FACES:
            raise ValueError(
                f"feasibility='polytope' holds at most {MAX_FACES} inequalities and bounds, not "
                f"{count_faces(task)}. Use feasibility='auto'."
            )
        self.faces = Faces(problem, inequalities, scale[:, None] * null_space(equalities, scale))
        rows = [(inequalities, 1.0), (equalities, 1.0), (equalities, -1.0)]
        width = max(dense_slope(part).shape[1] for part, _ in rows)
        self.sides = np.vstack([sign * part.matrix for part, sign in rows]).T
        self.limits = np.concatenate([sign * part.offset for part, sign in rows])
        self.limit_slope = np.vstack([sign * dense_slope(part, width) for part, sign in rows]).T
        applying_count = sum(map(np.count_nonzero, task.restorable))
        linear = applying_count == len(inequalities) + len(equalities)
        self.is_whole = bool(linear and not problem.integrality.any())

        excess = self.faces.excess(task.units.optima, task.units.params)
        active = min((excess > -1e-5).sum(1).mean(), self.faces.rank)
        work = active**2 * (active + excess.shape[1]) / 2
        self.few_rows = None
        if 0 < (count := len(equalities) + len(inequalities)) <= active / 4:
            self.few_rows = FewRows(problem, equalities, inequalities, scale)
            work = 50 * count * (problem.n_variables + count**2)
        # Where projecting is too slow to train through, the faces are penalized instead.
        self.is_cheap = bool(work < MAX_TRAINING_WORK)
        if MAX_TRAINING_WORK / 20 < work < MAX_TRAINING_WORK:
            self.batch_size = 32

    def project(self, x: Tensor, params: Tensor | None) -> Tensor:
        if not self.is_cheap:
            return super().project(x, params)
        rows = np.array(super().project(x, params).detach().cpu().numpy(), order="C")
        self.project_array(rows, None if params is None else params.cpu().numpy())
        return torch.as_tensor(rows, device=x.device)

    def project_array(self, x: np.ndarray, params: np.ndarray | None) -> np.ndarray:
        """Project rows that meet the equalities, in place, and return their counts of steps."""
        if self.few_rows is None:
            return self.faces.project(x, params)
        steps = self.few_rows.project(x, params)
        if len(left := np.flatnonzero(steps < 0)):
            rest = x[left]
            steps[left] = self.faces.project(rest, take(params, left))
            x[left] = rest
        return steps

    def infeasible(self, x: np.ndarray, params: np.ndarray | None) -> np.ndarray:
        if not self.is_whole:
            return super().infeasible(x, params)
        # The problem's own check would also evaluate the cost.
        excess = x @ self.sides - self.limits
        if len(self.limit_slope):
            excess -= params @ self.limit_slope
        return ~(excess <= self.problem.tolerance).all(1) | (x != self.clip(x)).any(1)

    def clip(self, x: np.ndarray) -> np.ndarray:
        """`x` within its bounds."""
        return np.minimum(np.maximum(x, self.problem.lower), self.problem.upper)

    def restore(self, x: np.ndarray, params: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        moved = self.project_array(x, params) > 0
        x, outcome = super().restore(self.clip(x), params)
        return x, np.maximum(outcome, moved * np.int8(Outcome.RESTORED))


def null_space(equalities: LinearConstraints, scale: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the scaled directions that keep the equalities."""
    if not len(equalities):
        return np.eye(len(scale))
    matrix = equalities.matrix * scale
    return linalg.null_space(matrix / row_lengths(matrix)[:, None], rcond=1e-10)


def count_faces(task: Task) -> int:
    """The number of finite bounds and linear inequalities that apply."""
    bounds = np.isfinite([task.problem.lower, task.problem.upper]).sum()
    return int(bounds) + len(applying(task.problem.linear_inequalities, task))
