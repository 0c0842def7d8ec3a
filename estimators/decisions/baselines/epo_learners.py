"""The losses of end-to-end training: through the solver, and through a frozen proxy."""

import copy

import torch
from torch import Tensor, nn

from estimators.decisions.baselines.solver_layer import SolverLayer
from estimators.decisions.pipeline import Decider
from estimators.methods.projected import Geometry, ProjectedLearner
from estimators.task.networks import ScaledNetwork
from estimators.task.task import Task
from estimators.training.learner import Learner

#: Rows solved in each epoch, and for validation, where a solve takes milliseconds.
SLOW_ROWS, SLOW_VALIDATION_ROWS = 256, 128


def train_through_solver(task: Task, model: ScaledNetwork, rate: float) -> None:
    if task.problem.integrality.any():
        raise ValueError("loss='regret' needs continuous variables: integers have no gradient.")
    learner = ThroughSolver(task, model)
    training, validation = task.split(task.X, task.y)
    if task.problem.quadratic_cost is not None and task.problem.is_polyhedral:
        task.train(learner, (training, validation), "EPO", steps=250, learning_rate=rate)
        return
    learner.pool = training
    rows = [part[:SLOW_ROWS] for part in training], [v[:SLOW_VALIDATION_ROWS] for v in validation]
    task.train(learner, rows, "EPO", steps=32, batch_size=32, learning_rate=rate / 3)


class ThroughSolver(Learner):
    """With a `pool`, each batch is replaced by as many random rows of it."""

    def __init__(self, task: Task, model: ScaledNetwork) -> None:
        super().__init__()
        self.task, self.model, self.solver = task, model, SolverLayer(task)
        self.pool: list[Tensor] | None = None

    def forward(self, *batch: Tensor) -> Tensor:
        features, params = batch
        if self.pool is not None and self.training:
            drawn = torch.randint(len(self.pool[0]), (len(features),))
            features, params = (part[drawn].to(features.device) for part in self.pool)
        estimate = self.model(features)
        x, solved = self.solver(estimate)
        # An estimate with no solution is charged by its distance from the truth.
        missed = ((estimate - params) / self.model.outputs.scale)[~solved].square().sum()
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
