"""Plants from outside this project, each with its data, its split and its start.

The home runs on the loads, weather and prices of building 1 of the CityLearn 2022 challenge; its
room, export price and peak rate are made up. The chillers are those of github.com/pnnl/MI-DPC,
tested on its authors' loads. The switched rotation is example 4.1 of Bemporad and Morari (1999),
and the fishing problem is mintOC's. The numbers of the others are made up.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ltof_gym import ops, simulate
from ltof_gym.control.simulation import Run
from ltof_gym.datasets import make_scenarios
from ltof_gym.ops import Array
from ltof_gym.systems import ControlSystem, LinearSystem


@dataclass(frozen=True)
class Job:
    """A plant, the series to train on (None for synthetic ones), and a test run."""

    system: ControlSystem
    horizon: int
    train: Any
    test: Any
    start: Any
    n_steps: int | None = None

    def scenarios(self, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The training rows ``X, y``."""
        return make_scenarios(self.system, self.horizon, disturbances=self.train, random_state=seed)

    def run(self, policy: Any, n_steps: int | None = None) -> Run:
        """The test run, or its first `n_steps`."""
        options = {"n_steps": n_steps or self.n_steps, "horizon": self.horizon}
        return simulate(self.system, policy, self.test, self.start, **options)


class Home(ControlSystem):
    """Solar, a battery with losses and an on/off heat pump, in hourly steps, kW and kWh.

    With a `peak_rate`, each kW by which the import passes its highest so far is charged once.
    """

    def __init__(self, peak_rate: float = 0.0) -> None:
        self.peak_rate = peak_rate
        super().__init__(
            state_names=["stored", "room", "peak"][: 3 if peak_rate else 2],
            input_names=["battery"],
            integer_names=["heat pump"],
            disturbance_names=["net", "out", "buy", "sell"],
            integer_values=[[0, 1]],
            input_bounds=(-3, 3),
            state_bounds=({"stored": 0, "room": 19.5}, {"stored": 6.4, "room": 23.5}),
            sample_time=3600,
        )

    def grid(self, u: Array, delta: Array, d: Array) -> Array:
        """The power that is imported."""
        return d[:, 0] + u[:, 0] + delta[:, 0]

    def dynamics(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        stored = x[:, 0] + 0.95 * ops.relu(u[:, 0]) - ops.relu(-u[:, 0]) / 0.95
        room = x[:, 1] + (d[:, 1] - x[:, 1]) / 30 + 0.5 * delta[:, 0]
        peak = [ops.maximum(x[:, 2], self.grid(u, delta, d))] if self.peak_rate else []
        return ops.stack([stored, room, *peak])

    def cost(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        grid = self.grid(u, delta, d)
        bill = d[:, 2] * ops.relu(grid) - d[:, 3] * ops.relu(-grid)
        return bill + self.peak_rate * ops.relu(grid - x[:, 2]) if self.peak_rate else bill

    def constraints(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        return ops.stack([self.grid(u, delta, d) - 5])


def home(data: Path, peak: bool = False) -> Job:
    """Fourteen summer days after three months of training. See `home_bill`."""
    year = pd.read_csv(data / "home_year.csv").assign(sell=0.05)
    start = [3.2, 21.0, 2.0] if peak else [3.2, 21.0]
    return Job(Home(7.0 * peak), 24, year[2200:4400], year[4400 : 4400 + 336 + 23], start)


def home_bill(run: Run) -> float:
    """The bill of a run, with the charge for the peak at which it began."""
    system: Any = run.system
    return float(run.costs.sum() + system.peak_rate * run.states[0, 0, 2:].sum())


class Chillers(ControlSystem):
    """Parallel chillers on one return line, in °C, kg/s and kW. The last one never stops."""

    WATER, CAPACITY = 4.184, 500.0  # kJ/(kg K), and kW of cooling for each chiller.

    def __init__(self, count: int) -> None:
        self.count, each = count, range(count)
        super().__init__(
            state_names=[*(f"supply {i}" for i in each), "return"],
            input_names=[*(f"flow {i}" for i in each), *(f"evaporator {i}" for i in each)],
            integer_names=[f"on {i}" for i in each[:-1]],
            disturbance_names=["load", "filtered load"],
            integer_values=[[0, 1]] * (count - 1),
            input_bounds=([6] * count + [7] * count, [20] * count + [12] * count),
            state_bounds=(7, [12] * count + [26]),
            start_cost=80,
            stop_cost=80,
            sample_time=180,
            substeps=1,  # As its authors integrate it.
        )

    def running(self, delta: Array) -> Array:
        return ops.stack([*delta.T, 1.0])

    def cooling(self, x: Array, flow: Array) -> Array:
        """The heat that each chiller takes from the return line."""
        return ops.clip(0.75 * self.WATER * flow * (x[:, -1:] - x[:, :-1]), 0.0, self.CAPACITY)

    def electricity(self, x: Array, u: Array, delta: Array) -> Array:
        """The power of the compressors and the pumps."""
        on, flow = self.running(delta), u[:, : self.count]
        cooling = self.cooling(x, on * flow)
        share = cooling / self.CAPACITY
        cop = ops.maximum(1 + 19.33 * share - 18.33 * share**2, 0.5)
        return (cooling / cop + on * (10 + 9.625e-4 * flow**3)).sum(-1)

    def derivative(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        flow = self.running(delta) * u[:, : self.count]
        supply = 0.7 * flow * (u[:, self.count :] - x[:, :-1]) / 3500
        returning = (d[:, 1] - self.cooling(x, flow).sum(-1)) / (7000 * self.WATER)
        return ops.concatenate([supply, returning[:, None]])

    def cost(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        unmet = d[:, 0] - self.cooling(x, self.running(delta) * u[:, : self.count]).sum(-1)
        return self.electricity(x, u, delta) + (1e-3 if self.count == 2 else 5e-4) * unmet**2


def chillers(data: Path, count: int = 2) -> Job:
    """The authors' test week, after 40 days drawn by their law."""
    week = pd.read_csv(data / "chiller_test_loads.csv")[f"chillers_{count}"].to_numpy()
    train = chiller_signals(chiller_loads(count, 40, np.random.default_rng(0)))
    test = chiller_signals(np.pad(week, (0, 14), "edge"))
    return Job(Chillers(count), 15, train, test, [7.0] * (count + 1))


def chiller_signals(load: np.ndarray) -> np.ndarray:
    """The load, and the load as the return line feels it."""
    lags = [0.45, 0.2, 0.15, 0.1, 0.05, 0.05]
    return np.column_stack([load, np.convolve(np.pad(load, (5, 0), "edge"), lags, "valid")])


def chiller_loads(count: int, n_days: int, rng: np.random.Generator) -> np.ndarray:
    """A plateau by day and another by night, with ripples, a drift and noise."""
    hours = np.arange(480) / 20
    rise, fall = (np.sin(np.pi / 2 * np.clip((hours - h) / 3, 0, 1)) ** 2 for h in (9, 20))
    daytime, angle = rise * (1 - fall), 2 * np.pi * hours / 24

    def jitter() -> float:
        return 1 + 0.1 * rng.uniform(-1, 1)

    def ripple(cycles: float) -> np.ndarray:
        return 20 * jitter() * np.sin(angle * (cycles + 0.5 * rng.normal()))

    def one_day() -> np.ndarray:
        high, low = rng.uniform(300, 375 * count) * jitter(), rng.uniform(50, 300) * jitter()
        load = low + (high - low) * daytime
        load *= 1 + 0.05 * np.sin(angle + 2 * np.pi * rng.uniform())
        load += daytime * ripple(5) + (1 - daytime) * ripple(6)
        return load + 5 * rng.normal(size=480) + 0.05 * rng.normal(size=480).cumsum()

    return np.concatenate([one_day() for _ in range(n_days)]).clip(0)


class Boiler(ControlSystem):
    """A tank whose boiler is off, or fires at 30 to 100%: the rate is multiplied by the switch."""

    def __init__(self, least: float = 0.3) -> None:
        super().__init__(
            state_names=["tank"],
            input_names=["fire"],
            integer_names=["on"],
            disturbance_names=["draw"],
            integer_values=[[0, 1]],
            input_bounds=(least, 1),
            state_bounds=(0, 10),
            Q=1,
            reference=5,
            start_cost=0.5,
            stop_cost=0.5,
            signal_ranges={"draw": (0, 0.5)},
        )

    def dynamics(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        return x + u * delta - d


class ConstrainedBoiler(Boiler):
    """The same boiler, with the rate tied to the switch by constraints."""

    def __init__(self) -> None:
        super().__init__(least=0.0)

    def dynamics(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        return x + u - d

    def constraints(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        return ops.concatenate([0.3 * delta - u, u - delta])


def boiler(constrained: bool = False) -> Job:
    """200 synthetic steps, in either form."""
    system = ConstrainedBoiler() if constrained else Boiler()
    return Job(system, 8, None, system.sample_signals(200, np.random.default_rng(1)), [5.0])


def three_units() -> Job:
    """Three units of fixed output fill a store. Switching costs and dwell times dominate."""
    system = LinearSystem(
        *(0.99, None, [[1.0, 2.0, 3.0]], -1),
        state_names=["store"],
        integer_names=["small", "medium", "large"],
        disturbance_names=["demand"],
        integer_values=[[0, 1]] * 3,
        state_bounds=(0, 20),
        linear_cost=[1.3, 2.2, 3.0],
        switching_cost=[2.0, 4.0, 6.0],
        min_on=4,
        min_off=4,
        signal_ranges={"demand": (0.5, 5)},
    )
    return Job(system, 12, None, system.sample_signals(160, np.random.default_rng(1)), [10.0])


class SwitchedRotation(ControlSystem):
    """A piecewise affine plant: the state turns by 60 degrees, one way or the other."""

    def dynamics(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        sine = ops.where(x[:, 0] > 0, 1.0, -1.0) * 0.75**0.5
        first, second = 0.5 * x[:, 0] - sine * x[:, 1], sine * x[:, 0] + 0.5 * x[:, 1]
        return ops.stack([0.8 * first, 0.8 * second + u[:, 0]])


def piecewise_affine() -> Job:
    """Twelve steps from each of eight states."""
    limits = {"input_bounds": (-1, 1), "state_bounds": (-10, 10)}
    system = SwitchedRotation(n_states=2, n_inputs=1, Q=1, R=1, **limits)
    return Job(system, 6, None, None, np.random.default_rng(0).uniform(-5, 5, (8, 2)), 12)


class Fishery(ControlSystem):
    """Lotka and Volterra's prey and predators, both of which fishing thins."""

    def derivative(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        prey, predators, fishing = x[:, 0], x[:, 1], delta[:, 0]
        growth = ops.stack([1 - predators - 0.4 * fishing, prey - 1 - 0.2 * fishing])
        return x * growth


def fishing() -> Job:
    """The published optimum of the integral of ``|x - 1|²`` is 1.3451."""
    system = Fishery(
        state_names=["prey", "predators"],
        integer_names=["fishing"],
        integer_values=[[0, 1]],
        Q=0.1,
        reference=1,
        state_bounds=(0, None),
        sample_time=0.1,
    )
    return Job(system, 10, None, None, [0.5, 0.7], 120)


def heater() -> Job:
    """An on/off heater, checked every 30 s, that must run 10 minutes and rest 5."""
    lag = 5 * 3600
    system = LinearSystem.from_continuous(
        *(-1 / lag, None, 30 / lag, 1 / lag),
        sample_time=30,
        disturbance_names=["outdoor"],
        integer_values=[[0, 1]],
        Q=1,
        reference=21,
        min_on=20,
        min_off=10,
        signal_ranges={"outdoor": (-3, 14)},
    )
    return Job(system, 10, None, 5 + 4 * np.sin(np.arange(1000) / 300)[:, None], [20.5])
