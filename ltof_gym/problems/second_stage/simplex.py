"""Many small linear programs in one compiled loop, by the dual simplex method."""

from typing import NamedTuple

import numpy as np

from ltof_gym._core.compiled import compiled, lean_kernel
from ltof_gym.solvers.native.dual_simplex import (
    OPTIMAL,
    Basis,
    empty_basis,
    load,
    optimize,
    read_solution,
)

#: Stands for an infinite bound, in units of a program's typical side.
FAR = 1e5
#: A row may be missed by this share of its terms.
ACCURACY = 1e-8
SCALING_PASSES = 20


class BlockPattern(NamedTuple):
    """Where a block-diagonal matrix has entries. Rows, columns and entries are sorted by block."""

    row: np.ndarray
    column: np.ndarray
    is_equality: np.ndarray
    #: The first row, column and entry of each block and of the end, of shape (blocks + 1, 3).
    starts: np.ndarray


@compiled
def geometric_scales(
    pattern: BlockPattern, entries: np.ndarray, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each case's factors for the rows and the `n` columns, by Curtis and Reid's criterion.

    By turns, the mean logarithm of the entries in each column and in each row is made 0.
    """
    m = len(pattern.is_equality)
    factors, steps, counts = np.zeros((len(entries), m + n)), np.empty(m + n), np.empty(m + n)
    logarithms = np.empty(entries.shape[1])
    for case in range(len(entries)):
        for k, entry in enumerate(entries[case]):
            logarithms[k] = np.log(abs(entry))
        for turn in range(2 * SCALING_PASSES + 1):
            for i in range(m + n):
                steps[i] = counts[i] = 0.0
            for k, entry in enumerate(entries[case]):
                row, column = pattern.row[k], m + pattern.column[k]
                if entry != 0.0:
                    i = row if turn % 2 else column
                    steps[i] += logarithms[k] + factors[case, row] + factors[case, column]
                    counts[i] += 1.0
            for i in range(m + n):
                factors[case, i] -= steps[i] / max(counts[i], 1.0)
        for i in range(m + n):
            factors[case, i] = np.exp(factors[case, i])
    return factors[:, :m], factors[:, m:]


@compiled
def solve_blocks(
    pattern: BlockPattern,
    run: int,
    entries: np.ndarray,
    costs: np.ndarray,
    sides: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Minimize ``costs @ y`` with ``matrix @ y <= sides`` (or ``==``) and ``lower <= y <= upper``.

    Each array has one row a case, or a single row for all cases. The matrix is equilibrated.
    Each `run` of cases starts from the slack basis, and goes on from one optimum to the next. A
    run longer than 1 needs a single matrix and a single row of costs.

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
        matrix, basis, order = np.zeros((m, n)), empty_basis(m, n, FAR), np.arange(n + m)
        low, high, cost, work = np.empty(n + m), np.empty(n + m), np.empty(n), np.empty(n)
        dearest, is_loaded = 1.0, False
        for case in range(cases):
            if case < len(entries):
                for k in range(first, last):
                    matrix[pattern.row[k] - top, pattern.column[k] - left] = entries[case, k]
            if case < len(costs):
                dearest = 1e-300
                for j in range(n):
                    dearest = max(dearest, abs(costs[case, left + j]))
                for j in range(n):
                    cost[j] = costs[case, left + j] / dearest
            if not is_loaded or case % run == 0:
                load(basis, matrix, order, cost)
            for j in range(n):
                low[j] = lower[min(case, len(lower) - 1), left + j]
                high[j] = upper[min(case, len(upper) - 1), left + j]
            for i in range(m):
                high[n + i] = sides[case, top + i]
                low[n + i] = high[n + i] if pattern.is_equality[top + i] else -np.inf
            is_loaded = _solve(basis, matrix, low, high, work)
            solved[case] &= is_loaded
            for j in range(n):
                y[case, left + j] = work[j]
                if basis.nonbasic[j] >= n:
                    row = top + basis.nonbasic[j] - n
                    multipliers[case, row] = -basis.reduced_costs[j] * dearest
    return y, multipliers, solved


@lean_kernel
def _solve(
    basis: Basis, matrix: np.ndarray, low: np.ndarray, high: np.ndarray, y: np.ndarray
) -> bool:
    """Pivot to the optimum, write it into `y`, and say whether it meets the rows."""
    (m, n), unit = matrix.shape, _typical_side(low, high)
    for k in range(n + m):
        low[k] *= 1 / unit
        high[k] *= 1 / unit
    for j in range(n):
        basis.values[j] = 0.0
    for i in range(m):
        basis.basic_values[i] = 0.0
    if optimize(basis, low, high, np.inf, y)[0] != OPTIMAL or not read_solution(
        basis, low, high, y
    ):
        return False
    for j in range(n):
        y[j] = min(max(y[j], low[j]), high[j])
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


@lean_kernel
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
