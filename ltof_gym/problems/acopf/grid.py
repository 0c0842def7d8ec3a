"""A power grid as arrays, whichever format it came from. Powers are per unit, angles radians.

Generator g has two *outputs*: its active power, numbered 2g, and its reactive power, 2g + 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from ltof_gym.problems.acopf.block_lu import elimination_order
from ltof_gym.problems.acopf.costs import Costs

MAX_BUSES = 30_000


@dataclass(frozen=True, eq=False)
class Table:
    """Columns with one row an element."""

    names: np.ndarray

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        """The rows of all those tables."""
        return cls(*(np.concatenate([getattr(t, f.name) for t in tables]) for f in fields(cls)))

    def take(self, rows: np.ndarray) -> Self:
        """The table of those rows."""
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    def refuse(self, rows: np.ndarray, fault: str) -> None:
        """Raise an error that names the elements in the mask `rows`, if there are any."""
        refuse(self.names[rows].tolist(), fault)


def listed(names: list[str]) -> str:
    """The first of `names`, and how many more there are."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def refuse(names: list[str], fault: str) -> None:
    """Raise an error that lists the first of `names`, if there are any."""
    if names:
        raise ValueError(f"{listed(names)}: {fault}.")


@dataclass(frozen=True, eq=False)
class Buses(Table):
    """The case's own buses. Those joined by closed switches share a `node`."""

    node: np.ndarray
    in_service: np.ndarray
    load: np.ndarray  #: (buses, 2), nominal, in MW and MVAr


@dataclass(frozen=True, eq=False)
class Nodes(Table):
    """The points that have a voltage, a three-winding transformer's star point among them."""

    shunt: np.ndarray  #: (nodes, 2), conductance and susceptance
    demand: np.ndarray  #: (nodes, 2), the consumption that no parameter changes
    voltage_limits: np.ndarray  #: (nodes, 2)
    angle: np.ndarray  #: read only where the node is its island's reference
    floating_limits: np.ndarray  #: the voltage limits once the node's generators have tripped


@dataclass(frozen=True, eq=False)
class Branches(Table):
    """Lines and transformers. The windings of one transformer share a name."""

    ends: np.ndarray  #: (branches, 2) nodes
    admittance: np.ndarray  #: (branches, 2, 4), see `end_admittances`
    rating: np.ndarray  #: apparent power at either end; inf where unlimited
    angle_limits: np.ndarray  #: (branches, 2)
    in_service: np.ndarray


@dataclass(frozen=True, eq=False)
class Generators(Table):
    """Everything that can be dispatched. The converters of DC lines come last, from end first."""

    node: np.ndarray
    in_service: np.ndarray
    limits: np.ndarray  #: (generators, 2, 2): lowest and highest, of active then reactive power
    regulates: np.ndarray  #: holds a voltage, rather than a reactive power
    is_reference: np.ndarray  #: the case wants it to balance its island
    is_converter: np.ndarray


@dataclass(frozen=True, eq=False)
class Ties(Table):
    """Outputs that follow others: a DC line's far end, a load of fixed power factor.

    Output `follower` is its own limits, which are equal, plus `gain` times output `leader`.
    """

    follower: np.ndarray
    leader: np.ndarray
    gain: np.ndarray


@dataclass(frozen=True, eq=False)
class Grid:
    """A whole case, with what is out of service."""

    base_mva: float
    buses: Buses
    nodes: Nodes
    branches: Branches
    generators: Generators
    ties: Ties
    costs: Costs

    @property
    def links(self) -> np.ndarray:
        """The pairs of nodes that a branch joins, then those that a tie does."""
        tied = np.column_stack([self.ties.leader, self.ties.follower]) // 2
        return np.vstack([self.branches.ends, self.generators.node[tied]])

    def in_elimination_order(self) -> Self:
        """The same grid with its nodes renumbered, so that sparse factors fill in little."""
        order = elimination_order(self.links, len(self.nodes))
        number = np.argsort(order)
        return replace(
            self,
            buses=replace(self.buses, node=number[self.buses.node]),
            nodes=self.nodes.take(order),
            branches=replace(self.branches, ends=number[self.branches.ends]),
            generators=replace(self.generators, node=number[self.generators.node]),
        )

    def check(self, nodes: np.ndarray, branches: np.ndarray, generators: np.ndarray) -> None:
        """Refuse numbers that make no sense, in the elements that these masks select."""
        costs = np.hstack([self.costs.polynomial, self.costs.knots, self.costs.jumps])
        table: Table
        for table, used, values, what in (
            (self.buses, self.buses.in_service, self.buses.load, "load"),
            (self.nodes, nodes, self.nodes.shunt, "shunt"),
            (self.nodes, nodes, self.nodes.demand, "fixed power"),
            (self.generators, generators, costs.reshape(len(generators), -1), "cost"),
        ):
            table.refuse(used & ~np.isfinite(values).all(1), f"the {what} is not a finite number")
        self.branches.refuse(
            branches & ~np.isfinite(self.branches.admittance).all((1, 2)),
            "the impedance is zero or not a number; join such buses into one",
        )
        unrated = branches & ~(self.branches.rating > 0)
        self.branches.refuse(unrated, "the rating is negative or not a number")
        for table, used, limits, what in (
            (self.nodes, nodes, self.nodes.voltage_limits, "voltage"),
            (self.branches, branches, self.branches.angle_limits, "angle"),
            (self.generators, generators, self.generators.limits[:, 0], "active power"),
            (self.generators, generators, self.generators.limits[:, 1], "reactive power"),
        ):
            empty = used & ~(limits[:, 0] <= limits[:, 1])
            table.refuse(empty, f"the lower {what} limit is above the upper one, or not a number")


def end_admittances(
    from_from: np.ndarray, from_to: np.ndarray, to_from: np.ndarray, to_to: np.ndarray
) -> np.ndarray:
    """For each branch and end: own conductance and susceptance, then the mutual ones."""
    pairs = np.stack([from_from, from_to, to_to, to_from], axis=-1).astype(complex)
    return pairs.view(float).reshape(-1, 2, 4)


def dc_converters(
    names: Sequence[str],
    ends: np.ndarray,
    in_service: np.ndarray,
    sent: np.ndarray,
    reactive: np.ndarray,
    losses: np.ndarray,
    first: int,
) -> tuple[Generators, Ties]:
    """DC lines as pairs of generators, numbered from `first`, that regulate their voltages.

    `sent` holds the limits of the power into the from end, and `reactive`, of shape (lines, 2, 2),
    those of each end. A line loses ``losses[:, 0] + losses[:, 1] * power``.
    """
    active = np.stack([-sent[:, ::-1], -losses[:, [0, 0]]], axis=1)
    always, leader = np.ones(2 * len(names), bool), 2 * (first + 2 * np.arange(len(names)))
    converters = Generators(
        np.array([f"the {end} end of {name}" for name in names for end in ("from", "to")], str),
        ends.ravel(),
        in_service.repeat(2),
        np.stack([active, reactive], axis=2).reshape(-1, 2, 2),
        regulates=always,
        is_reference=~always,
        is_converter=always,
    )
    return converters, Ties(np.array(names, str), leader + 2, leader, losses[:, 1] - 1)


def check_size(n_buses: int) -> None:
    """Refuse a grid that is past the limit."""
    if n_buses > MAX_BUSES:
        raise ValueError(f"The grid has {n_buses:,} buses, and the limit is {MAX_BUSES:,}.")
