"""The control entry points, on plants of each kind and size."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import hybrid_plants
from benchmarks.control_envs import stepper
from benchmarks.entry_points.harness import SEED, Case, pendulum
from benchmarks.logged_plants import logged_plant
from benchmarks.measure import timed
from benchmarks.random_plants import random_plant
from estimators import Controller, DPCPolicy, MPCPolicy, PlantIdentifier, export_c
from examples.heat_pump import HeatPump
from examples.tariff_building import heating_season, tariff_building
from ltof_gym import simulate
from ltof_gym.datasets import make_scenarios, read_series
from ltof_gym.envs import ControlEnv
from ltof_gym.scorers import make_suboptimality_scorer
from ltof_gym.systems import ControlSystem, building, is_linear

PEER = "relax-and-round MPC"
#: A fit is set beside running the solver for a year of five-minute steps.
YEAR = 105_120


def measure(
    case: Case,
    system: ControlSystem,
    horizon: int,
    n_rows: int,
    series: Any = None,
    solves: int = 50,
) -> None:
    """Time each entry point. MPC is the peer, on `solves` rows or steps."""
    options = {"disturbances": series, "n_samples": n_rows, "random_state": SEED}
    X, y = case.record("make_scenarios", lambda: make_scenarios(system, horizon, **options))
    mpc = case.record("MPCPolicy.fit", MPCPolicy(system, horizon, relax=True).fit, once=True)
    cold = case.record("MPCPolicy.solve, relaxed", lambda: mpc.solve(X[:solves]), rows=solves)
    loads = y[0].reshape(-1, system.n_signals)
    run = partial(simulate, system, disturbances=loads, initial_states=X[0, : system.n_states])
    warm, solving = run(mpc, n_steps=solves), timed(lambda: run(mpc, n_steps=solves))[1] / solves

    policy = DPCPolicy(system, horizon, random_state=SEED)
    year = (f"{YEAR:,} steps of {PEER}", YEAR * solving)
    case.record("fit", lambda: policy.fit(X, y), peer=year, once=True)
    step = case.record(
        "compile", policy.compile, peer=("MPCPolicy.fit", mpc.fit_seconds_), once=True
    )
    case.record("predict", lambda: policy.predict(X), rows=len(X), peer=(PEER, cold.seconds.mean()))
    case.record("compiled step", lambda: step(X[0]), peer=(f"warm {PEER}", warm.step_seconds))
    case.record(
        "simulate, a step", lambda: run(policy, n_steps=solves), rows=solves, peer=(PEER, solving)
    )
    scored, whole = len(X) // 10, (PEER, solving * (len(loads) - horizon + 1))
    case.record(
        "score, a row", lambda: policy.score(X[:scored], y[:scored]), rows=scored, peer=whole
    )
    scorer = make_suboptimality_scorer(system, relax=True, max_scenarios=1)
    short = y[:, : (horizon + solves - 1) * system.n_signals]
    reference = (f"fitting and running {PEER}", mpc.fit_seconds_ + solves * solving)
    case.record("scorer, first call", lambda: scorer(policy, X, short), peer=reference, once=True)
    case.record("scorer, cached", lambda: scorer(policy, X, short), peer=reference)
    case.record("ControlEnv.step", stepper(ControlEnv(system, horizon, series)), peer=pendulum())
    controller = case.record("Controller", lambda: Controller(policy), once=True)
    reading, preview = X[0, system.measured_states], loads[:horizon]
    case.record("Controller.step", lambda: controller.step(reading, preview), peer=(PEER, solving))
    with tempfile.TemporaryDirectory() as folder:
        case.record("export_c", lambda: export_c(controller, Path(folder, "loop.c")), once=True)
    if is_linear(system):
        case.record_storage(policy)


def building_task() -> None:
    # Loading torch and the compiled kernels is timed under "import", not here.
    X, y = make_scenarios(building(), 2, n_samples=10)
    DPCPolicy(building(), 2, epochs=1).fit(X, y).score(X, y)
    for size, horizon, n_rows, solves in [
        ("horizon 5, 200 rows", 5, 200, 50),
        ("horizon 28, 4,000 rows", 28, 4_000, 50),
        ("horizon 28, 40,000 rows", 28, 40_000, 50),
        ("horizon 280, 4,000 rows", 280, 4_000, 10),
    ]:
        measure(Case("building", size), building(), horizon, n_rows, solves=solves)


def random_plants_task() -> None:
    for n_states in (2, 10, 100):
        plant = random_plant(SEED, n_states=n_states, n_inputs=2, n_integers=3)
        measure(Case("random plant", f"{n_states} states"), plant.system, 15, 2_000, plant.train)


def tariff_task() -> None:
    series = np.asarray(heating_season())
    for horizon in (4, 20, 200):
        case = Case("tariff", f"horizon {horizon}")
        measure(case, tariff_building(), horizon, 2_000, series, solves=10)


def heat_pump_task() -> None:
    for horizon in (3, 12, 120):
        measure(Case("heat pump", f"horizon {horizon}"), HeatPump(), horizon, 2_000, solves=10)


def boiler_task() -> None:
    for horizon in (3, 30):
        system = hybrid_plants.boiler(constrained=True).system
        measure(Case("boiler", f"horizon {horizon}"), system, horizon, 2_000, solves=10)


def log_task() -> None:
    for n_rows in (150, 1_500, 15_000, 150_000):
        case, plant = Case("log", f"{n_rows:,} rows"), logged_plant(SEED, n_rows)
        times = pd.date_range("2025-01-01", periods=n_rows, freq="15min")
        with tempfile.TemporaryDirectory() as folder:
            plant.log.set_index(times).to_csv(path := Path(folder, "log.csv"))
            plain = ("pandas.read_csv", partial(pd.read_csv, path, index_col=0, parse_dates=True))
            log = case.record("read_series", partial(read_series, path), peer=plain)
        found = PlantIdentifier(plant.system.measured, ["heat"], ["outdoor"])
        case.record("PlantIdentifier.fit", partial(found.fit, log), once=True)
        case.record("PlantIdentifier.predict, a row", partial(found.predict, log), rows=n_rows)
        case.record("make_system", partial(found.make_system, **plant.task))


TASKS: dict[str, Callable[[], None]] = {
    "building": building_task,
    "random-plants": random_plants_task,
    "tariff": tariff_task,
    "heat-pump": heat_pump_task,
    "boiler": boiler_task,
    "log": log_task,
}
