"""Learning the decision of lowest expected cost, where the parameters' mean is not enough."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.feasibility.base import Layer
from estimators.methods.projected import Geometry, ProjectedLearner, repeated
from estimators.task.networks import ScaledNetwork, outputs_of
from estimators.task.parameter_model import fit_parameter_model
from estimators.task.task import Task
from estimators.training.learner import Learner
from estimators.training.networks import Standardize, spread

MAX_SHOCKS = 8192


class Hedged(nn.Module):
    """Decides from the parameters' estimated mean and deviation, plus a direct correction."""

    def __init__(self, forecast: "Forecast", head: nn.Module, correction: nn.Module) -> None:
        super().__init__()
        self.forecast, self.head, self.correction = forecast, head, correction

    def forward(self, rows: Tensor) -> Tensor:
        return self.head(self.forecast(rows)) + self.correction(rows)


class Forecast(nn.Module):
    """Maps features to ``[mean, deviation]`` of the parameters."""

    def __init__(self, mean: ScaledNetwork, log_deviation: ScaledNetwork) -> None:
        super().__init__()
        self.mean, self.log_deviation = mean, log_deviation

    def forward(self, rows: Tensor) -> Tensor:
        relative = self.log_deviation.scaled(rows).clamp(-8.0, 8.0).to(rows.dtype)
        return torch.cat([self.mean(rows), self.log_deviation.outputs.inverse(relative).exp()], 1)


def train_for_uncertainty(task: Task, layer: Layer, geometry: Geometry) -> nn.Module:
    """Train on simulated outcomes, then on the real ones.

    One outcome a row is a noisy guide. So the network first meets many outcomes for each row:
    its forecast plus other rows' errors, rescaled. The real pairs then correct whatever that
    picture misses, as far as the validation cost confirms it.
    """
    features, params = torch.tensor(task.X), torch.tensor(task.y)
    forecast = _fit_forecast(task, features, params)
    forecasts = outputs_of(forecast, features)
    inputs = Standardize(forecasts.mean(0).numpy(), np.tile(spread(task.y), 2))
    head = task.network("hedge", (128,), geometry.outputs, inputs)
    simulating = _SimulatingLearner(task, layer, head, geometry, forecasts, params)
    training = [repeated(rows) for rows in task.split(forecasts)[0]]
    size = layer.batch_size
    task.train(
        simulating,
        (training, None),
        "decisions",
        steps=1200,
        batch_size=2 * size,
        learning_rate=1e-2,
    )

    nothing = Standardize(np.zeros(task.problem.n_variables), task.units.scale)
    correction = task.network("correction", (64,), nothing)
    start = outputs_of(head, forecasts)
    correcting = _CorrectingLearner(task, layer, correction, geometry)
    rows = task.split(features, params, start)
    task.train(correcting, rows, "correction", steps=500, batch_size=2 * size, weight_decay=1.0)
    return Hedged(forecast, head, correction)


def _fit_forecast(task: Task, features: Tensor, params: Tensor) -> Forecast:
    mean = fit_parameter_model(task)
    errors = (params - outputs_of(mean, features)).abs()
    typical = np.maximum(errors.mean(0).numpy(), 1e-9 * spread(task.y))
    outputs = Standardize(np.log(typical), np.ones(len(typical)))
    log_deviation = task.network("deviations", (64,), outputs)
    rows = task.split(log_deviation.inputs(features), errors / log_deviation.outputs.centre.exp())
    learner = _LaplaceLearner(log_deviation.network)
    task.train(
        learner, rows, "deviations", steps=500, batch_size=256, learning_rate=1e-2, weight_decay=1.0
    )
    return Forecast(mean, log_deviation)


class _LaplaceLearner(Learner):
    """Fits the logarithm of the mean absolute error."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *batch: Tensor) -> Tensor:
        logarithm = self.network(batch[0].float()).clamp(-8.0, 8.0)
        return (logarithm + batch[1].float() * (-logarithm).exp()).mean()


class _SimulatingLearner(ProjectedLearner):
    shocks: Tensor
    low: Tensor
    high: Tensor

    def __init__(
        self,
        task: Task,
        layer: Layer,
        model: nn.Module,
        geometry: Geometry,
        forecasts: Tensor,
        params: Tensor,
    ) -> None:
        super().__init__(task, layer, model, geometry)
        mean, deviation = forecasts.chunk(2, 1)
        (seen,), (unseen,) = task.split((params - mean) / deviation)
        # Errors on rows that the forecast was fitted to are too small.
        optimism = (unseen.abs().mean() / seen.abs().mean()).nan_to_num(1.0, 1.0).clamp(min=1.0)
        self.register_buffer("shocks", torch.cat([unseen, optimism * seen])[:MAX_SHOCKS])
        self.register_buffer("low", params.amin(0))
        self.register_buffer("high", params.amax(0))

    def forward(self, *batch: Tensor) -> Tensor:
        mean, deviation = batch[0].chunk(2, 1)
        shocks = self.shocks[torch.randint(len(self.shocks), (len(mean),))]
        outcomes = (mean + deviation * shocks).clamp(self.low, self.high)
        return self.loss(self.model(batch[0]), outcomes)


class _CorrectingLearner(ProjectedLearner):
    """Its batches are features, true parameters and the decisions to correct."""

    def forward(self, *batch: Tensor) -> Tensor:
        features, params, start = batch
        return self.loss(start + self.model(features), params)

    def validation_loss(self, *rows: Tensor) -> float:
        features, params, start = rows
        x = self.project(start + self.model(features), params)
        return float(self.task.priced_cost(x, params).mean())
