"""What a pandapower net dispatches, and at what cost."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ltof_gym.problems.acopf.costs import Costs, Curve
from ltof_gym.problems.acopf.grid import Generators, Nodes, Ties, dc_converters, refuse
from ltof_gym.problems.acopf.pandapower_net.tables import (
    CONSUMERS,
    column,
    dispatched,
    limits,
    names,
)

PRICED = ("ext_grid", "gen", "sgen", *CONSUMERS, "dcline")
POLYNOMIALS = (
    ["cp2_eur_per_mw2", "cp1_eur_per_mw", "cp0_eur"],
    ["cq2_eur_per_mvar2", "cq1_eur_per_mvar", "cq0_eur"],
)


def read_generators(net: Any, node_of: pd.Series, nodes: Nodes) -> tuple[Generators, Ties, Costs]:
    """The generators, then the DC lines' converters. Writes their voltage limits into `nodes`."""
    parts = [_generators(net, *entry, node_of, nodes) for entry in dispatched(net).items()]
    own = Generators.join(parts)
    converters, ties = _dc_lines(net, node_of, len(own))
    output = dict(zip(own.names.tolist(), range(0, 2 * len(own), 2), strict=True))
    # With no costs at all, pandapower minimizes generation.
    has_costs = len(net.poly_cost) or len(net.pwl_cost)
    curves = {} if has_costs else dict.fromkeys(output.values(), Curve(np.array([1.0, 0.0])))
    output |= zip(ties.names.tolist(), ties.leader.tolist(), strict=True)
    for name, kind, curve in _curves(net):
        # The cost of an element that is not controllable is a constant, which pandapower omits.
        if name in output:
            refuse([name] * (output[name] + kind in curves), "it has two costs")
            element = name.split()[0]
            is_consumed = element in CONSUMERS or (element, kind) == ("dcline", 0)
            curves[output[name] + kind] = curve.mirrored() if is_consumed else curve
    generators = Generators.join([own, converters])
    return generators, ties, Costs.of(curves, 2 * len(generators), float(net.sn_mva))


def narrow(nodes: Nodes, node: np.ndarray, voltages: np.ndarray) -> None:
    """Keep the voltage of each of `node` within its row of `voltages`."""
    np.maximum.at(nodes.voltage_limits[:, 0], node, voltages[:, 0])
    np.minimum.at(nodes.voltage_limits[:, 1], node, voltages[:, 1])


def _generators(
    net: Any, kind: str, table: pd.DataFrame, node_of: pd.Series, nodes: Nodes
) -> Generators:
    node, running = node_of[table.bus].to_numpy(), table.in_service.to_numpy(bool)
    ranges = np.stack([limits(table, "p_mw"), limits(table, "q_mvar")], axis=1)
    is_reference = column(table, "slack", kind == "ext_grid") > 0
    is_free = column(table, "controllable", 1) > 0
    if kind == "ext_grid":
        nodes.angle[node[running]] = np.radians(table.va_degree[running])
        if "controllable" not in table:
            # A converted case describes its reference generator in full.
            voltage = limits(net.bus.loc[table.bus], "vm_pu")
            is_free = np.isfinite(ranges).all((1, 2)) & np.isfinite(voltage).all(1)
    if kind == "gen":
        is_fixed = ~is_free & ~is_reference
        ranges[is_fixed, 0] = (table.p_mw * table.scaling).to_numpy(float)[is_fixed, None]
        narrow(nodes, node[running], limits(table, "vm_pu")[running])
    held = ~is_free & running
    nodes.voltage_limits[node[held]] = column(table, "vm_pu", 1)[held, None]
    return Generators(
        np.array(names(kind, table.index), str),
        node,
        running,
        (-ranges[:, :, ::-1] if kind in CONSUMERS else ranges) / net.sn_mva,
        regulates=np.full(len(table), kind in ("ext_grid", "gen")),
        is_reference=is_reference,
        is_converter=np.zeros(len(table), bool),
    )


def _dc_lines(net: Any, node_of: pd.Series, first: int) -> tuple[Generators, Ties]:
    """Each carries power one way: from its from bus, unless its `p_mw` is negative."""
    table, base = net.dcline, float(net.sn_mva)
    ends = np.column_stack([node_of[table.from_bus], node_of[table.to_bus]])
    reactive = np.stack([limits(table, "q_from_mvar"), limits(table, "q_to_mvar")], axis=1) / base
    backward = column(table, "p_mw", 0) < 0
    ends[backward], reactive[backward] = ends[backward, ::-1], reactive[backward, ::-1]
    sent = np.column_stack([np.zeros(len(table)), column(table, "max_p_mw", np.inf) / base])
    losses = np.column_stack(
        [column(table, "loss_mw", 0) / base, column(table, "loss_percent", 0) / 100]
    )
    running = table.in_service.to_numpy(bool)
    return dc_converters(names("dcline", table.index), ends, running, sent, reactive, losses, first)


def _curves(net: Any) -> Iterator[tuple[str, int, Curve]]:
    """Each cost: its element's name, 0 for active or 1 for reactive power, and its curve."""
    coefficients = [net.poly_cost[columns].to_numpy(float) for columns in POLYNOMIALS]
    priced = pd.Index(_priced_elements(net, "poly_cost"))
    refuse(priced[priced.duplicated()].tolist(), "there are two rows in poly_cost")
    for kind, table in enumerate(coefficients):
        yield from (
            (name, kind, Curve(row)) for name, row in zip(priced, table, strict=True) if row.any()
        )
    for name, row in zip(_priced_elements(net, "pwl_cost"), net.pwl_cost.itertuples(), strict=True):
        segments = np.array(row.points, float, ndmin=2)
        if segments.shape[1] != 3 or (segments[1:, 0] != segments[:-1, 1]).any():
            raise ValueError(f"pwl_cost {row.Index} needs consecutive segments [from, to, slope].")
        start, end, slope = segments.T
        cost = np.cumsum([start[0] * slope[0], *((end - start) * slope)])
        yield name, int(row.power_type == "q"), Curve.through(np.append(start[0], end), cost, name)


def _priced_elements(net: Any, costs: str) -> list[str]:
    found = []
    for index, kind, element in net[costs][["et", "element"]].itertuples():
        if kind not in PRICED or element not in net[kind].index:
            raise ValueError(
                f"{costs} {index} is the cost of '{kind} {element}', which the net does not have. "
                "Correct its et and element, or drop the row."
            )
        found.append(f"{kind} {int(element)}")
    return found
