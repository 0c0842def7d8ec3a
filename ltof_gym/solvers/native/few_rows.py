"""Projection onto many bounds and a few linear rows, by semismooth Newton steps on the dual.

For multipliers ``y`` of the k rows, the nearest point is ``clip(target - y @ matrix)``, with
`matrix` of shape (k, n). Each step solves a k by k system for the ``y`` at which that point
meets the rows. Clipping handles the bounds, however many are active, where an active-set method
takes a step for each of them.
"""

import numpy as np

from ltof_gym._core.compiled import compiled, kernel
from ltof_gym.solvers.native.projector import Projector
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.structure import row_lengths

MAX_EVALUATIONS = 150
#: How far a row of unit length may be missed, with variables counted in their scales.
TOLERANCE = 1e-10


class FewRows(Projector):
    """The bounds and rows of a polytope, with each variable counted in its `scale`."""

    def __init__(self, region: Polyhedron, scale: np.ndarray) -> None:
        parts, matrix = (region.equalities, region.inequalities), region.dense_matrix * scale
        lengths, width = row_lengths(matrix), max(part.dense_slope().shape[1] for part in parts)
        self.matrix, self.n_equalities = matrix / lengths[:, None], len(region.equalities)
        self.offset = np.concatenate([part.offset for part in parts]) / lengths
        self.slope = np.vstack([part.dense_slope(width) for part in parts]).T / lengths
        self.scale, self.bounds = scale, np.array([region.lower, region.upper]) / scale
        self.tolerance = TOLERANCE

    def tables(self) -> tuple[np.ndarray, ...]:
        settings = np.array([[self.n_equalities, self.tolerance]])
        return self.scale[None], self.bounds, self.matrix, settings

    def kernel(self, *arguments: np.ndarray) -> None:
        project_onto_few_rows(*arguments)


@kernel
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


@kernel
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


@compiled
def project_onto_few_rows(
    x: np.ndarray, sides: np.ndarray, scales: np.ndarray, bounds: np.ndarray, matrix: np.ndarray,
    settings: np.ndarray, steps: np.ndarray,
) -> None:  # fmt: skip
    """`Projector.kernel` for the tables of `FewRows`."""
    (count, n), scale = matrix.shape, scales[0]
    n_equalities, tolerance = settings[0, 0], settings[0, 1]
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
                        steps[row] = max(steps[row], np.int64(point[j] != target[j]))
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
