"""The losses of end-to-end training: through the solver, and through a frozen proxy."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from estimators.decisions.baselines.solver_layer import SolverLayer
from estimators.decisions.pipeline import Decider
from estimators.methods.projected import Geometry, ProjectedLearner
from estimators.task.task import Task
from estimators.training.learner import Learner
from estimators.training.networks import spread
from ltof_gym import ops

#: Rows solved in each epoch, and for validation, where a solve takes milliseconds.
SLOW_ROWS, SLOW_VALIDATION_ROWS = 256, 128


def train_and_report(
    task: Task, learner: Learner, rows: tuple[list[Tensor], list[Tensor]], stage: str, **plan: Any
) -> None:
    """`Task.train`, with the validation cost before and after it in the report."""
    with torch.no_grad():
        figures = {"start": learner.eval().validation_loss(*rows[1]) * task.units.cost}
    task.train(learner, rows, stage, **plan)
    if losses := [epoch["valid_loss"] for epoch in task.history.epochs if epoch["stage"] == stage]:
        figures["end-to-end"] = min(losses) * task.units.cost
    task.report(
        metric="mean cost", validation=figures, chosen=min(figures, key=figures.__getitem__)
    )


def train_through_solver(task: Task, model: nn.Module, rate: float) -> None:
    if task.problem.integrality.any():
        raise ValueError("loss='regret' needs continuous variables: integers have no gradient.")
    learner = ThroughSolver(task, model)
    training, validation = task.split(task.X, task.y)
    if task.problem.quadratic_cost is not None and task.problem.is_polyhedral:
        train_and_report(
            task, learner, (training, validation), "EPO", steps=250, learning_rate=rate
        )
        return
    learner.pool = training
    rows = [part[:SLOW_ROWS] for part in training], [v[:SLOW_VALIDATION_ROWS] for v in validation]
    train_and_report(task, learner, rows, "EPO", steps=32, batch_size=32, learning_rate=rate / 3)


class ThroughSolver(Learner):
    """With a `pool`, each batch is replaced by as many random rows of it."""

    def __init__(self, task: Task, model: nn.Module) -> None:
        super().__init__()
        self.task, self.model, self.solver = task, model, SolverLayer(task)
        self.scale = spread(task.y)
        self.pool: list[Tensor] | None = None

    def forward(self, *batch: Tensor) -> Tensor:
        features, params = batch
        if self.pool is not None and self.training:
            drawn = torch.randint(len(self.pool[0]), (len(features),))
            features, params = (part[drawn].to(features.device) for part in self.pool)
        estimate = self.model(features)
        x, solved = self.solver(estimate)
        # An estimate with no solution is charged by its distance from the truth.
        missed = ((estimate - params) / ops.like(self.scale, params))[~solved].square().sum()
        paid = self.task.priced_cost(x, params[solved]).sum() if solved.any() else 0.0
        return (paid + missed) / len(features)

    def validation_loss(self, *rows: Tensor) -> float:
        x, solved = self.solver(self.model(rows[0]))
        decisions = torch.as_tensor(self.task.units.centre).to(x).repeat(len(solved), 1)
        decisions[solved] = x
        return float(self.task.priced_cost(decisions, rows[1]).mean())


class ThroughProxy(ProjectedLearner):
    leak = 0.0

    def __init__(self, task: Task, model: nn.Module, proxy: Decider) -> None:
        proxy = copy.deepcopy(proxy)
        super().__init__(task, proxy.layer, model, Geometry(task, proxy.layer))
        self.proxy, self.estimate = proxy.model, torch.empty(0)

    def forward(self, *batch: Tensor) -> Tensor:
        return self.loss(self.decide(batch[0]), batch[1])

    def costs(self, features: Tensor, params: Tensor) -> Tensor:
        return self.task.priced_cost(self.project(self.decide(features), params), params)

    def decide(self, features: Tensor) -> Tensor:
        self.estimate = self.model(features)
        return self.proxy.eval()(self.estimate)

    def project(self, x: Tensor, params: Tensor) -> Tensor:
        """The proxy's projection, which takes the estimate for the true parameters."""
        return self.layer.project(x, self.estimate.detach())
