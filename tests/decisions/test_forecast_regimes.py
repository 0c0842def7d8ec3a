"""Forecasts where the data changes its ways: dead sensors, late openings, and uneven errors."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import ndtri

from estimators import LtOFRegressor, export_onnx, load, save
from estimators.task.forecast.frozen import frozen_runs
from estimators.task.forecast.shapes import pooled_shocks
from estimators.task.parameter_model import distribution
from estimators.task.task import Task
from estimators.training.loop import seeded
from ltof_gym.problems import Portfolio, from_cvxpy
from tests.decisions.test_forecasts import error, forecaster, newsvendor


def test_only_columns_that_used_to_change_count_as_frozen():
    rng, day = np.random.default_rng(0), np.arange(200)
    live = rng.normal(size=200)
    columns = [live, live[day.clip(max=149)], live[day.clip(max=190)], day // 100, 0 * day]
    assert frozen_runs(np.column_stack(columns)).tolist() == [0, 50, 0, 0, 0]


@pytest.mark.parametrize("is_dead", [True, False])
def test_a_constant_feature_is_left_out_only_if_its_value_is_untrue(is_dead):
    rng = np.random.default_rng(0)
    heat, other = rng.normal(size=(2, 700))
    recorded = np.where(np.arange(700) < 420, heat, 2.0)
    y = (heat if is_dead else recorded) + other + 0.1 * rng.normal(size=700)
    X, y = pd.DataFrame({"heat": recorded, "other": other}), y[:, None]
    model = forecaster(X[:500], y[:500])
    assert model.report_.get("frozen_features") == ("heat" if is_dead else None)
    assert error(model, X[500:], (other[500:] + (0 if is_dead else 2))[:, None]) < 0.2


def test_a_shop_that_opens_late_does_not_inflate_the_forecasts():
    rng = np.random.default_rng(0)
    sizes = np.array([5.0, 30.0, 200.0, 100.0]) * np.ones((560, 1))
    sizes[:350, 3] = 0
    sales = sizes * rng.lognormal(0, 0.3, sizes.shape)
    recent = pd.DataFrame(sales).shift(1).rolling(7, min_periods=1).mean().fillna(0).to_numpy()
    X = recent[..., None]
    model = forecaster(X[:420], sales[:420])
    np.testing.assert_allclose(model.predict_parameters(X[420:]).mean(0), sales[420:].mean(0), 0.25)


@pytest.fixture(scope="module")
def contest():
    """Each row's best item is the one that stands out, and a common shock hides that."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 12, 1)) + 3 * rng.normal(size=(400, 1, 1))
    truth = 2.0 * (X - X.mean(1, keepdims=True) > 0.8)[..., 0]
    y = truth + 2 * rng.normal(size=(400, 1)) + 0.3 * rng.normal(size=truth.shape)
    model = LtOFRegressor(Portfolio(np.eye(12)), epochs=30, random_state=0)
    return model.fit(X[:300], y[:300]), X[300:], truth[300:]


def test_items_are_compared_within_their_row_under_a_common_shock(contest):
    model, X, truth = contest
    errors = model.predict_parameters(X) - truth
    assert (errors - errors.mean(1, keepdims=True)).std() < 0.35 * truth.std()


def test_an_hour_learns_from_the_hour_before():
    rng = np.random.default_rng(0)
    heat = rng.normal(size=(60, 24))
    load = heat + 0.5 * np.hstack([heat[:, :1], heat[:, :-1]])
    model = forecaster(heat[:40, :, None], load[:40] + 0.1 * rng.normal(size=(40, 24)))
    assert error(model, heat[40:, :, None], load[40:]) < 0.05


def test_a_model_of_contrasts_compiles_exports_and_is_saved(contest, tmp_path):
    model, X, _ = contest
    assert model.report_.compiled
    save(model, tmp_path / "model.ltof")
    np.testing.assert_array_equal(load(tmp_path / "model.ltof").predict(X), model.predict(X))
    runtime = pytest.importorskip("onnxruntime")
    export_onnx(model, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    (x,) = session.run(None, {"X": X.reshape(len(X), -1)})
    np.testing.assert_allclose(x, model.predict(X), atol=1e-6)


def test_orders_follow_errors_whose_skew_turns_with_the_forecast():
    rng = np.random.default_rng(0)
    high = rng.integers(2, size=(2000, 1))
    y = 10 + 10 * high + (1 - 2 * high) * (rng.exponential(size=high.shape) - 1)
    model = LtOFRegressor(newsvendor(1), epochs=30, random_state=0).fit(high, y)
    quantiles = [9 - np.log(0.1), 21 + np.log(0.9)]
    np.testing.assert_allclose(model.predict([[0], [1]])[:, 0], quantiles, atol=0.25)


def test_pooling_keeps_each_columns_ranks_and_fades_with_more_rows():
    rng = np.random.default_rng(0)
    shocks = np.column_stack([rng.normal(size=400), rng.exponential(size=400) - 1])
    few, many = pooled_shocks(shocks, 50), pooled_shocks(shocks, 50_000)
    np.testing.assert_array_equal(few.argsort(0), shocks.argsort(0))
    assert np.ptp(np.sort(few, 0), axis=1).max() < 0.1 * np.ptp(np.sort(shocks, 0), axis=1).max()
    np.testing.assert_allclose(many, shocks, atol=0.03)


def test_a_spread_stays_within_what_held_out_rows_had():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (600, 1))
    y = (0.2 + X) * rng.normal(size=X.shape)
    with seeded(0) as generator:
        fitted = distribution(Task(Portfolio(np.eye(1)), X, y, False, generator, epochs=5))
    spread = fitted.scenarios.spread
    spread.novelty = None
    far = torch.tensor([[100.0]], dtype=torch.float64)
    assert spread(far, 0 * far).item() <= fitted.held_out.max() * (1 + 1e-9)


@pytest.mark.parametrize("sizes", [np.ones(6), np.logspace(0, 2, 6)])
def test_an_items_attribute_that_never_changed_may_change_later(sizes):
    rng = np.random.default_rng(0)
    prices = np.tile([0.1, 0.7, 1.3, 2.3, 0.9, 1.9], (300, 1))
    X = np.dstack([rng.normal(size=prices.shape), prices])
    model = forecaster(X, sizes * (10 + X[..., 0] - prices + rng.normal(size=prices.shape)))
    moved = model.predict_parameters(X + np.array([0, 0.01])) - model.predict_parameters(X)
    assert np.abs(moved / sizes).max() < 0.2


def test_real_outcomes_correct_what_the_distribution_misses():
    order, demand = cp.Variable(nonneg=True), cp.Parameter(2)
    cost = 9 * cp.pos(cp.sum(demand) - order) + cp.pos(order - cp.sum(demand))
    rng = np.random.default_rng(0)
    X, shock = rng.choice([-1.0, 1.0], (3000, 1)), rng.normal(size=(3000, 1))
    # Only the correlation depends on X, and the distribution has one for all rows.
    y = 10 + np.hstack([shock, X * shock])
    model = LtOFRegressor(from_cvxpy(cp.Problem(cp.Minimize(cost)), [demand]), random_state=0)
    orders = model.fit(X, y).predict([[-1.0], [1.0]])[:, 0]
    np.testing.assert_allclose(orders, [20, 20 + 2 * ndtri(0.9)], atol=0.3)
