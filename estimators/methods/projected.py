"""Training a network through the feasibility layer's projection."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor, nn

from estimators.feasibility.base import Layer, Outcome
from estimators.methods.base import DecisionLearner
from estimators.methods.multipliers import penalty_weights
from estimators.task.derivatives import cost_gradient, row_gradient
from estimators.task.task import Task
from estimators.training.networks import Standardize
from ltof_gym import ops
from ltof_gym.structure import row_lengths

#: The step that measures the projection's derivative, as a share of the natural step.
PROBE = 0.01
#: A constraint's penalty, as a multiple of its expected multiplier.
PENALTY_MARGIN = 3.0
#: A restored constraint's penalty is quadratic this far out, in natural units. The network then
#: aims a little outside, from where restoration lands exactly on the constraint.
SOFTNESS = 0.3


class Geometry:
    """The cost's slope and curvature around the solved rows, in natural units.

    Attributes
    ----------
    is_covered : bool
        Whether the projection meets every constraint, so that nothing needs a penalty.
    step : float
        The natural gradient step: half the inverse curvature.
    outputs : Standardize
        The scaling of points that project onto the optima: one such step beyond them.
    """

    def __init__(self, task: Task, layer: Layer) -> None:
        self.is_covered = layer.projects and all(map(np.all, task.restorable))
        units, problem = task.units, task.problem
        along_equalities = _tangent_projection(task.region.equalities.sparse_matrix * units.scale)

        def slopes(x: np.ndarray) -> np.ndarray:
            slope = cost_gradient(problem, torch.tensor(x), torch.tensor(units.params)).numpy()
            slope = np.nan_to_num(slope, posinf=0, neginf=0)
            return along_equalities(slope * units.scale / units.cost)

        others = np.roll(units.optima, 1, axis=0)
        slope, moves = slopes(units.optima), along_equalities((others - units.optima) / units.scale)
        curvature = np.abs(((slopes(others) - slope) * moves).sum(1)).sum()
        # A linear cost has no curvature; its step then spans several times the variables' scale.
        self.step = 0.5 / max(curvature / ((moves**2).sum() or 1.0), 0.005)
        if not self.is_covered:
            # Penalties bring curvature of their own.
            self.step = min(self.step, 1.0)
        stepped = torch.tensor(units.optima - self.step * slope * units.scale)
        outside = stepped - layer.project(stepped, layer.visible(torch.tensor(units.params)))
        targets = (units.optima + outside.numpy()) / units.scale
        width = max(1.0, float(np.sqrt(targets.var(0).mean())))
        self.outputs = Standardize(targets.mean(0) * units.scale, width * units.scale)


def _tangent_projection(matrix: sparse.sparray) -> Callable[[np.ndarray], np.ndarray]:
    """The map that projects rows onto the null space of `matrix`, by sparse normal equations."""
    if not matrix.shape[0]:
        return lambda moves: moves
    normals = sparse.diags_array(1 / row_lengths(matrix)) @ matrix
    # The ridge admits redundant rows.
    factor = splu(sparse.csc_array(normals @ normals.T + 1e-10 * sparse.eye_array(matrix.shape[0])))
    return lambda moves: moves - (normals.T @ factor.solve(normals @ moves.T)).T


class ProjectedLearner(DecisionLearner):
    """Lowers the cost of the projected decision.

    The projection's derivative is symmetric, so projecting once more gives the gradient through
    it. That gradient vanishes beyond a constraint, so `leak` times the residual of the
    condition ``raw = x - step * gradient(x)`` is added, which is zero only at an optimum.
    Constraints that the projection does not meet are penalized.
    """

    leak = 0.02

    def __init__(self, task: Task, layer: Layer, model: nn.Module, geometry: Geometry) -> None:
        super().__init__(task, layer, model)
        self.geometry = geometry
        self.penalties = None if geometry.is_covered else penalty_weights(task, PENALTY_MARGIN)
        restored = np.ones(task.n_constraints, bool)
        restored[task.constraint_places] = np.concatenate(task.restorable)
        self.softness = np.where(
            restored & (layer.exact_outcome != Outcome.UNCHECKED), SOFTNESS, 1e-12
        )

    def forward(self, *batch: Tensor) -> Tensor:
        return self.loss(self.model(batch[0]), batch[1])

    def loss(self, raw: Tensor, params: Tensor) -> Tensor:
        """The mean cost of the projection of `raw`, carrying the gradient described above."""
        task, point, step = self.task, raw.detach(), self.geometry.step
        x, metric = self.project(point, params), ops.like(task.units.scale**2, point)
        cost, slope = self.cost_and_slope(x, params)
        through = (x - self.project(point - PROBE * step * metric * slope, params)) / PROBE
        residual = point - x + step * metric * slope
        direction = (through + self.leak * residual) / (step * metric)
        return (cost + (direction * (raw - point)).sum(1)).mean()

    def costs(self, features: Tensor, params: Tensor) -> Tensor:
        return self.penalized(self.project(self.model(features), params), params)

    def penalized(self, x: Tensor, params: Tensor) -> Tensor:
        """Each row's cost with its penalties."""
        if self.penalties is None:
            return self.task.problem.cost(x, params) / self.task.units.cost
        cost, inequalities, equalities = self.task.evaluate(x, params)
        violations = torch.cat([inequalities.relu(), equalities.abs()], 1)
        softness = ops.like(self.softness, x)
        near = violations.minimum(softness)
        return cost + (violations - near + near**2 / (2 * softness)) @ ops.like(self.penalties, x)

    def cost_and_slope(self, x: Tensor, params: Tensor) -> tuple[Tensor, Tensor]:
        """`penalized` and its gradient, both finite."""
        x = x.detach().requires_grad_()
        cost = self.penalized(x, params)
        slope = row_gradient(cost, x)
        # Where the cost is undefined at the edge of its domain, head back to a typical decision.
        inward = (x.detach() - ops.like(self.task.units.centre, x)).sign()
        steep = 10 * inward / ops.like(self.task.units.scale, x)
        return cost.detach().nan_to_num(0.0, 0.0, 0.0), slope.where(slope.isfinite(), steep)


def repeated(rows: Tensor, at_least: int = 2048) -> Tensor:
    """A small set of rows several times over, for a learner that varies them on each draw."""
    return rows.repeat(math.ceil(at_least / len(rows)), 1)
