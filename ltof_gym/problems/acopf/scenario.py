"""The grid as each row of parameters makes it: its outages, capacities and offers."""

from functools import cached_property

import numpy as np

from ltof_gym import ops
from ltof_gym.problems.acopf.formulation import Formulation, sum_by
from ltof_gym.problems.acopf.topology import Switching

#: A load below this, in p.u., is rounding.
NEGLIGIBLE = 1e-4
#: Margins may take up this share of a range.
MOST_TIGHTENED = 0.9
#: Stands for a limit that is infinite in some rows.
FAR = 1e6


class Scenario:
    """Everything but the loads, as arrays with a row for each row of `params`.

    What does not vary has a single row.

    Attributes
    ----------
    switching : Switching
    limits : ndarray of shape (rows, outputs, 2)
    offers : ndarray of shape (rows, outputs)
        What is added to the case's linear cost terms, for a p.u.
    """

    def __init__(self, form: Formulation, margins: np.ndarray, params: np.ndarray) -> None:
        self.form, self.margins, self._params = form, margins, params
        grid, layout = form.grid, form.parameters
        given = {kind: params[:, columns] for kind, columns in layout.columns.items()}
        self.switching = self._switch(given) if layout.has_outages else form.topology.nominal
        self.limits, self.offers = form.limits[None], np.zeros((1, len(form.limits)))
        own = slice(0, 2 * np.count_nonzero(~grid.generators.is_converter), 2)
        if "gen_max" in given:
            self.limits = self.limits.repeat(len(params), 0)
            self.limits[:, own, 1] = highest = given["gen_max"] / grid.base_mva
            self.limits[:, own, 0] = np.minimum(form.limits[own, 0], highest)
        if "gen_cost" in given:
            self.offers = self.offers.repeat(len(params), 0)
            nominal = layout.nominal[layout.columns["gen_cost"]]
            self.offers[:, own] = (given["gen_cost"] - nominal) * grid.base_mva

    def _switch(self, given: dict[str, np.ndarray]) -> Switching:
        form, grid, rows = self.form, self.form.grid, len(self._params)
        closed = grid.branches.in_service[None].repeat(rows, 0)
        available = grid.generators.in_service[None].repeat(rows, 0)
        if "branch_status" in given:
            closed[:] = (given["branch_status"] > 0.5)[:, form.parameters.branch_column]
        if "gen_status" in given:
            available[:, : given["gen_status"].shape[1]] = given["gen_status"] > 0.5
        return form.topology.under(closed, available, self._node_loads > 0, form.regulating)

    @cached_property
    def _node_loads(self) -> np.ndarray:
        """The size of each node's load in p.u., a ward's or a motor's included."""
        grid, form = self.form.grid, self.form
        loads = abs(self._params[:, : len(form.load_slot)]) * np.tile(grid.buses.in_service, 2)
        sizes = sum_by(form.load_slot // 2, loads, len(grid.nodes)) / grid.base_mva
        sizes += np.fmax(grid.nodes.demand[:, 0], 0.0) * form.topology.nominal.energized[0]
        return sizes * (sizes > NEGLIGIBLE)

    @cached_property
    def islanded(self) -> np.ndarray:
        """The size of each load that outages cut off, of shape (rows, nodes)."""
        if not self.form.parameters.has_outages:
            return np.zeros((1, len(self.form.grid.nodes)))
        return self._node_loads * ~self.switching.energized

    @cached_property
    def held(self) -> np.ndarray:
        """See `Formulation.held`."""
        return self.form.held(self.switching)

    @cached_property
    def in_use(self) -> np.ndarray:
        """See `Formulation.in_use`."""
        return self.form.in_use(self.switching)

    @cached_property
    def balancing(self) -> np.ndarray:
        """See `Formulation.balancing`."""
        return self.form.balancing(self.switching)

    @cached_property
    def running(self) -> np.ndarray:
        """1 for each output of a generator that runs, otherwise 0."""
        return self.switching.running.repeat(2, 1).astype(float)

    @cached_property
    def ranges(self) -> np.ndarray:
        """The range of each quantity, less the margins."""
        form = self.form
        ranges = form.ranges(self.switching, self.limits)
        if self.margins.any():
            margins = fitting_margins(form, ranges, self.margins)
            ranges[:, form.limited, form.side] -= form.sign * margins
        return ranges

    @cached_property
    def bounds(self) -> np.ndarray:
        """Limit k is ``sign[k] * quantities[limited[k]] <= bounds[:, k]``."""
        form = self.form
        flat = self.ranges.reshape(len(self.ranges), -1)
        bounds = np.minimum(form.sign * flat.take(2 * form.limited + form.side, 1), FAR)
        return np.where(self.in_use.take(form.limited, 1), bounds, FAR)

    def scheduled(self, x: ops.Array) -> ops.Array:
        """Each output before it takes up any surplus. A generator that is out ignores `x`."""
        source, gain, offset = self.form.output_map
        return (x[:, source] * ops.like(gain, x) + ops.like(offset, x)) * ops.like(self.running, x)

    def cost(self, outputs: ops.Array) -> ops.Array:
        """The generation cost of each row."""
        costs = self.form.grid.costs(outputs) + outputs * ops.like(self.offers, outputs)
        return ops.where(self.running > 0, costs, 0.0).sum(-1)


def fitting_margins(form: Formulation, ranges: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """For each row of `ranges`, `margins` scaled down where they would leave a range too small."""
    lowest, highest = np.moveaxis(ranges[:, form.limited], 2, 0)
    is_flow = (form.first_flow <= form.limited) & (form.limited < form.first_spread)
    width = highest - np.where(is_flow, 0.0, lowest)
    taken = np.bincount(form.limited, margins)[form.limited]
    return margins * np.fmin(1, MOST_TIGHTENED * width / (taken + 1e-12))
