"""Planning for a nonlinear plant: a local optimum with relaxed or fixed integers, by IPOPT."""

import numpy as np

from ltof_gym import ops
from ltof_gym.control.mpc.plan import NEGLIGIBLE, Plan, limit_weights, roll_out
from ltof_gym.control.mpc.program import HorizonProgram
from ltof_gym.ops import Array
from ltof_gym.solvers.external.ipopt import Ipopt
from ltof_gym.systems.scales import cost_scale

#: Violations cost this many times their price, so that they occur only where they must.
PENALTY = 100.0
OPTIONS = {"mu_strategy": "adaptive", "tol": 1e-7, "max_iter": 150}


class NonlinearPlanner:
    """Multiple shooting. The variables are `z`, and a slack for each state bound and constraint."""

    def __init__(self, program: HorizonProgram, seconds: float) -> None:
        self.program, n = program, program.system.n_states
        limits = np.flatnonzero(program.held & (np.arange(program.held.shape[1]) >= n))
        self.soft_limits = np.concatenate([program.elastic_limits, limits])
        self.n_slacks, self.starts = len(self.soft_limits), list[np.ndarray]()
        # A state with two bounds has a row for each. Its slack eases both.
        rows = np.arange(program.n_controls, program.matrix.shape[0])
        self.sides = [
            (sign, rows[np.isfinite(side[rows, -1].toarray()[:, 0])], side)
            for sign, side in ((-1.0, program.lower), (1.0, program.upper))
        ]
        free = np.full(program.size + self.n_slacks, np.inf)
        options = OPTIONS | {"max_wall_time": min(seconds, 1e20)}
        n_parameters = program.lower.shape[1] + 1 + self.n_slacks
        self.ipopt = Ipopt(self._formula, -free, free, n_parameters, options)

    def forget(self) -> None:
        """Nothing is kept: a start from the last plan could lead to another local optimum."""

    def __call__(self, p: np.ndarray, fixed: np.ndarray | None = None, soft: bool = True) -> Plan:
        """See `Planner`. With `fixed`, it starts from the last relaxed plan."""
        program, n = self.program, self.program.n_controls
        if fixed is None:
            self._begin(p)
        lower, upper = (np.full(program.size + self.n_slacks, side) for side in (0.0, np.inf))
        lower[n : program.size] = -np.inf
        lower[:n], upper[:n] = (program.lower @ p)[:n], (program.upper @ p)[:n]
        if fixed is not None:
            columns, values = program.fixing(fixed)
            lower[columns] = upper[columns] = values
        row = np.concatenate([p, [self.scale], self.weights[self.soft_limits]])
        found = self.ipopt.best(row, self.starts, lbx=lower, ubx=upper)
        if found.status == "failed" and np.isfinite(found.x).all():
            # Its iterates can circle a kink. A fresh barrier from there usually settles.
            found = self.ipopt.attempt(row, found.x, lbx=lower, ubx=upper)
        if not np.isfinite(found.x).all():
            return Plan(None, "failed")
        if fixed is None:
            self.starts = [found.x]
        violations, cost = np.zeros(len(self.weights)), found.cost * self.scale
        violations[self.soft_limits] = found.x[program.size :]
        is_run = not program.system.n_integers or (
            fixed is not None and len(fixed) == program.horizon
        )
        if is_run:
            run = roll_out(program, p[None, : program.layout.size], program.decode(found.x)[None])
            cost, violations = float(run.cost[0]), run.violations[0]
        status = found.status if found.status in ("local", "time_limit") else "failed"
        if not np.isfinite(cost) or (status == "failed" and not is_run):
            return Plan(found.x, "failed", violation=np.inf)
        if violations.max(initial=0.0) <= 10 * NEGLIGIBLE:
            return Plan(found.x, status, cost)
        violation = float(self.weights @ violations)
        return Plan(found.x if soft else None, "infeasible", cost, violation)

    def _begin(self, p: np.ndarray) -> None:
        program, system = self.program, self.program.system
        x, preview, _ = program.layout.split(p[: program.layout.size])
        self.scale = cost_scale(system, preview)
        self.weights = limit_weights(program, p) / self.scale
        held = np.tile((x - system.scales.state_center) / system.scales.state, program.horizon)
        # Where an input is flat, its centre would pass for an optimum.
        self.starts = [
            np.concatenate([np.full(program.n_controls, offset), held, np.zeros(self.n_slacks)])
            for offset in ((0.4, -0.4) if system.scales.has_flat_input else (0.0,))
        ]

    def _formula(self, variables: Array, parameters: Array) -> tuple[Array, Array, Array]:
        program, system = self.program, self.program.system
        z, slack = variables[:, : program.size], variables[0, program.size :]
        p, (scale, *weights) = (part for part in np.split(parameters[0], [program.lower.shape[1]]))
        both = ops.concatenate([z, p[None]])
        before, after, action, signals = (
            ops.matvec(quantity, both).reshape(program.horizon, -1 if quantity.shape[0] else 0)
            for quantity in (
                program.states_before,
                program.states,
                program.actions,
                program.signals,
            )
        )
        drift = (after - system.step(before, action, signals)) / system.scales.state
        cost = system.stage_cost(before, action, signals).sum()
        cost += system.terminal_cost(after[-1:], signals[-1:])[0]
        cost += ops.matvec(program.switching, both)[0, 0]
        cost = cost / scale + PENALTY * (slack * weights).sum()

        rows, n_bounded = ops.matvec(program.matrix, z)[0], len(program.elastic_limits)
        give = np.zeros(len(rows), dtype=object)
        give[program.elastic_rows] = slack[:n_bounded]
        # A locked input meets its rows with equality, and an interior-point method needs room.
        inequalities = [
            sign * (rows[kept] - ops.matvec(side[kept], p[None])[0]) - give[kept] - 1e-9
            for sign, kept, side in self.sides
        ]
        last = after[-1:], action[-1:], signals[-1:]
        values = system.constraint_values(
            *map(np.vstack, zip((before, action, signals), last, strict=True))
        )
        values = (values / system.constraint_scales)[program.held[:, system.n_states :]]
        inequalities.append(values - slack[n_bounded:])
        return np.array([cost], dtype=object), np.concatenate(inequalities), drift
