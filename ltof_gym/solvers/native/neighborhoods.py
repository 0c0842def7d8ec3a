"""Fix-and-optimize: a large program is improved one small neighborhood at a time.

A neighborhood is a few integers and the continuous variables around them, such as one product
over two weeks. With all else held where it is, it fits a small tableau. The method is Helber and
Sahling's (2010), with neighborhoods read from the matrix rather than from the model's meaning.
"""

import heapq
from functools import cached_property

import numpy as np
from scipy import sparse

from ltof_gym._core.compiled import compiled, dot
from ltof_gym._core.specification import Specification
from ltof_gym.solvers.native.branching import FAILED, branch_and_bound
from ltof_gym.solvers.native.dual_simplex import empty_basis, load
from ltof_gym.solvers.native.parametric import Data, ParametricProgram
from ltof_gym.solvers.native.tableau import perturbation, pivot_work

MAX_SWEEPS = 4
#: A neighborhood holds at most this many variables for each integer that it aims at.
WIDTH = 8
#: Larger tableaus are left out.
MAX_ENTRIES = 100_000


class Neighborhoods(Specification):
    """Overlapping neighborhoods of `size` integers, each searched for `budget` pivots."""

    def __init__(self, program: ParametricProgram, size: int, budget: int, far: float) -> None:
        self.program, self.size, self.budget, self.far = program, size, budget, far

    @cached_property
    def _tables(self) -> tuple[np.ndarray, ...]:
        """Where each neighborhood's columns and rows start, and those columns and rows."""
        pattern, integer = self.program.pattern, self.program.integer
        by_column, covered = pattern.tocsc(), ~integer
        columns, rows = [np.zeros(0, int)], [np.zeros(0, int)]
        for seed in np.flatnonzero(integer).tolist():
            if not covered[seed]:
                near = _nearest(pattern, by_column, integer, seed, self.size)
                covered[near[integer[near]][: (self.size + 1) // 2]] = True
                touched = np.unique(by_column[:, near].indices)
                if len(near) * len(touched) <= MAX_ENTRIES:
                    columns.append(np.sort(near))
                    rows.append(touched)
        starts = (np.cumsum([len(part) for part in parts]) for parts in (columns, rows))
        return tuple(np.array(a, np.int64) for a in (*starts, *map(np.hstack, (columns, rows))))

    def improve(self, x: np.ndarray, data: Data) -> float:
        """Improve the scaled feasible point `x` in place, and return the work done."""
        n, program = len(x), self.program
        costs = data.costs + perturbation(data.lower[:n], data.upper[:n])
        numbers = (costs, data.lower, data.upper, data.entries, np.array(program.integer))
        return _sweep(x, *numbers, program.rows, self._tables, self.budget, float(self.far))


def _nearest(
    by_row: sparse.csr_array, by_column: sparse.csc_array, integer: np.ndarray, seed: int, size: int
) -> np.ndarray:
    """The columns nearest to `seed`, by Dijkstra's method, as far as `size` integers.

    A short row ties its variables closely, as a stock balance does; a long one, such as a shared
    capacity, barely. So a step through a row costs the cube of its length.
    """
    found: dict[int, None] = {}
    queue, visited, count = [(0, seed)], set(), 0
    while queue and len(found) < WIDTH * size:
        distance, column = heapq.heappop(queue)
        if column in found:
            continue
        if (count := count + integer[column]) > size:
            break
        found[column] = None
        for row in by_column.indices[slice(*by_column.indptr[column : column + 2])].tolist():
            if row not in visited:
                visited.add(row)
                others = by_row.indices[slice(*by_row.indptr[row : row + 2])].tolist()
                for other in others[: WIDTH * size]:
                    heapq.heappush(queue, (distance + len(others) ** 3, other))
    return np.array(list(found))


@compiled
def _sweep(
    x: np.ndarray, costs: np.ndarray, lower: np.ndarray, upper: np.ndarray, entries: np.ndarray,
    integer: np.ndarray, pattern: tuple, tables: tuple, budget: int, far: float,
) -> float:  # fmt: skip
    """Search each neighborhood in turn, and again wherever one of its rows has changed since."""
    (pointers, indices), (column_starts, row_starts, all_columns, all_rows) = pattern, tables
    count, places = len(column_starts) - 1, np.zeros(len(x), np.int64)
    changed_at, work = np.zeros(len(pointers) - 1, np.int64), 0.0
    for turn in range(MAX_SWEEPS * count):
        which = turn % count
        columns = all_columns[column_starts[which] : column_starts[which + 1]]
        rows = all_rows[row_starts[which] : row_starts[which + 1]]
        stale = False
        for row in rows:
            stale |= changed_at[row] > turn - count
        if not stale:
            continue
        m, n = len(rows), len(columns)
        matrix, order, whole = np.zeros((m, n)), np.empty(n + m, np.int64), np.empty(n, np.bool_)
        own, low, high = np.empty(n), np.empty(n + m), np.empty(n + m)
        start, point = np.empty(n), np.empty(n)
        for j, column in enumerate(columns):
            places[column], order[j], whole[j] = j + 1, j, integer[column]
            own[j], low[j], high[j] = costs[column], lower[column], upper[column]
            start[j] = np.rint(x[column]) if whole[j] else x[column]
        for i, row in enumerate(rows):
            rest = 0.0
            for k in range(pointers[row], pointers[row + 1]):
                if places[indices[k]]:
                    matrix[i, places[indices[k]] - 1] = entries[k]
                else:
                    rest += entries[k] * x[indices[k]]
            order[n + i] = n + i
            low[n + i], high[n + i] = lower[len(x) + row] - rest, upper[len(x) + row] - rest
        basis = empty_basis(m, n, far)
        load(basis, matrix, order, own)
        verdict, pivots, _ = branch_and_bound(
            basis, matrix, own, low, high, whole, start, budget, 0, point
        )
        work += (5 + pivots) * pivot_work(m, n)
        better = verdict != FAILED and dot(own, point) < dot(own, start) - 1e-6
        for j, column in enumerate(columns):
            places[column] = 0
            if better and abs(point[j] - x[column]) > 1e-12:
                x[column] = point[j]
                for i, row in enumerate(rows):
                    if matrix[i, j] != 0.0:
                        changed_at[row] = turn
    return work
