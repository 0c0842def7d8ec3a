"""The default method where the recourse needs an optimization of its own."""

import copy
from typing import cast

import torch
from torch import Tensor, nn

from estimators.feasibility.base import Feasibility, Layer
from estimators.feasibility.decomposition.layer import Benders, BendersLayer, suits_benders
from estimators.methods.base import Method
from estimators.methods.direct import Direct
from estimators.methods.rounded import Rounded
from estimators.methods.stochastic import Summary
from estimators.task.forecast.design import affine
from estimators.task.parameter_model import distribution, fit_parameter_model
from estimators.task.task import Task
from ltof_gym.problems.translated.solved_recourse import SolvedFirstStage

#: A training step solves second stages for about this much `work`, in at least so many rows.
STEP_WORK, LEAST_ROWS = 2_000, 8


class Recourse(Method):
    """Minimize the first stage's cost plus the expected optimal cost of the second.

    A continuous first stage is learned by a network. Its gradient comes from the second stage's
    dual values, on outcomes drawn from the forecast. One with integers goes to the layer
    `Benders`, which finds its cuts in the same way. See docs/recourse.md for an example.
    """

    def default_feasibility(self, task: Task) -> str | Feasibility:
        return Benders() if task.problem.integrality.any() and suits_benders(task) else "auto"

    def train(self, task: Task, layer: Layer) -> nn.Module:
        if not isinstance(task.problem, SolvedFirstStage):
            raise ValueError("Recourse needs unknown parameters, and recourse with no closed form.")
        if layer.n_context:
            library = cast(BendersLayer, layer).library
            summary = Summary(fit_parameter_model(task), distribution(task).scenarios.spread)
            regression = affine(library.weights, library.offset)
            return PlanGuess(summary, regression, task.problem.n_unknown)
        affordable = max(LEAST_ROWS, round(STEP_WORK / task.problem.second.solver.work))
        layer = copy.copy(layer)
        layer.batch_size = min(layer.batch_size, affordable)
        return (Rounded() if task.problem.integrality.any() else Direct()).train(task, layer)


class PlanGuess(nn.Module):
    """A linear guess of the plan from the forecast's `summary`, and then the forecast's spread."""

    def __init__(self, summary: Summary, regression: nn.Module, n_unknown: int) -> None:
        super().__init__()
        self.summary, self.regression, self.n_unknown = summary, regression, n_unknown

    def forward(self, rows: Tensor) -> Tensor:
        summary = self.summary(rows)
        return torch.cat([self.regression(summary), summary[:, : self.n_unknown]], 1)
