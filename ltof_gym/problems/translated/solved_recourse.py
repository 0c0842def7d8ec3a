"""The first stage of a problem whose recourse needs an optimization of its own."""

from typing import Any, Self

import numpy as np

from ltof_gym import ops
from ltof_gym.problems.base import Problem, checked
from ltof_gym.problems.second_stage.stage import SecondStage
from ltof_gym.problems.translated.problem import CvxpyProblem
from ltof_gym.solvers.solution import RowSolver, keeping


class SolvedFirstStage(Problem):
    """The cost and constraints of `own`, plus the optimal cost of `second`.

    Parameters
    ----------
    whole : Problem
        The problem of both stages.
    own : CvxpyProblem
        Its terms and constraints that `second` does not hold.
    second : SecondStage
    prices : ndarray, optional
        What a unit of violation of each constraint of `whole` costs. Without them, a decision
        that leaves no feasible recourse costs infinity.
    """

    def __init__(
        self,
        whole: Problem,
        own: CvxpyProblem,
        second: SecondStage,
        prices: np.ndarray | None = None,
    ) -> None:
        self.whole, self.own, self.second, self.prices = whole, own, second, prices
        self.parameter_bounds = whole.parameter_bounds
        super().__init__(
            own.n_variables,
            own.n_parameters,
            n_known=own.n_known,
            bounds=(own.lower, own.upper),
            integrality=own.integrality,
            linear_equalities=own.linear_equalities,
            linear_inequalities=own.linear_inequalities,
            maximize=whole.maximize,
            violation_price=whole.violation_price,
            variable_names=own.variable_names,
            parameter_names=own.parameter_names,
            **whole.settings,
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """What builds this problem."""
        return {"whole": self.whole, "own": self.own, "second": self.second, "prices": self.prices}

    @checked
    def objective(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The objective of each row with its best recourse."""
        cost = self.own.cost(x, params) + self.second.costs(x, params, self.prices).sum(-1)
        return -cost if self.maximize else cost

    def inequalities(self, x: ops.Array, params: ops.Array) -> ops.Array:
        return self.own.inequalities(x, params)

    def equalities(self, x: ops.Array, params: ops.Array) -> ops.Array:
        return self.own.equalities(x, params)

    def constraints_reading(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        return self.own.constraints_reading(count)

    def _has_affine_cost(self) -> bool:
        return False

    def with_bounds(self, lower: np.ndarray, upper: np.ndarray) -> Self:
        return type(self)(self.whole, self.own.with_bounds(lower, upper), self.second, self.prices)

    def make_solver(self) -> RowSolver:
        """The solver of both stages at once, since a row's parameters are all given."""
        return keeping(self.second.first, self.whole._with(**self.settings).make_solver())

    def make_projector(self, with_parameters: bool) -> RowSolver:
        return self.own.make_projector(with_parameters)
