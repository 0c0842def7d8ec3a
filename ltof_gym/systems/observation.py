"""The layout of an observation and of a scenario's future."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ltof_gym import ops
from ltof_gym._core.arrays import as_floats, as_rows, require_finite
from ltof_gym._core.settings import as_count
from ltof_gym.ops import Array

MAX_HORIZON = 10_000
#: Controllers cap an observation here, so that squares and the next state can't overflow.
LARGEST = 1e100


class ObservationLayout:
    """Joins and splits ``[x, d_0 .. d_{N-1}, s_0 .. s_{N-1}, memory]``.

    `d` holds the disturbances, and `s` the other signals: references, bounds and prices.
    Build one with `ControlSystem.layout`.

    Attributes
    ----------
    size : int
        The width of an observation.
    names : list of str
        A name for each column, such as ``"d1[+3]"``.
    preview_columns : ndarray of int, of shape (horizon, n_signals)
        Where each previewed value sits.
    memory_columns : slice
        Where the memory sits.
    """

    def __init__(
        self,
        horizon: int,
        state_names: Sequence[str],
        signal_names: Sequence[str],
        n_disturbances: int,
        memory_names: Sequence[str],
    ) -> None:
        self.horizon = as_count(horizon, "horizon", most=MAX_HORIZON)
        self.n_states, self.n_signals = len(state_names), len(signal_names)
        self.n_disturbances = n_disturbances
        groups = (signal_names[:n_disturbances], signal_names[n_disturbances:])
        ahead = [f"{name}[+{k}]" for group in groups for k in range(horizon) for name in group]
        self.names = [*state_names, *ahead, *memory_names]
        self.size = len(self.names)

    @property
    def memory_columns(self) -> slice:
        return slice(self.n_states + self.horizon * self.n_signals, self.size)

    @property
    def preview_columns(self) -> np.ndarray:
        return self.split(np.arange(self.size))[1]

    def split(self, rows: Array) -> tuple[Array, Array, Array]:
        """The state, the preview of shape (..., horizon, n_signals) and the memory."""
        shape, n_others = (*rows.shape[:-1], self.horizon), self.n_signals - self.n_disturbances
        middle, memory = self.n_states + self.horizon * self.n_disturbances, self.memory_columns
        preview = rows[..., self.n_states : middle].reshape(*shape, self.n_disturbances)
        if n_others:
            others = rows[..., middle : memory.start].reshape(*shape, n_others)
            preview = ops.concatenate([preview, others])
        return rows[..., : self.n_states], preview, rows[..., memory]

    def join(self, x: Array, preview: Array, memory: Array = None) -> Array:
        """The inverse of `split`. A plant without equipment limits needs no `memory`."""
        blocks = (preview[..., : self.n_disturbances], preview[..., self.n_disturbances :])
        flat = [block.reshape(*x.shape[:-1], self.horizon * block.shape[-1]) for block in blocks]
        return ops.concatenate([x, *flat] if memory is None else [x, *flat, memory])

    def rows(self, X: Any) -> np.ndarray:
        """`X` as finite float64 observations, or an error that spells out the layout."""
        if np.ndim(X) in (1, 2) and np.shape(X)[-1] != self.size:
            raise ValueError(
                f"X has {np.shape(X)[-1]} columns, but an observation at horizon {self.horizon} "
                f"has {self.size}: {self.n_states} states, {self.horizon} x {self.n_signals} "
                f"previewed signals and {self.size - self.memory_columns.start} of memory. "
                "Make the scenarios with the same system and horizon."
            )
        return as_rows(X, "X", self.size, self.names)

    def futures(
        self, X: np.ndarray, y: Any = None, n_previews: int = 2, chosen: Any = slice(None)
    ) -> np.ndarray:
        """The signals from each row's current step on, of shape (rows, steps, n_signals).

        They are read from `y`. Without it, `n_previews` previews are chained, each from the row
        that is `horizon` rows later: the true sequel where rows are one step apart. `chosen`
        indexes the rows to return.
        """
        if y is None or not self.n_signals:
            later = np.arange(len(X))[chosen, None] + self.horizon * np.arange(n_previews)
            chained = self.split(X)[1][later % len(X)]
            return chained.reshape(len(later), n_previews * self.horizon, self.n_signals)
        values = as_floats(y, "y")
        width = values[0].size if values.ndim > 1 and len(values) else 0
        if len(values) != len(X) or width % self.n_signals or width < self.horizon * self.n_signals:
            raise ValueError(
                f"y has shape {values.shape}, but needs {len(X)} rows, each holding the "
                f"{self.n_signals} signals over {self.horizon} or more steps, as from "
                "make_scenarios."
            )
        require_finite(values, "y")
        return values.reshape(len(X), -1, self.n_signals)[chosen]
