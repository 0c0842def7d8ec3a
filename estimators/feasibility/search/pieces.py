"""Convex piecewise-linear costs, which let a linear program stand for more than a linear one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from estimators.feasibility.search.rows import Rows
from ltof_gym import ops
from ltof_gym.structure import LinearConstraints, as_sparse

#: The probabilities between the quantiles that stand for an uncertain right side. They are finest
#: in the tails, where a dear violation puts the optimum.
LEVELS = np.array([0, 0.004, 0.015, 0.04, 0.1, 0.2, 0.34, 0.5, 0.66, 0.8, 0.9, 0.96, 0.99, 1])
#: Where a square is touched, in half ranges from the middle of the optima.
TANGENTS = np.concatenate([[-16, -4, -2], np.linspace(-1.2, 1.2, 13), [2, 4, 16]])
MAX_RESIDUALS = 10_000
#: The most variables that one block of a Hessian may couple.
MAX_BLOCK = 2_000


@dataclass(eq=False)
class Pieces:
    """One convex function of each row of ``matrix @ x``.

    Its slope steps up through `slopes` (rows, k + 1) at k breakpoints, which lie at
    ``level + (base + growth * level) * shape`` for the row's right side ``level``.
    """

    rows: Rows
    slopes: np.ndarray
    shape: np.ndarray
    base: Any = 1.0
    growth: Any = 0.0
    least: Any = 0.0

    def spread(self, level: np.ndarray) -> np.ndarray:
        """How far apart the breakpoints lie around `level`."""
        return np.maximum(self.base + self.growth * level, self.least)


def expected_excess(
    rows: Rows, prices: np.ndarray, optima: np.ndarray, estimates: np.ndarray, params: np.ndarray
) -> Pieces:
    """The expected price of missing uncertain rows, given an estimate of the parameters.

    `prices` are those of a unit below and above each right side. A row's error is distributed as
    that of `estimates` at decisions like the `optima`, with a spread that may grow with its level.
    """
    (below, above), estimates, params = prices, estimates[:MAX_RESIDUALS], params[:MAX_RESIDUALS]
    x = np.resize(optima, (len(params), optima.shape[1]))
    errors = rows.residual(x, estimates) - rows.residual(x, params)
    level = np.broadcast_to(rows.right_side(estimates), errors.shape)
    centred, size = level - level.mean(0), np.abs(errors).mean(0)
    variance = np.square(centred).mean(0)
    moves = variance > 1e-12 * (size**2 + level.mean(0) ** 2)
    growth = (centred * np.abs(errors)).mean(0) / np.where(moves, variance, np.inf)
    slopes = (below + above)[:, None] * LEVELS - below[:, None]
    base, least = size - growth * level.mean(0), size / 5 + 1e-300
    pieces = Pieces(rows, slopes, np.empty(0), base, growth, least)
    pieces.shape = np.quantile(errors / pieces.spread(level), (LEVELS[1:] + LEVELS[:-1]) / 2, 0).T
    return pieces


def square_root(hessian: sparse.csr_array, sizes: np.ndarray) -> sparse.csr_array | None:
    """A factor with ``hessian = factor' factor``, or `None` if a coupled block is too large."""
    blocks = connected_components(hessian)[1]
    counts, diagonal = np.bincount(blocks), hessian.diagonal()
    if counts.max() > MAX_BLOCK:
        return None
    parts = [as_sparse(sparse.diags_array(diagonal**0.5))[(counts[blocks] == 1) & (diagonal > 0)]]
    for block in np.flatnonzero(counts > 1):
        inside = np.flatnonzero(blocks == block)
        scaled = hessian[inside][:, inside].toarray() * np.outer(sizes[inside], sizes[inside])
        values, vectors = np.linalg.eigh(scaled)
        kept = values > 1e-10 * values[-1]
        factor = (vectors[:, kept] * np.sqrt(values[kept])).T / sizes[inside]
        parts.append(as_sparse(factor) @ sparse.eye_array(len(sizes), format="csr")[inside])
    return sparse.vstack(parts, format="csr")


def tangents(
    factor: sparse.csr_array, optima: np.ndarray, sizes: np.ndarray, n_parameters: int
) -> Pieces:
    """``|factor @ x|**2 / 2``, with each square replaced by tangents around the `optima`."""
    levels = ops.matvec(factor, optima)
    low, high = levels.min(0), levels.max(0)
    half = np.maximum((high - low) / 2, abs(factor * sizes).max(1).toarray() / 100)
    points = (high + low)[:, None] / 2 + half[:, None] * TANGENTS
    rows = Rows.of(LinearConstraints(factor, np.zeros(len(low))), n_parameters)
    return Pieces(rows, points, (points[:, 1:] + points[:, :-1]) / 2)


def distances(weights: np.ndarray, width: int) -> Pieces:
    """The weighted sum of ``|x - target|``, for rows of `width` that end with the target."""
    n = len(weights)
    target = sparse.eye_array(n, width, k=width - n)
    rows = LinearConstraints(sparse.eye_array(n), np.zeros(n), target)
    return Pieces(Rows.of(rows, width), np.outer(weights, [-1.0, 1.0]), np.zeros((n, 1)))
