"""The nonconvex QP with unknown weights, and DC3's benchmark."""

from typing import Any

import numpy as np

from ltof_gym.datasets.features import generator, make_features
from ltof_gym.problems.nonconvex_qp import NonconvexQP


def make_nonconvex_qp(
    n_samples: int = 10_000,
    feature_depth: int = 4,
    *,
    n_variables: int = 50,
    n_equalities: int | None = None,
    n_inequalities: int | None = None,
    max_zeta: float = 1.0,
    random_state: Any = None,
) -> tuple[NonconvexQP, np.ndarray, np.ndarray]:
    """A problem drawn like DC3's benchmark, with `b` fixed and ``zeta`` unknown.

    Parameters
    ----------
    n_samples : int, default=10_000
    feature_depth : int, default=4
        The layers of the random network between ``zeta`` and the features; 0 gives ``zeta``.
    n_variables : int, default=50
    n_equalities, n_inequalities : int, optional
        By default half the variables each.
    max_zeta : float, default=1.0
        ``zeta`` is uniform from 0 to this. Larger values give more local optima.
    random_state : int, Generator or RandomState, optional
        With one seed, the problem and `y` are the same at every depth.

    Returns
    -------
    problem : NonconvexQP
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples, n_variables)
        ``zeta``.
    """
    model, draws, features = generator(random_state, n_samples, n_variables).spawn(3)
    Q, A, G, h = _matrices(model, n_variables, n_equalities, n_inequalities)
    problem = NonconvexQP(Q, A, model.uniform(-1, 1, len(A)), G, h)
    y = draws.uniform(0, max_zeta, (n_samples, n_variables))
    return problem, make_features(y, feature_depth, features), y


def make_dc3_benchmark(
    n_samples: int = 10_000,
    *,
    n_variables: int = 100,
    n_equalities: int | None = None,
    n_inequalities: int | None = None,
    random_state: Any = None,
) -> tuple[NonconvexQP, np.ndarray, np.ndarray]:
    """The nonconvex benchmark of Donti, Rolnick and Kolter (2021), where `b` is the input.

    Nothing is unknown, so `X` and `y` both hold `b`, and ``fit(X)`` is the way to train.

    Parameters
    ----------
    n_samples, n_variables, n_equalities, n_inequalities, random_state
        As for `make_nonconvex_qp`.

    Returns
    -------
    problem : NonconvexQP
    X, y : ndarray of shape (n_samples, n_equalities)
    """
    model, draws = generator(random_state, n_samples, n_variables).spawn(2)
    Q, A, G, h = _matrices(model, n_variables, n_equalities, n_inequalities)
    problem = NonconvexQP(Q, A, None, G, h, zeta=model.uniform(size=n_variables))
    b = draws.uniform(-1, 1, (n_samples, len(A)))
    return problem, b, b.copy()


def _matrices(
    rng: np.random.Generator, n: int, n_equalities: int | None, n_inequalities: int | None
) -> tuple[np.ndarray, ...]:
    A, G = (
        rng.normal(size=(n // 2 if count is None else count, n))
        for count in (n_equalities, n_inequalities)
    )
    # This h keeps pinv(A) b feasible for every b in [-1, 1].
    return rng.uniform(size=n), A, G, np.abs(G @ np.linalg.pinv(A)).sum(1)
