"""The default forecaster, whose every choice is made on held-out rows."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from estimators.task.forecast.blend import fit_blend
from estimators.task.forecast.design import ForecastFit
from estimators.task.forecast.neural import fit_networks
from estimators.task.forecast.recipes import (
    Recipe,
    applied,
    best_recipe,
    fit_recipe,
    plain_recipe,
    unknown,
)
from estimators.task.forecast.transforms import NAMES, PowerTransform
from estimators.task.forecast.trees import fit_trees
from estimators.task.networks import outputs_of
from estimators.task.task import Task
from estimators.training.networks import spread

#: A ridge is a poor judge of transforms where the blend leaves under this share of its error.
NONLINEAR = 0.7


class Retransformed(nn.Module):
    """The mean of ``y`` from a `model` of its transform.

    The inverse transform alone gives about the median, which leaves rare spikes out. `bias`, a
    model of ``(y - median) / slope``, puts them back: Duan's smearing, made conditional.
    """

    def __init__(self, model: nn.Module, transform: PowerTransform, bias: nn.Module) -> None:
        super().__init__()
        self.model, self.transform, self.bias = model, transform, bias

    def forward(self, rows: Tensor) -> Tensor:
        median = self.transform.inverse(self.model(rows))
        return median + self.transform.slope(median) * self.bias(rows)


def fit_linear(task: Task) -> ForecastFit:
    """A ridge regression of the targets as they are."""
    return fit_blend(task, plain_recipe(task).inputs, unknown(task))


def fit_automatic(task: Task) -> ForecastFit:
    """A blend of ridge, networks and trees on the `best_recipe`, or on the plain one if better."""
    recipe, y = best_recipe(task), unknown(task)
    inputs, transform = recipe.inputs, recipe.transform
    if transform.power == 1:
        return _fit_all(task, recipe, y)
    targets = applied(transform, y)
    fit = _fit_all(task, recipe, targets)

    def error(held_out: np.ndarray, truth: np.ndarray) -> float:
        squares = np.square(held_out - truth[fit.judged]) / spread(truth) ** 2
        return float(inputs.weights[fit.judged] @ squares.mean(1))

    bias = fit_blend(task, inputs, _bias(task, recipe, fit), [fit_trees], of_errors=True)
    median = applied(transform.inverse, fit.held_out)
    slope = applied(transform.slope, median)
    model = Retransformed(fit.model, transform, bias.model)
    description = f"{fit.description}, on the {NAMES[transform.power]} of y"
    fits = [ForecastFit(model, median + slope * bias.held_out, fit.judged, description)]
    if error(fit.held_out[fit.judged], targets) < NONLINEAR * error(recipe.held_out, targets):
        plain = plain_recipe(task)
        if recipe.shown.frozen is not None:
            plain = fit_recipe(task, plain.shown._replace(frozen=recipe.shown.frozen))
        plain = plain._replace(inputs=replace(plain.inputs, weights=inputs.weights))
        fits.append(_fit_all(task, plain, y))
    return min(fits, key=lambda each: error(each.held_out[fit.judged], y))


def _bias(task: Task, recipe: Recipe, fit: ForecastFit) -> np.ndarray:
    """The final model's errors over its slopes, drawn towards their ratio where a slope is small.

    Held-out errors would count a regime twice: the fold missed it, but the final model has it. And
    one surprise in a row whose median was near zero must not raise every forecast.
    """
    median = recipe.transform.inverse(outputs_of(fit.model, task.X))
    errors, slope = unknown(task) - median.numpy(), recipe.transform.slope(median).numpy()
    typical = np.average(slope, 0, recipe.inputs.weights)
    ratio = np.average(errors, 0, recipe.inputs.weights) / typical
    return ratio + (errors - ratio * slope) / np.maximum(slope, typical)


def _fit_all(task: Task, recipe: Recipe, targets: np.ndarray) -> ForecastFit:
    fit = fit_blend(task, recipe.inputs, targets, [fit_networks, fit_trees], reweightings=2)
    shared = "" if recipe.shown.own is None else ", shared by the items"
    return fit._replace(description=fit.description + shared)
