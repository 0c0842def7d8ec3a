"""How features and targets are presented to the models: layout, transforms and weights.

Each choice is made by the held-out error of a ridge regression, which is quick to fit.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from estimators.task.folds import Fold
from estimators.task.forecast.blend import Inputs
from estimators.task.forecast.design import judged_rows
from estimators.task.forecast.features import Presentation, feature_map, skewed_columns
from estimators.task.forecast.frozen import error_since, frozen_runs
from estimators.task.forecast.recency import choose_half_life, recency_weights
from estimators.task.forecast.ridge import fit_ridge
from estimators.task.forecast.transforms import PowerTransform
from estimators.task.task import Task, once_per_task
from estimators.training.networks import spread

#: One fold is enough where it holds out this many rows, and this many values of the targets.
AMPLE_ROWS, AMPLE_VALUES = 1024, 2**15
#: A recipe replaces a plainer one if its `score` is lower by this much.
MARGIN = 0.02
#: The report names this many frozen features.
NAMED = 5


class Recipe(NamedTuple):
    """A presentation of features and targets, and how well a ridge does on it.

    `held_out` is that ridge's estimate of the transformed targets, in the rows that are judged.
    """

    shown: Presentation
    inputs: Inputs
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
    recipes = (fit_recipe(task, each) for own in layouts for each in _scales(Presentation(own)))
    return _best(next(recipes), recipes)


@once_per_task
def best_recipe(task: Task) -> Recipe:
    """The `plain_recipe` less its dead features, with the transforms and weights that help."""
    plain = plain_recipe(task)
    # A splitter that trains on later rows says that their order means nothing.
    in_time = task.cv is None or all(past.max() < future.min() for past, future in task.folds)
    plain = _without_frozen(task, plain) if in_time else plain
    powers = [(0.5, 0.5), (0.0, 0.0)] + [(1.0, 0.0)] * int(skewed_columns(task.X).any())
    options = (plain.shown._replace(power=power, feature_power=other) for power, other in powers)
    recipe = _best(plain, (fit_recipe(task, each) for one in options for each in _scales(one)))
    inputs, targets = recipe.inputs, applied(recipe.transform, unknown(task))
    if in_time and (half_life := choose_half_life(inputs, targets)) < np.inf:
        task.report(half_life=round(half_life))
        weights = inputs.weights * recency_weights(len(targets), half_life)
        return recipe._replace(inputs=replace(inputs, weights=weights))
    return recipe


def _scales(shown: Presentation) -> list[Presentation]:
    choices = [False] if shown.own is None else [True, False]
    return [shown._replace(same_scale=choice) for choice in choices]


def _without_frozen(task: Task, recipe: Recipe) -> Recipe:
    """Leaves out the features that stopped changing, if the rows since then are forecast better.

    They are not where the constant is true, as for a promotion that ended.
    """
    runs = frozen_runs(task.X)
    if not runs.any():
        return recipe
    options = recipe, fit_recipe(task, recipe.shown._replace(frozen=runs > 0))
    shortest = runs[runs > 0].min()
    best = min(options, key=lambda each: error_since(each.inputs, unknown(task), shortest))
    if best is not recipe:
        names = [(task.feature_names or range(len(runs)))[k] for k in np.flatnonzero(runs)]
        more = f" and {len(names) - NAMED} more" * (len(names) > NAMED)
        task.report(frozen_features=", ".join(map(str, names[:NAMED])) + more)
    return best


def _folds(task: Task) -> list[Fold]:
    held = len(task.folds[-1][1])
    ample = held >= AMPLE_ROWS and held * unknown(task).shape[1] >= AMPLE_VALUES
    return task.folds[-1:] if ample and task.cv is None else task.folds


def fit_recipe(task: Task, shown: Presentation) -> Recipe:
    """Its score is the log of two held-out errors, multiplied.

    One is in the transformed units, times the transform's mean slope, as in Box and Cox's
    likelihood: it rewards even errors. The other is in the user's units, where a spike counts
    in full.
    """
    y, weights, folds = unknown(task), row_weights(task), _folds(task)
    transform = PowerTransform(y.reshape(-1, 1) if shown.same_scale else y, shown.power)
    targets = applied(transform, y)
    inputs = Inputs(*feature_map(task.X, y, shown), weights, folds, shown.same_scale)
    (design, centre, scale), judged = inputs.design(targets), judged_rows(folds)
    held_out = design.out_of_fold(fit_ridge(design).predict).reshape(len(judged), -1)
    held_out, shares = held_out * scale + centre, weights[judged] / weights[judged].sum()
    slope = np.exp(shares @ np.log(applied(transform.slope, y[judged])))
    errors = (targets[judged] - held_out) * slope, y[judged] - applied(transform.inverse, held_out)
    sizes = np.sqrt(shares @ np.square(errors)).clip(1e-6 * spread(y))
    return Recipe(shown, inputs, transform, float(np.log(sizes).mean(1).sum()), held_out)


def row_weights(task: Task) -> np.ndarray:
    """The user's weights. None is quite zero, so that no fold is empty."""
    weights = np.ones(len(task.X)) if task.sample_weight is None else task.sample_weight
    return weights / weights.mean() + 1e-12


def _best(first: Recipe, others: Iterable[Recipe]) -> Recipe:
    """The `first`, unless another is clearly better. They come one at a time, to spare memory."""
    best = min(others, key=lambda recipe: recipe.score, default=first)
    return best if best.score < first.score - MARGIN else first


def applied(function: Callable[[Tensor], Tensor], rows: np.ndarray) -> np.ndarray:
    """A function of tensors, for an array."""
    return function(torch.tensor(rows)).numpy()
