"""From rows of `X` to the scaled features that the forecaster's models read."""

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor, nn

from estimators.task.forecast.design import affine
from estimators.task.forecast.transforms import PowerTransform
from estimators.task.networks import Tails, outputs_of
from estimators.training.networks import Standardize, spread

#: A column is skewed from this third standardized moment on, which is an exponential variable's.
SKEWED = 2.0
#: Wider features are reduced to their principal components: as many as there are rows, in here.
WIDTHS = (256, 1024)


class ItemFeatures(nn.Module):
    """Turns each row into one row for each item, so that all items share a model.

    An item gets its own features, their mean over the row's items, their distance from the item's
    usual values, the columns that belong to no item, and `traits` that tell it from the others.
    """

    own: Tensor
    shared: Tensor
    traits: Tensor

    def __init__(self, X: np.ndarray, y: np.ndarray, own: np.ndarray) -> None:
        """`own`, of shape (items, features), says which columns of `X` belong to each item."""
        super().__init__()
        self.register_buffer("own", torch.tensor(own.ravel()))
        self.register_buffer("shared", torch.tensor(np.delete(np.arange(X.shape[1]), own.ravel())))
        traits = np.column_stack([y.mean(0), y.std(0), np.arange(len(own))])
        self.register_buffer("traits", torch.tensor(traits))
        self.usual = Standardize.of(X[:, own.ravel()])

    def forward(self, rows: Tensor) -> Tensor:
        shape, flat = (len(rows), len(self.traits), -1), rows[:, self.own]
        own, unusual = flat.reshape(shape), self.usual(flat).reshape(shape)
        parts = [own, own.mean(1, keepdim=True), unusual, rows[:, None, self.shared], self.traits]
        return torch.cat([part.expand(shape) for part in parts], 2).flatten(0, 1)


class Compress(nn.Module):
    """Replaces the skewed columns by their power transforms, and moves them to the end."""

    skewed: Tensor
    others: Tensor

    def __init__(self, rows: np.ndarray, skewed: np.ndarray, power: float) -> None:
        super().__init__()
        self.register_buffer("skewed", torch.tensor(np.flatnonzero(skewed)))
        self.register_buffer("others", torch.tensor(np.flatnonzero(~skewed)))
        self.transform = PowerTransform(rows[:, skewed], power)

    def forward(self, rows: Tensor) -> Tensor:
        return torch.cat([rows[:, self.others], self.transform(rows[:, self.skewed])], 1)


def is_two_valued(rows: np.ndarray) -> np.ndarray:
    """Which columns are indicators, or constant."""
    return ((rows == rows.min(0)) | (rows == rows.max(0))).all(0)


def skewed_columns(rows: np.ndarray) -> np.ndarray:
    """Which columns have a long tail on one side."""
    scaled = (rows - rows.mean(0)) / spread(rows)
    return (np.abs((scaled * scaled * scaled).mean(0)) > SKEWED) & ~is_two_valued(rows)


def feature_map(
    X: np.ndarray, y: np.ndarray, own: np.ndarray | None, power: float
) -> tuple[nn.Module, np.ndarray]:
    """The module that gives standardized features, and its output for `X`.

    With `own` they are `ItemFeatures`. Skewed ones go through the transform of that `power`.
    """
    steps, rows = nn.Sequential(), X

    def add(step: nn.Module) -> np.ndarray:
        steps.append(step)
        return outputs_of(step, rows).numpy()

    if own is not None:
        rows = add(ItemFeatures(X, y, own))
    if power < 1 and (skewed := skewed_columns(rows)).any():
        rows = add(Compress(rows, skewed, power))
    elif tails := Tails.of(rows):
        rows = add(tails)
    rows = add(Standardize.of(rows))
    if rows.shape[1] > (width := int(np.clip(len(rows), *WIDTHS))):
        axes = randomized_svd(rows, width, n_iter=2, random_state=0)[2]
        rows = add(affine(axes.T))
    return steps, rows
