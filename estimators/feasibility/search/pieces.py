"""Convex piecewise-linear costs, which let a linear program stand for more than a linear one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ltof_gym.structure import LinearConstraints

#: The probabilities between the quantiles that stand for an uncertain right side. They are finest
#: in the tails, where a dear violation puts the optimum.
LEVELS = np.array([0, 0.004, 0.015, 0.04, 0.1, 0.2, 0.34, 0.5, 0.66, 0.8, 0.9, 0.96, 0.99, 1])
#: Where a square is touched, in half ranges from the middle of the optima.
TANGENTS = np.concatenate([[-16, -4, -2], np.linspace(-1.2, 1.2, 13), [2, 4, 16]])
MAX_RESIDUALS = 20_000


@dataclass(eq=False)
class Pieces:
    """One convex function of each row of ``matrix @ x``.

    Its slope steps up through `slopes` (rows, k + 1) at k breakpoints, which lie at
    ``level + (base + growth * level) * shape`` for ``level = offset + slope @ inputs``.
    """

    rows: LinearConstraints
    slopes: np.ndarray
    shape: np.ndarray
    base: Any = 1.0
    growth: Any = 0.0
    least: Any = 0.0

    def breakpoints(self, inputs: np.ndarray) -> np.ndarray:
        """The breakpoints for each row of `inputs`, of shape (cases, rows, k)."""
        level = np.broadcast_to(self.rows.right_side(inputs), (len(inputs), len(self.rows)))
        return level[..., None] + self.spread(level)[..., None] * self.shape

    def spread(self, level: np.ndarray) -> np.ndarray:
        """How far apart the breakpoints lie around `level`."""
        return np.maximum(self.base + self.growth * level, self.least)


def expected_excess(
    rows: LinearConstraints,
    below: np.ndarray,
    above: np.ndarray,
    estimates: np.ndarray,
    params: np.ndarray,
) -> Pieces:
    """The expected price of missing uncertain right sides, given an estimate of the parameters.

    A unit short of a right side costs `below`, and a unit past it `above`. The distribution of
    each right side is that of the errors of `estimates`, whose spread may grow with its level.
    """
    level = rows.right_side(estimates[:MAX_RESIDUALS])
    errors = rows.right_side(params[:MAX_RESIDUALS]) - level
    centred, size = level - level.mean(0), np.abs(errors).mean(0)
    variance = np.square(centred).mean(0)
    moves = variance > 1e-12 * size**2
    growth = (centred * np.abs(errors)).mean(0) / np.where(moves, variance, np.inf)
    slopes = (below + above)[:, None] * LEVELS - below[:, None]
    base, least = size - growth * level.mean(0), size / 5 + 1e-300
    pieces = Pieces(rows, slopes, np.empty(0), base, growth, least)
    pieces.shape = np.quantile(errors / pieces.spread(level), (LEVELS[1:] + LEVELS[:-1]) / 2, 0).T
    return pieces


def tangents(hessian: np.ndarray, optima: np.ndarray, sizes: np.ndarray) -> Pieces:
    """``x' hessian x / 2`` as a sum of squares, each replaced by tangents around the `optima`."""
    if np.count_nonzero(hessian) == np.count_nonzero(np.diag(hessian)):
        factor = np.diag(np.sqrt(np.diag(hessian)))[np.diag(hessian) > 0]
    else:
        values, vectors = np.linalg.eigh(hessian * np.outer(sizes, sizes))
        kept = values > 1e-10 * values[-1]
        factor = (vectors[:, kept] * np.sqrt(values[kept])).T / sizes
    levels = optima @ factor.T
    low, high = levels.min(0), levels.max(0)
    half = np.maximum((high - low) / 2, np.abs(factor * sizes).max(1) / 100)
    points = (high + low)[:, None] / 2 + half[:, None] * TANGENTS
    rows = LinearConstraints(factor, np.zeros(len(factor)))
    return Pieces(rows, points, (points[:, 1:] + points[:, :-1]) / 2)


def distances(weights: np.ndarray) -> Pieces:
    """The weighted sum of ``|x - inputs|``."""
    n = len(weights)
    rows = LinearConstraints(np.eye(n), np.zeros(n), sparse.eye_array(n, format="csr"))
    return Pieces(rows, np.outer(weights, [-1.0, 1.0]), np.zeros((n, 1)))
