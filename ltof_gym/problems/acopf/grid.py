"""A power grid as arrays, whichever format it came from. Powers are per unit, angles radians."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

MAX_BUSES = 30_000


class Table:
    """Columns with one row an element, the first of them `names`."""

    names: np.ndarray

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: np.ndarray) -> Self:
        """The table of those rows."""
        columns = fields(self)  # type: ignore[arg-type]
        return type(self)(*(getattr(self, column.name)[rows] for column in columns))

    def refuse(self, rows: np.ndarray, fault: str) -> None:
        """Raise an error that names the elements in the mask `rows`, if there are any."""
        refuse(self.names[rows].tolist(), fault)


def refuse(names: list[str], fault: str) -> None:
    """Raise an error that lists the first of `names`, if there are any."""
    if names:
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        raise ValueError(f"{', '.join(names[:3])}{more}: {fault}.")


@dataclass(eq=False)
class Buses(Table):
    """The case's own buses. Those joined by closed switches share a `node`; -1 means dead."""

    names: np.ndarray
    node: np.ndarray
    in_service: np.ndarray
    load: np.ndarray  #: (buses, 2), nominal, in MW and MVAr


@dataclass(eq=False)
class Nodes(Table):
    """The points that have a voltage, a three-winding transformer's star point among them."""

    names: np.ndarray
    shunt: np.ndarray  #: (nodes, 2), conductance and susceptance
    demand: np.ndarray  #: (nodes, 2), the consumption that no parameter changes
    voltage_limits: np.ndarray  #: (nodes, 2)
    angle: np.ndarray  #: read only where the node is its island's reference


@dataclass(eq=False)
class Branches(Table):
    """Lines and transformers in service."""

    names: np.ndarray
    ends: np.ndarray  #: (branches, 2) nodes
    admittance: np.ndarray  #: (branches, 2, 4), see `end_admittances`
    rating: np.ndarray  #: apparent power at either end; inf where unlimited
    angle_limits: np.ndarray  #: (branches, 2)


@dataclass(eq=False)
class Generators(Table):
    """Everything that can be dispatched. `node` is -1 for one that is out of service."""

    names: np.ndarray
    node: np.ndarray
    active_limits: np.ndarray  #: (generators, 2)
    reactive_limits: np.ndarray  #: (generators, 2)
    regulates: np.ndarray  #: holds a voltage, rather than a reactive power
    is_reference: np.ndarray  #: the case wants it to balance its island
    cost: np.ndarray  #: (generators, terms), a polynomial in active power, highest power first


def end_admittances(
    from_from: np.ndarray, from_to: np.ndarray, to_from: np.ndarray, to_to: np.ndarray
) -> np.ndarray:
    """For each branch and end: own conductance and susceptance, then the mutual ones."""
    pairs = np.stack([from_from, from_to, to_to, to_from], axis=-1).astype(complex)
    return pairs.view(float).reshape(-1, 2, 4)


def check_size(n_buses: int) -> None:
    """Refuse a grid that is past the limit."""
    if n_buses > MAX_BUSES:
        raise ValueError(f"The grid has {n_buses:,} buses, and the limit is {MAX_BUSES:,}.")


class Grid:
    """The checked, energized part of a case.

    Attributes
    ----------
    slack : ndarray of int
        For each island, the generator that balances it. Its node is the angle reference.
    """

    def __init__(
        self,
        base_mva: float,
        buses: Buses,
        nodes: Nodes,
        branches: Branches,
        generators: Generators,
    ) -> None:
        self.base_mva, self.buses, self.nodes = float(base_mva), buses, nodes
        self.branches, self.generators = branches, generators
        running = generators.node >= 0
        if not running.any():
            raise ValueError("The grid has no generator in service.")
        links = sparse.coo_array((np.ones(len(branches)), branches.ends.T), (len(nodes),) * 2)
        island = connected_components(links, directed=False)[1]
        self.slack = self._choose_slack(island)
        self.keep_nodes(np.flatnonzero(np.isin(island, island[generators.node[running]])))
        self._check()

    def _choose_slack(self, island: np.ndarray) -> np.ndarray:
        """The case's reference, or else the generator with the widest range."""
        generators = self.generators
        width = np.diff(generators.active_limits)[:, 0]
        ranked = np.lexsort((-width, ~generators.regulates, ~generators.is_reference))
        ranked = ranked[generators.node[ranked] >= 0]
        return ranked[np.unique(island[generators.node[ranked]], return_index=True)[1]]

    def keep_nodes(self, order: np.ndarray) -> None:
        """Renumber the nodes in that order, and drop the others with their branches."""
        # The extra entry keeps -1 at -1.
        number = np.full(len(self.nodes) + 1, -1)
        number[order] = np.arange(len(order))
        self.nodes = self.nodes.take(order)
        self.buses = replace(self.buses, node=number[self.buses.node])
        self.generators = replace(self.generators, node=number[self.generators.node])
        ends = number[self.branches.ends]
        self.branches = replace(self.branches, ends=ends).take((ends >= 0).all(1))

    def _check(self) -> None:
        buses, nodes, branches = self.buses, self.nodes, self.branches
        generators = self.generators.take(self.generators.node >= 0)
        table: Table
        for table, values, what in (
            (buses, buses.load, "load"),
            (nodes, nodes.shunt, "shunt"),
            (nodes, nodes.demand, "fixed power"),
            (generators, generators.cost, "cost"),
        ):
            table.refuse(~np.isfinite(values).all(1), f"the {what} is not a finite number")
        self.check_supplied((buses.load != 0).sum(1) > 0)
        branches.refuse(
            ~np.isfinite(branches.admittance).all((1, 2)),
            "the impedance is zero or not a number; join such buses into one",
        )
        branches.refuse(~(branches.rating > 0), "the rating is negative or not a number")
        for table, limits, what in (
            (nodes, nodes.voltage_limits, "voltage"),
            (branches, branches.angle_limits, "angle"),
            (generators, generators.active_limits, "active power"),
            (generators, generators.reactive_limits, "reactive power"),
        ):
            empty = ~(limits[:, 0] <= limits[:, 1])
            table.refuse(empty, f"the lower {what} limit is above the upper one, or not a number")

    def check_supplied(self, loaded: np.ndarray) -> None:
        """Refuse a load on a bus that is in service but cut off."""
        self.buses.refuse(
            loaded & self.buses.in_service & (self.buses.node < 0),
            "there is a load but no path to a generator; connect the bus or set it out of service",
        )
