"""1-opt and 2-opt local search: unit steps of one or two integers that lower the cost."""

import numpy as np

from ltof_gym._core.compiled import dot, kernel, lean_kernel
from ltof_gym.solvers.native.dual_simplex import PRIMAL_TOLERANCE

MAX_MOVES = 50


@lean_kernel
def _blocking_row(
    matrix: np.ndarray, slack: np.ndarray, first: int, sign: float, second: int, other: float
) -> int:
    """A row that two steps would push past its `slack` below or above, or -1."""
    for i in range(len(matrix)):
        if not slack[0, i] <= sign * matrix[i, first] + other * matrix[i, second] <= slack[1, i]:
            return i
    return -1


@kernel
def improve(
    matrix: np.ndarray,
    cost: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    integer: np.ndarray,
    x: np.ndarray,
) -> bool:
    """Take the best feasible step from `x`, in place, until none is left. Say if there was one.

    `matrix` is (m, n), and the bounds are on ``[x, matrix @ x]``.
    """
    n, slack = len(x), np.empty((2, len(matrix)))
    movable, signs = np.empty(2 * n, np.int64), np.empty(2 * n)
    for move in range(MAX_MOVES):
        for i in range(len(matrix)):
            level = dot(matrix[i], x)
            slack[0, i] = min(lower[n + i] - level, 0.0) - PRIMAL_TOLERANCE / MAX_MOVES
            slack[1, i] = max(upper[n + i] - level, 0.0) + PRIMAL_TOLERANCE / MAX_MOVES
        count = 0
        for j in range(n):
            for sign in (-1.0, 1.0):
                if integer[j] and lower[j] - 0.5 < x[j] + sign < upper[j] + 0.5:
                    movable[count], signs[count], count = j, sign, count + 1
        best, gain = (0, 0.0, 0, 0.0), 1e-7
        for step in range(count):
            first, sign = movable[step], signs[step]
            own = -sign * cost[first]
            if own <= 1e-7:
                continue
            row = _blocking_row(matrix, slack, first, sign, first, 0.0)
            if row < 0:
                if own > gain:
                    best, gain = (first, sign, first, 0.0), own
                continue
            for partner in range(count):
                second, other = movable[partner], signs[partner]
                total = own - other * cost[second]
                helps = total > gain and second != first and matrix[row, second] != 0.0
                if helps and _blocking_row(matrix, slack, first, sign, second, other) < 0:
                    best, gain = (first, sign, second, other), total
        if best[1] == 0.0:
            return move > 0
        x[best[0]] += best[1]
        x[best[2]] += best[3]
    return True
