"""Solving a convex model through cvxpy again, with a named solver.

The user's problem may not be DPP, so it is rebuilt: each nonlinear result becomes a variable
bounded by its atom, and all that is free of ``x`` is computed beforehand and passed as a
parameter. cvxpy then compiles once for all rows.
"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np

from ltof_gym.problems.cvxpy_model.formula import Formula
from ltof_gym.problems.cvxpy_model.magnitudes import Magnitudes
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.operations import OPERATIONS, degree
from ltof_gym.problems.cvxpy_model.tape import Form, Node, reads, scaled, without
from ltof_gym.solvers.external.sparse import CLARABEL_TOLERANCES, cost_unit
from ltof_gym.solvers.solution import Status

STATUSES: dict[str, Status] = {
    cp.OPTIMAL: "optimal",
    cp.OPTIMAL_INACCURATE: "optimal",
    cp.INFEASIBLE: "infeasible",
    cp.INFEASIBLE_INACCURATE: "infeasible",
    cp.SOLVER_ERROR: "failed",
    cp.UNBOUNDED: "unbounded",
    cp.UNBOUNDED_INACCURATE: "unbounded",
}
#: Tried in turn until one gives a feasible answer or a verdict.
SOLVERS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "linear": [(cp.HIGHS, {"mip_rel_gap": 1e-7, "mip_feasibility_tolerance": 1e-8})],
    "integer": [(cp.SCIP, {"scip_params": {"numerics/feastol": 1e-7}})],
    "conic": [(cp.CLARABEL, CLARABEL_TOLERANCES), (cp.CLARABEL, {}), (cp.SCS, {"eps": 1e-9})],
}


class ConicProgram:
    """The model in cvxpy, scaled for decisions of about `unit`."""

    def __init__(self, model: Model, tolerance: float, unit: float) -> None:
        self.model, self.tolerance, tape = model, tolerance, model.tape
        self.linear_equalities = model.linear_part(model.equalities)
        self.varies = tape.depending_on(tape.variables)
        self.unknown = np.flatnonzero(self.varies)
        self.magnitudes = Magnitudes(model, unit)
        self.sizes = self.magnitudes.columns[self.unknown]
        self.z, self.margin = cp.Variable(len(self.unknown)), cp.Parameter()
        self.inputs: list[tuple[Any, Form, bool]] = []
        self.constraints = self._domain()
        cost = self._cost()
        for node in tape.nodes:
            self._bound(node)
        if model.inequalities.shape[0]:
            sizes = self.magnitudes.of(model.inequalities)
            excess = self._affine(model.inequalities, sizes) + self.margin / sizes
            self.constraints.append(excess <= 0)
        if model.equalities.shape[0]:
            sizes = self.magnitudes.of(model.equalities)
            self.constraints.append(self._affine(model.equalities, sizes) == 0)
        self.problem = cp.Problem(cp.Minimize(cost), self.constraints)
        self.known = Formula(tape, tape.stack([form for _, form, _ in self.inputs]))
        rows = [model.inequalities, model.equalities, -model.equalities]
        self.residuals = Formula(tape, tape.stack(rows))
        kind = "integer" if model.integrality.any() else "conic"
        self.solvers = SOLVERS["linear" if self.problem.is_lp() else kind]

    def _domain(self) -> list[Any]:
        model = self.model
        low, high, whole = (
            np.flatnonzero(mask)
            for mask in (model.lower > -np.inf, model.upper < np.inf, model.integrality)
        )
        constraints = [self.z[low] >= model.lower[low] / self.sizes[low]] if len(low) else []
        if len(high):
            constraints.append(self.z[high] <= model.upper[high] / self.sizes[high])
        if len(whole):
            constraints.append(self.z[whole] == cp.Variable(len(whole), integer=True))
        return constraints

    def _cost(self) -> Any:
        """The cost, over a scale for each row. Solvers misjudge costs in the millions.

        Squares and products that nothing else reads stay in it, and need no variables.
        """
        model, tape = self.model, self.model.tape
        weights = model.cost.toarray()[0] * self.varies
        others = [f for node in tape.nodes for f in node.arguments]
        alone = ~tape.mask(tape.stack([model.inequalities, model.equalities, *others]).indices)
        self.inlined, self.curvature = tape.mask([]), 0.0
        squares, factors, multiplied = [], [], []
        for node in tape.nodes:
            own, results = weights[node.columns], (alone & (weights != 0))[node.columns]
            if node.operation == "square" and results.any():
                root = scaled(node.arguments_of(results)[0], np.sqrt(own[results]))
                size = self.magnitudes.of(root).max()
                squares.append((size**2, cp.sum_squares(self._plain(root, size))))
                self.curvature = max(self.curvature, size**2)
            elif node.operation == "product":
                for mask, factor, other in self._factors(node, results):
                    factors.append(scaled(factor, own[mask]))
                    multiplied.append(other)
            else:
                continue
            self.inlined[node.columns] = results
        factors.append(tape.constant(1.0))
        multiplied.append(Form((weights * ~self.inlined)[None]))
        self.factors = Formula(tape, tape.stack(factors))
        self.multiplied = tape.stack(multiplied)[:, self.unknown] * self.sizes
        self.linear, self.scale = cp.Parameter(len(self.unknown)), cp.Parameter(nonneg=True)
        curved = sum(weight / self.curvature * square for weight, square in squares)
        return self.linear @ self.z + self.scale * curved

    def _factors(self, node: Node, results: np.ndarray) -> Iterator[tuple[np.ndarray, Form, Form]]:
        """Masks of a product's `results`, each with its factor free of ``x`` and the other one."""
        first_known = reads(node.arguments[0], self.varies) == 0
        for mask, step in ((results & first_known, 1), (results & ~first_known, -1)):
            if mask.any():
                factor, other = node.arguments_of(mask)[::step]
                yield mask, factor, other

    def _known(self, form: Form) -> Any:
        """A form that is free of ``x``, as numbers or a parameter."""
        if not form.indices.any():
            return form.sum(1)
        self.inputs.append((cp.Parameter(form.shape[0]), form, False))
        return self.inputs[-1][0]

    def _affine(self, form: Form, sizes: Any) -> Any:
        """`form` with its rows divided by `sizes`."""
        form = scaled(form, 1 / np.broadcast_to(sizes, form.shape[0]))
        varying = Form(form[:, self.unknown] * self.sizes)
        return varying @ self.z + self._known(without(form, self.varies))

    def _plain(self, form: Form, sizes: Any) -> Any:
        """`_affine` without a parameter in it, so that one may multiply it under DPP."""
        expression = self._affine(form, sizes)
        if not expression.parameters():
            return expression
        copy = cp.Variable(form.shape[0])
        self.constraints.append(copy == expression)
        return copy

    def _results(self, node: Node, mask: np.ndarray) -> Any:
        """The variables that stand for these results, each in its own size."""
        return self.z[np.searchsorted(self.unknown, node.start + np.flatnonzero(mask))]

    def _bound(self, node: Node) -> None:
        """Tie the variables of a node's results to its arguments."""
        results = (self.varies & ~self.inlined)[node.columns]
        if not results.any():
            return
        sizes = self.magnitudes.of_arguments(node)
        if node.operation == "product":
            for mask, factor, other in self._factors(node, results):
                product = cp.multiply(self._known(factor), self._plain(other, sizes[mask]))
                self.constraints.append(self._results(node, mask) == product)
        elif node.operation == "quad_form":
            for mask in np.eye(node.size, dtype=bool)[results]:
                vector, matrix = node.arguments_of(mask)
                root = cp.Parameter((vector.shape[0],) * 2)
                self.inputs.append((root, matrix, True))
                square = cp.sum_squares(root @ self._plain(vector, sizes[mask]))
                self.constraints.append(square <= self._results(node, mask))
        else:
            value = self._atom(node, results, sizes[results])
            curvature = OPERATIONS[node.operation].curvature
            self.constraints.append(curvature * (value - self._results(node, results)) <= 0)

    def _atom(self, node: Node, results: np.ndarray, sizes: np.ndarray) -> Any:
        """cvxpy's atom for these results, over arguments in `sizes` where it scales."""
        operation, count = OPERATIONS[node.operation], len(sizes)
        assert operation.atom is not None, "a DCP model holds convex atoms only"
        if node.operation != "log" and degree(node.operation, node.settings) is None:
            sizes = np.ones(count)
        arguments = [
            self._affine(form, np.repeat(sizes, form.shape[0] // count))
            for form in node.arguments_of(results)
        ]
        if operation.reduces:
            arguments = [a.reshape((count, -1), order="C") for a in arguments]
        value = operation.atom(cp, *arguments, *node.settings)
        return value + np.log(sizes) if node.operation == "log" else value

    def __call__(self, params: np.ndarray) -> tuple[np.ndarray, Status]:
        model = self.model
        nothing = np.full(model.tape.n_variables, np.nan)
        values, factors = (
            formula(np.zeros((1, len(nothing))), params[None])[0]
            for formula in (self.known, self.factors)
        )
        if not (np.isfinite(values).all() and np.isfinite(factors).all()):
            return nothing, "failed"
        linear = factors @ self.multiplied
        scale = 1 / max(cost_unit(linear) if linear.any() else 0.0, self.curvature, 1e-300)
        self.linear.save_value(scale * linear)
        self.scale.save_value(np.array(scale * self.curvature))
        for parameter, _, is_root in self.inputs:
            own, values = values[: parameter.size], values[parameter.size :]
            parameter.save_value(_root(own.reshape(parameter.shape)) if is_root else own)
        for solver, options in self.solvers:
            x, status, violation = self._attempt(params, solver, options, 0.0)
            if self.tolerance < violation < np.inf:
                # In large units a solver's last digits exceed the tolerance, so aim inside.
                x, status, violation = self._attempt(params, solver, options, 4 * violation)
                status = status if violation <= self.tolerance else "failed"
            if status != "failed":
                return x, status
        return nothing, "failed"

    def _attempt(
        self, params: np.ndarray, solver: str, options: dict[str, Any], margin: float
    ) -> tuple[np.ndarray, Status, float]:
        """One solve with the inequalities tightened by `margin`, and its worst violation."""
        model, status = self.model, STATUSES[cp.SOLVER_ERROR]
        self.margin.save_value(np.array(margin))
        with warnings.catch_warnings(), suppress(cp.SolverError):
            warnings.simplefilter("ignore")
            self.problem.solve(solver, warm_start=False, **options)
            status = STATUSES.get(self.problem.status, "failed")
        if status != "optimal":
            return np.full(len(model.lower), np.nan), status, np.inf
        x = np.clip((self.sizes * self.z.value)[: len(model.lower)], model.lower, model.upper)
        x = np.where(model.integrality, np.round(x), x) + 0.0
        violation = self.residuals(x[None], params[None]).max(initial=0.0)
        if self.tolerance < violation < np.inf:
            x = self._onto_equalities(x, params)
            violation = self.residuals(x[None], params[None]).max(initial=0.0)
        return x, status if violation < np.inf else "failed", violation

    def _onto_equalities(self, x: np.ndarray, params: np.ndarray) -> np.ndarray:
        """`x` with the last digits of its linear equalities mended, by entries that have room."""
        model = self.model
        rows, room = self.linear_equalities, np.fmin(x - model.lower, model.upper - x)
        free = ~model.integrality & (room > 1e-8 * self.sizes[: len(x)])
        nearer = np.where(x - model.lower < model.upper - x, model.lower, model.upper)
        x = np.where(free | model.integrality, x, nearer)
        x[free] -= np.linalg.lstsq(
            rows.dense_matrix[:, free], rows.residual(x[None], params[None])[0]
        )[0]
        return np.clip(x, model.lower, model.upper)


def _root(matrix: np.ndarray) -> np.ndarray:
    """A factor of the nearest positive semidefinite matrix: an estimate need not be one."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return (vectors * np.sqrt(np.maximum(values, 0.0))).T
