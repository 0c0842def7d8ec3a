"""Heat three zones under a day-ahead tariff, with minimum run times, in real units.

The weather is the German Weather Service's (DWD) test reference year for Potsdam, and household
use is BDEW's standard profile H25; the demandlib package ships both. The tariff is made up from
them: dear when demand is high, and cheap when the wind blows or the sun shines.
"""

import argparse
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd

from estimators import DPCPolicy, MPCPolicy
from ltof_gym import simulate
from ltof_gym._extras import require
from ltof_gym.datasets import make_scenarios, read_series
from ltof_gym.plots import plot_closed_loop
from ltof_gym.systems import LinearSystem

HORIZON = 24
ZONES = ("living", "office", "bedroom")
START = (21, 21, 19, 23, 23, 21)


def tariff_building() -> LinearSystem:
    """Each zone has air and a heated floor slab, in °C. Power is in watts, and cost in euros."""
    air, slab = np.array([3.0, 2.0, 2.0]) * 1e6, np.array([16.0, 10.0, 9.0]) * 1e6  # J/K
    to_outdoors, to_slab = np.diag([85.0, 55.0, 45.0]), np.diag([450.0, 300.0, 270.0])  # W/K
    between = 35.0 * (3 * np.eye(3) - np.ones((3, 3)))
    flows = np.block([[-to_outdoors - to_slab - between, to_slab], [to_slab, -to_slab]])
    stage, cop = np.array([1600.0, 2200.0, 1800.0]), 3.2  # W of heat from a compressor stage
    into_air, into_slab = np.eye(6, 3), np.eye(6, 3, -3)
    gains = np.column_stack([np.diag(to_outdoors), [2.5, 1.2, 0.6], [0.5, 0.3, 0.1]])
    capacity = np.concatenate([air, slab])[:, None]
    return LinearSystem.from_continuous(
        flows / capacity,
        into_air / capacity,
        into_slab * stage / capacity,
        into_air @ gains / capacity,
        sample_time=3600,
        state_names=[*ZONES, *(f"{zone} slab" for zone in ZONES)],
        input_names=[f"{zone} heater" for zone in ZONES],
        integer_names=[f"{zone} pump" for zone in ZONES],
        disturbance_names=["outdoor", "sun", "appliances"],
        integer_values=[[0, 1, 2], [0, 1], [0, 1]],
        input_bounds=(0, 2000),
        input_constraints=([1, 1, 1], 4000),
        state_bounds=(
            {"living": "comfort", "office": "comfort", "bedroom": 17},
            {f"{zone} slab": 30 for zone in ZONES},
        ),
        prices={"tariff": np.concatenate([np.ones(3), stage / cop]) / 1000},  # kWh in a step
        switching_cost={f"{zone} pump": 0.01 for zone in ZONES},
        min_on=3,
        min_off=2,
    )


def heating_season() -> pd.DataFrame:
    """Hourly weather, household use, tariff and least comfortable temperature, October to March."""
    bdew = require("demandlib.bdew", "examples")
    year = files("demandlib") / "vdi" / "resources_weather" / "TRY2010_04_Jahr.dat"
    weather = pd.read_csv(str(year), sep=r"\s+", skiprows=36, comment="*")
    hours = pd.date_range("2022-10-01", "2023-03-31 23:00", freq="h")
    weather = weather.iloc[(hours.day_of_year - 1) * 24 + hours.hour].set_index(hours)
    use = bdew.H25(pd.date_range(hours[0], periods=4 * len(hours), freq="15min"))
    use = use.resample("h").mean() / use.mean()
    sun, wind = weather["B"] + weather["D"], weather["WG"].rolling(6, min_periods=1).mean()
    columns = {
        "outdoor": weather["t"],
        "sun": sun,
        "appliances": 450 * use,
        "comfort": np.where((hours.hour >= 7) & (hours.hour < 22), 20.0, 17.0),
        "tariff": (0.2 + 0.17 * use - 0.017 * wind - 0.0002 * sun).clip(lower=0.03),
    }
    return pd.DataFrame(columns, index=hours)


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=Path, help="a CSV with the columns of heating_season()")
    parser.add_argument("--output", type=Path, default=Path("output"))
    parser.add_argument("--short", action="store_true", help="a few seconds, to see that it runs")
    arguments = parser.parse_args(argv)
    n_samples, epochs = (50, 1) if arguments.short else (None, None)
    horizon, n_steps = (4, 6) if arguments.short else (HORIZON, 72)

    system = tariff_building()
    log = read_series(arguments.series) if arguments.series else heating_season()
    # The series is split before it is cut into windows, so no test hour is in a training row.
    train, test = log[: len(log) * 2 // 3], log[len(log) * 2 // 3 :]
    X, y = make_scenarios(system, horizon, disturbances=train, n_samples=n_samples, random_state=0)
    policies: dict[str, DPCPolicy | MPCPolicy] = {
        "DPC": DPCPolicy(system, horizon, epochs=epochs, random_state=0),
        "relax and round": MPCPolicy(system, horizon, relax=True),
        "exact MPC": MPCPolicy(system, horizon),
    }
    runs = {}
    for name, policy in policies.items():
        run = runs[name] = simulate(system, policy.fit(X, y), test, START, n_steps=n_steps)
        print(
            f"{name:16} {24 * run.l_mean:6.2f} EUR a day, {run.violations.sum():5.2f} K h out of "
            f"bounds, {1e6 * run.step_seconds:9.0f} us a step"
        )
    arguments.output.mkdir(parents=True, exist_ok=True)
    axes = plot_closed_loop(runs["DPC"], label="DPC")
    plot_closed_loop(runs["exact MPC"], axes=axes, label="exact MPC")
    axes[0].figure.savefig(arguments.output / "tariff_building.png")
    return {name: float(run.priced_costs.mean()) for name, run in runs.items()}


if __name__ == "__main__":
    main()
