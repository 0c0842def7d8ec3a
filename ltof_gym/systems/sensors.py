"""What the sensors of a plant read."""

from typing import Any

import numpy as np

from ltof_gym.systems._arguments import as_amounts
from ltof_gym.systems.plant import Plant


class Sensors:
    """Reads the plant's `measured` states, each with Gaussian noise of its own size.

    Attributes
    ----------
    noise : ndarray of shape (n_measured,)
        The standard deviation of each reading.
    is_partial, is_noisy : bool
    """

    def __init__(self, system: Plant, noise: Any = None) -> None:
        self.states = system.measured_states
        self.noise = as_amounts(noise, "noise", system.measured, 0.0)
        self.is_partial, self.is_noisy = len(self.states) < system.n_states, bool(self.noise.any())

    def read(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The readings, in the order of `measured`, for rows that start with the state."""
        readings = x[..., self.states]
        if self.is_noisy:
            readings += self.noise * rng.standard_normal(readings.shape)
        return readings
