"""Checking logged signals, and cutting them into previews."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ltof_gym._core.arrays import as_floats
from ltof_gym.systems.plant import Plant


def as_series(system: Plant, series: Any, name: str, least_steps: int) -> np.ndarray:
    """`series` as finite floats of shape (steps, n_signals), or an error that names the fault.

    A DataFrame, Series or dict is matched by column name, and its timestamps are checked.
    """
    row_name: Callable[[int], str] = "row {}".format
    if hasattr(series, "keys"):
        values, row_name = _from_table(system, series, name)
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
        place = f"column {system.signal_names[column]!r}, {row_name(row)}"
        raise ValueError(f"{name} has {fault} in {place}.")
    for row, state in np.argwhere(np.atleast_2d(system.lower(values) > system.upper(values)))[:1]:
        raise ValueError(
            f"In {name}, the lower bound of {system.state_names[state]!r} is above its upper bound "
            f"at {row_name(row)}."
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


def as_previews(system: Plant, forecasts: Any, horizon: int, n_steps: int) -> np.ndarray:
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


def require_same_start(system: Plant, disturbances: Any, forecasts: Any) -> None:
    """Refuse forecasts whose timestamps overlap those of the disturbances, but in other rows."""
    if not (hasattr(disturbances, "keys") and hasattr(forecasts, "keys")):
        return
    import pandas as pd

    from ltof_gym._core.tables import find_clock

    found = [find_clock(pd.DataFrame(t), system.signal_names) for t in (disturbances, forecasts)]
    clocks = [clock.labels for clock in found if clock and len(clock.labels) > 1]
    if len(clocks) < 2:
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


def _from_table(system: Plant, table: Any, name: str) -> tuple[np.ndarray, Callable[[int], str]]:
    import pandas as pd

    from ltof_gym._core import tables

    unnamed = not system.has_named_disturbances and system.n_signals == system.n_disturbances
    frame, seconds = pd.DataFrame(table), system.sample_time
    clock, values = tables.named_columns(frame, system.signal_names, name, seconds, unnamed)
    if clock is not None:
        clock.steps(seconds, name)
    return values, partial(tables.row_name, clock=clock)
