"""Plants and logs as written by accident: each gives the right answer, or names its cause."""

import copy

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.random_plants import random_plant
from estimators import DPCPolicy, MPCPolicy, compare, save
from ltof_gym import ops, simulate
from ltof_gym.datasets import make_scenarios
from ltof_gym.envs import ControlEnv, ControlVectorEnv, DecisionEnv, DecisionVectorEnv
from ltof_gym.problems import Portfolio
from ltof_gym.systems import ControlSystem, LinearSystem, building, check_system

LOADS = building().sample_signals(60, np.random.default_rng(0))


def stores(**changes):
    plant = building()
    arguments = {"A": plant.A, "B_u": plant.B_u, "B_delta": plant.B_delta, "E": plant.E}
    arguments |= {"Q": 1, "R": 0.5, "rho": 0.1, "reference": [4.2, 1.8], "input_bounds": (0, 8)}
    return LinearSystem(**arguments | {"integer_values": [[0, 1, 2, 3]]} | changes)


def exact_run(system, loads=LOADS, start=(4, 2)):
    run = simulate(system, MPCPolicy(system, 6).fit(), loads, start)
    assert run.unsolved_share == 0
    return run


class Valve(ControlSystem):
    """The flow is the signed square of the input, so it has no slope at rest."""

    def __init__(self):
        super().__init__(
            n_states=1, n_inputs=1, n_disturbances=1, Q=1, R=0.01, input_bounds=(-2, 2),
            signal_ranges={"d1": (-1, 1)},
        )  # fmt: skip

    def dynamics(self, x, u, delta, d):
        return 0.95 * x + 0.3 * u * ops.abs(u) + 0.3 * d


class Drain(Valve):
    def dynamics(self, x, u, delta, d):
        return x + u - ops.sqrt(x + 1)


@pytest.mark.parametrize("big", [3e3, 3.5e4, 1e5, 1e9, 1e20])
@pytest.mark.parametrize("states_too", [False, True])
def test_a_huge_bound_acts_as_none(big, states_too):
    loose, absent = (
        exact_run(stores(input_bounds=(0, top), state_bounds=(0, top if states_too else 9)))
        for top in (big, None)
    )
    np.testing.assert_allclose(loose.actions, absent.actions, atol=1e-4)


def test_a_small_reference_does_not_make_real_bounds_loose():
    crane = LinearSystem(
        1, 1, None, None, Q=1, reference=0.01, state_bounds=(-50, 50), input_bounds=(-9, 9)
    )
    assert (crane.scales.state, crane.scales.action) == (50, 9)


def test_a_duplicate_input_changes_no_cost():
    twice = stores(B_u=0.075 * np.eye(2)[:, [0, 1, 0]], R=[0, 0.5, 0], input_bounds=(0, [4, 8, 4]))
    assert exact_run(twice).l_mean == pytest.approx(exact_run(stores(R=[0, 0.5])).l_mean, 1e-5)


def test_an_input_without_slope_at_rest_is_still_used():
    system = Valve()
    check_system(system)
    loads = system.sample_signals(30, np.random.default_rng(1))
    X, y = make_scenarios(system, 6, n_samples=100, random_state=0)
    idle = simulate(system, lambda _: [0.0], loads, [0.0], horizon=6).l_mean
    for policy in (MPCPolicy(system, 6), DPCPolicy(system, 6, epochs=3, random_state=0)):
        assert simulate(system, policy.fit(X, y), loads, [0.0]).l_mean < 0.1 * idle


def test_the_largest_floats_get_an_admissible_action():
    action = MPCPolicy(building(), 3).fit().compile()(np.full(8, 1e308))
    np.testing.assert_array_equal(building().actions.admissible(action), action)


def test_a_scaler_before_a_policy_is_refused():
    X, y = make_scenarios(building(), 3, n_samples=30, random_state=0)
    with pytest.raises(ValueError, match="Remove the scaler"):
        make_pipeline(StandardScaler(), DPCPolicy(building(), 3)).fit(X, y)


def test_forecasts_from_another_start_are_refused():
    log = pd.DataFrame(LOADS, pd.date_range("2024-01-01", periods=60, freq="5min"), ["d1", "d2"])
    mpc = MPCPolicy(building(), 3).fit()
    with pytest.raises(ValueError, match="Cut both to one start"):
        simulate(building(), mpc, log[5:], forecasts=log)
    with pytest.raises(ValueError, match="Cut both to one start"):
        make_scenarios(building(), 3, disturbances=log[5:], forecasts=log)
    last_week = log.shift(-7, "D")
    assert simulate(building(), mpc, log, forecasts=last_week).l_mean == pytest.approx(
        simulate(building(), mpc, log).l_mean
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"state_names": ["x2", "x1"]}, "one order"), ({"sample_time": 60}, "the plant's 60 s")],
)
def test_a_mismatched_plant_is_refused(changes, cause):
    with pytest.raises(ValueError, match=cause):
        simulate(building(), MPCPolicy(building(), 3).fit(), LOADS, plant=stores(**changes))


def test_a_policy_for_other_columns_is_refused():
    with pytest.raises(ValueError, match="one order"):
        simulate(building(), MPCPolicy(stores(disturbance_names=["d2", "d1"]), 3).fit(), LOADS)


def test_compare_keeps_to_the_fit_and_takes_a_dict():
    mpc = MPCPolicy(building(), 3).fit().set_params(horizon=9)
    table = compare(mpc, disturbances={"d2": LOADS[:, 1], "d1": LOADS[:, 0]})
    expected = simulate(building(), mpc, LOADS).priced_costs.mean()
    np.testing.assert_allclose(table["cost"].iloc[:2], expected)
    with pytest.raises(ValueError, match="no initial_states"):
        compare(mpc, np.ones((2, 8)), initial_states=[1, 1])


def test_a_labelled_weight_is_matched_by_name():
    weight = pd.DataFrame([[5.0, 1.0], [1.0, 2.0]], ["x2", "x1"], ["x2", "x1"])
    assert stores(Q=weight).Q.tolist() == [[2, 1], [1, 5]]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"integer_values": {"rods": [0, 1]}}, "integer_names"),
        ({"integer_values": 3}, "admissible values"),
        ({"prices": [1, 2, 3]}, "linear_cost"),
        ({"state_bounds": [(0, 8.4), (9, 12)]}, "could be a"),
    ],
)
def test_a_misread_argument_is_explained(changes, cause):
    with pytest.raises(ValueError, match=cause):
        stores(**changes)


@pytest.mark.parametrize(
    "sizes", [{"n_states": 10**9}, {"n_inputs": 10**9}, {"integer_values": [range(10**12)]}]
)
def test_a_size_past_the_limit_is_refused_before_allocating(sizes):
    with pytest.raises(ValueError, match=r"from 0 to (5|100),000"):
        ControlSystem(**{"n_states": 1, "n_inputs": 1} | sizes)


def test_a_plant_of_many_states_steps_and_plans_as_a_small_one_does(monkeypatch):
    plant = random_plant(3, n_states=45, n_inputs=2, n_integers=1)
    system, loads = plant.system, plant.train[:6]
    start = system.scales.state_center + 3 * system.scales.state

    def run(system):
        return simulate(system, MPCPolicy(system, 3, relax=True).fit(), loads, start)

    large = run(copy.deepcopy(system))
    monkeypatch.setattr("ltof_gym.systems.transition.MAX_TRACED_SIZE", 0)
    monkeypatch.setattr("ltof_gym.control.mpc.linear.MAX_DENSE_VARIABLES", 0)
    plain = run(system)
    assert large.statuses[0, 0] == "infeasible"
    np.testing.assert_allclose(large.priced_costs, plain.priced_costs, rtol=1e-4)


def test_a_built_model_cannot_be_half_changed():
    plant = building()
    with pytest.raises(ValueError, match="read-only"):
        plant.A *= 0.99
    with pytest.raises(ValueError, match="read-only"):
        copy.deepcopy(plant).A[0, 0] = 0.5
    with pytest.raises(AttributeError, match="Build a new one"):
        plant.R = 2 * plant.R
    with pytest.raises(AttributeError, match="Build a new one"):
        Portfolio(np.eye(2)).risk_aversion = 5.0


def test_a_subclass_keeps_its_attributes_or_is_told():
    class Room(Valve):
        def __init__(self, early):
            if early:
                self.R = 0.005
            super().__init__()
            self.R = 0.005

    class Store(LinearSystem):
        def __init__(self):
            self.A, self.state_names = [[0.9]], ["level"]
            super().__init__(self.A, 1, None, None, Q=[[2.0]], state_names=["level"])
            self.Q = [[2.0]]

    assert Store().step(np.ones(1), np.ones(1), np.ones(0)) == pytest.approx(1.9)
    assert Room(early=False).R == 0.005
    with pytest.raises(ValueError, match="set self.R"):
        Room(early=True)


@pytest.mark.parametrize("kind", [ControlEnv, ControlVectorEnv])
def test_an_environment_raises_where_the_dynamics_are_undefined(kind):
    env = kind(Drain(), 2)
    env.reset(options={"state": [-5.0]})
    with pytest.raises(ValueError, match=r"From the state \[-5.0\]"):
        env.step(np.zeros(env.action_space.shape))


def test_a_chosen_start_gets_a_state_within_its_own_bounds():
    system = stores(state_bounds=(["floor", 0], ["roof", 4]))
    floor = np.repeat([0.0, 10.0], 30)
    env = ControlEnv(system, 2, np.column_stack([LOADS, floor, floor + 2]), n_steps=5)
    assert all(10 <= env.reset(seed=seed, options={"start": 40})[0][0] <= 12 for seed in range(5))


def test_wrong_options_are_named():
    decisions = Portfolio(np.eye(2)), np.ones((3, 2))
    for env in (ControlEnv(building(), 2), DecisionEnv(*decisions), DecisionVectorEnv(*decisions)):
        with pytest.raises(ValueError, match="no option 'initial_state'"):
            env.reset(options={"initial_state": [1, 1]})
    with pytest.raises(ValueError, match="The row must be"):
        DecisionEnv(*decisions).reset(options={"row": 3})
    with pytest.raises(ValueError, match="num_envs"):
        DecisionVectorEnv(*decisions, num_envs=0)


def test_saving_a_search_says_what_to_save(tmp_path):
    X, y = make_scenarios(building(), 2, n_samples=4, n_steps=4, random_state=0)
    search = GridSearchCV(MPCPolicy(building(), 2), {"relax": [True]}, cv=2).fit(X, y)
    with pytest.raises(ValueError, match="best_estimator_"):
        save(search, tmp_path / "model")
