"""Estimating the parameters from the features by squared error."""

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor

from estimators.task.networks import Clip, ScaledNetwork, outputs_of
from estimators.task.task import Task
from estimators.training.learner import Learner
from estimators.training.networks import MLP, Standardize

NAME = "parameters"
HIDDEN = (192,)


class _SquaredError(Learner):
    def __init__(self, model: ScaledNetwork) -> None:
        super().__init__()
        self.network = model.network

    def forward(self, *batch: Tensor) -> Tensor:
        features, targets = batch
        return torch.nn.functional.mse_loss(self.network(features), targets)


def parameter_network(task: Task) -> ScaledNetwork:
    """The network from `X` to the parameters, as it stands."""
    model = task.network(NAME, HIDDEN, Standardize.of(task.y))
    if task.problem.parameter_bounds is not None:
        model.limits = Clip(*task.problem.parameter_bounds)
    return model


def fit_parameter_model(task: Task) -> ScaledNetwork:
    """A network from `X` to the conditional mean of `y`, trained once in a fit.

    It starts as a cross-validated ridge regression, and leaves that only for a better
    validation error, so it suits small and noisy data too.
    """
    fresh = NAME not in task.networks
    model = parameter_network(task)
    if any(epoch["stage"] == NAME for epoch in task.history.epochs):
        return model
    features = outputs_of(model.inputs, task.X).float()
    rows = task.split(features, model.outputs(torch.tensor(task.y)).float())
    if fresh and isinstance(model.network, MLP):
        _start_from_ridge(model.network, *rows[0])
    task.train(
        _SquaredError(model),
        rows,
        NAME,
        steps=int(np.clip(2 * len(task.X) // 5, 200, 1500)),
        batch_size=256,
        learning_rate=2e-2,
        weight_decay=0.5,
    )
    return model


def estimates(task: Task, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """The parameters that `predict` will decide for, in those rows of the task."""
    if task.known:
        return task.y[rows]
    return outputs_of(fit_parameter_model(task), task.X[rows]).numpy()


@torch.no_grad()
def _start_from_ridge(network: MLP, features: Tensor, targets: Tensor) -> None:
    features, targets = features[:20_000].double(), targets[:20_000].double()
    if len(features) < 3:
        return
    ridge = RidgeCV(len(features) * np.logspace(-9, 3, 13)).fit(features.numpy(), targets.numpy())
    network.skip.weight.copy_(torch.tensor(ridge.coef_))
    network.head.bias.copy_(torch.tensor(ridge.intercept_))
