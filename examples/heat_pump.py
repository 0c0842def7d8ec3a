"""Control a nonlinear plant: a heat pump whose efficiency falls as it has to lift further."""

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

HORIZON = 16
HOURS = 0.25


class HeatPump(ControlSystem):
    """A compressor and heating rods charge a tank, which a valve lets into the radiators."""

    def __init__(self) -> None:
        super().__init__(
            state_names=["tank", "room"],
            input_names=["compressor", "valve"],
            integer_names=["rods"],
            disturbance_names=["outdoor", "hot water"],
            integer_values=[[0, 1, 3]],
            input_bounds=(0, [2.0, 1.0]),
            ramp_limits={"compressor": 1.0},
            state_bounds=([35, 16], [65, 26]),
            reference={"room": "set-point"},
            Q={"room": 0.1},
            R={"compressor": 0.005, "valve": 0.005},
            prices={"tariff": {"compressor": HOURS, "rods": 1.5 * HOURS}},
            signal_ranges={
                "outdoor": (-12, 12),
                "hot water": (0, 2),
                "set-point": (19, 22),
                "tariff": (0.1, 0.45),
            },
            sample_time=3600 * HOURS,
        )

    def dynamics(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        """Temperatures in °C, power in kW, and heat capacities in kWh/K."""
        tank, room, outdoor = x[:, 0], x[:, 1], d[:, 0]
        cop = 0.45 * (tank + 278) / ops.maximum(tank - outdoor + 10, 15.0)
        radiators = 0.3 * u[:, 1] * (tank - room)
        into_tank = cop * u[:, 0] + 1.5 * delta[:, 0] - radiators - d[:, 1]
        into_room = radiators - 0.16 * (room - outdoor)
        return x + HOURS * ops.stack([into_tank / 0.6, into_room / 3.0])


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output"))
    parser.add_argument("--short", action="store_true", help="a few seconds, to see that it runs")
    arguments = parser.parse_args(argv)
    n_samples, epochs = (50, 1) if arguments.short else (None, None)
    horizon, n_steps = (3, 6) if arguments.short else (HORIZON, 4 * 96)

    system = HeatPump()
    check_system(system)
    X, y = make_scenarios(system, horizon, n_samples=n_samples, random_state=0)
    test = system.sample_signals(n_steps + horizon - 1, np.random.default_rng(1))
    policies: dict[str, DPCPolicy | MPCPolicy] = {
        "DPC": DPCPolicy(system, horizon, epochs=epochs, random_state=0),
        "MPC (local optimum)": MPCPolicy(system, horizon),
    }
    axes: Any = None
    costs = {}
    for name, policy in policies.items():
        run = simulate(system, policy.fit(X, y), test, [45, 20])
        costs[name] = float(run.priced_costs.mean())
        axes = plot_closed_loop(run, axes=axes, label=name)
        print(
            f"{name:24} cost {run.l_mean:.4f}, at most {run.max_violation:.2f} K out of bounds, "
            f"{1e6 * run.step_seconds:6.0f} us a step"
        )
    arguments.output.mkdir(parents=True, exist_ok=True)
    axes[0].figure.savefig(arguments.output / "heat_pump.png")
    return costs


if __name__ == "__main__":
    main()
