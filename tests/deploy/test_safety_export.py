"""The safety step of piecewise-linear and nonlinear plants, in C and ONNX."""

import numpy as np
import onnxruntime
import pytest
import torch

from benchmarks.hybrid_plants import Chillers, Home
from estimators import DPCPolicy, export_c, export_onnx
from estimators.runtime.runner import Runner
from ltof_gym.datasets import make_scenarios


@pytest.mark.parametrize(
    ("system", "low", "high", "edge"),
    [
        (Home(), [-3, 5, 0.2, 0], [7, 25, 0.5, 0.1], [0.1, 19.6]),
        (Chillers(2), [600, 600], [1000, 1000], [9, 11.9, 25.9]),
    ],
)
def test_exported_files_correct_actions_as_predict_does(system, low, high, edge, tmp_path, load_c):
    signals = np.random.default_rng(0).uniform(low, high, (60, len(low)))
    X, y = make_scenarios(system, 2, disturbances=signals, n_steps=8, random_state=0)
    policy = DPCPolicy(system, 2, hidden=(8,), epochs=1, random_state=0).fit(X, y)
    X[:, : system.n_states] = edge
    # Random weights make the network careless, however well it started.
    module, generator = policy.runner_.module, torch.Generator().manual_seed(0)
    for weights in module.parameters():
        weights.normal_(generator=generator)
    policy.runner_ = Runner(module, X.shape[1])
    actions = policy.predict(X)
    assert (actions != Runner(module.policy, X.shape[1])(X)).any(1).sum() >= 5

    export_c(policy, tmp_path / "policy.c")
    call = load_c(tmp_path / "policy.c")
    in_c = [call("predict", row, system.n_actions) for row in X]
    np.testing.assert_allclose(in_c, actions, atol=1e-6)
    export_onnx(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(str(tmp_path / "policy.onnx"))
    np.testing.assert_allclose(session.run(None, {"X": X})[0], actions, atol=1e-6)
