"""Turning what users pass into checked float64 arrays."""

from collections.abc import Sequence
from math import isfinite
from numbers import Real
from operator import lt
from typing import Any

import numpy as np

from ltof_gym._core.names import column_order, label_names


def as_floats(values: Any, name: str) -> np.ndarray:
    """`values` as a float64 array, or an error that says what is not a real number."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"values of type {array.dtype} are not supported")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers only: {error}") from error
    if isinstance(values, np.ma.MaskedArray):
        return np.where(values.mask, np.nan, array)
    # Torch can't read an array that runs backwards.
    return array.copy() if min(array.strides, default=0) < 0 else array


def require_finite(array: np.ndarray, name: str) -> None:
    """Raise an error that names the first NaN or infinity in `array`."""
    if array.flags.c_contiguous and isfinite(np.vdot(array, array)):
        return
    # The extremes carry any NaN or infinity, and need no mask as large as the array.
    if array.size == 0 or (np.isfinite(array.min()) and np.isfinite(array.max())):
        return
    index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
    place = "row {}, column {}".format(*index) if array.ndim == 2 else f"index {list(index)}"
    raise ValueError(f"{name} contains {'NaN' if np.isnan(array[index]) else 'inf'} at {place}.")


def as_array(values: Any, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
    """A finite float64 copy of `values`. `None` in `shape` admits any length."""
    array = as_floats(values, name).copy()
    if array.ndim != len(shape) or any(
        want not in (None, got) for want, got in zip(shape, array.shape, strict=True)
    ):
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise ValueError(f"{name} must have shape ({wanted}), but has shape {array.shape}.")
    require_finite(array, name)
    return array


def as_generator(random_state: Any) -> np.random.Generator:
    """A generator from None, a seed, a Generator or a RandomState."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.default_rng(random_state)


def as_weights(sample_weight: Any, count: int) -> np.ndarray:
    """A weight for each of `count` rows; equal ones for None."""
    if sample_weight is None:
        return np.ones(count)
    weights = as_array(sample_weight, "sample_weight", (count,))
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must not be negative, or zero for every row.")
    return weights


def in_column_order(table: Any, names: Sequence[str] | None) -> Any:
    """A labelled DataFrame or Series in the order of `names`, by the rule of `column_order`."""
    labels = getattr(table, "columns", table.index if hasattr(table, "iloc") else None)
    if names is None or labels is None or len(labels) != len(names):
        return table
    given = list(labels)
    order = column_order(label_names(given), [str(name) for name in names])
    return table if order is None else table[[given[place] for place in order]]


def as_row(values: Any, width: int, names: Sequence[str] | None) -> np.ndarray:
    """`values` as one finite float64 row. A Series is matched to `names`."""
    return as_array(in_column_order(values, names), "The row", (width,))


def as_rows(values: Any, name: str, width: int, columns: Sequence[str] | None = None) -> np.ndarray:
    """`values` as finite float64 rows of `width` entries. 1-D is one row, or the one column."""
    rows = as_floats(in_column_order(values, columns), name)
    rows = rows.reshape((-1, 1) if width == 1 else (1, -1)) if rows.ndim < 2 else rows
    if rows.ndim != 2 or rows.shape[1] != width:
        raise ValueError(
            f"{name} must have {width} columns, one row a case, but has shape {np.shape(values)}."
        )
    require_finite(rows, name)
    return rows


def refuse_pairs(bounds: Any, name: str, length: int) -> None:
    """Refuse two ``(low, high)`` pairs in SciPy's style, which also read as ``(lower, upper)``."""
    is_pairs = isinstance(bounds, list) and all(isinstance(pair, tuple) for pair in bounds)
    if is_pairs and length == 2 and all(len(pair) == 2 for pair in bounds):
        ordered = [
            None in pair or (isinstance(pair[0], Real) and isinstance(pair[1], Real) and lt(*pair))
            for pair in bounds
        ]
        if all(ordered) and (None, None) not in bounds:
            raise ValueError(
                f"{name} is (lower, upper), but {bounds} could be a (low, high) for each entry. "
                "Write it as ([both lower bounds], [both upper bounds])."
            )


def as_bounds(bounds: Any, name: str, length: int) -> tuple[np.ndarray, np.ndarray]:
    """``(lower, upper)`` as two arrays. `None`, whole or in part, means no bound."""
    if bounds is None:
        bounds = (None, None)
    if len(bounds) != 2:
        raise ValueError(f"{name} must be a pair (lower, upper), but has {len(bounds)} entries.")
    refuse_pairs(bounds, name, length)
    sides = []
    for side, absent in zip(bounds, (-np.inf, np.inf), strict=True):
        entries = np.array(side, dtype=object)
        values = as_floats(np.where(entries == None, absent, entries), name)  # noqa: E711
        if values.shape not in ((), (length,)):
            raise ValueError(f"Each side of {name} needs {length} entries, not {values.shape}.")
        if np.isnan(values).any():
            raise ValueError(f"{name} contains NaN. Use None or inf for an absent bound.")
        sides.append(np.broadcast_to(values, length).copy())
    lower, upper = sides
    for index in np.flatnonzero((lower > upper) | (lower == np.inf) | (upper == -np.inf)):
        raise ValueError(f"{name} is empty at entry {index}: [{lower[index]}, {upper[index]}].")
    return lower, upper


def as_psd_matrix(
    values: Any, name: str, size: int | None = None, *, rounded: bool = False
) -> np.ndarray:
    """A symmetric positive semidefinite copy of `values`.

    If it may be `rounded`, a negative eigenvalue that its few decimals explain is mended.
    """
    matrix = as_array(values, name, (size, size))
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be square, but has shape {matrix.shape}.")
    # Judged with a unit diagonal, so that the units of each entry do not matter.
    scale = np.sqrt(np.abs(np.diag(matrix)))
    scale[scale == 0] = 1.0
    unitless = matrix / np.outer(scale, scale)
    if not np.allclose(unitless, unitless.T, atol=1e-6):
        raise ValueError(f"{name} must be symmetric.")
    matrix = (matrix + matrix.T) / 2
    if not matrix.size or (values := np.linalg.eigvalsh(unitless))[0] >= -1e-6:
        return matrix
    decimals = next((d for d in range(16) if np.allclose(matrix.round(d), matrix, 1e-14, 0)), 16)
    own, axes = np.linalg.eigh(matrix)
    slight = -own[0] <= np.sqrt(len(matrix)) * 10.0**-decimals and -values[0] <= 0.02 * values[-1]
    if not (rounded and decimals and slight):
        hint = " Columns with different missing rows can cause one." if rounded else ""
        raise ValueError(
            f"{name} must be positive semidefinite, but has the eigenvalue {own[0]:.3g}.{hint}"
        )
    return matrix - axes * np.minimum(own, 0.0) @ axes.T
