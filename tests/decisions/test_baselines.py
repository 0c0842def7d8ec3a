import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR

from estimators import EPORegressor, LtOFRegressor, TwoStageRegressor
from estimators.decisions.baselines.solver_layer import SolverLayer
from estimators.task.task import Task
from ltof_gym.datasets import make_dc3_benchmark, make_nonconvex_qp, make_portfolio
from tests.decisions.zoo import Cover, InBall, noisy_data

PROBLEM, X, Y = make_portfolio(500, 1, n_assets=6, random_state=0)
NONCONVEX = make_nonconvex_qp(60, 1, n_variables=4, n_equalities=1, random_state=0)


def test_two_stage_solves_for_the_regressors_estimate():
    model = TwoStageRegressor(PROBLEM, LinearRegression()).fit(X, Y)
    np.testing.assert_allclose(model.predict(X[:9]), PROBLEM.solve(Y[:9]).x, atol=1e-7)
    np.testing.assert_allclose(model.compile()(X[0]), model.predict(X[:1])[0], atol=1e-9)
    assert TwoStageRegressor(PROBLEM).fit(Y).score(Y[:9]) == pytest.approx(0, abs=1e-9)


def test_two_stage_takes_a_single_target_regressor_that_selects_columns_by_name():
    table = pd.DataFrame(Y[:80], columns=list("abcdef"))
    chosen = make_column_transformer(("passthrough", ["a", "b"]))
    model = TwoStageRegressor(PROBLEM, make_pipeline(chosen, SVR(epsilon=0.01))).fit(table, Y[:80])
    assert np.corrcoef(model.predict_parameters(table)[:, 0], Y[:80, 0])[0, 1] > 0.9


def test_two_stage_says_so_when_it_retreats_from_an_unsolvable_estimate():
    model = TwoStageRegressor(Cover(1), LinearRegression()).fit([[0], [1]], [10, 20])
    with pytest.warns(UserWarning, match="1 row"):
        decisions = model.decide([[1], [10]])
    assert list(decisions.status) == ["solver", "fallback"]
    np.testing.assert_allclose(decisions.x[:, 0], [20, 15 + 0.75 * 95], atol=1e-5)


@pytest.mark.parametrize(
    ("problem", "params"),
    [
        (PROBLEM, Y),
        (NONCONVEX[0], NONCONVEX[2]),
        make_dc3_benchmark(9, n_variables=6, random_state=0)[:2],
        (InBall(3, bounds=(-0.5, None)), noisy_data(9, 3)[1]),
    ],
)
def test_the_solver_layer_has_the_solvers_optima_and_their_finite_differences(problem, params):
    layer = SolverLayer(Task(problem, params[:9], params[:9], True, np.random.default_rng(0)))
    rows = torch.tensor(params[:4], requires_grad=True)
    x, solved = layer(rows)
    assert solved.all()
    np.testing.assert_allclose(x.detach(), layer.problem.solve(params[:4]).x, atol=1e-7)
    weights, move = (np.random.default_rng(1).normal(size=a.shape) for a in (x, rows))
    (x * torch.tensor(weights)).sum().backward()
    after, before = (layer.solve(params[:4] + step * move) for step in (1e-4, -1e-4))
    expected = ((after - before) * weights).sum(1) / 2e-4
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose((rows.grad.numpy() * move).sum(1), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(("problem", "X", "y"), [(PROBLEM, X, Y), NONCONVEX])
def test_epo_learns_from_the_cost_alone(problem, X, y):
    settings = {"network": (), "epochs": 3, "batch_size": 16, "learning_rate": 0.03}
    model = EPORegressor(problem, pretrain=False, random_state=0, **settings).fit(X, y)
    constant = TwoStageRegressor(problem, LinearRegression()).fit(0 * X, y)
    assert model.score(X[:20], y[:20]) > 0.5 * constant.score(0 * X[:20], y[:20])


def test_epo_through_a_proxy_leaves_it_frozen_and_decides_with_it():
    proxy = LtOFRegressor(PROBLEM, epochs=4, random_state=0).fit(Y)
    before = proxy.predict(Y)
    model = EPORegressor(PROBLEM, proxy=FrozenEstimator(proxy), pretrain=False, epochs=8)
    x = model.set_params(random_state=0).fit(X, Y).predict(X)
    np.testing.assert_array_equal(proxy.predict(Y), before)
    np.testing.assert_allclose(x, proxy.predict(model.predict_parameters(X)), atol=1e-9)
    np.testing.assert_allclose(model.compile()(X[0]), x[0], atol=1e-9)
    losses = [epoch["train_loss"] for epoch in model.history_.epochs]
    assert losses[-1] < losses[0]
    with pytest.raises(ValueError, match="proxy must be"):
        EPORegressor(PROBLEM, proxy=TwoStageRegressor(PROBLEM), epochs=1).fit(X, Y)
