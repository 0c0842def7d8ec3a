"""Estimators on linear and integer models."""

import cvxpy as cp
import numpy as np
import pytest
import torch
from scipy import stats

from benchmarks import user_models
from estimators import EPORegressor, LtOFRegressor, load, save
from estimators.decisions.baselines.spo import SPOPlus
from estimators.task.task import Task
from ltof_gym.datasets import make_knapsack, make_shortest_path
from ltof_gym.datasets.combinatorial import grid_arcs
from ltof_gym.problems import from_cvxpy


def fit(problem, *data, **settings):
    return LtOFRegressor(problem, **{"epochs": 2, "random_state": 0, **settings}).fit(*data)


@pytest.mark.parametrize(
    "name", ["transport", "lot_sizing", "unit_commitment", "uncertain_weights", "tail_risk"]
)
def test_known_parameters_give_feasible_decisions_near_the_optimum(name):
    problem, _, y = user_models.make(name, 44)
    model = fit(problem, y[4:])
    decisions = model.decide(y[:4])
    assert "solver" not in decisions.status
    assert problem.violation(decisions.x, y[:4]).max() <= 1e-6
    assert model.score(y[:4]) > -5e-3


@pytest.mark.parametrize(
    "settings",
    [
        {"rounding": "threshold"},
        {"method": "rounded", "rounding": "gumbel"},
        {"method": "direct", "rounding": "sigmoid"},
    ],
)
@pytest.mark.parametrize("make", [make_knapsack, make_shortest_path])
def test_every_prediction_is_integral_feasible_and_independent(make, settings, tmp_path):
    size = {"n_items": 10} if make is make_knapsack else {"grid": (3, 4)}
    problem, X, y = make(60, random_state=0, **size)
    model = fit(problem, X, y, **settings)
    rows = np.vstack([X[:6], 1e9 * X[6:9]])
    x = model.predict(rows)
    assert set(np.unique(x)) <= {0.0, 1.0}
    assert problem.violation(x, y[:1]).max() <= 1e-9
    np.testing.assert_array_equal(x, list(map(model.compile(), rows)))
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(rows[::-1]), x[::-1])


def test_a_priced_constraint_gets_the_quantile_that_its_price_calls_for():
    stock, demand = cp.Variable(integer=True), cp.Parameter()
    written = cp.Problem(cp.Minimize(stock), [stock >= demand])
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 1)), rng.gamma(4, 100, (3000, 1))
    model = fit(from_cvxpy(written, violation_price=10.0), X, y)
    assert model.predict([[0.0]])[0, 0] == pytest.approx(stats.gamma(4, scale=100).ppf(0.9), 0.08)


def test_sales_follow_the_order_and_survive_saving(tmp_path):
    problem, X, y = user_models.make("sales_as_variables", 200)
    model = fit(problem, X, y)
    parts = problem.unpack(model.predict(X))
    sold, (order,) = parts.pop(*problem.recourse), parts.values()
    np.testing.assert_allclose(sold, np.minimum(order, model.predict_parameters(X)))
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))


def test_integers_with_a_quadratic_cost_or_a_curved_constraint():
    count, target = cp.Variable(3, integer=True), cp.Parameter(3)
    y = np.random.default_rng(0).uniform(0, 5, (60, 3))
    nearest = from_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(count - target))))
    assert np.abs(fit(nearest, y).predict(y) - y).max() < 0.7
    ball = from_cvxpy(cp.Problem(cp.Maximize(target @ count), [cp.norm(count) <= 3.2]))
    assert ball.violation(fit(ball, y).predict(y[:3]), y[:3]).max() <= 1e-6


def test_an_unbounded_model_and_an_infeasible_row_are_named():
    x, p = cp.Variable(2, nonneg=True), cp.Parameter(2)
    y = np.random.default_rng(0).uniform(1, 2, (20, 2))
    with pytest.raises(ValueError, match="unbounded"):
        fit(from_cvxpy(cp.Problem(cp.Maximize(p @ x))), y)
    model = fit(from_cvxpy(cp.Problem(cp.Minimize(cp.sum(x)), [x >= p, cp.sum(x) <= 5])), y)
    assert list(model.decide([[1.0, 1.0], [4.0, 4.0]]).status) == ["restored", "failed"]
    with pytest.raises(ValueError, match="No feasible decision"):
        model.predict([[4.0, 4.0]])


def test_spo_plus_follows_its_definition():
    problem, X, y = make_shortest_path(5, grid=(3, 3), random_state=0)
    learner = SPOPlus(Task(problem, X, y, False, np.random.default_rng(0)), torch.nn.Identity())
    estimate, optima = torch.tensor(y[::-1].copy(), requires_grad=True), problem.solve(y).x
    loss = learner(estimate, torch.tensor(y), torch.tensor(optima)) * learner.task.units.cost
    reflected = problem.solve(2 * y[::-1] - y)
    value = 2 * (y[::-1] * optima).sum(1) - (y * optima).sum(1) - reflected.objective
    assert loss.item() == pytest.approx(value.mean())
    slope = torch.autograd.grad(loss, estimate)[0] * len(y)
    np.testing.assert_allclose(slope, 2 * (optima - reflected.x), atol=1e-9)


def test_spo_plus_learns_from_scratch_and_names_its_limit():
    problem, X, y = make_shortest_path(300, grid=(3, 3), noise=0, random_state=0)
    model = EPORegressor(problem, "spo+", pretrain=False, epochs=15, random_state=0).fit(X, y)
    assert model.score(X[:50], y[:50]) > -0.03
    problem, X, y = user_models.make("transport_to_demand", 20)
    with pytest.raises(ValueError, match="in no constraint"):
        EPORegressor(problem, "spo+", epochs=1).fit(X, y)


def test_the_grid_model_agrees_with_dijkstra():
    from scipy import sparse

    problem, _, y = make_shortest_path(3, grid=(3, 5), random_state=0)
    for costs, length in zip(y, problem.solve(y).objective, strict=True):
        graph = sparse.csr_matrix((costs, tuple(grid_arcs((3, 5)).T)), (15, 15))
        assert length == pytest.approx(sparse.csgraph.dijkstra(graph, indices=0)[-1])


def test_integers_in_the_hundreds_of_thousands_need_no_solver():
    made, value = cp.Variable(3, integer=True), cp.Parameter(3)
    rules = [made >= 0, np.array([[3.1, 2.2, 1.3], [1, 2.5, 4]]) @ made <= [1e6, 2e6]]
    y = np.random.default_rng(0).uniform(1, 2, (20, 3))
    model = fit(from_cvxpy(cp.Problem(cp.Maximize(value @ made), rules)), y)
    assert "solver" not in model.decide(y).status
    assert model.score(y[:5]) > -1e-5
