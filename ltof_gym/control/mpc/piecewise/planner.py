"""Solving a piecewise-linear plant's program, with a binary for a hinge only where it matters.

A hinge ``y = max(a, 0)`` starts as ``y >= a, y >= 0``. That relaxes the program, so if the plant
really does as well under the plan, the plan is optimal. Convex costs and limits never need more,
and neither does a battery while wasting energy doesn't pay. Otherwise the hinges that the plan
has left slack get their binaries, and the program is solved again.
"""

import time

import numpy as np

from ltof_gym.control.mpc.extensions import least_violation, with_slacks
from ltof_gym.control.mpc.piecewise.atoms import STRICT
from ltof_gym.control.mpc.piecewise.program import MAX_BOUND, PiecewiseProgram
from ltof_gym.control.mpc.plan import NEGLIGIBLE, Plan, limit_weights, roll_out
from ltof_gym.control.mpc.search import HorizonSearch
from ltof_gym.solvers import small_search
from ltof_gym.solvers.equilibration import with_unit_cost
from ltof_gym.solvers.instance import Instance, Limits

#: Where limits can't be met, bounds allow for passing them by this many scales.
GIVE = 100.0


class PiecewisePlanner:
    """Maps the program's parameters to a plan. With `relax`, integer inputs are continuous."""

    def __init__(self, program: PiecewiseProgram, limits: Limits, relax: bool) -> None:
        self.program, self.limits, self.relax = program, limits, relax
        self.search = HorizonSearch(program)

    def forget(self) -> None:
        """Make the next solve independent of the earlier ones."""
        self.search.forget()

    def __call__(self, p: np.ndarray, fixed: np.ndarray | None = None, soft: bool = True) -> Plan:
        """See `Planner`. The status is "nonconvex" if the signals make the cost so."""
        self.began, self.p, program = time.perf_counter(), p, self.program
        self.is_whole = not self.relax or (fixed is not None and len(fixed) == program.horizon)
        if not program.is_convex_at(p):
            return Plan(None, "nonconvex")
        plan = self._exact(self._instance(fixed, 0.0))
        if plan.status != "infeasible" or not soft or not len(program.soft_rows):
            return plan
        # First the least priced violation, then the least cost within it.
        weights = limit_weights(program, p)[program.soft_limits]
        problem = with_slacks(self._instance(fixed, GIVE), program.soft_rows, weights)
        safest = self._exact(least_violation(problem), is_cost=False)
        if safest.variables is None:
            return Plan(None, "time_limit" if safest.status == "time_limit" else "failed")
        problem.sides[1][-1] = safest.cost * (1 + 1e-8) + NEGLIGIBLE / 10
        plan = self._exact(problem)
        variables = safest.variables if plan.variables is None else plan.variables
        if "time_limit" in (safest.status, plan.status):
            return Plan(variables, "time_limit")
        if safest.variables[program.width :].max() > NEGLIGIBLE:
            return Plan(variables, "infeasible", plan.cost, safest.cost)
        return Plan(variables, "failed") if plan.status == "infeasible" else plan

    def _instance(self, fixed: np.ndarray | None, give: float) -> Instance:
        program, atoms = self.program, self.program.atoms
        problem, self.ranges = program.at(self.p, give)
        self.is_bounded = np.abs(self.ranges).max(0, initial=0.0) <= MAX_BOUND
        problem.integrality[:] &= not self.relax
        problem.integrality[atoms.column[atoms.kind == "comparison"]] = True
        if fixed is not None:
            columns, values = program.fixing(fixed)
            problem.box[0][columns] = problem.box[1][columns] = values
        return problem

    def _exact(self, problem: Instance, is_cost: bool = True) -> Plan:
        """The optimum, after giving binaries to as few hinges as it takes."""
        atoms = self.program.atoms
        hinges = atoms.kind == "hinge"
        if not self.is_bounded[~hinges].all():
            return self._without_bound(~hinges)
        exact = np.zeros(len(hinges), bool)
        while True:
            plan = self._solve(problem, exact)
            if plan.status == "unbounded":
                slack = hinges & ~exact
            elif (z := plan.variables) is None or not self.is_whole:
                return plan
            else:
                above = problem.sides[1][atoms.row] - (problem.matrix @ z)[atoms.row]
                slack = hinges & ~exact & (np.minimum(above, z[atoms.column]) > NEGLIGIBLE)
                if slack.any() and self._comes_true(z, plan.cost if is_cost else np.inf):
                    return plan
            if not slack.any() or plan.status == "time_limit":
                return plan
            if not (slack & self.is_bounded).any():
                return self._without_bound(slack)
            exact |= np.isin(atoms.origin, atoms.origin[slack]) & self.is_bounded

    def _without_bound(self, needed: np.ndarray) -> Plan:
        """An error if the plant lacks a bound; otherwise this observation is far out of range."""
        self.program.require_bounds(needed)
        return Plan(None, "failed")

    def _comes_true(self, z: np.ndarray, cost: float) -> bool:
        """Whether the plant does as well under the plan `z` as the program says."""
        program = self.program
        run = roll_out(program, self.p[None, : program.layout.size], program.decode(z)[None])
        planned = z[program.width :].reshape(2, -1).sum(0) if len(z) > program.width else 0.0
        meets = (run.violations[0, program.soft_limits] <= planned + NEGLIGIBLE).all()
        return meets and run.cost[0] <= cost + 1e-8 * self.cost_size

    def _solve(self, problem: Instance, exact: np.ndarray) -> Plan:
        """The optimum with binaries for the `exact` hinges, and without the others' upper rows."""
        atoms = self.program.atoms
        loose = (atoms.kind == "hinge") & ~exact & (self.is_whole | ~self.is_bounded)
        kept = np.ones(problem.matrix.shape[0], bool)
        kept[atoms.row[loose] + 1] = kept[atoms.row[loose] + 2] = False
        sides = np.array(problem.sides)
        integrality, (lower, upper) = problem.integrality.copy(), np.array(problem.box)
        integrality[atoms.column[exact] + 1] = True
        upper[atoms.column[loose] + 1] = lower[atoms.column[loose] + 1]
        scaled, unit = with_unit_cost(
            problem._replace(
                matrix=problem.matrix[kept],
                sides=tuple(sides[:, kept]),
                box=(lower, upper),
                integrality=integrality & (lower < upper),
            )
        )
        z, status = self._optimum(scaled)
        if z is None:
            return Plan(None, status)
        # A comparison that is false by a rounding error could come out true in the plant.
        near = (atoms.kind == "comparison") & (z[atoms.column] < 0.5) & (self.ranges[0] < -STRICT)
        near &= (problem.matrix @ z - sides[1])[atoms.row] > -STRICT / 100
        if (near := near & (self.ranges[1] > 0)).any():
            sides[1, atoms.row[near]] -= STRICT / 10
            inside = scaled._replace(sides=tuple(sides[:, kept])).with_integers_at(z)
            z = z if (moved := self._optimum(inside)[0]) is None else moved
        self.cost_size = unit * (np.abs(scaled.gradient) @ np.abs(z) + abs(scaled.constant) + 1)
        return Plan(z, status, unit * scaled.cost(z))

    def _optimum(self, problem: Instance) -> tuple[np.ndarray | None, str]:
        if not all(np.isfinite(part).all() for part in (problem.gradient, problem.matrix.data)):
            return None, "failed"
        limits = self.limits.since(self.began)
        if problem.hessian.nnz and not problem.integrality.any() and small_search.is_small(problem):
            answer = small_search.search(problem, limits)
            if answer.status == "optimal" or answer.status == "infeasible":
                return answer.x, answer.status
        return self.search(problem, limits)[:2]
