"""The one formulation: what is decided, what follows from it, and what is limited.

Each node has two slots, 2k and 2k + 1, for active power or angle and for reactive power or
voltage magnitude. An operating point is one vector of *quantities*:

====================  =====================================================================
state, 2 a node       the angle and the voltage magnitude
surplus, 2 a node     the power leaving the node, less what set-points and loads schedule
flow, 2 a branch      the apparent power at each end
spread, 1 a branch    the angle difference
====================  =====================================================================

Where a slot's state is *held* (a reference angle, a regulated voltage), its surplus is what the
slack or the regulating generators must supply. In every other slot the surplus must be zero.
"""

import numpy as np

from ltof_gym import ops
from ltof_gym.problems.acopf.grid import Grid, refuse


def end_power(
    near: ops.Array,
    far: ops.Array,
    cos: ops.Array,
    sin: ops.Array,
    g_own: ops.Array,
    b_own: ops.Array,
    g_mutual: ops.Array,
    b_mutual: ops.Array,
) -> tuple[ops.Array, ops.Array, ops.Array, ops.Array]:
    """The active and reactive power into a branch end, and the part of each that is mutual.

    ``S = V_near conj(Y_own V_near + Y_mutual V_far)``, from the two voltage magnitudes and the
    cosine and sine of the near angle less the far one.
    """
    square, product = near * near, near * far
    p_mutual = product * (g_mutual * cos + b_mutual * sin)
    q_mutual = product * (g_mutual * sin - b_mutual * cos)
    return p_mutual + g_own * square, q_mutual - b_own * square, p_mutual, q_mutual


class Formulation:
    """The index arrays that the power flow, the reference solver and the repair share.

    Attributes
    ----------
    dispatched, reactive : ndarray of int
        The generators whose active power, and whose reactive power, is a set-point.
    regulating : ndarray of bool
        The generators that share their node's reactive surplus.
    slot : ndarray of int
        The slot of each set-point: first the `n_powers` powers, then the voltages.
    bounds : ndarray of shape (set-points, 2)
    held : ndarray of bool
        For each slot, whether its state is given.
    fixed : ndarray of shape (generators, 2)
        The output that is no set-point because its limits are equal.
    schedule : ndarray
        For each slot, the power scheduled before set-points and loads.
    load_slot : ndarray of int
        The slot of each parameter; -1 at a dead bus.
    ranges : ndarray of shape (quantities, 2)
    limited, sign : ndarray
        Limit k is ``sign[k] * quantities[limited[k]] <= bound[k]``.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        generators, nodes = grid.generators, grid.nodes
        node, active, reactive = (
            generators.node,
            generators.active_limits,
            generators.reactive_limits,
        )
        running, is_slack = node >= 0, np.isin(np.arange(len(generators)), grid.slack)
        has_range = [running & (limits[:, 0] < limits[:, 1]) for limits in (active, reactive)]
        self.regulating = is_slack | (generators.regulates & has_range[1])
        self.held = np.zeros(2 * len(nodes), bool)
        self.held[2 * node[is_slack]] = self.held[2 * node[self.regulating] + 1] = True
        self.dispatched = np.flatnonzero(has_range[0] & ~is_slack)
        self.reactive = np.flatnonzero(has_range[1] & ~self.regulating)
        voltage = nodes.voltage_limits
        # In the case's order, which the nodes have lost.
        regulated = np.array(list(dict.fromkeys(node[self.regulating].tolist())))
        regulated = regulated[voltage[regulated, 0] < voltage[regulated, 1]]

        self.n_powers = len(self.dispatched) + len(self.reactive)
        slots = 2 * node[self.dispatched], 2 * node[self.reactive] + 1, 2 * regulated + 1
        self.slot = np.concatenate(slots)
        self.bounds = np.vstack(
            [active[self.dispatched], reactive[self.reactive], voltage[regulated]]
        )
        self.names = [
            *(f"pg of {name}" for name in generators.names[self.dispatched]),
            *(f"qg of {name}" for name in generators.names[self.reactive]),
            *(f"vm of {name}" for name in nodes.names[regulated]),
        ]
        if not self.names:
            raise ValueError(
                "This grid leaves nothing to decide: every power and voltage is fixed. In a "
                "pandapower net, mark an ext_grid, gen or sgen as controllable."
            )
        unbounded = np.flatnonzero(~np.isfinite(self.bounds).all(1))
        refuse([self.names[j] for j in unbounded], "a set-point needs a lower and an upper limit")

        is_fixed = ~np.column_stack([has_range[0] | is_slack, has_range[1] | is_slack])
        lowest = np.column_stack([active[:, 0], reactive[:, 0]])
        self.fixed = np.where(is_fixed & running[:, None], lowest, 0.0)
        schedule = -nodes.demand
        np.add.at(schedule, node[running], self.fixed[running])
        self.schedule = schedule.ravel()
        bus_node = np.tile(grid.buses.node, 2)
        kind = np.repeat([0, 1], len(grid.buses))
        self.load_slot = np.where(bus_node >= 0, 2 * bus_node + kind, -1)
        self.nominal_loads = grid.buses.load.T.flatten()
        self._set_limits()

    def _set_limits(self) -> None:
        nodes, branches, generators = self.grid.nodes, self.grid.branches, self.grid.generators
        slack_node = generators.node[self.grid.slack]
        state = np.tile([-np.inf, np.inf], (len(self.held), 1))
        state[1::2], state[2 * slack_node] = nodes.voltage_limits, nodes.angle[slack_node, None]
        surplus = np.zeros((len(self.held), 2))
        surplus[2 * slack_node] = generators.active_limits[self.grid.slack]
        np.add.at(
            surplus,
            2 * generators.node[self.regulating] + 1,
            generators.reactive_limits[self.regulating],
        )
        flow = np.column_stack([np.full(len(branches), -np.inf), branches.rating]).repeat(2, 0)
        self.ranges = np.vstack([state, surplus, flow, branches.angle_limits])
        follows = np.concatenate([~self.held, self.held, np.ones(3 * len(branches), bool)])
        self.limited, side = np.nonzero(np.isfinite(self.ranges) & follows[:, None])
        self.sign = 2.0 * side - 1
        self.bound = self.sign * self.ranges[self.limited, side]

    @property
    def slack_surplus(self) -> np.ndarray:
        """The quantities that are the slack generators' active power."""
        return len(self.held) + 2 * self.grid.generators.node[self.grid.slack]

    def limit_names(self) -> list[str]:
        """What each limit is."""
        nodes, branches = self.grid.nodes.names, self.grid.branches.names
        quantities = [
            *(f"{kind} of {name}" for name in nodes for kind in ("va", "vm")),
            *(f"{kind} at {name}" for name in nodes for kind in ("pg", "qg")),
            *(f"flow at the {end} end of {name}" for name in branches for end in ("from", "to")),
            *(f"angle across {name}" for name in branches),
        ]
        sides = np.where(self.sign > 0, "highest", "lowest")
        return [f"{side} {quantities[q]}" for side, q in zip(sides, self.limited, strict=True)]

    def cost(self, x: ops.Array, slack_power: ops.Array) -> ops.Array:
        """The generation cost of each row."""
        generators = self.grid.generators
        varying = np.concatenate([self.dispatched, self.grid.slack])
        constant = np.setdiff1d(np.flatnonzero(generators.node >= 0), varying)
        power = ops.concatenate([x[:, : len(self.dispatched)], slack_power])
        fixed_cost = _polynomial(generators.cost[constant], self.fixed[constant, 0]).sum()
        return _polynomial(ops.like(generators.cost[varying], x), power).sum(-1) + fixed_cost

    def generation(self, x: np.ndarray, surplus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each generator's active and reactive power."""
        generators, slack = self.grid.generators, self.grid.slack
        pg, qg = (np.tile(column, (len(x), 1)) for column in self.fixed.T)
        pg[:, self.dispatched], qg[:, self.reactive] = np.hsplit(
            x[:, : self.n_powers], [len(self.dispatched)]
        )
        pg[:, slack] = surplus[:, 2 * generators.node[slack]]
        node, limits = generators.node[self.regulating], generators.reactive_limits[self.regulating]
        # From the output nearest zero, those on one node move by their room in that direction.
        rest = np.clip(0.0, *limits.T)
        extra = surplus[:, 2 * node + 1] - np.bincount(node, rest)[node]
        room = np.clip(abs(limits.T - rest), 1e-12, 1e12)
        down, up = (side / np.bincount(node, side)[node] for side in room)
        qg[:, self.regulating] = rest + extra * np.where(extra > 0, up, down)
        return pg, qg


def _polynomial(coefficients: ops.Array, power: ops.Array) -> ops.Array:
    value = 0 * power + coefficients[:, 0]
    for term in range(1, coefficients.shape[1]):
        value = value * power + coefficients[:, term]
    return value
