"""Random stable plants with noisy sensors, and a log of each."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.signal import lfilter

from ltof_gym.systems import LinearSystem


class LoggedPlant(NamedTuple):
    """A true plant, the arguments that state its task, its sensors' noise and its data."""

    system: LinearSystem
    task: dict
    noise: float
    log: pd.DataFrame
    later: pd.DataFrame


def logged_plant(seed: int, n_rows: int = 1500) -> LoggedPlant:
    """A random network of 2 to 6 capacities, with one input, one load and one or two sensors."""
    rng = np.random.default_rng(seed)
    n, n_sensors = rng.integers(2, 7), rng.integers(1, 3)
    links = np.triu(rng.lognormal(-2.3, 0.7, (n, n)) * (rng.random((n, n)) < 0.3), 2)
    links += np.diag(rng.lognormal(-2, 0.6, n - 1), 1)
    links, leaks = links + links.T, rng.lognormal(-3.5, 0.7, n)
    rates = np.zeros((n + 2, n + 2))
    rates[:n, :n], rates[:n, n + 1] = links - np.diag(links.sum(1) + leaks), leaks
    rates[rng.integers(2), n] = 1.0
    rates[:n] /= rng.lognormal(0.3, 0.7, n)[:, None]
    A, B, E = np.hsplit(expm(rates)[:n], [n, n + 1])
    B = B * 5 / np.linalg.solve(np.eye(n) - A, B)[0]  # Each unit of input holds 5 degrees.
    names = [f"y{k}" for k in range(n)]
    task = {"input_bounds": (0, 6), "Q": {"y0": 1}, "R": 1e-3, "reference": {"y0": "target"}}
    labels = {"state_names": names, "input_names": ["heat"], "disturbance_names": ["outdoor"]}
    system = LinearSystem(A, B, None, E, measured=names[:n_sensors], **labels, **task)
    noise, steps = rng.uniform(0.03, 0.2), np.arange(n_rows + 400)
    weather = lfilter([0.5], [1, -0.98], rng.normal(size=len(steps)))
    table = pd.DataFrame({"outdoor": 5 + 3 * np.sin(steps * np.pi / 12) + weather})
    table["target"] = np.where(steps % 24 < 14, 21.0, 19.0)
    table["heat"] = np.repeat(rng.uniform(0, 6, len(steps)), rng.integers(2, 13, len(steps)))[steps]
    x, states = np.full(n, 18.0), []
    for heat, outdoor in table[["heat", "outdoor"]].to_numpy():
        states.append(x)
        x = A @ x + B[:, 0] * heat + E[:, 0] * outdoor
    readings = np.array(states)[:, :n_sensors] + noise * rng.normal(size=(len(steps), n_sensors))
    table[names[:n_sensors]] = readings
    return LoggedPlant(system, task, noise, table[:n_rows], table[n_rows:])
