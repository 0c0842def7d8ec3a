"""Files saved by earlier releases still open whole."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from estimators import load
from estimators.storage.file import FORMAT_VERSION

FOLDER = Path(__file__).parents[1] / "saved_models"


def test_every_format_version_has_its_files():
    assert all(any(FOLDER.glob(f"v{n}/*.safetensors")) for n in range(1, FORMAT_VERSION))


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("v*/*.safetensors")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_a_saved_model_predicts_as_it_did(path):
    with np.load(path.with_name("expected.npz")) as expected:
        X, predicted = expected[f"{path.stem} X"], expected[f"{path.stem} predicted"]
    model = load(path)
    # Another processor or solver release rounds differently.
    np.testing.assert_allclose(model.predict(X), predicted, rtol=1e-6, atol=1e-6)
    if not isinstance(model, Pipeline):
        np.testing.assert_allclose(model.compile()(X[0]), predicted[0], rtol=1e-6, atol=1e-6)
    assert type(clone(model)) is type(model)
