"""Solving a convex model as a conic program, and checking the answer against its formulas."""

from collections.abc import Callable

import numpy as np

from ltof_gym.problems.cvxpy_model.conic_program import ConicProgram
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.solvers import dispatch
from ltof_gym.solvers.equilibration import Scaling, row_units, with_unit_cost
from ltof_gym.solvers.instance import Limits
from ltof_gym.solvers.refinement import Trial, denoised, is_resolved, refine
from ltof_gym.solvers.solution import Status


class ConicSolver:
    """Maps one row of parameters to the optimal ``x`` and a status.

    `is_feasible` judges one decision and one row of parameters by the model as written.
    """

    def __init__(
        self, model: Model, is_feasible: Callable[[np.ndarray, np.ndarray], bool], limits: Limits
    ) -> None:
        self.program, self.is_feasible, self.limits = ConicProgram(model), is_feasible, limits

    def __call__(self, params: np.ndarray) -> tuple[np.ndarray, Status]:
        program, n = self.program, self.program.n_variables
        if (parts := program.at(params)) is None:
            return np.full(n, np.nan), "failed"

        def rescale(v: np.ndarray | None) -> Scaling:
            # The rows depend on the units, so they are sized once they are built.
            return Scaling(program.units(*parts, v), np.empty(0))

        def attempt(scaling: Scaling, limits: Limits) -> Trial:
            problem = program.with_cones(*parts, scaling.units)
            scaling = scaling._replace(rows=row_units(problem.matrix, scaling.units))
            scaled, cost = with_unit_cost(scaling.apply(problem))
            answer = dispatch.solve(scaled, limits)
            if (z := answer.x) is None:
                return Trial(answer)
            resolved = is_resolved(scaled, z)
            # Noise may be all that keeps a logarithm defined, so it goes only if it must.
            for v in (z * scaling.units, denoised(z, scaled.box) * scaling.units):
                if feasible := self.is_feasible(v[:n], params):
                    return Trial(answer._replace(x=v), feasible, feasible, resolved)
            return Trial(scaling.restore(answer, cost))

        answer = refine(rescale(None), rescale, attempt, parts[0].box, self.limits)
        return np.full(n, np.nan) if answer.x is None else answer.x[:n], self.limits.verdict(answer)
