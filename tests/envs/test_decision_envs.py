import pickle
import subprocess
import sys
from itertools import product

import cvxpy as cp
import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import vector

from benchmarks import user_models
from ltof_gym.envs import DecisionEnv, DecisionVectorEnv
from ltof_gym.problems import Portfolio, Problem, from_cvxpy
from ltof_gym.structure import LinearConstraints

NAMES = [f"ltof_gym/{name}-v0" for name in ("Portfolio", "NonconvexQP", "ACOPF")]


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize("name", NAMES)
def test_gymnasium_accepts_the_environment(name):
    check_env(gymnasium.make(name, n_samples=20).unwrapped)


@pytest.mark.parametrize(("name", "mode"), [*product(NAMES[:2], ["NextStep", "SameStep"])])
def test_the_batched_form_does_what_gymnasiums_own_does(name, mode):
    ours = gymnasium.make_vec(name, 3, n_samples=20, autoreset_mode=mode, max_episode_steps=9)
    theirs = gymnasium.make_vec(name, 3, "sync", {"autoreset_mode": mode}, n_samples=20)
    assert isinstance(ours, DecisionVectorEnv)
    np.testing.assert_array_equal(ours.reset(seed=[4, 5, 6])[0], theirs.reset(seed=[4, 5, 6])[0])
    ours.action_space.seed(0)
    for _ in range(3):
        actions = ours.action_space.sample()
        (*found, info), (*expected, other) = ours.step(actions), theirs.step(actions)
        assert set(info) == set(other)
        for first, second in zip(found, expected, strict=True):
            np.testing.assert_allclose(first, second)


def test_gymnasiums_vector_wrappers_apply():
    envs = gymnasium.make_vec(NAMES[0], 2, n_samples=20, n_assets=3)
    envs = vector.RecordEpisodeStatistics(vector.NormalizeObservation(envs))
    envs.reset(seed=0)
    _, rewards, _, _, info = envs.step(np.full((2, 3), 1 / 3))
    np.testing.assert_allclose(info["episode"]["r"], rewards)


@pytest.mark.parametrize("name", ["risk_limit", "staffing", "sales_as_variables", "blending"])
def test_a_step_costs_what_the_metrics_say(name):
    problem, X, y = user_models.make(name, 4)
    env, best = DecisionEnv(problem, X, y), problem.solve(y)
    for action in (best.x[1], 1.3 * best.x[2] + 0.1):
        env.reset(options={"row": 0})
        _, reward, _, _, info = pickle.loads(pickle.dumps(env)).step(action)
        judge, x = problem.realized(info["action"][None], y[:1])
        assert info["violation"] == pytest.approx(judge.violation(x, y[:1])[0])
        cost = judge.cost(x, y[:1])[0]
        assert -reward > cost if info["violation"] else -reward == pytest.approx(cost)


def test_a_known_budget_is_enforced_while_the_demand_is_not_seen():
    order, demand, budget = cp.Variable(), cp.Parameter(), cp.Parameter(name="budget")
    written = cp.Problem(cp.Minimize(cp.abs(order - demand)), [order <= budget])
    env = DecisionEnv(from_cvxpy(written, known=[budget]), [[0.5, 4.0]], [[7.0]])
    assert env.reset(seed=0)[0].tolist() == [0.5, 4.0]
    _, reward, _, _, info = env.step(np.array([6.0]))
    assert info["projected"] and (reward, info["action"][0]) == pytest.approx((-3, 4))


def test_a_known_column_is_found_by_name_as_the_estimators_find_it():
    order, demand, budget = cp.Variable(), cp.Parameter(), cp.Parameter(name="budget")
    written = cp.Problem(cp.Minimize(cp.abs(order - demand)), [order <= budget])
    X = pd.DataFrame({"Budget": [4.0], "weather": [0.5]})
    env = DecisionEnv(from_cvxpy(written, known=[budget]), X, [[7.0]])
    env.reset(seed=0)
    assert env.step(np.array([6.0]))[4]["action"] == pytest.approx([4])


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
