"""Local search: unit steps of one or two integers that lower the cost and stay feasible."""

import numpy as np

from ltof_gym._core.compiled import dot, kernel
from ltof_gym.solvers.native.dual_simplex import PRIMAL_TOLERANCE

MAX_MOVES = 50


@kernel
def _blocking_row(
    matrix: np.ndarray, room: np.ndarray, first: int, sign: float, second: int, other: float
) -> int:
    """A row that two steps would push past its `room` below or above, or -1."""
    for i in range(len(matrix)):
        if not room[0, i] <= sign * matrix[i, first] + other * matrix[i, second] <= room[1, i]:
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
) -> None:
    """Take the best such step from the feasible point `x`, in place, until none is left."""
    n, room = len(x), np.empty((2, len(matrix)))
    for _ in range(MAX_MOVES):
        for i in range(len(matrix)):
            level = dot(matrix[i], x)
            room[0, i] = min(lower[n + i] - level, 0.0) - PRIMAL_TOLERANCE / MAX_MOVES
            room[1, i] = max(upper[n + i] - level, 0.0) + PRIMAL_TOLERANCE / MAX_MOVES
        steps = [
            (j, sign)
            for j in range(n)
            for sign in (-1.0, 1.0)
            if integer[j] and lower[j] - 0.5 < x[j] + sign < upper[j] + 0.5
        ]
        best, gain = (0, 0.0, 0, 0.0), 1e-7
        for first, sign in steps:
            own = -sign * cost[first]
            if own <= 1e-7:
                continue
            row = _blocking_row(matrix, room, first, sign, first, 0.0)
            if row < 0:
                if own > gain:
                    best, gain = (first, sign, first, 0.0), own
                continue
            for second, other in steps:
                total = own - other * cost[second]
                helps = total > gain and second != first and matrix[row, second] != 0.0
                if helps and _blocking_row(matrix, room, first, sign, second, other) < 0:
                    best, gain = (first, sign, second, other), total
        if best[1] == 0.0:
            return
        x[best[0]] += best[1]
        x[best[2]] += best[3]
