"""Reading a plant's constructor arguments in each form that users give them."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np

from ltof_gym._core.arrays import (
    as_array,
    as_bounds,
    as_floats,
    as_psd_matrix,
    in_column_order,
    refuse_pairs,
)
from ltof_gym._core.settings import as_count

#: The most states, inputs of one kind, or disturbances; and the most levels of an integer input.
MAX_COUNT, MAX_LEVELS = 5_000, 100_000


def as_names(names: Any, count: int | None, argument: str, prefix: str) -> tuple[str, ...]:
    """The given names, or `prefix` numbered from 1."""
    size = len(names) if isinstance(names, Sized) and not isinstance(names, str) else count
    as_count(size or 0, f"The number of {argument.removesuffix('_names')} entries", 0, MAX_COUNT)
    if names is None:
        return tuple(f"{prefix}{index + 1}" for index in range(count or 0))
    names = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"{argument} must hold strings, but is {names!r}.")
    if count is not None and len(names) != count:
        raise ValueError(f"{argument} needs {count} names, but has {len(names)}.")
    return tuple(str(name) for name in names)


def as_entries(values: Any, name: str, names: Sequence[str], absent: float) -> list[Any]:
    """One entry for each of `names`, from None, one value, a sequence or a mapping by name."""
    if hasattr(values, "to_dict") and set(values.keys()) & set(names):
        values = values.to_dict()
    if isinstance(values, Mapping):
        for key in values.keys() - set(names):
            raise ValueError(f"{name} names {key!r}, which is not one of {list(names)}.")
        values = [values.get(key) for key in names]
    array = np.array(values, dtype=object)
    if array.ndim and (array.size != len(names) or array.size not in array.shape):
        raise ValueError(
            f"{name} needs one value, or one for each of {list(names)}, "
            f"but has shape {array.shape}."
        )
    entries = array.ravel().tolist() if array.ndim else [array.item()] * len(names)
    return [absent if entry is None else entry for entry in entries]


def as_amounts(values: Any, name: str, names: Sequence[str], absent: float) -> np.ndarray:
    """A non-negative number for each of `names`; infinite only if `absent` is."""
    amounts = as_floats(as_entries(values, name, names, absent), name)
    wrong = ~(amounts >= 0) | (np.isinf(amounts) & np.isfinite(absent))
    for index in np.flatnonzero(wrong).tolist():
        raise ValueError(f"{name} for {names[index]!r} can't be {amounts[index]}.")
    return amounts


def as_weight(values: Any, name: str, names: Sequence[str]) -> np.ndarray:
    """A positive semidefinite matrix, from None, a scalar, a diagonal or the matrix."""
    if np.array(values, dtype=object).ndim < 2:
        return np.diag(as_amounts(values, name, names, 0.0))
    if hasattr(values, "columns"):
        values = in_column_order(values, names)
        values = values.loc[values.columns] if set(values.index) == set(values.columns) else values
    return as_psd_matrix(values, name, len(names))


def as_sides(bounds: Any, name: str, names: Sequence[str]) -> tuple[list[Any], list[Any]]:
    """The entries of ``(lower, upper)``, with infinity where there is no bound."""
    bounds = (None, None) if bounds is None else bounds
    if not hasattr(bounds, "__len__") or isinstance(bounds, Mapping) or len(bounds) != 2:
        raise ValueError(f"{name} must be a pair (lower, upper), but is {bounds!r}.")
    refuse_pairs(bounds, name, len(names))
    return as_entries(bounds[0], name, names, -np.inf), as_entries(bounds[1], name, names, np.inf)


def as_box(bounds: Any, name: str, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """``(lower, upper)`` as two arrays of numbers."""
    return as_bounds(as_sides(bounds, name, names), name, len(names))


def as_measured(measured: Any, states: tuple[str, ...]) -> tuple[str, ...]:
    """The names of the states that have a sensor."""
    names = states if measured is None else as_names(measured, None, "measured", "")
    if not names or len(set(names) & set(states)) < len(names):
        raise ValueError(f"measured must name some of {list(states)}, each once, not {measured!r}.")
    return names


def as_columns(matrix: Any, name: str, n_rows: int) -> np.ndarray:
    """A matrix of `n_rows` rows. None has no columns, and a vector is one column."""
    array = as_floats([] if matrix is None else matrix, name)
    if array.size == 0:
        return np.zeros((n_rows, 0))
    if array.ndim < 2:
        array = array.reshape((1, -1) if n_rows == 1 else (-1, 1))
    return as_array(array, name, (n_rows, None))


def as_levels(integer_values: Any) -> list[np.ndarray]:
    """The sorted admissible values of each integer input. A flat list is one input."""
    if isinstance(integer_values, Mapping) or np.isscalar(integer_values):
        raise ValueError(
            "integer_values lists the admissible values of each integer input, such as "
            f"[[0, 1, 5], [0, 1]], but is {integer_values!r}. Name the inputs with integer_names."
        )
    listed = [] if integer_values is None else list(integer_values)
    if listed and all(np.isscalar(entry) for entry in listed):
        listed = [listed]
    levels = []
    for index, values in enumerate(listed):
        name = f"integer_values[{index}]"
        if isinstance(values, Sized):
            as_count(len(values), f"The length of {name}", 0, MAX_LEVELS)
        values = sorted(values) if isinstance(values, set | frozenset) else values
        levels.append(np.unique(as_array(values, name, (None,))))
        if not len(levels[-1]):
            raise ValueError(f"{name} is empty: list at least one admissible value.")
    return levels


def as_numbers(values: Any, name: str, names: Sequence[str]) -> np.ndarray:
    """A finite number for each of `names`, zero where absent."""
    return as_array(as_entries(values, name, names, 0.0), name, (len(names),))


def as_seconds(sample_time: Any) -> float | None:
    """A positive number of seconds, from a number or a time delta."""
    if sample_time is None:
        return None
    if isinstance(sample_time, np.timedelta64):
        sample_time = sample_time / np.timedelta64(1, "s")
    elif hasattr(sample_time, "total_seconds"):
        sample_time = sample_time.total_seconds()
    seconds = float(as_array(sample_time, "sample_time", ()))
    if seconds <= 0:
        raise ValueError(f"sample_time must be positive, not {seconds}.")
    return seconds
