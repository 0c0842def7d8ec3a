"""A feasible set in the two-sided form that matrix solvers read."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ltof_gym.structure import LinearConstraints, QuadraticCost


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

    @property
    def n_faces(self) -> int:
        """The number of inequalities and finite bounds."""
        return len(self.inequalities) + int(np.isfinite([self.lower, self.upper]).sum())

    def with_bounds(self) -> LinearConstraints:
        """The inequalities, then the finite lower and upper bounds as further rows."""
        own, identity = self.inequalities, sparse.eye_array(len(self.lower), format="csr")
        lower, upper = np.isfinite(self.lower), np.isfinite(self.upper)
        return LinearConstraints(
            np.vstack([own.matrix, -identity[lower].toarray(), identity[upper].toarray()]),
            np.concatenate([own.offset, -self.lower[lower], self.upper[upper]]),
            np.pad(own.dense_slope(), ((0, self.n_faces - len(own)), (0, 0))),
        )

    def nearness(self, width: int) -> tuple["Polyhedron", QuadraticCost]:
        """The program of the point nearest to a target, by absolute changes if there are integers.

        Its parameters are the target, then this set's own `width` parameters. Its first
        variables are this set's.
        """
        n = len(self.lower)
        extra = n if self.integrality.any() else 0

        def widened(rows: LinearConstraints) -> LinearConstraints:
            slope = sparse.csr_array((len(rows), width) if rows.slope is None else rows.slope)
            return LinearConstraints(
                np.pad(rows.matrix, ((0, 0), (0, extra))),
                rows.offset,
                sparse.hstack([sparse.csr_array((len(rows), n)), slope], format="csr"),
            )

        equalities, kept = widened(self.equalities), widened(self.inequalities)
        eye, target = np.eye(n), sparse.eye_array(n, n + width, format="csr")
        if not extra:
            region = replace(self, equalities=equalities, inequalities=kept)
            return region, QuadraticCost(eye, np.zeros(n), -target)
        # Further variables stand above the absolute changes.
        region = Polyhedron(
            np.concatenate([self.lower, np.zeros(n)]),
            np.concatenate([self.upper, np.full(n, np.inf)]),
            np.concatenate([self.integrality, np.zeros(n, dtype=bool)]),
            equalities,
            LinearConstraints(
                np.vstack([kept.matrix, np.block([[eye, -eye], [-eye, -eye]])]),
                np.concatenate([kept.offset, np.zeros(2 * n)]),
                sparse.vstack([kept.slope, target, -target], format="csr"),
            ),
        )
        constant = sparse.csr_array((2 * n, n + width))
        return region, QuadraticCost(None, np.repeat([0.0, 1.0], n), constant)
