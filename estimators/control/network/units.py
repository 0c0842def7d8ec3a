"""Coordinates that are free of a plant's units."""

import copy

import numpy as np

from ltof_gym.systems import ControlSystem
from ltof_gym.systems.scales import cost_scale, steady_state

#: The preview is summarised at lags that grow by this factor.
LAG_GROWTH = 1.3
#: The states that are reached change a scale by a factor within these limits.
RESCALING = (0.05, 3.0)


class PolicyScaling:
    """The centre and scale of each quantity, from the plant and a sample of what it meets.

    A state here is ``[x, memory]``. The centres are a steady state under the mean signals.

    Parameters
    ----------
    system : ControlSystem
    starts : ndarray of shape (rows, n_states + n_memory)
    signals : ndarray of shape (rows, n_signals)
    signal_centre, signal_scale : ndarray of shape (n_signals,)
    """

    def __init__(
        self,
        system: ControlSystem,
        starts: np.ndarray,
        signals: np.ndarray,
        signal_centre: np.ndarray,
        signal_scale: np.ndarray,
    ) -> None:
        scales = system.scales.given(signals)
        self.signal_centre, self.signal_scale = signal_centre, signal_scale
        x, self.action_centre = steady_state(system, signal_centre, scales)
        self.action_scale = scales.action
        spread = np.sqrt(np.mean((starts[:, : system.n_states] - x) ** 2, 0))
        dwell = np.maximum(system.actions.min_on, system.actions.min_off)
        centres = [x, self.action_centre, 0 * dwell]
        sizes = [np.maximum(spread, 0.1 * scales.state), self.action_scale, dwell / 2]
        self.state_centre = np.concatenate(centres)[: starts.shape[1]]
        self.state_scale = np.concatenate(sizes)[: starts.shape[1]]
        self.cost = cost_scale(system, signals)
        self.violation_prices = system.violation_prices(signals)

    def around(self, reached: np.ndarray) -> PolicyScaling:
        """A copy whose first states are centred and scaled as these unit-free rows of them are."""
        units, n = copy.deepcopy(self), reached.shape[1]
        centre = np.median(reached, 0)
        spread = np.abs(reached - centre).mean(0)
        units.state_centre[:n] += self.state_scale[:n] * centre
        units.state_scale[:n] *= np.clip(1.25 * spread, *RESCALING)
        return units


def lag_basis(horizon: int, n_signals: int) -> np.ndarray:
    """The matrix that averages a flat preview: step by step at first, coarsely further out."""
    lags = [0]
    while lags[-1] < horizon - 1:
        lags.append(min(horizon - 1, max(lags[-1] + 1, round(LAG_GROWTH * lags[-1]))))
    hats = np.array([np.interp(range(horizon), lags, peak) for peak in np.eye(len(lags))]).T
    return np.kron(hats / hats.sum(0), np.eye(n_signals))
