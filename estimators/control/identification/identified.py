"""A plant that knows how sure its identification was."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ltof_gym.systems import LinearSystem

#: What an identified plant holds beyond the plant itself.
UNCERTAINTY = ("plant_spread", "process_noise", "process_covariance", "measurement_noise")


class IdentifiedSystem(LinearSystem):
    """A `LinearSystem` with the doubt and the noise that its log left.

    Parameters
    ----------
    plant_spread : tuple of LinearSystem
        Other plants that fit the log. `DPCPolicy` trains on them.
    process_noise : ndarray of shape (n_states,)
        How far each reading moves the estimate of each state, as a standard deviation.
    process_covariance : ndarray of shape (n_states, n_states)
    measurement_noise : ndarray of shape (n_measured,)
        The noise that `Controller` builds its observer for; the second as standard deviations.
    **arguments
        Those of `LinearSystem`.
    """

    def __init__(
        self,
        plant_spread: Sequence[LinearSystem],
        process_noise: np.ndarray,
        process_covariance: np.ndarray,
        measurement_noise: np.ndarray,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        self.plant_spread, self.process_noise = tuple(plant_spread), process_noise
        self.process_covariance, self.measurement_noise = process_covariance, measurement_noise

    @property
    def arguments(self) -> dict[str, Any]:
        return super().arguments | {name: getattr(self, name) for name in UNCERTAINTY}


def split_inputs(inputs: Sequence[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """The `input_names`, `integer_names` and `integer_values` that a user's `options` mean."""
    levels = options.get("integer_values")
    if not isinstance(levels, Mapping):
        levels = [] if levels is None else list(levels)
        names = options.get("integer_names")
        if names is None and len(levels) not in (0, len(inputs)):
            raise ValueError(
                f"Say which of {list(inputs)} are integers: integer_values={{name: levels}}."
            )
        levels = dict(zip(names or inputs[: len(levels)], levels, strict=True))
    if unknown := [name for name in levels if name not in inputs]:
        raise ValueError(f"integer_values names {unknown}, but the inputs are {list(inputs)}.")
    return {
        "input_names": [name for name in inputs if name not in levels],
        "integer_names": [name for name in inputs if name in levels],
        "integer_values": [levels[name] for name in inputs if name in levels],
    }
