"""A feasible set in the two-sided form that matrix solvers read."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ltof_gym._core.specification import Specification
from ltof_gym.structure import LinearConstraints, QuadraticCost, as_dense, as_sparse


@dataclass(eq=False)
class Polyhedron(Specification):
    """``lower <= x <= upper``, integers where `integrality`, and the linear rows."""

    lower: np.ndarray
    upper: np.ndarray
    integrality: np.ndarray
    equalities: LinearConstraints
    inequalities: LinearConstraints

    @property
    def n_rows(self) -> int:
        """The number of equalities and inequalities."""
        return len(self.equalities) + len(self.inequalities)

    @cached_property
    def sparse_matrix(self) -> sparse.csr_array:
        """The equality rows above the inequality rows."""
        rows = [self.equalities.sparse_matrix, self.inequalities.sparse_matrix]
        return sparse.vstack(rows, format="csr")

    @cached_property
    def dense_matrix(self) -> np.ndarray:
        """`sparse_matrix` as an array."""
        return as_dense(self.sparse_matrix)

    @cached_property
    def varies(self) -> bool:
        """Whether any right-hand side depends on the parameters."""
        return bool(self.equalities.uncertain.any() or self.inequalities.uncertain.any())

    def row_bounds(self, params: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Both sides of the rows for one row of parameters; by default for zeros."""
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
            sparse.vstack([own.sparse_matrix, -identity[lower], identity[upper]], format="csr"),
            np.concatenate([own.offset, -self.lower[lower], self.upper[upper]]),
            np.pad(own.dense_slope(), ((0, self.n_faces - len(own)), (0, 0))),
        )

    def given_integers(self, cost: QuadraticCost) -> tuple[Polyhedron, QuadraticCost]:
        """The program of the continuous variables. Its last parameters are the integers."""
        whole, free, width = self.integrality, ~self.integrality, cost.slope.shape[1]

        def narrowed(rows: LinearConstraints) -> LinearConstraints:
            matrix = rows.sparse_matrix
            kept = np.diff(matrix[:, free].indptr) > 0
            slope = sparse.hstack([rows.sparse_slope(width), -matrix[:, whole]], format="csr")
            return LinearConstraints(matrix[kept][:, free], rows.offset[kept], slope[kept])

        rows, hessian = map(narrowed, (self.equalities, self.inequalities)), cost.sparse_hessian
        slope = sparse.hstack([as_sparse(cost.slope), hessian[:, whole]], format="csr")
        return (
            Polyhedron(self.lower[free], self.upper[free], whole[free], *rows),
            QuadraticCost(hessian[free][:, free], cost.offset[free], slope[free]),
        )

    def nearness(self, width: int) -> tuple[Polyhedron, QuadraticCost]:
        """The program of the point nearest to a target, by absolute changes if there are integers.

        Its parameters are the target, then this set's own `width` parameters. Its first
        variables are this set's.
        """
        n = len(self.lower)
        extra = n if self.integrality.any() else 0

        def widened(rows: LinearConstraints) -> LinearConstraints:
            return LinearConstraints(
                sparse.hstack([rows.sparse_matrix, as_sparse((len(rows), extra))], format="csr"),
                rows.offset,
                sparse.hstack([as_sparse((len(rows), n)), rows.sparse_slope(width)], format="csr"),
            )

        equalities, kept = widened(self.equalities), widened(self.inequalities)
        eye, target = (sparse.eye_array(n, k, format="csr") for k in (n, n + width))
        if not extra:
            region = replace(self, equalities=equalities, inequalities=kept)
            return region, QuadraticCost(eye, np.zeros(n), -target)
        # Further variables stand above the absolute changes.
        changes = sparse.block_array([[eye, -eye], [-eye, -eye]])
        region = Polyhedron(
            np.concatenate([self.lower, np.zeros(n)]),
            np.concatenate([self.upper, np.full(n, np.inf)]),
            np.concatenate([self.integrality, np.zeros(n, dtype=bool)]),
            equalities,
            LinearConstraints(
                sparse.vstack([kept.matrix, changes], format="csr"),
                np.concatenate([kept.offset, np.zeros(2 * n)]),
                sparse.vstack([kept.slope, target, -target], format="csr"),
            ),
        )
        constant = sparse.csr_array((2 * n, n + width))
        return region, QuadraticCost(None, np.repeat([0.0, 1.0], n), constant)
