"""Seeded random linear plants in arbitrary units, each with logged disturbances."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, signal

from ltof_gym.systems import LinearSystem


@dataclass(frozen=True)
class RandomPlant:
    """A plant, a series to train on, and a later series and initial states to test on."""

    system: LinearSystem
    train: np.ndarray
    test: np.ndarray
    initial_states: np.ndarray
    horizon: int

    @property
    def spectral_radius(self) -> float:
        return float(np.abs(np.linalg.eigvals(self.system.A)).max())


def random_plant(
    seed: int,
    *,
    n_states: int | None = None,
    n_integers: int | None = None,
    n_inputs: int | None = None,
    unstable: bool | None = None,
    horizon: int = 15,
) -> RandomPlant:
    """A plant with 2 to 20 states, 1 to 6 integer inputs and 0 to 3 continuous ones.

    A third are unstable. Levels are uneven, each state bound may be absent, and every state,
    continuous input and disturbance has a unit between 0.001 and 1000.
    """
    rng = np.random.default_rng(seed)
    drawn = (*rng.integers([2, 1, 0], [21, 7, 4]).tolist(), rng.random() < 1 / 3)
    given = (n_states, n_integers, n_inputs, unstable)
    n, n_delta, n_u, grows = (d if g is None else g for d, g in zip(drawn, given, strict=True))
    gaps = [rng.choice([1, 2, 3, 5], rng.integers(1, 4), replace=False) for _ in range(n_delta)]
    levels = [np.cumsum([0, *steps]) for steps in gaps]
    ranges = np.array([*np.ones(n_u), *(values[-1] for values in levels)], dtype=float)

    A = _state_matrix(rng, n, bool(grows))
    B = 0.3 * rng.standard_normal((n, len(ranges)))
    series = _disturbances(rng, int(rng.integers(1, 4)), 3_400)
    E = _rejectable(rng, A, B, series.shape[1])
    Q = np.diag(10 ** rng.uniform(-1, 0.5, n))
    R = np.diag(10 ** rng.uniform(-1.5, 0, len(ranges)))
    spread = _regulated_spread(A, B, E, Q, R, series, n_u)

    # The plant rests at its reference, under the mean disturbance, with inputs part-way up.
    reference, mean = rng.uniform(-5, 20, n), rng.uniform(0, 4, series.shape[1])
    resting = rng.uniform(0.35, 0.6, len(ranges))
    margins = np.where(rng.random((2, n)) < 0.3, np.inf, spread * rng.uniform(1.2, 2.5, (2, n)))
    cost_unit = 10 ** rng.uniform(-2, 2)
    weights = cost_unit * R / np.outer(ranges, ranges)
    shared = n_u > 1 and rng.random() < 0.5
    system = LinearSystem(
        A,
        B[:, :n_u],
        (B / ranges)[:, n_u:],
        E,
        offset=reference - A @ reference - B @ resting - E @ mean,
        Q=cost_unit * Q,
        R=weights[:n_u, :n_u],
        rho=weights[n_u:, n_u:],
        reference=reference,
        state_bounds=(reference - margins[0], reference + margins[1]),
        input_bounds=(0.0, 1.0),
        input_constraints=(np.ones((1, n_u)), [0.8 * n_u]) if shared else None,
        integer_values=levels,
    )
    starts = reference + 0.3 * spread * rng.uniform(-1, 1, (3, n))
    plant = RandomPlant(system, series[:3_000] + mean, series[3_000:] + mean, starts, horizon)
    return rescaled(plant, rng)


def rescaled(plant: RandomPlant, seed: Any) -> RandomPlant:
    """The same plant with each state, continuous input and disturbance in another unit."""
    old, rng = plant.system, np.random.default_rng(seed)
    x, u, d = (10 ** rng.uniform(-3, 3, n) for n in (old.n_states, old.n_inputs, old.n_signals))
    inputs = old.actions.inputs
    system = LinearSystem(
        x[:, None] * old.A / x,
        x[:, None] * old.B_u / u,
        x[:, None] * old.B_delta,
        x[:, None] * old.E / d,
        offset=x * old.offset,
        Q=old.Q / np.outer(x, x),
        R=old.R / np.outer(u, u),
        rho=old.rho,
        reference=x * old.reference.fixed,
        state_bounds=(x * old.lower.fixed, x * old.upper.fixed),
        input_bounds=(u * inputs.lower, u * inputs.upper),
        input_constraints=(inputs.G / u, inputs.h),
        integer_values=old.integer_values,
    )
    series = {"train": plant.train * d, "test": plant.test * d}
    return replace(plant, system=system, initial_states=plant.initial_states * x, **series)


def _state_matrix(rng: np.random.Generator, n: int, unstable: bool) -> np.ndarray:
    """Real and oscillating modes, in a skewed basis. At most one mode is unstable."""
    blocks = [np.array([[rng.uniform(1.01, 1.08) if unstable else rng.uniform(0.9, 0.99)]])]
    while (left := n - sum(map(len, blocks))) > 0:
        radius, angle = rng.uniform(0.5, 0.97), rng.uniform(0.05, 0.6)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        blocks.append(radius * (turn if left > 1 and rng.random() < 0.3 else np.eye(1)))
    first, second = (linalg.qr(rng.standard_normal((n, n)))[0] for _ in range(2))
    basis = first * rng.uniform(0.5, 2, n) @ second
    return basis @ linalg.block_diag(*blocks) @ linalg.inv(basis)


def _disturbances(rng: np.random.Generator, n: int, n_steps: int) -> np.ndarray:
    """A cycle, a slow wander and short bursts, with zero mean and a peak of one."""
    steps = np.arange(n_steps)[:, None]
    cycle = np.sin(2 * np.pi * (steps / rng.uniform(20, 100, n) + rng.random(n)))
    wander = signal.lfilter([0.3], [1, -rng.uniform(0.7, 0.95)], rng.normal(size=(n_steps, n)), 0)
    bursts = signal.lfilter(np.ones(3), 1, 1.0 * (rng.random((n_steps, n)) < 0.02), 0)
    series = cycle * rng.random(n) + wander * rng.uniform(0.3, 1, n) + bursts * rng.uniform(0, 2, n)
    series -= series.mean(0)
    return series / np.abs(series).max(0)


def _rejectable(rng: np.random.Generator, A: np.ndarray, B: np.ndarray, n_d: int) -> np.ndarray:
    """A disturbance matrix whose push on the slowest mode the inputs can hold."""
    E = 0.2 * rng.standard_normal((len(A), n_d))
    poles, left = linalg.eig(A.T)
    mode = left[:, np.abs(poles).argmax()].real
    if np.abs(poles).max() > 1:
        # The inputs get a firm hold on an unstable mode, as a designer would give them.
        B += 0.1 * np.outer(mode, np.sign(mode @ B))
    return E * min(1.0, 0.3 * np.abs(mode @ B).sum() / np.abs(mode @ E).sum())


def _regulated_spread(
    A: np.ndarray,
    B: np.ndarray,
    E: np.ndarray,
    Q: np.ndarray,
    R: np.ndarray,
    series: np.ndarray,
    n_inputs: int,
) -> np.ndarray:
    """The largest excursions under a saturated regulator with all-or-nothing integers."""
    value = linalg.solve_discrete_are(A, B, Q, R)
    gain = linalg.solve(R + B.T @ value @ B, B.T @ value @ A)
    x, peak = np.zeros(len(A)), np.zeros(len(A))
    for disturbance in series[:1_000]:
        action = np.clip(-gain @ x, -0.5, 0.5)
        action[n_inputs:] = np.where(action[n_inputs:] > 0, 0.5, -0.5)
        x = A @ x + B @ action + E @ disturbance
        peak = np.maximum(peak, np.abs(x))
    return peak
