import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from ltof_gym.envs import DecisionEnv, DecisionVectorEnv
from ltof_gym.problems import Portfolio, Problem
from ltof_gym.structure import LinearConstraints

NAMES = [f"ltof_gym/{name}-v0" for name in ("Portfolio", "NonconvexQP", "ACOPF")]


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize("name", NAMES)
def test_gymnasium_accepts_the_environment(name):
    check_env(gymnasium.make(name, n_samples=20).unwrapped)


@pytest.mark.parametrize("name", NAMES)
def test_the_batched_form_pays_what_the_single_one_does(name):
    batched, single = gymnasium.make_vec(name, 5, n_samples=20), gymnasium.make(name, n_samples=20)
    assert isinstance(batched, DecisionVectorEnv)
    observations, before = batched.reset(seed=0)
    batched.action_space.seed(0)
    actions = batched.action_space.sample()
    following, rewards, terminated, truncated, info = batched.step(actions)
    assert terminated.all() and not truncated.any() and following in batched.observation_space
    np.testing.assert_array_equal(info["final_obs"], observations)
    for row, action, reward in zip(before["row"], actions, rewards, strict=True):
        single.reset(options={"row": row})
        assert single.step(action)[1] == pytest.approx(reward)


def test_an_inadmissible_action_is_projected_and_reported():
    env = DecisionEnv(Portfolio(np.eye(2), 1.0), [[7.0]], [[1.0, 0.0]], regret=True)
    env.reset(seed=0)
    action = np.array([2.0, 2.0])
    _, reward, terminated, _, info = env.step(action)
    assert (reward, terminated, info["projected"]) == (0.0, True, True)
    assert info["regret"] == pytest.approx(0.125)
    assert info["action"].tolist() == [0.5, 0.5] and action.tolist() == [2.0, 2.0]
    assert not env.step([0.25, 0.75])[4]["projected"]
    with pytest.raises(ValueError, match="NaN"):
        env.step([np.nan, 1.0])


def test_unknown_constraints_are_priced_and_known_ones_enforced():
    class AtLeast(Problem):
        def objective(self, x, params):
            return x[:, 0]

    rows = LinearConstraints(-np.eye(1), np.zeros(1), -np.eye(1))
    problem = AtLeast(1, 1, linear_inequalities=rows, violation_price=10.0)
    for env, reward in [
        (DecisionEnv(problem, [[0]], [[3]]), -21),
        (DecisionEnv(problem, [[3]]), -3),
    ]:
        env.reset(seed=0)
        assert env.step([1.0])[1] == pytest.approx(reward)


def test_the_environments_load_no_heavy_library():
    program = (
        "import sys, gymnasium\n"
        "for name in ('Portfolio', 'Building'):\n"
        "    env = gymnasium.make(f'ltof_gym:ltof_gym/{name}-v0')\n"
        "    env.reset(); env.step(env.action_space.sample())\n"
        "assert not {'torch', 'cvxpy', 'pandapower'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
