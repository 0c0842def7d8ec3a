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
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.operations import OPERATIONS
from ltof_gym.problems.cvxpy_model.tape import Form, Node, reads, scaled, selection, without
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
TIGHT = {"tol_feas": 1e-10, "tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10}
#: Tried in turn until one gives a feasible answer or a verdict.
SOLVERS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "linear": [(cp.HIGHS, {"mip_rel_gap": 1e-7, "mip_feasibility_tolerance": 1e-8})],
    "integer": [(cp.SCIP, {"scip_params": {"numerics/feastol": 1e-7}})],
    "conic": [(cp.CLARABEL, TIGHT), (cp.CLARABEL, {}), (cp.SCS, {"eps": 1e-9})],
}


class ConicSolver:
    """Maps one row of parameters to the optimal ``x`` and a status."""

    def __init__(self, model: Model, tolerance: float) -> None:
        self.model, self.tolerance, tape = model, tolerance, model.tape
        self.varies = tape.depending_on(tape.variables)
        self.unknown = np.flatnonzero(self.varies)
        self.z, self.margin = cp.Variable(len(self.unknown)), cp.Parameter()
        self.inputs: list[tuple[Any, Form, bool]] = []
        self.constraints = self._domain()
        cost = self._cost()
        for node in tape.nodes:
            self._bound(node)
        if model.inequalities.shape[0]:
            self.constraints.append(self._affine(model.inequalities) + self.margin <= 0)
        if model.equalities.shape[0]:
            self.constraints.append(self._affine(model.equalities) == 0)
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
        constraints = [self.z[low] >= model.lower[low]] if len(low) else []
        if len(high):
            constraints.append(self.z[high] <= model.upper[high])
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
                squares.append(cp.sum_squares(self._plain(root)))
                self.curvature = max(self.curvature, own[results].max())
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
        self.multiplied = tape.stack(multiplied)[:, self.unknown]
        self.linear, self.scale = cp.Parameter(len(self.unknown)), cp.Parameter(nonneg=True)
        return self.linear @ self.z + self.scale * sum(squares)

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

    def _affine(self, form: Form) -> Any:
        return form[:, self.unknown] @ self.z + self._known(without(form, self.varies))

    def _plain(self, form: Form) -> Any:
        """`form` without a parameter in it, so that one may multiply it under DPP."""
        expression = self._affine(form)
        if not expression.parameters():
            return expression
        copy = cp.Variable(form.shape[0])
        self.constraints.append(copy == expression)
        return copy

    def _results(self, node: Node, mask: np.ndarray) -> Any:
        return self._affine(selection(node.start + np.flatnonzero(mask), self.model.tape.width))

    def _bound(self, node: Node) -> None:
        """Tie the variables of a node's results to its arguments."""
        results = (self.varies & ~self.inlined)[node.columns]
        if not results.any():
            return
        if node.operation == "product":
            for mask, factor, other in self._factors(node, results):
                product = cp.multiply(self._known(factor), self._plain(other))
                self.constraints.append(self._results(node, mask) == product)
        elif node.operation == "quad_form":
            for mask in np.eye(node.size, dtype=bool)[results]:
                self._bound_quadratic_form(self._results(node, mask), *node.arguments_of(mask))
        else:
            operation = OPERATIONS[node.operation]
            assert operation.atom is not None, "a DCP model holds convex atoms only"
            arguments = [self._affine(form) for form in node.arguments_of(results)]
            if operation.reduces:
                arguments = [a.reshape((int(results.sum()), -1), order="C") for a in arguments]
            gap = operation.atom(cp, *arguments, *node.settings) - self._results(node, results)
            self.constraints.append(operation.curvature * gap <= 0)

    def _bound_quadratic_form(self, result: Any, vector: Form, matrix: Form) -> None:
        root = cp.Parameter((vector.shape[0],) * 2)
        self.inputs.append((root, matrix, True))
        self.constraints.append(cp.sum_squares(root @ self._plain(vector)) <= result)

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
        scale = 1 / (max(np.abs(linear).max(), self.curvature) or 1.0)
        self.linear.save_value(scale * linear)
        self.scale.save_value(np.array(scale))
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
        x = np.clip(self.z.value[: len(model.lower)], model.lower, model.upper)
        x = np.where(model.integrality, np.round(x), x) + 0.0
        violation = self.residuals(x[None], params[None]).max(initial=0.0)
        return x, status if violation < np.inf else "failed", violation


def _root(matrix: np.ndarray) -> np.ndarray:
    """A factor of the nearest positive semidefinite matrix: an estimate need not be one."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return (vectors * np.sqrt(np.maximum(values, 0.0))).T
