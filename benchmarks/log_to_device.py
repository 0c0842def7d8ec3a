"""The path from a log to a device: what identification costs, steady error, and the size of C."""

import argparse
import ctypes
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.building_mpc import TEST_STEPS, paper_test_set
from benchmarks.logged_plants import logged_plant
from benchmarks.measure import report
from estimators import Controller, DPCPolicy, MPCPolicy, PlantIdentifier, export_c
from ltof_gym import simulate
from ltof_gym.datasets import make_scenarios, read_series
from ltof_gym.systems import ControlSystem, LinearSystem, building

HORIZON = 12
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os"]
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


class InC:
    """An exported controller in a shared library, as `simulate` drives one."""

    def __init__(self, library: Path, controller: Controller, dtype: str) -> None:
        self.library, self.dtype = ctypes.CDLL(str(library)), dtype
        self.system, self.horizon = controller.system, controller.horizon
        self.state = np.zeros(len(controller.state), dtype)

    def reset(self) -> None:
        self.library.heating_init(self.state.ctypes)

    def step(self, measurements: np.ndarray, preview: np.ndarray) -> np.ndarray:
        parts = measurements, preview, np.zeros(self.system.n_actions)
        arrays = [np.array(part, self.dtype, order="C") for part in parts]
        if self.library.heating_step(self.state.ctypes, *(a.ctypes for a in arrays), None) < 0:
            raise RuntimeError("The exported controller gave no action.")
        return arrays[-1].astype(float)


def trained(system: ControlSystem, log: Any, **options: Any) -> DPCPolicy:
    X, y = make_scenarios(system, HORIZON, disturbances=log, random_state=0)
    return DPCPolicy(system, HORIZON, random_state=0, **options).fit(X, y)


def random_plants(seeds: range) -> None:
    """Each policy runs the true plant through noisy sensors, on weather that it has not seen."""
    ratios = []
    for seed in seeds:
        true, task, noise, log, later = logged_plant(seed)
        found = PlantIdentifier(true.measured, ["heat"], ["outdoor"]).fit(log)
        controllers = (
            Controller(trained(found.make_system(**task), log)),
            Controller(trained(true, log), measurement_noise=noise, process_noise=0),
        )
        costs = []
        for controller in controllers:
            rng, x, errors = np.random.default_rng(seed), np.full(true.n_states, 18.0), []
            signals = later[list(true.signal_names)].to_numpy()
            for step in range(len(signals) - HORIZON):
                readings = x[true.measured_states] + noise * rng.normal(size=len(true.measured))
                action = controller.step(readings, signals[step : step + HORIZON])
                errors.append(true.stage_cost(x, action, signals[step]))
                x = true.step(x, action, signals[step])
            costs.append(np.mean(errors[48:]))
        ratios.append(costs[0] / costs[1])
        print(f"plant {seed}: {true.n_states} states, found {found.order_}, ratio {ratios[-1]:.3f}")
    print(f"median {np.median(ratios):.3f}, worst {max(ratios):.3f}")
    within = np.mean(np.array(ratios) <= 1.05)
    report("share within 5% of the true model's policy", within, at_least=0.9)


def real_building(data: Path) -> None:
    """The model of a real building's log, run against copies of itself that are wrong."""
    log = read_series(data / "building_log.csv")
    found = PlantIdentifier(["Ti"], ["Ph"], ["Ta"]).fit(log[:600])

    def changed(system: Any, gain: float, load: float = 0.0) -> LinearSystem:
        offset = system.offset + load * system.B_u[:, 0]
        return LinearSystem(system.A, gain * system.B_u, None, system.E, offset=offset)

    tracking = found.make_system(input_bounds=(0, 150), Q={"Ti": 1}, R=1e-6, reference={"Ti": 20})
    start, mild = np.eye(tracking.n_states)[0] * 20, np.full((400, 1), 5.0)
    for policy in (trained(tracking, log[:600]), MPCPolicy(tracking, HORIZON).fit()):
        runs = [
            simulate(tracking, Controller(policy), mild, start, plant=changed(tracking, *error))
            for error in ((0.8, -20), (1.2, 20), (0.8, 20), (1.2, -20))
        ]
        worst = max(abs(run.states[0, -50:, 0].mean() - 20) for run in runs)
        report(f"{type(policy).__name__}: steady error, K", worst, at_most=0.03)

    bounds = ({"Ti": 20}, {"Ti": 24})
    priced = found.make_system(input_bounds=(0, 150), linear_cost=0.1, state_bounds=bounds)
    spread = [changed(priced, gain) for gain in np.linspace(0.8, 1.2, 9)]
    for name, plants in (("the log's own spread", None), ("a declared spread of 20%", spread)):
        controller = Controller(trained(priced, log[:600], plants=plants))
        run = simulate(priced, controller, log[600:], start + 0.5, plant=changed(priced, 0.8))
        print(f"{name}: cost {run.l_mean:.3f}, worst violation {run.max_violation:.3f} K")
        report("share of steps below the bound", run.violation_share, at_most=0.02)


def device(data: Path) -> None:
    """The paper's building at horizon 30, in float32."""
    system = building()
    policy = DPCPolicy(system, 30, random_state=0).fit(*make_scenarios(system, 30, random_state=0))
    controller, (loads, states) = Controller(policy), paper_test_set(data)
    with tempfile.TemporaryDirectory() as folder:

        def run(*command: str) -> str:
            return subprocess.check_output(command, cwd=folder, text=True)

        export_c(controller, Path(folder, "heating.c"), function="heating", dtype="float32")
        run("arm-none-eabi-gcc", *STRICT, *CORTEX_M4, "-fstack-usage", "-c", "heating.c")
        # Linked with the parts of the C library that it calls, and nothing else.
        entries = ["-nostartfiles", "-Wl,--gc-sections,-e,heating_step,-u,heating_init"]
        run("arm-none-eabi-gcc", *CORTEX_M4, *entries, "--specs=nano.specs", "heating.o", "-lm")
        text, filled, zeroed = map(int, run("arm-none-eabi-size", "a.out").split()[6:9])
        frames = re.findall(r"\t(\d+)\t", Path(folder, "heating.su").read_text())
        report("flash, bytes", text + filled, at_most=32 * 1024)
        state = 4 * len(controller.state)
        report("RAM, bytes", sum(map(int, frames)) + filled + zeroed + state, at_most=4 * 1024)
        run("cc", *STRICT, "-O2", "-shared", "-fPIC", "heating.c", "-o", "heating.so", "-lm")
        costs = [
            simulate(system, runs, loads, states, n_steps=TEST_STEPS).l_mean
            for runs in (InC(Path(folder, "heating.so"), controller, "float32"), controller)
        ]
    print(f"cost in C {costs[0]:.5f}, in Python {costs[1]:.5f}")
    report("difference, %", 100 * abs(costs[0] / costs[1] - 1), at_most=0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["random-plants", "real-building", "device"])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--seeds", type=int, nargs=2, default=(20, 40), metavar=("FIRST", "END"))
    arguments = parser.parse_args()
    if arguments.study == "random-plants":
        random_plants(range(*arguments.seeds))
    else:
        (device if arguments.study == "device" else real_building)(arguments.data)


if __name__ == "__main__":
    main()
