"""A linear plant's MIQP or MILP over a horizon, whose matrices no observation changes."""

from functools import cached_property

import numpy as np
from scipy import sparse

from ltof_gym.control.mpc.costs import cost_matrices
from ltof_gym.control.mpc.program import HorizonProgram, is_convex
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

        curvature = system.action_weight - np.diag(self.hull_weight)
        curvature[np.abs(curvature) <= 1e-12 * np.abs(system.action_weight)] = 0.0
        form = (
            self._written_cost(curvature) if system.has_own_cost else self._weighted_cost(curvature)
        )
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

    def _weighted_cost(self, curvature: np.ndarray) -> sparse.csr_matrix:
        """The constructor's terms as a quadratic form over ``[z, p]``, with this action weight."""
        system, error = self.system, self.states - self.scheduled(self.system.reference)
        last = sparse.csr_matrix(system.P)
        weights = sparse.block_diag([*[sparse.csr_matrix(system.Q)] * (self.horizon - 1), last])
        price = self.each(system.consumption.T @ system.price_selector) @ self.signals
        price += self.fixed(system.linear_cost)
        return error.T @ weights @ error + self.actions.T @ (
            self.each(curvature) @ self.actions + price
        )

    def _written_cost(self, curvature: np.ndarray) -> sparse.csr_matrix:
        """The same for a cost that has formulas."""
        stage, final = (form.copy() for form in self.system.derived(cost_matrices))
        own = slice(self.system.n_states, self.system.n_states + self.system.n_actions)
        stage[own, own] = stage[own, own] - self.system.action_weight + curvature
        blocks = [*[sparse.csr_matrix(stage)] * self.horizon, final]
        return self._steps.T @ sparse.block_diag(blocks) @ self._steps

    def _limit_formulas(self) -> None:
        system, n = self.system, self.system.n_states
        if not system.n_constraints:
            return
        own = system.linear_constraints
        assert own is not None
        rows = np.column_stack([own.matrix, own.offset]) / system.constraint_scales[:, None]
        places = np.flatnonzero(self.held & (np.arange(self.held.shape[1]) >= n))
        every = sparse.kron(sparse.identity(self.horizon + 1), rows, format="csr") @ self._steps
        one = self.columns[[-1] * len(places)]
        self._add(every[self.held[:, n:].ravel()], -np.inf * one, 0.0 * one)
        self.elastic_limits = np.append(self.elastic_limits, places)
        self.elastic_rows = slice(self.n_controls, self.n_controls + len(self.elastic_limits))

    @cached_property
    def _steps(self) -> sparse.csr_matrix:
        """``[x, action, signals, 1]`` for each step, and for the end with the last one's held."""
        system, steps = self.system, np.minimum(np.arange(self.horizon + 1), self.horizon - 1)
        parts = [self.states_before, self.states[-system.n_states :], self.actions, self.signals]
        stacked = sparse.vstack([*parts, self.columns[-1]], format="csr")
        states = np.arange((self.horizon + 1) * system.n_states).reshape(self.horizon + 1, -1)
        order, first = [states], states.size
        for width in (system.n_actions, system.n_signals):
            order.append(first + width * steps[:, None] + np.arange(width))
            first += width * self.horizon
        return stacked[np.column_stack([*order, np.full(len(steps), first)]).ravel()]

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


def has_constant_matrices(system: ControlSystem) -> bool:
    """Whether the dynamics and constraints are affine, and the cost is a convex quadratic."""
    if system.linear_dynamics is None or (system.n_constraints and not system.linear_constraints):
        return False
    if not system.has_own_cost:
        return True
    stage, final = system.derived(cost_matrices)
    if stage is None or final is None:
        return False
    n, width = system.n_states, system.n_states + system.n_actions
    rest = stage[:width, :width] - np.diag(np.pad(_hull_weights(system), (n, 0)))
    return is_convex(rest) and is_convex(final[:n, :n])


def _hull_weights(system: ControlSystem) -> np.ndarray:
    """The part of rho that can be charged on the binaries linearly, which is its convex hull."""
    rho = system.action_weight[system.n_inputs :, system.n_inputs :]
    root = np.sqrt(np.diag(rho))
    unit = rho[root > 0][:, root > 0] / np.outer(root[root > 0], root[root > 0])
    share = max(np.linalg.eigvalsh(unit)[0], 0.0) if root.any() else 0.0
    return np.pad(share * root**2, (system.n_inputs, 0))
