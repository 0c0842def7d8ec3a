"""The forecaster, against data whose conditional distribution is known."""

import cvxpy as cp
import numpy as np
import pytest
import torch
from scipy.special import ndtri
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from estimators import LtOFRegressor, TwoStageRegressor, compare, export_onnx, load, save
from estimators.task.folds import make_folds
from estimators.task.forecast.design import DesignMatrix
from estimators.task.forecast.ridge import PENALTIES, Moments, Path
from estimators.task.forecast.transforms import PowerTransform
from estimators.task.parameter_model import distribution, estimates, fit_parameter_model
from estimators.task.task import Task
from estimators.training.loop import seeded
from ltof_gym.problems import Portfolio, from_cvxpy


def newsvendor(count):
    """The best order is the 90% quantile."""
    order, demand = cp.Variable(count, nonneg=True), cp.Parameter(count)
    cost = cp.sum(9 * cp.pos(demand - order) + cp.pos(order - demand))
    return from_cvxpy(cp.Problem(cp.Minimize(cost)), parameters=[demand])


def forecaster(X, y, weights=None, **settings):
    problem = Portfolio(np.eye(y.shape[1]))
    return TwoStageRegressor(problem, random_state=0, **settings).fit(X, y, weights)


def error(model, X, truth):
    return np.sqrt(np.mean((model.predict_parameters(X) - truth) ** 2))


def test_default_folds_are_blocks_with_a_gap_on_either_side():
    folds = make_folds(None, np.zeros((500, 1)), np.zeros((500, 1)))
    assert np.array_equal(np.concatenate([held for _, held in folds]), np.arange(500))
    assert np.array_equal(folds[1][0], np.r_[:95, 205:500])


def test_the_ridge_path_equals_scikit_learns_fits_and_their_errors():
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(60, 4)), rng.normal(size=(60, 3)), rng.uniform(1, 2, 60)
    design, fitted, judged = DesignMatrix(X, y, weights, []), np.arange(40), np.arange(40, 60)
    moments = Moments.of(design, fitted)
    path = Path(moments, np.ones(4))
    peer = Ridge(PENALTIES[22] * weights[:40].sum()).fit(X[:40], y[:40], weights[:40])
    np.testing.assert_allclose(path.coefficients(PENALTIES[22]), peer.coef_.T)
    loss = np.average(((peer.predict(X[40:]) - y[40:]) ** 2).sum(1), weights=weights[40:])
    assert path.losses(Moments.of(design, judged, moments))[22] == pytest.approx(loss)


@pytest.mark.parametrize("power", [1.0, 0.5, 0.0])
def test_a_transform_is_inverted_and_has_the_slope_of_its_inverse(power):
    y = torch.linspace(-30, 200, 40, dtype=torch.float64)[:, None]
    transform = PowerTransform(y.numpy(), power)
    z = transform(y)
    np.testing.assert_allclose(transform.inverse(z), y)
    slope = (transform.inverse(z + 1e-6) - transform.inverse(z - 1e-6)) / 2e-6
    np.testing.assert_allclose(transform.slope(y), slope, rtol=1e-4)
    assert transform.inverse(1e6 * z).isfinite().all()


def test_steps_take_trees_and_a_linear_truth_takes_nothing_but_ridge():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (900, 3))
    steps = np.sign(np.sin(9 * X[:, :1])) + (X[:, 1:2] > 0.3) * (X[:, 2:] < 0)
    model = forecaster(X[:700], steps[:700] + 0.1 * rng.normal(size=(700, 1)))
    assert "trees" in model.report_.forecaster and error(model, X[700:], steps[700:]) < 0.25
    assert model.report_.validation["forecaster"] < 0.4 * model.report_.validation["linear"]
    linear = X @ rng.normal(size=(3, 2))
    model = forecaster(X[:700], linear[:700] + 0.3 * rng.normal(size=(700, 2)))
    assert model.report_.forecaster == "ridge" and error(model, X[700:], linear[700:]) < 0.05


def test_spikes_stay_in_the_mean_of_the_rows_that_have_them():
    rng = np.random.default_rng(0)
    scarce = (rng.random((2000, 1)) < 0.3).astype(float)
    prices = rng.lognormal(3.8, 0.1, scarce.shape) + 3000 * scarce * (rng.random((2000, 1)) < 0.05)
    model = forecaster(scarce, prices)
    expected = [prices[scarce == value].mean() for value in (0, 1)]
    assert "logarithm" in model.report_.forecaster
    np.testing.assert_allclose(model.predict_parameters([[0], [1]])[:, 0], expected, rtol=0.15)


def test_recent_rows_count_more_only_where_the_relation_drifts_in_a_meaningful_order():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(600, 1)), 0.2 * rng.normal(size=(600, 1))
    y = X * np.linspace(-1, 1, 600)[:, None] + noise
    model = forecaster(X, y)
    assert model.report_.half_life < 100 and model.predict_parameters([[1.0]]).item() > 0.5
    assert "half_life" in forecaster(X, y, cv=TimeSeriesSplit(3)).report_
    assert "half_life" not in forecaster(X, y, cv=KFold(3, shuffle=True, random_state=0)).report_
    assert "half_life" not in forecaster(X, X + noise).report_


@pytest.mark.parametrize("regressor", [None, "linear", LinearRegression()])
def test_items_share_one_model_and_so_need_few_rows(regressor):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 30, 4))
    truth = X @ [1.0, -2.0, 0.5, 0.0]
    model = forecaster(X[:20], truth[:20] + rng.normal(size=(20, 30)), regressor=regressor)
    assert error(model, X[20:], truth[20:]) < 0.3


def test_the_forecast_does_not_depend_on_units_and_follows_the_weights():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2))
    y = np.exp(X + 0.2 * rng.normal(size=X.shape))
    units, usual = np.array([1e-9, 1e9]), forecaster(X, y).predict_parameters(X)
    scaled = forecaster(X / units, y * units).predict_parameters(X / units)
    np.testing.assert_allclose(scaled / units, usual, rtol=1e-6)
    spoiled, weights = np.where(np.arange(60)[:, None] % 2, -X, X), 1.0 - np.arange(60) % 2
    for regressor in (None, make_pipeline(StandardScaler(), LinearRegression())):
        assert error(forecaster(X, spoiled, weights, regressor=regressor), X, X) < 1e-4


def test_estimates_are_held_out_and_scenarios_keep_spread_and_correlation():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1000, 1))
    y = (2 + X) * rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 1000)
    with seeded(0) as generator:
        task = Task(Portfolio(np.eye(2)), X, y, False, generator, epochs=2)
        draws = distribution(task).scenarios(torch.tensor([[-1.0], [1.0]]).double()).numpy()
        np.testing.assert_allclose(draws.std(1), [[1, 1], [3, 3]], rtol=0.25)
        assert np.corrcoef(draws[0].T)[0, 1] == pytest.approx(0.8, abs=0.06)
        task = Task(task.problem, X, y, False, generator, forecaster=KNeighborsRegressor(1))
        assert np.array_equal(fit_parameter_model(task)(torch.tensor(X)), y)
        assert (y - estimates(task)).std() > y.std()


@pytest.mark.parametrize("shared", [True, False])
def test_spreads_are_pooled_only_where_the_parameters_share_them(shared):
    X = np.random.default_rng(0).uniform(-1, 1, (600, 8))
    truth = 2 + 1.5 * (X[:, [0] * 8] if shared else X)
    y = truth * np.random.default_rng(1).normal(size=X.shape)
    with seeded(0) as generator:
        task = Task(Portfolio(np.eye(8)), X, y, False, generator, forecaster="linear", epochs=2)
        sizes = distribution(task).scenarios.spread(torch.tensor(X), torch.zeros(X.shape)).numpy()
    assert ("pooled" in task.findings["spread"]) == shared
    assert np.abs(sizes / (truth * np.sqrt(2 / np.pi)) - 1).mean() < 0.2


@pytest.fixture(scope="module")
def shop():
    """Log-normal demand, with the model fitted to the first 800 days and the best orders."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    median = 30 * np.exp(0.5 * X[:, :2] + 0.4 * np.sign(np.sin(4 * X[:, 2:])))
    y = rng.lognormal(np.log(median), 0.2)
    model = LtOFRegressor(newsvendor(2), epochs=30, random_state=0).fit(X[:800], y[:800])
    return model, X[800:], y[800:], median[800:] * np.exp(0.2 * ndtri(0.9))


def test_orders_are_near_the_true_quantiles_and_the_report_ranks_the_baselines(shop):
    model, X, y, best = shop
    ours, least = (model.problem.cost(x, y).mean() for x in (model.predict(X), best))
    assert ours < 1.35 * least
    costs = model.report_.validation
    assert model.report_.chosen == "network"
    assert costs["network"] < costs["linear"] < costs["constant"]
    assert costs["network"] == pytest.approx(ours, rel=0.2)


def test_the_blend_compiles_exports_and_is_saved(shop, tmp_path):
    model, X, *_ = shop
    assert model.report_.compiled and "trees" in model.report_.forecaster
    save(model, tmp_path / "model.ltof")
    np.testing.assert_array_equal(load(tmp_path / "model.ltof").predict(X), model.predict(X))
    runtime = pytest.importorskip("onnxruntime")
    export_onnx(model, tmp_path / "model.onnx")
    (x,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X})
    np.testing.assert_allclose(x, model.predict(X), rtol=1e-5)


def test_compare_plans_on_scenarios_where_the_mean_is_not_enough(shop):
    model, X, y, _ = shop
    with pytest.warns(UserWarning, match="optimum"):
        regret = compare(model, X[:60], y[:60])["regret"]
    assert regret["two-stage with scenarios"] < 0.8 * regret["two-stage"]
    assert regret["two-stage with scenarios"] == pytest.approx(regret["LtOFRegressor"], rel=0.1)


def fit_to_wandering_features(seed):
    """The model, its future cost over the best constant's, and that constant's training cost."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 12)).cumsum(0)
    y = 50 + np.lib.stride_tricks.sliding_window_view(rng.normal(size=(1519, 2)), 20, 0).sum(2)
    problem = newsvendor(2)
    model = LtOFRegressor(problem, epochs=15, random_state=0).fit(X[:800], y[:800])
    constant = np.quantile(y[:800], 0.9, 0, keepdims=True)
    ours, plain = (problem.cost(x, y[800:]).mean() for x in (model.predict(X[800:]), constant))
    return model, ours / plain, problem.cost(constant, y[:800]).mean()


def test_slow_useless_features_are_not_memorized():
    model, ratio, constant_cost = fit_to_wandering_features(0)
    assert ratio < 1.08
    costs = model.report_.validation
    assert costs[model.report_.chosen] == min(costs.values())
    assert costs["constant"] == pytest.approx(constant_cost, rel=0.03)


def test_two_stage_on_scenarios_orders_the_quantile_and_is_saved(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1))
    y = 50 + 5 * X + 2 * rng.normal(size=X.shape)
    model = TwoStageRegressor(newsvendor(1), Ridge(), scenarios=50, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.predict(X[:5]), 50 + 5 * X[:5] + 2 * ndtri(0.9), atol=0.4)
    save(model, tmp_path / "model.ltof")
    np.testing.assert_allclose(
        load(tmp_path / "model.ltof").compile()(X[0]), model.predict(X[:1])[0]
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"regressor": "trees"}, "forecaster must be"),
        ({"regressor": Ridge}, "forecaster must be"),
        ({"regressor": KNeighborsRegressor()}, "takes none"),
        ({"scenarios": -1}, "scenarios"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        forecaster(np.eye(20), np.eye(20)[:, :2], np.arange(20), **settings)


@pytest.mark.parametrize("seed", [7, 11, 14, 17])
def test_a_chance_match_with_wandering_features_is_not_extrapolated(seed):
    assert fit_to_wandering_features(seed)[1] < 1.12
