"""The optimal power flow over all its variables, as IPOPT and the interior-point method take it.

The variables are the state and the *injections*. An injection is an output, the reactive power that
a node's regulating generators share, or one segment of an output whose cost is piecewise linear.
"""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from ltof_gym.problems.acopf.formulation import Formulation, sum_by
from ltof_gym.problems.acopf.interior_point.data import EMPTY, Instances, Iterates
from ltof_gym.problems.acopf.scenario import Scenario

UNLIMITED = np.array([-np.inf, np.inf])


class OPFProgram:
    """Minimizes the cost, or with `projects` the squared distance to given set-points.

    Attributes
    ----------
    size : int
        The number of quantities: the formulation's, with the injections in place of the outputs.
    source : ndarray of int
        For each injection, the formulation's quantity that it is part of.
    slots, gain : ndarray
        Injection j adds to slot ``slots[j, 0]``, and `gain` times as much to ``slots[j, 1]``.
    priced, cost : ndarray
        The quantities that have a cost, and its polynomials in units of `price_unit`.
    price_unit, power_unit : float
        A typical marginal cost, and the whole load.
    """

    def __init__(self, form: Formulation, projects: bool = False) -> None:
        self.form, self.projects, grid = form, projects, form.grid
        running = form.modelled.running[0].repeat(2)
        shared = form.balancing(form.modelled)[0]
        shared[0::2] &= not form.limits_outputs
        own = form.first_output + np.arange(len(running))
        quantity = np.where(shared, form.n_slots + form.output_slot, own)
        is_used = running & (shared | form.limits.any(1) | np.isin(own, own[form.decided]))
        is_used[0::2] |= running[0::2] & ("gen_max" in form.parameters.vary)
        outputs = np.flatnonzero(is_used)[np.unique(quantity[is_used], return_index=True)[1]]

        has_jump = (grid.costs.jumps[outputs] > 0) & (not projects)
        whole, segment = np.nonzero(np.pad(has_jump, ((0, 0), (1, 0)), constant_values=True))
        self._output, self._firsts = outputs[whole], np.flatnonzero(segment == 0)
        knots = np.where(has_jump, grid.costs.knots[outputs], np.inf)
        knots = np.pad(knots, ((0, 0), (1, 1)), constant_values=UNLIMITED)
        self._span = knots[whole, segment], knots[whole, segment + 1]
        self._origin = np.where(segment == 0, 0.0, self._span[0])
        self.source = quantity[self._output]
        self._decided = np.searchsorted(self.source[self._firsts], own[form.decided])
        self._is_decided = np.isin(self.source, own[form.decided])
        self._demand = np.nan_to_num(grid.nodes.demand).ravel()
        self.size = form.first_output + len(self.source)

        partner, gain = np.arange(len(running)), np.zeros(len(running))
        partner[grid.ties.leader], gain[grid.ties.leader] = grid.ties.follower, grid.ties.gain
        self.slots = form.output_slot[np.column_stack([self._output, partner[self._output]])]
        self.gain = gain[self._output]

        self.power_unit = float(abs(grid.buses.load[:, 0]).sum() / grid.base_mva) or 1.0
        capacity = np.clip(form.limits[:, 1], 0, self.power_unit) * (np.arange(len(own)) % 2 == 0)
        slopes = np.nan_to_num(abs(grid.costs.slopes(capacity / 2)))
        self.price_unit = float(slopes @ capacity / (capacity.sum() or 1.0)) or grid.base_mva
        if projects:
            self.price_unit = 1.0
            self.priced = np.append(form.first_output + self._decided, form.regulated)
            self.cost = np.tile([0.5, 0.0, 0.0], (len(self.priced), 1))
        else:
            self.priced = np.arange(form.first_output, self.size)
            self.cost = grid.costs.polynomial[self._output] / self.price_unit
            steeper = np.pad(grid.costs.jumps[outputs].cumsum(1), ((0, 0), (1, 0)))[whole, segment]
            self.cost[:, -2], self.cost[:, -1] = self.cost[:, -2] + steeper / self.price_unit, 0.0

    def instances(
        self, scenario: Scenario, params: np.ndarray, targets: np.ndarray | None = None
    ) -> Instances:
        """The data of each row. `targets` are the set-points of a projection."""
        form, grid, slots = self.form, self.form.grid, self.form.n_slots
        loads = sum_by(form.load_slot, params[:, : len(form.load_slot)], slots) / grid.base_mva
        linear = scenario.offers[:, self._output] / self.price_unit if targets is None else -targets
        first, schedule = form.first_output, -self._demand - loads
        ranges = np.empty((len(scenario.ranges), self.size, 2))
        ranges[:, :first], ranges[:, slots : 2 * slots] = scenario.ranges[:, :first], 0.0
        for side in range(2):
            ranges[:, first:, side] = self._split(scenario.ranges[:, self.source, side])
        is_unused = ~scenario.in_use[:, :first, None]
        np.copyto(ranges[:, slots:first], UNLIMITED, where=is_unused[:, slots:])
        np.copyto(ranges[:, 1:slots:2], 1.0, where=is_unused[:, 1:slots:2])
        np.copyto(ranges[:, 0:slots:2], 0.0, where=scenario.held[:, 0::2, None])
        closed = np.ascontiguousarray(scenario.switching.closed)
        return Instances(schedule, ranges, closed, np.ascontiguousarray(linear))

    def _split(self, totals: np.ndarray) -> np.ndarray:
        """The part of its source's total that lies in each injection's segment."""
        return np.minimum(np.maximum(totals, self._span[0]), self._span[1]) - self._origin

    def set_points(self, values: np.ndarray) -> np.ndarray:
        """The decisions in rows of quantities."""
        form = self.form
        totals = np.add.reduceat(values[:, form.first_output :], self._firsts, axis=1)
        x = np.hstack([totals[:, self._decided], values[:, form.regulated]])
        return np.minimum(np.maximum(x, form.bounds[:, 0]), form.bounds[:, 1])

    def write_set_points(self, x: np.ndarray, values: np.ndarray) -> None:
        """Put the powers of the decisions `x` into rows of quantities."""
        split = self._split(x[:, self.form.output_map[0][self._output]])
        np.copyto(values[:, self.form.first_output :], split, where=self._is_decided)

    def by_limit(self, per_limit: np.ndarray | float) -> np.ndarray:
        """A value for each of the formulation's limits, laid out as (quantities, 2)."""
        form = self.form
        table = np.zeros((form.first_output + len(form.limits), 2))
        table[form.limited, form.side] = per_limit
        is_whole = (np.isinf(self._span[0]) & np.isinf(self._span[1]))[:, None]
        return np.vstack([table[: form.first_output], table[self.source] * is_whole])

    def multipliers(self, points: Iterates, instances: Instances) -> np.ndarray:
        """What a unit of each side of the formulation's ranges costs, as (rows, quantities, 2)."""
        form, first = self.form, self.form.first_output
        multipliers = np.zeros((len(points.duals), first + len(form.limits), 2))
        multipliers[:, :first] = points.duals[:, :first]
        # An output rests on a limit only if all of its segments do.
        is_open = np.diff(instances.ranges[:, first:]) > EMPTY
        duals = np.where(is_open, points.duals[:, first:], np.inf)
        least = np.minimum.reduceat(duals, self._firsts, axis=1)
        multipliers[:, self.source[self._firsts]] = np.nan_to_num(least, posinf=0.0)
        return multipliers * self.price_unit

    @cached_property
    def flat_start(self) -> Iterates:
        """Voltages of 1, the angles of the unloaded grid, and powers amid their limits."""
        form, values = self.form, np.zeros((1, self.size))
        limits = form.ranges(form.modelled, form.limits[None])[0, self.source]
        values[0, form.first_output :] = self._split(np.nan_to_num(limits, False, 0, 0, 0).mean(1))
        values[0, : form.n_slots] = np.column_stack(
            [_unloaded_angles(form), np.ones(form.n_slots // 2)]
        ).ravel()
        prices = np.resize([0.0 if self.projects else 1.0, 0.0], (1, form.n_slots))
        return Iterates(values, prices, np.zeros((1, self.size, 2)))


def _unloaded_angles(form: Formulation) -> np.ndarray:
    """The angles that best absorb the transformers' phase shifts, which can reach 150 degrees."""
    nominal, nodes = form.topology.nominal, form.grid.nodes
    branches = form.grid.branches.take(form.modelled.closed[0])
    admittance = branches.admittance.view(complex)
    mutual = admittance[:, 0, 1]
    shift = np.angle(-mutual / admittance[:, 1, 0])
    rows = np.arange(len(branches)).repeat(2)
    signs = np.tile([1.0, -1.0], len(branches))
    across = sparse.coo_array((signs, (rows, branches.ends.ravel())), (len(branches), len(nodes)))
    weighted = across.T * abs(mutual)
    is_reference = np.isin(range(len(nodes)), form.grid.generators.node[nominal.is_slack[0]])
    anchor, angle = np.where(is_reference, 1.0, 1e-9), np.nan_to_num(nodes.angle) * is_reference
    matrix = (weighted @ across + sparse.diags_array(anchor)).tocsc()
    return np.where(is_reference, angle, spsolve(matrix, weighted @ shift + angle))
