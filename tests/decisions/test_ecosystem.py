import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from estimators import EPORegressor, LtOFRegressor, TwoStageRegressor, load, save
from estimators.methods import LD
from ltof_gym.datasets import make_nonconvex_qp, make_portfolio
from ltof_gym.metrics import relative_regret
from ltof_gym.problems import Portfolio, Problem
from ltof_gym.scorers import make_regret_scorer
from ltof_gym.structure import QuadraticCost
from tests.decisions.zoo import Nearest, row

PROBLEM, X, Y = make_portfolio(200, 1, n_assets=5, random_state=0)
X, ASSETS = X[:, :8], list("vwxyz")
QUICK = {"epochs": 1, "batch_size": 512, "network": (4,), "random_state": 0}


def quick(problem=PROBLEM, **settings):
    return LtOFRegressor(problem, **QUICK | settings)


class Follow(Problem):
    """One variable that should equal the one parameter."""

    def __init__(self):
        super().__init__(1, 1, quadratic_cost=QuadraticCost(np.eye(1), np.zeros(1), -np.eye(1)))

    def objective(self, x, params):
        return self.quadratic_cost.value(x, params)


EXPECTED_FAILURES = {
    "check_regressors_train": "a decision is a row of variables, and score is not R²",
    "check_regressor_multioutput": "the problem fixes the width of y",
    "check_sample_weight_equivalence_on_dense_data": "repeated rows fall into other batches",
    "check_sample_weight_equivalence_on_sparse_data": "repeated rows fall into other batches",
}


@pytest.fixture(scope="module")
def fitted():
    return quick(epochs=3).fit(X, Y)


@pytest.mark.parametrize(
    "model",
    [quick(Follow()), TwoStageRegressor(Follow(), Ridge()), EPORegressor(Follow(), **QUICK)],
)
def test_scikit_learns_checks(model):
    results = check_estimator(model, expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_pipelines_cross_validation_and_metadata_routing():
    pipeline = make_pipeline(StandardScaler(), quick())
    scores = cross_val_score(pipeline, X, Y, cv=2, scoring=make_regret_scorer(PROBLEM))
    np.testing.assert_allclose(scores, cross_val_score(pipeline, X, Y, cv=2))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(quick().set_score_request(sample_weight=True)).fit(X, Y)
        weighted = pipeline.score(X, Y, sample_weight=np.arange(len(X)) < 9)
    assert weighted == pytest.approx(-relative_regret(PROBLEM, pipeline.predict(X[:9]), Y[:9]))


def test_a_parallel_grid_search_reaches_the_methods_settings():
    grid = {"method__rho": [0.01, 5.0]}
    search = GridSearchCV(quick(method=LD(), epochs=4), grid, cv=2, n_jobs=2, error_score="raise")
    scores = search.fit(X, Y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(
        scores[1], cross_val_score(quick(method=LD(rho=5.0), epochs=4), X, Y, cv=2).mean()
    )
    assert search.best_estimator_.method_.rho == search.best_params_["method__rho"]


def test_a_seed_repeats_a_fit_and_leaves_global_random_state_alone(fitted):
    before = pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
    np.testing.assert_array_equal(clone(fitted).fit(X, Y).predict(X), fitted.predict(X))
    assert (quick(epochs=3, random_state=None).fit(X, Y).predict(X) != fitted.predict(X)).any()
    after = pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
    assert before == after


@pytest.mark.parametrize("method", ["auto", "pdl", "dc3"])
def test_a_model_survives_pickling_saving_new_settings_and_threads(method, tmp_path):
    problem, features, params = make_nonconvex_qp(40, 1, n_variables=4, random_state=0)
    model = quick(problem, method=method).fit(features, params)
    expected = model.predict(features)
    save(model, tmp_path / "model")
    for other in (pickle.loads(pickle.dumps(model)), load(tmp_path / "model")):
        np.testing.assert_array_equal(other.predict(features), expected)
    model.set_params(problem=PROBLEM, method="ld", feasibility="none")
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(model.compile(), features)), expected, atol=1e-9)


def test_a_warm_start_continues_and_ctrl_c_leaves_a_usable_model(monkeypatch):
    model = quick(method="ld", epochs=10, batch_size=32, warm_start=True).fit(X, Y)
    first = model.history_.epochs[0]["valid_loss"]
    assert model.fit(X, Y).history_.epochs[0]["valid_loss"] < first

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("estimators.training.loop.Learner.end_epoch", interrupt)
    model = quick(epochs=50)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)
    assert model.history_.interrupted and PROBLEM.violation(model.predict(X), Y).max() < 1e-9


def test_tables_are_matched_by_name_and_decisions_carry_names(fitted):
    problem = Portfolio(pd.DataFrame(PROBLEM.covariance, columns=ASSETS))
    features = pd.DataFrame(X, np.arange(len(X)) + 7, list("abcdefgh"))
    returns = pd.DataFrame(Y, columns=ASSETS)
    model = clone(quick(problem, epochs=3).set_output(transform="pandas"))
    decisions = model.fit(features, returns[ASSETS[::-1]]).predict(features.iloc[:, ::-1])
    assert list(decisions) == list(model.get_feature_names_out()) == ASSETS
    assert decisions.index.equals(features.index)
    np.testing.assert_allclose(decisions, fitted.predict(X), atol=1e-5)
    assert model.score(features, returns[ASSETS[::-1]]) == pytest.approx(fitted.score(X, Y), 1e-3)
    with pytest.raises(ValueError, match=r"Missing: \['z'\]. Unknown: \['zz'\]"):
        model.fit(features, returns.rename(columns={"z": "zz"}))
    # Names that the problem does not know are still matched between fit and score.
    model = quick(epochs=3).fit(X, returns)
    assert model.score(X, returns[ASSETS[::-1]]) == model.score(X, Y)


@pytest.mark.parametrize("unit", [1e-4, 1e6])
def test_the_scale_of_features_and_parameters_does_not_matter(fitted, unit):
    model = quick(Portfolio(PROBLEM.covariance * unit), epochs=3).fit(X * unit + 1e3, Y * unit)
    np.testing.assert_allclose(model.predict(X * unit + 1e3), fitted.predict(X), atol=1e-3)
    np.testing.assert_allclose(model.predict_parameters(X * unit + 1e3) / unit, Y, atol=1e-3)


@pytest.mark.parametrize(
    ("problem", "features", "params"),
    [
        (PROBLEM, X[:1], Y[:1]),
        (PROBLEM, np.column_stack([X, X[:, 0], np.ones(len(X))]), Y),
        (PROBLEM, (10 * X).astype(int), Y.astype(object)),
        (PROBLEM, X, np.broadcast_to(Y[0], Y.shape)),
        (Portfolio(np.ones((5, 5))), X, Y),
        (Portfolio([[1.0]]), X, Y[:, 0]),
    ],
)
def test_awkward_data_gives_feasible_decisions(problem, features, params):
    x = quick(problem).fit(features, params).predict(np.vstack([features, features + 1e200]))
    assert problem.violation(x, np.zeros(problem.n_parameters)).max() < 1e-9


@pytest.mark.parametrize(
    ("model", "features", "params", "cause"),
    [
        (quick(), X, Y[:, :4], "5 columns"),
        (quick(), X, Y[:9], "inconsistent numbers"),
        (quick(), X, Y * np.nan, "y contains NaN"),
        (quick(), X, None, r"fit\(X, y\)"),
        (quick("portfolio"), X, Y, "must be a Problem"),
        (quick(method="LD3"), X, Y, "method must be"),
        (quick(method=LD(rho=-1)), X, Y, "rho must be positive"),
        (quick(network=torch.nn.Linear(3, 5)), X, Y, "8 inputs"),
        (quick(validation_fraction=1), X, Y, "validation_fraction"),
        (
            quick(Nearest(5, bounds=(0, 1), linear_equalities=row(np.ones(5), 9))),
            X,
            Y,
            "infeasible",
        ),
    ],
)
def test_a_bad_fit_names_its_cause_and_leaves_no_model(model, features, params, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(features, params)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_unrestored_decisions_are_what_the_layer_is_given():
    model = quick(method="ld").fit(X, Y)
    raw = model.predict_unrestored(X)
    assert PROBLEM.violation(raw, Y).max() > 1e-3
    np.testing.assert_allclose(model.predict(X), PROBLEM.nearest(raw).x, atol=1e-12)
    assert set(quick(feasibility="none").fit(X, Y).decide(X).status) == {"unchecked"}


def test_predict_holds_one_chunk_at_a_time(fitted):
    many = np.tile(X, (1500, 1))
    fitted.predict(X)
    tracemalloc.start()
    x = fitted.predict(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * x.nbytes
    np.testing.assert_array_equal(x[-len(X) :], fitted.predict(X))


@pytest.mark.parametrize("upper", [None, 0.4])
def test_wild_known_parameters_still_give_feasible_decisions(upper):
    problem = Nearest(5, bounds=(0, upper), linear_equalities=row(np.ones(5), 1))
    model = quick(problem).fit(Y)
    assert model.runner_.module.refinement.steps
    wild = Y * np.logspace(0, 300, len(Y))[:, None]
    assert problem.violation(model.predict(wild), Y).max() < 1e-6


def test_a_failed_refit_keeps_the_last_model():
    model = quick().fit(X, Y)
    expected = model.predict(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X[:, :3], Y * np.nan)
    np.testing.assert_array_equal(model.predict(X), expected)
