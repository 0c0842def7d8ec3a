"""Refusing a logger's code for "missing", such as -9999, where it could pass for a value."""

from collections.abc import Sequence

import numpy as np

#: Runs of nines, also as float32 holds them, and the ends of 16- and 32-bit integers.
_DECIMALS = np.array([99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, 99999.9])
_ENDS = [2**15, 2**15 - 1, 2**16 - 1, 2**31, 2**31 - 1, 2**32 - 1]
CODES = np.concatenate([10.0 ** np.arange(2, 10) - 1, _DECIMALS, _DECIMALS.astype("f4"), _ENDS])
#: The fill values of netCDF and its like start here.
LEAST_FILL = 1e20
#: A code is far once its distance from the other values is this many times their range. Real
#: tails run upwards more often than down.
FAR_BELOW, FAR_ABOVE = 1.0, 4.0


def refuse_missing_codes(
    rows: np.ndarray,
    name: str,
    columns: Sequence[str] | None = None,
    real_values: Sequence[float] = (),
) -> None:
    """Raise an error that names a cell with a code far from its column's other values.

    Any other extreme is taken as it is, as are NaN and the codes among `real_values`.
    """
    if not rows.size:
        return
    extremes = np.array([np.fmin.reduce(rows), np.fmax.reduce(rows)])
    for column in np.flatnonzero(_is_code(extremes, real_values).any(0)).tolist():
        values = rows[:, column]
        others = values[~np.isnan(values) & ~_is_code(values, real_values)]
        if not len(others):
            continue
        # The range leaves out rare spikes, which would otherwise hide a code beyond them.
        spread = np.ptp(np.quantile(np.unique(others), [0.01, 0.99], method="nearest"))
        below = values < others.min() - FAR_BELOW * spread
        below |= (values < 0) & (others.min() >= 0)
        far = (below | (values > others.max() + FAR_ABOVE * spread)) & _is_code(values, real_values)
        for row in np.flatnonzero(far):
            code = repr(float(values[row])).removesuffix(".0")
            label = column if columns is None else columns[column]
            raise ValueError(
                f"Row {row}, column {label!r} of {name} holds {code}, far from the column's other "
                f"values ({others.min():g} to {others.max():g}). If it means 'missing', replace it "
                f"by NaN. If it is real, confirm it with real_values=[{code}]."
            )


def _is_code(values: np.ndarray, real_values: Sequence[float]) -> np.ndarray:
    size = np.abs(values)
    return (np.isin(size, CODES) | (size >= LEAST_FILL)) & ~np.isin(values, real_values)
