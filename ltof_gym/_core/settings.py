"""Checking single numbers that users pass as settings."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


def as_count(value: Any, name: str, least: int = 1, most: int = 10**9) -> int:
    """`value` as an integer between `least` and `most`."""
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or not least <= value <= most:
        raise ValueError(f"{name} must be an integer from {least} to {most:,}, not {value!r}.")
    return int(value)


def require_positive(**settings: Any) -> None:
    """Raise an error that names the first setting that is not a positive, finite number."""
    for name, value in settings.items():
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise ValueError(f"{name} must be positive, not {value!r}.")


def as_limit(seconds: Any, name: str) -> float:
    """A positive time limit, which is infinite for None."""
    if seconds is None or seconds == math.inf:
        return math.inf
    require_positive(**{name: seconds})
    return float(seconds)


def require_known(options: Iterable[str], *known: str) -> None:
    """Raise an error that names the first of `options` that is not among the `known`."""
    for name in options:
        if name not in known:
            raise ValueError(f"There is no option {name!r}. The options are {list(known)}.")
