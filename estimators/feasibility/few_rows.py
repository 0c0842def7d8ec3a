"""Projection onto many bounds and a few linear rows, by Newton's method on the rows' dual.

Clipping handles the bounds, however many are active, where an active-set method takes a step
for each of them.
"""

import numpy as np
from numba import njit

from estimators.feasibility.closed_form import dense_slope, row_lengths
from ltof_gym.problems import Problem
from ltof_gym.structure import LinearConstraints

MAX_EVALUATIONS = 150
_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


class FewRows:
    """The bounds and rows of a polytope, with each variable counted in its `scale`."""

    def __init__(
        self,
        problem: Problem,
        equalities: LinearConstraints,
        inequalities: LinearConstraints,
        scale: np.ndarray,
    ) -> None:
        parts = (equalities, inequalities)
        matrix = np.vstack([part.matrix for part in parts]) * scale
        lengths, width = row_lengths(matrix), max(dense_slope(part).shape[1] for part in parts)
        self.matrix, self.n_equalities = matrix / lengths[:, None], len(equalities)
        self.offset = np.concatenate([part.offset for part in parts]) / lengths
        self.slope = np.vstack([dense_slope(part, width) for part in parts]).T / lengths
        self.scale, self.bounds = scale, np.array([problem.lower, problem.upper]) / scale
        self.tolerance = float(np.clip(problem.tolerance / 100 / lengths.max(), 1e-12, 1e-9))

    def project(self, x: np.ndarray, params: np.ndarray | None) -> np.ndarray:
        """Project rows in place. Returns each row's count of steps; a row with -1 is unchanged."""
        sides = self.offset + params @ self.slope if len(self.slope) else self.offset[None]
        steps = np.empty(len(x), np.int64)
        _project(
            x, self.scale, self.bounds, self.matrix, sides, self.n_equalities, self.tolerance, steps
        )
        return steps


@_kernel
def _dual(
    target: np.ndarray, bounds: np.ndarray, matrix: np.ndarray, sides: np.ndarray,
    multipliers: np.ndarray, point: np.ndarray, residual: np.ndarray,
) -> float:  # fmt: skip
    """The dual function. Writes the point that attains it, and that point's residual."""
    count, n = matrix.shape
    for j in range(n):
        point[j] = target[j]
    for i in range(count):
        for j in range(n):
            point[j] -= multipliers[i] * matrix[i, j]
    value = 0.0
    for j in range(n):
        point[j] = min(max(point[j], bounds[0, j]), bounds[1, j])
        value += point[j] * (point[j] / 2 - target[j])
    for i in range(count):
        total = -sides[i]
        for j in range(n):
            total += matrix[i, j] * point[j]
        residual[i] = total
        value += multipliers[i] * total
    return value


@_kernel
def _solve(system: np.ndarray, values: np.ndarray) -> None:
    """Gauss-Jordan elimination of a positive definite system, in place."""
    count = len(values)
    for i in range(count):
        for k in range(count):
            ratio = system[k, i] / system[i, i]
            if k != i and ratio != 0.0:
                for j in range(i, count):
                    system[k, j] -= ratio * system[i, j]
                values[k] -= ratio * values[i]
    for i in range(count):
        values[i] /= system[i, i]


@_kernel
def _project(
    x: np.ndarray, scale: np.ndarray, bounds: np.ndarray, matrix: np.ndarray, sides: np.ndarray,
    n_equalities: int, tolerance: float, steps: np.ndarray,
) -> None:  # fmt: skip
    count, n = matrix.shape
    target, point = np.empty(n), np.empty(n)
    multipliers, trial, residual = np.empty(count), np.empty(count), np.empty(count)
    direction, moving, system = np.empty(count), np.empty(count), np.empty((count, count))
    for row in range(len(x)):
        side = sides[min(row, len(sides) - 1)]
        for j in range(n):
            target[j] = x[row, j] / scale[j]
        for i in range(count):
            trial[i] = 0.0
        best, size, steps[row] = -np.inf, 1.0, -1
        for taken in range(MAX_EVALUATIONS):
            value = _dual(target, bounds, matrix, side, trial, point, residual)
            if value < best - 1e-13 * abs(best):
                size /= 4
            else:
                best, size, error = value, 1.0, 0.0
                for i in range(count):
                    multipliers[i] = trial[i]
                    moving[i] = i < n_equalities or trial[i] > 0.0 or residual[i] > 0.0
                    direction[i] = moving[i] * residual[i]
                    error = max(error, abs(direction[i]))
                if error <= tolerance:
                    steps[row] = taken
                    for j in range(n):
                        steps[row] = max(steps[row], point[j] != target[j])
                        x[row, j] = point[j] * scale[j]
                    break
                # The damping covers rows with no free variable, and fades as the error does.
                for i in range(count):
                    for k in range(count):
                        system[i, k] = (i == k) * (1e-10 + 3e-3 * min(error, 1.0))
                for j in range(n):
                    if bounds[0, j] < point[j] < bounds[1, j]:
                        for i in range(count):
                            for k in range(count):
                                system[i, k] += moving[i] * moving[k] * matrix[i, j] * matrix[k, j]
                _solve(system, direction)
            for i in range(count):
                trial[i] = multipliers[i] + size * direction[i]
                if i >= n_equalities:
                    trial[i] = max(trial[i], 0.0)
