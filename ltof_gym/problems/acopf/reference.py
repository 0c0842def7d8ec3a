"""The reference solver: IPOPT over the state and the injections."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ltof_gym import ops
from ltof_gym.problems.acopf.costs import polyval
from ltof_gym.problems.acopf.interior_point.data import Instances, Iterates
from ltof_gym.problems.acopf.interior_point.optimizer import COLD, WARM
from ltof_gym.problems.acopf.model import GridModel
from ltof_gym.problems.acopf.newton import end_power
from ltof_gym.problems.acopf.scenario import Scenario
from ltof_gym.solvers.external.ipopt import Attempt, Ipopt
from ltof_gym.solvers.solution import Status

RUNS: dict[str, dict[str, object]] = {
    "warm": {
        "warm_start_init_point": "yes",
        "mu_init": 1e-3,
        # On these matrices the simplest ordering, without scaling or refinement, is the fastest.
        "mumps_pivot_order": 0,
        "mumps_scaling": 0,
        "mumps_permuting_scaling": 0,
        "min_refinement_steps": 0,
        "fast_step_computation": "yes",
        # Give up as soon as the multipliers explode.
        "expect_infeasible_problem": "yes",
        "max_resto_iter": 0,
    },
    "cold": {"expect_infeasible_problem": "yes", "mumps_pivot_order": 0, "max_iter": 200},
}
#: Warm starts are the optima at multiples of this share of the nominal loads.
LEVEL_STEP = 0.05
#: A warm run gives up after this many times the iterations of the typical optimum.
PATIENCE = 2


class ReferenceSolver:
    """Minimizes the cost, or with `projects` the distance to given set-points, a row at a time."""

    def __init__(
        self,
        model: GridModel,
        scenario_of: Callable[[np.ndarray], Scenario],
        time_limit: float,
        projects: bool = False,
    ) -> None:
        self.model, self._scenario_of, self._time_limit = model, scenario_of, time_limit
        self.optimizer = model.projector if projects else model.optimizer
        self.program, form, branches = self.optimizer.program, model.form, model.form.grid.branches
        self._solvers: dict[str, Ipopt] = {}
        self._anchors: dict[int, Iterates | None] = {}
        modelled = form.modelled.closed[0]
        self._rated = np.flatnonzero((np.isfinite(branches.rating) & modelled).repeat(2))
        self._angled = np.flatnonzero(np.isfinite(branches.angle_limits).any(1) & modelled)
        self._variables = np.r_[: form.n_slots, form.first_output : self.program.size]
        self._constraints = np.r_[
            form.first_flow + self._rated,
            form.first_spread + self._angled,
            form.n_slots : 2 * form.n_slots,
        ]

    def solve(
        self, params: np.ndarray, target: np.ndarray | None = None
    ) -> tuple[np.ndarray, Status]:
        """One row's set-points, and the verdict.

        IPOPT starts from the optimum at a similar total load. It is slow to call a row infeasible,
        so if that fails, the compiled method seeks the least imbalance, or a better start.
        """
        deadline, params = time.perf_counter() + self._time_limit, params[None]
        scenario, nothing = self._scenario_of(params), np.full(len(self.model.form.names), np.nan)
        if scenario.islanded.any():
            return nothing, "infeasible"
        instance = self.program.instances(
            scenario, params, None if target is None else target[None]
        )
        anchor = self._anchor(params[0], scenario.margins) if target is None else None
        attempt = anchor and self.attempt("warm", instance, anchor)
        if not attempt or attempt.status not in ("local", "time_limit"):
            flat = self.program.flat_start
            found = self.optimizer.solve(instance, anchor or flat, WARM if anchor else COLD)
            if found.infeasible[0]:
                return nothing, "infeasible"
            for run, start in [("warm", found.points)] * int(found.solved[0]) + [("cold", flat)]:
                if time.perf_counter() > deadline:
                    return nothing, "time_limit"
                if (attempt := self.attempt(run, instance, start)).status == "local":
                    break
        assert attempt is not None
        values = np.zeros((1, self.program.size))
        values[0, self._variables] = attempt.x
        return self.program.set_points(values)[0], attempt.status

    def _anchor(self, params: np.ndarray, margins: np.ndarray) -> Iterates | None:
        layout = self.model.form.parameters
        loads, nominal = params[layout.columns["loads"]], layout.nominal[layout.columns["loads"]]
        level = round(np.clip(loads @ nominal / (nominal @ nominal or 1.0), 0, 3) / LEVEL_STEP)
        if level not in self._anchors:
            found = self.model.solve_at(level * LEVEL_STEP, margins)
            self._anchors[level] = found.points if found.solved[0] else None
        return self._anchors[level]

    def attempt(self, run: str, instance: Instances, start: Iterates) -> Attempt:
        """One of `RUNS` on one row. Its multipliers end with those of the power balances."""
        form, flows = self.model.form, slice(len(self._rated))
        values = start.values[0, self._variables]
        bounds, sides = instance.ranges[0, self._variables], instance.ranges[0, self._constraints]
        bounds[: form.n_slots : 2] += values[: form.n_slots : 2, None]
        sides[flows, 1] **= 2
        row = np.concatenate([instance.schedule[0], instance.linear[0], instance.closed[0]])
        limits = dict(zip(("lbx", "ubx", "lbg", "ubg"), [*bounds.T, *sides.T], strict=True))
        if run not in self._solvers:
            import casadi

            patience = PATIENCE * int(self.model.typical_solve.iterations[0])
            options = {"max_iter": patience, "max_wall_time": self._time_limit} | RUNS[run]
            self._solvers[run] = Ipopt(self._formula, bounds[:, 0], bounds[:, 1], len(row), options)
            self._solvers[run].sides = {side: casadi.DM(values) for side, values in limits.items()}
        # Converting them takes a tenth of a small solve.
        inputs = limits if form.limits_outputs else {}
        if run == "warm":
            duals = np.diff(start.duals[0])[:, 0]
            duals[form.n_slots : 2 * form.n_slots] = start.prices[0]
            duals *= self.program.price_unit
            inputs |= {"lam_x0": duals[self._variables], "lam_g0": duals[self._constraints]}
            inputs["lam_g0"][flows] /= 2 * np.sqrt(sides[flows, 1])
        return self._solvers[run].attempt(row, values, **inputs)

    def _formula(self, variables: ops.Array, row: ops.Array) -> tuple[ops.Array, ...]:
        form, program, circuit = self.model.form, self.program, self.model.circuit
        slots, ends = form.n_slots, form.grid.branches.ends
        schedule, linear, closed = np.split(row, np.cumsum([slots, len(program.priced)]), axis=1)
        va, vm, injections = variables[:, 0:slots:2], variables[:, 1:slots:2], variables[:, slots:]
        spread = va[:, ends[:, 0]] - va[:, ends[:, 1]]
        cos, sin = ops.cos(spread).repeat(2, 1), ops.sin(spread)
        sin = ops.stack([sin, -sin]).reshape(1, -1)
        near, far = ends.ravel(), ends[:, ::-1].ravel()
        # As casadi's own vectors, which build several times faster than arrays of symbols.
        columns = map(ops.from_symbols, (vm[:, near], vm[:, far], cos, sin, *circuit.admittance.T))
        powers = end_power(*columns)[:2]
        if form.parameters.has_outages:
            powers = tuple(power * ops.from_symbols(closed.repeat(2, 1)) for power in powers)
        p, q = map(ops.to_symbols, powers)
        terms = [
            (p, 2 * near, 1.0),
            (q, 2 * near + 1, 1.0),
            ((vm**2).repeat(2, 1), np.arange(slots), circuit.shunt * np.resize([1, -1], slots)),
            (injections, program.slots[:, 0], -1.0),
            (injections, program.slots[:, 1], -program.gain),
        ]
        surplus = sum(ops.matvec(_scatter(*term[1:], slots), term[0]) for term in terms) - schedule
        priced = variables[:, np.searchsorted(self._variables, program.priced)]
        cost = (polyval(program.cost, priced) + linear * priced).sum(-1) * program.price_unit
        flow = p[:, self._rated] ** 2 + q[:, self._rated] ** 2
        return cost, ops.concatenate([flow, spread[:, self._angled]]), surplus


def _scatter(slot: np.ndarray, weight: Any, slots: int) -> sparse.coo_array:
    """The matrix that adds ``weight[k]`` times entry k to ``slot[k]``."""
    weight = weight + np.zeros(len(slot))
    used = np.flatnonzero(weight)
    return sparse.coo_array((weight[used], (slot[used], used)), (slots, len(slot)))
