"""Weights that favour recent rows, where the past is a worse guide the older it is."""

from dataclasses import replace

import numpy as np

from estimators.task.folds import Fold
from estimators.task.forecast.blend import Inputs
from estimators.task.forecast.ridge import Moments, Path

#: As shares of the rows. Shorter ones would leave too few rows to validate on.
HALF_LIVES = (1 / 2, 1 / 4, 1 / 8)
#: Rolling origins: the later half of the rows is forecast in this many blocks, each from its past.
ORIGINS, MIN_ROWS = 5, 100
#: A shorter half-life must lower the error by this share, in the mean and the median of origins.
MIN_GAIN = 0.015
#: The winning half-life grows by this many rows for each further feature, up to its double. The
#: more features, the more a short one wins by luck, and the more rows the nonlinear models need.
FEATURE_ROWS = 10


def recency_weights(n_rows: int, half_life: float) -> np.ndarray:
    """Exponential forgetting, which looks the same from the end of any fold's rows."""
    return 0.5 ** (np.arange(n_rows)[::-1] / half_life)


def choose_half_life(inputs: Inputs, targets: np.ndarray) -> float:
    """About the half-life, in rows, with which a ridge regression best forecasts later rows."""
    count, best = len(targets), np.inf
    if count < MIN_ROWS:
        return best
    blocks = np.array_split(np.arange(count // 2, count), ORIGINS)
    origins: list[Fold] = [(np.arange(block[0]), block) for block in blocks]
    design = replace(inputs, folds=origins).design(targets)[0]
    items, even = len(design.features) // count, np.ones(design.features.shape[1])

    def log_losses(half_life: float) -> np.ndarray:
        weights = design.weights * recency_weights(count, half_life).repeat(items)
        losses = []
        for past, future in design.folds:
            fitted = Moments.of(replace(design, weights=weights), past)
            losses.append(Path(fitted, even).losses(Moments.of(design, future, fitted)))
        logarithms = np.log(np.clip(losses, 1e-9, None))
        return logarithms[:, logarithms.mean(0).argmin()]

    least = log_losses(best)
    for share in HALF_LIVES:
        losses = log_losses(share * count)
        if min(np.mean(least - losses), np.median(least - losses)) > MIN_GAIN:
            best, least = share * count, losses
    return best + min(best, FEATURE_ROWS * (len(even) - 1))
