"""How unlike the training rows a row is. Forecasts are worse there, whatever a model claims."""

import numpy as np
from torch import Tensor, nn

from estimators.task.forecast.blend import Inputs
from estimators.task.forecast.design import affine
from estimators.task.forecast.features import is_two_valued
from estimators.task.forecast.ridge import Moments

#: No direction counts as having less than this variance, beside a standardized feature's 1.
FLOOR = 0.02
#: This share of the training rows counts as usual, and lies within a distance of 1.
USUAL = 0.95


class Novelty(nn.Module):
    """``max(1, d^2)^power``, for the Mahalanobis distance ``d`` of each row, or of each item.

    It only ever widens a spread. A regime that was new to its fold is usual to the final model, and
    may be no easier for that.
    """

    def __init__(self, features: nn.Module, whiten: nn.Module, power: float) -> None:
        super().__init__()
        self.features, self.whiten, self.power = features, whiten, power

    def forward(self, rows: Tensor) -> Tensor:
        squares = self.whiten(self.features(rows)).square().sum(1)
        return squares.reshape(len(rows), -1).clamp(min=1.0) ** self.power


def fit_whitening(inputs: Inputs, targets: np.ndarray) -> tuple[nn.Module, np.ndarray]:
    """The `whiten` of `Novelty`, and each training row's ``max(1, d^2)`` from its fold's rows.

    Indicators are left out: a rare one is far from the mean, and yet well known.
    """
    design = inputs.design(targets)[0]
    # The column of zeros leaves the layer an output even if all features are indicators.
    width, kept = design.features.shape[1], np.append(~is_two_valued(design.features), True)
    columns = np.eye(width, width + 1)[:, kept]
    centres, matrices = [], []
    for rows in design.fitted:
        moments = Moments.of(design, rows)
        variances, axes = np.linalg.eigh(columns.T @ moments.xx @ columns)
        centres.append(moments.x)
        matrices.append(columns @ axes / np.sqrt(variances + FLOOR))

    def distances(model: int, rows: np.ndarray | slice) -> np.ndarray:
        whitened = (design.features[rows] - centres[model]) @ matrices[model]
        return np.square(whitened).sum(1, keepdims=True)

    held_out = distances(-1, slice(None))
    usual = np.quantile(held_out, USUAL) + FLOOR
    held_out[design.judged] = design.out_of_fold(distances)
    matrix = (matrices[-1] / np.sqrt(usual)).astype(np.float32)
    return affine(matrix, -centres[-1] @ matrix), (held_out / usual).clip(1).reshape(
        len(targets), -1
    )
