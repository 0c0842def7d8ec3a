import numpy as np
import pytest

from benchmarks.random_plants import random_plant, rescaled
from estimators import DPCPolicy, ImitationPolicy, MPCPolicy
from estimators.rounding import Rounding, RoundingLayer, straight_through
from examples.heat_pump import HeatPump
from ltof_gym import simulate
from ltof_gym.datasets import make_scenarios
from ltof_gym.systems import LinearSystem, building


class FloorLayer(RoundingLayer):
    def forward(self, relaxed, features):
        return straight_through(relaxed.detach().floor(), relaxed)


class Floor(Rounding):
    def build(self, levels, n_features):
        return FloorLayer(levels)


def equipment(**limits):
    return LinearSystem(
        0.9, [0.3, 0.2], [0.4, 0.2], -1.0, Q=1, R=0.1, rho=0.1, reference=2, state_bounds=(0, 4),
        input_bounds=(0, 1), input_constraints=([1, 1], 1.5), integer_values=[[0, 1, 5], [0, 1]],
        signal_ranges={"d1": (0, 2)}, **limits,
    )  # fmt: skip


CASES = {
    "building": (building(), {}),
    "sigmoid": (building(), {"rounding": "sigmoid"}),
    "threshold": (building(), {"rounding": "threshold"}),
    "own layer": (building(), {"rounding": Floor()}),
    "gumbel, dwell": (equipment(min_on=3, min_off=2), {"rounding": "gumbel"}),
    "ramps": (equipment(ramp_limits={"u1": 0.2, "delta1": 4}), {}),
    "paper, dwell": (equipment(min_on=3), {"recipe": "paper", "rounding": "gumbel"}),
    "nonlinear": (HeatPump(), {}),
}


@pytest.mark.parametrize("name", CASES)
def test_every_action_is_admissible_and_independent_of_its_batch(name):
    system, settings = CASES[name]
    X, y = make_scenarios(system, 3, n_samples=20, n_steps=40, random_state=0)
    policy = DPCPolicy(system, 3, epochs=1, batch_size=64, random_state=0, **settings).fit(X, y)
    rng = np.random.default_rng(0)
    sizes = 10.0 ** rng.choice([0, 1, 3, 20, 300], (80, 1))
    rows = np.vstack([X, sizes * rng.normal(size=(80, X.shape[1]))])
    actions, memory = policy.predict(rows), system.layout(3).split(rows)[2]

    (lower, upper), inputs = system.actions.bounds(memory), system.actions.inputs
    assert ((lower <= actions) & (actions <= upper)).all()
    assert (actions[:, : system.n_inputs] @ inputs.G.T <= inputs.h + 1e-12).all()
    for column, levels in zip(actions[:, system.n_inputs :].T, system.integer_values, strict=True):
        assert np.isin(column, levels).all()
    np.testing.assert_array_equal(policy.predict(rows[::-7]), actions[::-7])


def closed_loop(plant, policy):
    X, y = make_scenarios(plant.system, 15, disturbances=plant.train, n_samples=60, random_state=0)
    return simulate(plant.system, policy.fit(X, y), plant.test, plant.initial_states)


def test_an_unstable_plant_soon_comes_close_to_mpc_in_any_units():
    plant = random_plant(1, n_states=4, n_integers=3, n_inputs=2, unstable=True)
    ours, again = (
        closed_loop(case, DPCPolicy(case.system, 15, epochs=1, random_state=0))
        for case in (plant, rescaled(plant, 0))
    )
    assert ours.l_mean < 1.03 * closed_loop(plant, MPCPolicy(plant.system, 15, relax=True)).l_mean
    assert again.l_mean == pytest.approx(ours.l_mean, rel=0.01)
    assert ours.violation_share == 0


def test_training_improves_on_the_regulator_and_on_short_sighted_mpc_under_forecast_errors():
    system = building()
    X, y = make_scenarios(system, 8, n_samples=700, forecast_error=0.3, random_state=0)
    test = make_scenarios(system, 8, n_samples=30, n_steps=150, random_state=1)
    trained = DPCPolicy(system, 8, epochs=1, random_state=0).fit(X, y).score(*test)
    idle = DPCPolicy(system, 8, epochs=1, learning_rate=1e-12, batch_size=8, rollout_steps=1)
    assert trained > idle.set_params(random_state=0).fit(X, y).score(*test)
    assert trained > MPCPolicy(system, 8, relax=True).fit().score(*test)


def test_imitation_comes_close_to_its_expert():
    system = building()
    X, y = make_scenarios(system, 4, n_samples=500, random_state=0)
    policy = ImitationPolicy(system, 4, epochs=25, batch_size=64, random_state=0).fit(
        X[:400], y[:400]
    )
    labels = MPCPolicy(system, 4).fit().solve(X[400:]).x
    errors = np.abs(policy.predict(X[400:]) - labels)
    assert policy.n_labels_ == 400
    assert np.median(errors[:, :2]) < 0.05 and (errors[:, 2] == 0).mean() > 0.85


def test_imitation_keeps_to_its_labelling_budget():
    X, y = make_scenarios(building(), 25, n_samples=3000, n_steps=25, random_state=0)
    with pytest.warns(RuntimeWarning, match="of 3000 rows were solved"):
        policy = ImitationPolicy(building(), 25, label_seconds=0.3, epochs=1).fit(X, y)
    assert 0 < policy.n_labels_ < 3000
