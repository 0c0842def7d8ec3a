"""The Cholesky factor ``L`` of an active set, in the first `size` rows of a larger array.

The solves take four rows at a time. Rows are short, so starting a loop costs more than running it.
"""

import numpy as np

from ltof_gym._core.compiled import lean_kernel


@lean_kernel
def solve_lower(factor: np.ndarray, size: int, b: np.ndarray) -> None:
    """Overwrite `b` with ``L⁻¹ b``."""
    for i in range(0, size - 3, 4):
        p, q, r, s = factor[i], factor[i + 1], factor[i + 2], factor[i + 3]
        w, x, y, z = b[i], b[i + 1], b[i + 2], b[i + 3]
        for j in range(i):
            w, x, y, z = w - p[j] * b[j], x - q[j] * b[j], y - r[j] * b[j], z - s[j] * b[j]
        b[i] = w = w / p[i]
        b[i + 1] = x = (x - q[i] * w) / q[i + 1]
        b[i + 2] = y = (y - r[i] * w - r[i + 1] * x) / r[i + 2]
        b[i + 3] = (z - s[i] * w - s[i + 1] * x - s[i + 2] * y) / s[i + 3]
    for i in range(size - size % 4, size):
        total = b[i]
        for j in range(i):
            total -= factor[i, j] * b[j]
        b[i] = total / factor[i, i]


@lean_kernel
def solve_upper(factor: np.ndarray, size: int, b: np.ndarray) -> None:
    """Overwrite `b` with ``L'⁻¹ b``."""
    for i in range(size - 4, -1, -4):
        p, q, r, s = factor[i], factor[i + 1], factor[i + 2], factor[i + 3]
        b[i + 3] = z = b[i + 3] / s[i + 3]
        b[i + 2] = y = (b[i + 2] - s[i + 2] * z) / r[i + 2]
        b[i + 1] = x = (b[i + 1] - s[i + 1] * z - r[i + 1] * y) / q[i + 1]
        b[i] = w = (b[i] - s[i] * z - r[i] * y - q[i] * x) / p[i]
        for j in range(i):
            b[j] -= p[j] * w + q[j] * x + r[j] * y + s[j] * z
    for i in range(size % 4 - 1, -1, -1):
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
        length = np.sqrt(factor[j, j] ** 2 + factor[j, j + 1] ** 2)
        cos, sin = factor[j, j] / length, factor[j, j + 1] / length
        for i in range(j, size - 1):
            left, right = factor[i, j], factor[i, j + 1]
            factor[i, j], factor[i, j + 1] = cos * left + sin * right, cos * right - sin * left
