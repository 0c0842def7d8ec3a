"""The default method for continuous problems."""

from torch import Tensor, nn

from ltof_gym import ops

from ..feasibility.base import Layer
from ..task import Task
from .base import DecisionLearner, Method


class Direct(Method):
    """Minimize the cost of the projected decision."""

    def train(self, task: Task, layer: Layer) -> nn.Module:
        model = task.network("decisions", (128, 128))
        task.train(
            _Descent(task, layer, model), task.split(task.X, task.y), "decisions", steps=1500
        )
        return model


class _Descent(DecisionLearner):
    def forward(self, *batch: Tensor) -> Tensor:
        features, params = batch
        raw = self.model(features)
        outside = raw - self.project(raw, params)
        distance = (outside / ops.like(self.task.units.scale, raw)).square().sum(1)
        return (self.task.priced_cost(raw - outside.detach(), params) + distance / 2).mean()
