"""How named arrays lie side by side in a row."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ltof_gym._core.arrays import as_floats


@dataclass(eq=False)
class Layout:
    """Arrays of these shapes, each flattened in C order and joined."""

    shapes: dict[str, tuple[int, ...]]

    def names(self) -> list[str]:
        """One name for each column, such as ``cost``, ``order[2]`` or ``flow[0,1]``."""
        return [
            f"{name}[{','.join(map(str, index))}]" if shape else name
            for name, shape in self.shapes.items()
            for index in np.ndindex(*shape)
        ]

    def head(self, width: int) -> Layout:
        """The arrays that lie within the first `width` columns."""
        ends = np.cumsum([prod(shape) for shape in self.shapes.values()])
        return Layout(dict(list(self.shapes.items())[: np.count_nonzero(ends <= width)]))

    def positions(self) -> dict[str, np.ndarray]:
        """The columns of each array."""
        columns = np.arange(sum(map(prod, self.shapes.values())))
        return {name: part.ravel() for name, part in self.unpack(columns).items()}

    def unpack(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Each array in its shape, behind any leading axes of `rows`."""
        ends = np.cumsum([prod(shape) for shape in self.shapes.values()])
        parts = zip(self.shapes.items(), np.split(rows, ends[:-1], axis=-1), strict=True)
        return {name: part.reshape((*rows.shape[:-1], *shape)) for (name, shape), part in parts}

    def pack(self, arrays: Mapping[str, Any]) -> np.ndarray:
        """Rows from named arrays. One without a leading axis holds for every row."""
        if set(arrays) != set(self.shapes):
            raise ValueError(f"Expected the names {list(self.shapes)}, but got {list(arrays)}.")
        parts = []
        for name, shape in self.shapes.items():
            array = as_floats(arrays[name], name)
            if shape not in (array.shape, array.shape[1:]):
                raise ValueError(
                    f"{name} must have shape {shape}, with or without an axis of rows before it, "
                    f"but has shape {array.shape}."
                )
            parts.append(array.reshape(-1, prod(shape)))
        counts = {len(part) for part in parts} - {1}
        if len(counts) > 1:
            raise ValueError(f"The arrays have different numbers of rows: {sorted(counts)}.")
        rows = max(counts, default=1)
        return np.hstack([np.broadcast_to(part, (rows, part.shape[1])) for part in parts])
