"""Writing one row's parameters and dispatch into a copy of a pandapower net."""

import copy
from typing import Any

import numpy as np
import pandas as pd

from ltof_gym._extras import require
from ltof_gym.problems.acopf.operating_point import OperatingPoint
from ltof_gym.problems.acopf.pandapower_net import tables
from ltof_gym.problems.acopf.scenario import Scenario


def write_pandapower(net: Any, scenario: Scenario, row: np.ndarray, point: OperatingPoint) -> Any:
    """A copy of `net` on which `runpp` finds `point`."""
    grid, layout, dispatched = scenario.form.grid, scenario.form.parameters, tables.dispatched(net)
    own = [name for kind, table in dispatched.items() for name in tables.names(kind, table.index)]
    expected = (
        grid.generators.names[~grid.generators.is_converter],
        grid.buses.names,
        grid.ties.names,
    )
    found = own, tables.names("bus", net.bus.index), tables.names("dcline", net.dcline.index)
    if any(a != b.tolist() for a, b in zip(found, expected, strict=True)):
        raise ValueError("This net has other buses or generators than the problem was built from.")
    net = copy.deepcopy(net)
    given = {kind: row[columns] for kind, columns in layout.columns.items()}
    _write_loads(net, given["loads"].reshape(2, -1).T)
    if "branch_status" in given:
        for name, status in zip(
            grid.branches.names, given["branch_status"][layout.branch_column], strict=True
        ):
            kind, index = name.split()
            net[kind].loc[int(index), "closed" if kind == "switch" else "in_service"] = bool(status)
    first = 0
    for kind, table in dispatched.items():
        generators = np.arange(first, first := first + len(table))
        if layout.has_outages:
            net[kind].loc[table.index, "in_service"] = scenario.switching.running[0, generators]
        if "gen_max" in given:
            _write_limits(
                net, kind, table.index, scenario.limits[0, 2 * generators] * grid.base_mva
            )
        if "gen_cost" in given:
            changes = scenario.offers[0, 2 * generators] / grid.base_mva
            _write_offers(net, kind, table.index, given["gen_cost"][generators], changes)
        _write_set_points(net, kind, table, generators, scenario, point)
    _write_dc_lines(net, point)
    return net


def _write_loads(net: Any, load: np.ndarray) -> None:
    """Share each bus's change among its loads by their size, and add a load where none is."""
    change = pd.DataFrame(load, net.bus.index, ["p_mw", "q_mvar"]) - tables.bus_loads(net)
    table = tables.fixed_loads(net).query("scaling != 0")
    for column in change:
        size = (table[column] * table.scaling).abs() + 1e-12
        share = size / size.groupby(table.bus).transform("sum")
        added = share * change.loc[table.bus, column].to_numpy() / table.scaling
        net.load.loc[table.index, column] = table[column] + added
    new = change[change.any(axis=1) & ~change.index.isin(table.bus)]
    if len(new):
        create = require("pandapower", "power").create_loads
        create(net, new.index, new.p_mw.to_numpy(), new.q_mvar.to_numpy())


def _write_limits(net: Any, kind: str, index: pd.Index, limits: np.ndarray) -> None:
    limits = -limits[:, ::-1] if kind in tables.CONSUMERS else limits
    for name, values in zip(("min_p_mw", "max_p_mw"), limits.T, strict=True):
        net[kind].loc[index, name] = np.where(np.isfinite(values), values, np.nan)


def _write_offers(
    net: Any, kind: str, index: pd.Index, offers: np.ndarray, changes: np.ndarray
) -> None:
    sign = -1 if kind in tables.CONSUMERS else 1
    for element, offer, change in zip(index, sign * offers, sign * changes, strict=True):
        poly, pwl = (
            t[(t.et == kind) & (t.element == element)] for t in (net.poly_cost, net.pwl_cost)
        )
        if len(pwl := pwl[pwl.power_type == "p"]):
            points = np.array(pwl.points.iloc[0], float) + np.array([0, 0, change])
            net.pwl_cost.at[pwl.index[0], "points"] = points.tolist()
        elif len(poly):
            net.poly_cost.loc[poly.index, "cp1_eur_per_mw"] = offer
        elif offer:
            require("pandapower", "power").create_poly_cost(net, element, kind, offer, check=False)


def _write_set_points(
    net: Any,
    kind: str,
    table: pd.DataFrame,
    generators: np.ndarray,
    scenario: Scenario,
    point: OperatingPoint,
) -> None:
    running, sign = scenario.switching.running[0, generators], -1 if kind in tables.CONSUMERS else 1
    generators, bus = generators[running], net.bus.index.get_indexer(table.bus[running])
    values = {
        "p_mw": sign * point.pg[0, generators],
        "q_mvar": sign * point.qg[0, generators],
        "scaling": 1.0,
        "vm_pu": point.vm[0, bus],
        "va_degree": point.va[0, bus],
        "slack": scenario.switching.is_slack[0, generators],
    }
    for column in net[kind].columns.intersection(list(values)):
        net[kind].loc[table.index[running], column] = values[column]


def _write_dc_lines(net: Any, point: OperatingPoint) -> None:
    lines, voltage = net.dcline, pd.Series(point.vm[0], net.bus.index)
    for end in ("from", "to"):
        lines[f"vm_{end}_pu"] = voltage[lines[f"{end}_bus"]].fillna(1.0).to_numpy()
        # pandapower would let a line run into a dead bus.
        lines["in_service"] &= voltage[lines[f"{end}_bus"]].notna().to_numpy()
    # The sign says which end bears the losses, so the power is never quite zero.
    lines["p_mw"] = np.where(lines.p_mw < 0, -1, 1) * np.maximum(point.dc_power[0], 1e-12)
