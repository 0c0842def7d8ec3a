"""Data as it arrives by accident: each case gives the clean answer, or names its cause."""

import re

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from estimators import LtOFRegressor, TwoStageRegressor, load, save
from ltof_gym._core.arrays import in_column_order
from ltof_gym._core.missing_codes import refuse_missing_codes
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


@pytest.mark.parametrize("code", [-9999, -99, 999.9, np.float32(999.9), 65535, 9.97e36])
def test_a_code_for_missing_is_named_until_it_is_marked_or_confirmed(code):
    counts = np.random.default_rng(0).poisson(4, Y.shape).astype(float)
    counts[[7, 90], 1] = code
    model = TwoStageRegressor(PROBLEM, DummyRegressor())
    with pytest.raises(ValueError, match=r"Row 7, column 'p1' of y holds .* by NaN") as error:
        model.fit(X, counts)
    with pytest.raises(ValueError, match="Row 7, column 1 of X holds"):
        model.fit(counts, Y)
    confirmed = float(re.findall(r"real_values=\[(.*)\]", str(error.value))[0])
    refuse_missing_codes(counts, "y", real_values=[confirmed])
    marked = model.fit(X, np.where(counts == code, np.nan, counts)).predict_parameters(X)
    assert marked[0, 1] == pytest.approx(np.delete(counts[:, 1], [7, 90]).mean())


def test_real_extremes_are_kept():
    prices = np.random.default_rng(0).uniform(20, 60, Y.shape)
    prices[[20, 200, 340], 0], prices[5, 1], prices[::30, 2] = (9000, 8700, 4200), 99, 0
    model = TwoStageRegressor(PROBLEM, DummyRegressor()).fit(X, prices)
    np.testing.assert_allclose(model.predict_parameters(X)[0], prices.mean(0))


@pytest.mark.parametrize(
    ("labels", "names", "order"),
    [
        (["Demand", " unit price"], ["unit_price", "demand"], [1, 0]),
        (["a", "A"], ["A", "a"], [1, 0]),
        (["remainder__b", "scale__a"], ["a", "b"], [1, 0]),
        (["c", "d"], ["a", "b"], [0, 1]),
        (["x1", "x2"], ["x0", "x1"], [0, 1]),
        (["milk", "budget"], ["demand[0]", "budget"], [0, 1]),
        (["budget", "milk"], ["demand[0]", "budget"], None),
        (["price", "demnad"], ["price", "demand"], None),
        (["price", "price"], ["price", "demand"], None),
    ],
)
def test_columns_go_by_name_or_by_position_but_never_by_a_guess(labels, names, order):
    table = pd.DataFrame([[0, 1]], columns=labels)
    if order is None:
        with pytest.raises(ValueError, match="only in part"):
            in_column_order(table, names)
    else:
        assert in_column_order(table, names).iloc[0].tolist() == order


def test_heavy_tailed_features_are_learned(clean):
    sizes = np.exp(3 * X)
    assert quick(epochs=60).fit(sizes, Y).score(sizes, Y) > clean.score(X, Y) - 0.02


def test_reversed_and_read_only_arrays_give_the_same_decisions(clean):
    backwards = X[::-1].copy()[::-1], Y[::-1].copy()[::-1]
    for array in backwards:
        array.flags.writeable = False
    np.testing.assert_array_equal(quick().fit(*backwards).predict(backwards[0]), clean.predict(X))


def test_masked_values_count_as_missing(clean):
    with pytest.warns(UserWarning, match="missing value"):
        clean.predict(np.ma.masked_greater(X, 2))
    model = quick(epochs=1).fit(X, np.ma.masked_greater(Y, 2))
    assert model.report_.rows_without_target == (Y > 2).any(1).sum()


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
        model = quick(epochs=1).set_fit_request(sample_weight=False)
        score = cross_val_score(model, X, Y, cv=split, scoring=scorer, params=params)
    assert score[0] == pytest.approx(
        quick(epochs=1).fit(X[:200], Y[:200]).score(X[201::2], Y[201::2])
    )
