"""A plant that runs away from some starts is still run well from the others."""

import numpy as np
import pytest

from estimators import DPCPolicy
from ltof_gym import simulate
from ltof_gym.systems import ControlSystem


class Ignition(ControlSystem):
    """No input holds it beyond about 1.17."""

    def dynamics(self, x, u, delta, d):
        return 0.5 * x + 0.5 * x**3 + 0.2 * u


def test_hopeless_starts_are_reported_and_do_not_drown_the_rest():
    plant = Ignition(state_names=["x"], input_names=["u"], input_bounds=(-1, 1), Q=1, R=1e-3)
    X = np.random.default_rng(0).uniform(-1.4, 1.4, (400, 1))
    with pytest.warns(RuntimeWarning, match="runs away"):
        policy = DPCPolicy(plant, horizon=2, epochs=2, random_state=0).fit(X)
    assert policy.report_.runaway_share == pytest.approx(np.mean(abs(X[:40]) > 1.17), abs=0.03)
    assert min(policy.report_.validation.values()) < 0.1
    assert abs(simulate(plant, policy, None, [1.0], n_steps=10).states[0, -1, 0]) < 0.02
