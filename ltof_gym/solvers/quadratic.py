"""Linear and convex quadratic programs over a polyhedron, with or without integers.

Each solver is built once and called with a row of parameters. A row's answer does not depend on
the rows before it, down to the last digit.
"""

from functools import cached_property

import numpy as np

from ltof_gym.solvers.external import daqp
from ltof_gym.solvers.external.sparse import Highs, Instance, cost_unit, solve
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.solvers.solution import RowSolver, Status
from ltof_gym.structure import QuadraticCost

FEASIBILITY, GAP = 1e-9, 1e-7
#: From this many bounded variables on, a warm start saves more than it takes to erase its traces.
WARM_BOUNDS = 100


def quadratic_solver(region: Polyhedron, cost: QuadraticCost) -> RowSolver:
    """The fastest solver that is exact for this structure."""
    curved = cost.sparse_hessian.nnz
    if not curved or region.integrality.any() or len(region.lower) > daqp.MAX_VARIABLES:
        return SparseSolver(region, cost)
    from ltof_gym.solvers.native.strictly_convex import projecting_solver

    dense = DenseSolver(region, cost)
    return dense if dense.warm else projecting_solver(region, cost, dense) or dense


class DenseSolver:
    """DAQP. Clarabel gives the verdict on a row that it can't solve."""

    def __init__(self, region: Polyhedron, cost: QuadraticCost) -> None:
        assert cost.hessian is not None
        self.region, self.cost, n = region, cost, len(region.lower)
        self.scale = np.abs(cost.dense_hessian).max()
        self.sense = np.zeros(n + region.n_rows, dtype=np.intc)
        self.sense[n:][: len(region.equalities)] = daqp.EQUALITY
        # DAQP keeps pointers into these arrays.
        self.data = (cost.dense_hessian / self.scale, np.zeros(n), region.dense_matrix.copy())
        self.sides = self.bounds(None)
        self.model = daqp.workspace(FEASIBILITY)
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

    @cached_property
    def fallback(self) -> "SparseSolver":
        return SparseSolver(self.region, self.cost)

    def __call__(self, params: np.ndarray) -> tuple[np.ndarray, Status]:
        if self.ready:
            if self.region.varies:
                self.sides = self.bounds(params)
            cost = (self.cost.offset + self.cost.slope @ params) / self.scale
            (upper, lower), sense = self.sides, None if self.warm else self.sense.copy()
            if self.model.update(f=cost, bupper=upper, blower=lower, sense=sense) >= 0:
                x, _, flag, info = self.model.solve()
                if flag == 1 and (self.definite or self.is_stationary(x, cost, info["lam"])):
                    x = self.on_active_set(x, cost, info["lam"]) if self.warm else x
                    return x.clip(self.region.lower, self.region.upper), "optimal"
            self.model.update(sense=self.sense.copy())
        return self.fallback(params)


class SparseSolver:
    """HiGHS for a linear cost; otherwise Clarabel, or SCIP if there are integers."""

    def __init__(self, region: Polyhedron, cost: QuadraticCost) -> None:
        self.region, self.cost, n = region, cost, len(region.lower)
        hessian = cost.sparse_hessian
        self.scale = np.abs(hessian.data).max(initial=0.0)
        self.instance = Instance(
            hessian / (self.scale or 1.0),
            np.zeros(n),
            (region.lower, region.upper),
            region.sparse_matrix,
            region.row_bounds(),
            region.integrality,
            GAP,
        )
        self.highs = None if self.scale else Highs(self.instance)

    def __call__(self, params: np.ndarray) -> tuple[np.ndarray, Status]:
        region, linear = self.region, self.cost.offset + self.cost.slope @ params
        gradient = linear / (self.scale or cost_unit(linear))
        if self.highs is None:
            sides = region.row_bounds(params)
            x, status = solve(self.instance._replace(gradient=gradient, sides=sides))
        else:
            x, status = self.highs.solve(
                gradient, region.row_bounds(params) if region.varies else None
            )
        if x is None:
            return np.full(len(linear), np.nan), status
        # The solver leaves rounding noise on bounds and integers.
        x = np.minimum(np.maximum(x, region.lower), region.upper)
        return np.where(region.integrality, np.rint(x), x) + 0.0, status
