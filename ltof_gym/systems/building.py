"""The two-store building of Boldocký, Dadras Javan, Gulan, Mönnigmann and Drgoňa."""

import numpy as np

from ltof_gym.systems.linear import LinearSystem


class Building(LinearSystem):
    """A linear plant whose synthetic loads follow the mixed-integer DPC paper's training law."""

    def sample_signals(self, n_steps: int, rng: np.random.Generator) -> np.ndarray:
        """`d1` is 7 Beta(0.6, 1.4). `d2` has peaks of 1 to 16 that last 2 to 5 steps."""
        n_peaks = n_steps // REST_STEPS[0] + 8
        rests = rng.integers(*REST_STEPS, n_peaks, endpoint=True)
        lengths = np.column_stack([rests, rng.integers(2, 5, n_peaks, endpoint=True)])
        heights = np.column_stack([np.zeros(n_peaks), rng.uniform(1, 16, n_peaks)])
        peaks = np.repeat(heights.ravel(), lengths.ravel())[rng.integers(REST_STEPS[1]) :]
        return np.column_stack([7 * rng.beta(0.6, 1.4, n_steps), peaks[:n_steps]])


#: The steps between two peaks, which the paper does not give.
REST_STEPS = (10, 60)


def building() -> LinearSystem:
    """Two thermal stores, fed by a heat pump and three heating rods, in steps of five minutes.

    The states are the stored energies. `u1` and `u2` split the heat pump between the stores,
    `delta1` counts the rods that are on, and `d1` and `d2` are the heat demands.

    Examples
    --------
    >>> building().layout(horizon=30).size
    62
    """
    return Building(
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
