"""Reading a pandapower net, and writing an operating point into a copy of it."""

import copy
import warnings
from typing import Any

import numpy as np
import pandas as pd

from ltof_gym._core.extras import require
from ltof_gym.problems.acopf.grid import (
    Branches,
    Buses,
    Generators,
    Grid,
    Nodes,
    check_size,
    end_admittances,
    refuse,
)

#: For a bus that states none.
VOLTAGE_LIMITS = (0.9, 1.1)
DEAD = 4
UNSUPPORTED = (
    *("dcline", "xward", "svc", "ssc", "tcsc", "asymmetric_load", "asymmetric_sgen"),
    *("vsc", "vsc_stacked", "vsc_bipolar", "b2b_vsc", "bus_dc", "line_dc", "source_dc", "load_dc"),
)


def bundled_net(name: str) -> Any:
    """One of the cases that come with pandapower, such as "case118"."""
    networks = require("pandapower.networks", "power")
    if not callable(getattr(networks, name, None)):
        raise FileNotFoundError(f"'{name}' is neither a file nor one of pandapower's cases.")
    return getattr(networks, name)()


def read_pandapower(net: Any) -> Grid:
    """The grid of a net, which is left unchanged."""
    check_size(len(net.bus))
    _refuse_unsupported(net)
    names = np.array([f"bus {index}" for index in net.bus.index])
    case, lookups = _convert(net)
    base_mva, bus = float(net.sn_mva), case["bus"].real
    live = net.bus.in_service.to_numpy(bool)
    node = np.where(live, lookups["bus"][net.bus.index], -1)
    node_of = pd.Series(node, net.bus.index)
    node_names = np.array([f"inner node {index}" for index in range(len(bus))], dtype=object)
    node_names[node[live]] = names[live]
    nodes = Nodes(
        node_names.astype(str),
        bus[:, 4:6] / base_mva,
        bus[:, 2:4] / base_mva,
        np.tile([0.0, np.inf], (len(bus), 1)),
        np.zeros(len(bus)),
    )
    stated = _limits(net.bus, "vm_pu")
    # pandapower fills 0 and 2 in for a bus that was created without limits.
    _narrow(nodes, node, np.where((stated > 0) & (stated < 2), stated, VOLTAGE_LIMITS))
    generators = _generators(net, node_of, nodes)
    load = _bus_loads(net).to_numpy() * live[:, None]
    branches = _branches(net, case["branch"].real, lookups["branch"])
    branches = branches.take((bus[branches.ends, 1] != DEAD).all(1))
    grid = Grid(base_mva, Buses(names, node, live, load), nodes, branches, generators)
    slack = grid.generators.take(grid.slack)
    slack.refuse(~slack.is_reference, "its island has no ext_grid and no gen with slack=True")
    return grid


def write_pandapower(net: Any, grid: Grid, load: np.ndarray, point: Any) -> Any:
    """A copy of `net` that holds one row of loads, of shape (buses, 2), and its set-points."""
    dispatched = _dispatched(net)
    names = [f"{kind} {index}" for kind, table in dispatched.items() for index in table.index]
    buses = [f"bus {index}" for index in net.bus.index]
    if names != grid.generators.names.tolist() or buses != grid.buses.names.tolist():
        raise ValueError("This net has other buses or generators than the problem was built from.")
    net = copy.deepcopy(net)
    _write_loads(net, load)
    first = 0
    for kind, table in dispatched.items():
        rows = np.arange(first, first + len(table))
        first += len(table)
        running = grid.generators.node[rows] >= 0
        rows, bus = rows[running], net.bus.index.get_indexer(table.bus[running])
        values = {"p_mw": point.pg[0, rows], "q_mvar": point.qg[0, rows], "scaling": 1.0}
        values |= {"vm_pu": point.vm[0, bus], "va_degree": point.va[0, bus]}
        for column in net[kind].columns.intersection(list(values)):
            net[kind].loc[table.index[running], column] = values[column]
    return net


def _write_loads(net: Any, load: np.ndarray) -> None:
    """Share each bus's change among its loads by their size, and add a load where none is."""
    change = pd.DataFrame(load, net.bus.index, ["p_mw", "q_mvar"]) - _bus_loads(net)
    table = net.load[net.load.in_service.astype(bool) & (net.load.scaling != 0)]
    for column in change:
        size = (table[column] * table.scaling).abs() + 1e-12
        share = size / size.groupby(table.bus).transform("sum")
        added = share * change.loc[table.bus, column].to_numpy() / table.scaling
        net.load.loc[table.index, column] = table[column] + added
    new = change[change.any(axis=1) & ~change.index.isin(table.bus)]
    if len(new):
        create = require("pandapower", "power").create_loads
        create(net, new.index, new.p_mw.to_numpy(), new.q_mvar.to_numpy())


def _column(table: pd.DataFrame, name: str, absent: float) -> np.ndarray:
    """A column as floats, with `absent` for any entry that it lacks."""
    values = table.reindex(columns=[name])[name].astype("Float64")
    return values.fillna(float(absent)).to_numpy(float)


def _limits(table: pd.DataFrame, quantity: str) -> np.ndarray:
    sides = _column(table, f"min_{quantity}", -np.inf), _column(table, f"max_{quantity}", np.inf)
    return np.column_stack(sides)


def _narrow(nodes: Nodes, node: np.ndarray, limits: np.ndarray) -> None:
    np.maximum.at(nodes.voltage_limits[:, 0], node[node >= 0], limits[node >= 0, 0])
    np.minimum.at(nodes.voltage_limits[:, 1], node[node >= 0], limits[node >= 0, 1])


def _bus_loads(net: Any) -> pd.DataFrame:
    table = net.load[net.load.in_service.astype(bool)]
    power = table[["p_mw", "q_mvar"]].mul(table.scaling, axis=0).astype(float)
    refuse([f"load {i}" for i in power.index[power.isna().any(axis=1)]], "its power is missing")
    return power.groupby(table.bus).sum().reindex(net.bus.index, fill_value=0.0)


def _dispatched(net: Any) -> dict[str, pd.DataFrame]:
    controllable = net.sgen[_column(net.sgen, "controllable", 0) > 0]
    return {"ext_grid": net.ext_grid, "gen": net.gen, "sgen": controllable}


def _refuse_unsupported(net: Any) -> None:
    def check(kind: str, columns: str, fault: str) -> None:
        table = net.get(kind, pd.DataFrame())
        flags = [_column(table, name, 0) for name in table.filter(regex=columns)]
        rows = np.any(flags, axis=0) & (_column(table, "in_service", 1) > 0)
        refuse([f"{kind} {index}" for index in table.index[rows]], fault)

    for kind in UNSUPPORTED:
        check(kind, "^in_service$", f"{kind} elements are not supported")
    for kind in ("load", "storage"):
        check(kind, "^controllable$", f"a controllable {kind} is not supported")
    for kind in ("gen", "sgen"):
        check(kind, "^reactive_capability_curve$", "capability curves are not supported")
    check("load", "^const_[zi]", "voltage-dependent loads are not supported")
    check("poly_cost", "^cq", "reactive power costs are not supported")
    refuse([f"pwl_cost {i}" for i in net.pwl_cost.index], "only polynomial costs are supported")


def _convert(net: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """pandapower's own bus-branch model of everything but the loads and the generators."""
    to_ppc = require("pandapower.converter.pypower.to_ppc", "power").to_ppc
    if not net.ext_grid.in_service.any() and not (net.gen.slack & net.gen.in_service).any():
        raise ValueError("The net needs an ext_grid, or a gen with slack=True, in service.")
    net = copy.deepcopy(net)
    net.load["in_service"] = False
    net.sgen.loc[_dispatched(net)["sgen"].index, "in_service"] = False
    # The stored set-points play no part, so they must not clash.
    net.gen["vm_pu"], net.ext_grid[["vm_pu", "va_degree"]] = 1.0, (1.0, 0.0)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        to_ppc(net, init="flat", mode="pf", check_connectivity=False)
        # That set the options, but its result lacks the dead rows and the iron losses.
        case, _ = require("pandapower.pd2ppc", "power")._pd2ppc(net)
    return case, net._pd2ppc_lookups


def _branches(net: Any, table: np.ndarray, spans: dict[str, tuple[int, int]]) -> Branches:
    branch_vectors = require("pandapower.pypower.makeYbus", "power").branch_vectors
    names = np.array([f"branch {index}" for index in range(len(table))], dtype=object)
    rating = np.full(len(table), np.inf)
    for kind, (first, last) in spans.items():
        if kind != "switch":
            names[first:last] = np.resize([f"{kind} {i}" for i in net[kind].index], last - first)
        # Elsewhere the converter leaves a placeholder.
        if "max_loading_percent" in net[kind]:
            stated = np.nan_to_num(table[first:last, 5])
            rating[first:last] = np.where(stated == 0, np.inf, stated / net.sn_mva)
    with np.errstate(all="ignore"):
        to_to, from_from, from_to, to_from = branch_vectors(table, len(table))
    branches = Branches(
        names.astype(str),
        table[:, :2].astype(int),
        end_admittances(from_from, from_to, to_from, to_to),
        rating,
        np.tile([-np.inf, np.inf], (len(table), 1)),
    )
    return branches.take(table[:, 10] > 0)


def _generators(net: Any, node_of: pd.Series, nodes: Nodes) -> Generators:
    """External grids, gens and controllable sgens. Writes their voltage limits into `nodes`."""
    parts = []
    for kind, table in _dispatched(net).items():
        node = np.where(table.in_service.to_numpy(bool), node_of[table.bus].to_numpy(), -1)
        active, reactive = _limits(table, "p_mw"), _limits(table, "q_mvar")
        reference = _column(table, "slack", kind == "ext_grid") > 0
        free = _column(table, "controllable", 1) > 0
        if kind == "ext_grid":
            nodes.angle[node[node >= 0]] = np.radians(table.va_degree[node >= 0])
            if "controllable" not in table:
                # A converted case describes its reference generator in full.
                voltage = _limits(net.bus.loc[table.bus], "vm_pu")
                free = np.isfinite(np.hstack([active, reactive, voltage])).all(1)
        if kind == "gen":
            fixed = ~free & ~reference
            active[fixed] = (table.p_mw * table.scaling).to_numpy(float)[fixed, None]
            _narrow(nodes, node, _limits(table, "vm_pu"))
        held = ~free & (node >= 0)
        nodes.voltage_limits[node[held]] = _column(table, "vm_pu", 1)[held, None]
        names = np.array([f"{kind} {index}" for index in table.index], dtype=str)
        regulates = np.full(len(table), kind != "sgen")
        parts.append(
            (names, node, active / net.sn_mva, reactive / net.sn_mva, regulates, reference)
        )
    names, node, active, reactive, regulates, reference = map(np.concatenate, zip(*parts))  # noqa: B905
    cost = _costs(net, names) * net.sn_mva ** np.array([2.0, 1.0, 0.0])
    return Generators(names, node, active, reactive, regulates, reference, cost)


def _costs(net: Any, names: np.ndarray) -> np.ndarray:
    """As in pandapower: a generator without a cost is free, and no costs mean least generation."""
    if net.poly_cost.empty:
        return np.tile([0.0, 1.0, 0.0], (len(names), 1))
    costs = net.poly_cost[["cp2_eur_per_mw2", "cp1_eur_per_mw", "cp0_eur"]].astype(float)
    costs.index = net.poly_cost.et + " " + net.poly_cost.element.astype(int).astype(str)
    refuse(costs.index[costs.index.duplicated()].tolist(), "there are two rows in poly_cost")
    return costs.reindex(names, fill_value=0.0).to_numpy()
