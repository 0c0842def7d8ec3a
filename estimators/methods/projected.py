"""Training a network through the feasibility layer's projection."""

import numpy as np
import torch
from torch import Tensor, nn

from ltof_gym import ops

from ..feasibility.base import Layer
from ..feasibility.closed_form import applying
from ..feasibility.polytope import null_space
from ..networks import Standardize
from ..task import Task
from .base import DecisionLearner
from .refinement import can_refine, gradient

#: The weight of the pull that frees a network stuck beyond a constraint.
LEAK = 0.02
#: The step that measures the projection's derivative, as a share of the natural step.
PROBE = 0.01
#: A constraint's penalty, as a multiple of its expected multiplier.
PENALTY_MARGIN = 2.0


class Geometry:
    """The cost's slope and curvature around the solved rows, in natural units.

    Attributes
    ----------
    step : float
        The natural gradient step: half the inverse curvature.
    outputs : Standardize
        The scaling of points that project onto the optima: one such step beyond them.
    penalties : ndarray
        The weight of each constraint of `Task.evaluate` that the projection leaves violated.
    """

    def __init__(self, task: Task) -> None:
        units, problem = task.units, task.problem
        basis = null_space(applying(problem.linear_equalities, task), units.scale)

        def slopes(x: np.ndarray) -> np.ndarray:
            slope = gradient(problem, torch.tensor(x), torch.tensor(units.params)).numpy()
            return np.nan_to_num(slope * units.scale / units.cost, posinf=0, neginf=0) @ basis

        others = np.roll(units.optima, 1, axis=0)
        slope, moves = slopes(units.optima), (others - units.optima) / units.scale @ basis
        curvature = np.abs(((slopes(others) - slope) * moves).sum(1)).sum()
        # A linear cost has no curvature; its step then spans several times the variables' scale.
        self.step = 0.5 / max(curvature / ((moves**2).sum() or 1.0), 0.005)
        beyond = units.optima / units.scale - self.step * slope @ basis.T
        width = max(1.0, float(np.sqrt(beyond.var(0).mean())))
        self.outputs = Standardize(beyond.mean(0) * units.scale, width * units.scale)

        _, *limits = task.evaluate(torch.tensor(units.optima), torch.tensor(units.params))
        active = (torch.cat(limits, 1).abs() < 1e-4).sum(1).clamp(min=1).numpy()
        multiplier = np.quantile(np.linalg.norm(slope, axis=1) / np.sqrt(active), 0.9)
        self.penalties = np.full(sum(part.shape[1] for part in limits), PENALTY_MARGIN)
        self.penalties *= max(multiplier, 0.1)
        # What the decision can't be checked against costs what regret charges for it.
        for start, price_start, restorable, lengths in (
            (0, 0, task.restorable[0], units.inequalities),
            (limits[0].shape[1], len(units.inequalities), task.restorable[1], units.equalities),
        ):
            if len(priced := np.flatnonzero(~restorable)):
                prices = task.prices[price_start + priced]
                self.penalties[start + priced] = prices * lengths[priced] / units.cost


class ProjectedLearner(DecisionLearner):
    """Lowers the cost of the projected decision.

    The projection's derivative is symmetric, so projecting once more gives the gradient through
    it. That gradient vanishes beyond a constraint, so a little of the residual of the optimality
    condition ``raw = x - step * gradient(x)`` is added, which is zero only at an optimum.
    """

    def __init__(self, task: Task, layer: Layer, model: nn.Module, geometry: Geometry) -> None:
        super().__init__(task, layer, model)
        self.geometry = geometry
        self.is_covered = can_refine(task, layer) and all(map(np.all, task.restorable))

    def forward(self, *batch: Tensor) -> Tensor:
        return self.loss(self.model(batch[0]), batch[1])

    def loss(self, raw: Tensor, params: Tensor) -> Tensor:
        """The mean cost of the projection of `raw`, carrying the gradient described above."""
        task, point, step = self.task, raw.detach(), self.geometry.step
        x, metric = self.project(point, params), ops.like(task.units.scale**2, point)
        cost, slope = self.cost_and_slope(x, params)
        through = (x - self.project(point - PROBE * step * metric * slope, params)) / PROBE
        residual = point - x + step * metric * slope
        direction = (through + LEAK * residual) / (step * metric)
        return (cost + (direction * (raw - point)).sum(1)).mean()

    def cost_and_slope(self, x: Tensor, params: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's cost with its penalties, and the gradient."""
        x = x.detach().requires_grad_()
        if self.is_covered:
            cost = self.task.problem.cost(x, params) / self.task.units.cost
        else:
            cost, inequalities, equalities = self.task.evaluate(x, params)
            # A constraint that the projection holds at zero must not push on its rounding noise.
            violations = (torch.cat([inequalities, equalities.abs()], 1) - 1e-7).relu()
            cost = cost + violations @ ops.like(self.geometry.penalties, x)
        slope = torch.autograd.grad(cost.sum(), x, materialize_grads=True)[0]
        # Where the cost is undefined at the edge of its domain, head back to a typical decision.
        inward = (x.detach() - ops.like(self.task.units.centre, x)).sign()
        steep = 10 * inward / ops.like(self.task.units.scale, x)
        return cost.detach().nan_to_num(0.0, 0.0, 0.0), slope.where(slope.isfinite(), steep)
