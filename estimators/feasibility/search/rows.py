"""Constraints that are linear in the decision, though their coefficients may be parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ltof_gym.structure import LinearConstraints

#: Reading coefficients from a formula takes one row for each pair of a variable and a parameter.
MAX_PROBED_VALUES = 200_000_000


@dataclass(eq=False)
class Rows(LinearConstraints):
    """Linear rows whose flattened matrix moves by ``variation @ params``."""

    variation: Any = None

    @classmethod
    def of(cls, rows: LinearConstraints, n_parameters: int) -> "Rows":
        """Rows with a fixed matrix. They ignore parameters past their own."""
        slope = sparse.csr_array((len(rows), 1) if rows.slope is None else rows.slope, copy=True)
        slope.resize(len(rows), n_parameters)
        variation = sparse.csr_array((rows.dense_matrix.size, n_parameters))
        return cls(rows.dense_matrix, rows.offset, slope, variation)

    @classmethod
    def stack(cls, parts: Sequence["Rows"]) -> "Rows":
        """Several sets of rows, one below the other."""
        matrix, offset, slope, variation = zip(
            *((part.matrix, part.offset, part.slope, part.variation) for part in parts), strict=True
        )
        slopes, variations = (sparse.vstack(a, format="csr") for a in (slope, variation))
        return cls(np.vstack(matrix), np.concatenate(offset), slopes, variations)

    @cached_property
    def uncertain(self) -> np.ndarray:
        """Which rows depend on the parameters."""
        moving = np.diff(self.variation.indptr).reshape(self.matrix.shape).any(1)
        return moving | (np.diff(self.slope.indptr) > 0)

    def select(self, kept: np.ndarray, width: int) -> "Rows":
        """The rows in a mask, with zeros for further variables up to `width`."""
        n = self.matrix.shape[1]
        entries = self.variation[np.repeat(kept, n)].tocoo()
        places = entries.row // n * width + entries.row % n
        shape = (int(kept.sum()) * width, entries.shape[1])
        variation = sparse.csr_array((entries.data, (places, entries.col)), shape)
        matrix = np.pad(self.matrix[kept], ((0, 0), (0, width - n)))
        return Rows(matrix, self.offset[kept], self.slope[kept], variation)

    def right_side(self, params: np.ndarray) -> np.ndarray:
        """The right-hand sides: one row for each row of `params`, or one for all."""
        return self.offset + (self.slope @ params.T).T if self.slope.nnz else self.offset[None]

    def matrices(self, params: np.ndarray) -> np.ndarray:
        """The matrix for each row of `params`."""
        return self.matrix + (self.variation @ params.T).T.reshape(len(params), *self.matrix.shape)

    def residual(self, x: np.ndarray, params: np.ndarray) -> np.ndarray:
        """Left minus right side, of shape (cases, rows)."""
        entries, n = self.variation.tocoo(), self.matrix.shape[1]
        places = (entries.row // n, np.arange(entries.nnz))
        weights = sparse.csr_array((entries.data, places), (len(self), entries.nnz))
        moved = weights @ (x[:, entries.row % n] * params[:, entries.col]).T
        return x @ self.matrix.T + moved.T - self.right_side(params)


def read_rows(
    linear: LinearConstraints,
    formula: Callable[[np.ndarray, np.ndarray], np.ndarray],
    sizes: np.ndarray,
    params: np.ndarray,
) -> Rows | None:
    """`linear` and the rows of `formula`, or `None` unless that is linear in each argument."""
    n, width = len(sizes), params.shape[1]
    known = Rows.of(linear, width)
    points = np.random.default_rng(0).normal(size=(len(params), n)) * sizes
    with np.errstate(all="ignore"):
        expected = formula(points, params)
        count = expected.shape[1]
        if not count:
            return known
        if (n + 1) * (width + 1) * (n + width + count) > MAX_PROBED_VALUES:
            return None
        steps = np.abs(params).max(0) + ~params.any(0)
        x = np.vstack([np.zeros(n), np.diag(sizes)])
        corners = np.vstack([np.zeros(width), np.diag(steps)])
        values = np.stack([formula(x, np.tile(row, (n + 1, 1))).T for row in corners])
    if not np.isfinite(values).all():
        return None
    noise = 1e-13 * np.abs(values).max((0, 2), keepdims=True)
    values[1:] -= values[0]
    values[..., 1:] -= values[..., :1]
    values[np.abs(values) < noise] = 0.0
    values[1:] /= steps[:, None, None]
    values[..., 1:] /= sizes
    slope, variation = -values[1:, :, 0].T, values[1:, :, 1:].reshape(width, -1).T
    rows = Rows(values[0, :, 1:], -values[0, :, 0], *map(sparse.csr_array, (slope, variation)))
    error = np.abs(rows.residual(points, params) - expected)
    return Rows.stack([known, rows]) if (error <= 1e4 * noise.ravel()).all() else None
