"""Data as it arrives by accident: each case gives the clean answer, or names its cause."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from estimators import LtOFRegressor, load, save
from ltof_gym._core.glitches import without_glitches
from ltof_gym.problems import Portfolio
from ltof_gym.scorers import make_regret_scorer
from tests.decisions.zoo import Nearest, noisy_data

PROBLEM = Portfolio(np.eye(3), 1.0)
X, Y = noisy_data(400, 3, noise=0.05)


def quick(problem=PROBLEM, **settings):
    return LtOFRegressor(problem, **{"epochs": 20, "random_state": 0} | settings)


@pytest.fixture(scope="module")
def clean():
    return quick().fit(X, Y)


def test_one_stray_parameter_is_named_and_costs_little(clean):
    spoiled = Y.copy()
    spoiled[7, 1] = -9999
    with pytest.warns(UserWarning, match="'p1' of y holds -9999"):
        assert quick().fit(X, spoiled).score(X, Y) > clean.score(X, Y) - 0.01


def test_one_stray_feature_costs_little(clean):
    spoiled = X.copy()
    spoiled[7, 1] = -9999
    assert quick().fit(spoiled, Y).score(X, Y) > clean.score(X, Y) - 0.01


@pytest.mark.filterwarnings("error")
def test_an_extreme_that_recurs_is_kept_unless_it_is_a_code():
    prices = np.random.default_rng(0).uniform(20, 60, (500, 1))
    prices[::100] = 9000
    assert without_glitches(prices, "y").max() == 9000
    demand = np.where(np.arange(500)[:, None] % 30, 1000 + prices / 1e3, 0.0)
    assert without_glitches(demand, "y").min() == 0
    prices[::100] = 9999.9
    with pytest.warns(UserWarning, match="9999.9"):
        assert without_glitches(prices, "y").max() < 60


def test_heavy_tailed_features_are_learned(clean):
    sizes = np.exp(3 * X)
    assert quick(epochs=60).fit(sizes, Y).score(sizes, Y) > clean.score(X, Y) - 0.02


def test_reversed_and_read_only_arrays_give_the_same_decisions(clean):
    backwards = X[::-1].copy()[::-1], Y[::-1].copy()[::-1]
    for array in backwards:
        array.flags.writeable = False
    np.testing.assert_array_equal(quick().fit(*backwards).predict(backwards[0]), clean.predict(X))


def test_masked_values_count_as_missing(clean):
    with pytest.raises(ValueError, match="NaN"):
        clean.predict(np.ma.masked_greater(X, 2))
    with pytest.raises(ValueError, match="y contains NaN"):
        quick().fit(X, np.ma.masked_greater(Y, 2))


def test_durations_are_not_read_as_nanoseconds():
    with pytest.raises(ValueError, match="timedelta64"):
        PROBLEM.solve(np.ones((2, 3), "m8[s]"))


def test_integer_labels_are_names():
    labels = [101, 205, 309]
    problem = Portfolio(pd.DataFrame(np.diag([1.0, 2.0, 3.0]), labels, labels))
    table = pd.DataFrame(Y[:5], columns=labels)
    np.testing.assert_array_equal(problem.solve(table[labels[::-1]]).x, problem.solve(Y[:5]).x)


def test_features_with_integer_labels_are_matched_by_name(tmp_path):
    table = pd.DataFrame(X, columns=[101, 102, 103, 104])
    save(quick(epochs=1).fit(table, Y), tmp_path / "model")
    model = load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict(table.iloc[:, ::-1]), model.predict(X))
    np.testing.assert_allclose(model.compile()(table.iloc[0, ::-1]), model.predict(X)[0], 1e-9)


def test_a_series_is_matched_by_name_in_the_compiled_step():
    table = pd.DataFrame(X, columns=list("abcd"))
    model = quick(epochs=1).fit(table, Y)
    np.testing.assert_allclose(model.compile()(table.iloc[0, ::-1]), model.predict(table)[0], 1e-9)


def test_a_scaler_before_known_parameters_is_refused():
    with pytest.raises(ValueError, match="Remove the scaler"):
        make_pipeline(StandardScaler(), quick()).fit(Y)


def test_bounds_that_could_be_pairs_are_refused():
    with pytest.raises(ValueError, match="could be a"):
        Nearest(2, bounds=[(0, 1), (2, 3)])
    assert Nearest(2, bounds=([0, 1], [2, 3])).upper.tolist() == [2, 3]


def test_a_rounded_singular_covariance_is_accepted_and_an_indefinite_one_is_not():
    exact = np.cov(np.random.default_rng(0).normal(size=(5, 12)), rowvar=False)
    assert np.linalg.eigvalsh(exact.round(4))[0] < -1e-5
    returns = noisy_data(4, 12)[1]
    np.testing.assert_allclose(
        *(Portfolio(matrix).solve(returns).objective for matrix in (exact.round(4), exact)),
        atol=1e-3,
    )
    with pytest.raises(ValueError, match="has the eigenvalue -1"):
        Portfolio([[1.0, 2.0], [2.0, 1.0]])


def test_weights_are_routed_to_the_scorer():
    weights = np.arange(len(X)) % 2
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_regret_scorer(PROBLEM).set_score_request(sample_weight=True)
        split = [(np.arange(200), np.arange(200, 400))]
        params = {"sample_weight": weights}
        score = cross_val_score(quick(epochs=1), X, Y, cv=split, scoring=scorer, params=params)
    assert score[0] == pytest.approx(
        quick(epochs=1).fit(X[:200], Y[:200]).score(X[201::2], Y[201::2])
    )
