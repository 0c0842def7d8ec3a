"""Planning for a nonlinear plant: a local optimum of the relaxation, by IPOPT."""

import numpy as np

from ltof_gym import ops
from ltof_gym.control.mpc.dense import Answer
from ltof_gym.control.mpc.program import HorizonProgram
from ltof_gym.ops import Array
from ltof_gym.solvers.external.ipopt import Ipopt
from ltof_gym.systems.scales import cost_scale

#: Violations cost this many times their price, so that they occur only where they must.
PENALTY = 100.0


class NonlinearPlanner:
    """Maps the program's parameters to its input variables and a status, on one thread."""

    def __init__(self, program: HorizonProgram, seconds: float) -> None:
        self.program, n_slacks = program, len(program.bounded)
        lower = np.concatenate([np.full(program.size, -np.inf), np.zeros(n_slacks)])
        # As bounds too, so that the dynamics never see an input outside its range.
        code, width = program.encoding, program.n_controls // program.horizon
        upper = np.full(len(lower), np.inf)
        for side, values in ((lower, code.lower), (upper, code.upper)):
            side[: program.n_controls].reshape(-1, width)[:, : code.size] = values
        options = {"max_wall_time": min(seconds, 1e20), "mu_strategy": "adaptive", "tol": 1e-7}
        n_parameters = program.lower.shape[1] + 1 + n_slacks
        self.ipopt = Ipopt(self._formula, lower, upper, n_parameters, options=options)

    def forget(self) -> None:
        """Nothing is kept: a start from the last plan could lead to another local optimum."""

    def __call__(self, p: np.ndarray) -> Answer:
        program, system = self.program, self.program.system
        x, preview, _ = program.layout.split(p[: program.layout.size])
        scale = cost_scale(system, preview)
        weights = (system.violation_prices(preview) * system.scales.state)[program.bounded] / scale
        held = np.tile((x - system.scales.state_center) / system.scales.state, program.horizon)
        # Where an input is flat, its centre would pass for an optimum.
        starts = [
            np.concatenate([np.full(program.n_controls, offset), held, np.zeros(len(weights))])
            for offset in ((0.4, -0.4) if system.scales.has_flat_input else (0.0,))
        ]
        found = self.ipopt.best(np.concatenate([p, [scale], weights]), starts)
        if found.status != "local":
            late = self.ipopt.solver.stats()["return_status"] == "Maximum_WallTime_Exceeded"
            usable = np.isfinite(found.x).all()
            return found.x if usable else None, "time_limit" if late else "failed"
        return found.x, "infeasible" if (found.x[program.size :] > 1e-5).any() else "local"

    def _formula(self, variables: Array, parameters: Array) -> tuple[Array, Array, Array]:
        program, system = self.program, self.program.system
        n_own = program.lower.shape[1]
        z, slack, p = (
            variables[:, : program.size],
            variables[0, program.size :],
            parameters[:, :n_own],
        )
        both = ops.concatenate([z, p])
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
        cost = cost / parameters[0, n_own] + PENALTY * (slack * parameters[0, n_own + 1 :]).sum()

        rows, inequalities = ops.matvec(program.matrix, z)[0], []
        give = np.zeros(len(rows), dtype=object)
        give[program.state_rows] = slack
        for side, sign in ((program.lower, -1.0), (program.upper, 1.0)):
            kept = np.isfinite(side[:, -1].toarray()[:, 0])
            # A locked input has equal bounds, between which an interior-point method needs room.
            limits = ops.matvec(side[kept], p)[0] + sign * 1e-8
            inequalities.append(sign * (rows[kept] - limits) - give[kept])
        return np.array([cost], dtype=object), np.concatenate(inequalities), drift
