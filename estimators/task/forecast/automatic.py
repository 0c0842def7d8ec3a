"""The default forecaster, whose every choice is made on held-out rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from estimators.task.folds import Fold
from estimators.task.forecast.blend import Inputs, fit_blend
from estimators.task.forecast.design import Fit, judged_rows
from estimators.task.forecast.features import feature_map, skewed_columns
from estimators.task.forecast.neural import fit_networks
from estimators.task.forecast.recency import choose_half_life, recency_weights
from estimators.task.forecast.ridge import fit_ridge
from estimators.task.forecast.transforms import NAMES, PowerTransform
from estimators.task.forecast.trees import fit_trees
from estimators.task.task import Task, once_per_task
from estimators.training.networks import spread

#: One fold is enough where it holds out this many rows, and this many values of the targets.
AMPLE_ROWS, AMPLE_VALUES = 1024, 2**15
#: A recipe replaces a plainer one if its `score` is lower by this much.
MARGIN = 0.02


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


class Recipe(NamedTuple):
    """How features and targets are presented to the models, and how well a ridge does on that."""

    inputs: Inputs
    own: np.ndarray | None
    transform: PowerTransform
    score: float


def unknown(task: Task) -> np.ndarray:
    """The columns of `y` that are forecast."""
    return task.y[:, : task.y.shape[1] - task.n_known]


@once_per_task
def plain_recipe(task: Task) -> Recipe:
    """The best layout of the features, with nothing transformed and no row favoured."""
    count, width = unknown(task).shape[1], task.X.shape[1] - task.n_known
    columns = np.arange(width)
    layouts: list[np.ndarray | None] = [None]
    if task.n_item_features:
        layouts = [columns.reshape(count, -1)]
    elif 1 < count < width and width % count == 0:
        # Flattened item features and lagged targets come like this. Held-out errors will tell.
        layouts += [columns.reshape(count, -1), columns.reshape(-1, count).T]
    return _best(
        [
            _recipe(task, own, same_scale)
            for own in layouts
            for same_scale in ([False] if own is None else [True, False])
        ]
    )


def fit_linear(task: Task) -> Fit:
    """A ridge regression of the targets as they are."""
    return fit_blend(task, plain_recipe(task).inputs, unknown(task), reweightings=0)


@once_per_task
def best_recipe(task: Task) -> Recipe:
    """The `plain_recipe` with the transforms and the recency weights that help."""
    plain = plain_recipe(task)
    powers = [(0.5, 0.5), (0.0, 0.0)] + [(1.0, 0.0)] * int(skewed_columns(task.X).any())
    scale = plain.inputs.same_scale
    recipe = _best([plain, *(_recipe(task, plain.own, scale, *pair) for pair in powers)])
    inputs, count = recipe.inputs, len(task.X)
    # A splitter that trains on later rows says that their order means nothing.
    if task.cv is None or all(past.max() < future.min() for past, future in inputs.folds):
        half_life = choose_half_life(inputs, _apply(recipe.transform, unknown(task)))
        if half_life < np.inf:
            task.report(half_life=round(half_life))
            weights = inputs.weights * recency_weights(count, half_life, count)
            return recipe._replace(inputs=replace(inputs, weights=weights))
    return recipe


def fit_automatic(task: Task) -> Fit:
    """A blend of ridge, networks and trees on the `best_recipe`."""
    (inputs, own, transform, _), y = best_recipe(task), unknown(task)
    targets = y if transform.power == 1 else _apply(transform, y)
    fit = fit_blend(task, inputs, targets, [fit_networks, fit_trees])
    description = fit.description + ", shared by the items" * (own is not None)
    if transform.power == 1:
        return fit._replace(description=description)
    median = _apply(transform.inverse, fit.held_out)
    slope = _apply(transform.slope, median)
    bias = fit_blend(task, inputs, (y - median) / slope, [fit_trees], reweightings=0)
    model = Retransformed(fit.model, transform, bias.model)
    description += f", on the {NAMES[transform.power]} of y"
    return Fit(model, median + slope * bias.held_out, fit.judged, description)


def _folds(task: Task) -> list[Fold]:
    held = len(task.folds[-1][1])
    ample = held >= AMPLE_ROWS and held * unknown(task).shape[1] >= AMPLE_VALUES
    return task.folds[-1:] if ample and task.cv is None else task.folds


def _recipe(
    task: Task,
    own: np.ndarray | None,
    same_scale: bool,
    power: float = 1.0,
    feature_power: float = 1.0,
) -> Recipe:
    """Its score is the log of two held-out errors, multiplied.

    One is in the transformed units, times the transform's mean slope, as in Box and Cox's
    likelihood: it rewards even errors. The other is in the user's units, where a spike counts
    in full.
    """
    y, weights, folds = unknown(task), row_weights(task), _folds(task)
    transform = PowerTransform(y.reshape(-1, 1) if same_scale else y, power)
    targets = _apply(transform, y)
    inputs = Inputs(*feature_map(task.X, y, own, feature_power), weights, folds, same_scale)
    (design, centre, scale), judged = inputs.design(targets), judged_rows(folds)
    held_out = design.out_of_fold(fit_ridge(design).predict).reshape(len(judged), -1)
    held_out, shares = held_out * scale + centre, weights[judged] / weights[judged].sum()
    slope = np.exp(shares @ np.log(_apply(transform.slope, y[judged])))
    errors = (targets[judged] - held_out) * slope, y[judged] - _apply(transform.inverse, held_out)
    sizes = np.sqrt(shares @ np.square(errors)).clip(1e-6 * spread(y))
    return Recipe(inputs, own, transform, float(np.log(sizes).mean(1).sum()))


def row_weights(task: Task) -> np.ndarray:
    """The user's weights. None is quite zero, so that no fold is empty."""
    weights = np.ones(len(task.X)) if task.sample_weight is None else task.sample_weight
    return weights / weights.mean() + 1e-12


def _best(recipes: list[Recipe]) -> Recipe:
    """The first, unless another is clearly better."""
    best = min(recipes, key=lambda recipe: recipe.score)
    return best if best.score < recipes[0].score - MARGIN else recipes[0]


def _apply(function: Callable[[Tensor], Tensor], rows: np.ndarray) -> np.ndarray:
    return function(torch.tensor(rows)).numpy()
