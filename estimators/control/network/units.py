"""Coordinates that are free of a plant's units."""

import numpy as np

from ltof_gym.systems import ControlSystem
from ltof_gym.systems.scales import cost_scale, steady_state

#: The preview is summarised at lags that grow by this factor.
LAG_GROWTH = 1.3


class PolicyScaling:
    """The centre and scale of each quantity, from the plant and a sample of its signals.

    A state here is ``[x, memory]``. The centres are a steady state under the mean signals.
    """

    def __init__(self, system: ControlSystem, starts: np.ndarray, futures: np.ndarray) -> None:
        signals = futures.reshape(futures.shape[0] * futures.shape[1], system.n_signals)
        self.signal_centre, deviation = signals.mean(0), signals.std(0)
        size = np.abs(self.signal_centre)
        self.signal_scale = np.where(deviation > 1e-9 * size, deviation, size + (size == 0))
        x, self.action_centre = steady_state(system, self.signal_centre)
        self.action_scale = system.scales.action
        spread = np.sqrt(np.mean((starts[:, : system.n_states] - x) ** 2, 0))
        dwell = np.maximum(system.actions.min_on, system.actions.min_off)
        centres = [x, self.action_centre, 0 * dwell]
        scales = [np.maximum(spread, 0.1 * system.scales.state), self.action_scale, dwell / 2]
        self.state_centre = np.concatenate(centres)[: starts.shape[1]]
        self.state_scale = np.concatenate(scales)[: starts.shape[1]]
        self.cost = cost_scale(system, signals)
        self.violation_prices = system.violation_prices(signals)


def lag_basis(horizon: int, n_signals: int) -> np.ndarray:
    """The matrix that averages a flat preview: step by step at first, coarsely further out."""
    lags = [0]
    while lags[-1] < horizon - 1:
        lags.append(min(horizon - 1, max(lags[-1] + 1, round(LAG_GROWTH * lags[-1]))))
    hats = np.array([np.interp(range(horizon), lags, peak) for peak in np.eye(len(lags))]).T
    return np.kron(hats / hats.sum(0), np.eye(n_signals))
