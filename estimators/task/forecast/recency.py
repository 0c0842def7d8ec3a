"""Weights that favour recent rows, where the past is a worse guide the older it is."""

from dataclasses import replace

import numpy as np

from estimators.task.folds import Fold
from estimators.task.forecast.blend import Inputs
from estimators.task.forecast.ridge import Moments, Path

#: As shares of the rows.
HALF_LIVES = (1 / 2, 1 / 5, 1 / 15)
#: What a row of any age still weighs, so that rare events are not forgotten.
FLOOR = 0.03
#: Rolling origins: the later half of the rows is forecast in this many blocks, each from its past.
ORIGINS, MIN_ROWS = 5, 100
#: A shorter half-life must lower the error by this share, in the mean and the median of origins.
MIN_GAIN = 0.015


def recency_weights(n_rows: int, half_life: float, now: int) -> np.ndarray:
    """Each row's weight as seen from row `now`. Later rows weigh 1."""
    age = (now - np.arange(n_rows)).clip(0)
    return FLOOR + (1 - FLOOR) * 0.5 ** (age / half_life)


def choose_half_life(inputs: Inputs, targets: np.ndarray) -> float:
    """The half-life, in rows, with which a ridge regression best forecasts later rows."""
    count, best = len(targets), np.inf
    if count < MIN_ROWS:
        return best
    blocks = np.array_split(np.arange(count // 2, count), ORIGINS)
    origins: list[Fold] = [(np.arange(block[0]), block) for block in blocks]
    design = replace(inputs, folds=origins).design(targets)[0]
    items, even = len(design.features) // count, np.ones(design.features.shape[1])

    def log_losses(half_life: float) -> np.ndarray:
        losses = []
        for block, (past, future) in zip(blocks, design.folds, strict=True):
            weights = design.weights * recency_weights(count, half_life, block[0]).repeat(items)
            fitted = Moments.of(replace(design, weights=weights), past)
            losses.append(Path(fitted, even).losses(Moments.of(design, future, fitted)))
        logarithms = np.log(np.clip(losses, 1e-9, None))
        return logarithms[:, logarithms.mean(0).argmin()]

    least = log_losses(best)
    for share in HALF_LIVES:
        losses = log_losses(share * count)
        if min(np.mean(least - losses), np.median(least - losses)) > MIN_GAIN:
            best, least = share * count, losses
    return best
