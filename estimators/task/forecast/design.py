"""The rows that the forecaster's models are fitted to, and what such a fit returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from estimators.task.folds import N_BLOCKS, Fold


class ForecastFit(NamedTuple):
    """A module from `X` to the unknown parameters, and its estimate of each training row.

    For the `judged` rows that estimate comes from a model that was not fitted to them. The other
    rows' errors are only scaled to match.
    """

    model: nn.Module
    held_out: np.ndarray
    judged: np.ndarray
    description: str


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """Scaled features and targets, with one row for each row of `X`, or for each of its items."""

    features: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    folds: list[Fold]

    @classmethod
    def of(
        cls, features: np.ndarray, targets: np.ndarray, weights: np.ndarray, folds: list[Fold]
    ) -> DesignMatrix:
        """From `targets`, `weights` and `folds` that count rows of `X`."""
        items = len(features) // len(targets)

        def expanded(rows: np.ndarray) -> np.ndarray:
            return (rows[:, None] * items + np.arange(items)).ravel()

        return cls(
            features,
            targets.reshape(len(features), -1),
            weights.repeat(items) / weights.mean(),
            [(expanded(fitted), expanded(judged)) for fitted, judged in folds],
        )

    @cached_property
    def fitted(self) -> list[np.ndarray]:
        """The training rows of each fold's model, and last all rows."""
        return [rows for rows, _ in self.folds] + [np.arange(len(self.features))]

    @cached_property
    def judged(self) -> np.ndarray:
        """The rows that some fold holds out."""
        return judged_rows(self.folds)

    @cached_property
    def members(self) -> list[int]:
        """For each copy of a nonlinear model, its entry in `fitted`. The folds' copies come first.

        Where the folds hold out every row in turn, their models are averaged, and nothing is
        fitted again. Otherwise further copies learn from all rows.
        """
        count = len(self.folds)
        complete = 1 < count <= N_BLOCKS and len(self.judged) == len(self.features)
        return [*range(count)] + [count] * (0 if complete else min(count, N_BLOCKS))

    @property
    def averaged(self) -> slice:
        """The `members` whose mean is the final model."""
        return slice(-min(len(self.folds), N_BLOCKS), None)

    def out_of_fold(self, predict: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
        """``predict(fold, rows)`` for each of the `judged` rows, by a fold that holds it out."""
        parts = [predict(fold, rows) for fold, (_, rows) in enumerate(self.folds)]
        result = np.empty((len(self.features), parts[0].shape[1]))
        for (_, rows), part in zip(self.folds, parts, strict=True):
            result[rows] = part
        return result[self.judged]


def judged_rows(folds: list[Fold]) -> np.ndarray:
    """The rows that some fold holds out, in order."""
    return np.flatnonzero(np.bincount(np.concatenate([rows for _, rows in folds])))


def with_unjudged(
    targets: np.ndarray, in_sample: np.ndarray, judged: np.ndarray, held_out: np.ndarray
) -> np.ndarray:
    """An estimate for every row: `held_out` for the `judged` ones, else `in_sample` made worse.

    Errors on rows that a model was fitted to are too small, so they grow to the others' size.
    """
    errors = targets - in_sample
    seen = np.delete(errors, judged, 0)
    if len(seen):
        honest, usual = np.abs(targets[judged] - held_out).mean(0), np.abs(seen).mean(0)
        ratios = honest[usual > 0] / usual[usual > 0]
        errors *= max(1.0, float(np.median(ratios))) if len(ratios) else 1.0
    estimates = targets - errors
    estimates[judged] = held_out
    return estimates


def affine(matrix: np.ndarray, offset: np.ndarray | float = 0.0) -> nn.Linear:
    """The fixed float64 layer ``x @ matrix + offset``."""
    layer = nn.Linear(len(matrix), matrix.shape[1], dtype=torch.float64).requires_grad_(False)
    layer.weight.copy_(torch.tensor(matrix.T))
    layer.bias.copy_(torch.as_tensor(offset, dtype=torch.float64))
    return layer
