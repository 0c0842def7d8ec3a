"""Simulated outcomes stay where the user's cost is defined."""

import cvxpy as cp
import numpy as np

from estimators import LtOFRegressor
from ltof_gym.problems import from_cvxpy


def test_a_cost_that_divides_by_a_skewed_parameter_is_learned():
    power, noise = cp.Variable(2, nonneg=True), cp.Parameter(2, nonneg=True)
    rate = cp.sum(cp.log(1 + cp.multiply(power, cp.inv_pos(noise))))
    problem = from_cvxpy(cp.Problem(cp.Maximize(rate), [cp.sum(power) == 1]), [noise])
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = np.exp(X + 0.4 * rng.normal(size=X.shape))
    model = LtOFRegressor(problem, forecaster="linear", epochs=15, random_state=0).fit(X, y)

    # Water-filling at the median noise, in closed form.
    first = np.clip((1 + np.exp(X[:, 1]) - np.exp(X[:, 0])) / 2, 0, 1)
    filled = np.log1p(np.column_stack([first, 1 - first]) / y).mean()
    assert np.log1p(model.predict(X) / y).mean() > 0.98 * filled
