"""Lagrangian duality (Fioretto, Mak and Van Hentenryck, 2020)."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.feasibility.base import Layer
from estimators.methods.base import DecisionLearner, Method
from estimators.methods.multipliers import penalty_weights
from estimators.methods.paper import bounded_network, train_network
from estimators.task.task import Task
from ltof_gym import ops
from ltof_gym._core.settings import require_positive


class LD(Method):
    """Minimize ``loss + λ·max(g, 0) + μ·|h|``, with multipliers that all rows share.

    After each epoch each multiplier rises by `rho` times its constraint's mean violation.
    Costs, variables and constraints are counted in their natural units. The output
    layer keeps the bounds.

    Parameters
    ----------
    loss : {"objective", "labels"}, default="objective"
        The cost itself, or the squared distance to each training row's solved optimum.
    rho : float, default=0.02
        The multipliers' step size.
    initial : float, default=1.0
        Their starting value, as a multiple of the optimal multipliers of a few solved rows.

    Attributes
    ----------
    multipliers_ : ndarray of shape (epochs, n_constraints)
        On the estimator's ``method_``: the multipliers after each epoch.
    """

    def __init__(self, loss: str = "objective", rho: float = 0.02, initial: float = 1.0) -> None:
        self.loss = loss
        self.rho = rho
        self.initial = initial

    def train(self, task: Task, layer: Layer) -> nn.Module:
        require_positive(rho=self.rho, initial=self.initial)
        if self.loss not in ("objective", "labels"):
            raise ValueError(f"loss must be 'objective' or 'labels', not {self.loss!r}.")
        arrays = [task.X, task.y]
        if self.loss == "labels":
            solution = task.problem.solve(task.y, n_jobs=task.n_jobs)
            arrays.append(solution.require_solved("LD with loss='labels'").x)
        model = bounded_network(task)
        learner = _Lagrangian(task, layer, model, self)
        train_network(task, learner, task.split(*arrays), "LD")
        self.multipliers_ = np.array(learner.record)
        return model


class _Lagrangian(DecisionLearner):
    multipliers: Tensor

    def __init__(self, task: Task, layer: Layer, model: nn.Module, method: LD) -> None:
        super().__init__(task, layer, model)
        self.rho = method.rho
        self.register_buffer("multipliers", torch.tensor(penalty_weights(task, method.initial)))
        self.record: list[np.ndarray] = []

    def begin_epoch(self, epoch: int, epochs: int) -> None:
        self.violations: list[Tensor] = []

    def forward(self, *batch: Tensor) -> Tensor:
        features, params, *labels = batch
        x = self.model(features)
        loss, inequalities, equalities = self.task.evaluate(x, params)
        if labels:
            loss = ((x - labels[0]) / ops.like(self.task.units.scale, x)).square().sum(1)
        violations = torch.cat([inequalities.relu(), equalities.abs()], 1).mean(0)
        self.violations.append(violations.detach())
        return loss.mean() + violations @ self.multipliers

    def end_epoch(self) -> None:
        self.multipliers += self.rho * torch.stack(self.violations).mean(0)
        self.record.append(self.multipliers.cpu().numpy().copy())
