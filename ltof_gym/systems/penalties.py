"""The size and the default price of each row of a plant's own `constraints`."""

import numpy as np

from ltof_gym.systems.plant import Plant
from ltof_gym.systems.scales import VIOLATION_FACTOR, cost_scale

SAMPLES = 256


def constraint_scales(plant: Plant) -> np.ndarray:
    """Half of the range that each row covers as the states and inputs cover theirs."""
    rng, scales = np.random.default_rng(0), plant.scales
    x = scales.state_center + scales.state * rng.uniform(-1, 1, (SAMPLES, plant.n_states))
    action = scales.action_center + scales.action * rng.uniform(-1, 1, (SAMPLES, plant.n_actions))
    signals = np.tile(np.nan_to_num(plant.signal_ranges.mean(1), nan=1.0), (SAMPLES, 1))
    with np.errstate(all="ignore"):
        values = np.ma.masked_invalid(
            plant.constraint_values(x, plant.actions.limit(action), signals)
        )
    spread, size = (np.ma.filled(v, 0.0) for v in (values.ptp(0) / 2, abs(values).max(0)))
    return np.where(spread > 0, spread, np.where(size > 0, size, 1.0))


def constraint_prices(plant: Plant, scales: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """The user's price for each row's violation, or one that outweighs what it could save."""
    given = plant.constraint_model.given_prices
    if np.isfinite(given).all():
        return given
    rows = signals.reshape(int(np.prod(signals.shape[:-1])), plant.n_signals)
    return np.where(np.isfinite(given), given, VIOLATION_FACTOR * cost_scale(plant, rows) / scales)
