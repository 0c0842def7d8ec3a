"""Updating the Cholesky factor of an active set."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def drop_active(factor: np.ndarray, active: np.ndarray, size: int, position: int) -> None:
    """Remove one active constraint, and make the Cholesky factor triangular again."""
    for i in range(position, size - 1):
        active[i] = active[i + 1]
        for j in range(i + 2):
            factor[i, j] = factor[i + 1, j]
    for j in range(position, size - 1):
        length = np.hypot(factor[j, j], factor[j, j + 1])
        cos, sin = factor[j, j] / length, factor[j, j + 1] / length
        for i in range(j, size - 1):
            left, right = factor[i, j], factor[i, j + 1]
            factor[i, j], factor[i, j + 1] = cos * left + sin * right, cos * right - sin * left
