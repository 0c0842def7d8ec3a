"""Files saved by earlier releases still open whole."""

import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors
from sklearn.base import clone

from estimators import load
from estimators.storage import parts
from estimators.storage.file import FORMAT_VERSION
from estimators.storage.migrations import TAGS
from ltof_gym.datasets import make_knapsack
from tests.saved_models.make import answers

FOLDER = Path(__file__).parents[1] / "saved_models"


def test_every_format_version_has_its_files():
    assert all(any(FOLDER.glob(f"v{n}/*.safetensors")) for n in range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("v*/*.safetensors")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_a_saved_model_predicts_as_it_did(path):
    with np.load(path.with_name("expected.npz")) as expected:
        X, predicted = expected[f"{path.stem} X"], expected[f"{path.stem} predicted"]
    model = load(path)
    # Another processor or solver release rounds differently.
    np.testing.assert_allclose(answers(model, X), predicted, rtol=1e-6, atol=1e-6)
    if hasattr(model, "compile"):
        np.testing.assert_allclose(model.compile()(X[0]), predicted[0], rtol=1e-6, atol=1e-6)
    assert type(clone(model)) is type(model)


def test_a_warm_start_feeds_no_forecast_to_an_old_network_of_features():
    _, X, y = make_knapsack(40, n_items=5, random_state=0)
    model = load(FOLDER / "v2" / "knapsack.safetensors").set_params(warm_start=True).fit(X, y)
    np.testing.assert_allclose(model.runner_.module.model.proxy.inputs.centre, y.mean(0))


def test_each_tag_names_one_class_that_exists():
    listed = [part.tag for part in parts.ALL]
    assert len(listed) == len(set(listed)) and set(TAGS.values()) <= set(listed)
    assert all(parts.path_of(pkgutil.resolve_name(path)) == path for path in parts.BY_PATH)


def test_each_part_is_in_some_saved_file():
    held = set()
    for path in FOLDER.glob("v*/*.safetensors"):
        with safetensors.safe_open(path, "numpy") as file:
            model = file.metadata()["model"]
        held |= set(re.findall(r'"part":\["(\w+)"', model))
        held |= {tag for old_path, tag in TAGS.items() if f'"{old_path}"' in model}
    assert not set(parts.BY_TAG) - held
