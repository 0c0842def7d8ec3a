"""Keeping a stray value in the training data, such as a logger's -9999, from ruining a fit."""

import warnings
from typing import Any

import numpy as np

#: A glitch lies this many times the width of all other values beyond them.
GAP = 10.0
#: There are at most this many distinct glitches on each side of a column.
MAX_DISTINCT = 3
#: An extreme that recurs is real, like a price cap, unless it is a code for "missing" in at most
#: this share of the rows. Codes are these, a run of nines, or a fill value of 1e20 or more.
CODES, MAX_SHARE = (2**15, 2**15 - 1, 2**16 - 1, 2**31, 2**31 - 1, 2**32 - 1), 0.05
#: Fewer other values than this say too little about what is usual.
MIN_OTHERS = 16


def usual_range(
    rows: np.ndarray, name: str | None = None, columns: Any = None, copies: int = 1
) -> np.ndarray:
    """Each column's limits without its glitches, and infinite where it has none.

    If the rows have a `name`, a warning names the first glitch. One reading may fill as many rows
    as `copies`.
    """
    limits = np.repeat([[-np.inf], [np.inf]], rows.shape[1], 1)
    with np.errstate(over="ignore", invalid="ignore"):
        mean, reach = rows.mean(0), 3.5 * rows.std(0)
        calm = (rows.max(0) - mean <= reach) & (mean - rows.min(0) <= reach) & np.isfinite(reach)
    for column in np.flatnonzero(~calm):
        limits[:, column] = _limits(rows[:, column], copies)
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


def _limits(column: np.ndarray, copies: int) -> tuple[float, float]:
    values, counts = np.unique(column, return_counts=True)
    if len(values) < MIN_OTHERS + 2 * MAX_DISTINCT:
        return -np.inf, np.inf
    width = values[-1 - MAX_DISTINCT] - values[MAX_DISTINCT]

    def edge(step: int) -> float:
        outermost, repeats = values[::step][: MAX_DISTINCT + 1], counts[::step][:MAX_DISTINCT]
        coded = np.array([*map(_is_code, outermost[:-1])]) & (repeats <= MAX_SHARE * len(column))
        doubted = np.logical_and.accumulate(coded | (repeats <= copies))
        apart = (np.abs(np.diff(outermost)) > GAP * width) & doubted
        return outermost[np.flatnonzero(apart)[-1] + 1] if apart.any() else -step * np.inf

    return edge(1), edge(-1)


def _is_code(value: float) -> bool:
    size = abs(value)
    return size in CODES or size >= 1e20 or (size >= 99 and set(f"{size:.12g}") <= {"9", "."})
