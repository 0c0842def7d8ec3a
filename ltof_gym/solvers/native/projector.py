"""What the compiled projections onto a polyhedron share."""

from abc import ABC, abstractmethod

import numpy as np

from ltof_gym import ops


class Projector(ABC):
    """A compiled projection and its tables. The right sides are ``offset + params @ slope``."""

    offset: np.ndarray
    slope: np.ndarray

    @abstractmethod
    def tables(self) -> tuple[np.ndarray, ...]:
        """The four matrices that `kernel` reads."""

    @abstractmethod
    def kernel(self, *arguments: np.ndarray) -> None:
        """Takes rows, right sides for each or for all, the `tables`, and an array for the steps."""

    def sides(self, params: ops.Array) -> ops.Array:
        """The right sides: one row for each row of `params`, or one for all."""
        if params is None or not len(self.slope):
            return self.offset[None]
        return ops.like(self.offset, params) + params @ ops.like(self.slope, params)

    def project(self, x: np.ndarray, params: np.ndarray | None) -> np.ndarray:
        """Project C-ordered rows in place, and return their steps. A row with -1 is unchanged."""
        steps = np.empty(len(x), np.int64)
        self.kernel(x, *map(np.ascontiguousarray, (self.sides(params), *self.tables())), steps)
        return steps
