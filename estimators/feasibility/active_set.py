"""Exact projection of many rows onto one polytope, by Goldfarb and Idnani's dual method.

All rows share the constraints' Gram matrix, so a row costs a few microseconds: less than the
call into a solver would.
"""

import numpy as np
from numba import njit

from estimators.cholesky import drop_active

#: A normal this close to the span of the active ones counts as dependent on them.
DEPENDENT = 1e-11


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _solve_active(factor: np.ndarray, size: int, column: np.ndarray, weights: np.ndarray) -> float:
    """Solve ``L L' weights = column``, leaving ``L⁻¹ column`` in `column`; return its square."""
    square = 0.0
    for i in range(size):
        total = column[i]
        for j in range(i):
            total -= factor[i, j] * column[j]
        column[i] = weights[i] = total / factor[i, i]
        square += column[i] ** 2
    for i in range(size - 1, -1, -1):
        weight = weights[i] / factor[i, i]
        weights[i] = weight
        for j in range(i):
            weights[j] -= factor[i, j] * weight
    return square


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def project_rows(
    x: np.ndarray,
    excess: np.ndarray,
    gram: np.ndarray,
    moves: np.ndarray,
    tolerance: np.ndarray,
    rank: int,
    multipliers: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Move each row of `x` to the nearest point with no `excess`, in place.

    `excess` (rows, m) is how far each constraint is exceeded, and is updated too. One unit of
    multiplier ``i`` lowers it by ``gram[i]`` and lowers `x` by ``moves[i]``. `multipliers` must
    start at zero. `steps` receives each row's count of steps, or -1 if it failed.
    """
    count = excess.shape[1]
    limit = 20 + 10 * count
    factor = np.empty((rank + 1, rank + 1))
    column, weights = np.empty(rank + 1), np.empty(rank + 1)
    active = np.empty(rank + 1, np.int64)
    for row in range(len(x)):
        over, dual = excess[row], multipliers[row]
        size, entering, taken, noise = 0, -1, 0, 0.0
        while True:
            if entering < 0:
                worst = 0.0
                for i in range(count):
                    if over[i] > worst and over[i] > tolerance[i] and dual[i] == 0.0:
                        worst, entering = over[i], i
                if entering < 0:
                    break
                noise = max(noise, 1e-10 * (1 + worst))
            for i in range(size):
                column[i] = gram[entering, active[i]]
            free = gram[entering, entering] - _solve_active(factor, size, column, weights)
            step = over[entering] / free if free > DEPENDENT and size < rank else np.inf
            leaving = -1
            for i in range(size):
                if weights[i] > 1e-13 and dual[active[i]] < step * weights[i]:
                    step, leaving = dual[active[i]] / weights[i], i
            taken += 1
            if step == np.inf and over[entering] < noise and taken <= limit:
                # The active constraints imply this one, and it is exceeded by rounding alone.
                over[entering], entering = 0.0, -1
                continue
            if step == np.inf or taken > limit:
                taken = -1
                break
            for i in range(size + 1):
                index = active[i] if i < size else entering
                change = -step * weights[i] if i < size else step
                dual[index] += change
                for j in range(count):
                    over[j] -= change * gram[index, j]
            if leaving >= 0:
                dual[active[leaving]] = 0.0
                drop_active(factor, active, size, leaving)
                size -= 1
            else:
                for j in range(size):
                    factor[size, j] = column[j]
                factor[size, size] = np.sqrt(free)
                active[size], entering = entering, -1
                size += 1
        steps[row] = taken
        for i in range(count if taken > 0 else 0):
            if dual[i] != 0.0:
                for j in range(x.shape[1]):
                    x[row, j] -= dual[i] * moves[i, j]
