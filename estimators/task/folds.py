"""Which rows validate a fit. Neighbours in time are alike, so rows are held out in blocks."""

from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

#: The rows that a model is fitted to, and those that it is judged on.
type Fold = tuple[np.ndarray, np.ndarray]

N_BLOCKS, ERROR_BLOCKS = 5, 20
#: This share of the rows on either side of a held-out block is not fitted to, since a target that
#: sums several periods overlaps with its neighbours.
GAP = 0.01
MAX_FOLDS, MAX_VALIDATION_ROWS = 200, 4096


def make_folds(cv: Any, X: np.ndarray, y: np.ndarray) -> list[Fold]:
    """The folds of `cv`, which is anything that scikit-learn takes; by default five blocks.

    A single row is both fitted and judged.
    """
    rows = np.arange(len(X))
    if cv is None:
        blocks = np.array_split(rows, min(N_BLOCKS, len(rows)))
        return [(_apart_from(block, rows), block) for block in blocks]
    splits = islice(check_cv(cv).split(X, y), MAX_FOLDS + 1)
    folds = [(rows[fitted], rows[judged]) for fitted, judged in splits]
    if len(folds) > MAX_FOLDS:
        raise ValueError(f"cv may give at most {MAX_FOLDS} folds, since each fits its own models.")
    if not folds or not all(len(part) for fold in folds for part in fold):
        raise ValueError(f"cv must give folds with training and validation rows, but is {cv!r}.")
    return folds


def last_block(n_rows: int, fraction: float) -> Fold:
    """The latest `fraction` of the rows held out. With very few rows, all do both jobs."""
    if not (isinstance(fraction, Real) and 0 < fraction < 1):
        raise ValueError(f"validation_fraction must be between 0 and 1, not {fraction}.")
    rows, count = np.arange(n_rows), min(int(fraction * n_rows), MAX_VALIDATION_ROWS)
    return (_apart_from(rows[-count:], rows), rows[-count:]) if count else (rows, rows)


def resampled(rows: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """`count` of `rows` by systematic resampling: each recurs within one of its weight's share."""
    ends = np.cumsum(weights[rows])
    return rows[np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)]


def standard_error(values: np.ndarray) -> float:
    """Of the mean, from blocks of consecutive values, which allows for their likeness; or NaN."""
    means = [block.mean() for block in np.array_split(values, min(ERROR_BLOCKS, len(values)))]
    return float(np.std(means, ddof=1) / np.sqrt(len(means))) if len(means) > 1 else np.nan


def _apart_from(block: np.ndarray, rows: np.ndarray) -> np.ndarray:
    gap = int(GAP * len(rows))
    others = rows[(rows < block[0] - gap) | (rows > block[-1] + gap)]
    return others if len(others) else rows
