"""Running a plant through a log's inputs."""

from collections.abc import Sequence

import casadi
import numpy as np

from ltof_gym.systems import ControlSystem


class Replay:
    """A plant's compiled step, with its inputs in the order of a log's columns.

    Attributes
    ----------
    C : ndarray of shape (n_outputs, n_states)
        Selects the outputs among the states.
    """

    def __init__(self, plant: ControlSystem, outputs: Sequence[str], inputs: Sequence[str]) -> None:
        driving = [*plant.action_names, *plant.disturbance_names]
        if set(outputs) - set(plant.state_names) or set(inputs) != set(driving):
            raise ValueError(
                f"outputs must be among the model's states {list(plant.state_names)}, and inputs "
                f"and disturbances together must be its {driving}."
            )
        self.n_states = plant.n_states
        self.C = np.eye(plant.n_states)[[plant.state_names.index(name) for name in outputs]]
        x, logged = casadi.SX.sym("x", plant.n_states), casadi.SX.sym("logged", len(inputs))
        unread = np.zeros(plant.n_signals - plant.n_disturbances)
        row = casadi.vertcat(x, *(logged[list(inputs).index(name)] for name in driving), unread)
        following = plant.graph("step").function(row)
        self.step = casadi.Function("step", [x, logged], [following])
        self.slope = casadi.Function("slope", [x, logged], [casadi.jacobian(following, x)])

    def states(self, start: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The state at each step of `inputs`, beginning with `start`."""
        later = self.step.mapaccum(len(inputs))(start, inputs.T).full().T
        return np.vstack([start, later[:-1]])

    def A(self, x: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The next state's derivative by the state."""
        return self.slope(x, inputs).full()
