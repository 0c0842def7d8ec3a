"""The matrices of a problem, from which solvers and feasibility layers are chosen."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from ltof_gym import ops
from ltof_gym._core.specification import Specification

#: A linear row may be off by this share of its terms. In large units no float meets it better.
ROUNDING = 1e-13


@dataclass(eq=False)
class LinearConstraints(Specification):
    """Rows ``matrix @ x`` against the right-hand side ``offset + slope @ params``.

    Parameters
    ----------
    matrix : ndarray of shape (n_constraints, n_variables)
    offset : ndarray of shape (n_constraints,)
    slope : ndarray or sparse array of shape (n_constraints, n_parameters), optional
        `None` when no right-hand side depends on the parameters.
    """

    matrix: np.ndarray
    offset: np.ndarray
    slope: Any = None

    @classmethod
    def none(cls, n_variables: int) -> "LinearConstraints":
        """No rows."""
        return cls(np.zeros((0, n_variables)), np.zeros(0))

    def __len__(self) -> int:
        return len(self.offset)

    @cached_property
    def uncertain(self) -> np.ndarray:
        """Which rows depend on the parameters."""
        if self.slope is None:
            return np.zeros(len(self), dtype=bool)
        return np.asarray(abs(self.slope).sum(1)).ravel() > 0

    def certain(self) -> "LinearConstraints":
        """The rows that hold no parameter."""
        return LinearConstraints(self.matrix[~self.uncertain], self.offset[~self.uncertain])

    def rounding(self, x: np.ndarray) -> np.ndarray:
        """How much of each residual may be rounding error."""
        return ROUNDING * np.abs(x) @ np.abs(self.matrix).T

    def dense_slope(self, width: int = 0) -> np.ndarray:
        """How the right sides follow the parameters; zeros of `width` columns if none does."""
        if not self.uncertain.any():
            return np.zeros((len(self), width))
        return sparse.csr_array(self.slope, dtype=float).toarray()

    def null_space(self, scale: np.ndarray) -> np.ndarray:
        """An orthonormal basis of the directions that move no row, in units of `scale`."""
        if not len(self):
            return np.eye(len(scale))
        matrix = self.matrix * scale
        return linalg.null_space(matrix / row_lengths(matrix)[:, None], rcond=1e-10)

    def right_side(self, params: ops.Array) -> ops.Array:
        """The right-hand sides: one row for each row of `params`, or one for all."""
        offset = ops.like(self.offset[None], params)
        return offset if self.slope is None else offset + ops.matvec(self.slope, params)

    def residual(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """Left minus right side, of shape (rows, n_constraints)."""
        if not len(self):
            return x[:, :0]
        return ops.matvec(self.matrix, x) - ops.like(self.right_side(params), x)


@dataclass(eq=False)
class QuadraticCost(Specification):
    """The convex cost ``x' hessian x / 2 + (offset + slope @ params) · x``, to be minimized.

    It may differ from the problem's cost by a term that is free of ``x``.

    Parameters
    ----------
    hessian : ndarray of shape (n_variables, n_variables) or None
        `None` for a linear cost.
    offset : ndarray of shape (n_variables,)
    slope : ndarray or sparse array of shape (n_variables, n_parameters)
    """

    hessian: np.ndarray | None
    offset: np.ndarray
    slope: Any

    def linear_term(self, params: ops.Array) -> ops.Array:
        """The coefficient of ``x`` for each row of `params`."""
        return ops.like(self.offset, params) + ops.matvec(self.slope, params)

    def value(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The cost of each row."""
        cost = ops.dot(self.linear_term(params), x)
        return cost if self.hessian is None else cost + ops.quadratic(self.hessian, x) / 2


def row_lengths(matrix: np.ndarray) -> np.ndarray:
    """Each row's length, or 1 for a row of zeros."""
    lengths = np.linalg.norm(matrix, axis=1)
    return np.where(lengths > 0, lengths, 1.0)


def project_onto_simplex(x: ops.Array, total: float = 1.0) -> ops.Array:
    """The nearest point with non-negative entries that sum to `total`, row by row."""
    # Centring on the largest entry keeps the sum exact for inputs of any size.
    x = x - ops.amax(x)[..., None]
    return ops.relu(x - total * ops.water_level(x / total)[..., None])
