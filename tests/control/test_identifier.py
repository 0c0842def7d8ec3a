import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from benchmarks.logged_plants import logged_plant
from estimators import PlantIdentifier, load, save
from ltof_gym import ops
from ltof_gym.plots import plot_free_run
from ltof_gym.systems import ControlSystem, LinearSystem

A, B = np.array([[0.8, 0.15], [0.05, 0.93]]), np.array([[0.4, 0.05], [0.0, 0.02]])
STEADY_GAINS = np.linalg.solve(np.eye(2) - A, B)[0]


def logged(step, n_rows=400, noise=0.0):
    rng = np.random.default_rng(0)
    inputs = np.repeat(rng.uniform([0, -5], [6, 10], (n_rows, 2)), 5, 0)[:n_rows]
    inputs[:, 1] = np.roll(inputs[:, 1], 2)
    states = [np.array([19.0, 17.0])]
    for row in inputs[:-1]:
        states.append(step(states[-1], row))
    air = np.array(states)[:, 0] + noise * rng.normal(size=n_rows)
    times = pd.date_range("2025-01-01", periods=n_rows, freq="15min")
    return pd.DataFrame({"air": air, "heat": inputs[:, 0], "outdoor": inputs[:, 1]}, times)


LOG = logged(lambda x, inputs: A @ x + B @ inputs + [0.3, 0.0])
NOISY = logged(lambda x, inputs: A @ x + B @ inputs + [0.3, 0.0], 800, noise=0.05)


def identifier(**options):
    return PlantIdentifier(outputs=["air"], inputs=["heat"], disturbances=["outdoor"], **options)


def steady_gains(system):
    return np.linalg.solve(np.eye(system.n_states) - system.A, np.c_[system.B, system.E])[0]


@pytest.fixture(scope="module")
def found():
    return identifier().fit(LOG[:300])


def test_a_clean_log_gives_the_order_the_poles_and_the_gains(found):
    system = found.make_system(Q={"air": 1}, reference={"air": 21})
    assert found.order_ == 2 and found.report_.chosen == "order 2"
    assert system.state_names[0] == "air" and system.measured == ("air",)
    assert system.sample_time == 900
    poles = [np.sort(np.linalg.eigvals(matrix)) for matrix in (system.A, A)]
    np.testing.assert_allclose(*poles, atol=1e-3)
    np.testing.assert_allclose(steady_gains(system), STEADY_GAINS, rtol=1e-2)


def test_a_free_run_sees_only_the_warmup(found, tmp_path):
    later = LOG[300:]
    run = found.predict(later, warmup=20)
    np.testing.assert_allclose(run[20:, 0], later["air"][20:], atol=5e-3)
    blind = later.assign(air=np.where(np.arange(100) < 20, later["air"], np.nan))
    np.testing.assert_array_equal(found.predict(blind, warmup=20), run)
    save(found, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(later, 20), run)
    assert found.score(later) > 0.9999 and clone(found).order == "auto"
    np.testing.assert_array_equal(
        plot_free_run(found, later, 20)[0].lines[1].get_ydata(), run[:, 0]
    )
    plt.close("all")


def test_gaps_missing_values_and_units_change_little():
    rng, spoiled = np.random.default_rng(1), NOISY * [1e6, 1e-3, 1.0]
    spoiled = spoiled.mask(rng.random(spoiled.shape) < [0.1, 0.01, 0.01])
    system = identifier(order=2).fit(spoiled.drop(spoiled.index[300:420])).make_system()
    np.testing.assert_allclose(steady_gains(system) * [1e-9, 1e-6], STEADY_GAINS, rtol=0.05)
    assert system.measurement_noise[0] == pytest.approx(0.05e6, rel=0.25)
    gains = np.array([steady_gains(other)[0] * 1e-9 for other in system.plant_spread])
    assert 0 < gains.std() < 0.05 * STEADY_GAINS[0]


def test_two_noisy_sensors_are_predicted_to_their_noise():
    plant = logged_plant(101, 500)
    found = PlantIdentifier(["y0", "y1"], ["heat"], ["outdoor"], order=3).fit(plant.log)
    errors = (found.predict(plant.later) - found.readings(plant.later))[48:]
    assert (np.sqrt(np.mean(errors**2, 0)) < 1.15 * plant.noise).all()


def test_an_input_can_be_an_integer(found):
    system = found.make_system(integer_values={"heat": [0, 3, 6]})
    assert system.integer_names == ("heat",) and not system.n_inputs
    np.testing.assert_array_equal(system.B_delta, found.make_system().B_u)


def two_capacities(loss, wall):
    rates = np.array([[-2e-4, 2e-4], [2e-4 / wall, -(2e-4 + loss) / wall]])
    names = {"state_names": ["air", "wall"], "input_names": ["heat"]}
    return LinearSystem.from_continuous(
        *(rates, [5e-4, 0], None, [0, loss / wall]),
        **names, disturbance_names=["outdoor"], input_bounds=(0, 6), sample_time=900,
    )  # fmt: skip


class Draughty(ControlSystem):
    def __init__(self, leak, power):
        self.leak, self.power_gain = leak, power
        names = {"state_names": ["air", "wall"], "input_names": ["heat"]}
        super().__init__(**names, disturbance_names=["outdoor"], input_bounds=(0, 6))

    def dynamics(self, x, u, delta, d):
        gap, wall = x[:, 0] - d[:, 0], 0.1 * (x[:, 1] - x[:, 0])
        loss = self.leak * gap * ops.abs(gap)
        return x + ops.stack([wall + self.power_gain * u[:, 0] - loss, -0.3 * wall])


@pytest.mark.parametrize(
    ("build", "truth"),
    [(two_capacities, {"loss": 1e-4, "wall": 5.0}), (Draughty, {"leak": 3e-3, "power": 0.3})],
)
def test_the_numbers_of_the_users_own_plant_are_found(build, truth):
    plant = build(**truth)
    log = logged(lambda x, inputs: plant.step(x, inputs[:1], inputs[1:]), noise=0.02)
    initial = {
        name: value * factor for (name, value), factor in zip(truth.items(), (3, 0.4), strict=True)
    }
    found = identifier(model=build, initial=initial).fit(log)
    assert found.parameters_ == pytest.approx(truth, rel=0.03)
    assert found.make_system().measured == ("air",) and found.score(log) > 0.99


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda log: log.assign(heat=2.0), "'heat' never varies"),
        (lambda log: log.assign(outdoor=9 - 2 * log["heat"]), r"'outdoor' follows from \['heat'\]"),
        (lambda log: log.assign(heat=42 - 2 * log["air"]), r"'heat' follows from \['air'\]"),
        (lambda log: log.drop(columns="outdoor"), "no column 'outdoor'"),
        (lambda log: log.replace(log["air"].iloc[7], -9999), "-9999"),
        (lambda log: log[:30], "30 rows"),
        (lambda log: log[::-1], "goes back in time"),
    ],
)
def test_a_log_that_cannot_identify_the_plant_says_why(spoil, message):
    with pytest.raises(ValueError, match=message):
        identifier().fit(spoil(LOG))
