"""Small quadratic programs without integers, by active-set methods on dense matrices."""

from collections.abc import Callable

import numpy as np

from ltof_gym.solvers.equilibration import Scaling, rescaled
from ltof_gym.solvers.external import daqp
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.solvers.refinement import SMALLEST
from ltof_gym.solvers.solution import Status
from ltof_gym.structure import LinearConstraints, QuadraticCost

FEASIBILITY = 1e-9
#: From this many bounded variables on, a warm start saves more than it takes to erase its traces.
WARM_BOUNDS = 100


def scaled_dense_solver(
    region: Polyhedron, cost: QuadraticCost, scaling: Scaling, seconds: float
) -> Callable[[np.ndarray], np.ndarray]:
    """Maps rows of parameters to their optima, or to NaN where a sturdier solver must judge."""
    from ltof_gym.solvers.native.strictly_convex import projecting_solver

    units, width = scaling.units, cost.slope.shape[1]
    rows = [
        LinearConstraints(
            rescaled(part.sparse_matrix, 1 / sizes, units).toarray(),
            part.offset / sizes,
            rescaled(part.sparse_slope(width), 1 / sizes, np.ones(width))
            if region.varies
            else None,
        )
        for part, sizes in zip(
            (region.equalities, region.inequalities),
            np.split(scaling.rows, [len(region.equalities)]),
            strict=True,
        )
    ]
    region = Polyhedron(region.lower / units, region.upper / units, region.integrality, *rows)
    hessian, slope = cost.dense_hessian * np.outer(units, units), cost.slope * units[:, None]
    cost = QuadraticCost(hessian, cost.offset * units, getattr(slope, "tocsr", slope.copy)())
    dense = DenseSolver(region, cost, seconds)
    batches = None if dense.warm else projecting_solver(region, cost, dense)

    def solve(params: np.ndarray) -> np.ndarray:
        z = batches.solve(params)[0] if batches else np.array([dense(row)[0] for row in params])
        # The tolerances are absolute, so they say nothing about an answer that is all tiny.
        return z * np.where(np.abs(z).max(1, keepdims=True) < SMALLEST, np.nan, units)

    return solve


class DenseSolver:
    """DAQP on a well-scaled program. Any row that it does not solve has "failed"."""

    def __init__(self, region: Polyhedron, cost: QuadraticCost, seconds: float) -> None:
        self.region, self.cost, n = region, cost, len(region.lower)
        self.scale = np.abs(cost.dense_hessian).max()
        self.sense = np.zeros(n + region.n_rows, dtype=np.intc)
        self.sense[n:][: len(region.equalities)] = daqp.EQUALITY
        # DAQP keeps pointers into these arrays.
        self.data = (cost.dense_hessian / self.scale, np.zeros(n), region.dense_matrix.copy())
        self.sides = self.bounds(None)
        self.model = daqp.workspace(FEASIBILITY, seconds)
        self.ready = self.model.setup(*self.data, *self.sides, self.sense.copy())[0] >= 0
        # From a cold start, each bound that ends up active costs an iteration.
        bounded = np.count_nonzero(np.isfinite(region.lower) | np.isfinite(region.upper))
        self.definite = np.linalg.eigvalsh(self.data[0])[0] > 1e-8
        self.warm = self.definite and bounded >= WARM_BOUNDS

    def bounds(self, params: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self.region.row_bounds(params)
        return (
            daqp.finite(np.concatenate([self.region.upper, upper])),
            daqp.finite(np.concatenate([self.region.lower, lower])),
        )

    def on_active_set(self, x: np.ndarray, cost: np.ndarray, duals: np.ndarray) -> np.ndarray:
        """`x` recomputed from its active constraints, which erases the warm start's rounding."""
        n, (hessian, _, matrix) = len(x), self.data
        sides = np.where(duals > 0, *self.sides)
        free, active = duals[:n] == 0, duals[n:] != 0
        exact, rows = np.where(free, 0.0, sides[:n]), matrix[active]
        corner = np.zeros((len(rows), len(rows)))
        system = np.block([[hessian[free][:, free], rows[:, free].T], [rows[:, free], corner]])
        target = np.concatenate(
            [-cost[free] - hessian[free] @ exact, sides[n:][active] - rows @ exact]
        )
        exact[free] = np.linalg.solve(system, target)[: np.count_nonzero(free)]
        return exact

    def is_stationary(self, x: np.ndarray, cost: np.ndarray, duals: np.ndarray) -> bool:
        """Whether each variable's slopes cancel, whatever its unit.

        On a Hessian that looks singular DAQP takes damped steps, and may stop well short.
        """
        (hessian, _, matrix), (bounds, rows) = self.data, np.split(duals, [len(x)])
        residual = hessian @ x + cost + bounds + rows @ matrix
        size = abs(hessian) @ abs(x) + abs(cost) + abs(bounds) + abs(rows) @ abs(matrix)
        return bool((abs(residual) <= 1e-7 * size + 1e-13 * size.max()).all())

    def __call__(self, params: np.ndarray) -> tuple[np.ndarray, Status]:
        if self.ready:
            if self.region.varies:
                self.sides = self.bounds(params)
            cost = (self.cost.offset + self.cost.slope @ params) / self.scale
            (upper, lower), sense = self.sides, None if self.warm else self.sense.copy()
            if self.model.update(f=cost, bupper=upper, blower=lower, sense=sense) >= 0:
                x, _, flag, info = self.model.solve()
                if flag == daqp.OPTIMAL and (
                    self.definite or self.is_stationary(x, cost, info["lam"])
                ):
                    x = self.on_active_set(x, cost, info["lam"]) if self.warm else x
                    return x.clip(self.region.lower, self.region.upper), "optimal"
            self.model.update(sense=self.sense.copy())
        return np.full(len(self.region.lower), np.nan), "failed"
