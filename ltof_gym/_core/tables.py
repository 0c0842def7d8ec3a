"""A log's clock and its columns of numbers."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ltof_gym._core.names import find_columns
from ltof_gym._core.timestamps import text_clock, time_of_day

#: Loggers jitter, so a step that is off by this share of the sample time is on time.
JITTER = 0.05
SECONDS = {"s": 1.0, "ms": 1e-3, "min": 60.0, "h": 3600.0, "d": 86400.0}
UNIT_WORDS = {"s": "s|secs?|seconds", "ms": "ms|millis", "min": "mins?|minutes"}
UNIT_WORDS |= {"h": "h|hrs?|hours", "d": "d|days"}
CLOCK_WORDS = "t|ts|time|timestamp|stamp|date|datetime|epoch|unix|unixtime|elapsed|zeit|datum"


class Clock(NamedTuple):
    """When each row was logged.

    Attributes
    ----------
    labels : Index
        The times as the table gives them.
    seconds : ndarray
        Since the first row. NaN where a time is missing.
    columns : list
        The columns that hold it; none if it is the index.
    counts : bool
        Whether it may be a count of steps, which says nothing of their length.
    """

    labels: pd.Index
    seconds: np.ndarray
    columns: list[Any]
    counts: bool = False

    @property
    def usual_step(self) -> float:
        """The median of the seconds between rows."""
        return float(np.quantile(np.diff(self.seconds), 0.5, method="lower"))

    def steps(self, sample_time: float | None, name: str, gaps: bool = False) -> np.ndarray:
        """The number of each row's step, or an error if a row is off the grid of steps."""
        where = f"column {self.columns[0]!r}" if self.columns else "index"
        subject, between = f"The {where} of {name}", np.diff(self.seconds)
        for row in np.flatnonzero(np.isnan(self.seconds))[:1]:
            raise ValueError(f"{subject} has a missing or unreadable timestamp at row {row}.")
        for row in np.flatnonzero(between <= 0)[:1] + 1:
            repeats = self.seconds[row] in self.seconds[:row]
            fault = "repeats a timestamp" if repeats else "goes back in time"
            raise ValueError(f"{subject} {fault} at {row_name(row, self)}.")
        if not len(between):
            return np.zeros(len(self.seconds), int)
        wanted = self.usual_step if self.counts or not sample_time else sample_time
        sampled = abs(self.usual_step - wanted) <= JITTER * wanted
        counted = np.rint(between / wanted).clip(1, None if gaps and sampled else 1)
        for row in np.flatnonzero(np.abs(between - counted * wanted) > JITTER * wanted)[:1] + 1:
            gap = sampled and between[row - 1] > wanted and not gaps
            unit = "" if self.counts else " s"
            raise ValueError(
                f"{subject} has {'a gap' if gap else 'a wrong sampling interval'}: "
                f"{row_name(row, self)} comes {between[row - 1]:g}{unit} after the row before, "
                f"but a step is {wanted:g}{unit}. Resample or fill the series first."
            )
        return np.concatenate([[0], counted.cumsum()]).astype(int)


def find_clock(
    frame: pd.DataFrame, data_columns: Collection[Any], sample_time: float | None = None
) -> Clock | None:
    """The clock in the index, or in a column that is none of `data_columns`."""
    index = frame.index.to_timestamp() if isinstance(frame.index, pd.PeriodIndex) else frame.index
    others = [column for label, column in frame.items() if label not in data_columns]
    columns = [index.to_flat_index().to_series(), *others]

    def clock(times: pd.Index, used: list[int]) -> Clock:
        seconds = np.asarray((times - times[0]).total_seconds()) if len(times) else np.empty(0)
        return Clock(times, seconds, [columns[i].name for i in used if i])

    for position, column in enumerate(columns):
        if column.dtype.kind in "mM":
            return clock(pd.Index(column), [position])
    times, used = text_clock(columns, steps_only=True)
    if times is not None:
        return clock(times, used)
    for position, column in enumerate(columns):
        if column.dtype.kind in "iuf":
            if found := _counted_clock(column, sample_time):
                return found._replace(columns=[column.name] * bool(position))
        elif (elapsed := time_of_day(column)) is not None:
            return clock(elapsed, [position])
    return None


def _counted_clock(column: pd.Series, sample_time: float | None) -> Clock | None:
    """Elapsed time, an epoch or serial dates under a clock's name; an epoch also under none."""
    words = re.findall("[a-z]+", str(column.name or "").lower())
    units = [u for u, names in UNIT_WORDS.items() for word in words if re.fullmatch(names, word)]
    named = [word for word in words if re.fullmatch(CLOCK_WORDS, word)]
    plain = len(named) + len(units) + words.count("utc") == len(words) and len(units) < 2
    values = column.to_numpy(float, na_value=np.nan)
    if len(values) < 2 or not plain or (units and not named and len(words[0]) < 4):
        return None
    between = np.diff(values)
    step = float(np.nanmedian(between)) if np.isfinite(between).any() else 0.0
    # The hour of the day repeats, and a temperature called T has no usual step.
    if column.nunique() < 0.9 * len(values) or not step > 0:
        return None
    if np.mean(np.abs(between - step) <= JITTER * step) < 0.5 and words[:1] == ["t"]:
        return None
    epochs = [10.0**-digits for digits in (0, 3, 6, 9) if 3e8 < values[0] / 10**digits < 5e9]
    serial = [SECONDS["d"]] if 2e4 < values[0] < 8e4 and step <= 1 else []
    known = [SECONDS[unit] for unit in units] or epochs or serial
    if not (words or epochs):
        return None
    fitting = [
        unit
        for unit in known or SECONDS.values()
        if sample_time and abs(step * unit - sample_time) <= JITTER * sample_time
    ]
    unit = (fitting or known or [1.0])[0]
    counts = step == 1 and not (known or fitting)
    return Clock(pd.Index(column), (values - values[0]) * unit, [], counts)


def named_columns(
    frame: pd.DataFrame,
    names: Sequence[str],
    name: str,
    sample_time: float | None,
    unnamed: bool = False,
) -> tuple[Clock | None, np.ndarray]:
    """A table's clock, and its columns of these `names` as floats, with NaN for an empty cell.

    If none of them is there, columns go by position where they are only numbered or where the
    names are placeholders (`unnamed`).
    """
    found = find_columns(list(map(str, frame.columns)), names)
    clock = find_clock(frame, [frame.columns[at] for at in found if at is not None], sample_time)
    _refuse_long_format(frame, clock, names, name)
    rest = [at for at, label in enumerate(frame.columns) if not clock or label not in clock.columns]
    numbered = list(frame.columns) == list(range(frame.shape[1]))
    if (unnamed or numbered) and found.count(None) == len(names) == len(rest):
        found = list(rest)
    values = np.empty((len(frame), len(names)))
    for index, (wanted, position) in enumerate(zip(names, found, strict=True)):
        if position is None:
            repeated = any(find_columns([str(label)], [wanted]) == [0] for label in frame.columns)
            raise ValueError(
                f"{name} has "
                f"{'more than one' if repeated else 'no'} column {wanted!r}. Its columns are "
                f"{list(frame.columns[rest])}."
            )
        values[:, index] = _numbers(frame.iloc[:, position], clock, name)
    return clock, values


def _refuse_long_format(
    frame: pd.DataFrame, clock: Clock | None, wanted: Sequence[str], name: str
) -> None:
    """Refuse a table that has a row for each sensor and time."""
    missing = {signal for signal in wanted if signal not in frame.columns}
    repeats = clock is not None and clock.labels.duplicated().mean() > 1 / 3
    for label, column in frame.items() if missing or repeats else ():
        if column.dtype.kind in "iufbmM" or (clock and label in clock.columns):
            continue
        if column.isin(missing).sum() > 1 or (repeats and 1 < column.nunique() < len(column) / 2):
            raise ValueError(
                f"{name} is in long format, with a row for each time and {label!r}. Give each "
                f"signal a column: table.pivot(columns={label!r}, values=...), with the time as "
                "the index, and then resample it if the sensors' times differ."
            )


def _numbers(column: pd.Series, clock: Clock | None, name: str) -> np.ndarray:
    """A column as floats, with NaN for an empty cell, or an error that names a cell of text."""
    numbers = pd.to_numeric(column, errors="coerce")
    wrong = (numbers.isna() & column.notna()).to_numpy() | (column.dtype.kind in "mMc")
    for row in np.flatnonzero(wrong)[:1]:
        raise ValueError(
            f"Column {column.name!r} of {name} is not numeric: {row_name(row, clock)} "
            f"holds {column.iloc[row]!r}."
            + " If that row holds units, leave it out with skiprows=[1]."
            * bool(row == 0)
        )
    return numbers.to_numpy(dtype=np.float64, na_value=np.nan)


def row_name(row: int, clock: Clock | None) -> str:
    """A row's number, with its time if it has one."""
    return f"row {row}" if clock is None else f"row {row} ({clock.labels[row]})"
