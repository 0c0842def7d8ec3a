"""A whole model on a tape, and the matrices that can be read from it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ltof_gym.problems.cvxpy_model.tape import Form, Tape, reads, scaled, selection, without
from ltof_gym.structure import LinearConstraints, QuadraticCost

#: The most entries in a dense constraint matrix or Hessian: 400 MB.
MAX_MATRIX_ENTRIES = 50_000_000
ROUNDING = 1e-9


@dataclass(eq=False)
class Model:
    """Minimize the one row of `cost`, with ``inequalities <= 0`` and ``equalities = 0``."""

    tape: Tape
    cost: Form
    inequalities: Form
    equalities: Form
    lower: np.ndarray
    upper: np.ndarray
    integrality: np.ndarray

    def compacted(self) -> "Model":
        """The same model on the shortest tape."""
        stacked = self.tape.stack([self.cost, self.inequalities, self.equalities])
        tape, rows = self.tape.compacted(stacked)
        end = 1 + self.inequalities.shape[0]
        return replace(
            self, tape=tape, cost=rows[:1], inequalities=rows[1:end], equalities=rows[end:]
        )

    def simplified(self) -> "Model":
        """The same model with as many constraints as possible as bounds and linear rows."""
        model = self.compacted()
        tape, rows = model.tape, _split_maxima(model.tape, model.inequalities)
        constant = _constants(rows)
        unknowns = reads(rows, ~tape.mask(0))
        single = (unknowns == 1) & (reads(rows, tape.mask(tape.variables)) == 1)
        entries = rows[single][:, tape.variables]
        limit = -constant[single] / entries.data
        lower, upper = self.lower.copy(), self.upper.copy()
        np.maximum.at(lower, entries.indices, np.where(entries.data < 0, limit, -np.inf))
        np.minimum.at(upper, entries.indices, np.where(entries.data > 0, limit, np.inf))
        lower = np.where(self.integrality, np.ceil(lower - ROUNDING), lower) + 0.0
        upper = np.where(self.integrality, np.floor(upper + ROUNDING), upper) + 0.0
        # Bounds that meet may cross by a rounding error.
        upper = np.where(np.isclose(lower, upper, 1e-14, 0), lower, upper)
        idle = (constant == -np.inf) | ((unknowns == 0) & (constant <= ROUNDING))
        equal = model.equalities
        binding = (reads(equal, ~tape.mask(0)) > 0) | (np.abs(_constants(equal)) > ROUNDING)
        kept = {"inequalities": rows[~single & ~idle], "equalities": equal[binding]}
        return replace(model, lower=lower, upper=upper, **kept).compacted()

    def is_linear(self, rows: Form) -> np.ndarray:
        """Which rows are linear in ``x`` and the parameters."""
        tape = self.tape
        nonlinear = reads(rows, tape.mask(slice(tape.parameters.stop, None))) > 0
        return ~nonlinear & (reads(rows, tape.mask(tape.variables)) > 0)

    def linear_part(self, rows: Form) -> LinearConstraints:
        """The linear ones of `rows`, as matrices."""
        rows = rows[self.is_linear(rows)]
        require_size(rows.shape[0], self.tape.n_variables)
        slope = -rows[:, self.tape.parameters]
        matrix = rows[:, self.tape.variables].toarray()
        return LinearConstraints(matrix, 0.0 - _constants(rows), slope if slope.nnz else None)

    def quadratic_cost(self) -> QuadraticCost | None:
        """The cost as matrices, if it is convex quadratic with a linear term affine in `params`."""
        tape, cost = self.tape.compacted(self.cost)
        inputs, x = slice(0, tape.parameters.stop), tape.variables
        varies, weights = tape.depending_on(x), cost.toarray()[0]
        # The cost is ``inputs' pairs inputs``, apart from terms that are free of x.
        pairs = selection([0], inputs.stop).T @ cost[:, inputs]
        for node in tape.nodes:
            results = varies[node.columns]
            if not results.any():
                continue
            factors = node.arguments_of(results)
            nested = any(factor[:, inputs.stop :].nnz for factor in factors)
            if node.operation not in ("product", "square") or nested:
                return None
            left = scaled(factors[0][:, inputs], weights[node.columns][results])
            pairs = pairs + _gram(left, factors[-1][:, inputs])
        rows = Form(pairs + pairs.T)[x]
        hessian = None
        if rows[:, x].count_nonzero():
            if tape.n_variables**2 > MAX_MATRIX_ENTRIES:
                return None
            hessian = rows[:, x].toarray()
            if not _is_semidefinite(hessian):
                return None
        return QuadraticCost(hessian, _constants(rows), rows[:, tape.parameters])


def require_size(n_rows: int, n_variables: int) -> None:
    """Refuse linear constraints whose dense matrix would be too large."""
    if n_rows * n_variables > MAX_MATRIX_ENTRIES:
        raise ValueError(
            f"The model has {n_rows:,} linear constraints on {n_variables:,} variables. The limit "
            f"for the product of the two is {MAX_MATRIX_ENTRIES:,}."
        )


def _constants(rows: Form) -> np.ndarray:
    return rows[:, [0]].toarray().ravel()


def _gram(left: Form, right: Form) -> Form:
    """``left' right``, through BLAS where the factors are dense."""
    if 4 * min(left.nnz, right.nnz) < left.shape[0] * len(np.unique(left.indices)):
        return left.T @ right
    a, b = (np.unique(factor.indices) for factor in (left, right))
    block = sparse.coo_array(left[:, a].toarray().T @ right[:, b].toarray())
    return Form((block.data, (a[block.row], b[block.col])), shape=(left.shape[1],) * 2)


def _is_semidefinite(matrix: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(matrix + np.diag(1e-8 * np.abs(np.diag(matrix)) + 1e-150))
    except np.linalg.LinAlgError:
        return False
    return True


def _split_maxima(tape: Tape, rows: Form) -> Form:
    """Write ``max(a, b) + linear <= 0`` as two rows, so that ``abs(x) <= 1`` counts as linear."""
    nonlinear = tape.mask(slice(tape.parameters.stop, None))
    for node in reversed(tape.nodes):
        if node.operation not in ("maximum", "max"):
            continue
        block = rows[:, node.columns]
        chosen = (reads(rows, nonlinear) == 1) & (block.sum(1) > 0)
        if not chosen.any():
            continue
        block, rest = block[chosen], without(rows[chosen], nonlinear)
        parts = [rows[~chosen]]
        for argument in node.arguments:
            width = argument.shape[0] // node.size
            picked = argument[np.add.outer(block.indices * width, np.arange(width)).ravel()]
            repeated = rest[np.repeat(np.arange(rest.shape[0]), width)]
            parts.append(repeated + scaled(picked, np.repeat(block.data, width)))
        rows = tape.stack(parts)
        rows.eliminate_zeros()
    return rows
