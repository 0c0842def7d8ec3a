"""The `Problem` that `from_cvxpy` and `from_mps` return."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ltof_gym import ops
from ltof_gym.problems import solving
from ltof_gym.problems.base import Problem, checked
from ltof_gym.problems.cvxpy_model.formula import TapeFormula
from ltof_gym.problems.cvxpy_model.layout import Layout
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import Form, Tape, reads, selection
from ltof_gym.problems.reductions.lifting import Lifting
from ltof_gym.solvers.quadratic import quadratic_solver
from ltof_gym.solvers.solution import RowSolver, keeping
from ltof_gym.structure import LinearConstraints


class CvxpyProblem(Problem):
    """A model as plain data. Build one with `from_cvxpy` or `from_mps`.

    Attributes
    ----------
    convex : bool
        Whether the model follows cvxpy's DCP rules, so that its optima are global.
    parameter_bounds : (lower, upper)
        What the parameters' attributes, such as ``nonneg``, declare.
    """

    #: The readers limit what users bring. A lifted or averaged model may be far larger.
    _most_variables = 10**8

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
        **settings: Any,
    ) -> None:
        self.model, self.variables, self.parameters = model, variables, parameters
        self.convex, self.parameter_bounds = convex, parameter_bounds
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
            **settings,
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

    @property
    def recourse(self) -> list[str]:
        """The variables that take their best value once the parameters are known."""
        return []

    @property
    def arguments(self) -> dict[str, Any]:
        """What builds this problem."""
        names = (
            "model variables parameters convex n_known maximize violation_price parameter_bounds"
        )
        return {name: getattr(self, name) for name in names.split()} | self.settings

    def with_bounds(self, lower: np.ndarray, upper: np.ndarray) -> Self:
        """This problem with other bounds on its variables."""
        model = replace(self.model, lower=lower, upper=upper)
        arguments: dict[str, Any] = dict(self.arguments, model=model)
        return type(self)(**arguments)

    def derived(
        self, model: Model, variables: Layout | None = None, **changes: Any
    ) -> CvxpyProblem:
        """The problem of a `model` that was made from this one's, to be minimized."""
        variables = variables or Layout({"x": (model.tape.n_variables,)})
        kept = {"parameters": self.parameters, "convex": self.convex, "n_known": self.n_known}
        options: dict[str, Any] = kept | self.settings | changes
        return CvxpyProblem(model, variables, **options)

    def split_hinges(self) -> tuple[CvxpyProblem, LinearConstraints]:
        """This problem less its cost's terms ``max(uncertain linear row, 0)``, and those rows."""
        model, hinges = self.model.split_hinges(self.n_unknown)
        return self.derived(model.compacted(), self.variables), model.linear_part(hinges)

    @cached_property
    def _formulas(self) -> list[TapeFormula]:
        model = self.model
        rest = (rows[~model.is_linear(rows)] for rows in (model.inequalities, model.equalities))
        return [TapeFormula(model.tape, form) for form in (model.cost, *rest)]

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
        chosen = self.model.tape.following(count)
        inequalities, equalities = (reads(rows, chosen) > 0 for rows in self.model.ordered())
        return inequalities, equalities

    def _has_affine_cost(self) -> bool:
        return bool(
            (self.model.tape.degrees(self.n_unknown)[0, self.model.cost.indices] <= 1).all()
        )

    @cached_property
    def lifted(self) -> CvxpyProblem:
        """An equivalent problem with further variables in place of absolute values and maxima.

        Its first variables are this problem's. It is this problem if there is none to replace.
        """
        if self.convex and Lifting().accepts(self.model):
            return self.derived(Lifting().apply(self.model).problem)
        return self

    def make_solver(self) -> RowSolver:
        """DAQP or HiGHS where matrices describe the model; a conic solver if it is convex."""
        if self.lifted.is_polyhedral and (cost := self.lifted.quadratic_cost) is not None:
            solver = quadratic_solver(solving.polyhedron(self.lifted), cost, solving.limits(self))
            return keeping(slice(self.n_variables), solver)
        if not self.convex:
            return super().make_solver()
        return self._conic_solver(self.model, solving.feasibility_test(self))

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
        test = solving.feasibility_test(self, with_parameters)
        solver = self._conic_solver(nearest.compacted(), lambda x, row: test(x, row[n:]))
        return lambda row: solver(np.pad(row, (0, tape.n_parameters - len(row))))

    def _conic_solver(self, model: Model, is_feasible: Callable[..., bool]) -> RowSolver:
        from ltof_gym.problems.cvxpy_model.conic import ConicSolver

        return ConicSolver(model, is_feasible, solving.limits(self))
