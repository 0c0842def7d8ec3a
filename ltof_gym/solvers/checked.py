"""Linear and quadratic programs in any units: scaled, solved, and checked."""

from functools import partial

import numpy as np

from ltof_gym.solvers import dispatch
from ltof_gym.solvers.equilibration import Scaling, with_unit_cost
from ltof_gym.solvers.external.highs import Highs
from ltof_gym.solvers.instance import DEFAULT_LIMITS, Answer, Instance, Limits
from ltof_gym.solvers.refinement import Trial, denoised, is_resolved, meets_rows, refine
from ltof_gym.structure import as_operator


class ScaledProgram:
    """A program's matrices in one scaling, for any gradient, sides and box."""

    def __init__(self, problem: Instance, scaling: Scaling) -> None:
        self.original, self.scaling, self.scaled = problem, scaling, scaling.apply(problem)
        self.matrix, self.highs = as_operator(self.scaled.matrix), Highs()
        self.magnitudes = abs(self.matrix)

    def attempt(self, problem: Instance, limits: Limits, start: np.ndarray | None) -> Trial:
        """Solve `problem`, which has the same matrices, in this scaling."""
        (units, rows), scaled = self.scaling, self.scaled
        scaled = scaled._replace(gradient=problem.gradient * units, constant=problem.constant)
        scaled, cost = with_unit_cost(scaled)
        limits = limits._replace(absolute_gap=limits.absolute_gap / cost)
        if problem.sides is not self.original.sides:
            scaled = scaled._replace(sides=(problem.sides[0] / rows, problem.sides[1] / rows))
        if problem.box is not self.original.box:
            scaled = scaled._replace(box=(problem.box[0] / units, problem.box[1] / units))
        answer = dispatch.solve(
            scaled, limits, None if start is None else start / units, self.highs
        )
        if (z := answer.x) is None:
            return Trial(answer)
        resolved = is_resolved(scaled, z)
        if scaled.hessian.nnz and resolved:
            z = denoised(z, scaled.box)
        sizes = np.abs(z)
        check = partial(meets_rows, self.matrix @ z, scaled.sides, self.magnitudes @ sizes)
        feasible = bool(check(1e-11 * sizes.max()))
        answer = self.scaling.restore(answer._replace(x=z), cost)
        return Trial(answer, feasible, feasible or bool(check(1e-7)), resolved)


def solve_checked(
    problem: Instance,
    limits: Limits = DEFAULT_LIMITS,
    start: np.ndarray | None = None,
    usual: ScaledProgram | None = None,
) -> Answer:
    """The answer, which meets each row to a small share of its terms.

    `start` suggests values, of which the integers matter; NaN leaves one open. `usual` saves
    scaling and loading the same matrices for each of many programs.
    """
    first = usual or ScaledProgram(problem, Scaling.of(problem))

    def attempt(scaling: Scaling, limits: Limits) -> Trial:
        scaled = first if scaling is first.scaling else ScaledProgram(problem, scaling)
        return scaled.attempt(problem, limits, start)

    return refine(first.scaling, partial(Scaling.of, problem), attempt, problem.box, limits)
