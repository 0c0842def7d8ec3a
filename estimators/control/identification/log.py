"""A plant's log on an even grid of steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ltof_gym._core import tables

MAX_ROWS = 1_000_000
#: A longer gap is shortened to this many steps, since nothing is known of it anyway.
LONGEST_GAP = 1_000
#: An input follows from other columns if they leave less than this share of its spread.
DEPENDENT = 0.005


class Log(NamedTuple):
    """Rows for every step, the gaps in the table included.

    Attributes
    ----------
    outputs : ndarray of shape (steps, n_outputs)
        NaN where there is no reading.
    inputs : ndarray of shape (steps, n_inputs + n_disturbances)
        Interpolated where one is missing.
    filled : ndarray of bool, of shape (steps,)
        The steps with an interpolated input.
    rows : ndarray of int
        The step of each row of the table.
    clock : Clock or None
    """

    outputs: np.ndarray
    inputs: np.ndarray
    filled: np.ndarray
    rows: np.ndarray
    clock: tables.Clock | None

    def part(self, steps: slice) -> Log:
        """These steps alone."""
        outputs, inputs, filled = (values[steps] for values in self[:3])
        return Log(outputs, inputs, filled, np.arange(len(filled)), None)


def read_log(
    table: Any, outputs: Sequence[str], inputs: Sequence[str], sample_time: float | None
) -> Log:
    """The named columns of a table, or an error that names a bad cell or timestamp."""
    if not hasattr(table, "keys"):
        raise ValueError(f"The log must be a table with the columns {[*outputs, *inputs]}.")
    frame, names = pd.DataFrame(table), [*outputs, *inputs]
    if not 0 < len(frame) <= MAX_ROWS:
        raise ValueError(f"The log must have 1 to {MAX_ROWS:,} rows, not {len(frame):,}.")
    clock, columns = tables.named_columns(frame, names, "the log", sample_time)
    for row, column in np.argwhere(np.isinf(columns))[:1]:
        place = tables.row_name(row, clock)
        raise ValueError(f"The log has an infinite value in column {names[column]!r}, {place}.")
    rows = np.arange(len(frame)) if clock is None else clock.steps(sample_time, "the log", True)
    rows = np.diff(rows, prepend=0).clip(max=LONGEST_GAP).cumsum()
    if rows[-1] > 4 * MAX_ROWS:
        raise ValueError("The log is nearly all gaps. Resample it to a longer step.")
    values = np.full((rows[-1] + 1, len(names)), np.nan)
    values[rows] = columns
    readings, applied = np.hsplit(values, [len(outputs)])
    for name in np.compress(np.isnan(applied).all(0), inputs)[:1]:
        raise ValueError(f"Column {str(name)!r} of the log is empty.")
    return Log(readings.copy(), interpolated(applied), np.isnan(applied).any(1), rows, clock)


def interpolated(values: np.ndarray) -> np.ndarray:
    """`values`, with a straight line through each run of NaN in a column."""
    return np.ascontiguousarray(pd.DataFrame(values).interpolate(limit_direction="both"))


def require_identifiable(log: Log, outputs: Sequence[str], inputs: Sequence[str]) -> None:
    """Refuse a column that never varies, and an input that follows from the other columns."""
    names, values = [*outputs, *inputs], np.hstack([log.outputs, log.inputs])
    for name, column in zip(names, values.T, strict=True):
        if len(np.unique(column[~np.isnan(column)])) < 2:
            raise ValueError(
                f"{name!r} never varies in the log, so its effect can't be identified. Leave it "
                "out, or log a period in which it changes."
            )
    complete = values[~log.filled & ~np.isnan(values).any(1)]
    if len(complete) <= 2 * len(names) or not complete.std(0).all():
        return
    complete = (complete - complete.mean(0)) / complete.std(0)
    # The other inputs alone come first: if they explain it, a reading is not to blame.
    for first in (len(outputs), 0):
        for index in reversed(range(len(outputs), len(names))):
            others = [other for other in range(first, len(names)) if other != index]
            weights = np.linalg.lstsq(complete[:, others], complete[:, index])[0]
            if (complete[:, index] - complete[:, others] @ weights).std() < DEPENDENT:
                sources = [names[others[i]] for i in np.flatnonzero(np.abs(weights) > DEPENDENT)]
                raise ValueError(
                    f"{names[index]!r} follows from {sources} in the log, so its own effect can't "
                    "be identified. Leave it out, or log a period in which it changes on its own."
                )
