import copy
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    QuantileTransformer,
    SplineTransformer,
    StandardScaler,
)
from torch import nn

from estimators import LtOFRegressor, TwoStageRegressor, load, save
from estimators.storage import file as storage
from ltof_gym.datasets import make_portfolio
from ltof_gym.problems import Problem

PROBLEM, X, Y = make_portfolio(60, n_assets=4, random_state=0)


class Tracking(Problem):
    def __init__(self, weight):
        super().__init__(4, 4, bounds=(0, 1))
        self.weight, self.square = weight, lambda values: values**2

    def objective(self, x, params):
        return self.weight * self.square(x - params).sum(-1)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.gate = nn.Linear(50, 4), torch.tanh

    def forward(self, x):
        return self.gate(self.layer(x))


@pytest.fixture(scope="module")
def model():
    return LtOFRegressor(PROBLEM, epochs=1, network=(8,), random_state=0).fit(X, Y)


def rewritten(path, **changes):
    """The file at `path` with other metadata, and a checksum that matches."""
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() | changes
    arrays = safetensors.numpy.load_file(path)
    metadata["sha256"] = storage._checksum(metadata["model"], arrays)
    safetensors.numpy.save_file(arrays, path, metadata)
    return path


def test_predictions_are_identical_in_a_new_process(model, tmp_path):
    save(model, tmp_path / "model")
    np.save(tmp_path / "X.npy", X)
    program = (
        "import numpy as np, estimators\n"
        "np.save('x.npy', estimators.load('model').predict(np.load('X.npy')))"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path, env=environment)
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), model.predict(X))


def test_a_loaded_model_scores_and_trains_on(model, tmp_path):
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.score(X, Y) == model.score(X, Y)
    assert loaded.history_ == model.history_ and loaded.problem is loaded.problem_
    original = copy.deepcopy(model)
    for estimator in (loaded, original):
        estimator.set_params(warm_start=True).fit(X, Y)
    np.testing.assert_array_equal(loaded.predict(X), original.predict(X))


def test_pipelines_tables_and_sklearn_regressors_survive(tmp_path):
    table = pd.DataFrame(X).add_prefix("größe ")
    forest = RandomForestRegressor(2, max_depth=3)
    seed = np.random.RandomState(0)
    model = make_pipeline(StandardScaler(), TwoStageRegressor(PROBLEM, forest, random_state=seed))
    save(model.fit(table, Y), tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(table), model.predict(table))


def test_the_users_own_classes_must_be_passed_and_must_match(tmp_path):
    model = LtOFRegressor(Tracking(2.0), network=Gated(), epochs=1, random_state=0).fit(X, Y)
    save(model, path := tmp_path / "model")
    loaded = load(path, problem=Tracking(2.0), network=Gated())
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    for objects, cause in [
        ([], "uses Tracking"),
        ([Tracking(2.0)], "uses Gated"),
        ([Tracking(3.0), Gated()], "another value of Tracking.weight"),
    ]:
        with pytest.raises(ValueError, match=cause):
            load(path, *objects)


def test_a_failed_save_keeps_the_old_file(model, tmp_path, monkeypatch):
    (path := tmp_path / "model").write_bytes(b"old")

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        save(model, path)
    with pytest.raises(NotFittedError):
        save(LtOFRegressor(PROBLEM), path)
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]


def test_a_file_that_is_not_a_whole_model_is_named(model, tmp_path):
    save(model, path := tmp_path / "model")
    whole = path.read_bytes()
    for content, cause in [
        (whole[:-9], "truncated"),
        (b"", "truncated"),
        (b"d1,d2\n" * 9, "not a saved model"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "damaged"),
        (safetensors.numpy.save({"weights": X}), "not a model saved by ltof-gym"),
        (whole.replace(b'"format_version":"3"', b'"format_version":"7"'), "version 7.*Upgrade"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            load(path)


@pytest.mark.parametrize("name", ["fractions:Fraction", "estimators.storage.encoding:PurePath"])
def test_a_file_cannot_name_a_class_from_elsewhere(model, tmp_path, name):
    save(model, tmp_path / "model")
    request = json.dumps({"shared": [0, {"object": [name, 1, []]}]})
    with pytest.raises(ValueError, match="never holds"):
        load(rewritten(tmp_path / "model", model=request))


@pytest.mark.parametrize(
    "step",
    [
        SimpleImputer(add_indicator=True),
        KNNImputer(),
        PCA(3),
        SplineTransformer(),
        QuantileTransformer(n_quantiles=9),
        VarianceThreshold(),
        FunctionTransformer(np.tanh),
        make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), make_column_selector("f1$")),
            remainder="passthrough",
        ),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_pipeline_of_stock_steps_loads_with_nothing_passed(step, tmp_path):
    table = pd.DataFrame(X).add_prefix("f").round(1)
    model = make_pipeline(step, TwoStageRegressor(PROBLEM, Ridge())).fit(table, Y)
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(table), model.predict(table))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('["n_inputs",', '["inputs",', r"'runner' lacks the fields \['n_inputs'\] and has unknown"),
        ('["runner",1,', '["runner",9,', "version 9 of 'runner'"),
        ('["runner",1,', '["sprinter",1,', "asks for 'sprinter'"),
    ],
)
def test_loading_checks_each_parts_tag_version_and_fields(old, new, cause, model, tmp_path):
    save(model, path := tmp_path / "model")
    with safetensors.safe_open(path, "numpy") as file:
        changed = file.metadata()["model"].replace(old, new)
    with pytest.raises(ValueError, match=cause):
        load(rewritten(path, model=changed))
