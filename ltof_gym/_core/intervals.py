"""Interval arithmetic for the operations of a `Graph`. An interval is an array ``[low, high]``."""

from collections.abc import Callable
from typing import Any

import numpy as np

EVERYTHING = np.array([-np.inf, np.inf])


def interval_of(op: str, *operands: np.ndarray) -> np.ndarray:
    """An interval that holds every result of `op`; unbounded where no rule says more."""
    if op not in _RULES:
        return EVERYTHING
    ends = np.asarray(_RULES[op](*operands), dtype=float)
    return np.where(np.isnan(ends), EVERYTHING, ends)


def _product(a: np.ndarray, b: np.ndarray) -> Any:
    corners = np.outer(a, b)
    corners[np.isnan(corners)] = 0.0  # Zero times an unbounded number.
    return corners.min(), corners.max()


def _reciprocal(a: np.ndarray) -> np.ndarray:
    return EVERYTHING if a[0] <= 0 <= a[1] else 1 / a[::-1]


def _magnitude(a: np.ndarray) -> np.ndarray:
    return np.array([max(a[0], -a[1], 0.0), np.abs(a).max()])


def _power(a: np.ndarray, b: np.ndarray) -> Any:
    corners = np.power.outer(a, b)
    return (corners.min(), corners.max()) if a[0] >= 0 else EVERYTHING


_RULES: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "exp", "tanh", "floor", "sign")},
    **dict.fromkeys(("eq", "ne", "and", "or", "not"), lambda *_: (0, 1)),
    **dict.fromkeys(("sin", "cos"), lambda _: (-1, 1)),
    "sub": lambda a, b: a - b[::-1],
    "neg": lambda a: -a[::-1],
    "twice": lambda a: 2 * a,
    "mul": _product,
    "div": lambda a, b: _product(a, _reciprocal(b)),
    "inv": _reciprocal,
    "fabs": _magnitude,
    "sq": lambda a: _magnitude(a) ** 2,
    "pow": _power,
    "constpow": _power,
    "sqrt": lambda a: np.sqrt(a.clip(0)),
    "log": np.log,
    "log1p": np.log1p,
    "fmax": np.maximum,
    "fmin": np.minimum,
    "lt": lambda a, b: a[::-1] < b,
    "le": lambda a, b: a[::-1] <= b,
    "if_else_zero": lambda test, a: (min(a[0], 0), max(a[1], 0)) if test.any() else (0, 0),
}
