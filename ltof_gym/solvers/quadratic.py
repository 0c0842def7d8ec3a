"""Linear and convex quadratic programs over a polyhedron, with or without integers.

Each solver is built once and called with a row's linear cost and parameters. A row's answer
does not depend on the rows before it, down to the last digit.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.solvers.solution import Status

QuadraticSolver: TypeAlias = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, Status]]

#: DAQP factors dense matrices, which stops paying at about this many variables.
MAX_DENSE_VARIABLES = 1_000
FEASIBILITY = 1e-9


def quadratic_solver(region: Polyhedron, hessian: np.ndarray | None) -> QuadraticSolver:
    """The fastest solver that is exact for this structure."""
    if hessian is None or not hessian.any():
        return Highs(region, None)
    if region.integrality.any():
        return Scip(region, hessian)
    if len(hessian) > MAX_DENSE_VARIABLES:
        return Highs(region, hessian)
    return Daqp(region, hessian)


class Daqp:
    """A dense dual active-set solver. HiGHS gives the verdict on a row that it can't solve."""

    EQUALITY, INFINITY = 5, 1e30

    def __init__(self, region: Polyhedron, hessian: np.ndarray) -> None:
        import daqp

        self.region, self.hessian = region, hessian
        self.scale = np.abs(hessian).max()
        self.sense = np.zeros(len(hessian) + len(region.matrix), dtype=np.intc)
        self.sense[len(hessian) :][: len(region.equalities)] = self.EQUALITY
        # DAQP keeps pointers into these arrays.
        self.data = (hessian / self.scale, np.zeros(len(hessian)), region.matrix.copy())
        self.sides = self.bounds(None)
        self.model = daqp.Model()
        self.model.settings = {"primal_tol": FEASIBILITY}
        self.ready = self.model.setup(*self.data, *self.sides, self.sense.copy())[0] >= 0
        # From a cold start, each bound that ends up active costs an iteration.
        bounded = np.count_nonzero(np.isfinite(region.lower) | np.isfinite(region.upper))
        self.warm = bounded >= 64 and np.linalg.eigvalsh(self.data[0])[0] > 1e-8

    def bounds(self, params: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self.region.row_bounds(params)
        return (
            np.minimum(np.concatenate([self.region.upper, upper]), self.INFINITY),
            np.maximum(np.concatenate([self.region.lower, lower]), -self.INFINITY),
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

    @cached_property
    def fallback(self) -> "Highs":
        return Highs(self.region, self.hessian)

    def __call__(self, linear: np.ndarray, params: np.ndarray) -> tuple[np.ndarray, Status]:
        if self.ready:
            if self.region.varies:
                self.sides = self.bounds(params)
            cost, sense = linear / self.scale, None if self.warm else self.sense.copy()
            upper, lower = self.sides
            if self.model.update(f=cost, bupper=upper, blower=lower, sense=sense) >= 0:
                x, _, flag, info = self.model.solve()
                if flag == 1:
                    x = self.on_active_set(x, cost, info["lam"]) if self.warm else x
                    return x.clip(self.region.lower, self.region.upper), "optimal"
            self.model.update(sense=self.sense.copy())
        return self.fallback(linear, params)


class Highs:
    """HiGHS, for LPs, MILPs and large QPs."""

    def __init__(self, region: Polyhedron, hessian: np.ndarray | None) -> None:
        import highspy
        from scipy import sparse

        self.region, self.model = region, highspy.Highs()
        self.scale = None if hessian is None else np.abs(hessian).max()
        for option, value in {
            "output_flag": False,
            "mip_rel_gap": 1e-7,
            "mip_abs_gap": 1e-9,
            # This heuristic alone takes longer than solving a small MILP.
            "mip_heuristic_run_feasibility_jump": False,
            "mip_feasibility_tolerance": 1e-8,
            "primal_feasibility_tolerance": 1e-8,
        }.items():
            self.model.setOptionValue(option, value)
        n, rows = len(region.lower), sparse.csr_array(region.matrix)
        self.columns = np.arange(n, dtype=np.int32)
        self.rows = np.arange(rows.shape[0], dtype=np.int32)
        self.model.addVars(n, region.lower, region.upper)
        self.model.addRows(
            len(self.rows), *region.row_bounds(), rows.nnz, rows.indptr, rows.indices, rows.data
        )
        if region.integrality.any():
            self.model.changeColsIntegrality(n, self.columns, region.integrality.astype(np.uint8))
        else:
            # Presolve costs more than it saves on a small LP that is solved many times.
            self.model.setOptionValue("presolve", "off" if rows.nnz < 20_000 else "choose")
        if hessian is not None:
            half = sparse.csc_array(np.tril(hessian) / self.scale)
            form = highspy.HessianFormat.kTriangular
            self.model.passHessian(n, half.nnz, form, half.indptr, half.indices, half.data)

    def __call__(self, linear: np.ndarray, params: np.ndarray) -> tuple[np.ndarray, Status]:
        if self.region.varies:
            self.model.changeRowsBounds(len(self.rows), self.rows, *self.region.row_bounds(params))
        # The tolerances are absolute, so costs in cents and in millions are brought near 1.
        verdict = self.run(linear / (self.scale or np.abs(linear).max() or 1.0))
        x = np.array(self.model.getSolution().col_value)
        if verdict == "kUnboundedOrInfeasible":
            verdict = "kUnbounded" if self.run(0 * linear) == "kOptimal" else "kInfeasible"
        if verdict == "kOptimal":
            return _tidy(x, self.region), "optimal"
        known: dict[str, Status] = {"kInfeasible": "infeasible", "kUnbounded": "unbounded"}
        return np.full(len(linear), np.nan), known.get(verdict, "failed")

    def run(self, cost: np.ndarray) -> str:
        self.model.changeColsCost(len(cost), self.columns, cost)
        self.model.clearSolver()
        self.model.run()
        return self.model.getModelStatus().name


class Scip:
    """SCIP, for quadratic costs with integers."""

    def __init__(self, region: Polyhedron, hessian: np.ndarray) -> None:
        self.region, self.scale = region, np.abs(hessian).max()
        self.hessian = hessian / self.scale

    def __call__(self, linear: np.ndarray, params: np.ndarray) -> tuple[np.ndarray, Status]:
        from pyscipopt import Model, quicksum

        region, model = self.region, Model()
        model.hideOutput()
        model.setParam("numerics/feastol", 1e-7)
        x = [
            model.addVar(lb=lower, ub=upper, vtype="I" if integer else "C")
            for lower, upper, integer in zip(
                region.lower, region.upper, region.integrality, strict=True
            )
        ]
        for row, lower, upper in zip(region.matrix, *region.row_bounds(params), strict=True):
            total = quicksum(row[j] * x[j] for j in np.flatnonzero(row))
            model.addCons(total == upper if lower == upper else total <= upper)
        # SCIP takes a linear objective only, so the quadratic part is bounded by a variable.
        curvature = model.addVar(lb=0)
        pairs = zip(*np.nonzero(self.hessian), strict=True)
        model.addCons(quicksum(self.hessian[i, j] / 2 * x[i] * x[j] for i, j in pairs) <= curvature)
        model.setObjective(curvature + quicksum(map(np.multiply, linear / self.scale, x)))
        model.optimize()
        verdict = model.getStatus()
        if verdict == "optimal":
            return _tidy(np.array([model.getVal(entry) for entry in x]), region), "optimal"
        status: Status = verdict if verdict in ("infeasible", "unbounded") else "failed"
        return np.full(len(x), np.nan), status


def _tidy(x: np.ndarray, region: Polyhedron) -> np.ndarray:
    """Remove the solver's rounding noise from bounds and integers."""
    x = np.clip(x, region.lower, region.upper)
    return np.where(region.integrality, np.round(x), x) + 0.0
