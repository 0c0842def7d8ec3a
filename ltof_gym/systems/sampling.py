"""Drawing initial states, memories and synthetic signals for any plant."""

import numpy as np

from ltof_gym.systems.linearization import linearize
from ltof_gym.systems.plant import Plant
from ltof_gym.systems.scales import Scales, steady_state

WIDE_SHARE = 0.3


def initial_states(system: Plant, signals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """States within bounds: most near steady state, the rest spread over the bounds."""
    shape, scales = (len(signals), system.n_states), system.scales.given(signals)
    lower, upper = (np.broadcast_to(side(signals), shape) for side in (system.lower, system.upper))
    mean = signals.mean(0)
    steady, action = steady_state(system, mean, scales)
    center = steady + system.reference(signals) - system.reference(mean[None])
    center = np.clip(center, lower, upper)
    boxed = np.isfinite(upper - lower) & ~scales.loose
    radius = np.where(boxed, 2, 1) * scales.state
    low, high = np.maximum(lower, center - radius), np.minimum(upper, center + radius)
    pull = np.where(rng.random((len(signals), 1)) < WIDE_SHARE, 1.0, 0.3)
    x = center + pull * (low + (high - low) * rng.random(shape) - center)
    x = _settled(scales, x, action, signals, rng)
    x = steady + (x - steady) * _recoverable_share(scales, x - steady, steady, action, mean)
    return np.clip(x, lower, upper)


def _settled(
    scales: Scales, x: np.ndarray, action: np.ndarray, signals: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """`x`, with each state that has no target, such as a running peak, at a value it can reach.

    Those states take a step under the mean signals, and another under each row's own.
    """
    system, free = scales.system, ~scales.targets(signals[:1])[1]
    for felt in (np.tile(signals.mean(0), (len(x), 1)), signals) if free.any() else ():
        tried = action + 0.1 * scales.action * rng.uniform(-1, 1, (len(x), len(action)))
        with np.errstate(all="ignore"):
            after = system.step(x, system.actions.admissible(tried), felt)
        x = np.where(free & np.isfinite(after), after, x)
    return x


def _recoverable_share(
    scales: Scales,
    offsets: np.ndarray,
    x: np.ndarray,
    action: np.ndarray,
    signals: np.ndarray,
) -> np.ndarray:
    """The share of each offset from which bounded inputs can still hold every unstable mode."""
    system = scales.system
    A, B = linearize(system, x, action, signals)
    poles, left = np.linalg.eig((A * scales.state / scales.state[:, None]).T)
    unstable = np.abs(poles) > 1 + 1e-9
    modes = left[:, unstable].T / scales.state
    leeway = np.minimum(system.actions.upper - action, action - system.actions.lower)
    authority = np.abs(modes @ B) @ np.clip(leeway, 0.1 * scales.action, 10 * scales.action)
    # Half of the authority is left for the disturbances.
    limit = 0.5 * authority / (np.abs(poles[unstable]) - 1)
    load = np.abs(offsets @ modes[limit > 0].T) / limit[limit > 0]
    return 1 / load.max(1, initial=1.0)[:, None]


def memories(
    system: Plant, n_rows: int, rng: np.random.Generator, scales: Scales | None = None
) -> np.ndarray:
    """Memories that could have arisen: an admissible previous action, and some running timers."""
    actions, scales = system.actions, scales or system.scales
    if not system.n_memory:
        return np.zeros((n_rows, 0))
    drawn = scales.action_center + scales.action * rng.uniform(-1, 1, (n_rows, system.n_actions))
    previous = actions.admissible(drawn)
    if not actions.has_dwell:
        return previous
    dwell = np.where(actions.is_on(previous), actions.min_on, actions.min_off)
    timers = np.floor(dwell * np.maximum(rng.uniform(-1, 1, dwell.shape), 0))
    return np.hstack([previous, timers])


def synthetic_signals(system: Plant, n_steps: int, rng: np.random.Generator) -> np.ndarray:
    """Series within `signal_ranges` that wander over both a few steps and a few dozen."""
    from scipy.special import ndtr

    low, high = system.signal_ranges.T
    if np.isnan(low).any():
        missing = [system.signal_names[index] for index in np.flatnonzero(np.isnan(low))]
        raise ValueError(
            f"Nothing says how large {missing} get. Pass disturbances=<your series>, or give the "
            "system signal_ranges={name: (low, high)} to draw synthetic ones."
        )
    fast, slow = (wander(pole, (n_steps, system.n_signals), rng) for pole in (0.7, 0.98))
    series = np.sqrt(0.3) * fast + np.sqrt(0.7) * slow
    return low + (high - low) * ndtr(series)


def wander(pole: float, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Standard normal noise in which successive rows have the correlation `pole`."""
    from scipy.signal import lfilter

    noise = rng.standard_normal(shape)
    noise[1:] *= np.sqrt(1 - pole**2)
    return lfilter([1.0], [1.0, -pole], noise, axis=0)


def probe_rows(system: Plant) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A few plausible states, memories, relaxed actions and signals, to try a formula on."""
    rng, scales, n_rows = np.random.default_rng(0), system.scales, 7
    x = scales.state_center + scales.state * rng.uniform(-1, 1, (n_rows, system.n_states))
    action = scales.action_center + scales.action * rng.uniform(-1, 1, (n_rows, system.n_actions))
    low, high = np.where(np.isnan(system.signal_ranges), [0.5, 1.5], system.signal_ranges).T
    signals = rng.uniform(low, high, (n_rows, system.n_signals))
    return x, memories(system, n_rows, rng), action, signals
