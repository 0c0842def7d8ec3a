import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from estimators import MPCPolicy
from ltof_gym import simulate
from ltof_gym.control.mpc import RecedingHorizon
from ltof_gym.control.simulation import scenario_costs
from ltof_gym.datasets import make_scenarios
from ltof_gym.plots import plot_closed_loop
from ltof_gym.scorers import make_suboptimality_scorer
from ltof_gym.systems import ControlSystem, LinearSystem, building

TANK = LinearSystem(0.5, 1, None, -1, Q=1, R=2, input_bounds=(0, 4), state_bounds=(0, None))


class Idle(BaseEstimator):
    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X):
        return np.zeros((len(X), 3))


@pytest.fixture(scope="module")
def scenarios():
    return make_scenarios(building(), 4, n_samples=12, n_steps=20, random_state=0)


def test_a_run_by_hand():
    run = simulate(TANK, lambda row: row[1:2], [1, 6, 2, 9], [2, 0], horizon=2)
    assert run.states[0, :, 0].tolist() == [2, 1, -1.5, -0.75]
    assert run.actions[1, :, 0].tolist() == [1, 4, 2]
    assert run.inadmissible[0].tolist() == [False, True, False]
    assert run.costs[0].tolist() == [4 + 2, 1 + 32, 2.25 + 8]
    assert run.l_mean == pytest.approx((49.25 + 46) / 6)
    assert run.max_violation == 2 and run.violation_share == pytest.approx(1 / 3)
    assert (run.priced_costs > run.costs).sum() == 2 and run.statuses is None


@pytest.mark.parametrize("forecasts", [[3, 2, 0], [[[3], [7]], [[2], [7]]]])
def test_forecasts_are_seen_and_disturbances_are_felt(forecasts):
    run = simulate(TANK, lambda row: row[1], [1, 1, 1], 0, forecasts=forecasts, horizon=2)
    assert run.states[0, :, 0].tolist() == [0, 2, 2]


def test_a_different_plant_may_be_plain_numpy():
    class Measured(ControlSystem):
        def dynamics(self, x, u, delta, d):
            return np.interp(x + u - d, [0, 10], [0, 5])

    plant = Measured(n_states=1, n_inputs=1, n_disturbances=1)
    run = simulate(TANK, lambda row: 3, [1, 1], 2, plant=plant, horizon=1)
    assert run.states[0, :, 0].tolist() == [2, 2, 2]


def test_every_kind_of_controller_gives_the_same_run(scenarios):
    system, X = building(), scenarios[0]
    loads, mpc = scenarios[1][0].reshape(-1, 2), MPCPolicy(system, 4)
    pipeline = make_pipeline(FunctionTransformer(), mpc).fit(X)
    expected = simulate(system, mpc, loads, X[:3, :2])
    assert expected.statuses.shape == (3, 17) and expected.unsolved_share == 0
    for policy in (pipeline, mpc.compile()):
        run = simulate(system, policy, loads, X[:3, :2])
        np.testing.assert_allclose(run.states, expected.states, atol=1e-7)
    with parallel_config(backend="threading"):
        run = simulate(system, mpc, loads, X[:3, :2], n_jobs=2)
    np.testing.assert_array_equal(run.states, expected.states)
    costs = scenario_costs(system, mpc, X[:1], scenarios[1][:1])
    assert costs[0] == pytest.approx(expected.costs[0].mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": None}, "Pass horizon"),
        ({"n_steps": 9}, "too short"),
        ({"policy": lambda row: np.nan}, "at step 0 the policy gave"),
        ({"policy": lambda row: [1, 2]}, "at step 0 the policy gave"),
        ({"initial_states": [[1, 2]]}, "initial_states must have 1 columns"),
        ({"plant": building()}, "n_states=2"),
        ({"plant": LinearSystem(1e200, 1, None, 1)}, "diverged"),
        ({"policy": MPCPolicy(TANK, 2)}, "not fitted"),
    ],
)
def test_misuse_is_named(options, message):
    defaults = {"policy": lambda row: 0, "initial_states": 1, "horizon": 2}
    with pytest.raises(ValueError, match=message):
        simulate(TANK, disturbances=np.ones(5), **defaults | options)


@pytest.mark.parametrize("with_y", [True, False])
def test_scorer_is_zero_for_exact_mpc_and_solves_each_reference_once(
    scenarios, with_y, monkeypatch
):
    system, X, y = building(), scenarios[0], scenarios[1] if with_y else None
    scorer = make_suboptimality_scorer(system)
    mpc, idle = MPCPolicy(system, 4).fit(X), Idle().fit(X)
    assert scorer(mpc, X, y) == 0
    reference, costs = (scenario_costs(system, policy, X, y) for policy in (mpc, idle))
    monkeypatch.setattr(RecedingHorizon, "act", None)
    assert scorer(idle, X, y) == pytest.approx(1 - costs.sum() / reference.sum())
    assert scorer(idle, X, y, sample_weight=np.full(12, 3)) == pytest.approx(scorer(idle, X, y))


def test_scorer_in_a_grid_search(scenarios):
    scorer = make_suboptimality_scorer(building(), max_scenarios=2)
    search = GridSearchCV(MPCPolicy(building(), 4), {"relax": [True, False]}, scoring=scorer, cv=2)
    assert search.fit(*scenarios).cv_results_["mean_test_score"][1] == 0
    best = scorer(search.best_estimator_, *scenarios)
    assert scorer(search, *scenarios) == pytest.approx(best, abs=1e-9)


def test_plot_lays_runs_over_each_other():
    run = simulate(building(), lambda row: [1, 1, 1], np.ones((30, 2)), [4, 2], horizon=1)
    axes = plot_closed_loop(run, label="first")
    plot_closed_loop(run, axes=axes, label="second")
    assert [axis.get_ylabel() for axis in axes] == ["x1", "x2", "u1", "u2", "delta1", "d1", "d2"]
    np.testing.assert_array_equal(axes[1].lines[0].get_ydata(), run.states[0, :, 1])
    legend = [text.get_text() for text in axes[0].get_legend().get_texts()]
    assert legend == ["first", "reference", "bound", "second"]
    plt.close(axes[0].figure)


def two_rooms(**options):
    return LinearSystem(0.5 * np.eye(2), [1, 1], None, [0, 1], Q=1, **options)


class Recorder:
    """Has the methods of a `Controller`."""

    horizon = 2

    def __init__(self):
        self.runs = []

    def reset(self):
        self.runs.append([])

    def step(self, measurements, preview):
        assert preview.shape == (2, 1)
        self.runs[-1].append(measurements)
        return [0.0]


def test_a_controller_sees_only_noisy_readings():
    system, controller = two_rooms(measured=["x2"]), Recorder()
    run = simulate(system, controller, np.ones(400), np.eye(2), noise=0.1, random_state=0)
    np.testing.assert_array_equal(controller.runs, run.measurements)
    errors = run.measurements[..., 0] - run.states[:, :-1, 1]
    assert errors.std() == pytest.approx(0.1, rel=0.1) and (errors[0] != errors[1]).all()
    with pytest.raises(ValueError, match=r"Controller\(policy\)"):
        simulate(system, lambda _: 0.0, np.ones(4), noise=0.1, horizon=1)


def test_a_policy_acts_on_the_noisy_state():
    options = {"noise": {"x1": 0.1}, "horizon": 1, "random_state": 0}
    run = simulate(two_rooms(), lambda seen: seen[0] + seen[1], np.ones(9), [0, 0], **options)
    np.testing.assert_allclose(run.actions[..., 0], run.measurements.sum(-1))
    assert run.noise[..., 0].all() and not run.noise[..., 1].any()


def test_a_reordered_plant_is_refused_behind_any_wrapper():
    mpc = MPCPolicy(two_rooms(state_names=["hall", "den"]), 2).fit(np.ones((1, 4)))
    for policy in (mpc, make_pipeline(mpc), mpc.compile()):
        with pytest.raises(ValueError, match="one order"):
            simulate(two_rooms(state_names=["Den", "Hall"]), policy, np.ones(4))


def test_a_pipeline_gets_the_columns_of_its_training_table():
    system = two_rooms()
    table = pd.DataFrame(np.ones((2, 4)), columns=system.layout(2).names).iloc[:, [2, 0, 3, 1]]
    pipeline = make_pipeline(FunctionTransformer(), MPCPolicy(system, 2)).fit(table)
    runs = (simulate(system, p, [1, 2, 3], [4, 5]) for p in (pipeline, MPCPolicy(system, 2).fit()))
    np.testing.assert_allclose(*(run.actions for run in runs), atol=1e-6)
