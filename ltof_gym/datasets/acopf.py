"""Load scenarios for AC optimal power flow."""

from typing import Any

import numpy as np

from ltof_gym.datasets.features import generator, make_features
from ltof_gym.problems.acopf import ACOPF


def make_acopf(
    case: Any = None,
    n_samples: int = 10_000,
    feature_depth: int = 0,
    *,
    load_uncertainty: float = 0.0,
    random_state: Any = None,
) -> tuple[ACOPF, np.ndarray, np.ndarray]:
    """A grid, and loads that vary around its nominal ones.

    A forecast is the nominal loads times a common factor in [0.8, 1] and a factor for each bus in
    [0.9, 1.1]. Each bus keeps its power factor. A heavily loaded case can't serve every row.

    Parameters
    ----------
    case : pandapower net, path, str or ACOPF, optional
        See `ACOPF`. By default pandapower's 39-bus case.
    n_samples : int, default=10_000
    feature_depth : int, default=0
        The layers of the random network between the forecast and `X`. At 0, `X` is the forecast.
    load_uncertainty : float, default=0.0
        The relative standard deviation of each bus's true load around its forecast, such as 0.03.
    random_state : int, RandomState or Generator, optional

    Returns
    -------
    problem : ACOPF
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples, 2 * n_buses)
        The true loads. With the defaults they equal `X`, and ``fit(X)`` is the way to train.
    """
    if not 0 <= load_uncertainty < 1:
        raise ValueError(f"load_uncertainty is a share in [0, 1), not {load_uncertainty}.")
    problem = case if isinstance(case, ACOPF) else ACOPF(case)
    rng = generator(random_state, n_samples, problem.n_parameters)
    shape = (n_samples, problem.n_parameters // 2)
    factors = rng.uniform(0.8, 1.0, (n_samples, 1)) * rng.uniform(0.9, 1.1, shape)
    errors = rng.normal(1.0, load_uncertainty, shape)
    forecast = np.tile(factors, 2) * problem.nominal_loads
    return problem, make_features(forecast, feature_depth, rng), forecast * np.tile(errors, 2)
