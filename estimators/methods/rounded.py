"""The default method for integer problems that are not linear programs."""

import numpy as np
from torch import Tensor, nn

from estimators.feasibility.base import Layer
from estimators.feasibility.integer import RepairLayer
from estimators.methods.base import DecisionLearner, Method
from estimators.methods.direct import Direct
from estimators.task.networks import outputs_of
from estimators.task.task import Task
from estimators.training.networks import Standardize
from ltof_gym import ops


class Rounded(Method):
    """Train on the relaxation, and then correct it by the cost of the rounded decision.

    Rounding from the first step on gives too noisy a gradient to find a good region.
    """

    def train(self, task: Task, layer: Layer) -> nn.Module:
        rounder = layer if layer.rounds else RepairLayer(task)
        relaxed = Direct(refine=False).train(task, rounder.relaxed())
        start = outputs_of(relaxed, task.X)
        nothing = Standardize(np.zeros(task.problem.n_variables), task.units.scale)
        correction = task.network("rounding", (64,), nothing)
        learner = _RoundedCost(task, rounder, correction)
        task.train(learner, task.split(task.X, task.y, start), "rounding", steps=600)
        return RoundedNetwork(relaxed, correction)


class RoundedNetwork(nn.Module):
    """The sum of two networks."""

    def __init__(self, relaxed: nn.Module, correction: nn.Module) -> None:
        super().__init__()
        self.relaxed, self.correction = relaxed, correction

    def forward(self, rows: Tensor) -> Tensor:
        return self.relaxed(rows) + self.correction(rows)


class _RoundedCost(DecisionLearner):
    """Its batches are features, true parameters and the relaxed decisions to correct."""

    def forward(self, *batch: Tensor) -> Tensor:
        features, params, start = batch
        change = self.model(features)
        inside = self.project(start + change, params) + (change - change.detach())
        cost = self.task.priced_cost(self.layer.rounded(inside), params)
        # The projection hides a change that only leads farther outside.
        drift = (change / ops.like(self.task.units.scale, change)).square().sum(1)
        return (cost + self.training * drift / 100).mean()

    def validation_loss(self, *rows: Tensor) -> float:
        return float(self(*rows))
