"""Reading a MATPOWER case (format version 2) from a ``.m`` or ``.mat`` file."""

from pathlib import Path
from typing import Any

import numpy as np

from ltof_gym.problems.acopf.costs import Costs, Curve
from ltof_gym.problems.acopf.grid import (
    Branches,
    Buses,
    Generators,
    Grid,
    Nodes,
    Ties,
    check_size,
    dc_converters,
    end_admittances,
    refuse,
)
from ltof_gym.problems.acopf.matlab import read_fields

MAX_BYTES = 100 * 2**20
#: The tables, and the fewest columns that each can have.
TABLES = {"baseMVA": 1, "bus": 13, "gen": 10, "branch": 11, "gencost": 5}
OPTIONAL_TABLES = {"dcline": 17, "dclinecost": 5}
#: Fields that would change the optimum.
UNSUPPORTED = {
    "storage": "storage",
    "switch": "switches",
    "reserves": "reserves",
    "if": "interface limits",
    "softlims": "soft limits",
    "A": "user-defined constraints",
    "N": "user-defined costs",
    "userfcn": "user functions",
    **dict.fromkeys(["busdc", "dcbus", "convdc", "branchdc"], "DC grids"),
    "bus3p": "three-phase buses",
}


def read_matpower(path: Path) -> Grid:
    """The grid in a MATPOWER file. The file is read as data and never run."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB.")
    try:
        case = _load_binary(path) if path.suffix.lower() == ".mat" else _load_text(path)
        return _to_grid(case)
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error


def _load_binary(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat, matlab

    try:
        content = loadmat(path, simplify_cells=True)
    except (matlab.MatReadError, NotImplementedError, OSError) as error:
        raise ValueError(f"this is no MAT-file of version 7 or older ({error}).") from error
    case = next((v for v in content.values() if isinstance(v, dict) and "bus" in v), content)
    return {name.lower(): value for name, value in case.items()}


def _load_text(path: Path) -> dict[str, Any]:
    # Only comments and names hold other characters than ASCII, and neither is used.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    return read_fields(text, {name.lower() for name in TABLES | OPTIONAL_TABLES})


def _table(case: dict[str, Any], name: str) -> np.ndarray:
    width = (TABLES | OPTIONAL_TABLES)[name]
    if not np.size(case.get(name.lower(), [])):
        if name in OPTIONAL_TABLES:
            return np.empty((0, width))
        raise ValueError(f"mpc.{name} is missing or empty, and an optimal power flow needs it.")
    table = np.atleast_2d(np.asarray(case[name.lower()], dtype=float))
    if table.shape[1] < width:
        raise ValueError(f"mpc.{name} needs at least {width} columns, but has {table.shape[1]}.")
    return table


def _to_grid(case: dict[str, Any]) -> Grid:
    if (version := "".join(map(str, np.ravel(case.get("version", 2))))) not in ("2", "2.0"):
        raise ValueError(f"mpc.version is {version!r}, and only version '2' can be read.")
    for field, what in UNSUPPORTED.items():
        if np.size(case.get(field.lower(), [])):
            raise ValueError(f"mpc.{field} is set, but there is no support for {what}.")
    base, bus, gen, branch, gencost, dcline, dclinecost = (
        _table(case, name) for name in TABLES | OPTIONAL_TABLES
    )
    if base.size != 1 or not 0 < base.item() < np.inf:
        raise ValueError(f"mpc.baseMVA must be one positive number, not {base.ravel().tolist()}.")
    base_mva = base.item()
    check_size(len(bus))
    names = np.array([f"bus {number:.15g}" for number in bus[:, 0]])
    distinct, counts = np.unique(names, return_counts=True)
    refuse(distinct[counts > 1].tolist(), "the number appears twice in mpc.bus")
    refuse(names[~np.isin(bus[:, 1], (1, 2, 3, 4))].tolist(), "the type must be 1, 2, 3 or 4")
    order = np.argsort(bus[:, 0])

    def find(name: str, numbers: np.ndarray) -> np.ndarray:
        unknown = [f"bus {number:.15g}" for number in np.setdiff1d(numbers, bus[:, 0])]
        refuse(unknown, f"named in mpc.{name}, but not in mpc.bus")
        return order[np.searchsorted(bus[order, 0], numbers)]

    generators, loads = _generators(gen, find("gen", gen[:, 0]), bus[:, 1], base_mva)
    converters, lines = _dc_lines(dcline, find("dcline", dcline[:, :2]), len(gen), base_mva)
    curves = _curves(generators, gencost)
    if len(dclinecost) not in (0, len(dcline)):
        raise ValueError(f"mpc.dclinecost has {len(dclinecost)} rows for {len(dcline)} DC lines.")
    for output, row, name in zip(lines.leader, dclinecost, converters.names[::2], strict=False):
        curves[output] = _curve(row, name).mirrored()
    live, shunt, limits = bus[:, 1] != 4, bus[:, 4:6] / base_mva, bus[:, [12, 11]]
    return Grid(
        base_mva,
        Buses(names, np.arange(len(bus)), live, np.where(live[:, None], bus[:, 2:4], 0.0)),
        Nodes(names, shunt, np.zeros((len(bus), 2)), limits, np.radians(bus[:, 8]), limits),
        _branches(branch, find("branch", branch[:, :2]), base_mva),
        Generators.join([generators, converters]),
        Ties.join([loads, lines]),
        Costs.of(curves, 2 * (len(generators) + len(converters)), base_mva),
    )


def _branches(table: np.ndarray, ends: np.ndarray, base_mva: float) -> Branches:
    names = [f"branch {k + 1} ({a:.15g} to {b:.15g})" for k, (a, b) in enumerate(table[:, :2])]
    resistance, reactance, charging, rating, _, _, ratio, shift, status = table[:, 2:11].T
    tap = np.where(ratio == 0, 1.0, ratio) * np.exp(1j * np.radians(shift))
    with np.errstate(all="ignore"):
        series = 1 / (resistance + 1j * reactance)
        own = series + 0.5j * charging
        admittance = end_admittances(own / abs(tap) ** 2, -series / tap.conj(), -series / tap, own)
    angles = table[:, 11:13] if table.shape[1] >= 13 else np.zeros((len(table), 2))
    unlimited = (angles == 0).all(1, keepdims=True) | (abs(angles) >= 360)
    angle_limits = np.where(unlimited, [-np.inf, np.inf], np.radians(angles))
    rating = np.where(rating == 0, np.inf, rating / base_mva)
    return Branches(np.array(names), ends, admittance, rating, angle_limits, status > 0)


def _generators(
    table: np.ndarray, node: np.ndarray, bus_type: np.ndarray, base_mva: float
) -> tuple[Generators, Ties]:
    """The generators, and the ties that keep each dispatchable load's power factor."""
    names = np.array([f"generator {k + 1} (at bus {n:.15g})" for k, n in enumerate(table[:, 0])])
    in_service, kind = table[:, 7] > 0, bus_type[node]
    limits = table[:, [[9, 8], [4, 3]]] / base_mva
    has_curve = np.diff(table[:, 10:12]).any(1) & table[:, 12:16].any(1) & in_service & (kind != 4)
    refuse(names[has_curve].tolist(), "capability curves (PC1, PC2) are not supported")
    (lowest, highest), reactive = limits[:, 0].T, limits[:, 1]
    # A pump that draws next to no reactive power is just a generator with a negative range.
    is_load = (lowest < 0) & (highest == 0) & (reactive == 0).any(1)
    loads = np.flatnonzero(is_load & (abs(reactive).sum(1) > -0.01 * lowest))
    ties = Ties(names[loads], 2 * loads + 1, 2 * loads, reactive[loads].sum(1) / lowest[loads])
    limits[loads, 1] = 0.0
    flags = kind != 1, kind == 3, np.zeros(len(table), bool)
    return Generators(names, node, in_service, limits, *flags), ties


def _dc_lines(
    table: np.ndarray, ends: np.ndarray, first: int, base_mva: float
) -> tuple[Generators, Ties]:
    names = [f"DC line {k + 1} ({a:.15g} to {b:.15g})" for k, (a, b) in enumerate(table[:, :2])]
    sent, reactive = table[:, 9:11] / base_mva, table[:, [[11, 12], [13, 14]]] / base_mva
    losses = table[:, 15:17] / [base_mva, 1]
    return dc_converters(names, ends, table[:, 2] > 0, sent, reactive, losses, first)


def _curves(generators: Generators, gencost: np.ndarray) -> dict[int, Curve]:
    """The costs by output. A second block of rows prices reactive power."""
    count = len(generators)
    if len(gencost) not in (count, 2 * count):
        raise ValueError(f"mpc.gencost has {len(gencost)} rows for {count} generators.")
    curves = {}
    for index, row in enumerate(gencost):
        kind, generator = divmod(index, count)
        try:
            curves[2 * generator + kind] = _curve(row, generators.names[generator])
        except ValueError:
            if generators.in_service[generator]:
                raise
            # Refused only if `vary` lets the generator start.
            curves[2 * generator + kind] = Curve(np.array([np.nan]))
    return curves


def _curve(row: np.ndarray, name: str) -> Curve:
    model, count, numbers = row[0], row[3], row[4:]
    if model not in (1, 2):
        raise ValueError(f"{name}: the cost model must be 1 (piecewise linear) or 2 (polynomial).")
    if count not in range(np.isfinite(numbers).sum() // (2 if model == 1 else 1) + 1):
        raise ValueError(f"{name}: its cost has fewer coefficients than its fourth column says.")
    if model == 2:
        return Curve(numbers[: int(count)])
    power, cost = numbers[: 2 * int(count)].reshape(-1, 2).T
    return Curve.through(power, cost, name)
