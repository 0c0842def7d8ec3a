"""Sparse LU factors of a matrix of 2 x 2 blocks, eliminated in one fixed order.

The pattern is worked out once for a grid, so that a factorization is only arithmetic. A matrix is
an array of shape (blocks, 4): the diagonal blocks, then for each entry of the pattern the block
below the diagonal and the one that mirrors it above.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ltof_gym._core.compiled import lean_kernel


class Pattern(NamedTuple):
    """Column k has the entries ``first[k]:first[k + 1]``, which lie in the rows `row`."""

    first: np.ndarray
    row: np.ndarray
    updated: np.ndarray  #: the block that each step of the elimination changes


def indices(values: object) -> np.ndarray:
    """Unsigned, which spares compiled code the check for a negative index."""
    return np.ascontiguousarray(values, dtype=np.uint32)


def elimination_order(ends: np.ndarray, size: int) -> np.ndarray:
    """A minimum-degree order of the graph whose edges are `ends`."""
    links = sparse.coo_array((np.ones(len(ends)), ends.T), (size, size))
    matrix = (links + links.T + (2.0 * len(ends) + 1) * sparse.eye_array(size)).tocsc()
    return np.argsort(splu(matrix, "MMD_AT_PLUS_A", options={"SymmetricMode": True}).perm_c)


def analyze(ends: np.ndarray, size: int) -> tuple[Pattern, np.ndarray]:
    """The pattern with its fill, and the blocks (a, b) and (b, a) of each edge (a, b)."""
    below: list[set[int]] = [set() for _ in range(size)]
    for low, high in np.sort(ends, axis=1).tolist():
        below[low] |= {high} - {low}
    block = {(k, k): k for k in range(size)}
    columns = []
    for k in range(size):
        rows = sorted(below[k])
        columns.append(rows)
        if rows:
            below[rows[0]].update(rows[1:])
        for row in rows:
            block[row, k], block[k, row] = len(block), len(block) + 1
    pattern = Pattern(
        indices(np.cumsum([0, *map(len, columns)])),
        indices([row for rows in columns for row in rows]),
        indices([block[i, j] for rows in columns for i in rows for j in rows]),
    )
    return pattern, indices([block[e] for a, b in ends.tolist() for e in ((a, b), (b, a))])


@lean_kernel
def factor(pattern: Pattern, m: np.ndarray) -> None:
    """Overwrite `m` with unit-lower and upper factors, the diagonal blocks inverted."""
    first, size, step = pattern.first, len(pattern.first) - 1, 0
    for k in range(size):
        scale = 1 / (m[k, 0] * m[k, 3] - m[k, 1] * m[k, 2])
        d0, d1, d2, d3 = m[k, 3] * scale, -m[k, 1] * scale, -m[k, 2] * scale, m[k, 0] * scale
        m[k, 0], m[k, 1], m[k, 2], m[k, 3] = d0, d1, d2, d3
        for entry in range(first[k], first[k + 1]):
            e = size + 2 * entry
            l0, l1 = m[e, 0] * d0 + m[e, 1] * d2, m[e, 0] * d1 + m[e, 1] * d3
            l2, l3 = m[e, 2] * d0 + m[e, 3] * d2, m[e, 2] * d1 + m[e, 3] * d3
            m[e, 0], m[e, 1], m[e, 2], m[e, 3] = l0, l1, l2, l3
            for other in range(first[k], first[k + 1]):
                u, t = size + 2 * other + 1, pattern.updated[step]
                u0, u1, u2, u3 = m[u, 0], m[u, 1], m[u, 2], m[u, 3]
                m[t, 0] -= l0 * u0 + l1 * u2
                m[t, 1] -= l0 * u1 + l1 * u3
                m[t, 2] -= l2 * u0 + l3 * u2
                m[t, 3] -= l2 * u1 + l3 * u3
                step += 1


@lean_kernel
def solve(pattern: Pattern, m: np.ndarray, b: np.ndarray) -> None:
    """Overwrite `b`, of shape (2 size,), with the solution."""
    first, size = pattern.first, len(pattern.first) - 1
    for k in range(size):
        b0, b1 = b[2 * k], b[2 * k + 1]
        for entry in range(first[k], first[k + 1]):
            e, j = size + 2 * entry, 2 * pattern.row[entry]
            b[j] -= m[e, 0] * b0 + m[e, 1] * b1
            b[j + 1] -= m[e, 2] * b0 + m[e, 3] * b1
    for k in range(size - 1, -1, -1):
        b0, b1 = b[2 * k], b[2 * k + 1]
        for entry in range(first[k], first[k + 1]):
            u, j = size + 2 * entry + 1, 2 * pattern.row[entry]
            b0 -= m[u, 0] * b[j] + m[u, 1] * b[j + 1]
            b1 -= m[u, 2] * b[j] + m[u, 3] * b[j + 1]
        b[2 * k], b[2 * k + 1] = m[k, 0] * b0 + m[k, 1] * b1, m[k, 2] * b0 + m[k, 3] * b1


@lean_kernel
def solve_transposed(pattern: Pattern, m: np.ndarray, b: np.ndarray) -> None:
    """Overwrite each column of `b`, of shape (2 size, any), with the transposed solution."""
    first, size = pattern.first, len(pattern.first) - 1
    for k in range(size):
        d0, d1, d2, d3 = m[k, 0], m[k, 1], m[k, 2], m[k, 3]
        for c in range(b.shape[1]):
            b0, b1 = b[2 * k, c], b[2 * k + 1, c]
            b[2 * k, c], b[2 * k + 1, c] = d0 * b0 + d2 * b1, d1 * b0 + d3 * b1
        for entry in range(first[k], first[k + 1]):
            _subtract_transposed(m, size + 2 * entry + 1, b, 2 * k, 2 * pattern.row[entry])
    for k in range(size - 1, -1, -1):
        for entry in range(first[k], first[k + 1]):
            _subtract_transposed(m, size + 2 * entry, b, 2 * pattern.row[entry], 2 * k)


@lean_kernel
def _subtract_transposed(m: np.ndarray, e: int, b: np.ndarray, source: int, target: int) -> None:
    m0, m1, m2, m3 = m[e, 0], m[e, 1], m[e, 2], m[e, 3]
    for c in range(b.shape[1]):
        b0, b1 = b[source, c], b[source + 1, c]
        b[target, c] -= m0 * b0 + m2 * b1
        b[target + 1, c] -= m1 * b0 + m3 * b1
