"""How features and targets are presented to the models: layout, transforms and weights.

Each choice is made by the held-out error of a ridge regression, which is quick to fit.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from estimators.task.folds import Fold
from estimators.task.forecast.blend import Inputs
from estimators.task.forecast.design import judged_rows
from estimators.task.forecast.features import feature_map, skewed_columns
from estimators.task.forecast.recency import choose_half_life, recency_weights
from estimators.task.forecast.ridge import fit_ridge
from estimators.task.forecast.transforms import PowerTransform
from estimators.task.task import Task, once_per_task
from estimators.training.networks import spread

#: One fold is enough where it holds out this many rows, and this many values of the targets.
AMPLE_ROWS, AMPLE_VALUES = 1024, 2**15
#: A recipe replaces a plainer one if its `score` is lower by this much.
MARGIN = 0.02


class Recipe(NamedTuple):
    """How features and targets are presented to the models, and how well a ridge does on that.

    `held_out` is that ridge's estimate of the transformed targets, in the rows that are judged.
    """

    inputs: Inputs
    own: np.ndarray | None
    transform: PowerTransform
    score: float
    held_out: np.ndarray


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
    elif 2 < count < width and width % count == 0:
        # Flattened item features and lagged targets come like this. Held-out errors will tell.
        layouts += [columns.reshape(count, -1), columns.reshape(-1, count).T]
    return _best(
        [
            _recipe(task, own, same_scale)
            for own in layouts
            for same_scale in ([False] if own is None else [True, False])
        ]
    )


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
        half_life = choose_half_life(inputs, applied(recipe.transform, unknown(task)))
        if half_life < np.inf:
            task.report(half_life=round(half_life))
            weights = inputs.weights * recency_weights(count, half_life)
            return recipe._replace(inputs=replace(inputs, weights=weights))
    return recipe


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
    targets = applied(transform, y)
    inputs = Inputs(*feature_map(task.X, y, own, feature_power), weights, folds, same_scale)
    (design, centre, scale), judged = inputs.design(targets), judged_rows(folds)
    held_out = design.out_of_fold(fit_ridge(design).predict).reshape(len(judged), -1)
    held_out, shares = held_out * scale + centre, weights[judged] / weights[judged].sum()
    slope = np.exp(shares @ np.log(applied(transform.slope, y[judged])))
    errors = (targets[judged] - held_out) * slope, y[judged] - applied(transform.inverse, held_out)
    sizes = np.sqrt(shares @ np.square(errors)).clip(1e-6 * spread(y))
    return Recipe(inputs, own, transform, float(np.log(sizes).mean(1).sum()), held_out)


def row_weights(task: Task) -> np.ndarray:
    """The user's weights. None is quite zero, so that no fold is empty."""
    weights = np.ones(len(task.X)) if task.sample_weight is None else task.sample_weight
    return weights / weights.mean() + 1e-12


def _best(recipes: list[Recipe]) -> Recipe:
    """The first, unless another is clearly better."""
    best = min(recipes, key=lambda recipe: recipe.score)
    return best if best.score < recipes[0].score - MARGIN else recipes[0]


def applied(function: Callable[[Tensor], Tensor], rows: np.ndarray) -> np.ndarray:
    """A function of tensors, for an array."""
    return function(torch.tensor(rows)).numpy()
