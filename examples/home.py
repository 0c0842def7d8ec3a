"""Run a home's battery and heat pump for the least bill, with solar and a charge on the peak.

The weather, loads and prices are made up. Pass --series with a CSV of your own.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from estimators import DPCPolicy, MPCPolicy
from ltof_gym import ops, simulate
from ltof_gym.datasets import make_scenarios, read_series
from ltof_gym.ops import Array
from ltof_gym.plots import plot_closed_loop
from ltof_gym.systems import ControlSystem

CAPACITY, POWER, EFFICIENCY = 10.0, 4.0, 0.95  # The battery, in kWh and kW.
PUMP, HEATING, LOSS = 1.5, 0.9, 0.025  # The pump's kW and K an hour, and the room's loss an hour.
COMFORT, GRID_LIMIT, PEAK_RATE = (19.5, 23.5), 6.0, 2.0  # °C, kW, and euros a kW on each bill.


class Home(ControlSystem):
    """Hourly steps. `battery` is positive while it charges, and `new bill` is 1 once a bill."""

    def __init__(self) -> None:
        super().__init__(
            state_names=["stored", "room", "peak"],
            input_names=["battery"],
            integer_names=["pump"],
            disturbance_names=["load", "solar", "outdoor", "buy", "sell", "new bill"],
            integer_values=[[0, 1]],
            input_bounds=(-POWER, POWER),
            state_bounds=([0, COMFORT[0], 0], [CAPACITY, COMFORT[1], None]),
            start_cost=0.02,
            sample_time=3600,
        )

    def dynamics(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        stored = x[:, 0] + EFFICIENCY * ops.relu(u[:, 0]) - ops.relu(-u[:, 0]) / EFFICIENCY
        room = x[:, 1] + LOSS * (d[:, 2] - x[:, 1]) + HEATING * delta[:, 0]
        return ops.stack([stored, room, ops.maximum(billed_peak(x, d), grid(u, delta, d))])

    def cost(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        imported, buy, sell = grid(u, delta, d), d[:, 3], d[:, 4]
        energy = buy * ops.relu(imported) - sell * ops.relu(-imported)
        return energy + PEAK_RATE * ops.relu(imported - billed_peak(x, d))

    def constraints(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        return ops.stack([grid(u, delta, d) - GRID_LIMIT])


def grid(u: Array, delta: Array, d: Array) -> Array:
    """The power from the grid."""
    return d[:, 0] - d[:, 1] + u[:, 0] + PUMP * delta[:, 0]


def billed_peak(x: Array, d: Array) -> Array:
    """The highest import that the current bill has already charged."""
    return ops.where(d[:, 5] > 0.5, 0.0, x[:, 2])


def spring(n_weeks: int) -> pd.DataFrame:
    """Hourly signals, with a dear evening and a bill every Monday."""
    times = pd.date_range("2025-02-03", periods=168 * n_weeks, freq="h")
    rng, hour = np.random.default_rng(0), times.hour.to_numpy()
    sky, warmth = rng.uniform([0.15, 2], [1, 10], (7 * n_weeks, 2)).repeat(24, 0).T
    meals = np.exp(-((hour - 7.5) ** 2) / 2) + 2 * np.exp(-((hour - 19) ** 2) / 4)
    columns = {
        "load": (0.3 + meals) * rng.lognormal(0, 0.25, len(times)),
        "solar": 5 * sky * np.sin(np.pi * (hour - 6) / 12).clip(0),
        "outdoor": warmth - 4 * np.cos(np.pi * (hour - 3) / 12),
        "buy": np.select([hour < 6, (hour >= 17) & (hour < 21)], [0.15, 0.45], 0.28),
        "sell": 0.06,
        "new bill": (times.day_of_week == 0) & (hour == 0),
    }
    return pd.DataFrame(columns, index=times, dtype=float)


def self_consumption(seen: np.ndarray) -> list[float]:
    """A thermostat, and a battery that takes the surplus and covers the deficit."""
    stored, room, _, load, solar, outdoor = seen[:6]
    pump = float(room + LOSS * (outdoor - room) < COMFORT[0])
    most, least = (CAPACITY - stored) / EFFICIENCY, -stored * EFFICIENCY
    return [np.clip(solar - load - PUMP * pump, max(least, -POWER), min(most, POWER)), pump]


def main(argv: Sequence[str] | None = None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=Path, help="a CSV with the columns of spring()")
    parser.add_argument("--output", type=Path, default=Path("output"))
    parser.add_argument("--short", action="store_true", help="a few seconds, to see that it runs")
    arguments = parser.parse_args(argv)
    n_samples, epochs = (50, 1) if arguments.short else (None, None)
    horizon, n_steps = 24, 24 if arguments.short else 168

    home, log = Home(), read_series(arguments.series) if arguments.series else spring(14)
    train, test = log[: -2 * 168], log[-2 * 168 :]
    X, y = make_scenarios(home, horizon, disturbances=train, n_samples=n_samples, random_state=0)
    policies = {
        "rule": self_consumption,
        "MPC": MPCPolicy(home, horizon, gap=0.02, time_limit=1).fit(),
        "DPC": DPCPolicy(home, horizon, epochs=epochs, random_state=0).fit(X, y),
    }
    runs, figures = {}, {}
    for name, policy in policies.items():
        run = runs[name] = simulate(
            home, policy, test, [5, 21, 0], n_steps=n_steps, horizon=horizon
        )
        figures[name] = {"bill": run.costs.sum(), "violation": run.max_violation}
        print(
            f"{name:5} bill {run.costs.sum():6.2f} EUR, peak {run.states[0, :, 2].max():.1f} kW, "
            f"largest violation {run.max_violation:.2f}, {1e6 * run.step_seconds:7.0f} us a step"
        )
    arguments.output.mkdir(parents=True, exist_ok=True)
    axes = plot_closed_loop(runs["DPC"], label="DPC")
    plot_closed_loop(runs["MPC"], axes=axes, label="MPC")
    axes[0].figure.savefig(arguments.output / "home.png")
    return figures


if __name__ == "__main__":
    main()
