"""Each row's predictive distribution: its mean, plus its spread times another row's error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from estimators.task.folds import resampled
from estimators.task.forecast.blend import Blend, fit_blend
from estimators.task.forecast.design import ForecastFit, affine, judged_rows
from estimators.task.forecast.neural import fit_networks
from estimators.task.forecast.novelty import Novelty, fit_whitening
from estimators.task.forecast.recipes import best_recipe, row_weights, unknown
from estimators.task.forecast.shapes import Analogs, pooled_shocks
from estimators.task.forecast.transforms import NAMES, PowerTransform
from estimators.task.forecast.trees import fit_trees
from estimators.task.networks import Clip
from estimators.task.task import Task
from estimators.training.networks import spread

MAX_SHOCKS = 8192
#: An outcome of one sign comes no nearer to zero than this share of the nearest one seen, since a
#: cost may divide by it or take its logarithm.
NEAREST_SHARE = 0.1
#: The least root of a row's spread, beside a typical row's 1.
LEAST_ROOT = 0.65
#: At 1/2 the spread grows in proportion to the distance, as a linear model's standard error does.
NOVELTY_POWERS = (0.0, 0.125, 0.25, 0.375, 0.5)
#: The weight of the mean root of a row's targets, beside 1 for a target's own.
POOLING_WEIGHTS = (0.0, 1 / 3, 1.0, 3.0)


class Spread(nn.Module):
    """The mean absolute error: ``size * level.slope(mean) * novelty(X) * root(X)^2``.

    The slope lets it grow with the forecast, as a count's or a price's error does. `root` is a
    regression of the square roots of what remains, which are close to normal. `novelty` widens it
    far from the training rows, where that regression can't be trusted. Only it can raise a spread
    above `largest`, the largest of a held-out row.
    """

    size: Tensor

    def __init__(
        self,
        size: np.ndarray,
        level: PowerTransform,
        novelty: Novelty | None,
        root: nn.Module,
        largest: np.ndarray | None = None,
    ) -> None:
        super().__init__()
        self.level, self.novelty, self.root = level, novelty, root
        self.register_buffer("size", torch.tensor(size))
        self.ceiling = nn.Identity() if largest is None else Clip(0 * largest, largest)

    def forward(self, rows: Tensor, mean: Tensor) -> Tensor:
        sizes = self.size * self.level.slope(mean) * self.root(rows).clamp(min=LEAST_ROOT).square()
        sizes = self.ceiling(sizes)
        return sizes if self.novelty is None else sizes * self.novelty(rows)


class ErrorScenarios(nn.Module):
    """Filtered historical simulation: for each row of `X`, its mean plus its spread times a shock.

    Attributes
    ----------
    estimate, spread : Module
    shocks : Tensor of shape (scenarios, n_unknown)
        Whole rows of out-of-fold errors over their spreads, so they keep their shape and their
        correlation. They recur in proportion to their rows' weights.
    lower, upper : Tensor of shape (n_unknown,)
        What an outcome is held to: the problem's bounds, and the one sign that was ever seen.
    """

    shocks: Tensor
    lower: Tensor
    upper: Tensor

    def __init__(
        self, estimate: nn.Module, spread: Spread, shocks: Tensor, lower: Tensor, upper: Tensor
    ) -> None:
        super().__init__()
        self.estimate, self.spread = estimate, spread
        for name, value in (("shocks", shocks), ("lower", lower), ("upper", upper)):
            self.register_buffer(name, value)

    def forward(self, rows: Tensor) -> Tensor:
        """Whole rows of parameters, of shape (rows, scenarios, n_parameters)."""
        mean, known = self.estimate(rows).tensor_split([self.shocks.shape[1]], 1)
        drawn = self.outcomes(mean[:, None], self.spread(rows, mean)[:, None], self.shocks)
        return torch.cat([drawn, known[:, None].expand(-1, len(self.shocks), -1)], 2)

    def outcomes(self, mean: Tensor, sizes: Tensor, shocks: Tensor) -> Tensor:
        """The unknown parameters after `shocks`."""
        return mean.addcmul(sizes, shocks).clamp(self.lower.to(mean), self.upper.to(mean))

    def thinned(self, count: int) -> ErrorScenarios:
        """With `count` shocks, spread evenly from the lowest overall to the highest."""
        ranks = (torch.arange(count) + 0.5) * len(self.shocks) / count
        shocks = self.shocks[self.shocks.mean(1).argsort(stable=True)[ranks.long()]]
        return ErrorScenarios(self.estimate, self.spread, shocks, self.lower, self.upper)


class Distribution(NamedTuple):
    """The `scenarios` for new rows, and the held-out spread of each training row."""

    scenarios: ErrorScenarios
    held_out: np.ndarray
    analogs: Analogs

    def draw(self, mean: Tensor, sizes: Tensor) -> Tensor:
        """A random outcome for each row, with the error of a training row like it."""
        return self.scenarios.outcomes(mean, sizes, self.analogs.draw(mean))


def fit_distribution(task: Task, estimate: nn.Module, means: np.ndarray) -> Distribution:
    """The distribution around `estimate`, whose held-out forecasts are `means`."""
    y, inputs = unknown(task), replace(best_recipe(task).inputs, same_scale=False)
    shares = inputs.weights / inputs.weights.sum()
    sizes = np.abs(y - means) + 1e-9 * spread(y)

    def slopes(level: PowerTransform) -> np.ndarray:
        return level.slope(torch.tensor(means)).numpy()

    def laplace_loss(scales: np.ndarray) -> float:
        return float((np.log(shares @ (sizes / scales)) + shares @ np.log(scales)).mean())

    def scales_of(root: ForecastFit) -> np.ndarray:
        return slopes(level) * root.held_out.clip(LEAST_ROOT) ** 2

    levels = (PowerTransform(y, power) for power in NAMES)
    level = min(levels, key=lambda level: laplace_loss(slopes(level)))
    roots = np.sqrt(sizes / slopes(level))
    root = fit_blend(
        task, inputs, roots / (shares @ roots), [fit_networks, fit_trees], of_errors=True
    )
    pooled = (_pooled(root, weight) for weight in POOLING_WEIGHTS)
    root = min(pooled, key=lambda root: laplace_loss(scales_of(root)))
    scales = scales_of(root)
    whiten, distances = fit_whitening(inputs, y)
    power = min(NOVELTY_POWERS, key=lambda power: laplace_loss(scales * distances**power))
    scales *= distances**power
    size = shares @ (sizes / scales)
    task.report(spread=root.description)
    novelty = Novelty(inputs.module, whiten, power) if power else None
    model = Spread(size, level, novelty, root.model, size * scales.max(0))
    return _around(task, estimate, means, model, size * scales, inputs.weights)


def even_distribution(task: Task, estimate: nn.Module, means: np.ndarray) -> Distribution:
    """Like `fit_distribution`, with the same spread in every row: plain residual scenarios."""
    y, weights = unknown(task), row_weights(task)
    size = np.average(np.abs(y - means), 0, weights) + 1e-9 * spread(y)
    level, root = PowerTransform(y, 1.0), affine(np.zeros((task.X.shape[1], 1)), 1.0)
    model = Spread(size / level.offset.numpy(), level, None, root)
    return _around(task, estimate, means, model, np.tile(size, (len(y), 1)), weights)


def _pooled(root: ForecastFit, weight: float) -> ForecastFit:
    """Each target's estimate, shrunk towards the mean of its row's, which is less noisy."""
    count = root.held_out.shape[1]
    if not weight or count == 1:
        return root
    common = np.full((count, 1), weight / count)
    terms: list[nn.Module] = [nn.Identity(), affine(common)]
    return root._replace(
        model=Blend(root.model, terms, np.zeros(count), np.full(count, 1 / (1 + weight))),
        held_out=(root.held_out + root.held_out @ common) / (1 + weight),
        description=f"{root.description}, pooled over the parameters",
    )


def _around(
    task: Task,
    estimate: nn.Module,
    means: np.ndarray,
    model: Spread,
    sizes: np.ndarray,
    weights: np.ndarray,
) -> Distribution:
    rows = judged_rows(task.folds)
    drawn = resampled(rows, weights, min(MAX_SHOCKS, 4 * len(rows)))
    count = len(np.unique(drawn))
    shocks = pooled_shocks(((unknown(task) - means) / sizes)[drawn], count)
    analogs = Analogs(shocks, means[drawn], 1 / spread(unknown(task)), count)
    scenarios = ErrorScenarios(estimate, model, *map(torch.tensor, (shocks, *_support(task))))
    return Distribution(scenarios, sizes, analogs)


def _support(task: Task) -> tuple[np.ndarray, np.ndarray]:
    y = unknown(task)
    lower = np.where(y.min(0) >= 0, NEAREST_SHARE * y.min(0), -np.inf)
    upper = np.where(y.max(0) <= 0, NEAREST_SHARE * y.max(0), np.inf)
    if (bounds := task.problem.parameter_bounds) is None:
        return lower, upper
    return lower.clip(bounds[0][: len(lower)]), upper.clip(None, bounds[1][: len(upper)])
