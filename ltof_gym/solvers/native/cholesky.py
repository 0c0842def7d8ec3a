"""The Cholesky factor ``L`` of an active set, in the first `size` rows of a larger array."""

import numpy as np

from ltof_gym._core.compiled import lean_kernel


@lean_kernel
def solve_lower(factor: np.ndarray, size: int, b: np.ndarray) -> None:
    """Overwrite `b` with ``L⁻¹ b``."""
    for i in range(size):
        total = b[i]
        for j in range(i):
            total -= factor[i, j] * b[j]
        b[i] = total / factor[i, i]


@lean_kernel
def solve_upper(factor: np.ndarray, size: int, b: np.ndarray) -> None:
    """Overwrite `b` with ``L'⁻¹ b``."""
    for i in range(size - 1, -1, -1):
        value = b[i] = b[i] / factor[i, i]
        for j in range(i):
            b[j] -= factor[i, j] * value


@lean_kernel
def drop_active(factor: np.ndarray, active: np.ndarray, size: int, position: int) -> None:
    """Remove one active constraint, and make the factor triangular again."""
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
