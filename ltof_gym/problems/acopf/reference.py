"""The reference solver: IPOPT over the state, the surplus and the powers together."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from ltof_gym import ops
from ltof_gym.problems.acopf.formulation import Formulation, end_power
from ltof_gym.solvers.external.ipopt import Attempt, Ipopt

#: On these matrices the simplest ordering, without scaling or refinement, takes the least time.
QUICK = {
    "max_iter": 70,
    "mumps_pivot_order": 0,
    "mumps_scaling": 0,
    "mumps_permuting_scaling": 0,
    "min_refinement_steps": 0,
    "fast_step_computation": "yes",
}
#: Gives up as soon as the multipliers explode; the shortfall run then decides.
IMPATIENT = {"expect_infeasible_problem": "yes", "max_resto_iter": 0}
RUNS: dict[str, dict[str, object]] = {
    "warm": {**QUICK, **IMPATIENT, "warm_start_init_point": "yes", "mu_init": 1e-3},
    "flat": {**QUICK, "mu_strategy": "adaptive", "max_resto_iter": 10},
    "shortfall": {"max_iter": 200, "mumps_pivot_order": 0, "mu_strategy": "adaptive", "tol": 1e-6},
    "cautious": {"expect_infeasible_problem": "yes"},
}
#: Loads can't be served if the least imbalance at some node is above this, in p.u.
SHORTFALL = 1e-5
#: Warm starts are the optima at multiples of this share of the nominal loads.
LEVEL_STEP = 0.05


class Reference:
    """Minimizes the cost, or with `projects` the distance to set-points given after the loads.

    Limit k is tightened by ``margins[k]``.
    """

    def __init__(self, formulation: Formulation, margins: np.ndarray, projects: bool) -> None:
        self.formulation, self.projects = formulation, projects
        self._solvers: dict[str, Ipopt] = {}
        self._anchors: dict[int, Attempt] = {}
        slots, n_powers = len(formulation.held), formulation.n_powers
        ranges = formulation.ranges.copy()
        ranges[formulation.limited, (formulation.sign > 0) * 1] -= formulation.sign * margins
        # Margins that meet can cross by a rounding error.
        ranges.sort(axis=1)
        self.bounds = np.vstack([ranges[: 2 * slots], formulation.bounds[:n_powers]])
        self.decided = np.append(2 * slots + np.arange(n_powers), formulation.slot[n_powers:])
        flow, spread = np.split(ranges[2 * slots :], [2 * len(formulation.grid.branches)])
        self.rated = np.flatnonzero(np.isfinite(flow[:, 1]))
        self.angled = np.flatnonzero(np.isfinite(spread).any(1))
        flow[:, 1] **= 2
        self.rows = np.vstack([flow[self.rated], spread[self.angled], np.zeros((slots, 2))])

    def _formula(self, variables: ops.Array, row: ops.Array) -> tuple[ops.Array, ...]:
        form, grid = self.formulation, self.formulation.grid
        slots, n_loads = len(form.held), len(form.load_slot)
        x, va, vm = variables[:, self.decided], variables[:, 0:slots:2], variables[:, 1:slots:2]
        ends = grid.branches.ends
        spread = va[:, ends[:, 0]] - va[:, ends[:, 1]]
        cos, sin = ops.cos(spread).repeat(2, 1), ops.sin(spread)
        sin = ops.stack([sin, -sin]).reshape(1, -1)
        near, far = ends.ravel(), ends[:, ::-1].ravel()
        admittance = grid.branches.admittance.reshape(-1, 4).T
        # As casadi's own vectors, which build several times faster than arrays of symbols.
        columns = map(ops.from_symbols, (vm[:, near], vm[:, far], cos, sin, *admittance))
        p, q = map(ops.to_symbols, end_power(*columns)[:2])
        terms = [
            (p, 2 * near),
            (q, 2 * near + 1),
            ((vm**2).repeat(2, 1) * (grid.nodes.shunt * [1, -1]).ravel(), np.arange(slots)),
            (row[:, :n_loads] / grid.base_mva, form.load_slot),
            (-x[:, : form.n_powers], form.slot[: form.n_powers]),
        ]
        leaving = sum(ops.matvec(_scatter(slot, slots), values) for values, slot in terms)
        balance = leaving - form.schedule - variables[:, slots : 2 * slots]
        if self.projects:
            cost = ((x - row[:, n_loads:]) ** 2).sum(-1)
        else:
            cost = form.cost(x, variables[:, form.slack_surplus])
        flow = p[:, self.rated] ** 2 + q[:, self.rated] ** 2
        return cost, ops.concatenate([flow, spread[:, self.angled]]), balance

    def _shortfall_formula(self, variables: ops.Array, row: ops.Array) -> tuple[ops.Array, ...]:
        imbalance = variables[:, len(self.bounds) :]
        _, limits, balance = self._formula(variables, row)
        return (imbalance**2).sum(-1) / SHORTFALL, limits, balance - imbalance

    def _run(self, name: str, row: np.ndarray, start: np.ndarray, **duals: np.ndarray) -> Attempt:
        if name not in self._solvers:
            formula = self._shortfall_formula if name == "shortfall" else self._formula
            free = np.tile([-np.inf, np.inf], (len(start) - len(self.bounds), 1))
            lower, upper = np.vstack([self.bounds, free]).T
            self._solvers[name] = Ipopt(formula, lower, upper, len(row), options=RUNS[name])  # type: ignore[arg-type]
            # One row with two sides is cheaper than two rows.
            self._solvers[name].sides |= {"lbg": self.rows[:, 0], "ubg": self.rows[:, 1]}
        return self._solvers[name].attempt(row, start, **duals)

    @cached_property
    def flat_start(self) -> np.ndarray:
        """Voltages of 1, the angles of the unloaded grid, and powers amid their limits."""
        slots = len(self.formulation.held)
        finite = np.isfinite(self.bounds).all(1)
        start = np.where(finite[:, None], self.bounds, 0.0).mean(1)
        start[0:slots:2], start[1:slots:2] = _unloaded_angles(self.formulation), 1.0
        return np.clip(start, *self.bounds.T)

    def solve(self, row: np.ndarray) -> Attempt:
        """Solve quickly from the optimum at a similar total load, and failing that with care."""
        nominal = self.formulation.nominal_loads
        if self.projects or not nominal.any():
            return self.solve_cold(row)
        level = round(np.clip(row @ nominal / (nominal @ nominal), 0, 3) / LEVEL_STEP)
        if level not in self._anchors:
            self._anchors[level] = self.solve_cold(level * LEVEL_STEP * nominal)
        near = self._anchors[level]
        if near.status != "local":
            return self.solve_cold(row)
        duals = {"lam_g0": near.multipliers, "lam_x0": near.bound_multipliers}
        return self._or_with_care(self._run("warm", row, near.x, **duals), row)

    def solve_cold(self, row: np.ndarray) -> Attempt:
        """Solve quickly from the flat start, and failing that with care."""
        return self._or_with_care(self._run("flat", row, self.flat_start), row)

    def _or_with_care(self, quick: Attempt, row: np.ndarray) -> Attempt:
        """IPOPT is slow to call a problem infeasible, so first find the least imbalance."""
        if quick.status == "local":
            return quick
        start = np.append(self.flat_start, np.zeros(len(self.formulation.held)))
        least = self._run("shortfall", row, start)
        start, imbalance = np.split(least.x, [len(self.bounds)])
        if least.status != "local":
            start = self.flat_start
        elif abs(imbalance).max() > SHORTFALL:
            return quick._replace(status="infeasible")
        return self._run("cautious", row, start)


def _scatter(slot: np.ndarray, slots: int) -> sparse.coo_array:
    """The matrix that adds entry k to ``slot[k]``, or nowhere if that is -1."""
    used = np.flatnonzero(slot >= 0)
    return sparse.coo_array((np.ones(len(used)), (slot[used], used)), (slots, len(slot)))


def _unloaded_angles(formulation: Formulation) -> np.ndarray:
    """The angles that best absorb the transformers' phase shifts, which can reach 150 degrees."""
    grid = formulation.grid
    size, admittance = len(grid.nodes), grid.branches.admittance
    mutual = admittance[:, 0, 2] + 1j * admittance[:, 0, 3]
    shift = np.angle(-mutual / (admittance[:, 1, 0] + 1j * admittance[:, 1, 1]))
    across = (_scatter(grid.branches.ends[:, 0], size) - _scatter(grid.branches.ends[:, 1], size)).T
    weighted = across.T * abs(mutual)
    anchor = formulation.held[::2] * 1.0
    matrix = (weighted @ across + sparse.diags_array(anchor)).tocsc()
    return spsolve(matrix, weighted @ shift + anchor * np.nan_to_num(grid.nodes.angle))
