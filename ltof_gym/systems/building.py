"""The two-store building of Boldocký, Dadras Javan, Gulan, Mönnigmann and Drgoňa."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ltof_gym._core.arrays import as_array
from ltof_gym.systems.linear import LinearSystem
from ltof_gym.systems.sampling import wander

#: The steps between two peaks. The paper gives none; its scripts average eight peaks a day.
REST_STEPS = (10, 60)
#: The steps for which `d1` keeps one persistence.
SPELL_STEPS = 600


class Building(LinearSystem):
    """A linear plant with its own synthetic loads."""

    def __init__(self, persistence: float | Sequence[float]) -> None:
        poles = as_array(np.ravel(persistence), "persistence", (None,))
        if not len(poles) or (np.abs(poles) >= 1).any():
            raise ValueError(f"persistence needs values between -1 and 1, not {persistence!r}.")
        super().__init__(
            A=[[0.9983, 0.001], [0.0, 0.9956]],
            B_u=0.075 * np.eye(2),
            B_delta=[[0.0], [0.0825]],
            E=-0.0833 * np.eye(2),
            Q=1.0,
            R=0.5,
            rho=0.1,
            reference=[4.2, 1.8],
            state_bounds=(0.0, [8.4, 3.6]),
            input_bounds=(0.0, None),
            input_constraints=([[1.0, 1.0]], [8.0]),
            integer_values=[[0, 1, 2, 3]],
            signal_ranges={"d1": (0.0, 7.0), "d2": (0.0, 16.0)},
            sample_time=300.0,
        )
        self.persistence = poles

    @property
    def arguments(self) -> dict[str, Any]:
        """The argument that builds this plant again."""
        return {"persistence": self.persistence}

    def sample_signals(self, n_steps: int, rng: np.random.Generator) -> np.ndarray:
        """`d1` is 7 Beta(0.6, 1.4). `d2` has peaks of 1 to 16 that last 2 to 5 steps."""
        from scipy.special import betaincinv, ndtr

        poles = rng.choice(self.persistence, -(-n_steps // SPELL_STEPS))
        normal = np.concatenate([wander(pole, (SPELL_STEPS,), rng) for pole in poles])[:n_steps]
        grid = np.linspace(-6, 6, 2001)
        heating = np.interp(normal, grid, 7 * betaincinv(0.6, 1.4, ndtr(grid)))

        n_peaks = n_steps // REST_STEPS[0] + 8
        rests = rng.integers(*REST_STEPS, n_peaks, endpoint=True)
        lengths = np.column_stack([rests, rng.integers(2, 5, n_peaks, endpoint=True)])
        heights = np.column_stack([np.zeros(n_peaks), rng.uniform(1, 16, n_peaks)])
        peaks = np.repeat(heights.ravel(), lengths.ravel())[rng.integers(REST_STEPS[1]) :]
        return np.column_stack([heating, peaks[:n_steps]])


def building(persistence: float | Sequence[float] = (0.0, 0.9, 0.99, 0.999)) -> LinearSystem:
    """Two thermal stores, fed by a heat pump and three heating rods, in steps of five minutes.

    The states are the stored energies. `u1` and `u2` split the heat pump between the stores,
    `delta1` counts the rods that are on, and `d1` and `d2` are the heat demands.

    Parameters
    ----------
    persistence : float or sequence of float, default=(0, 0.9, 0.99, 0.999)
        The correlation between successive steps of the synthetic `d1`; one value is drawn for
        each spell of two days. The distributions of the loads are the paper's, but its training
        law is ``persistence=0``. The default departs from it because real heat demand persists.

    Examples
    --------
    >>> building().layout(horizon=30).size
    62
    """
    return Building(persistence)
