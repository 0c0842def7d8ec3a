"""What a solve returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

type Status = Literal["optimal", "local", "time_limit", "infeasible", "unbounded", "failed"]
SOLVED: tuple[Status, ...] = ("optimal", "local")

#: Maps one 1-D row of inputs to a decision and a status.
type RowSolver = Callable[[np.ndarray], tuple[np.ndarray, Status]]


@dataclass(frozen=True)
class BatchSolver:
    """A `RowSolver` that is faster on many rows at once. `solve` gives NaN for an unsolved one."""

    solve: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

    def __call__(self, row: np.ndarray) -> tuple[np.ndarray, Status]:
        x, status = self.solve(row[None])
        return x[0], status.item()


def keeping(columns: slice | np.ndarray, solver: RowSolver) -> RowSolver:
    """`solver`, with only these entries of its decisions."""

    def solve(params: np.ndarray) -> tuple[np.ndarray, Any]:
        x, status = (solver.solve if isinstance(solver, BatchSolver) else solver)(params)
        return x[..., columns], status

    return BatchSolver(solve) if isinstance(solver, BatchSolver) else solve


@dataclass(eq=False)
class Solution:
    """The result of solving each row.

    Attributes
    ----------
    x : ndarray of shape (rows, n_variables)
        The decisions; NaN where the row was not solved.
    objective : ndarray of shape (rows,)
        The objective in the problem's own sense; NaN where the row was not solved.
    status : ndarray of str, of shape (rows,)
        "optimal", "local" (the best local optimum found), "time_limit", "infeasible",
        "unbounded" or "failed".
    seconds : ndarray of shape (rows,)
        The solver's time, also for a row that was read from the cache. Rows that are solved
        together share their time equally.
    """

    x: np.ndarray
    objective: np.ndarray
    status: np.ndarray
    seconds: np.ndarray

    @property
    def solved(self) -> np.ndarray:
        """Which rows ended "optimal" or "local"."""
        return (self.status == SOLVED[0]) | (self.status == SOLVED[1])

    def require_solved(self, purpose: str) -> Solution:
        """Return self, or raise an error that names the unsolved rows."""
        unsolved = np.flatnonzero(~self.solved)
        if len(unsolved):
            status = self.status[unsolved[0]]
            hint = " Numbers of very different sizes, such as a big-M, are a common cause."
            raise ValueError(
                f"{purpose} needs every row solved, but {len(unsolved)} of {len(self.status)} "
                f"were not. The first is row {unsolved[0]}, with status "
                f"'{status}'.{hint if status == 'failed' else ''}"
            )
        return self
