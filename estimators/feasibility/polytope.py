"""Exact projection onto bounds, linear equalities and linear inequalities."""

import copy
from typing import cast

import numpy as np
from torch import Tensor

from estimators.feasibility.base import Feasibility, Layer, Outcome, Restored, allowances, take
from estimators.feasibility.closed_form import CompletionLayer
from estimators.runtime.projection import projected
from estimators.task.task import Task
from ltof_gym import ops
from ltof_gym.solvers.native.active_set import MAX_FACES, Faces
from ltof_gym.solvers.native.few_rows import FewRows
from ltof_gym.solvers.native.projector import Projector
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.structure import fits_dense

#: Multiplications for one row's projection: about a third of a millisecond, or on a large problem
#: what the network itself spends on each variable.
MAX_TRAINING_WORK, NETWORK_WORK = 2e6, 1_000
#: Newton's method on the dual takes this many rows, however many variables and bounds there are.
FEW_ROWS = 64


class Polytope(Feasibility):
    """Project onto the bounds and the linear constraints.

    Distance counts each variable in its own scale, so the user's units do not matter.
    """

    def build(self, task: Task) -> Layer:
        return PolytopeLayer(task)


def fits_active_set(region: Polyhedron) -> bool:
    """Whether the dense tables of the active-set projection stay within their limits."""
    n = len(region.lower)
    return region.n_faces <= MAX_FACES and fits_dense(max(n, region.n_rows), n)


def has_few_rows(region: Polyhedron) -> bool:
    """Whether Newton's method can project onto the region, at any number of variables."""
    return 0 < region.n_rows <= FEW_ROWS


class PolytopeLayer(CompletionLayer):
    """Completes the equalities in `forward`, and projects onto the faces after it.

    Attributes
    ----------
    is_whole : bool
        Whether the polytope is all that applies.
    is_cheap : bool
        Whether training can afford to project. If not, the faces are penalized instead.
    """

    def __init__(self, task: Task) -> None:
        problem, units, region = task.problem, task.units, task.region
        if not (fits_active_set(region) or has_few_rows(region)):
            raise ValueError(
                f"feasibility='polytope' holds {FEW_ROWS} constraints beside any number of bounds, "
                f"or {MAX_FACES} inequalities and bounds in all, but this problem has "
                f"{region.n_rows} and {region.n_faces}. Use feasibility='auto'."
            )
        super().__init__(task)
        equalities, inequalities = region.equalities, region.inequalities
        rows = [(inequalities, 1.0), (equalities, 1.0), (equalities, -1.0)]
        width = max(part.dense_slope().shape[1] for part, _ in rows)
        self.sides = np.vstack([sign * part.dense_matrix for part, sign in rows]).T
        self.limits = np.concatenate(
            [sign * part.offset + allowances(task, part) for part, sign in rows]
        )
        self.limit_slope = np.vstack([sign * part.dense_slope(width) for part, sign in rows]).T
        count = region.n_rows
        self.is_whole = bool(task.n_restorable == count and not problem.integrality.any())

        self.faces, self.few_rows, active = None, None, np.inf
        if fits_active_set(region):
            self.faces = Faces(region, units.scale[:, None] * equalities.null_space(units.scale))
            excess = units.optima @ self.faces.matrix - self.faces.sides(units.params)
            active = min((excess > -1e-5).sum(1).mean(), self.faces.rank)
        work = active**2 * (active + region.n_faces) / 2
        if 0 < count <= active / 4:
            self.few_rows = FewRows(region, units.scale)
            work = 50 * count * (problem.n_variables + count**2)
        self.is_cheap = bool(work < max(MAX_TRAINING_WORK, NETWORK_WORK * problem.n_variables))
        if self.is_cheap and work > MAX_TRAINING_WORK / 20:
            self.batch_size = 32

    @property
    def projector(self) -> Projector:
        """The faster of the two compiled projections."""
        return cast(Projector, self.few_rows or self.faces)

    @property
    def projects(self) -> bool:
        return self.is_whole and self.is_cheap

    @property
    def checks(self) -> bool:
        return self.is_whole

    def project(self, x: Tensor, params: Tensor | None) -> Tensor:
        x = super().project(x, params)
        return self.enforce(x, params) if self.is_cheap else x

    def enforce(self, x: Tensor, params: Tensor | None) -> Tensor:
        """Project rows that meet the equalities. One that fails is unchanged."""
        return projected(x, params, self.projector)

    def exported(self) -> Layer:
        layer = copy.copy(self)
        layer.few_rows = None if self.faces else self.few_rows
        return layer

    def clip(self, x: ops.Array) -> ops.Array:
        """`x` within its bounds."""
        return ops.clip(x, self.problem.lower, self.problem.upper)

    def holds(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """Which rows of `x` meet every linear row that applies."""
        excess = x @ ops.like(self.sides, x) - ops.like(self.limits, x)
        if len(self.limit_slope):
            excess = excess - params @ ops.like(self.limit_slope, x)
        return (excess <= 0).all(1)

    def infeasible(self, x: np.ndarray, params: np.ndarray | None) -> np.ndarray:
        if not self.is_whole:
            return super().infeasible(x, params)
        # The problem's own check is slower, as it also evaluates the cost.
        doubtful = ~self.holds(x, params) | (x != self.clip(x)).any(1)
        if len(rows := np.flatnonzero(doubtful)):
            doubtful[rows] = super().infeasible(x[rows], take(params, rows))
        return doubtful

    def restore(self, x: np.ndarray, params: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        steps = self.projector.project(x, params)
        if self.few_rows and self.faces and len(left := np.flatnonzero(steps < 0)):
            rest = x[left]
            steps[left] = self.faces.project(rest, take(params, left))
            x[left] = rest
        x, outcome = super().restore(self.clip(x), params)
        return Restored(x, np.maximum(outcome, (steps > 0) * np.int8(Outcome.RESTORED)))
