"""A polyhedron and piecewise-linear costs, laid out on one tableau."""

from collections.abc import Sequence

import numpy as np

from ltof_gym.solvers.polyhedron import Polyhedron

from ..base import take
from .pieces import Pieces
from .tableau import MAX_ENTRIES, Found, Tableau

#: The bounds and costs of one chunk of rows hold about this many values.
CHUNK_VALUES = 2**19


class Program:
    """Minimizes ``linear @ x`` plus `pieces` over `region`, for many rows.

    Each of the pieces' rows adds one constraint, and one variable for each stretch between
    breakpoints: ``row @ x - sum(stretches) <= first breakpoint``.

    Parameters
    ----------
    region : Polyhedron
    pieces : sequence of Pieces
    sizes : ndarray
        The usual magnitude of each variable.
    example : (linear, params, inputs)
        Typical arguments of `solve`, one row each.
    """

    def __init__(
        self,
        region: Polyhedron,
        pieces: Sequence[Pieces],
        sizes: np.ndarray,
        example: tuple[np.ndarray, np.ndarray, np.ndarray],
    ) -> None:
        self.lower, self.upper, self.pieces = region.lower, region.upper, list(pieces)
        self.equalities, self.inequalities = region.equalities, region.inequalities
        self.varies = region.varies or bool(pieces)
        rows = np.vstack([region.matrix, *(part.rows.matrix for part in pieces)])
        counts = [count for part in pieces for count in [part.shape.shape[1]] * len(part.rows)]
        owner = len(region.matrix) + np.repeat(np.arange(len(counts)), counts).astype(int)
        stretches = np.zeros((len(rows), len(owner)))
        stretches[owner, np.arange(len(owner))] = -1.0
        self.first_slopes = sum((part.slopes[:, 0] @ part.rows.matrix for part in pieces), 0.0)
        self.steps = np.concatenate(
            [[], *((part.slopes[:, 1:] - part.slopes[:, :1]).ravel() for part in pieces)]
        )
        self.tableau = Tableau(
            np.hstack([rows, stretches]),
            np.pad(region.integrality, (0, len(owner))),
            np.concatenate([sizes, np.abs(rows * sizes).max(1, initial=1e-300)[owner]]),
            self._data(*example),
        )

    @staticmethod
    def fits(n_rows: int, n_variables: int, n_curves: int, n_stretches: int) -> bool:
        """Whether a dense tableau suits a program with `n_curves` piecewise-linear rows."""
        return (n_rows + n_curves) * (n_variables + n_curves * n_stretches) <= MAX_ENTRIES

    def solve(
        self,
        linear: np.ndarray,
        params: np.ndarray,
        inputs: np.ndarray,
        guesses: np.ndarray | None,
        budget: int,
    ) -> Found:
        """The best points for rows of costs, the region's `params` and the pieces' `inputs`."""
        size = max(1, CHUNK_VALUES // len(self.tableau.units))
        if len(linear) > size:
            chunks = (slice(start, start + size) for start in range(0, len(linear), size))
            parts = [
                self.solve(linear[c], params[c], inputs[c], take(guesses, c), budget)
                for c in chunks
            ]
            return Found(*map(np.concatenate, zip(*parts, strict=True)))
        x, *rest = self.tableau.solve(*self._data(linear, params, inputs), guesses, budget)
        x = np.minimum(np.maximum(x[:, : len(self.lower)], self.lower), self.upper)
        return Found(x, *rest)

    def _data(
        self, linear: np.ndarray, params: np.ndarray, inputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The tableau's costs, and its bounds: a single row of them if they never vary."""
        n, cases = len(self.lower), len(linear) if self.varies else 1
        columns = n + len(self.steps)
        costs = np.empty((len(linear), columns))
        costs[:, :n], costs[:, n:] = linear + self.first_slopes, self.steps
        split = columns + len(self.equalities)
        row = split + len(self.inequalities)
        shape = (cases, row + sum(len(part.rows) for part in self.pieces))
        lower, upper = np.full(shape, -np.inf), np.empty(shape)
        lower[:, :n], upper[:, :n], lower[:, n:columns] = self.lower, self.upper, 0.0
        lower[:, columns:split] = upper[:, columns:split] = self.equalities.right_side(
            params[:cases]
        )
        upper[:, split:row] = self.inequalities.right_side(params[:cases])
        for part in self.pieces:
            points = part.breakpoints(inputs)
            widths = np.diff(points, append=np.inf).reshape(cases, -1)
            upper[:, n : n + widths.shape[1]] = widths
            upper[:, row : row + len(part.rows)] = points[..., 0]
            n, row = n + widths.shape[1], row + len(part.rows)
        return costs, lower, upper
