import itertools

import numpy as np
import pytest
import skorch
import torch
from scipy.linalg import solve_discrete_are

from benchmarks import hybrid_plants
from estimators import DPCPolicy
from estimators.control import policy as policy_module
from estimators.control.network.kinks import Kinks
from estimators.control.network.regulator import _riccati
from estimators.control.training.replay import in_torch
from estimators.control.training.rollout import ClosedLoop
from estimators.control.training.scenarios import Scenarios
from estimators.control.training.start import untrained_policy
from estimators.control.training.task import PolicyTask
from estimators.training.loop import History, seeded
from ltof_gym import simulate
from ltof_gym.datasets import make_scenarios
from ltof_gym.systems import LinearSystem


def scenarios_of(system, horizon, **options):
    X, y = make_scenarios(system, horizon, random_state=0, **options)
    task = PolicyTask(system, horizon, X, y, np.random.default_rng(0), History())
    return task, Scenarios(task, 32)


def room(gain=1.0, **options):
    settings = {"input_bounds": (0, 2), "state_bounds": (20, None), "violation_price": 20}
    return LinearSystem(
        0.95, gain, None, 0.05, linear_cost=1, signal_ranges={"d1": (0, 10)}, **settings | options
    )


@pytest.fixture(scope="module")
def chillers():
    load = hybrid_plants.chiller_loads(2, 1, np.random.default_rng(0))
    signals = hybrid_plants.chiller_signals(load)
    with seeded(0):
        task, scenarios = scenarios_of(hybrid_plants.Chillers(2), 4, disturbances=signals)
        return task, scenarios, untrained_policy(task, scenarios, scenarios.scaling(), None)


def test_doubling_solves_the_riccati_equation():
    rng = np.random.default_rng(0)
    dynamics, root = 0.6 * rng.normal(size=(5, 7)), rng.normal(size=(9, 7))
    cost = root.T @ root
    blocks = dynamics[:, :5], dynamics[:, 5:], cost[:5, :5], cost[5:, 5:]
    expected = solve_discrete_are(*blocks, s=cost[:5, 5:])
    np.testing.assert_allclose(_riccati(dynamics, cost), expected, rtol=1e-7)


def test_an_economic_plant_does_not_begin_saturated(chillers):
    task, _, parts = chillers
    flows = parts["policy"](torch.tensor(task.X)).detach()[:, :2]
    assert ((flows > 6) & (flows < 20)).float().mean() > 0.9


def test_the_compiled_step_has_the_cost_and_gradient_of_torch(chillers):
    _, scenarios, parts = chillers
    loop, rows, found = ClosedLoop(parts["policy"], scenarios, True), torch.arange(0, 200, 5), []
    for apply in (loop.step.apply, in_torch(loop.step._formula)):
        loop.step.apply = apply
        cost = loop.run(loop.starts[rows], scenarios.stretch(rows, 0, 3))[1][..., 0].sum()
        found.append([cost.detach(), *torch.autograd.grad(cost, parts["policy"].last.weight)])
    for ours, expected in zip(*found, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("n_steps", "n_blocks"), [(1000, 1), (4200, 2)])
def test_no_training_row_runs_into_the_held_out_signals(n_steps, n_blocks):
    _, scenarios = scenarios_of(room(), 3, disturbances=np.linspace(0, 10, n_steps)[:, None])
    training, held_out = scenarios.training_rows, scenarios.validation_rows
    assert len(training) > 0.6 * n_steps and (held_out.diff() > 1).sum() == n_blocks - 1
    assert not np.isin(scenarios.signals(held_out), scenarios.signals(training)).any()


def test_kinks_draw_a_battery_toward_cancelling_the_load_and_leave_far_actions():
    kinks = Kinks(hybrid_plants.Home(), np.array([3.0]))
    battery = np.linspace(-3, 3, 601)
    x, signals = np.tile([3.0, 21], (601, 1)), np.tile([1.0, 5, 0.3, 0.05], (601, 1))
    moved = kinks(x, np.column_stack([battery, np.ones(601)]), signals)[:, 0]
    assert (np.diff(moved) > 0).all()
    np.testing.assert_allclose(moved[[90, 110, 500]], [-2.01, -1.99, 2.0])


def test_a_heater_with_dwell_times_beats_a_thermostat():
    job = hybrid_plants.heater()
    X, y = make_scenarios(job.system, job.horizon, n_samples=1500, random_state=0)
    policy = DPCPolicy(job.system, job.horizon, epochs=3, batch_size=128, random_state=0).fit(X, y)
    thermostat = job.run(lambda seen: [float(seen[0] < 20.8)])
    assert job.run(policy).l_mean < thermostat.l_mean
    assert policy.report_.compiled and policy.report_.chosen == "trained"


def test_many_integer_inputs_choose_in_groups_and_keep_their_dwell_times():
    system = LinearSystem(
        0.9, 1.0, np.linspace(0.1, 0.7, 7)[None], -1, Q=1, linear_cost=0.1, input_bounds=(0, 1),
        integer_values=[[0, 1]] * 7, min_on=3, signal_ranges={"d1": (0, 2)},
    )  # fmt: skip
    X, y = make_scenarios(system, 2, n_samples=40, n_steps=40, random_state=0)
    policy = DPCPolicy(system, 2, epochs=1, batch_size=16, random_state=0).fit(X, y)
    actions, (lower, upper) = policy.predict(X), system.actions.bounds(X[:, 3:])
    assert policy.networks_["policy"].head.ends == [16, 24]
    assert ((lower <= actions) & (actions <= upper)).all() and np.isin(actions[:, 1:], [0, 1]).all()


def test_a_spread_of_plants_buys_a_margin():
    X, y = make_scenarios(room(), 2, n_samples=300, random_state=0)
    outdoor, shares = room().sample_signals(300, np.random.default_rng(1)), []
    for doubt in ({}, {"plants": [room(0.8), room(), room(1.2)], "noise": 0.01}):
        policy = DPCPolicy(room(), 2, epochs=3, batch_size=48, random_state=0, **doubt).fit(X, y)
        shares.append(simulate(room(), policy, outdoor, [20.5], plant=room(0.8)).violation_share)
    assert shares[0] > 0.5 and shares[1] < 0.05


def test_a_policy_that_is_clearly_worse_than_mpc_warns_with_both_figures(monkeypatch):
    monkeypatch.setattr(policy_module, "CHECK_SHARES", (1e3, 1.0))
    system = room(state_bounds=(20, 40))
    X, y = make_scenarios(system, 4, n_samples=30, random_state=0)
    idle = DPCPolicy(system, 4, epochs=1, learning_rate=1e-9, random_state=0)
    with pytest.warns(RuntimeWarning, match="held-out steps, where MPC costs"):
        report = idle.fit(X, y).report_
    assert report.stretch_cost > 1.1 * report.stretch_mpc_cost and report.stretch_steps == 120


def test_callbacks_see_each_epoch_and_bad_settings_are_named():
    X, y = make_scenarios(room(), 2, n_samples=20, random_state=0)
    stop = skorch.callbacks.EarlyStopping(patience=2, threshold=1e9, threshold_mode="abs")
    policy = DPCPolicy(room(), 2, epochs=5, callbacks=[stop], random_state=0).fit(X, y)
    assert len(policy.history_.epochs) < 5
    other = LinearSystem(np.eye(2), [1.0, 1.0], None, None)
    for settings, message in [
        ({"plants": [other]}, r"plants\[0\]"),
        ({"noise": {"attic": 1}}, "attic"),
        ({"max_seconds": 0}, "max_seconds"),
    ]:
        with pytest.raises(ValueError, match=message):
            DPCPolicy(room(), 2, **settings).fit(X, y)
    y[3, 7] = -9999
    with pytest.raises(ValueError, match="-9999.*real_values"):
        policy.fit(X, y)


@pytest.mark.parametrize("cost", [{"Q": 1, "R": 0.1, "reference": 5}, {"linear_cost": 1}])
def test_slack_bounds_change_no_scale_price_or_sampled_state(cost):
    signals, found = np.random.default_rng(0).uniform(0, 2, (200, 1)), []
    for inputs, states in itertools.product([None, (-9999, 9999)], repeat=2):
        system = LinearSystem(0.9, 1, None, -1, input_bounds=inputs, state_bounds=states, **cost)
        scales, drawn = system.scales.given(signals), np.random.default_rng(0)
        sampled = system.sample_states(signals, drawn)[:5, 0]
        found.append([*scales.state, *scales.action, *system.violation_prices(signals), *sampled])
    np.testing.assert_allclose(found[1:], [found[0]] * 3, rtol=1e-3, atol=1e-3)


def test_a_running_peak_is_sampled_at_values_that_it_can_have():
    signals = np.random.default_rng(0).uniform([-2, 0, 0.2, 0.05], [4, 10, 0.5, 0.05], (500, 4))
    assert hybrid_plants.Home(7.0).sample_states(signals, np.random.default_rng(0))[:, 2].min() > 0


def test_forecast_errors_buy_a_margin_that_the_safety_step_leaves_alone():
    rng = np.random.default_rng(0)
    outdoor = room().sample_signals(700, rng)
    told = outdoor + rng.normal(size=outdoor.shape)
    X, y = make_scenarios(
        room(), 2, disturbances=outdoor[:500], forecasts=told[:500], random_state=0
    )
    policy = DPCPolicy(room(), 2, epochs=3, batch_size=48, random_state=0).fit(X, y)
    run = simulate(room(), policy, outdoor[500:], [20.2], forecasts=told[500:])
    assert run.violation_share < 0.15
