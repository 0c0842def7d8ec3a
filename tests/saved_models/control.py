"""Policies that together hold every saveable part of their half."""

import numpy as np

from estimators import (
    DPCPolicy,
    ImitationPolicy,
    MPCPolicy,
    rounding,
)
from ltof_gym import datasets
from ltof_gym.systems import LinearSystem, building

SMALL = {"epochs": 1, "random_state": 0}


def policies():
    X, y = datasets.make_scenarios(building(), 3, n_samples=40, random_state=0)
    for name in ("auto", "sigmoid", "gumbel", "threshold"):
        yield f"dpc_{name}", DPCPolicy(building(), 3, name, hidden=(4,), **SMALL), X, y
    for name in ("Nearest", "Sigmoid", "Gumbel", "Threshold"):
        recipe = getattr(rounding, f"{name}Rounding")()
        yield f"recipe_{name}", DPCPolicy(building(), 3, recipe, hidden=(4,), **SMALL), X, y
    yield "dpc_paper", DPCPolicy(building(), 3, recipe="paper", hidden=(4, 4, 4), **SMALL), X, y
    yield "imitation", ImitationPolicy(building(), 3, hidden=(4,), **SMALL), X, y
    yield "mpc", MPCPolicy(building(), 3), X, y
    heaters = LinearSystem(
        *(0.9, None, np.full(15, 0.02), -1.0),
        **{"Q": 1, "reference": 1, "state_bounds": (0, 2), "integer_values": [[0, 1]] * 15},
        **{"prices": {"tariff": 0.01}, "min_on": 2},
        signal_ranges={"d1": (0, 0.2), "tariff": (0.1, 0.4)},
    )
    X, y = datasets.make_scenarios(heaters, 2, n_samples=40, n_steps=8, random_state=0)
    X[:2, 0] = 0.01, 2.15
    yield "dpc_many_integers", DPCPolicy(heaters, 2, hidden=(4,), **SMALL), X, y


def start_costs():
    stores = LinearSystem(
        *([[0.9, 0.1], [0.0, 0.8]], [0.5, 0.1], [0.3, 0.2], [-0.5, 0.0]),
        **{"Q": 1, "reference": 1, "state_bounds": (["floor", None], 2), "input_bounds": (0, 1)},
        **{"integer_values": [[0, 1, 3]], "start_cost": 0.2, "stop_cost": 0.1, "measured": ["x1"]},
        signal_ranges={"d1": (0, 1), "floor": (0, 0.5)},
    )
    X, y = datasets.make_scenarios(stores, 2, n_samples=40, n_steps=8, random_state=0)
    X[:2, 0] = -0.3, 2.4
    yield "dpc_start_costs", DPCPolicy(stores, 2, hidden=(4,), **SMALL), X, y


def options():
    system = LinearSystem(
        0.9, 0.5, 1.0, -1, input_bounds=(0, 1), integer_values=[[0, 1]], linear_cost=[2, 1],
        start_cost=1, min_on=2, state_bounds=(0, 5), signal_ranges={"d1": (0, 1)},
    )  # fmt: skip
    X, y = datasets.make_scenarios(system, 3, n_samples=20, n_steps=40, random_state=0)
    yield "dpc_options", DPCPolicy(system, 3, hidden=(4,), epochs=1, random_state=0), X, y


GROUPS = policies, start_costs, options
