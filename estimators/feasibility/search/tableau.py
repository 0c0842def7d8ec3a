"""A scaled mixed-integer linear program, ready for many rows of costs and bounds."""

from typing import NamedTuple

import numpy as np

from .branching import FAILED, PROVEN, search_rows
from .dual_simplex import Basis

#: Past this many entries, a sparse solver pivots faster than a dense tableau.
MAX_ENTRIES = 1_000_000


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
    example : (costs, lower, upper)
        One typical row. Its relaxed optimum is where every later row starts.
    """

    def __init__(
        self,
        matrix: np.ndarray,
        integer: np.ndarray,
        sizes: np.ndarray,
        example: tuple[np.ndarray, np.ndarray, np.ndarray],
    ) -> None:
        rows, n = matrix.shape
        self.sizes = np.where(integer, 1.0, sizes)
        lengths = np.abs(matrix * self.sizes).max(1, initial=0.0)
        lengths[lengths == 0] = 1.0
        self.units = np.concatenate([self.sizes, lengths])
        # Slightly unequal costs, leading towards a finite bound, keep the pivots from cycling.
        pull = np.select([example[1][0, :n] > -np.inf, example[2][0, :n] < np.inf], [1.0, -1.0])
        self.nudge = 1e-9 * pull * np.random.default_rng(0).uniform(1, 2, n)
        self.tableau = np.ascontiguousarray(matrix * self.sizes / lengths[:, None])
        self.basic, self.nonbasic = n + np.arange(rows), np.arange(n)
        self.integer = np.zeros(n, dtype=bool)
        found, basis = self._run(*example, None, 0)
        if found.proven[0]:
            self.tableau, self.basic, self.nonbasic = basis[:3]
        self.integer = integer.copy()
        # In tableau entries: a pivot also has a fixed cost.
        self.work_per_pivot = matrix.size + 2_000

    def solve(
        self,
        costs: np.ndarray,
        lower: np.ndarray,
        upper: np.ndarray,
        guesses: np.ndarray | None,
        budget: int,
    ) -> Found:
        """Search each row for about `budget` pivots, from `guesses` of the first variables."""
        return self._run(costs, lower, upper, guesses, budget)[0]

    def _run(
        self,
        costs: np.ndarray,
        lower: np.ndarray,
        upper: np.ndarray,
        guesses: np.ndarray | None,
        budget: int,
    ) -> tuple[Found, Basis]:
        rows, n = self.tableau.shape
        work = np.empty(rows), np.empty(n), np.empty(n)
        root = Basis(*map(_writable, (self.tableau, self.basic, self.nonbasic)), *work)
        basis = Basis(*map(np.empty_like, root[:3]), *work)
        scaled = costs * self.sizes
        scaled = scaled / (np.abs(scaled).max(1, keepdims=True) + 1e-300) + self.nudge
        x, report = np.empty((len(costs), n)), np.empty((len(costs), 2), np.int64)
        guesses = np.empty((len(costs), 0)) if guesses is None else guesses
        arguments = (scaled, lower / self.units, upper / self.units, self.integer, guesses)
        search_rows(root, basis, *map(_writable, arguments), budget, x, report)
        x[report[:, 0] == FAILED] = np.nan
        x = np.where(self.integer, np.rint(x) + 0.0, x * self.sizes)
        return Found(x, np.vecdot(costs, x), report[:, 0] == PROVEN, report[:, 1]), basis


def _writable(array: np.ndarray) -> np.ndarray:
    """`array` in the one layout that the search is compiled for."""
    return array if array.flags.carray else np.array(array, order="C")
