"""The default method for integer problems that are not linear programs."""

from torch import Tensor, nn

from ltof_gym import ops

from ..feasibility.base import Layer
from ..feasibility.integer import RepairLayer, RoundedLayer
from ..task import Task
from .base import DecisionLearner, Method
from .direct import Direct


class Rounded(Method):
    """Train on the relaxation, and then on the cost of the rounded decision.

    Rounding from the first step on gives too noisy a gradient to find a good region.
    """

    def train(self, task: Task, layer: Layer) -> nn.Module:
        rounder = layer if isinstance(layer, RoundedLayer) else RepairLayer(task)
        model = Direct().train(task, rounder.relaxation)
        learner = _RoundedCost(task, rounder, model)
        task.train(learner, task.split(task.X, task.y), "rounding", steps=800, learning_rate=1e-3)
        return model


class _RoundedCost(DecisionLearner):
    layer: RoundedLayer

    def costs(self, features: Tensor, params: Tensor) -> Tensor:
        raw = self.model(features)
        outside = raw - self.project(raw, params)
        distance = (outside / ops.like(self.task.units.scale, raw)).square().sum(1)
        cost = self.task.priced_cost(self.layer.rounded(raw - outside.detach()), params)
        return cost + distance / 2 if self.training else cost

    def forward(self, *batch: Tensor) -> Tensor:
        return self.costs(*batch).mean()
