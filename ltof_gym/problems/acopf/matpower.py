"""Reading a MATPOWER case (format version 2) from a ``.m`` or ``.mat`` file."""

import re
from pathlib import Path
from typing import Any

import numpy as np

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

MAX_BYTES = 100 * 2**20
#: The tables, and the fewest columns that each can have.
TABLES = {"bus": 13, "gen": 10, "branch": 11, "gencost": 5}
#: Fields that would change the optimum.
UNSUPPORTED = {
    "dcline": "DC lines",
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
_BLOCK_COMMENT = re.compile(r"^[ \t]*[%#]\{[ \t]*$.*?(?:^[ \t]*[%#]\}[ \t]*$|\Z)", re.M | re.S)
_TEXT_OR_COMMENT = re.compile(r"""((?<![\])])'[^'\n]*'|"[^"\n]*")|[%#].*|\.\.\..*\n""")
_ASSIGNMENT = re.compile(r"\s*\w+\.(\w+)[\w.]*\s*=\s*(\[[^\]]*\]|\{[^}]*\}|[^;\n]*)[\s;,]*")
_FRAME = re.compile(r"^[ \t]*(?:function\b.*|(?:end|endfunction|return)[ \t;]*)$", re.M | re.I)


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
    return next((v for v in content.values() if isinstance(v, dict) and "bus" in v), content)


def _load_text(path: Path) -> dict[str, Any]:
    # Only comments and names hold other characters than ASCII, and neither is used.
    text = _BLOCK_COMMENT.sub("", path.read_text(encoding="utf-8-sig", errors="replace"))
    text = _TEXT_OR_COMMENT.sub(lambda found: "''" if found[1] else " ", text)
    text = _FRAME.sub("", text).strip()
    spelling = {name.lower(): name for name in [*TABLES, *UNSUPPORTED, "baseMVA"]}
    case: dict[str, Any] = {}
    position = 0
    while position < len(text):
        found = _ASSIGNMENT.match(text, position)
        if not found:
            raise ValueError(
                f"{text[position : position + 60].splitlines()[0]!r} is not of the form "
                "'mpc.field = numbers;'. Save a case as UTF-8 text, and one that holds "
                "MATLAB code with MATPOWER's savecase."
            )
        name, value = spelling.get(found[1].lower(), found[1]), found[2].strip("[]{} \t\n")
        case[name] = _matrix(name, value) if name in (*TABLES, "baseMVA") else value.split()
        position = found.end()
    return case


def _matrix(name: str, text: str) -> np.ndarray:
    rows = [row for line in re.split("[;\n]", text) if (row := line.replace(",", " ").split())]
    width = max(map(len, rows), default=0)
    values = np.full((len(rows), width), np.nan)
    for index, row in enumerate(rows):
        # Costs of different degrees are often typed without padding.
        if len(row) != len(rows[0]) and name != "gencost":
            raise ValueError(
                f"row {index + 1} of mpc.{name} has {len(row)} entries, but row 1 has "
                f"{len(rows[0])}. Is an entry missing, or a comma used as a decimal point?"
            )
        try:
            values[index, : len(row)] = row
        except ValueError as error:
            raise ValueError(f"row {index + 1} of mpc.{name}: {error}.") from error
    return values


def _table(case: dict[str, Any], name: str, width: int) -> np.ndarray:
    if not np.size(case.get(name, [])):
        raise ValueError(f"mpc.{name} is missing or empty, and an optimal power flow needs it.")
    table = np.atleast_2d(np.asarray(case[name], dtype=float))
    if table.shape[1] < width:
        raise ValueError(f"mpc.{name} needs at least {width} columns, but has {table.shape[1]}.")
    return table


def _to_grid(case: dict[str, Any]) -> Grid:
    for field, what in UNSUPPORTED.items():
        if np.size(case.get(field, [])):
            raise ValueError(f"mpc.{field} is set, but there is no support for {what}.")
    bus, gen, branch, gencost = (_table(case, *entry) for entry in TABLES.items())
    base = _table(case, "baseMVA", 1)
    if base.size != 1 or not 0 < base.item() < np.inf:
        raise ValueError(f"mpc.baseMVA must be one positive number, not {base.ravel().tolist()}.")
    base_mva = base.item()
    check_size(len(bus))
    names = np.array([f"bus {number:.15g}" for number in bus[:, 0]])
    distinct, counts = np.unique(names, return_counts=True)
    refuse(distinct[counts > 1].tolist(), "the number appears twice in mpc.bus")
    refuse(names[~np.isin(bus[:, 1], (1, 2, 3, 4))].tolist(), "the type must be 1, 2, 3 or 4")
    live = bus[:, 1] != 4
    node = np.where(live, np.arange(len(bus)), -1)
    node_of = dict(zip(bus[:, 0].tolist(), node.tolist(), strict=True))
    for name, numbers in (("gen", gen[:, 0]), ("branch", branch[:, :2])):
        unknown = [f"bus {number:.15g}" for number in np.setdiff1d(numbers, bus[:, 0])]
        refuse(unknown, f"named in mpc.{name}, but not in mpc.bus")
    find = np.vectorize(node_of.get, otypes=[int])
    shunt, limits = bus[:, 4:6] / base_mva, bus[:, [12, 11]]
    return Grid(
        base_mva,
        Buses(names, node, live, bus[:, 2:4] * live[:, None]),
        Nodes(names, shunt, np.zeros((len(bus), 2)), limits, np.radians(bus[:, 8])),
        _branches(branch, find(branch[:, :2]), base_mva),
        _generators(gen, gencost, find(gen[:, 0]), bus[:, 1], base_mva),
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
    branches = Branches(np.array(names), ends, admittance, rating, angle_limits)
    return branches.take((status > 0) & (ends >= 0).all(1))


def _generators(
    table: np.ndarray, gencost: np.ndarray, node: np.ndarray, bus_type: np.ndarray, base_mva: float
) -> Generators:
    count = len(table)
    if len(gencost) not in (count, 2 * count):
        raise ValueError(f"mpc.gencost has {len(gencost)} rows for {count} generators.")
    names = np.array([f"generator {k + 1} (at bus {n:.15g})" for k, n in enumerate(table[:, 0])])
    running = (table[:, 7] > 0) & (node >= 0)
    active, reactive = table[:, [9, 8]] / base_mva, table[:, [4, 3]] / base_mva
    model, terms = gencost[:count, 0], gencost[:count, 3]
    faults = {
        "piecewise linear costs are not supported; use polynomials (model 2)": model != 2,
        "mpc.gencost has fewer coefficients than its fourth column says": ~np.isin(
            terms, range(gencost.shape[1] - 3)
        ),
        # A pump that draws next to no reactive power is just a generator with a negative range.
        "dispatchable loads with a fixed power factor are not supported": (
            (active[:, 0] < 0)
            & (active[:, 1] == 0)
            & (reactive == 0).any(1)
            & (abs(reactive).sum(1) > -0.01 * active[:, 0])
        ),
        "capability curves (PC1, PC2) are not supported": (
            np.diff(table[:, 10:12]).any(1) & table[:, 12:16].any(1)
        ),
    }
    if len(gencost) > count:
        priced = np.nan_to_num(gencost[count:, 4:]).any(1)
        faults["reactive power costs are not supported"] = priced
    for fault, rows in faults.items():
        refuse(names[rows & running].tolist(), fault)
    width = int(terms[running].max(initial=1))
    cost = np.zeros((count, width))
    for index in np.flatnonzero(running):
        cost[index, width - int(terms[index]) :] = gencost[index, 4 : 4 + int(terms[index])]
    cost *= base_mva ** np.arange(width)[::-1]
    kind = bus_type[node]
    return Generators(
        names, np.where(running, node, -1), active, reactive, kind != 1, kind == 3, cost
    )
