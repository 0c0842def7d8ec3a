"""Linear constraints and piecewise-linear costs, laid out on one tableau."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from estimators.feasibility.base import take
from estimators.feasibility.search.pieces import Pieces
from estimators.feasibility.search.rows import Rows
from ltof_gym.solvers.native.tableau import MAX_ENTRIES, Case, Found, Tableau

#: The data of one chunk of cases hold about this many values.
CHUNK_VALUES = 2**19


@dataclass(eq=False)
class Region:
    """Bounds, integrality, and rows that are at most, or equal to, their right sides."""

    lower: np.ndarray
    upper: np.ndarray
    integrality: np.ndarray
    inequalities: Rows
    equalities: Rows


class SearchProgram:
    """Minimizes ``linear @ x`` plus `pieces` over `region`, for many rows of parameters.

    Each of the pieces' rows adds one constraint, and one variable for each stretch between
    breakpoints: ``row @ x - sum(stretches) <= first breakpoint``.

    Parameters
    ----------
    region : Region
    pieces : sequence of Pieces
    sizes : ndarray
        The usual magnitude of each variable.
    linear, params : ndarray
        Typical arguments of `solve`, one row each.
    """

    def __init__(
        self,
        region: Region,
        pieces: Sequence[Pieces],
        sizes: np.ndarray,
        linear: np.ndarray,
        params: np.ndarray,
    ) -> None:
        self.lower, self.upper, self.pieces = region.lower, region.upper, list(pieces)
        self.rows = Rows.stack([region.equalities, region.inequalities, *(p.rows for p in pieces)])
        self.n_equalities = len(region.equalities)
        self.n_constraints = self.n_equalities + len(region.inequalities)
        counts = [count for part in pieces for count in [part.shape.shape[1]] * len(part.rows)]
        owners = self.n_constraints + np.repeat(np.arange(len(counts)), counts)
        self.stretches = -1.0 * (np.arange(len(self.rows))[:, None] == owners)
        self.first_slopes = np.concatenate(
            [np.zeros(self.n_constraints), *(part.slopes[:, 0] for part in pieces)]
        )
        self.steps = np.concatenate(
            [[], *((part.slopes[:, 1:] - part.slopes[:, :1]).ravel() for part in pieces)]
        )
        matrix = self.rows.matrices(params)[0]
        self.tableau = Tableau(
            np.hstack([matrix, self.stretches]),
            np.pad(region.integrality, (0, len(owners))),
            np.concatenate([sizes, np.abs(matrix * sizes).max(1, initial=1e-300)[owners]]),
            self._case(linear, params),
        )

    @staticmethod
    def fits(n_rows: int, n_variables: int, n_curves: int, n_stretches: int) -> bool:
        """Whether a dense tableau suits a program with `n_curves` piecewise-linear rows."""
        return (n_rows + n_curves) * (n_variables + n_curves * n_stretches) <= MAX_ENTRIES

    def solve(
        self, linear: np.ndarray, params: np.ndarray, guesses: np.ndarray | None, budget: int
    ) -> Found:
        """The best point found for each row of `linear` and `params`."""
        width = self.tableau.work_per_pivot if self.rows.variation.nnz else len(self.tableau.units)
        size = max(1, CHUNK_VALUES // width)
        if len(linear) > size:
            chunks = np.split(np.arange(len(linear)), range(size, len(linear), size))
            parts = [self.solve(linear[c], params[c], take(guesses, c), budget) for c in chunks]
            return Found(*map(np.concatenate, zip(*parts, strict=True)))
        x, *rest = self.tableau.solve(self._case(linear, params), guesses, budget)
        return Found(np.minimum(np.maximum(x[:, : len(self.lower)], self.lower), self.upper), *rest)

    def _case(self, linear: np.ndarray, params: np.ndarray) -> Case:
        n, sides = len(self.lower), self.rows.right_side(params)
        columns, row = n + len(self.steps), self.n_constraints
        matrices, matrix = None, self.rows.matrix
        if self.rows.variation.nnz:
            matrix = self.rows.matrices(params)
            stretches = np.broadcast_to(self.stretches, (len(params), *self.stretches.shape))
            matrices = np.concatenate([matrix, stretches], 2)
        costs = np.empty((len(linear), columns))
        costs[:, :n], costs[:, n:] = linear, self.steps
        prices = costs.copy() if self.pieces else None
        costs[:, :n] += self.first_slopes @ matrix
        shape = (len(sides), columns + len(self.rows))
        lower, upper = np.full(shape, -np.inf), np.empty(shape)
        lower[:, :n], lower[:, n:columns] = self.lower, 0.0
        lower[:, columns : columns + self.n_equalities] = sides[:, : self.n_equalities]
        upper[:, :n], upper[:, columns:] = self.upper, sides
        for part in self.pieces:
            points = part.breakpoints(sides[:, row : row + len(part.rows)])
            widths = np.diff(points, append=np.inf).reshape(len(sides), -1)
            upper[:, n : n + widths.shape[1]] = widths
            upper[:, columns + row : columns + row + len(part.rows)] = points[..., 0]
            n, row = n + widths.shape[1], row + len(part.rows)
        return Case(costs, lower, upper, matrices, prices)
