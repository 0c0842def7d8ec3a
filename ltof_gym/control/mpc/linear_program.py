"""A linear plant's MIQP or MILP over a horizon, whose matrices no observation changes."""

from functools import cached_property

import numpy as np
from scipy import sparse

from ltof_gym.control.mpc.program import HorizonProgram
from ltof_gym.solvers.instance import Instance
from ltof_gym.structure import as_sparse
from ltof_gym.systems import ControlSystem


class LinearProgram(HorizonProgram):
    """Adds ``dynamics @ z = drive @ p`` and the cost ``z' hessian z / 2 + (gradient @ p)' z``."""

    def __init__(
        self, system: ControlSystem, horizon: int, relax: bool, terminal_bounds: bool
    ) -> None:
        self.hull_weight = np.zeros(system.n_actions) if relax else _hull_weights(system)
        super().__init__(system, horizon, relax, terminal_bounds)
        code, each, plant = self.encoding, self.each, system.linear_dynamics
        assert plant is not None
        self.poles = np.linalg.eigvals(plant.A)
        self.hull_cost = self.hull_weight[code.owner] * code.gap * (2 * code.start + code.gap)
        drift = self.states - each(plant.A) @ self.states_before - each(plant.B) @ self.actions
        drift -= each(plant.E) @ self.signals
        drift = each(np.diag(1 / system.scales.state)) @ (drift - self.fixed(plant.offset))
        self.dynamics, self.drive = drift[:, : self.size], -drift[:, self.size :]

        error = self.states - self.scheduled(system.reference)
        last = sparse.csr_matrix(system.P)
        weights = sparse.block_diag([*[sparse.csr_matrix(system.Q)] * (horizon - 1), last])
        curvature = system.action_weight - np.diag(self.hull_weight)
        curvature[np.abs(curvature) <= 1e-12 * np.abs(system.action_weight)] = 0.0
        price = each(system.consumption.T @ system.price_selector) @ self.signals
        price += self.fixed(system.linear_cost)
        form = error.T @ weights @ error + self.actions.T @ (each(curvature) @ self.actions + price)
        form += self.variables.T @ self.fixed(self.hull_cost) + self.switching.T @ self.columns[-1]
        self.constant = form.tocsr()[self.size :, self.size :]
        form = (form + form.T).tocsr()[: self.size]
        self.hessian, self.gradient = form[:, : self.size], form[:, self.size :]

    def instance(self, p: np.ndarray, shifts: np.ndarray | None) -> Instance:
        """The program at `p`, with the two sides of `matrix` moved by `shifts`."""
        n, drive, (hessian, matrix, binary) = self.n_controls, self.drive @ p, self._matrices
        sides = np.array([self.lower @ p, self.upper @ p]) + (0.0 if shifts is None else shifts)
        free = np.outer([-1, 1], np.full(self.size - n, np.inf))
        box, rows = np.hstack([sides[:, :n], free]), np.hstack([sides[:, n:], [drive, drive]])
        problem = Instance(hessian, self.gradient @ p, tuple(box), matrix, tuple(rows), binary)
        return problem._replace(constant=float(p @ (self.constant @ p)))

    @cached_property
    def _matrices(self) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray]:
        rows = sparse.vstack([self.matrix[self.n_controls :], self.dynamics])
        binary = np.pad(self.binary, (0, self.size - self.n_controls))
        return as_sparse(self.hessian), as_sparse(rows), binary

    def _followers(self) -> np.ndarray:
        """With equal gaps and rising charges the cheaper binaries fill first by themselves."""
        code = self.encoding
        in_order = [
            self.hull_weight[action] > 0
            and np.ptp(code.gap[code.owner == action]) == 0
            and not (code.owner[code.risers] == action).any()
            for action in code.owner[code.followers]
        ]
        return code.followers[~np.array(in_order, bool)]


def _hull_weights(system: ControlSystem) -> np.ndarray:
    """The part of rho that can be charged on the binaries linearly, which is its convex hull."""
    rho = system.action_weight[system.n_inputs :, system.n_inputs :]
    root = np.sqrt(np.diag(rho))
    unit = rho[root > 0][:, root > 0] / np.outer(root[root > 0], root[root > 0])
    share = max(np.linalg.eigvalsh(unit)[0], 0.0) if root.any() else 0.0
    return np.pad(share * root**2, (system.n_inputs, 0))
