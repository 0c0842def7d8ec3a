"""A whole model on a tape, and the matrices that can be read from it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ltof_gym.problems.cvxpy_model.factoring import is_semidefinite
from ltof_gym.problems.cvxpy_model.tape import Form, Tape, reads, scaled, selection, without
from ltof_gym.structure import LinearConstraints, QuadraticCost, as_sparse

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

    def compacted(self) -> Model:
        """The same model on the shortest tape."""
        stacked = self.tape.stack([self.cost, self.inequalities, self.equalities])
        tape, rows = self.tape.compacted(stacked)
        end = 1 + self.inequalities.shape[0]
        return replace(
            self, tape=tape, cost=rows[:1], inequalities=rows[1:end], equalities=rows[end:]
        )

    def simplified(self) -> Model:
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

    def ordered(self) -> tuple[Form, Form]:
        """The inequalities and the equalities as `Problem.evaluate` has them: linear rows first."""
        inequalities, equalities = (
            rows[np.argsort(~self.is_linear(rows), kind="stable")]
            for rows in (self.inequalities, self.equalities)
        )
        return inequalities, equalities

    def restricted(self, kept: np.ndarray) -> tuple[Model, Form]:
        """The model of the `kept` variables, the others being 0, and its form of the old inputs."""
        tape = Tape(len(kept), self.tape.n_parameters)
        old = np.r_[0, 1 + kept, self.tape.parameters]
        inputs = Form(selection(old, self.tape.parameters.stop).T)
        columns = tape.replay(self.tape, inputs)
        cost, inequalities, equalities = (
            form @ columns for form in (self.cost, self.inequalities, self.equalities)
        )
        domain = self.lower[kept], self.upper[kept], self.integrality[kept]
        return Model(tape, cost, inequalities, equalities, *domain), inputs

    def linear_part(self, rows: Form) -> LinearConstraints:
        """The linear ones of `rows`, as matrices."""
        rows = rows[self.is_linear(rows)]
        slope = -rows[:, self.tape.parameters]
        matrix = rows[:, self.tape.variables]
        return LinearConstraints(matrix, 0.0 - _constants(rows), slope if slope.nnz else None)

    def split_hinges(self, n_unknown: int) -> tuple[Model, Form]:
        """Write the cost as a rest plus ``sum(max(rows, 0))``, for uncertain linear rows.

        Such terms, as the cost of a shortage, are why the mean of the parameters is not enough.
        """
        tape, weights = self.tape, self.cost.toarray()[0]
        cost, hinges = self.cost, []
        for node in tape.nodes:
            if node.operation == "maximum":
                first, second = node.arguments
                gap = first - second
                chosen = self.is_linear(gap) & (reads(gap, tape.following(n_unknown)) > 0)
                chosen &= weights[node.columns] > 0
                results = node.start + np.flatnonzero(chosen)
                cost = cost + Form(weights[results][None]) @ (
                    second[chosen] - selection(results, tape.width)
                )
                hinges.append(scaled(gap[chosen], weights[results]))
        return replace(self, cost=cost), tape.stack(hinges)

    def quadratic_cost(self) -> QuadraticCost | None:
        """The cost as matrices, if it is convex quadratic with a linear term affine in `params`."""
        tape, cost = self.tape.compacted(self.cost)
        inputs, x = slice(0, tape.parameters.stop), tape.variables
        varies, weights = tape.depending_on(x), cost.toarray()[0]
        # The cost is ``inputs' pairs inputs``, apart from terms that are free of x.
        pairs = selection([0], inputs.stop).T @ cost[:, inputs]
        is_sum_of_squares = True
        for node in tape.nodes:
            results = varies[node.columns]
            if not results.any():
                continue
            factors = node.arguments_of(results)
            nested = any(factor[:, inputs.stop :].nnz for factor in factors)
            if node.operation not in ("product", "square") or nested:
                return None
            own = weights[node.columns][results]
            is_sum_of_squares &= node.operation == "square" and own.min() >= 0
            left = scaled(factors[0][:, inputs], own)
            pairs = pairs + _gram(left, factors[-1][:, inputs])
        rows = Form(pairs + pairs.T)[x]
        hessian = as_sparse(rows[:, x])
        if not (is_sum_of_squares or is_semidefinite(hessian)):
            return None
        slope = rows[:, tape.parameters]
        return QuadraticCost(hessian if hessian.nnz else None, _constants(rows), slope)


def _constants(rows: Form) -> np.ndarray:
    return rows[:, [0]].toarray().ravel()


def _gram(left: Form, right: Form) -> Form:
    """``left' right``, through BLAS where the factors are dense."""
    if 4 * min(left.nnz, right.nnz) < left.shape[0] * len(np.unique(left.indices)):
        return left.T @ right
    a, b = (np.unique(factor.indices) for factor in (left, right))
    block = sparse.coo_array(left[:, a].toarray().T @ right[:, b].toarray())
    return Form((block.data, (a[block.row], b[block.col])), shape=(left.shape[1],) * 2)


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
