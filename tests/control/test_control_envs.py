import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from examples.heat_pump import HeatPump
from examples.tariff_building import tariff_building
from ltof_gym import simulate
from ltof_gym.envs import ControlEnv, ControlVectorEnv, HybridActions
from ltof_gym.systems import LinearSystem, building

BUILDING = "ltof_gym/Building-v0"
SERIES = np.random.default_rng(0).uniform([-5, 0, 200, 17, 0.1], [5, 300, 800, 21, 0.4], (40, 5))


@pytest.mark.filterwarnings("ignore:.*(normalized|infinity|wrapper|unwrapped)")
@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.make(BUILDING).unwrapped,
        lambda: ControlEnv(HeatPump(), 3),
        lambda: HybridActions(ControlEnv(tariff_building(), 3, SERIES)),
        lambda: ControlEnv(LinearSystem(1.1, 1, None, None, Q=1)),
    ],
)
def test_check_env(make):
    check_env(make(), skip_render_check=True)


def test_single_batched_and_simulated_episodes_agree():
    system, state = tariff_building(), [19, 21, 16, 22, 22, 20]
    actions = np.random.default_rng(0).uniform(-0.5, 1.5, (12, 6)) * system.actions.upper
    seen = []

    def replay(observation):
        seen.append(observation)
        return actions[len(seen) - 1]

    run = simulate(system, replay, SERIES[5:], state, horizon=3, n_steps=12)
    options = {"start": 5, "state": state}
    single = ControlEnv(system, 3, SERIES, n_steps=12)
    batched = ControlVectorEnv(system, 3, SERIES, num_envs=2, n_steps=12)
    one, many = single.reset(options=options)[0], batched.reset(options=options)[0]
    priced = run.costs[0] + run.violations[0] @ system.violation_prices(SERIES)
    for k, action in enumerate(actions):
        np.testing.assert_array_equal([one, *many], [seen[k]] * 3)
        one, reward, _, truncated, info = single.step(action)
        many, rewards, _, ended, infos = batched.step([action] * 2)
        np.testing.assert_allclose([reward, *rewards], -priced[k])
        np.testing.assert_array_equal([info["action"], *infos["action"]], [run.actions[0, k]] * 3)
        assert info["projected"] == infos["projected"][0] == run.inadmissible[0, k]
        assert truncated == ended.all() == (k == 11)
    with pytest.raises(gymnasium.error.ResetNeeded):
        single.step(actions[0])
    _, rewards, _, ended, infos = batched.step(actions[:2])
    assert not rewards.any() and not ended.any() and not infos["_cost"].any()


def test_make_vec_is_native_seeded_and_resets_by_mask():
    env = gymnasium.make_vec(BUILDING, 3, horizon=2, n_steps=2)
    assert isinstance(env.unwrapped, ControlVectorEnv)
    first = env.reset(seed=1)[0]
    assert first in env.observation_space and len(np.unique(first[:, 0])) == 3
    np.testing.assert_array_equal(env.reset(seed=1)[0], first)
    stepped = env.step(np.ones((3, 3)))[0]
    after = env.reset(options={"reset_mask": np.array([True, False, False])})[0]
    np.testing.assert_array_equal(after[1:], stepped[1:])
    assert env.step(np.ones((3, 3)))[3].tolist() == [False, True, True]


def test_rendering_shows_the_episode():
    env = gymnasium.make(BUILDING, render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    env.step(np.ones(3))
    after = env.render()
    assert after.dtype == np.uint8 and after.shape == before.shape == (480, 640, 3)
    assert (after != before).any()
    batched = gymnasium.make_vec(BUILDING, 1, render_mode="rgb_array")
    batched.reset(seed=0)
    batched.step(np.ones((1, 3)))
    np.testing.assert_array_equal(batched.render()[0], after)


def test_hybrid_actions_index_the_levels_and_bad_actions_are_refused():
    env = HybridActions(ControlEnv(HeatPump(), 2))
    env.reset(seed=0)
    assert env.step({"continuous": [0.5, 0.5], "integer": [2]})[4]["action"][2] == 3
    with pytest.raises(ValueError, match="positions below"):
        env.step({"continuous": [0.5, 0.5], "integer": [3]})
    with pytest.raises(ValueError, match="NaN"):
        env.unwrapped.step([np.nan, 0, 0])
    with pytest.raises(ValueError, match=r"shape \(3\)"):
        env.unwrapped.step([0, 0])


@pytest.mark.parametrize("kind", [ControlEnv, ControlVectorEnv])
def test_an_observation_holds_the_readings(kind):
    system = LinearSystem(0.5 * np.eye(3), [1, 1, 1], None, None, Q=1, measured=["x3", "x1"])
    env, errors = kind(system, 1, noise={"x1": 0.2}), []
    env.reset(seed=0)
    for _ in range(200):
        seen, *_, info = env.step(np.zeros(env.action_space.shape))
        errors.append(seen - info["state"][..., [2, 0]])
    assert seen in env.observation_space
    np.testing.assert_allclose(np.std(errors, 0).ravel(), [0, 0.2], rtol=0.15)


def test_a_list_of_seeds_and_a_step_limit_act_as_in_gymnasium():
    options = {"horizon": 2, "max_episode_steps": 3}
    ours = gymnasium.make_vec("ltof_gym/Building-v0", 2, **options)
    theirs = gymnasium.make_vec("ltof_gym/Building-v0", 2, "sync", **options)
    np.testing.assert_array_equal(ours.reset(seed=[7, 3])[0], theirs.reset(seed=[7, 3])[0])
    for _ in range(9):
        np.testing.assert_equal(*(env.step(np.ones((2, 3)))[:4] for env in (ours, theirs)))
    with pytest.raises(ValueError, match="one for each of 2 copies"):
        ours.reset(seed=[1, 2, 3])


def test_gymnasiums_vector_wrappers_stack():
    env, wrappers = (
        ControlVectorEnv(building(), 2, num_envs=3, n_steps=2),
        gymnasium.wrappers.vector,
    )
    env = wrappers.RecordEpisodeStatistics(wrappers.RescaleAction(env, -1.0, 1.0))
    for wrapper in ("ClipAction", "FlattenObservation", "NormalizeObservation", "NormalizeReward"):
        env = getattr(wrappers, wrapper)(env)
    env = wrappers.DictInfoToList(env)
    env.reset(seed=[1, None, 2])
    infos = [env.step(np.zeros((3, 3)))[4] for _ in range(5)]
    assert [info[0]["episode"]["l"] for info in infos if "episode" in info[0]] == [2, 2]
