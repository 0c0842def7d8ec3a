"""Seeding a vector environment with one seed for each copy."""

from typing import Any

import numpy as np
from gymnasium.utils import seeding


def split_seed(seed: Any, num_envs: int) -> tuple[int | None, dict[int, np.random.Generator]]:
    """The seed of the shared generator, and a generator for each copy that a list seeds."""
    if np.ndim(seed) == 0:
        return seed, {}
    if len(seed) != num_envs:
        raise ValueError(f"seed must be one number, or one for each of {num_envs} copies: {seed}.")
    given = {index: int(entry) for index, entry in enumerate(seed) if entry is not None}
    own = {index: seeding.np_random(entry)[0] for index, entry in given.items()}
    shared = np.random.SeedSequence(list(given.values())).generate_state(1)[0]
    return int(shared) if given else None, own
