"""From rows of `X` to the scaled features that the forecaster's models read."""

from typing import NamedTuple

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor, nn

from estimators.task.forecast.design import affine
from estimators.task.forecast.items import item_features, without_rounding_noise
from estimators.task.forecast.transforms import PowerTransform
from estimators.task.networks import Clip, Tails, outputs_of
from estimators.training.networks import Standardize, spread

#: A column is skewed from this third standardized moment on, which is an exponential variable's.
SKEWED = 2.0
#: Wider features are reduced to their principal components: as many as there are rows, in here.
WIDTHS = (256, 1024)


class Presentation(NamedTuple):
    """How features and targets are shown to the models.

    Attributes
    ----------
    own : ndarray of shape (items, features) or None
        The columns of `X` that belong to each item, if all items share a model.
    same_scale : bool
        Whether those items are all in one unit.
    power, feature_power : float
        Of the transforms of the targets and of the skewed features.
    frozen : ndarray of bool or None
        The columns that are held at their last value, so that no model relies on them.
    """

    own: np.ndarray | None = None
    same_scale: bool = False
    power: float = 1.0
    feature_power: float = 1.0
    frozen: np.ndarray | None = None


class Compress(nn.Module):
    """Replaces the skewed columns by their power transforms, and moves them to the end."""

    skewed: Tensor
    others: Tensor

    def __init__(self, sizes: np.ndarray, skewed: np.ndarray, power: float) -> None:
        """`sizes` holds each column's mean absolute value."""
        super().__init__()
        self.register_buffer("skewed", torch.tensor(np.flatnonzero(skewed)))
        self.register_buffer("others", torch.tensor(np.flatnonzero(~skewed)))
        self.transform = PowerTransform(sizes[None, skewed], power)

    def forward(self, rows: Tensor) -> Tensor:
        return torch.cat([rows[:, self.others], self.transform(rows[:, self.skewed])], 1)


def is_two_valued(rows: np.ndarray) -> np.ndarray:
    """Which columns are indicators, or constant."""
    return ((rows == rows.min(0)) | (rows == rows.max(0))).all(0)


def skewed_columns(rows: np.ndarray) -> np.ndarray:
    """Which columns have a long tail on one side."""
    scaled = (rows - rows.mean(0)) / spread(rows)
    return (np.abs((scaled * scaled * scaled).mean(0)) > SKEWED) & ~is_two_valued(rows)


def feature_map(X: np.ndarray, y: np.ndarray, shown: Presentation) -> tuple[nn.Module, np.ndarray]:
    """The module that gives standardized features, and its output for `X`."""
    steps, rows, own = nn.Sequential(), X, shown.own

    def add(step: nn.Module) -> np.ndarray:
        steps.append(step)
        return outputs_of(step, rows).numpy()

    if shown.frozen is not None:
        rows = add(Clip(*(np.where(shown.frozen, X[-1], end) for end in (-np.inf, np.inf))))
    if shown.feature_power < 1:
        skewed, sizes = skewed_columns(rows), np.abs(rows).mean(0)
        if own is not None:
            # All items' values of a feature go through one transform, and so stay comparable.
            skewed[own] = skewed_columns(rows[:, own].reshape(-1, own.shape[1]))
            sizes[own] = sizes[own].mean(0)
            own = np.argsort(np.argsort(skewed, kind="stable"))[own]
        if skewed.any():
            rows = add(Compress(sizes, skewed, shown.feature_power))
    if own is not None:
        flat, features = rows, item_features(rows, y, own, shown.same_scale)
        rows = add(features)
        if selection := without_rounding_noise(features, flat, rows):
            rows = add(selection)
    if tails := Tails.of(rows):
        rows = add(tails)
    rows = add(Standardize.of(rows))
    if rows.shape[1] > (width := int(np.clip(len(rows), *WIDTHS))):
        axes = randomized_svd(rows, width, n_iter=2, random_state=0)[2]
        rows = add(affine(axes.T))
    return steps, rows
