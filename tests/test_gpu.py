"""Training on a GPU. These tests skip where there is none."""

import numpy as np
import pytest
import torch
from sklearn.base import clone

from estimators import load, save
from tests.saved_models import control, decisions

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def kinds():
    if torch.cuda.is_available():
        for group in (*decisions.GROUPS, *control.GROUPS):
            for name, model, X, y in group():
                if "device" in model.get_params(deep=False):
                    yield pytest.param(model, X, y, id=name)


@pytest.mark.parametrize(("model", "X", "y"), list(kinds()))
def test_a_model_trained_on_the_gpu_decides_and_saves_on_the_cpu(model, X, y, tmp_path):
    decided = clone(model).set_params(device="cuda").fit(X, y)
    save(decided, tmp_path / "model")
    answers = load(tmp_path / "model").predict(X[:4])
    assert np.isfinite(answers).all()
    np.testing.assert_array_equal(answers, decided.predict(X[:4]))
