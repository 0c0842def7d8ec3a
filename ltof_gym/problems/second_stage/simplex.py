"""Many small linear programs in one compiled loop, by the dual simplex method."""

from typing import NamedTuple

import numpy as np

from ltof_gym._core.compiled import compiled, kernel
from ltof_gym.solvers.native.dual_simplex import OPTIMAL, Basis, optimize, read_solution

#: Stands for an infinite bound, in units of a program's typical side.
FAR = 1e5
#: A row may be missed by this share of its terms.
ACCURACY = 1e-8


class Pattern(NamedTuple):
    """Where a block-diagonal matrix has entries. Rows, columns and entries are sorted by block."""

    row: np.ndarray
    column: np.ndarray
    is_equality: np.ndarray
    #: The first row, column and entry of each block and of the end, of shape (blocks + 1, 3).
    starts: np.ndarray


@compiled
def solve_blocks(
    pattern: Pattern,
    entries: np.ndarray,
    costs: np.ndarray,
    sides: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Minimize ``costs @ y`` with ``matrix @ y <= sides`` (or ``==``) and ``lower <= y <= upper``.

    Each array has one row a case, or a single row for all cases. The matrix is equilibrated.

    Returns
    -------
    y : ndarray of shape (cases, columns)
    multipliers : ndarray of shape (cases, rows)
        How fast the cost falls as each side rises.
    solved : ndarray of bool, of shape (cases,)
    """
    cases = len(sides)
    y, multipliers = np.zeros((cases, costs.shape[1])), np.zeros(sides.shape)
    solved = np.ones(cases, np.bool_)
    for block in range(len(pattern.starts) - 1):
        (top, left, first), (bottom, right, last) = pattern.starts[block], pattern.starts[block + 1]
        m, n = bottom - top, right - left
        matrix, low, high, work = (
            np.zeros((m, n)),
            np.empty(n + m),
            np.empty(n + m),
            np.empty(n + m),
        )
        indices, values = (np.arange(m), np.arange(n)), (np.empty(m), np.empty(n), np.empty(n))
        basis = Basis(
            np.empty((m, n)), indices[0], indices[1], values[0], values[1], values[2], FAR
        )
        for case in range(cases):
            if case < len(entries):
                for k in range(first, last):
                    matrix[pattern.row[k] - top, pattern.column[k] - left] = entries[case, k]
            for j in range(n):
                low[j] = lower[case % len(lower), left + j]
                high[j] = upper[case % len(upper), left + j]
            for i in range(m):
                high[n + i] = sides[case, top + i]
                low[n + i] = high[n + i] if pattern.is_equality[top + i] else -np.inf
            cost, found = costs[case % len(costs), left:right], y[case, left:right]
            solved[case] = solved[case] and _solve(
                basis, matrix, cost, low, high, work, found, multipliers[case, top:bottom]
            )
    return y, multipliers, solved


@kernel
def _solve(
    basis: Basis, matrix: np.ndarray, cost: np.ndarray, low: np.ndarray, high: np.ndarray,
    work: np.ndarray, y: np.ndarray, multipliers: np.ndarray,
) -> bool:  # fmt: skip
    """One program from the slack basis, so that no answer depends on an earlier one."""
    m, n = matrix.shape
    unit, dearest = _typical_side(low, high), 1e-300
    for k in range(n + m):
        low[k] /= unit
        high[k] /= unit
    for j in range(n):
        dearest = max(dearest, abs(cost[j]))
    for j in range(n):
        basis.nonbasic[j], basis.values[j], basis.reduced_costs[j] = j, 0.0, cost[j] / dearest
    for i in range(m):
        basis.basic[i], basis.basic_values[i] = n + i, 0.0
        for j in range(n):
            basis.tableau[i, j] = matrix[i, j]
    if optimize(basis, low, high, np.inf, work)[0] != OPTIMAL:
        return False
    if not read_solution(basis, low, high, y):
        return False
    for j in range(n):
        y[j] = min(max(y[j], low[j]), high[j])
        if basis.nonbasic[j] >= n:
            multipliers[basis.nonbasic[j] - n] = -basis.reduced_costs[j] * dearest
    for i in range(m):
        activity, terms = 0.0, 1e-4
        for j in range(n):
            activity += matrix[i, j] * y[j]
            terms += abs(matrix[i, j] * y[j])
        if not low[n + i] - ACCURACY * terms <= activity <= high[n + i] + ACCURACY * terms:
            return False
    for j in range(n):
        y[j] *= unit
    return True


@kernel
def _typical_side(low: np.ndarray, high: np.ndarray) -> float:
    """The largest side that zero misses; failing that, the geometric mean of the others."""
    missed, logarithms, count = 0.0, 0.0, 0
    for k in range(len(low)):
        missed = max(missed, low[k], -high[k])
    if missed > 0:
        return missed
    for k in range(len(low)):
        for size in (-low[k], high[k]):
            if 0 < size < np.inf:
                logarithms, count = logarithms + np.log(size), count + 1
    return np.exp(logarithms / max(count, 1))
