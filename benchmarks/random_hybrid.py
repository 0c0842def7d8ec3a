"""Seeded random hybrid plants: leaky stores, fed by units that switch, under prices."""

import numpy as np
from scipy.signal import lfilter

from benchmarks.hybrid_plants import Job
from ltof_gym import ops
from ltof_gym.ops import Array
from ltof_gym.systems import ControlSystem

HORIZON, TRAIN_STEPS = 10, 6_000


class RandomHybrid(ControlSystem):
    """One to three stores in a chain, fed by one to three units and a dear, ramped backup.

    A unit is off or runs at fixed stages, or else is semi-continuous: off, or at 30 to 100%. Each
    may have a start cost and dwell times. The units buy power at a varying price, which may have
    a kink: a surcharge above a threshold, or a lower price for own generation that is exported.
    Half of the plants also track a set-point. `features` names what this one drew.
    """

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        n, count = rng.integers(1, 4, 2).tolist()
        self.modulates = rng.random(count) < 0.5
        staged = ~self.modulates & (rng.random(count) < 0.3)
        backup, tracks, starts, dwells = (rng.random(4) < [0.5, 0.5, 0.8, 0.6]).tolist()
        self.kink = str(rng.choice(["no kink", "surcharge", "export"]))

        exchange = rng.uniform(0.1, 0.25) * (np.eye(n, k=1) + np.eye(n, k=-1))
        self.carried = np.diag(1 - rng.uniform(0.005, 0.04, n) - exchange.sum(1)) + exchange
        self.drawn = rng.dirichlet(np.full(n, 2.0))
        # Together the units can deliver well over the highest demand, which is 1.
        self.ratings = rng.dirichlet(np.full(count, 4.0)) * rng.uniform(1.8, 2.6) / (1 + staged)
        self.ratings = np.append(self.ratings, [0.5] * backup)
        self.fed = np.eye(n)[rng.integers(n, size=len(self.ratings))]
        self.consumed = self.ratings * np.append(rng.uniform(0.8, 1.3, count), [1.8] * backup)
        self.threshold, top = rng.uniform(0.5, 1.0), rng.uniform(10, 16) / np.sqrt(n)

        modulated = [f"rate {i}" for i in np.flatnonzero(self.modulates)]
        drew = {"backup": backup, "tracking": tracks, "starts": starts, "dwell": dwells}
        drew |= {"semi-continuous": bool(modulated), self.kink: True}
        self.features = " ".join(name for name, present in drew.items() if present)
        super().__init__(
            n_states=n,
            input_names=modulated + ["backup"] * backup,
            disturbance_names=["demand", "price", "generation"][: 2 + (self.kink == "export")],
            integer_values=[[0, 1, 2] if more else [0, 1] for more in staged],
            input_bounds=([0.3] * len(modulated) + [0] * backup, 1),
            ramp_limits={"backup": rng.uniform(0.2, 0.5)} if backup else None,
            state_bounds=(0, top),
            reference=top / 2,
            Q=tracks * rng.uniform(1, 6) / top**2 / n,
            start_cost=starts * rng.uniform(0.2, 1.5, count),
            min_on=rng.integers(2, 5, count) if dwells else None,
            min_off=rng.integers(1, 4, count) if dwells else None,
        )

    def loading(self, u: Array, delta: Array) -> Array:
        """The output of each unit and of the backup, in its own size."""
        rates = iter(u.T)
        units = [
            on * next(rates) if m else on for on, m in zip(delta.T, self.modulates, strict=True)
        ]
        return ops.stack([*units, *rates])

    def dynamics(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        supplied = ops.matvec(self.fed.T * self.ratings, self.loading(u, delta))
        return ops.matvec(self.carried, x) + supplied - d[:, :1] * ops.like(self.drawn, x)

    def cost(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        power = ops.dot(self.loading(u, delta), ops.like(self.consumed, x))
        if self.kink == "export":
            return d[:, 1] * ops.relu(power - d[:, 2]) + 0.2 * ops.minimum(power, d[:, 2])
        surcharge = ops.relu(power - self.threshold) if self.kink == "surcharge" else 0.0
        return d[:, 1] * power + surcharge


def random_signals(seed: int, n_steps: int) -> np.ndarray:
    """A demand within 0.1 to 1, a price and own generation: each a cycle and a slow wander."""
    rng, steps = np.random.default_rng([seed, 1]), np.arange(n_steps)[:, None]
    cycle = np.sin(2 * np.pi * (steps / rng.uniform(16, 48) + rng.random(3)))
    wander = lfilter([0.45], [1, -rng.uniform(0.75, 0.92)], rng.normal(size=(n_steps, 3)), 0)
    share = (1 + np.tanh(rng.uniform(0.3, 0.9, 3) * cycle + 0.6 * wander)) / 2
    return [0.1, 0.5, 0.0] + [0.9, 1.2, 1.0] * share


def random_job(seed: int, n_steps: int = 300) -> Job:
    """A plant with a log to train on, and the `n_steps` after it to test on, from half full."""
    system = RandomHybrid(seed)
    series = random_signals(seed, TRAIN_STEPS + 4_000)[:, : system.n_signals]
    test = series[TRAIN_STEPS : TRAIN_STEPS + n_steps + HORIZON - 1]
    return Job(system, HORIZON, series[:TRAIN_STEPS], test, system.reference.fixed)
