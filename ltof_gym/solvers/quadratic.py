"""Linear and convex quadratic programs over a polyhedron, with or without integers.

Each solver is built once and called with a row of parameters. A row's answer does not depend on
the rows before it, down to the last digit.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from ltof_gym.solvers.checked import ScaledProgram, solve_checked
from ltof_gym.solvers.dense import scaled_dense_solver
from ltof_gym.solvers.equilibration import Scaling
from ltof_gym.solvers.external import daqp
from ltof_gym.solvers.instance import DEFAULT_LIMITS, Answer, Box, Instance, Limits
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.solvers.solution import BatchSolver, RowSolver, Status
from ltof_gym.structure import QuadraticCost, fits_dense

#: Rows of parameters share a scaling if their sizes are nearest to the same power of 2 ** this.
LEVEL_BITS = 12


def quadratic_solver(
    region: Polyhedron, cost: QuadraticCost, limits: Limits = DEFAULT_LIMITS
) -> RowSolver:
    """The fastest solver that is exact for this structure."""
    general, n = SparseSolver(region, cost, limits), len(region.lower)
    small = n <= daqp.MAX_VARIABLES and fits_dense(region.n_rows, n)
    if not cost.sparse_hessian.nnz or region.integrality.any() or not small:
        return general

    @cache
    def dense(level: int) -> Callable[[np.ndarray], np.ndarray]:
        return scaled_dense_solver(region, cost, general.at_level(level).scaling, limits.seconds)

    def solve(params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        levels = general.levels(params)
        if len(distinct := set(levels.tolist())) == 1:
            x = dense(*distinct)(params)
        else:
            x = np.empty((len(params), n))
            for level in distinct:
                x[levels == level] = dense(level)(params[levels == level])
        status = np.full(len(params), "optimal", "U10")
        for row in np.flatnonzero(np.isnan(x[:, 0])).tolist():
            x[row], status[row] = general(params[row])
        return np.where((status == "optimal")[:, None], x, np.nan), status

    return BatchSolver(solve)


class SparseSolver:
    """HiGHS for a linear cost; otherwise Clarabel, or SCIP if there are integers."""

    def __init__(
        self, region: Polyhedron, cost: QuadraticCost, limits: Limits = DEFAULT_LIMITS
    ) -> None:
        self.region, self.cost, self.limits = region, cost, limits
        box, rows = (region.lower, region.upper), (region.sparse_matrix, region.row_bounds())
        self.instance = Instance(cost.sparse_hessian, cost.offset, box, *rows, region.integrality)
        # The parameters that say how large the answer is.
        width = cost.slope.shape[1]
        self.slopes = [
            rows.sparse_slope(width) for rows in (region.equalities, region.inequalities)
        ]
        reads = sum(abs(slope).sum(0) for slope in self.slopes)
        if not region.varies and cost.sparse_hessian.nnz:
            reads = np.asarray(abs(cost.slope).sum(0)).ravel()
        self.telling = np.asarray(reads) > 0
        self.at_level = cache(self._at_level)

    def __call__(self, params: np.ndarray) -> tuple[np.ndarray, Status]:
        answer = self.solve(params, self.limits)
        x, status = answer.x, self.limits.verdict(answer)
        return np.full(len(self.region.lower), np.nan) if x is None else x, status

    def solve(
        self,
        params: np.ndarray,
        limits: Limits = DEFAULT_LIMITS,
        *,
        box: Box | None = None,
        start: np.ndarray | None = None,
    ) -> Answer:
        """`solve_checked` for one row, within another `box` if given, as to fix variables."""
        problem = self.instance._replace(
            gradient=self.cost.offset + self.cost.slope @ params,
            sides=self.region.row_bounds(params) if self.region.varies else self.instance.sides,
            box=self.instance.box if box is None else box,
        )
        return solve_checked(problem, limits, start, self.at_level(int(self.levels(params))))

    def levels(self, params: np.ndarray) -> np.ndarray:
        """The rough size of each row of parameters, as a power of ``2 ** LEVEL_BITS``."""
        sizes = np.abs(params).max(-1, where=self.telling, initial=0.0)
        return (np.frexp(sizes)[1] + LEVEL_BITS // 2) // LEVEL_BITS

    def _at_level(self, level: int) -> ScaledProgram:
        """The program, in the units that suit parameters of this size."""
        params = math.ldexp(1.0, min(level * LEVEL_BITS, 900)) * self.telling
        sides = np.abs(self.instance.sides[1]) + np.hstack([abs(s) @ params for s in self.slopes])
        gradient = np.abs(self.cost.offset) + abs(self.cost.slope) @ params
        typical = self.instance._replace(gradient=gradient, sides=(sides, sides))
        return ScaledProgram(self.instance, Scaling.of(typical))
