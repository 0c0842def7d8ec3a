import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.random_plants import random_plant, rescaled
from ltof_gym.datasets import make_scenarios
from ltof_gym.systems import LinearSystem, building


@pytest.fixture
def log():
    times = pd.date_range("2024-01-01", periods=60, freq="5min", name="time")
    return pd.DataFrame({"d1": np.arange(60) + 0.25, "d2": -np.arange(60.0)}, index=times)


def test_rows_follow_the_series_in_time_order(log):
    X, y = make_scenarios(building(), 3, disturbances=log, n_steps=10, random_state=0)
    assert X.shape == (51, 8)
    np.testing.assert_array_equal(y[7], log.to_numpy()[7:17].ravel())
    np.testing.assert_array_equal(X[:, 2:], y[:, :6])
    futures = building().layout(3).futures(X, None, n_previews=3)
    np.testing.assert_array_equal(futures[7], log.to_numpy()[7:16])
    forms = [
        log[["d2", "d1"]].assign(note="x"),
        log.reset_index(),
        log.to_numpy(),
        log.astype(object),
    ]
    for form in (*forms, log.rename(columns=str.upper), log.to_dict("list")):
        same = make_scenarios(building(), 3, disturbances=form, n_steps=10, random_state=0)
        np.testing.assert_array_equal(same[0], X)


def test_synthetic_loads_keep_the_papers_distributions():
    d1, d2 = building().sample_signals(200_000, np.random.default_rng(0)).T
    assert d1.mean() == pytest.approx(7 * 0.3, rel=0.1) and 0 <= d1.min() < d1.max() <= 7
    assert d2[d2 > 0].min() >= 1 and d2.max() <= 16
    edges = np.flatnonzero(np.diff(np.pad(d2 > 0, 1)))
    independent = building(persistence=0).sample_signals(20_000, np.random.default_rng(0))[:, 0]
    assert stats.kstest(independent / 7, stats.beta(0.6, 1.4).cdf).pvalue > 0.01
    assert np.corrcoef(independent[1:], independent[:-1])[0, 1] < 0.03
    assert np.corrcoef(d1[1:], d1[:-1])[0, 1] > 0.6
    assert set((edges[1::2] - edges[::2])[1:-1]) == {2, 3, 4, 5}


def test_forecasts_go_in_x_and_the_truth_in_y(log):
    X, y = make_scenarios(building(), 3, disturbances=log, forecasts=log + 1)
    np.testing.assert_array_equal(X[:, 2:], y[:, :6] + 1)
    X, y = make_scenarios(building(), 5, forecast_error={"d1": 0.5}, random_state=0)
    errors = (X[:, 2:] - y[:, :10]).reshape(-1, 5, 2)
    assert not errors[:, 0].any() and not errors[..., 1].any()
    assert errors[:, -1, 0].std() == pytest.approx(0.5 * y[:, 0].std(), rel=0.1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda log: log.drop(log.index[9]), r"a gap: row 9 \(2024-01-01 00:50"),
        (lambda log: log.drop(log.index[9]).reset_index().astype({"time": str}), "'time'.*row 9"),
        (lambda log: log.iloc[[0, 1, 2, 2, 3, 4]], "repeats a timestamp at row 3"),
        (lambda log: log[::-1], "goes back in time at row 1"),
        (lambda log: log[::2], "wrong sampling interval: row 1.*600 s"),
        (lambda log: log.astype(object).mask(log == -4, "off"), "'d2'.*not numeric: row 4.*'off'"),
        (lambda log: log.replace(2.25, np.nan), r"\(NaN\) in column 'd1', row 2"),
        (lambda log: log.replace(2.25, np.inf), "infinite value in column 'd1', row 2"),
        (lambda log: log[:3], "too short.*3 rows, and at least 4"),
        (lambda log: log.rename(columns={"d2": "water"}), "no column 'd2'"),
        (lambda log: log[["d1", "d2", "d2"]], "more than one column 'd2'"),
        (lambda log: log.to_numpy().T, r"shape \(2, 60\)"),
    ],
)
def test_faults_in_a_log_are_named(log, spoil, message):
    with pytest.raises(ValueError, match=message):
        make_scenarios(building(), 3, disturbances=spoil(log))


def test_requests_that_cannot_be_met():
    with pytest.raises(ValueError, match=r"\['d1'\].*signal_ranges"):
        make_scenarios(LinearSystem(0.9, 1, None, 1, Q=1))
    with pytest.raises(ValueError, match="Lower n_samples"):
        make_scenarios(building(), n_samples=10**8)
    with pytest.raises(ValueError, match="horizon must be an integer"):
        make_scenarios(building(), horizon=0)


@pytest.mark.parametrize("seed", range(4))
def test_initial_states_are_in_bounds_and_follow_the_units(seed):
    plant = random_plant(seed)
    scaled = []
    for p in (plant, rescaled(plant, 0)):
        X, _ = make_scenarios(p.system, 2, disturbances=p.train, n_samples=50, random_state=0)
        x = X[:, : p.system.n_states]
        assert not p.system.violation(x, p.train[:50]).any()
        scaled.append(x / p.system.reference.fixed)
    np.testing.assert_allclose(*scaled, rtol=1e-3, atol=1e-3)


def test_initial_states_of_an_unstable_plant_can_be_held():
    system = LinearSystem(1.5, 1, None, None, Q=1, state_bounds=(-50, 50), input_bounds=(-1, 1))
    X, _ = make_scenarios(system, random_state=0)
    assert 0.5 < np.abs(X).max() < 2  # Past 2, no input can bring the state back.
