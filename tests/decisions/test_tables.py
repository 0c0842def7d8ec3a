"""Tables as they come: labels, dates, gaps, sparse rows, weights and items."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from estimators import LtOFRegressor, TwoStageRegressor, export_onnx, load, save
from estimators.decisions.tables.fitting import fit_encoder
from ltof_gym.problems import from_cvxpy
from tests.decisions.zoo import Nearest, noisy_data

N = 420
rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "day": pd.date_range("2023-01-02", periods=N),
        "shop": rng.choice(["north", "south", "east"], N),
        "size": pd.Categorical(rng.choice([10, 20, 30], N)),
        "sale": rng.uniform(size=N) < 0.3,
        "heat": np.where(rng.uniform(size=N) < 0.2, np.nan, rng.normal(size=N)),
        "wind": rng.normal(size=N),
        "receipt": [f"r{index}" for index in range(N)],
    },
    index=np.arange(N) + 100,
)
DEMAND = pd.DataFrame(
    {
        "bread": 5 + 3 * (TABLE.day.dt.day_of_week == 5) + 2 * (TABLE.shop == "south") + TABLE.sale,
        "milk": 9 + 2 * (TABLE["size"] == 20) + TABLE.heat.fillna(-3) + TABLE.wind,
    }
)
order, demand = cp.Variable(2, nonneg=True, name="order"), cp.Parameter(2, name="demand")
PROBLEM = from_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(order - demand) + 1)), [demand])


def linear(problem=PROBLEM):
    return TwoStageRegressor(problem, Ridge(1e-9))


def quick(problem=PROBLEM, **settings):
    return LtOFRegressor(problem, forecaster=Ridge(1e-9), epochs=2, random_state=0, **settings)


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(TABLE, DEMAND)


def test_every_kind_of_column_is_learned_and_matched_by_name(fitted):
    np.testing.assert_allclose(linear().fit(TABLE, DEMAND).predict(TABLE), DEMAND, atol=1e-4)
    np.testing.assert_allclose(fitted.predict(TABLE), DEMAND, atol=0.2)
    shouted = TABLE.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()}")
    np.testing.assert_array_equal(fitted.predict(shouted), fitted.predict(TABLE))


def test_a_table_saved_as_csv_reads_as_it_did(fitted, tmp_path):
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    for options in ({}, {"dtype_backend": "numpy_nullable"}):
        again = pd.read_csv(tmp_path / "table.csv", **options)
        np.testing.assert_allclose(fitted.predict(again), fitted.predict(TABLE), atol=1e-9)
    assert fit_encoder(again, [], 2).dates == [0]


def test_a_step_and_a_saved_model_read_rows_as_they_come(fitted, tmp_path):
    expected = fitted.predict(TABLE[:20])
    save(fitted, tmp_path / "model")
    model = load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict(TABLE[:20]), expected)
    step = model.compile()
    for index, (_, row) in enumerate(TABLE[:20].iterrows()):
        for form in (row[::-1], row.to_dict(), row.tolist()):
            np.testing.assert_allclose(step(form), expected[index], atol=1e-9)


def test_an_exported_file_holds_the_encoding(fitted, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    export_onnx(fitted, tmp_path / "model.onnx")
    codes = TABLE.assign(
        day=TABLE.day.astype("datetime64[s]").astype("int64"),
        shop=TABLE.shop.map({"east": 0, "north": 1, "south": 2}),
        size=TABLE["size"].cat.codes,
        receipt=-1,
    )
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    (x,) = session.run(None, {"X": codes.to_numpy(float)})
    np.testing.assert_allclose(x, fitted.predict(TABLE), atol=1e-6)


def test_an_unseen_label_and_a_new_gap_still_give_decisions(fitted):
    rows = TABLE[:30]
    with pytest.warns(UserWarning, match="'shop' of X has a label that fit never saw"):
        by_shop = [fitted.predict(rows.assign(shop=s))[:, 0] for s in ("north", "west", "south")]
    assert (np.diff(by_shop, axis=0) > 0).all()
    with pytest.warns(UserWarning, match="'wind' of X has a missing value"):
        filled = fitted.predict(rows.assign(wind=np.nan))
    np.testing.assert_allclose(filled, fitted.predict(rows.assign(wind=TABLE.wind.median())))


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (TABLE.wind.map("{:.2f}".format).str.replace(".", ","), "'wind' .* looks like numbers"),
        (TABLE.wind.astype(object).where(TABLE.wind < 2, "n/a"), "'wind' .* holds 'n/a'"),
        (TABLE.day.dt.strftime("%d/%m/%Y"), "'wind' .* holds '02/01/2023'"),
        (TABLE.wind.where(TABLE.wind < 2, np.inf), "inf at row .*, column 'wind'"),
        (TABLE.day - TABLE.day.min(), "'wind' of X can't be read"),
    ],
)
def test_an_unreadable_column_is_named(column, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        linear().fit(TABLE.assign(wind=column), DEMAND)


def test_a_missing_column_and_rows_in_another_order_are_named(fitted):
    with pytest.raises(ValueError, match=r"Missing: \['sale'\]"):
        fitted.predict(TABLE.drop(columns="sale"))
    with pytest.raises(ValueError, match="same index in different orders"):
        linear().fit(TABLE, DEMAND[::-1])


def test_sparse_rows_give_the_same_decisions():
    X, y = noisy_data(60, 2)
    rows = sparse.csr_matrix(np.maximum(X, 0))
    model = linear().fit(rows.tocoo(), y)
    expected = linear().fit(rows.toarray(), y).predict(rows.toarray())
    np.testing.assert_allclose(model.predict(rows), expected)
    np.testing.assert_allclose(model.compile()(rows[3]), expected[3])


def test_rows_without_a_target_or_weight_are_left_out():
    X, y = noisy_data(120, 2)
    gaps, weights = y.copy(), np.ones(120)
    gaps[5:10, 1], weights[10:15] = np.nan, 0
    kept, splits = np.r_[:5, 15:120], [(np.arange(100), np.arange(100, 120))]
    model = quick(cv=splits).fit(X, gaps, sample_weight=weights)
    clean = quick(cv=iter([(np.arange(90), np.arange(90, 110))]))
    np.testing.assert_allclose(model.predict(X), clean.fit(X[kept], y[kept]).predict(X))
    assert model.report_.rows_without_target == 5
    assert model.score(X[:10], gaps[:10]) == model.score(X[:5], y[:5])


@pytest.mark.parametrize("method", ["auto", "ld"])
def test_weights_move_the_decision_to_the_weighted_mean(method):
    y, weights = np.tile([[1.0], [5.0]], (100, 1)), np.tile([3.0, 1.0], 100)
    model = LtOFRegressor(Nearest(1), method, epochs=10, random_state=0)
    model.fit(np.ones((200, 1)), y, sample_weight=weights)
    assert model.predict([[1.0]]).item() == pytest.approx(2.0, abs=0.2)


def test_features_of_items_are_flattened_and_share_their_medians():
    X = np.random.default_rng(0).normal(size=(80, 2, 3))
    y = 10 + X @ [1.0, -2.0, 0.0]
    X[::9, 0, 2] = np.nan
    model = linear().fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-4)
    np.testing.assert_allclose(model.compile()(X[0]), y[0], atol=1e-4)
    assert model.encoder_.expansion.fill[2] == np.nanmedian(X[..., 2])
    with pytest.raises(ValueError, match=r"\(rows, 2, n_features\)"):
        linear().fit(X.swapaxes(1, 2), y)


def test_decisions_take_the_labels_of_y_where_they_pair_off_in_a_pipeline_too():
    chosen = make_column_transformer(("passthrough", ["wind", "shop"]))
    pipeline = clone(make_pipeline(chosen, linear()).set_output(transform="pandas"))
    decisions = pipeline.fit(TABLE, DEMAND).predict(TABLE[:3])
    assert list(decisions) == ["bread", "milk"] and list(decisions.index) == [100, 101, 102]

    spare, shared = cp.Variable(2, nonneg=True, name="spare"), cp.Variable(2, name="shared")
    cost = cp.sum_squares(order - demand) + cp.sum(spare) + cp.sum_squares(shared - demand.sum())
    model = linear(from_cvxpy(cp.Problem(cp.Minimize(cost)), [demand])).fit(TABLE, DEMAND)
    names = ["order[bread]", "order[milk]", "shared[0]", "shared[1]", "spare[0]", "spare[1]"]
    assert sorted(model.get_feature_names_out()) == names
