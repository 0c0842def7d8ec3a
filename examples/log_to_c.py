"""From a building's CSV log to a controller in C, which then runs the building."""

import argparse
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

from estimators import Controller, DPCPolicy, PlantIdentifier, export_c
from ltof_gym.datasets import make_scenarios, read_series
from ltof_gym.plots import plot_free_run

HORIZON = 8
#: The building itself, of which the controller knows only the log: air and wall, by the half hour.
A, HEATER, WEATHER = np.array([[0.8, 0.15], [0.05, 0.93]]), [0.4, 0.0], [0.05, 0.02]

#: The device's loop. Here it simulates that building, with a heater that has lost a fifth.
MAIN = r"""
#include <stdio.h>
#include "heating.h"

int main(void)
{
    heating_state state;
    float air = 17, wall = 14, outdoor[HEATING_HORIZON], heat[HEATING_N_ACTIONS];
    for (int k = 0; k < HEATING_HORIZON; k++) outdoor[k] = 8;
    heating_init(&state);
    for (int step = 0; step < 200; step++) {
        const float reading = step == 150 ? -999 : air, before = air;
        if (heating_step(&state, &reading, outdoor, heat, 0) < 0) return 1;
        air = 0.8f * air + 0.15f * wall + 0.32f * heat[HEATING_ACTION_HEAT] + 0.05f * outdoor[0];
        wall = 0.05f * before + 0.93f * wall + 0.02f * outdoor[0];
    }
    printf("%.3f\n", air);
    return 0;
}
"""


def write_log(path: Path, n_steps: int) -> None:
    rng, steps = np.random.default_rng(0), np.arange(n_steps)
    outdoor = 5 + 4 * np.sin(steps * np.pi / 24) + 3 * np.sin(steps / 70)
    heat, x, air = rng.uniform(0, 6, n_steps).repeat(6)[:n_steps], np.array([19.0, 16.0]), []
    for step in steps:
        air.append(x[0] + rng.normal(0, 0.05))
        x = A @ x + np.dot(HEATER, heat[step]) + np.dot(WEATHER, outdoor[step])
    times = pd.date_range("2025-01-06", periods=n_steps, freq="30min", name="time")
    pd.DataFrame({"air": air, "heat": heat, "outdoor": outdoor}, times).round(2).to_csv(path)


def main() -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output"))
    parser.add_argument("--short", action="store_true", help="train only briefly")
    arguments = parser.parse_args()
    folder, training = arguments.output, {"epochs": 3} if arguments.short else {}
    folder.mkdir(parents=True, exist_ok=True)
    write_log(folder / "building.csv", 1000)

    log = read_series(folder / "building.csv")
    found = PlantIdentifier(outputs=["air"], inputs=["heat"], disturbances=["outdoor"])
    found.fit(log[:800])
    system = found.make_system(input_bounds=(0, 6), Q={"air": 1}, reference={"air": 21})
    X, y = make_scenarios(system, HORIZON, disturbances=log, random_state=0)
    policy = DPCPolicy(system, HORIZON, random_state=0, **training).fit(X, y)
    export_c(Controller(policy), folder / "heating.c", function="heating", dtype="float32")

    plot_free_run(found, log[800:])[0].figure.savefig(folder / "free_run.png")
    figures = {"free-run R²": found.score(log[800:])}
    if shutil.which("cc"):
        (folder / "main.c").write_text(MAIN)
        for program in ("heating_test", "main"):
            build = ["cc", "-O2", "heating.c", f"{program}.c", "-o", program, "-lm"]
            subprocess.run(build, cwd=folder, check=True)
            printed = subprocess.check_output([(folder / program).resolve()], text=True)
        figures["air temperature that the C loop ends at"] = float(printed)
    print(found.report_, *(f"{name}: {value:.3f}" for name, value in figures.items()), sep="\n")
    return figures


if __name__ == "__main__":
    main()
