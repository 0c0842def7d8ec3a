"""The columns of a net's tables, and which of its elements are dispatched."""

from typing import Any

import numpy as np
import pandas as pd

from ltof_gym.problems.acopf.grid import refuse

#: pandapower counts their power, and its cost, as consumption.
CONSUMERS = ("storage", "load")


def column(table: pd.DataFrame, name: str, absent: float) -> np.ndarray:
    """A column as floats, with `absent` for any entry that it lacks."""
    values = table.reindex(columns=[name])[name].astype("Float64")
    return values.fillna(float(absent)).to_numpy(float)


def limits(table: pd.DataFrame, quantity: str) -> np.ndarray:
    """The lowest and the highest value of a quantity, infinite where the table states none."""
    sides = column(table, f"min_{quantity}", -np.inf), column(table, f"max_{quantity}", np.inf)
    return np.column_stack(sides)


def names(kind: str, index: Any) -> list[str]:
    """What those rows of a table are called."""
    return [f"{kind} {label}" for label in index]


def dispatched(net: Any) -> dict[str, pd.DataFrame]:
    """The generators by kind, in their order."""
    chosen = {kind: net[kind][_is_controllable(net[kind])] for kind in ("sgen", *CONSUMERS)}
    return {"ext_grid": net.ext_grid, "gen": net.gen, **chosen}


def fixed_loads(net: Any) -> pd.DataFrame:
    """The loads in service that are parameters."""
    return net.load[net.load.in_service.astype(bool) & ~_is_controllable(net.load)]


def bus_loads(net: Any) -> pd.DataFrame:
    """Each bus's active and reactive load."""
    table = fixed_loads(net)
    power = table[["p_mw", "q_mvar"]].mul(table.scaling, axis=0).astype(float)
    refuse(names("load", power.index[power.isna().any(axis=1)]), "its power is missing")
    return power.groupby(table.bus).sum().reindex(net.bus.index, fill_value=0.0)


def _is_controllable(table: pd.DataFrame) -> np.ndarray:
    return column(table, "controllable", 0) > 0
