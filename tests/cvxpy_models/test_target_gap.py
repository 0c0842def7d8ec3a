"""`target_gap` through the estimator, against cvxpy's own solves and closed forms."""

import cvxpy as cp
import numpy as np
import pytest

from estimators import LtOFRegressor, load, save
from estimators.feasibility import Search
from estimators.feasibility.search import router
from ltof_gym.problems import from_cvxpy


def lot_sizing(items=2, days=8, amounts=1.0, money=1.0, rows=1.0):
    """The model, with its quantities, costs and constraints each in any unit."""
    made, stock = (cp.Variable((items, days), nonneg=True) for _ in range(2))
    setup, demand = cp.Variable((items, days), boolean=True), cp.Parameter((items, days))
    rules = [
        rows * (stock @ np.eye(days, k=1) + made - stock) == rows * demand,
        rows * made <= rows * 60 * amounts * setup,
        made.sum(axis=0) <= 25 * items * amounts,
    ]
    model = cp.Problem(cp.Minimize(money * cp.sum(stock / amounts + 30 * setup)), rules)
    demands = np.random.default_rng(0).uniform(4, 16, (44, items * days))
    return from_cvxpy(model, [demand]), amounts * demands


def fit(problem, *data, **settings):
    return LtOFRegressor(problem, **{"epochs": 2, "random_state": 0, **settings}).fit(*data)


@pytest.fixture(scope="module")
def optima():
    problem, demands = lot_sizing()
    return problem.solve(demands[:4]).objective


@pytest.mark.parametrize(
    ("amounts", "money", "rows", "dense"), [(1e9, 1e-9, 1e-6, True), (1e-9, 1e9, 1e3, False)]
)
def test_the_gap_is_met_in_any_units(amounts, money, rows, dense, optima, monkeypatch, tmp_path):
    if not dense:
        monkeypatch.setattr(router, "MAX_ENTRIES", 0)
    problem, demands = lot_sizing(amounts=amounts, money=money, rows=rows)
    model = fit(problem, demands[4:])
    x = model.predict(demands[:4])
    assert not problem.violation(x, demands[:4]).any()
    assert problem.objective(x, demands[:4]).sum() / money <= 1.01 * optima.sum()
    assert model.report_.gap <= 0.01
    assert ("pivots" in model.report_.route) == dense
    np.testing.assert_array_equal(x, list(map(model.compile(), demands[:4])))
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(demands[3::-1]), x[::-1])


def test_the_solver_takes_over_where_no_search_is_near_enough(optima, monkeypatch):
    monkeypatch.setattr(router, "MAX_ENTRIES", 0)
    monkeypatch.setattr(router, "NEIGHBORHOODS", ())
    problem, demands = lot_sizing()
    strict, loose = (fit(problem, demands[24:], target_gap=gap) for gap in (0.002, 1.0))
    assert strict.report_.route.startswith("solver") and "dive" in loose.report_.route
    decisions = strict.decide(demands[:4])
    assert set(decisions.status) == {"solver"}
    assert problem.objective(decisions.x, demands[:4]).sum() <= 1.005 * optima.sum()
    # Even the poor route says how poor it is.
    gap = problem.objective(loose.predict(demands[:4]), demands[:4]).sum() / optima.sum() - 1
    assert gap > 0.05 and loose.report_.gap == pytest.approx(gap, abs=0.2)


def test_a_row_without_a_feasible_plan_fails_alone():
    problem, demands = lot_sizing()
    model = fit(problem, demands[24:], feasibility=Search(budget=20))
    decisions = model.decide(demands[:2] * [[1], [100]])
    assert model.report_.route == "search: 20 pivots"
    assert decisions.status[1] == "failed" and np.isfinite(decisions.x[0]).all()


def test_a_fit_out_of_time_still_decides_within_the_gap(optima, monkeypatch):
    monkeypatch.setattr(router, "MAX_ENTRIES", 0)
    problem, demands = lot_sizing()
    model = fit(problem, demands[4:], max_seconds=1e-3)
    assert model.report_.route == "solver: gap 1%"
    assert problem.objective(model.predict(demands[:4]), demands[:4]).sum() <= 1.01 * optima.sum()


@pytest.mark.parametrize("power", [2, 4])
def test_the_continuous_part_is_optimal_for_the_chosen_integers(power):
    """Two numbers with a whole difference: each moves half way. Only squares are matrices."""
    x, k, target = cp.Variable(2, name="x"), cp.Variable(integer=True, name="k"), cp.Parameter(2)
    written = cp.Problem(cp.Minimize(1 + cp.sum(cp.power(x - target, power))), [x[0] - x[1] == k])
    problem = from_cvxpy(written, [target])
    targets = np.random.default_rng(0).uniform(-4, 4, (40, 2))
    test, model = targets[:10], fit(problem, targets[10:])
    decisions = model.predict(test)
    miss = problem.unpack(decisions)["k"].ravel() - (test[:, 0] - test[:, 1])
    costs = problem.objective(decisions, test)
    np.testing.assert_allclose(costs, 1 + 2 * (miss / 2) ** power, atol=1e-6)
    assert costs.mean() <= 1.02 * (1 + 2 * ((miss - miss.round()) / 2) ** power).mean()


def test_a_known_capacity_holds_beside_unknown_values():
    rng = np.random.default_rng(0)
    take, value, capacity = cp.Variable(10, boolean=True), cp.Parameter(10), cp.Parameter()
    weights = rng.uniform(1, 3, 10)
    written = cp.Problem(cp.Maximize(value @ take), [weights @ take <= capacity])
    problem = from_cvxpy(written, [value], known=[capacity])
    X = np.column_stack([rng.normal(size=(80, 2)), rng.uniform(3, 15, 80)])
    y = 5 + X[:, :2] @ rng.normal(size=(2, 10))
    model = fit(problem, X[10:], y[10:], forecaster="linear")
    assert (model.predict(X[:10]) @ weights <= X[:10, 2]).all()
    assert model.score(X[:10], y[:10]) > -0.01
