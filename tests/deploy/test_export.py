import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from estimators import DPCPolicy, LtOFRegressor, MPCPolicy, export_c, export_onnx
from ltof_gym import simulate
from ltof_gym.datasets import make_knapsack, make_nonconvex_qp, make_portfolio, make_scenarios
from ltof_gym.systems import building

SYSTEM = building()
HOSTILE = ["*/ int x = ; /*", "back\\\nslash", '??/ "{0}" %s', "größe"]


@pytest.fixture(scope="module", params=["auto", "sigmoid", "gumbel", "threshold"])
def policy(request):
    X, y = make_scenarios(SYSTEM, 30, n_samples=128, random_state=0)
    return DPCPolicy(SYSTEM, 30, rounding=request.param, epochs=1, random_state=0).fit(X, y)


def run_onnx(path, rows):
    return onnxruntime.InferenceSession(path).run(None, {"X": rows})[0]


def test_onnx_equals_predict_where_the_safety_step_acts(policy, tmp_path):
    X, _ = make_scenarios(SYSTEM, 30, n_samples=500, random_state=1)
    X[:, :2] = np.random.default_rng(0).choice([0.0, 0.01, 0.99, 1.0], (500, 2)) * [8.4, 3.6]
    export_onnx(policy, tmp_path / "policy.onnx")
    np.testing.assert_allclose(run_onnx(tmp_path / "policy.onnx", X), policy.predict(X), atol=1e-9)


def test_c_runs_the_closed_loop_as_predict_does(policy, tmp_path, load_c):
    export_c(policy, tmp_path / "policy.c", function="control")
    call = load_c(tmp_path / "policy.c")
    loads = 1.2 * SYSTEM.sample_signals(1873 + 29, np.random.default_rng(2))
    in_c, in_python = (
        simulate(SYSTEM, step, loads, [0.0, 0.0], horizon=30).actions
        for step in (lambda row: call("control", row, 3), lambda row: policy.predict(row[None])[0])
    )
    assert in_c.shape == (1, 1873, 3)
    np.testing.assert_allclose(in_c, in_python, atol=1e-8)


def test_column_names_stay_text(tmp_path, load_c):
    problem, _, y = make_portfolio(50, n_assets=4, random_state=0)
    table = pd.DataFrame(y, columns=HOSTILE)
    model = LtOFRegressor(problem, epochs=1, random_state=0).fit(table, y)
    export_c(model, tmp_path / "model.c")
    export_onnx(model, tmp_path / "model.onnx")
    in_c = [load_c(tmp_path / "model.c")("predict", y[0], 4)]
    np.testing.assert_allclose(in_c, model.predict(table[:1]), atol=1e-12)
    np.testing.assert_allclose(
        run_onnx(tmp_path / "model.onnx", y), model.predict(table), atol=1e-12
    )
    metadata = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta()
    assert json.loads(metadata.custom_metadata_map["columns"])["inputs"] == HOSTILE
    with pytest.raises(ValueError, match="C identifier"):
        export_c(model, tmp_path / "model.c", function="f(){} int g")


@pytest.mark.parametrize("export", [export_c, export_onnx])
def test_what_needs_a_solver_is_refused_by_name(export, tmp_path):
    problem, X, y = make_knapsack(30, n_items=4, random_state=0)
    with pytest.raises(ValueError, match="can't be exported"):
        export(LtOFRegressor(problem, epochs=1).fit(X, y), tmp_path / "model")
    with pytest.raises(ValueError, match="MPCPolicy can't be exported"):
        export(MPCPolicy(SYSTEM, 2).fit(), tmp_path / "model")
    with pytest.raises(NotFittedError):
        export(LtOFRegressor(problem), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_polytope_layer_exports_to_c_but_not_to_onnx(tmp_path, load_c):
    problem, X, y = make_nonconvex_qp(200, n_variables=12, random_state=0)
    model = LtOFRegressor(problem, epochs=1, random_state=0).fit(X, y)
    export_c(model, tmp_path / "model.c")
    call, rows = load_c(tmp_path / "model.c"), np.vstack([X[:50], 3 * X[:50]])
    in_c = np.array([call("predict", row, 12) for row in rows])
    np.testing.assert_allclose(in_c, model.predict(rows), atol=1e-7)
    assert (model.decide(rows).status == "restored").any()
    with pytest.raises(ValueError, match="Polytope"):
        export_onnx(model, tmp_path / "model.onnx")
