"""What a solve returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

Status: TypeAlias = Literal["optimal", "local", "time_limit", "infeasible", "unbounded", "failed"]
SOLVED: tuple[Status, ...] = ("optimal", "local")

#: Maps one 1-D row of inputs to a decision and a status.
RowSolver: TypeAlias = Callable[[np.ndarray], tuple[np.ndarray, Status]]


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
        The solver's time, also for a row that was read from the cache.
    """

    x: np.ndarray
    objective: np.ndarray
    status: np.ndarray
    seconds: np.ndarray

    @property
    def solved(self) -> np.ndarray:
        """Which rows ended "optimal" or "local"."""
        return np.isin(self.status, SOLVED)

    def require_solved(self, purpose: str) -> "Solution":
        """Return self, or raise an error that names the unsolved rows."""
        unsolved = np.flatnonzero(~self.solved)
        if len(unsolved):
            raise ValueError(
                f"{purpose} needs every row solved, but {len(unsolved)} of {len(self.status)} "
                f"were not. The first is row {unsolved[0]}, with status "
                f"'{self.status[unsolved[0]]}'."
            )
        return self
