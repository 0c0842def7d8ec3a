"""The one formulation: what is decided, what follows from it, and what is limited.

Each node has two slots, 2k and 2k + 1, for active power or angle and for reactive power or
voltage magnitude. An operating point is one vector of *quantities*:

======================  ===================================================================
state, 2 a node         the angle and the voltage magnitude
surplus, 2 a node       the power leaving the node, less what set-points and loads schedule
flow, 2 a branch        the apparent power at each end
spread, 1 a branch      the angle difference
output, 2 a generator   the active and the reactive power
======================  ===================================================================

Where a slot's state is *held* (a reference angle, a regulated voltage), its surplus is what the
slack or the regulating generators must supply. In every other slot the surplus must be zero.
Both slots of a node that is not energized are held.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ltof_gym.problems.acopf.grid import Grid, refuse
from ltof_gym.problems.acopf.parameters import Parameters
from ltof_gym.problems.acopf.topology import Switching, Topology


class Formulation:
    """The index arrays that the power flow, the solvers and the repair share.

    Attributes
    ----------
    modelled : Switching
        One row that marks every element that any row of parameters can use.
    unsupplied : ndarray of int
        The buses that are in service, but energized in no row.
    regulating : ndarray of bool
        The generators that share their node's reactive surplus.
    output_slot, load_slot : ndarray of int
    limits : ndarray of shape (outputs, 2)
    decided : ndarray of int
        The outputs that are set-points, which come first in a decision.
    regulated : ndarray of int
        The slots of the voltages that are the other set-points.
    bounds : ndarray of shape (set-points, 2)
    output_map : (source, gain, offset)
        The outputs that a decision ``x`` schedules are ``x[source] * gain + offset``.
    first_flow, first_spread, first_output : int
        Where those quantities begin.
    limited, side : ndarray of int
        Limit k is the lower (0) or upper (1) `side` of the range of quantity ``limited[k]``.
    """

    def __init__(self, grid: Grid, vary: str | Sequence[str] | None = None) -> None:
        self.grid, self.topology = grid, Topology(grid)
        self.parameters = Parameters(grid, vary)
        self.modelled = self._find_modelled()
        grid.check(*(mask[0] for mask in self.modelled[:3]))
        buses = grid.buses
        self.unsupplied = np.flatnonzero(buses.in_service & ~self.modelled.energized[0, buses.node])
        self.refuse_unsupplied(buses.names[self.unsupplied][buses.load[self.unsupplied].any(1)])
        self.n_slots = 2 * len(grid.nodes)
        self.first_flow = 2 * self.n_slots
        self.first_spread = self.first_flow + 2 * len(grid.branches)
        self.first_output = self.first_spread + len(grid.branches)
        self.output_slot = (2 * grid.generators.node[:, None] + [0, 1]).ravel()
        self.load_slot = (2 * grid.buses.node + np.array([[0], [1]])).ravel()
        running = self.modelled.running[0].repeat(2)
        self.limits = np.where(running[:, None], grid.generators.limits.reshape(-1, 2), 0.0)
        self.regulating = self._find_regulating()
        self._choose_set_points(running)
        self._choose_limits()

    @staticmethod
    def refuse_unsupplied(names: np.ndarray) -> None:
        """Raise the error for loads on those of the `unsupplied` buses."""
        fault = (
            "there is a load but no path to a generator; connect the bus or set it out of service"
        )
        refuse(names.tolist(), fault)

    def _find_modelled(self) -> Switching:
        nominal, live, vary = self.topology.nominal, self.topology.live, self.parameters.vary
        if not self.parameters.has_outages:
            return nominal
        branches, generators = self.grid.branches, self.grid.generators
        closed = live[branches.ends].all(1) & (branches.in_service | ("branch_status" in vary))
        may_start = ~generators.is_converter & ("gen_status" in vary)
        running = live[generators.node] & (generators.in_service | may_start)
        return Switching(live[None], closed[None], running[None], nominal.is_slack)

    def _find_regulating(self) -> np.ndarray:
        generators, is_slack = self.grid.generators, self.modelled.is_slack[0]
        lowest, highest = self.limits[1::2].T
        regulating = is_slack | (generators.regulates & (lowest < highest))
        # Reactive power that has a price can't be shared by a rule, so one generator regulates.
        priced = np.isin(generators.node, generators.node[~self.grid.costs.is_flat[1::2]])
        rivals = np.flatnonzero(regulating & priced)
        rivals = rivals[np.argsort(~is_slack[rivals], kind="stable")]
        regulating[np.delete(rivals, np.unique(generators.node[rivals], True)[1])] = False
        return regulating

    def _choose_set_points(self, running: np.ndarray) -> None:
        generators, nodes = self.grid.generators, self.grid.nodes
        bounds = self.limits.copy()
        if "gen_max" in self.parameters.vary:
            bounds[0::2][running[::2] & ~generators.is_converter, 1] = np.inf
        balances = np.column_stack([self.modelled.is_slack[0], self.regulating]).ravel()
        is_free = bounds[:, 0] < bounds[:, 1]
        outputs = np.flatnonzero(is_free & ~balances)
        self.decided = outputs[np.argsort(outputs % 2, kind="stable")]
        self.output_map = self._map_outputs(np.where(is_free | balances, 0.0, bounds[:, 0]))
        # In the case's order, which the nodes have lost.
        regulated = np.array(list(dict.fromkeys(generators.node[self.regulating].tolist())))
        can_move = np.diff(nodes.voltage_limits[regulated])[:, 0] > 0
        # A feeder may leave nothing to decide. Its fixed voltage then stands in.
        regulated = regulated[can_move] if can_move.any() or len(outputs) else regulated
        self.regulated = 2 * regulated + 1
        quantities = np.append(self.first_output + self.decided, self.regulated)
        self.names = [self.quantity_names[quantity] for quantity in quantities]
        stated = np.vstack([self.limits[self.decided], nodes.voltage_limits[regulated]])
        unbounded = np.flatnonzero(~np.isfinite(stated).all(1))
        refuse([self.names[j] for j in unbounded], "a set-point needs a lower and an upper limit")
        if self.limits_outputs:
            # A generator may have to stop.
            bounds[0::2] = np.clip(bounds[0::2], [-np.inf, 0], [0, np.inf])
        self.bounds = np.vstack([bounds[self.decided], nodes.voltage_limits[regulated]])

    def _map_outputs(self, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        source, gain, ties = np.zeros(len(offset), int), np.zeros(len(offset)), self.grid.ties
        source[self.decided], gain[self.decided] = np.arange(len(self.decided)), 1.0
        source[ties.follower] = source[ties.leader]
        gain[ties.follower] = ties.gain * gain[ties.leader]
        offset[ties.follower] += ties.gain * offset[ties.leader]
        return source, gain, offset

    @property
    def limits_outputs(self) -> bool:
        """Whether the generators' limits differ by row, so that bounds can't stand for them."""
        return self.parameters.has_outages or "gen_max" in self.parameters.vary

    def _choose_limits(self) -> None:
        ranges = self.ranges(self.modelled, self.limits[None])[0]
        held, outages = self.held(self.modelled)[0], self.parameters.has_outages
        is_limited = np.isfinite(ranges) & self.in_use(self.modelled).T
        state, surplus, _, outputs = np.split(
            is_limited, [self.n_slots, self.first_flow, self.first_output]
        )
        # A voltage that is held in every row has bounds instead.
        state[held & (not outages)] = surplus[~held] = False
        outputs[1::2] = outputs[self.grid.ties.follower] = False
        if self.limits_outputs:
            surplus[0::2] = False
            outputs[0::2, 1] |= self.modelled.running[0] & ~self.grid.generators.is_converter
        else:
            outputs[:] = False
        if outages:
            surplus[self.output_slot[1::2][self.regulating]] = True
        self.limited, self.side = np.nonzero(is_limited)
        self.sign = 2.0 * self.side - 1

    def balancing(self, switching: Switching) -> np.ndarray:
        """Which outputs supply their slot's surplus, of shape (rows, outputs)."""
        balancing = (self.regulating & switching.running).repeat(2, 1)
        balancing[:, 0::2] = switching.is_slack
        return balancing

    def held(self, switching: Switching) -> np.ndarray:
        """Which slots have their state given, of shape (rows, slots)."""
        held = ~switching.energized.repeat(2, 1)
        rows, outputs = np.nonzero(self.balancing(switching))
        held[rows, self.output_slot[outputs]] = True
        return held

    def in_use(self, switching: Switching) -> np.ndarray:
        """Which quantities belong to an energized element, of shape (rows, quantities)."""
        nodes, closed = switching.energized.repeat(2, 1), switching.closed
        return np.hstack(
            [nodes, nodes, closed.repeat(2, 1), closed, switching.running.repeat(2, 1)]
        )

    def ranges(self, switching: Switching, limits: np.ndarray) -> np.ndarray:
        """The range of each quantity, of shape (rows, quantities, 2), given the outputs'."""
        ranges = self._fixed_ranges[None].repeat(max(len(limits), len(switching.closed)), 0)
        ranges[:, self.first_output :] = limits = np.where(
            switching.running.repeat(2, 1)[..., None], limits, 0.0
        )
        shared = np.where(self.balancing(switching)[..., None], limits, 0.0)
        for side in range(2):
            supplied = sum_by(self.output_slot, shared[..., side], self.n_slots)
            ranges[:, self.n_slots : self.first_flow, side] = supplied
        if self.parameters.has_outages and self._pins_voltages:
            rows, nodes = np.nonzero(~self.held(switching)[:, 1::2])
            ranges[rows, 2 * nodes + 1] = self.grid.nodes.floating_limits[nodes]
        return ranges

    @cached_property
    def _pins_voltages(self) -> bool:
        return not np.array_equal(self.grid.nodes.voltage_limits, self.grid.nodes.floating_limits)

    @cached_property
    def _fixed_ranges(self) -> np.ndarray:
        nodes, branches = self.grid.nodes, self.grid.branches
        ranges = np.tile([-np.inf, np.inf], (self.first_output + len(self.limits), 1))
        ranges[1 : self.n_slots : 2] = nodes.voltage_limits
        ranges[self.first_flow : self.first_spread, 1] = branches.rating.repeat(2)
        ranges[self.first_spread : self.first_output] = branches.angle_limits
        return ranges

    @cached_property
    def quantity_names(self) -> list[str]:
        """What each quantity is."""
        nodes, branches = self.grid.nodes.names, self.grid.branches.names
        return [
            *(f"{kind} of {name}" for name in nodes for kind in ("va", "vm")),
            *(f"{kind} at {name}" for name in nodes for kind in ("pg", "qg")),
            *(f"flow at the {end} end of {name}" for name in branches for end in ("from", "to")),
            *(f"angle across {name}" for name in branches),
            *(f"{kind} of {name}" for name in self.grid.generators.names for kind in ("pg", "qg")),
        ]

    def limit_name(self, quantity: int, side: int) -> str:
        """What one side of a quantity's range is called."""
        return f"{('lowest', 'highest')[side]} {self.quantity_names[quantity]}"


def sum_by(group: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """For each row of `values`, the total of the columns in each of `size` groups."""
    cells = group + size * np.arange(len(values))[:, None]
    return np.bincount(cells.ravel(), values.ravel(), size * len(values)).reshape(-1, size)
