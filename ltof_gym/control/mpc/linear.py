"""Planning for a linear plant, with a least-violating plan where the bounds can't be met."""

import time

import numpy as np

from ltof_gym.control.mpc.dense import Condensed, Daqp
from ltof_gym.control.mpc.extensions import least_violation, with_slacks
from ltof_gym.control.mpc.linear_program import LinearProgram
from ltof_gym.control.mpc.plan import NEGLIGIBLE, Plan, limit_weights
from ltof_gym.control.mpc.search import HorizonSearch
from ltof_gym.solvers import dispatch
from ltof_gym.solvers.equilibration import with_unit_cost
from ltof_gym.solvers.external import daqp
from ltof_gym.solvers.instance import Instance, Limits

#: The most inputs and states over a horizon whose dynamics are eliminated with dense matrices.
MAX_DENSE_VARIABLES = 4_000


def condense(program: LinearProgram) -> Condensed | None:
    """The dense form, where DAQP is the fastest exact solver."""
    small = program.n_controls <= daqp.MAX_VARIABLES and program.size <= MAX_DENSE_VARIABLES
    curved = program.hessian.count_nonzero() and program.n_controls
    return Condensed(program) if small and curved else None


class LinearPlanner:
    """DAQP on the condensed program if there is one, and otherwise a sparse solver."""

    def __init__(self, program: LinearProgram, condensed: Condensed | None, limits: Limits) -> None:
        self.program, self.limits, self.search = program, limits, HorizonSearch(program)
        # Each depth of fixed integers has a workspace, so that its warm start stays apt.
        self.condensed, self.workspaces = condensed, dict[int, Daqp]()

    def forget(self) -> None:
        """Make the next solve independent of the earlier ones."""
        self.search.forget()
        for workspace in self.workspaces.values():
            workspace.is_warm = False

    def __call__(self, p: np.ndarray, fixed: np.ndarray | None = None, soft: bool = True) -> Plan:
        """See `Planner`."""
        self.began, shifts = time.perf_counter(), None
        depth = 0 if fixed is None else len(fixed)
        if self.condensed and depth not in self.workspaces:
            self.workspaces[depth] = Daqp(self.condensed, self.limits.seconds)
        self.daqp = self.workspaces.get(depth)
        if fixed is None:
            self.sides = None
        else:
            if self.sides is None:
                self.sides = np.array([self.program.lower @ p, self.program.upper @ p])
            shifts, (columns, values) = np.zeros(self.sides.shape), self.program.fixing(fixed)
            shifts[:, columns] = values - self.sides[:, columns]
        plan = self._solve(p, shifts, self.limits.seconds)
        if plan.status == "infeasible" and soft and len(self.program.elastic_limits):
            return self._least_violating(p, shifts)
        return plan

    def _solve(self, p: np.ndarray, shifts: np.ndarray | None, seconds: float) -> Plan:
        """The best plan with the sides of the program's rows moved by `shifts`."""
        if self.daqp and (plan := self.daqp(p, shifts, seconds)).status != "failed":
            return plan
        return self._solve_sparse(p, shifts)

    def _solve_sparse(self, p: np.ndarray, shifts: np.ndarray | None) -> Plan:
        problem, unit = with_unit_cost(self.program.instance(p, shifts))
        z, status = self.search(problem, self._left())[:2]
        # DAQP's costs lack another constant, so they can't be ranked against this one.
        return Plan(z, status, np.inf if z is None or self.daqp else unit * problem.cost(z))

    def _least_violating(self, p: np.ndarray, shifts: np.ndarray | None) -> Plan:
        """Find the least violation, widen the bounds by it, and take the cheapest plan within."""
        program, count = self.program, len(self.program.elastic_limits)
        weights = limit_weights(program, p)[program.elastic_limits]
        problem = least_violation(with_slacks(self._limits(p, shifts), np.arange(count), weights))
        # The relaxation is much quicker, and its violation is the least if integers can match it.
        for integral in (False, True) if program.binary.any() else (False,):
            relaxed = problem._replace(integrality=problem.integrality & integral)
            safest, verdict = dispatch.solve(relaxed, self._left())[:2]
            if safest is None:
                return Plan(None, "time_limit" if verdict == "time_limit" else "failed")
            violation = safest[-2 * count :].reshape(2, -1).sum(0)
            wider = np.zeros((2, program.matrix.shape[0])) + (0.0 if shifts is None else shifts)
            wider[:, program.elastic_rows] = np.outer([-1, 1], violation + NEGLIGIBLE / 10)
            plan = self._solve(p, wider, self._left().seconds)
            if plan.variables is not None or plan.status != "infeasible":
                break
        violated = violation.max() > NEGLIGIBLE
        if plan.variables is None and not violated and plan.status == "infeasible":
            # The bounds can be met, so the verdict was numerical, or hid an unbounded cost.
            plan = self._solve_sparse(p, wider)
        status = "failed" if plan.status == "infeasible" else plan.status
        status = "infeasible" if violated else status
        return Plan(
            safest if plan.variables is None else plan.variables,
            "time_limit" if "time_limit" in (verdict, plan.status) else status,
            plan.cost,
            float(weights @ violation) * violated,
        )

    def _limits(self, p: np.ndarray, shifts: np.ndarray | None) -> Instance:
        """The constraints in their smaller form, which for many states is the one without them."""
        dense = self.condensed
        if self.daqp and dense and dense.is_plain and dense.matrix.size < self.program.dynamics.nnz:
            return self.daqp.limits(p, shifts)
        return self.program.instance(p, shifts)

    def _left(self) -> Limits:
        return self.limits.since(self.began)
