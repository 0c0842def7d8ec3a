"""Stage two chillers to meet a cooling load with the least electricity.

The equations are those of the multi-chiller plant in github.com/pnnl/MI-DPC, without its filter
on the load. The load itself is made up.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from estimators import DPCPolicy, MPCPolicy
from ltof_gym import ops, simulate
from ltof_gym.datasets import make_scenarios
from ltof_gym.ops import Array
from ltof_gym.plots import plot_closed_loop
from ltof_gym.systems import ControlSystem, check_system

WATER, RATED = 4.184, 500.0  # kJ/(kg K), and a chiller's kW of cooling.
SUPPLY_MASS, RETURN_MASS = 3500.0, 7000.0  # kg of water.
STEPS_A_DAY = 480


class Chillers(ControlSystem):
    """Temperatures in °C, flows in kg/s and power in kW. Chiller 1 always runs."""

    def __init__(self) -> None:
        super().__init__(
            state_names=["supply 1", "supply 2", "return"],
            input_names=["flow 1", "flow 2", "evaporator 1", "evaporator 2"],
            integer_names=["chiller 2"],
            disturbance_names=["load"],
            integer_values=[[0, 1]],
            input_bounds=([6, 6, 7, 7], [20, 20, 12, 12]),
            state_bounds=(7, [12, 12, 26]),
            start_cost=80,
            stop_cost=80,
            signal_ranges={"load": (100, 750)},
            sample_time=24 * 3600 / STEPS_A_DAY,
            substeps=1,  # Less accurate than the default of 3, but three times as fast.
        )

    def derivative(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        flow = running(delta) * u[:, :2]
        supply = 0.7 * flow * (u[:, 2:] - x[:, :2]) / SUPPLY_MASS
        returning = (d[:, 0] - cooling(x, flow).sum(-1)) / (WATER * RETURN_MASS)
        return ops.concatenate([supply, returning[:, None]])

    def cost(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        delivered = cooling(x, running(delta) * u[:, :2])
        share = delivered / RATED
        cop = ops.maximum(1 + 19.33 * share - 18.33 * share**2, 0.5)
        electricity = delivered / cop + running(delta) * (10 + 9.625e-4 * u[:, :2] ** 3)
        return electricity.sum(-1) + 1e-3 * (delivered.sum(-1) - d[:, 0]) ** 2


def running(delta: Array) -> Array:
    """1 for each chiller that is on."""
    return ops.stack([1.0, delta[:, 0]])


def cooling(x: Array, flow: Array) -> Array:
    """The heat that each chiller takes from the return water."""
    return ops.clip(0.75 * WATER * flow * (x[:, 2:] - x[:, :2]), 0.0, RATED)


def office_load(n_days: int, seed: int) -> np.ndarray:
    """A low load by night and a high one by day, each at another level every day."""
    rng, hour = np.random.default_rng(seed), np.arange(STEPS_A_DAY) * 24 / STEPS_A_DAY
    occupied = np.interp(hour, [7, 10, 18, 21], [0, 1, 1, 0])
    night, day = rng.uniform([100, 350], [250, 750], (n_days, 2)).T[..., None]
    return rng.normal(night + (day - night) * occupied, 5).ravel()


def staging_rule(seen: np.ndarray) -> list[float]:
    """Start the second chiller at 70% of the first one's rating, and pump in step with the load."""
    load = seen[3]
    second = float(load > 0.7 * RATED)
    flow = np.clip(load / (1 + second) / (0.75 * WATER * 12), 6, 20)
    return [flow, flow, 8, 8, second]


def main(argv: Sequence[str] | None = None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output"))
    parser.add_argument("--short", action="store_true", help="a few seconds, to see that it runs")
    arguments = parser.parse_args(argv)
    n_samples, epochs = (50, 1) if arguments.short else (None, None)
    horizon, n_steps = (4, 6) if arguments.short else (15, STEPS_A_DAY // 2)

    plant, train, test = Chillers(), office_load(40, seed=0), office_load(1, seed=1)
    check_system(plant)
    X, y = make_scenarios(plant, horizon, disturbances=train, n_samples=n_samples, random_state=0)
    policies = {
        "rule": staging_rule,
        "MPC": MPCPolicy(plant, horizon).fit(),
        "DPC": DPCPolicy(plant, horizon, epochs=epochs, random_state=0).fit(X, y),
    }
    runs, figures = {}, {}
    for name, policy in policies.items():
        run = runs[name] = simulate(
            plant, policy, test, [8, 8, 16], n_steps=n_steps, horizon=horizon
        )
        figures[name] = {"cost": run.l_mean, "violation": run.max_violation}
        print(
            f"{name:5} mean cost {run.l_mean:6.1f}, at most {run.max_violation:.2f} K out of "
            f"bounds, {1e6 * run.step_seconds:7.0f} us a step"
        )
    arguments.output.mkdir(parents=True, exist_ok=True)
    axes = plot_closed_loop(runs["DPC"], label="DPC")
    plot_closed_loop(runs["MPC"], axes=axes, label="MPC")
    axes[0].figure.savefig(arguments.output / "chillers.png")
    return figures


if __name__ == "__main__":
    main()
