"""The matrices of a problem, from which solvers and feasibility layers are chosen.

A matrix may be given dense or sparse. Code reads it through a view that names the form it needs,
such as ``sparse_matrix``, so that only a method which is dense by nature pays for the zeros.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from ltof_gym import ops
from ltof_gym._core.specification import Specification

#: The most entries that a sparse matrix is expanded to: 400 MB.
MAX_DENSE_ENTRIES = 50_000_000
#: Rows of unit length count as dependent below this singular value.
RANK_TOLERANCE = 1e-10


@dataclass(eq=False)
class LinearConstraints(Specification):
    """Rows ``matrix @ x`` against the right-hand side ``offset + slope @ params``.

    Parameters
    ----------
    matrix : ndarray or sparse array of shape (n_constraints, n_variables)
    offset : ndarray of shape (n_constraints,)
    slope : ndarray or sparse array of shape (n_constraints, n_parameters), optional
        `None` when no right-hand side depends on the parameters.
    """

    matrix: Any
    offset: np.ndarray
    slope: Any = None

    @classmethod
    def none(cls, n_variables: int) -> LinearConstraints:
        """No rows."""
        return cls(np.zeros((0, n_variables)), np.zeros(0))

    def __len__(self) -> int:
        return len(self.offset)

    @cached_property
    def sparse_matrix(self) -> sparse.csr_array:
        """`matrix` in compressed rows."""
        return as_sparse(self.matrix)

    @cached_property
    def dense_matrix(self) -> np.ndarray:
        """`matrix` as an array; a `ValueError` if that would pass `MAX_DENSE_ENTRIES`."""
        return as_dense(self.matrix)

    @cached_property
    def _operator(self) -> Any:
        return as_operator(self.matrix)

    @cached_property
    def uncertain(self) -> np.ndarray:
        """Which rows depend on the parameters."""
        if self.slope is None:
            return np.zeros(len(self), dtype=bool)
        return np.asarray(abs(self.slope).sum(1)).ravel() > 0

    def certain(self) -> LinearConstraints:
        """The rows that hold no parameter."""
        kept = ~self.uncertain
        return LinearConstraints(self._operator[kept], self.offset[kept])

    def term_sizes(self, x: np.ndarray) -> np.ndarray:
        """``abs(matrix) @ abs(x)`` for each row of `x`."""
        return ops.matvec(abs(self._operator), np.abs(x))

    def sparse_slope(self, width: int) -> sparse.csr_array:
        """How the right sides follow `width` parameters, of which these rows read the first."""
        slope = as_sparse((len(self), width) if self.slope is None else self.slope).copy()
        slope.resize(len(self), width)
        return slope

    def dense_slope(self, width: int = 0) -> np.ndarray:
        """How the right sides follow the parameters; zeros of `width` columns if none does."""
        if not self.uncertain.any():
            return np.zeros((len(self), width))
        return as_dense(self.slope)

    def null_space(self, scale: np.ndarray) -> np.ndarray:
        """An orthonormal basis of the directions that move no row, in units of `scale`."""
        if not len(self):
            return np.eye(len(scale))
        matrix = self.dense_matrix * scale
        return linalg.null_space(matrix / row_lengths(matrix)[:, None], rcond=RANK_TOLERANCE)

    def right_side(self, params: ops.Array) -> ops.Array:
        """The right-hand sides: one row for each row of `params`, or one for all."""
        offset = ops.like(self.offset[None], params)
        return offset if self.slope is None else offset + ops.matvec(self.slope, params)

    def residual(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """Left minus right side, of shape (rows, n_constraints)."""
        if not len(self):
            return x[:, :0]
        return ops.matvec(self._operator, x) - ops.like(self.right_side(params), x)


@dataclass(eq=False)
class QuadraticCost(Specification):
    """The convex cost ``x' hessian x / 2 + (offset + slope @ params) · x``, to be minimized.

    It may differ from the problem's cost by a term that is free of ``x``.

    Parameters
    ----------
    hessian : ndarray or sparse array of shape (n_variables, n_variables), or None
        `None` for a linear cost.
    offset : ndarray of shape (n_variables,)
    slope : ndarray or sparse array of shape (n_variables, n_parameters)
    """

    hessian: Any
    offset: np.ndarray
    slope: Any

    @cached_property
    def sparse_hessian(self) -> sparse.csr_array:
        """`hessian` in compressed rows; without entries for a linear cost."""
        return as_sparse((len(self.offset),) * 2 if self.hessian is None else self.hessian)

    @cached_property
    def dense_hessian(self) -> np.ndarray:
        """`hessian` as an array; a `ValueError` if that would pass `MAX_DENSE_ENTRIES`."""
        return as_dense(self.sparse_hessian if self.hessian is None else self.hessian)

    @cached_property
    def _operator(self) -> Any:
        return as_operator(self.hessian)

    def gradient(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The gradient in ``x`` for each row."""
        linear = self.linear_term(params)
        return linear if self.hessian is None else linear + ops.matvec(self._operator, x)

    def linear_term(self, params: ops.Array) -> ops.Array:
        """The coefficient of ``x`` for each row of `params`."""
        return ops.like(self.offset, params) + ops.matvec(self.slope, params)

    def value(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The cost of each row."""
        cost = ops.dot(self.linear_term(params), x)
        return cost if self.hessian is None else cost + ops.quadratic(self._operator, x) / 2


def as_sparse(matrix: Any) -> sparse.csr_array:
    """A matrix, or zeros of a shape, in compressed rows of floats with no stored zero."""
    rows = sparse.csr_array(matrix, dtype=float)
    if not (rows.has_canonical_format and rows.data.all()):
        rows = rows.copy()
        rows.sum_duplicates()
        rows.eliminate_zeros()
    return rows


def fits_dense(n_rows: int, n_columns: int) -> bool:
    """Whether `as_dense` accepts a sparse matrix of this shape."""
    return n_rows * n_columns <= MAX_DENSE_ENTRIES


def as_dense(matrix: Any) -> np.ndarray:
    """A matrix as an array of floats."""
    if not sparse.issparse(matrix):
        return np.asarray(matrix, float)
    if not fits_dense(*matrix.shape):
        raise ValueError(
            f"This method needs a dense matrix of {matrix.shape[0]:,} by {matrix.shape[1]:,} "
            f"entries, and its limit is {MAX_DENSE_ENTRIES:,}. The default settings stay sparse."
        )
    return matrix.toarray().astype(float, copy=False)


def as_operator(matrix: Any) -> Any:
    """A matrix in the form that multiplies faster. BLAS is about 16 times as fast an entry."""
    size = matrix.shape[0] * matrix.shape[1]
    count = matrix.nnz if sparse.issparse(matrix) else np.count_nonzero(matrix)
    dense = size <= max(2**18, 16 * count) and fits_dense(*matrix.shape)
    return as_dense(matrix) if dense else as_sparse(matrix)


def row_lengths(matrix: Any) -> np.ndarray:
    """Each row's length, or 1 for a row of zeros."""
    lengths = np.sqrt((matrix * matrix).sum(1))
    return np.where(lengths > 0, lengths, 1.0)


def independent_rows(matrix: Any, tolerance: float = RANK_TOLERANCE) -> np.ndarray:
    """The indices of a largest independent set of rows, best conditioned first, by pivoted QR.

    Rows are taken as they are: divide by `row_lengths` first, unless length should count.
    """
    if not min(matrix.shape):
        return np.zeros(0, int)
    triangle, order = linalg.qr(as_dense(matrix).T, mode="r", pivoting=True)
    diagonal = np.abs(np.diag(triangle))
    return order[: np.count_nonzero(diagonal > tolerance * diagonal[0])]


def project_onto_simplex(x: ops.Array, total: float = 1.0) -> ops.Array:
    """The nearest point with non-negative entries that sum to `total`, row by row."""
    # Centring on the largest entry keeps the sum exact for inputs of any size.
    x = x - ops.amax(x)[..., None]
    return ops.relu(x - total * ops.water_level(x / total)[..., None])
