"""The entry points of the registered control environments."""

from typing import Any

from ltof_gym.envs.control import ControlEnv
from ltof_gym.envs.control_vector import ControlVectorEnv
from ltof_gym.systems import building


def building_env(**options: Any) -> ControlEnv:
    """``ltof_gym/Building-v0``. `options` are those of `ControlEnv`."""
    return ControlEnv(building(), **options)


def building_vector_env(**options: Any) -> ControlVectorEnv:
    """Its batched form, for ``gymnasium.make_vec``."""
    return ControlVectorEnv(building(), **options)


# gymnasium.make reads an entry point's render modes from here.
building_env.metadata = ControlEnv.metadata  # type: ignore[attr-defined]
