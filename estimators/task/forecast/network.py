"""One network as the forecaster: what a warm start continues, and end-to-end training moves."""

import numpy as np
import torch
from torch import Tensor

from estimators.task.forecast.design import DesignMatrix, ForecastFit, with_unjudged
from estimators.task.forecast.neural import ALONE, STAGE
from estimators.task.forecast.recipes import row_weights, unknown
from estimators.task.forecast.ridge import fit_ridge
from estimators.task.networks import Clip, ScaledNetwork, outputs_of
from estimators.task.task import Task
from estimators.training.learner import Learner
from estimators.training.networks import MLP, Standardize


class _SquaredError(Learner):
    def __init__(self, model: ScaledNetwork) -> None:
        super().__init__()
        self.network = model.network

    def forward(self, *batch: Tensor) -> Tensor:
        features, targets = batch
        return torch.nn.functional.mse_loss(self.network(features), targets)


def limits(task: Task) -> Clip | torch.nn.Identity:
    """What holds estimates of the unknown parameters within the problem's bounds."""
    bounds, count = task.problem.parameter_bounds, unknown(task).shape[1]
    return torch.nn.Identity() if bounds is None else Clip(bounds[0][:count], bounds[1][:count])


def parameter_network(task: Task) -> ScaledNetwork:
    """The network from `X` to the unknown parameters, as it stands."""
    model = task.network(STAGE, (ALONE,), Standardize.of(unknown(task)))
    model.limits = limits(task)
    return model


def fit_network(task: Task) -> ForecastFit:
    """Train by squared error, from a ridge regression that it leaves only for a better one."""
    fresh, model, y = STAGE not in task.networks, parameter_network(task), unknown(task)
    features, targets = outputs_of(model.inputs, task.X), model.outputs(torch.tensor(y))
    if fresh and isinstance(model.network, MLP) and model.network.skip is not None:
        design = DesignMatrix.of(
            features.numpy(), targets.numpy(), row_weights(task), [task.indices]
        )
        ridge = fit_ridge(design)
        with torch.no_grad():
            model.network.skip.weight.copy_(torch.tensor(ridge.coefficients[0].T))
            model.network.head.bias.copy_(torch.tensor(ridge.intercepts[0]))
    task.train(
        _SquaredError(model),
        task.split(features.float(), targets.float()),
        STAGE,
        steps=int(np.clip(2 * len(task.X) // 5, 200, 1500)),
        batch_size=256,
        learning_rate=2e-2,
        weight_decay=0.5,
    )
    estimates, judged = outputs_of(model, task.X).numpy(), task.indices[1]
    return ForecastFit(
        model, with_unjudged(y, estimates, judged, estimates[judged]), judged, "network"
    )
