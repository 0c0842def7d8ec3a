"""Features that carry part of the information in a problem's parameters."""

from typing import Any

import numpy as np

from ltof_gym._core.arrays import as_generator
from ltof_gym._core.settings import as_count
from ltof_gym.problems.statement import MAX_VARIABLES

N_FEATURES = 50
HIDDEN_WIDTH = 64
MAX_VALUES = 2**30


def generator(random_state: Any, n_samples: int, width: int) -> np.random.Generator:
    """The generator of a data set, once its size is known to be sensible."""
    as_count(width, "The number of variables", most=MAX_VARIABLES)
    as_count(n_samples, "n_samples", most=MAX_VALUES // max(width, HIDDEN_WIDTH))
    return as_generator(random_state)


def make_features(params: np.ndarray, depth: int, rng: np.random.Generator) -> np.ndarray:
    """Standardize `params` and pass them through a random network of `depth` layers.

    A ReLU stands between layers, so depth 1 is linear and each further layer loses information.
    There are 50 outputs. Depth 0 returns the parameters.
    """
    if as_count(depth, "feature_depth", 0, 64) == 0:
        return params.copy()
    deviation = params.std(0)
    values = (params - params.mean(0)) / np.where(deviation > 0, deviation, 1.0)
    for layer in range(1, depth + 1):
        fan_in, width = values.shape[1], N_FEATURES if layer == depth else HIDDEN_WIDTH
        values = values @ rng.normal(scale=np.sqrt(2 / fan_in), size=(fan_in, width))
        if layer < depth:
            np.maximum(values, 0.0, out=values)
    return values
