"""A synthetic portfolio task."""

from typing import Any

import numpy as np

from ltof_gym.datasets.features import generator, make_features
from ltof_gym.problems.portfolio import Portfolio

N_FACTORS = 8


def make_portfolio(
    n_samples: int = 10_000,
    feature_depth: int = 4,
    *,
    n_assets: int = 50,
    risk_aversion: float = 2.0,
    random_state: Any = None,
) -> tuple[Portfolio, np.ndarray, np.ndarray]:
    """Assets whose covariance and returns share a few factors, and features of the returns.

    Parameters
    ----------
    n_samples : int, default=10_000
    feature_depth : int, default=4
        The layers of the random network between returns and features; 0 gives the returns.
    n_assets : int, default=50
    risk_aversion : float, default=2.0
    random_state : int, Generator or RandomState, optional
        With one seed, the problem and `y` are the same at every depth.

    Returns
    -------
    problem : Portfolio
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples, n_assets)
        The returns.
    """
    model, draws, features = generator(random_state, n_samples, n_assets).spawn(3)
    loadings = model.normal(scale=0.1, size=(N_FACTORS, n_assets))
    own_risk = model.uniform(0.1, 0.2, n_assets)
    mean = model.uniform(0.5, 1.0, n_assets)
    problem = Portfolio(loadings.T @ loadings + np.diag(own_risk**2), risk_aversion)
    shocks = draws.normal(size=(n_samples, N_FACTORS + n_assets))
    y = mean + shocks @ np.vstack([loadings, np.diag(own_risk)]) / 2
    return problem, make_features(y, feature_depth, features), y
