"""Branch and bound on a dense tableau, from parameters to checked decisions in one call."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ltof_gym._core.compiled import compiled, lean_kernel
from ltof_gym._core.specification import Specification
from ltof_gym.solvers.diving import BASIC, Relaxation
from ltof_gym.solvers.native.branching import FAILED, PROVEN, branch_and_bound
from ltof_gym.solvers.native.dual_simplex import empty_basis, load
from ltof_gym.solvers.native.parametric import Found, ParametricProgram, evaluate, settle, split

#: A row with no feasible point yet may go this many pivots past its budget.
PATIENCE = 5_000


class Tableau(Specification):
    """Searches a small linear `ParametricProgram` for many rows of parameters.

    Parameters
    ----------
    program : ParametricProgram
    typical : ndarray of shape (n_parameters,)
        Unless the matrix varies, every row starts from the relaxed optimum for these.
    far : float
        What stands for an infinite bound.
    """

    def __init__(self, program: ParametricProgram, typical: np.ndarray, far: float) -> None:
        self.program, self.far, self.reoptimizes = program, far, not program.integer.all()
        data, (m, n) = program.at(typical), program.pattern.shape
        self.nudge = perturbation(data.lower[:n], data.upper[:n])
        self.start, self.order = np.empty((0, n)), np.arange(n + m)
        if not program.matrix_varies:
            relaxation = Relaxation(program, data._replace(costs=data.costs + self.nudge))
            is_basic = relaxation.statuses() == BASIC if relaxation.solve() else self.order >= n
            self.order = np.argsort(is_basic, kind="stable")
            self.start = _in_basis(program.matrix(data), self.order)

    @cached_property
    def _arguments(self) -> tuple[Any, ...]:
        """Fresh copies, since a loaded array may be read-only and need another compilation."""
        program = self.program
        own = (program.integer, program.sizes, self.nudge, self.start, self.order)
        settings = (float(self.far), program.n_constraints, program.tolerance, self.reoptimizes)
        return program.tables, program.rows, *(np.array(a, order="C") for a in own), *settings

    def solve(self, params: np.ndarray, guesses: np.ndarray, budget: int) -> Found:
        """Search each row for about `budget` pivots, from `guesses` of the first variables.

        `guesses` may have no columns.
        """
        rows = len(params)
        found = Found(np.empty((rows, len(self.nudge))), np.empty(rows, bool), np.empty(rows))
        _search_rows(_writable(params), _writable(guesses), budget, *self._arguments, *found)  # type: ignore[call-arg]
        return found

    def row_solver(self, budget: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """The points of `solve` for one writable row, with as little as possible around it."""
        arguments, n = (budget, *self._arguments), len(self.nudge)
        unread = np.empty(1, bool), np.empty(1)

        def solve(params: np.ndarray, guess: np.ndarray) -> np.ndarray:
            x = np.empty((1, n))
            _search_rows(params, guess, *arguments, x, *unread)  # type: ignore[arg-type, call-arg]
            return x

        return solve


def far_bound(sizes: np.ndarray, integer: np.ndarray) -> float:
    """A stand-in for infinity. Integers keep their own units, so their `sizes` may be large."""
    return float(max(1e4, 30 * sizes[integer].max(initial=0.0)))


def perturbation(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Slightly unequal costs, leading towards a finite bound, that keep pivots from cycling."""
    pull = np.select([lower > -np.inf, upper < np.inf], [1, -1])
    return 1e-9 * pull * np.random.default_rng(0).uniform(1, 2, len(lower))


@lean_kernel
def pivot_work(m: int, n: int) -> float:
    """The work of one pivot on `m` rows and `n` columns."""
    return (m * n + 2_000) / 1e4


def _writable(array: np.ndarray) -> np.ndarray:
    """`array` in the one layout that the search is compiled for."""
    return array if array.flags.carray else np.array(array, order="C")


def _in_basis(matrix: sparse.csr_array, order: np.ndarray) -> np.ndarray:
    """The tableau whose nonbasic and then basic variables are listed in `order`."""
    m, n = matrix.shape
    columns = sparse.hstack([matrix, -sparse.eye_array(m)], format="csc")[:, order]
    tableau = splu(columns[:, n:]).solve(-columns[:, :n].toarray()) if m else np.empty((0, n))
    # Pivots skip exact zeros.
    return np.ascontiguousarray(np.where(np.abs(tableau) < 1e-14, 0.0, tableau))


@compiled
def _search_rows(
    params: np.ndarray, guesses: np.ndarray, budget: int, tables: tuple, rows: tuple,
    integer: np.ndarray, sizes: np.ndarray, nudge: np.ndarray, start: np.ndarray,
    order: np.ndarray, far: float, n_constraints: int, tolerance: float, reoptimizes: bool,
    x: np.ndarray, proven: np.ndarray, work: np.ndarray,
) -> None:  # fmt: skip
    """Fill in the fields of `Found`. With no `start`, each row begins at its own matrix."""
    (pointers, columns), n, m = rows, len(integer), len(rows[0]) - 1
    values, matrix, basis = tables[1].copy(), np.zeros((m, n)), empty_basis(m, n, far)
    costs, lower, upper, entries = split(values, tables[0][0], n, m)
    floor, ceiling = np.empty(n + m), np.empty(n + m)
    for row in range(len(x)):
        evaluate(params[row], tables, n, values)
        for i in range(m if row == 0 or len(start) == 0 else 0):
            for k in range(pointers[i], pointers[i + 1]):
                matrix[i, columns[k]] = entries[k]
        for j in range(n):
            costs[j] += nudge[j]
        point = x[row]
        load(basis, start if len(start) else matrix, order, costs)
        verdict, pivots, moved = branch_and_bound(
            basis, matrix, costs, lower, upper, integer, guesses[row], budget, PATIENCE, point
        )
        if verdict != FAILED and moved and reoptimizes:
            for j in range(n + m):
                whole = j < n and integer[j]
                floor[j] = np.rint(point[j]) if whole else lower[j]
                ceiling[j] = floor[j] if whole else upper[j]
            branch_and_bound(
                basis, matrix, costs, floor, ceiling, integer, guesses[row], 0, 0, point
            )
        found = verdict != FAILED and settle(
            point, lower, upper, entries, rows, integer, n_constraints, tolerance
        )
        for j in range(n):
            point[j] = point[j] * sizes[j] if found else np.nan
        proven[row], work[row] = found and verdict == PROVEN, (2 + pivots) * pivot_work(m, n)
