"""A scaled mixed-integer linear program, ready for many rows of costs and bounds."""

from typing import NamedTuple

import numpy as np

from ltof_gym.solvers.external.sparse import cost_unit
from ltof_gym.solvers.native.branching import FAILED, PROVEN, search_rows
from ltof_gym.solvers.native.dual_simplex import Basis

#: 80 MB. Past this, copying the tableau for each row costs as much as a sparse solver would.
MAX_ENTRIES = 10_000_000
#: Beside larger costs, rounding in the tableau would exceed its tolerances.
MAX_COST = 1e4


class Case(NamedTuple):
    """Rows of costs; bounds on ``[x, matrix @ x]``, for each or for all; and any own matrices."""

    costs: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    matrices: np.ndarray | None = None
    #: The costs as the model gave them, where `costs` has had penalties added to them.
    prices: np.ndarray | None = None


class Found(NamedTuple):
    """For each row: the best point and its cost (or NaN), whether it is optimal, and pivots."""

    x: np.ndarray
    cost: np.ndarray
    proven: np.ndarray
    pivots: np.ndarray


class Tableau:
    """Minimizes ``cost @ x`` between bounds on ``[x, matrix @ x]``.

    Parameters
    ----------
    matrix : ndarray of shape (n_rows, n_columns)
    integer : ndarray of bool
    sizes : ndarray
        The usual magnitude of each variable.
    example : Case
        One typical row. Unless the matrix varies, every later row starts at its relaxed optimum.
    """

    def __init__(
        self, matrix: np.ndarray, integer: np.ndarray, sizes: np.ndarray, example: Case
    ) -> None:
        rows, n = matrix.shape
        self.sizes = np.where(integer, 1.0, sizes)
        # Integers keep their own units, so they may be far from 1.
        self.far = float(max(1e4, 30 * (sizes / self.sizes).max()))
        lengths = np.abs(matrix * self.sizes).max(1, initial=0.0)
        self.units = np.concatenate([self.sizes, np.where(lengths > 0, lengths, 1.0)])
        # Slightly unequal costs, leading towards a finite bound, keep the pivots from cycling.
        pull = np.select([example.lower[0, :n] > -np.inf, example.upper[0, :n] < np.inf], [1, -1])
        self.nudge = 1e-9 * pull * np.random.default_rng(0).uniform(1, 2, n)
        # In tableau entries: a pivot also has a fixed cost.
        self.work_per_pivot = matrix.size + 2_000
        self.matrix = self.tableau = self._scaled(matrix)
        self.integer = np.zeros(n, dtype=bool)
        self.basic, self.nonbasic = n + np.arange(rows), np.arange(n)
        if example.matrices is None:
            found, basis = self._run(example, None, 0)
            if found.proven[0]:
                self.tableau, self.basic, self.nonbasic = basis[:3]
        self.integer = integer.copy()

    def solve(self, case: Case, guesses: np.ndarray | None, budget: int) -> Found:
        """Search each row for about `budget` pivots, from `guesses` of the first variables."""
        return self._run(case, guesses, budget)[0]

    def _scaled(self, matrix: np.ndarray) -> np.ndarray:
        return matrix * (self.sizes / self.units[len(self.sizes) :, None])

    def _run(self, case: Case, guesses: np.ndarray | None, budget: int) -> tuple[Found, Basis]:
        (rows, n), cases = self.tableau.shape, len(case.costs)
        places = np.empty(rows, np.int64), np.empty(n, np.int64)
        basis = Basis(
            np.empty((rows, n)), *places, np.empty(rows), np.empty(n), np.empty(n), self.far
        )
        costs = case.costs * self.sizes
        prices = costs if case.prices is None else np.hstack([case.prices * self.sizes, costs])
        costs = costs / cost_unit(prices, MAX_COST)[:, None] + self.nudge
        own = None if case.matrices is None else self._scaled(case.matrices)
        arguments = (
            *((self.matrix[None], self.tableau[None]) if own is None else (own, own)),
            self.basic,
            self.nonbasic,
            costs,
            case.lower / self.units,
            case.upper / self.units,
            self.integer,
            np.empty((cases, 0)) if guesses is None else guesses,
        )
        x, report = np.empty((cases, n)), np.empty((cases, 2), np.int64)
        search_rows(*map(_writable, arguments), budget, basis, x, report)  # type: ignore[call-arg, arg-type]
        x[report[:, 0] == FAILED] = np.nan
        x = np.where(self.integer, np.rint(x) + 0.0, x * self.sizes)
        return Found(x, np.vecdot(case.costs, x), report[:, 0] == PROVEN, report[:, 1]), basis


def _writable(array: np.ndarray) -> np.ndarray:
    """`array` in the one layout that the search is compiled for."""
    return array if array.flags.carray else np.array(array, order="C")
