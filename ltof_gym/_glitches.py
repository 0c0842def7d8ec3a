"""Keeping a stray value in the training data, such as a logger's -9999, from ruining a fit."""

import warnings
from typing import Any

import numpy as np

#: A glitch lies this many times the width of all other values beyond them.
GAP = 10.0
#: Glitches are few: this many distinct values on each side, in this share of the rows or one row.
MAX_DISTINCT, MAX_SHARE = 3, 0.02
#: Fewer other values than this say too little about what is usual.
MIN_OTHERS = 16


def usual_range(rows: np.ndarray, name: str | None = None, columns: Any = None) -> np.ndarray:
    """Each column's limits without its glitches, and infinite where it has none.

    If the rows have a `name`, a warning names the first glitch.
    """
    limits = np.repeat([[-np.inf], [np.inf]], rows.shape[1], 1)
    with np.errstate(over="ignore", invalid="ignore"):
        mean, reach = rows.mean(0), 3.5 * rows.std(0)
        calm = (rows.max(0) - mean <= reach) & (mean - rows.min(0) <= reach) & np.isfinite(reach)
    for column in np.flatnonzero(~calm):
        limits[:, column] = _limits(rows[:, column])
    if name and np.isfinite(limits).any():
        row, column = np.argwhere((rows < limits[0]) | (rows > limits[1]))[0]
        label = int(column) if columns is None else str(columns[column])
        warnings.warn(
            f"Column {label!r} of {name} holds {rows[row, column]:g}, far from all its other "
            "values. Training takes it, and any like it, for a glitch and clips it to their range.",
            stacklevel=2,
        )
    return limits


def without_glitches(rows: np.ndarray, name: str | None = None, columns: Any = None) -> np.ndarray:
    """`rows`, or a copy that is clipped to their `usual_range`."""
    limits = usual_range(rows, name, columns)
    return rows.clip(*limits) if np.isfinite(limits).any() else rows


def _limits(column: np.ndarray) -> tuple[float, float]:
    values, counts = np.unique(column, return_counts=True)
    if len(values) < MIN_OTHERS + 2 * MAX_DISTINCT:
        return -np.inf, np.inf
    width, most = values[-1 - MAX_DISTINCT] - values[MAX_DISTINCT], max(1, MAX_SHARE * len(column))

    def edge(step: int) -> float:
        outermost, repeats = values[::step][: MAX_DISTINCT + 1], counts[::step][:MAX_DISTINCT]
        apart = (np.abs(np.diff(outermost)) > GAP * width) & (repeats.cumsum() <= most)
        return outermost[np.flatnonzero(apart)[-1] + 1] if apart.any() else -step * np.inf

    return edge(1), edge(-1)
