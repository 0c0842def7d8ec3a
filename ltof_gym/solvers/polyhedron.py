"""A feasible set in the two-sided form that matrix solvers read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ltof_gym.structure import LinearConstraints


@dataclass(eq=False)
class Polyhedron:
    """``lower <= x <= upper``, integers where `integrality`, and the linear rows."""

    lower: np.ndarray
    upper: np.ndarray
    integrality: np.ndarray
    equalities: LinearConstraints
    inequalities: LinearConstraints

    @cached_property
    def matrix(self) -> np.ndarray:
        """The equality rows above the inequality rows."""
        return np.vstack([self.equalities.matrix, self.inequalities.matrix])

    @cached_property
    def varies(self) -> bool:
        """Whether any right-hand side depends on the parameters."""
        return bool(self.equalities.uncertain.any() or self.inequalities.uncertain.any())

    def row_bounds(self, params: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Both sides of `matrix` for one row of parameters; by default for zeros."""
        equal, at_most = (
            rows.offset if params is None else rows.right_side(params[None])[0]
            for rows in (self.equalities, self.inequalities)
        )
        absent = np.full(len(at_most), -np.inf)
        return np.concatenate([equal, absent]), np.concatenate([equal, at_most])

    def with_distances(self, width: int) -> "Polyhedron":
        """The set of ``[x, t]`` with ``t >= |x - target|``.

        Its parameters are the target, then this set's own `width` parameters.
        """
        from scipy import sparse

        n = len(self.lower)

        def widened(rows: LinearConstraints) -> LinearConstraints:
            slope = sparse.csr_array((len(rows), width) if rows.slope is None else rows.slope)
            return LinearConstraints(
                np.hstack([rows.matrix, np.zeros_like(rows.matrix)]),
                rows.offset,
                sparse.hstack([sparse.csr_array((len(rows), n)), slope], format="csr"),
            )

        kept, eye, target = widened(self.inequalities), np.eye(n), sparse.eye_array(n, n + width)
        return Polyhedron(
            np.concatenate([self.lower, np.zeros(n)]),
            np.concatenate([self.upper, np.full(n, np.inf)]),
            np.concatenate([self.integrality, np.zeros(n, dtype=bool)]),
            widened(self.equalities),
            LinearConstraints(
                np.vstack([kept.matrix, np.block([[eye, -eye], [-eye, -eye]])]),
                np.concatenate([kept.offset, np.zeros(2 * n)]),
                sparse.vstack([kept.slope, target, -target], format="csr"),
            ),
        )
