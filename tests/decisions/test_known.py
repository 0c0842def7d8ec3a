"""Known parameters beside unknown ones: constraints on them hold exactly."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from estimators import EPORegressor, LtOFRegressor, TwoStageRegressor, export_onnx, load, save
from ltof_gym.metrics import relative_regret
from ltof_gym.problems import from_cvxpy
from ltof_gym.scorers import make_regret_scorer
from tests.decisions.zoo import noisy_data

FEATURES, DEMAND = noisy_data(200, 3, noise=0.05)
DEMAND = DEMAND + 4
BUDGET = np.random.default_rng(1).uniform(4, 14, 200)
X, WHOLE = np.column_stack([FEATURES, BUDGET]), np.column_stack([DEMAND, BUDGET])
LIMITS = {
    "Budget": lambda x, budget: [cp.sum(x) <= budget],
    "Polytope": lambda x, budget: [cp.sum(x) <= budget, x[0] + 2 * x[1] == budget / 2],
    "Iterative": lambda x, budget: [cp.norm(x) <= budget / 2],
}


def shop(limits="Budget"):
    order = cp.Variable(3, nonneg=True, name="order")
    demand, budget = cp.Parameter(3, name="demand"), cp.Parameter(name="budget")
    objective = cp.Minimize(cp.sum_squares(order - demand) + 10)
    model = cp.Problem(objective, LIMITS[limits](order, budget))
    return from_cvxpy(model, parameters=[demand], known=[budget])


def quick(problem, method="auto", **settings):
    settings = {"epochs": 4, "network": (32,), "random_state": 0} | settings
    return LtOFRegressor(problem, method, forecaster=Ridge(), **settings)


@pytest.fixture(scope="module")
def fitted():
    return quick(shop()).fit(X, DEMAND)


@pytest.mark.parametrize("method", ["auto", "ld", "dc3"])
@pytest.mark.parametrize("limits", LIMITS)
def test_every_layer_keeps_the_known_budget_even_beyond_the_training_range(limits, method):
    problem = shop(limits)
    model = quick(problem, method).fit(X, DEMAND)
    assert type(model.feasibility_).__name__ == limits
    rows = np.column_stack([FEATURES[:30], np.geomspace(0.01, 100, 30)])
    decided = model.decide(rows)
    assert not problem.violation(decided.x, np.column_stack([DEMAND[:30], rows[:, -1]])).any()
    assert set(decided.status) <= {"network", "restored"}
    np.testing.assert_allclose(model.compile()(rows[0]), decided.x[0], atol=1e-9)
    if method == "auto":
        assert model.score(X[:20], DEMAND[:20]) > -0.02


@pytest.mark.parametrize(
    "model", [TwoStageRegressor(shop(), Ridge()), EPORegressor(shop(), epochs=1, random_state=0)]
)
def test_the_baselines_keep_it_too(model):
    assert not shop().violation(model.fit(X, DEMAND).predict(X[:30]), WHOLE[:30]).any()
    assert model.predict_parameters(X).shape == DEMAND.shape


def test_a_layer_that_leaves_it_to_the_solver_keeps_it_too():
    decided = quick(shop(), "ld", feasibility="box", epochs=1).fit(X, DEMAND).decide(X[:30])
    assert "solver" in decided.status and not shop().violation(decided.x, WHOLE[:30]).any()


def test_scores_read_the_known_parameters_from_x(fitted):
    expected = -relative_regret(shop(), fitted.predict(X[:20]), WHOLE[:20])
    assert fitted.score(X[:20], DEMAND[:20]) == pytest.approx(expected)
    assert make_regret_scorer(shop())(fitted, X[:20], DEMAND[:20]) == pytest.approx(expected)


def test_a_table_holds_them_by_name_anywhere(fitted, tmp_path):
    table = pd.DataFrame(X, columns=[*"abcd", "Budget"])[["a", "Budget", "b", "c", "d"]]
    np.testing.assert_allclose(fitted.predict(table), fitted.predict(X))
    save(quick(shop()).fit(table, DEMAND), tmp_path / "model")
    model = load(tmp_path / "model")
    np.testing.assert_allclose(model.predict(table), fitted.predict(X), atol=1e-9)
    np.testing.assert_allclose(model.compile()(table.to_numpy()[0]), fitted.predict(X)[0], 1e-9)


def test_an_impossible_budget_fails_its_row_alone_in_an_export_too(fitted, tmp_path):
    rows = np.column_stack([FEATURES[:3], [5.0, -1.0, 0.0]])
    decided = fitted.decide(rows)
    assert list(decided.status == "failed") == [False, True, False]
    export_onnx(fitted, tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {"X": rows})[0], decided.x, atol=1e-9)


@pytest.mark.parametrize(
    ("features", "params", "cause"),
    [
        (X, WHOLE, "known parameters belong in X"),
        (pd.DataFrame(X, columns=[*"abcd", "cash"]), DEMAND, r"known parameters \['budget'\]"),
        (np.where(np.isin(X, BUDGET[7]), np.nan, X), DEMAND, "NaN at row 7, column 4"),
    ],
)
def test_misplaced_known_parameters_are_named(features, params, cause):
    with pytest.raises(ValueError, match=cause):
        quick(shop()).fit(features, params)


def test_a_scaler_may_touch_the_features_but_not_the_known_parameters():
    with pytest.raises(ValueError, match="Remove the scaler"):
        make_pipeline(StandardScaler(), TwoStageRegressor(shop(), Ridge())).fit(X, DEMAND)
    scaler = make_column_transformer((StandardScaler(), [0, 1, 2, 3]), remainder="passthrough")
    pipeline = make_pipeline(scaler, TwoStageRegressor(shop(), Ridge())).fit(X, DEMAND)
    assert make_regret_scorer(shop())(pipeline, X[:20], DEMAND[:20]) > -0.01
