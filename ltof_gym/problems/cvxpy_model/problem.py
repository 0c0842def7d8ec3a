"""The `Problem` that `from_cvxpy` returns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ltof_gym import ops
from ltof_gym.problems import solving
from ltof_gym.problems.base import Problem, checked
from ltof_gym.problems.cvxpy_model.formula import Formula
from ltof_gym.problems.cvxpy_model.layout import Layout
from ltof_gym.problems.cvxpy_model.lifting import lifted, split_hinges
from ltof_gym.problems.cvxpy_model.model import MAX_MATRIX_ENTRIES, Model
from ltof_gym.problems.cvxpy_model.recourse import eliminate, restricted
from ltof_gym.problems.cvxpy_model.settling import Reduction
from ltof_gym.problems.cvxpy_model.tape import Form, Tape, reads, selection
from ltof_gym.problems.statement import MAX_VARIABLES
from ltof_gym.solvers.solution import RowSolver, keeping
from ltof_gym.structure import LinearConstraints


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
        n_known: int = 0,
        maximize: bool = False,
        violation_price: float | None = None,
        parameter_bounds: tuple[np.ndarray, np.ndarray] | None = None,
        recourse: Sequence[str] | None = (),
    ) -> None:
        self.model, self.variables, self.parameters = model, variables, parameters
        self.convex, self.parameter_bounds = convex, parameter_bounds
        self.declared_recourse = None if recourse is None else list(recourse)
        super().__init__(
            model.tape.n_variables,
            model.tape.n_parameters,
            n_known=n_known,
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
        """Decisions by variable name, each in its shape behind the axis of rows, if any.

        Parameters
        ----------
        x : array-like of shape (rows, n_variables) or (n_variables,)

        Returns
        -------
        dict of ndarray
        """
        rows = self.check_decisions(x)
        return self.variables.unpack(rows[0] if np.ndim(x) == 1 else rows)

    def pack_parameters(self, **arrays: Any) -> np.ndarray:
        """Rows of parameters from arrays by name, each with or without an axis of rows.

        Without the known parameters, the rows hold the unknown ones alone, as `y` does.

        Parameters
        ----------
        **arrays : array-like
            One for each parameter, under its cvxpy name.

        Returns
        -------
        ndarray of shape (rows, n_parameters) or (rows, n_unknown)
        """
        unknown = self.parameters.head(self.n_unknown)
        return (unknown if set(arrays) == set(unknown.shapes) else self.parameters).pack(arrays)

    @cached_property
    def first_stage(self) -> "FirstStage | None":  # type: ignore[override]
        """The problem of the variables that are chosen beforehand, if others are `recourse`."""
        positions, declared = self.variables.positions(), self.declared_recourse
        candidates = positions if declared is None else {name: positions[name] for name in declared}
        candidates = {name: entries for name, entries in candidates.items() if len(entries)}
        if not candidates:
            return None
        bounds = np.array(self.parameter_bounds)
        settled, reduction = eliminate(
            self.model, candidates, bounds, declared is not None, self.n_unknown
        )
        if declared is not None and (stuck := [name for name in candidates if name not in settled]):
            raise ValueError(
                f"The best value of {', '.join(stuck)} has no closed form. A recourse variable is "
                "continuous, and either follows from equalities, or has a linear or squared cost "
                "and no two entries in one inequality."
            )
        if len(settled) == len(positions):
            raise ValueError("Every variable is recourse, so nothing is left to decide.")
        return FirstStage(self, settled, reduction) if settled else None

    @property
    def recourse(self) -> list[str]:
        """The variables that take their best value once the parameters are known."""
        chosen = (self.first_stage or self).variables.shapes
        return [name for name in self.variables.shapes if name not in chosen]

    def complete(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """Decisions of `first_stage`, with the best recourse under `params`."""
        return x if self.first_stage is None else self.first_stage.completion(x, params)

    def before_recourse(self, x: np.ndarray) -> tuple[Problem, np.ndarray]:
        """The problem that judges rows of decisions, and the part of them that it reads."""
        first = self.first_stage
        return (self, x) if first is None else (first, x[:, first.columns])

    def split_hinges(self) -> tuple["CvxpyProblem", LinearConstraints]:
        """This problem less its cost's terms ``max(uncertain linear row, 0)``, and those rows."""
        model, hinges = split_hinges(self.model, self.n_unknown)
        rest = self._like(model.compacted(), self.variables)
        return rest, model.linear_part(hinges)

    @cached_property
    def _formulas(self) -> list[Formula]:
        model = self.model
        rest = (rows[~model.is_linear(rows)] for rows in (model.inequalities, model.equalities))
        return [Formula(model.tape, form) for form in (model.cost, *rest)]

    @checked
    def objective(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The objective of each row, as cvxpy would compute it."""
        return -self.cost(x, params) if self.maximize else self.cost(x, params)

    def cost(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The objective as something to minimize, for checked rows."""
        return self._formulas[0](x, params)[:, 0]

    def inequalities(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The inequalities that are neither bounds nor linear."""
        return self._formulas[1](x, params)

    def equalities(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The equalities that are not linear."""
        return self._formulas[2](x, params)

    def constraints_reading(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Which inequalities, and which equalities, read one of the first `count` parameters."""
        model = self.model
        uncertain = model.tape.following(count)
        inequalities, equalities = (
            (reads(rows, uncertain) > 0)[np.argsort(~model.is_linear(rows), kind="stable")]
            for rows in (model.inequalities, model.equalities)
        )
        return inequalities, equalities

    def _has_affine_cost(self) -> bool:
        return self.model.tape.is_affine_in(self.model.cost, self.n_unknown)

    @cached_property
    def lifted(self) -> "CvxpyProblem":
        """An equivalent problem with further variables in place of absolute values and maxima.

        Its first variables are this problem's. It is this problem if there is none to replace.
        """
        model = lifted(self.model) if self.convex else None
        if model is None:
            return self
        n, rows = model.tape.n_variables, model.inequalities.shape[0] + model.equalities.shape[0]
        if n > MAX_VARIABLES or n * rows > MAX_MATRIX_ENTRIES:
            return self
        return self._like(model, Layout({"x": (n,)}))

    def _like(self, model: Model, variables: Layout) -> "CvxpyProblem":
        return CvxpyProblem(
            model, variables, self.parameters, convex=self.convex, n_known=self.n_known
        )

    def make_solver(self) -> RowSolver:
        """DAQP or HiGHS where matrices describe the model; cvxpy's solvers if it is convex."""
        if self.lifted.is_polyhedral and self.lifted.quadratic_cost is not None:
            return keeping(slice(self.n_variables), solving.default_solver(self.lifted))
        return self._conic_solver(self.model) if self.convex else super().make_solver()

    def make_projector(self, with_parameters: bool) -> RowSolver:
        """The default projection, or a conic one where nonlinear convex constraints apply."""
        model, n = self.model, self.n_variables
        uncertain = model.tape.following(self.n_unknown)
        rows = [
            part[(reads(part, uncertain) == 0) | with_parameters]
            for part in (model.inequalities, model.equalities)
        ]
        if not self.convex or all(model.is_linear(part).all() for part in rows):
            return super().make_projector(with_parameters)
        tape = Tape(n, n + self.n_parameters)
        own, target, params = np.split(np.arange(tape.width), [1 + n, 1 + 2 * n])
        x, target = selection(own[1:], tape.width), selection(target, tape.width)
        inputs = selection(np.concatenate([own, params]), tape.width)
        columns = tape.replay(model.tape, inputs)
        if self.integrality.any():
            distances = tape.apply("maximum", x - target, target - x)
        else:
            # Without the target's own square, which would dwarf the rest when it is far away.
            distances = tape.add(tape.apply("square", x), -2 * tape.apply("product", target, x))
        nearest = replace(
            model,
            tape=tape,
            cost=Form(np.ones((1, n))) @ distances,
            inequalities=rows[0] @ columns,
            equalities=rows[1] @ columns,
        )
        solver = self._conic_solver(nearest.compacted())
        return lambda row: solver(np.pad(row, (0, tape.n_parameters - len(row))))

    def _conic_solver(self, model: Model) -> RowSolver:
        from ltof_gym.problems.cvxpy_model.conic import ConicSolver

        return ConicSolver(model, self.tolerance)


class FirstStage(CvxpyProblem):
    """A `CvxpyProblem` with its recourse variables replaced by their best values."""

    def __init__(self, whole: CvxpyProblem, settled: list[str], reduction: Reduction) -> None:
        shapes = {k: shape for k, shape in whole.variables.shapes.items() if k not in settled}
        positions = whole.variables.positions()
        self.whole, self.columns = whole, np.concatenate([positions[name] for name in shapes])
        model, self.completion = restricted(reduction, self.columns)
        super().__init__(
            model,
            Layout(shapes),
            whole.parameters,
            convex=whole.convex,
            n_known=whole.n_known,
            maximize=whole.maximize,
            violation_price=whole.violation_price,
            parameter_bounds=whole.parameter_bounds,
        )

    def make_solver(self) -> RowSolver:
        """The whole problem's solver, which may have more structure to use."""
        return keeping(self.columns, self.whole.make_solver())
