"""How unlike the training rows a row is. Forecasts are worse there, whatever a model claims."""

import numpy as np
from torch import Tensor, nn

from estimators.task.forecast.blend import Inputs
from estimators.task.forecast.design import affine
from estimators.task.forecast.features import is_two_valued
from estimators.task.forecast.ridge import Moments

#: No direction counts as having less than this variance, beside a standardized feature's 1.
FLOOR = 0.02


class Novelty(nn.Module):
    """``(1 + d^2)^power``, for the Mahalanobis distance ``d`` of each row, or of each item."""

    def __init__(self, features: nn.Module, whiten: nn.Module, power: float) -> None:
        super().__init__()
        self.features, self.whiten, self.power = features, whiten, power

    def forward(self, rows: Tensor) -> Tensor:
        squares = self.whiten(self.features(rows)).square().sum(1)
        return (1 + squares.reshape(len(rows), -1)) ** self.power


def fit_whitening(inputs: Inputs, targets: np.ndarray) -> tuple[nn.Module, np.ndarray]:
    """The `whiten` of `Novelty`, and ``1 + d^2`` of each training row from its fold's other rows.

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
        matrices.append((columns @ axes / np.sqrt(variances + FLOOR)).astype(np.float32))

    def distances(model: int, rows: np.ndarray | slice) -> np.ndarray:
        whitened = (design.features[rows] - centres[model]) @ matrices[model]
        return 1 + np.square(whitened).sum(1, keepdims=True)

    held_out = distances(-1, slice(None))
    held_out[design.judged] = design.out_of_fold(distances)
    return affine(matrices[-1], -centres[-1] @ matrices[-1]), held_out.reshape(len(targets), -1)
