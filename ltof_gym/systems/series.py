"""Checking logged signals, and cutting them into previews."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ltof_gym._core.arrays import as_floats
from ltof_gym.systems.base import ControlSystem

if TYPE_CHECKING:
    import pandas as pd


def as_series(system: ControlSystem, series: Any, name: str, least_steps: int) -> np.ndarray:
    """`series` as finite floats of shape (steps, n_signals), or an error that names the fault.

    A DataFrame, Series or dict is matched by column name, and its timestamps are checked.
    """
    labels = None
    if hasattr(series, "keys"):
        values, labels = _from_table(system, series, name)
    else:
        values = as_floats(series, name)
        values = values[:, None] if values.ndim == 1 and system.n_signals == 1 else values
    if values.ndim != 2 or values.shape[1] != system.n_signals:
        raise ValueError(
            f"{name} needs one row a step and the columns {list(system.signal_names)}, "
            f"but has shape {values.shape}."
        )
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        fault = "a missing value (NaN)" if np.isnan(values[row, column]) else "an infinite value"
        place = f"column {system.signal_names[column]!r}, {_row(row, labels)}"
        raise ValueError(f"{name} has {fault} in {place}.")
    for row, state in np.argwhere(np.atleast_2d(system.lower(values) > system.upper(values)))[:1]:
        raise ValueError(
            f"In {name}, the lower bound of {system.state_names[state]!r} is above its upper bound "
            f"at {_row(row, labels)}."
        )
    if len(values) < least_steps:
        raise ValueError(
            f"{name} is too short: the columns {list(system.signal_names)} have {len(values)} "
            f"rows, and at least {least_steps} are needed."
        )
    return np.ascontiguousarray(values)


def windows(series: np.ndarray, length: int) -> np.ndarray:
    """A view of each run of `length` steps, of shape (..., starts, length, n_signals)."""
    return sliding_window_view(series, length, axis=-2).swapaxes(-1, -2)


def as_previews(system: ControlSystem, forecasts: Any, horizon: int, n_steps: int) -> np.ndarray:
    """The preview at each of `n_steps` steps, of shape (n_steps, horizon, n_signals).

    `forecasts` is one series, or has that shape already: a fresh forecast at each step.
    """
    if hasattr(forecasts, "keys") or np.ndim(forecasts) < 3:
        series = as_series(system, forecasts, "forecasts", n_steps + horizon - 1)
        return windows(series, horizon)[:n_steps]
    issued = as_floats(forecasts, "forecasts")
    if len(issued) < n_steps or issued.shape[1:] != (horizon, system.n_signals):
        raise ValueError(
            f"forecasts issued at each step need the shape ({n_steps} or more, {horizon}, "
            f"{system.n_signals}), but have {issued.shape}."
        )
    if not np.isfinite(issued[:n_steps]).all():
        step = np.argwhere(~np.isfinite(issued))[0, 0]
        raise ValueError(f"The forecast issued at step {step} contains NaN or inf.")
    return issued[:n_steps]


def require_same_start(system: ControlSystem, disturbances: Any, forecasts: Any) -> None:
    """Refuse forecasts whose timestamps overlap those of the disturbances, but in other rows."""
    if not (hasattr(disturbances, "keys") and hasattr(forecasts, "keys")):
        return
    import pandas as pd

    clocks = [
        _timestamps(pd.DataFrame(t), system.signal_names)[0] for t in (disturbances, forecasts)
    ]
    if any(clock is None or len(clock) < 2 for clock in clocks):
        return
    # As UTC, in which a clock with a zone and one without can be compared.
    real, told = (clock.values for clock in clocks)
    overlap = real.dtype.kind == told.dtype.kind and max(real[0], told[0]) <= min(
        real[-1], told[-1]
    )
    if overlap and abs(real[0] - told[0]) > (real[1] - real[0]) / 2:
        raise ValueError(
            f"The disturbances start at {clocks[0][0]} and the forecasts at {clocks[1][0]}, but "
            "they are matched row by row. Cut both to one start, or pass forecasts.to_numpy()."
        )


def _from_table(system: ControlSystem, table: Any, name: str) -> tuple[np.ndarray, Any]:
    import pandas as pd

    frame = pd.DataFrame(table)
    times, time_column = _timestamps(frame, system.signal_names)
    if times is not None:
        where = "index" if time_column is None else f"column {time_column!r}"
        _check_clock(times, system.sample_time, f"The {where} of {name}")
    if time_column is not None:
        frame = frame.drop(columns=time_column)
    values = np.empty((len(frame), system.n_signals))
    for index, position in enumerate(_match(system, list(frame.columns), name)):
        column = frame.iloc[:, position]
        numbers = pd.to_numeric(column, errors="coerce")
        wrong = (numbers.isna() & column.notna()).to_numpy() | (column.dtype.kind in "mMc")
        for row in np.flatnonzero(wrong)[:1]:
            raise ValueError(
                f"Column {column.name!r} of {name} is not numeric: {_row(row, times)} "
                f"holds {column.iloc[row]!r}."
            )
        values[:, index] = numbers.to_numpy(dtype=np.float64, na_value=np.nan)
    return values, times


def _match(system: ControlSystem, columns: list[Any], name: str) -> list[int]:
    """The position of each signal's column. Case and padding count only to break a tie."""
    loose = [str(column).strip().casefold() for column in columns]
    found = [
        [i for i, column in enumerate(columns) if column == signal]
        or [i for i, column in enumerate(loose) if column == signal.casefold()]
        for signal in system.signal_names
    ]
    unnamed = not system.has_named_disturbances and system.n_signals == system.n_disturbances
    numbered = columns == list(range(len(columns)))
    if (unnamed or numbered) and not any(found) and len(columns) == system.n_signals:
        return list(range(len(columns)))
    for signal, positions in zip(system.signal_names, found, strict=True):
        if len(positions) != 1:
            count = "more than one" if positions else "no"
            raise ValueError(f"{name} has {count} column {signal!r}. Its columns are {columns}.")
    return [positions[0] for positions in found]


def _timestamps(frame: "pd.DataFrame", signal_names: tuple[str, ...]) -> tuple[Any, Any]:
    """The frame's clock, if it has one, and the column that holds it."""
    import pandas as pd

    if isinstance(frame.index, pd.PeriodIndex):
        return frame.index.to_timestamp(), None
    if isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex):
        return frame.index, None
    others = [(label, column) for label, column in frame.items() if label not in signal_names]
    for label, column in [(None, frame.index.to_series()), *others]:
        if column.dtype.kind in "mM":
            return pd.Index(column), label
        # Text is a clock only in ISO form, where the day and the month can't be confused.
        if len(column) and column.iloc[:1].astype(str).str.match(r"\s*\d{4}-\d\d-\d\d").all():
            text = column.astype(str).str.strip()
            return pd.Index(
                pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
            ), label
    return None, None


def _check_clock(times: Any, sample_time: float | None, subject: str) -> None:
    for row in np.flatnonzero(times.isna())[:1]:
        raise ValueError(f"{subject} has a missing or unreadable timestamp at row {row}.")
    steps = np.asarray((times[1:] - times[:-1]).total_seconds())
    if not len(steps):
        return
    for row in np.flatnonzero(steps <= 0)[:1] + 1:
        fault = "repeats a timestamp" if times[row] in times[:row] else "goes back in time"
        raise ValueError(f"{subject} {fault} at {_row(row, times)}.")
    usual = float(np.quantile(steps, 0.5, method="lower"))
    wanted = sample_time or usual
    # Loggers jitter, so a step within a twentieth of the sample time is on time.
    for row in np.flatnonzero(np.abs(steps - wanted) > 0.05 * wanted)[:1] + 1:
        gap = abs(usual - wanted) <= 0.05 * wanted and steps[row - 1] > wanted
        raise ValueError(
            f"{subject} has {'a gap' if gap else 'a wrong sampling interval'}: "
            f"{_row(row, times)} comes {steps[row - 1]:g} s after the row before, but a step is "
            f"{wanted:g} s. Resample or fill the series first."
        )


def _row(row: int, labels: Any) -> str:
    return f"row {row}" if labels is None else f"row {row} ({labels[row]})"
