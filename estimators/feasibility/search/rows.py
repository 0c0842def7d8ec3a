"""Constraints that are linear in the decision, though their coefficients may be parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ltof_gym import ops
from ltof_gym.problems import Problem
from ltof_gym.problems.dependence import Formula
from ltof_gym.structure import LinearConstraints, as_sparse


@dataclass(eq=False)
class Rows(LinearConstraints):
    """Linear rows whose flattened matrix moves by ``variation @ params``."""

    variation: Any = None

    @classmethod
    def of(cls, rows: LinearConstraints, n_parameters: int) -> Rows:
        """Rows with a fixed matrix. They ignore parameters past their own."""
        matrix = rows.sparse_matrix
        variation = sparse.coo_array((matrix.shape[0] * matrix.shape[1], n_parameters))
        return cls(matrix, rows.offset, rows.sparse_slope(n_parameters), variation)

    @classmethod
    def stack(cls, parts: Sequence[Rows]) -> Rows:
        """Several sets of rows, one below the other."""
        return cls(
            sparse.vstack([part.sparse_matrix for part in parts], format="csr"),
            np.concatenate([part.offset for part in parts]),
            sparse.vstack([part.slope for part in parts], format="csr"),
            sparse.vstack([part.variation for part in parts], format="coo"),
        )

    def products(self) -> tuple[np.ndarray, ...]:
        """The row, variable, parameter and weight of each product of a variable and a parameter."""
        entries = self.variation.tocoo()
        return *np.divmod(entries.row, self.matrix.shape[1]), entries.col, entries.data

    def reading(self, count: int) -> np.ndarray:
        """Which rows read one of the first `count` parameters."""
        rows, _, parameters, _ = self.products()
        reads = np.diff(self.slope[:, :count].indptr) > 0
        reads[rows[parameters < count]] = True
        return reads

    def select(self, kept: np.ndarray, width: int) -> Rows:
        """The rows in a mask, with zeros for further variables up to `width`."""
        rows, columns, parameters, weights = (a[kept[self.products()[0]]] for a in self.products())
        places = (np.cumsum(kept) - 1)[rows] * width + columns
        shape = (int(kept.sum()) * width, self.slope.shape[1])
        variation = sparse.coo_array((weights, (places, parameters)), shape)
        matrix = self.sparse_matrix[kept]
        matrix.resize(matrix.shape[0], width)
        return Rows(matrix, self.offset[kept], self.slope[kept], variation)

    def residual(self, x: np.ndarray, params: np.ndarray) -> np.ndarray:
        """Left minus right side, of shape (cases, rows)."""
        rows, columns, parameters, weights = self.products()
        sums = sparse.csr_array((weights, (rows, np.arange(len(rows)))), (len(self), len(rows)))
        return super().residual(x, params) + ops.matvec(sums, x[:, columns] * params[:, parameters])


def all_rows(problem: Problem) -> list[Rows] | None:
    """The inequalities and the equalities, if all are linear in the decision."""
    parts = []
    for linear, formula, every in zip(
        (problem.linear_inequalities, problem.linear_equalities),
        (problem.inequalities, problem.equalities),
        problem.uncertain_constraints,
        strict=True,
    ):
        rows = Rows.of(linear, problem.n_parameters)
        if len(every) > len(linear):
            further = _bilinear_rows(formula, problem.n_variables, problem.n_parameters)
            if further is None:
                return None
            rows = Rows.stack([rows, further])
        parts.append(rows)
    return parts


def _bilinear_rows(formula: Formula, n: int, width: int) -> Rows | None:
    """The rows of `formula`, if its graph shows it to be linear in each of its two arguments."""
    import casadi

    x, params = casadi.SX.sym("x", n), casadi.SX.sym("params", width)
    try:
        result = ops.from_symbols(formula(ops.to_symbols(x), ops.to_symbols(params)))
    except Exception:  # Users' formulas fail on symbols in every way; check_problem says how.
        return None
    both = casadi.vertcat(x, params)
    slope, matrix = casadi.jacobian(result, params), casadi.jacobian(result, x)
    # Steps such as `floor` have no slope, so they would pass for constants.
    if not result.is_smooth() or casadi.depends_on(matrix, x) or casadi.depends_on(slope, params):
        return None
    moving = casadi.jacobian(casadi.vertcat(*matrix.nonzeros()), params)
    at_zero = casadi.Function("rows", [both], [result, slope, matrix, moving])(np.zeros(n + width))
    offset, slope, fixed, moving = (as_sparse(part.sparse()) for part in at_zero)
    (rows, columns), entries = map(np.array, matrix.sparsity().get_triplet()), moving.tocoo()
    places = (rows * n + columns).astype(np.int64)[entries.row]
    variation = sparse.coo_array((entries.data, (places, entries.col)), (fixed.shape[0] * n, width))
    return Rows(fixed, -offset.toarray().ravel(), -slope, variation)
