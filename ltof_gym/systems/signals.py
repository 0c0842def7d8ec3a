"""Vectors whose entries are fixed numbers or run-time signals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ltof_gym import ops
from ltof_gym._core.arrays import as_array, as_floats
from ltof_gym.ops import Array
from ltof_gym.systems._constants import HasConstants


class Scheduled(HasConstants):
    """A reference or bound: ``offset + selector @ signals``. Call it on one step's signals.

    Attributes
    ----------
    varies : ndarray of bool
        Which entries are signals.
    fixed : ndarray
        The fixed entries, with `unknown` for the others.
    """

    def __init__(
        self, entries: Sequence[Any], name: str, signal_names: Sequence[str], unknown: float
    ) -> None:
        chosen = [[isinstance(e, str) and e == signal for signal in signal_names] for e in entries]
        self.selector = np.array(chosen, dtype=np.float64)
        self.varies = self.selector.any(1)
        self.offset = as_floats([0.0 if isinstance(e, str) else e for e in entries], name)
        self.fixed = np.where(self.varies, unknown, self.offset)

    def entries(self, signal_names: Sequence[str]) -> list[Any]:
        """The numbers and names from which the vector is built."""
        rows = zip(self.offset.tolist(), self.selector, strict=True)
        return [signal_names[row.argmax()] if row.any() else number for number, row in rows]

    def __call__(self, signals: Array) -> Array:
        """The vector at these signals. Without a varying entry it has no leading axes."""
        offset = self.constant("offset", signals)
        if not self.varies.any():
            return offset
        return offset + ops.matvec(self.constant("selector", signals), signals)


def as_signal_ranges(ranges: Mapping[str, Any] | None, names: Sequence[str]) -> np.ndarray:
    """A row ``(low, high)`` for each signal; NaN where it is not given."""
    table = np.full((len(names), 2), np.nan)
    if ranges is not None and not isinstance(ranges, Mapping):
        raise ValueError(f"signal_ranges must be a dict of (low, high) by name: {list(names)}.")
    for name, pair in (ranges or {}).items():
        if name not in names:
            raise ValueError(f"signal_ranges names {name!r}, which is not one of {list(names)}.")
        table[names.index(name)] = np.sort(as_array(pair, f"signal_ranges[{name!r}]", (2,)))
    return table
