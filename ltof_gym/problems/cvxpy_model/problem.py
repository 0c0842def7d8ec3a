"""The `Problem` that `from_cvxpy` returns."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ... import ops
from ...solvers.solution import RowSolver, Status
from .. import solving
from ..base import MAX_VARIABLES, Problem, checked
from .formula import Formula
from .layout import Layout
from .lifting import lifted, substituted
from .model import MAX_MATRIX_ENTRIES, Model
from .tape import Form, Tape, reads, selection


class CvxpyProblem(Problem):
    """A cvxpy model as plain data. Build one with `from_cvxpy`.

    Attributes
    ----------
    convex : bool
        Whether the model follows cvxpy's DCP rules, so that its optima are global.
    parameter_bounds : (lower, upper)
        What the parameters' attributes, such as ``nonneg``, declare.
    """

    def __init__(
        self,
        model: Model,
        variables: Layout,
        parameters: Layout,
        *,
        convex: bool,
        maximize: bool = False,
        violation_price: float | None = None,
        parameter_bounds: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self.model, self.variables, self.parameters = model, variables, parameters
        self.convex, self.parameter_bounds = convex, parameter_bounds
        super().__init__(
            model.tape.n_variables,
            model.tape.n_parameters,
            bounds=(model.lower, model.upper),
            integrality=model.integrality,
            linear_equalities=model.linear_part(model.equalities),
            linear_inequalities=model.linear_part(model.inequalities),
            quadratic_cost=model.quadratic_cost(),
            maximize=maximize,
            violation_price=violation_price,
            variable_names=variables.names(),
            parameter_names=parameters.names(),
        )

    def unpack(self, x: Any) -> dict[str, np.ndarray]:
        """Decisions by variable name, each in its shape behind the axis of rows, if any."""
        rows = self.check_decisions(x)
        return self.variables.unpack(rows[0] if np.ndim(x) == 1 else rows)

    def pack_parameters(self, **arrays: Any) -> np.ndarray:
        """Rows of parameters from arrays by name, each with or without an axis of rows."""
        return self.parameters.pack(arrays)

    @cached_property
    def _formulas(self) -> list[Formula]:
        model = self.model
        rest = (rows[~model.is_linear(rows)] for rows in (model.inequalities, model.equalities))
        objective = -model.cost if self.maximize else model.cost
        return [Formula(model.tape, form) for form in (objective, *rest)]

    @checked
    def objective(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The objective of each row, as cvxpy would compute it."""
        return self._formulas[0](x, params)[:, 0]

    def inequalities(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The inequalities that are neither bounds nor linear."""
        return self._formulas[1](x, params)

    def equalities(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The equalities that are not linear."""
        return self._formulas[2](x, params)

    @cached_property
    def uncertain_constraints(self) -> tuple[np.ndarray, np.ndarray]:
        """Which of `evaluate`'s inequalities, and which equalities, depend on the parameters."""
        model = self.model
        uncertain = model.tape.depending_on(model.tape.parameters)
        inequalities, equalities = (
            (reads(rows, uncertain) > 0)[np.argsort(~model.is_linear(rows), kind="stable")]
            for rows in (model.inequalities, model.equalities)
        )
        return inequalities, equalities

    @cached_property
    def matrix_form(self) -> Problem | None:
        """An equivalent problem with linear constraints and a `quadratic_cost`, if there is one.

        Its first variables are this problem's. Any others stand for absolute values and maxima.
        """
        if self.is_polyhedral and self.quadratic_cost is not None:
            return self
        model = lifted(self.model) if self.convex else None
        if model is None:
            return None
        n, rows = model.tape.n_variables, model.inequalities.shape[0] + model.equalities.shape[0]
        if n > MAX_VARIABLES or n * rows > MAX_MATRIX_ENTRIES:
            return None
        problem = CvxpyProblem(model, Layout({"x": (n,)}), self.parameters, convex=True)
        return problem if problem.is_polyhedral and problem.quadratic_cost is not None else None

    def make_solver(self) -> RowSolver:
        """DAQP or HiGHS where matrices describe the model; cvxpy's solvers if it is convex."""
        if self.matrix_form is not None:
            solver = solving.default_solver(self.matrix_form)

            def solve(params: np.ndarray) -> tuple[np.ndarray, Status]:
                x, status = solver(params)
                return x[: self.n_variables], status

            return solve
        return self._conic_solver(self.model) if self.convex else super().make_solver()

    def make_projector(self, with_parameters: bool) -> RowSolver:
        """The default projection, or a conic one where nonlinear convex constraints apply."""
        model, n = self.model, self.n_variables
        uncertain = model.tape.depending_on(model.tape.parameters)
        rows = [
            part[(reads(part, uncertain) == 0) | with_parameters]
            for part in (model.inequalities, model.equalities)
        ]
        if not self.convex or all(model.is_linear(part).all() for part in rows):
            return super().make_projector(with_parameters)
        tape = Tape(n, n + self.n_parameters)
        own, target, params = np.split(np.arange(tape.width), [1 + n, 1 + 2 * n])
        change = selection(own[1:], tape.width) - selection(target, tape.width)
        inputs = selection(np.concatenate([own, params]), tape.width)
        columns = substituted(model, tape, inputs, model.tape.mask([]))
        distance = ("maximum", change, -change) if self.integrality.any() else ("square", change)
        nearest = replace(
            model,
            tape=tape,
            cost=Form(np.ones((1, n))) @ tape.apply(*distance),
            inequalities=rows[0] @ columns,
            equalities=rows[1] @ columns,
        )
        solver = self._conic_solver(nearest.compacted())
        return lambda row: solver(np.pad(row, (0, tape.n_parameters - len(row))))

    def _conic_solver(self, model: Model) -> RowSolver:
        from .conic import ConicSolver

        return ConicSolver(model, self.tolerance)
