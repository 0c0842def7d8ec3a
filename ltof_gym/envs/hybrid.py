"""An action space that keeps continuous and integer inputs apart."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, MultiDiscrete, Space


class HybridActions(gymnasium.ActionWrapper, gymnasium.utils.RecordConstructorArgs):
    """Gives a `ControlEnv` the action space ``Dict(continuous=Box, integer=MultiDiscrete)``.

    Each entry of ``integer`` is a position among that input's sorted levels. A plant without one
    kind of input has no such key.

    Parameters
    ----------
    env : Env
        A `ControlEnv`, which may be wrapped.

    Examples
    --------
    >>> env = HybridActions(gymnasium.make("ltof_gym/Building-v0"))
    >>> env.action({"continuous": [1.0, 2.0], "integer": [3]})
    array([1., 2., 3.])
    """

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        if not hasattr(env.unwrapped, "system"):
            raise TypeError(f"HybridActions wraps a ControlEnv, not {env.unwrapped}.")
        actions = self._actions = env.unwrapped.system.actions
        spaces: dict[str, Space] = {}
        if actions.n_inputs:
            spaces["continuous"] = Box(actions.inputs.lower, actions.inputs.upper, dtype=np.float64)
        if actions.levels:
            spaces["integer"] = MultiDiscrete([len(levels) for levels in actions.levels])
        self.action_space = Dict(spaces)

    def action(self, action: Any) -> np.ndarray:
        """The flat action ``[u, delta]``."""
        levels, positions = self._actions.levels, np.ravel(action.get("integer", ())).tolist()
        counts = [len(values) for values in levels]
        if len(positions) != len(counts) or any(
            position not in range(count) for position, count in zip(positions, counts, strict=True)
        ):
            raise ValueError(f"'integer' needs positions below {counts}, not {positions}.")
        delta = [values[int(position)] for values, position in zip(levels, positions, strict=True)]
        return np.concatenate([np.ravel(action.get("continuous", ())), delta])
