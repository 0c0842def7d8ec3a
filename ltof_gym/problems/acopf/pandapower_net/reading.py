"""The grid of a pandapower net, through pandapower's own bus-branch model."""

import copy
import warnings
from typing import Any

import numpy as np
import pandas as pd

from ltof_gym._extras import require
from ltof_gym.problems.acopf.grid import (
    Branches,
    Buses,
    Grid,
    Nodes,
    check_size,
    end_admittances,
    refuse,
)
from ltof_gym.problems.acopf.pandapower_net.generators import narrow, read_generators
from ltof_gym.problems.acopf.pandapower_net.tables import (
    bus_loads,
    column,
    dispatched,
    limits,
    names,
)
from ltof_gym.problems.acopf.topology import Topology

#: For a bus that states none.
VOLTAGE_LIMITS = (0.9, 1.1)
BRANCHES = ("line", "trafo", "trafo3w", "impedance")
AT_BUSES = (
    "ext_grid",
    "gen",
    "sgen",
    "load",
    "storage",
    "motor",
    "shunt",
    "ward",
    "dcline",
    "switch",
)
UNSUPPORTED = (
    *("xward", "svc", "ssc", "tcsc", "asymmetric_load", "asymmetric_sgen"),
    *("vsc", "vsc_stacked", "vsc_bipolar", "b2b_vsc", "bus_dc", "line_dc", "source_dc", "load_dc"),
)
#: The options of `runpp` that change its model, and which a net may set in `user_pf_options`.
MODEL_OPTIONS = (
    *("trafo_model", "trafo3w_losses", "switch_rx_ratio", "consider_line_temperature"),
    *("enforce_p_lims", "enforce_q_lims"),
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
    _refuse_broken_references(net)
    bus_names = np.array(names("bus", net.bus.index))
    case, converted = _convert(net)
    base_mva, bus = float(net.sn_mva), case["bus"].real
    live, node = net.bus.in_service.to_numpy(bool), converted._pd2ppc_lookups["bus"][net.bus.index]
    node_names = np.array(names("inner node", range(len(bus))), dtype=object)
    node_names[node] = bus_names
    nodes = Nodes(
        node_names.astype(str),
        bus[:, 4:6] / base_mva,
        bus[:, 2:4] / base_mva,
        np.tile([0.0, np.inf], (len(bus), 1)),
        np.zeros(len(bus)),
        np.zeros((len(bus), 2)),
    )
    stated = limits(net.bus, "vm_pu")
    # pandapower fills 0 and 2 in for a bus that was created without limits.
    narrow(nodes, node, np.where((stated > 0) & (stated < 2), stated, VOLTAGE_LIMITS))
    nodes.floating_limits[:] = nodes.voltage_limits
    buses = Buses(bus_names, node, live, bus_loads(net).to_numpy() * live[:, None])
    branches = _branches(net, case["branch"].real, converted)
    generators, ties, costs = read_generators(net, pd.Series(node, net.bus.index), nodes)
    grid = Grid(base_mva, buses, nodes, branches, generators, ties, costs)
    generators.refuse(
        Topology(grid).nominal.is_slack[0] & ~generators.is_reference,
        "its island has no ext_grid and no gen with slack=True",
    )
    return grid


def _refuse_unsupported(net: Any) -> None:
    def check(kind: str, columns: str, fault: str) -> None:
        table = net.get(kind, pd.DataFrame())
        flags = [column(table, name, 0) for name in table.filter(regex=columns)]
        rows = np.any(flags, axis=0) & (column(table, "in_service", 1) > 0)
        refuse(names(kind, table.index[rows]), fault)

    for kind in UNSUPPORTED:
        check(kind, "^in_service$", f"{kind} elements are not supported")
    for kind in ("gen", "sgen"):
        check(kind, "^reactive_capability_curve$", "capability curves are not supported")
    check("load", "^const_[zi]", "voltage-dependent loads are not supported")


def _refuse_broken_references(net: Any) -> None:
    for kind in ("bus", *BRANCHES, *AT_BUSES):
        table = net[kind]
        refuse(names(kind, table.index[table.index.duplicated()]), "the index appears twice")
        attached = table.filter(regex="^(from_|to_|hv_|mv_|lv_)?bus$").isin(net.bus.index.tolist())
        refuse(names(kind, table.index[~attached.all(axis=1)]), "its bus is not in net.bus")


def _convert(net: Any) -> tuple[dict[str, Any], Any]:
    """The model of everything but the loads and the generators, and the net that gave it."""
    to_ppc = require("pandapower.converter.pypower.to_ppc", "power").to_ppc
    if not net.ext_grid.in_service.any() and not (net.gen.slack & net.gen.in_service).any():
        raise ValueError("The net needs an ext_grid, or a gen with slack=True, in service.")
    net = copy.deepcopy(net)
    net.load["in_service"] = False
    for kind in ("sgen", "storage"):
        net[kind].loc[dispatched(net)[kind].index, "in_service"] = False
    for kind in BRANCHES:
        net[kind]["in_service"] = True
    # The stored set-points play no part, so they must not clash.
    net.gen["vm_pu"], net.ext_grid[["vm_pu", "va_degree"]] = 1.0, (1.0, 0.0)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        to_ppc(net, init="flat", mode="pf", check_connectivity=False)
        # That set the options, but its result lacks the dead rows and the iron losses, and unlike
        # `runpp` it clips the reactive power of an sgen that is not controllable.
        own = {name: value for name, value in net.user_pf_options.items() if name in MODEL_OPTIONS}
        net._options.update({"enforce_q_lims": False} | own)
        return require("pandapower.pd2ppc", "power")._pd2ppc(net)[0], net


def _branches(net: Any, table: np.ndarray, converted: Any) -> Branches:
    branch_vectors = require("pandapower.pypower.makeYbus", "power").branch_vectors
    labels, in_service = np.empty(len(table), object), np.ones(len(table), bool)
    rating = np.full(len(table), np.inf)
    for kind, span in converted._pd2ppc_lookups["branch"].items():
        rows, count = slice(*span), span[1] - span[0]
        elements = net.switch[converted._impedance_bb_switches] if kind == "switch" else net[kind]
        labels[rows] = np.resize(names(kind, elements.index), count)
        in_service[rows] = np.resize(column(elements, "in_service", 1), count)
        # Elsewhere the converter leaves a placeholder.
        if "max_loading_percent" in elements:
            stated = np.nan_to_num(table[rows, 5])
            rating[rows] = np.where(stated == 0, np.inf, stated / net.sn_mva)
    table = table.copy()
    table[:, 10] = 1.0
    with np.errstate(all="ignore"):
        to_to, from_from, from_to, to_from = branch_vectors(table, len(table))
    return Branches(
        labels.astype(str),
        table[:, :2].astype(int),
        end_admittances(from_from, from_to, to_from, to_to),
        rating,
        np.tile([-np.inf, np.inf], (len(table), 1)),
        in_service,
    )
