"""Exact projection of many rows onto one polytope, by Goldfarb and Idnani's dual method.

It minimizes ``|z|**2 / 2`` with ``normals @ z <= sides - matrix @ x``, for normals of shape
(n_faces, dimension), and moves ``x`` by ``basis @ z``. All rows share the constraints' Gram
matrix, so a row costs a few microseconds: less than the call into a solver would.
"""

import numpy as np

from ltof_gym._core.compiled import compiled, lean_kernel
from ltof_gym.solvers.native.cholesky import drop_active, solve_lower, solve_upper
from ltof_gym.solvers.native.projector import Projector
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.structure import row_lengths

#: The Gram matrix of this many inequalities and bounds takes 200 MB.
MAX_FACES = 5_000
#: A normal this close to the span of the active ones counts as dependent on them.
DEPENDENT = 1e-11
#: How far a point may lie beyond a face, in the metric of the projection.
TOLERANCE = 1e-10
#: Every face's excess is computed again once the largest one known has fallen to this share.
STALE = 0.8


class Faces(Projector):
    """The inequalities and bounds of a polytope, seen from within its equalities.

    Parameters
    ----------
    region : Polyhedron
    basis : ndarray of shape (n_variables, dimension)
        The directions that keep the equalities, orthonormal in the metric of the projection.
    """

    def __init__(self, region: Polyhedron, basis: np.ndarray) -> None:
        rows = region.with_bounds()
        normals = rows.dense_matrix @ basis
        # What is left of a row that the equalities fix is rounding noise.
        noise = 1e-12 * np.abs(rows.dense_matrix) @ row_lengths(basis)
        normals[np.abs(normals) < noise[:, None]] = 0.0
        lengths = row_lengths(normals)
        normals /= lengths[:, None]
        self.matrix, self.offset = rows.dense_matrix.T / lengths, rows.offset / lengths
        self.slope = rows.dense_slope().T / lengths
        self.gram, self.moves = normals @ normals.T, normals @ basis.T
        # No projection moves a row that the equalities fix, so that is for the caller to check.
        self.tolerance = np.where(normals.any(1), TOLERANCE, 1e300)
        self.rank = min(normals.shape)

    def tables(self) -> tuple[np.ndarray, ...]:
        return self.matrix, self.gram, self.moves, np.append(self.tolerance, self.rank)[None]

    def kernel(self, *arguments: np.ndarray) -> None:
        project_onto_faces(*arguments)


@lean_kernel
def _subtract_rows(
    out: np.ndarray, matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray, count: int
) -> None:
    """Subtract a weighted sum of `count` rows, four at a time to quarter the stores."""
    for i in range(0, count - 3, 4):
        a, b, c, d = matrix[rows[i]], matrix[rows[i + 1]], matrix[rows[i + 2]], matrix[rows[i + 3]]
        p, q, r, s = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        for j in range(len(out)):
            out[j] -= p * a[j] + q * b[j] + r * c[j] + s * d[j]
    for i in range(count - count % 4, count):
        a, p = matrix[rows[i]], weights[i]
        for j in range(len(out)):
            out[j] -= p * a[j]


@lean_kernel
def _project_row(
    start: np.ndarray, dual: np.ndarray, gram: np.ndarray, tolerance: np.ndarray,
    excess: np.ndarray, factor: np.ndarray, column: np.ndarray, weights: np.ndarray,
    active: np.ndarray,
) -> int:  # fmt: skip
    """Raise `dual` from zero until no face is exceeded. Returns the count of steps, or -1.

    The excess is ``start - dual @ gram``. The last five arguments are work space.
    """
    count, rank = len(excess), len(active) - 1
    limit = 20 + 10 * count
    size, entering, taken, noise, fresh = 0, -1, 0, 0.0, False
    while True:
        if entering < 0:
            worst = 0.0
            for i in range(count):
                if excess[i] > worst and excess[i] > tolerance[i] and dual[i] == 0.0:
                    worst, entering = excess[i], i
            if fresh and entering < 0:
                return taken
            if not fresh and entering >= 0:
                excess[entering] = start[entering]
                for i in range(size):
                    excess[entering] -= gram[entering, active[i]] * dual[active[i]]
            stale = entering < 0 or excess[entering] <= max(STALE * worst, tolerance[entering])
            if stale and not fresh:
                for i in range(count):
                    excess[i] = start[i]
                for i in range(size):
                    weights[i] = dual[active[i]]
                _subtract_rows(excess, gram, active, weights, size)
                entering, fresh = -1, True
                continue
            noise = max(noise, 1e-10 * (1 + worst))

        for i in range(size):
            column[i] = gram[entering, active[i]]
        solve_lower(factor, size, column)
        free = gram[entering, entering]
        for i in range(size):
            free -= column[i] ** 2
            weights[i] = column[i]
        solve_upper(factor, size, weights)
        step = excess[entering] / free if free > DEPENDENT and size < rank else np.inf
        leaving = -1
        for i in range(size):
            if weights[i] > 1e-13 and dual[active[i]] < step * weights[i]:
                step, leaving = dual[active[i]] / weights[i], i
        taken += 1
        if step == np.inf and excess[entering] < noise and taken <= limit:
            # The active constraints imply this one, and it is exceeded by rounding alone.
            start[entering] -= excess[entering]
            for i in range(count):
                start[i] -= dual[entering] * gram[entering, i]
            excess[entering], entering = 0.0, -1
            continue
        if step == np.inf or taken > limit:
            return -1

        active[size], weights[size] = entering, -1.0
        for i in range(size + 1):
            dual[active[i]] -= step * weights[i]
        excess[entering] -= step * free
        fresh = False
        if leaving >= 0:
            dual[active[leaving]] = 0.0
            drop_active(factor, active, size, leaving)
            size -= 1
        else:
            for j in range(size):
                factor[size, j] = column[j]
            factor[size, size] = np.sqrt(free)
            size, entering = size + 1, -1


@compiled
def project_onto_faces(
    x: np.ndarray, sides: np.ndarray, matrix: np.ndarray, gram: np.ndarray, moves: np.ndarray,
    settings: np.ndarray, steps: np.ndarray,
) -> None:  # fmt: skip
    """`Projector.kernel` for the tables of `Faces`."""
    (n, count), capacity = matrix.shape, int(settings[0, -1]) + 1
    start, excess, dual = np.empty(count), np.empty(count), np.empty(count)
    factor, active = np.empty((capacity, capacity)), np.empty(capacity, np.int64)
    column, weights = np.empty(capacity), np.empty(capacity)
    for row in range(len(x)):
        for i in range(count):
            start[i], excess[i], dual[i] = -sides[row % len(sides), i], 0.0, 0.0
        for j in range(n):
            value = x[row, j]
            for i in range(count):
                start[i] += value * matrix[j, i]
        steps[row] = _project_row(
            start, dual, gram, settings[0], excess, factor, column, weights, active
        )
        for i in range(count if steps[row] > 0 else 0):
            value = dual[i]
            if value != 0.0:
                for j in range(n):
                    x[row, j] -= value * moves[i, j]
