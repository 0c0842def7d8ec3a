import pickle
import random

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

from estimators import DPCPolicy, ImitationPolicy
from ltof_gym import simulate
from ltof_gym.control.simulation import closed_loop
from ltof_gym.datasets import make_scenarios
from ltof_gym.scorers import make_suboptimality_scorer
from ltof_gym.systems import building
from tests.control.any_width import AnyWidth

HORIZON = 3
X, y = make_scenarios(building(), HORIZON, n_samples=24, n_steps=8, random_state=0)


def tiny(kind, **options):
    return kind(building(), HORIZON, **{"hidden": (8,), "epochs": 5, "random_state": 0} | options)


@pytest.fixture(scope="module", params=[DPCPolicy, ImitationPolicy])
def fitted(request):
    return tiny(request.param).fit(X, y)


class AnyWidthDPC(AnyWidth, DPCPolicy):
    pass


class AnyWidthImitation(AnyWidth, ImitationPolicy):
    pass


@pytest.mark.parametrize(
    "policy",
    [
        AnyWidthDPC(None, 1, hidden=(2,), epochs=1, rollout_steps=1, batch_size=512),
        AnyWidthImitation(None, 1, hidden=(2,), epochs=1, label_seconds=None),
    ],
    ids=["DPC", "imitation"],
)
def test_sklearn_checks(policy, monkeypatch):
    monkeypatch.setattr(closed_loop, "DEFAULT_STEPS", 2)
    check_estimator(policy, on_skip=None)


def test_a_seed_repeats_the_fit_and_leaves_global_state_alone(fitted):
    def states():
        return pickle.dumps(
            (random.getstate(), np.random.get_state(), torch.get_rng_state().tolist())
        )

    before = states()
    np.testing.assert_array_equal(clone(fitted).fit(X, y).predict(X), fitted.predict(X))
    assert states() == before
    other = clone(fitted).set_params(random_state=1).fit(X, y)
    assert not np.array_equal(other.predict(X), fitted.predict(X))


def test_pickle_and_set_params_keep_the_fitted_model(fitted):
    copy = pickle.loads(pickle.dumps(fitted)).set_params(horizon=7, system=None, safety=False)
    np.testing.assert_array_equal(copy.predict(X), fitted.predict(X))
    np.testing.assert_array_equal(copy.compile()(X[0]), fitted.predict(X)[0])
    assert copy.score(X, y) == fitted.score(X, y)


def test_refitting_starts_over_unless_warm(fitted):
    again = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(again.fit(X, y).predict(X), fitted.predict(X))
    again.set_params(warm_start=True, learning_rate=1e-12).fit(X, y)
    np.testing.assert_allclose(again.predict(X), fitted.predict(X), atol=1e-3)
    with pytest.raises(ValueError, match="warm_start"):
        again.set_params(hidden=(4,)).fit(X, y)


def test_tables_and_other_dtypes(fitted):
    frame = pd.DataFrame(X, columns=building().layout(HORIZON).names)
    backwards = frame[frame.columns[::-1]]
    named = clone(fitted).fit(backwards, pd.DataFrame(y))
    for rows in (frame, backwards, frame.astype(object)):
        np.testing.assert_array_equal(named.predict(rows), fitted.predict(X))
    whole = X.round()
    np.testing.assert_array_equal(fitted.predict(whole.astype(int)), fitted.predict(whole))
    loads = y[0].reshape(-1, 2)
    runs = [
        simulate(building(), policy, loads, X[:, :2].repeat(3, 0)) for policy in (named, fitted)
    ]
    np.testing.assert_array_equal(runs[0].states, runs[1].states)


def test_pipelines_and_cross_validation_with_routed_weights(fitted):
    pipeline = make_pipeline(FunctionTransformer(), clone(fitted))
    assert np.isfinite(cross_val_score(pipeline, X, cv=2)).all()
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline[-1].set_score_request(sample_weight=True)
        weighted = pipeline.fit(X, y).score(X, y, sample_weight=np.arange(len(X)) < 5)
    assert weighted == pytest.approx(fitted.score(X[:5], y[:5]))


def test_grid_search_in_two_processes_equals_a_serial_one():
    scorer = make_suboptimality_scorer(building(), max_scenarios=2)
    grid = {"rounding": ["sigmoid", "gumbel"]}
    serial, parallel = (
        GridSearchCV(tiny(DPCPolicy), grid, scoring=scorer, cv=2, n_jobs=n_jobs, refit=False)
        .fit(X, y)
        .cv_results_["mean_test_score"]
        for n_jobs in (1, 2)
    )
    assert np.isfinite(serial).all()
    np.testing.assert_allclose(parallel, serial, rtol=1e-6)


def test_bad_input_is_named_and_spoils_nothing(fitted):
    policy, spoiled = pickle.loads(pickle.dumps(fitted)), X.copy()
    spoiled[2, 1] = np.nan
    with pytest.raises(NotFittedError):
        clone(fitted).compile()
    for call, message in [
        (lambda: policy.fit(spoiled, y), "NaN"),
        (lambda: policy.fit(X[:, :6], y), "horizon 3"),
        (lambda: policy.fit(X, y[:5]), "y has shape"),
        (lambda: policy.predict(spoiled), "NaN"),
        (lambda: policy.predict(X[:, :6]), "8 features"),
        (lambda: policy.compile()(spoiled[2]), "NaN"),
        (lambda: clone(policy).set_params(rounding="floor").fit(X, y), "rounding"),
        (lambda: clone(policy).set_params(epochs=0).fit(X, y), "epochs"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    np.testing.assert_array_equal(policy.predict(X), fitted.predict(X))
