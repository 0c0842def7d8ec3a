"""Traced programs against torch itself, in each of the three back ends."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from estimators.runtime.c_source import CFunction
from estimators.runtime.control_flow import while_loop
from estimators.runtime.onnx_file import to_onnx
from estimators.runtime.program import UntraceableError
from estimators.runtime.runner import Runner
from estimators.runtime.tracing import trace
from estimators.runtime.trees import tree_sum
from estimators.training.networks import MLP
from ltof_gym.structure import project_onto_simplex

WIDTH = 6
LEVELS = torch.tensor([[0.0, 1.0, 5.0], [2.0, 3.0, 4.0]], dtype=torch.float64)
MATRIX = torch.tensor(np.random.default_rng(0).normal(size=(WIDTH, 20)))


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x).double().reshape(len(x), -1)


def written_in_place(x):
    out = torch.ones(len(x), 5, dtype=x.dtype)
    out[:, 1:3] = x[:, 4:]
    out[:, 2] += x[:, 0]
    return out.mul_(2).relu_()


def nested_loops(x):
    def shrink(values, total):
        (halved,) = while_loop(lambda v: v.abs().amax(1) > 0.5, lambda v: [v / 2], [values], 9)
        return values.roll(1, 1) * 0.8, total + halved.flip(1) * x

    values, total = while_loop(
        lambda v, _: v.abs().sum(1) > 4.1, shrink, (x, torch.ones_like(x)), 2
    )
    return torch.cat([values.roll(1, 1), total], 1)


def forest(n_features, n_outputs, dtype):
    rng = np.random.default_rng(0)
    leaves = rng.normal(size=(9, 8, n_outputs)).astype(dtype).astype(float)
    splits = rng.integers(n_features, size=(9, 7)), rng.integers(-2, 3, size=(9, 7)) / 2
    return [torch.tensor(table) for table in (*splits, leaves)]


FOREST, SHARED_FOREST = forest(WIDTH, 5, np.float32), forest(2, 1, float)


def seeded_network(*layers):
    for parameter in nn.Sequential(*layers).parameters():
        parameter.data = torch.tensor(np.random.default_rng(1).normal(size=parameter.shape)).float()
    return nn.Sequential(*layers)


FORMULAS = {
    "arithmetic": lambda x: (1 - x) * x / (2 + x.abs()) + torch.add(x, x**3, alpha=0.1) - x**2,
    "smooth": lambda x: x.sin() + x.cos() + x.exp().log1p().sqrt() + x.tanh() + x.abs() ** 1.5,
    "rounding": lambda x: (3 * x).round() + x.floor() + x.ceil() + x.long() + x.sign(),
    "logic": lambda x: torch.where((x > 0) & ~(x >= 1) | (x == -1) | (x != x), x, 2.0),
    "any": lambda x: torch.stack([(x > 1).any(1), (x < 1).all(1), (x > 0).sum(1)], 1),
    "clamp": lambda x: x.clamp(-1, torch.inf).clamp(max=x[:, :1]) + x.clamp_min(0.3),
    "views": lambda x: torch.cat([x.view(-1, 2, 3).mT.flatten(1), x.flip(1)[:, [0, 0, 3]]], 1),
    "padding": lambda x: F.pad(x, (1, 2), value=3.0).roll(1, 1),
    "reductions": lambda x: x.amin(1) + x.mean(1) + x.max(1).values + x.norm(dim=1) + x.var(1),
    "middle axis": lambda x: x.view(-1, 3, 2).cumsum(1).sort(1).values.sum(2),
    "simplex": project_onto_simplex,
    "simplices": lambda x: project_onto_simplex(x.view(-1, 2, 3), 2.5),
    "diagonal": lambda x: x @ torch.diag(MATRIX[0, :WIDTH]).flip(0),
    "long sort": lambda x: (x.repeat(1, 20) * torch.arange(120)).sort(1).values,
    "lookup": lambda x: LEVELS[torch.arange(2), x.view(-1, 2, 3).argmax(-1)],
    "gather": lambda x: (
        x.gather(1, x.argmin(1, keepdim=True)) + LEVELS[0][x[:, :3].argmax(1)][:, None]
    ),
    "one hot": lambda x: F.one_hot(x.argmax(1), WIDTH) + (0 * x).scatter(1, x.argmin(1, True), 1.0),
    "softmax": lambda x: x.softmax(1) + x.sigmoid() + x.log_softmax(1),
    "products": lambda x: x @ MATRIX + (MATRIX.T @ x[..., None])[..., 0],
    "outer": lambda x: x.view(-1, 3, 2) @ x.view(-1, 2, 3),
    "sparse": lambda x: (0 * x).index_add(1, torch.tensor([0, 0, 2]), x[:, :3]),
    "loops": nested_loops,
    "swap": lambda x: torch.cat(
        while_loop(lambda a, _: a[:, 0] > 0, lambda a, b: (b, a), x.chunk(2, 1), 3), 1
    ),
    "trees": lambda x: tree_sum(x, *FOREST),
    "trees for each item": lambda x: tree_sum(x.reshape(-1, 2), *SHARED_FOREST),
    "in place": written_in_place,
    "empty parts": lambda x: torch.cat([x[:, :0] * 2, x[:, :0] @ MATRIX[:0], x], 1),
}
MODULES = {name: Formula(function) for name, function in FORMULAS.items()} | {
    "mlp": seeded_network(MLP(WIDTH, 3, [33, 16])),
    "activations": seeded_network(
        nn.Linear(WIDTH, 13), nn.LayerNorm(13), nn.SELU(), nn.Dropout(), nn.BatchNorm1d(13),
        nn.SiLU(), nn.LeakyReLU(), nn.Softplus(), nn.GELU("tanh"), nn.Hardtanh(), nn.ELU(),
    ),
}  # fmt: skip


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0).normal(size=(40, WIDTH))
    # Ties and exact halves are where sorting and rounding differ between libraries.
    return np.vstack([random, np.round(2 * random) / 2])


def expected(module, rows):
    return module.double().eval()(torch.tensor(rows)).detach().numpy()


@pytest.mark.parametrize("name", MODULES)
def test_the_interpreter_agrees_with_torch(name, rows):
    runner = Runner(MODULES[name], WIDTH)
    trace(runner.module, WIDTH)
    np.testing.assert_allclose(runner(rows), expected(MODULES[name], rows), atol=1e-11)
    np.testing.assert_array_equal(list(map(runner.step(), rows)), runner(rows))


@pytest.mark.parametrize("name", MODULES)
def test_onnxruntime_agrees_with_torch(name, rows):
    model = to_onnx(trace(MODULES[name].double().eval(), WIDTH))
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for batch in (rows, rows[:1]):
        result = session.run(None, {"X": batch})[0]
        np.testing.assert_allclose(result, expected(MODULES[name], batch), atol=1e-11)


def test_trees_are_walked_in_heap_order(rows):
    total = np.zeros((len(rows), 5))
    for row, result in zip(rows, total, strict=True):
        for columns, thresholds, leaves in zip(*(table.numpy() for table in FOREST), strict=True):
            node = 0
            while node < 7:
                node = 2 * node + (2 if row[columns[node]] > thresholds[node] else 1)
            result += leaves[node - 7]
    np.testing.assert_allclose(expected(MODULES["trees"], rows), total)


def test_repeated_work_is_done_once(rows):
    layer, other = (nn.Linear(rows.shape[1], 3).double() for _ in range(2))

    class Twice(nn.Module):
        def forward(self, x):
            return torch.cat([layer(x.exp()), layer(x.exp()).relu(), other(x.exp())], 1)

    operations = [step.operation for step in trace(Twice(), rows.shape[1]).steps]
    assert (operations.count("exp"), operations.count("linear")) == (1, 2)
    expected = Twice()(torch.tensor(rows)).detach()
    np.testing.assert_allclose(Runner(Twice(), rows.shape[1])(rows), expected)


def test_onnx_answers_a_row_that_is_not_finite_with_nan():
    program = trace(Formula(lambda x: x > 0), WIDTH, may_be_missing=[1])
    session = onnxruntime.InferenceSession(to_onnx(program).SerializeToString())
    rows = np.ones((4, WIDTH))
    rows[[1, 2, 3], [1, 0, 1]] = np.nan, np.nan, np.inf
    failed = np.isnan(session.run(None, {"X": rows})[0])
    assert not failed[:2].any() and failed[2:].all()


def test_c_agrees_with_torch(rows, tmp_path, load_c):
    for index, module in enumerate(MODULES.values()):
        source = CFunction(trace(module.double().eval(), WIDTH)).source
        source += f"int f{index}(const real *x, real *y) {{ return ltof_evaluate(x, y); }}\n"
        (tmp_path / f"{index}.c").write_text(source)
    call = load_c(*tmp_path.glob("*.c"))
    for index, (name, module) in enumerate(MODULES.items()):
        truth = expected(module, rows)
        results = [call(f"f{index}", row, truth.shape[1]) for row in rows]
        np.testing.assert_allclose(results, truth, atol=1e-11, err_msg=name)
    assert call("f0", np.full(WIDTH, np.nan), WIDTH) is None


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.sum() > 1e9 else 2 * x, "branches"),
        (lambda x: torch.tensor(x.numpy() * 2), "numpy"),
        (lambda x: x.argsort(1), "indices of a sort"),
        (lambda x: x.float(), "float32"),
    ],
)
def test_an_untraceable_module_is_named_and_still_runs(function, cause, rows):
    with pytest.raises(UntraceableError, match=cause):
        trace(Formula(function), WIDTH)
    runner = Runner(Formula(function), WIDTH)
    np.testing.assert_array_equal(runner(rows), expected(Formula(function), rows))
    np.testing.assert_array_equal(runner.step()(rows[0]), runner(rows)[0])


def test_a_step_checks_its_row(rows):
    step = Runner(MODULES["mlp"], WIDTH).step()
    np.testing.assert_array_equal(step([1, 2, 3, 4, 5, 6]), step(np.arange(1.0, 7.0)))
    np.testing.assert_array_equal(step(np.asfortranarray(rows)[0]), step(rows[0]))
    for bad, cause in [(np.zeros(5), "shape"), (rows, "shape"), (np.full(6, np.nan), "NaN")]:
        with pytest.raises(ValueError, match=cause):
            step(bad)


def test_one_step_serves_several_threads(rows):
    runner, many = Runner(MODULES["mlp"], WIDTH), np.tile(rows, (30, 1))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(runner.step(), many)), runner(many))


def test_fitting_and_predicting_never_import_torchs_compiler():
    script = """
import sys
from estimators import DPCPolicy
from ltof_gym.datasets import make_scenarios
from ltof_gym.systems import building
X, y = make_scenarios(building(), 2, n_samples=10)
DPCPolicy(building(), 2, epochs=1).fit(X, y).predict(X)
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
