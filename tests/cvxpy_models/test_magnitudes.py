"""Models in the units that users have: money in millions, penalties, big-M rows."""

import cvxpy as cp
import numpy as np
import pytest

from estimators import LtOFRegressor
from ltof_gym.problems import from_cvxpy

rng = np.random.default_rng(0)


def merit_order(prices, capacities, demand):
    """The least cost of `demand`, from the cheapest source up."""
    order = np.argsort(prices)
    used = np.diff(np.minimum(np.cumsum(capacities[order]), demand), prepend=0)
    return used @ prices[order]


@pytest.mark.parametrize("penalty", [1e3, 1e7, 1e9])
def test_a_large_penalty_does_not_hide_the_prices(penalty):
    capacities, prices = np.array([3.0, 4, 5, 6]), cp.Parameter(4)
    x, short, demand = cp.Variable(4, nonneg=True), cp.Variable(nonneg=True), cp.Parameter()
    rules = [x <= capacities, cp.sum(x) + short >= demand]
    model = cp.Problem(cp.Minimize(prices @ x + penalty * short), rules)
    problem = from_cvxpy(model, [prices, demand], variables=[x, short])
    params = np.column_stack([rng.uniform(1, 2, (60, 4)), rng.uniform(4, 15, 60)])
    best = [merit_order(row[:4], capacities, row[4]) for row in params]
    np.testing.assert_allclose(problem.solve(params).objective, best, rtol=1e-6)
    decisions = LtOFRegressor(problem, epochs=1, random_state=0).fit(params).predict(params)
    np.testing.assert_allclose(problem.objective(decisions, params), best, rtol=1e-4)


@pytest.mark.parametrize("big", [1e3, 1e7, 1e9])
def test_a_big_m_row_stays_shut(big):
    x, opened, demand = cp.Variable(2, nonneg=True), cp.Variable(2, boolean=True), cp.Parameter()
    cost = np.array([1.0, 3.0]) @ x + np.array([10.0, 2.0]) @ opened
    model = cp.Problem(cp.Minimize(cost), [x <= big * opened, cp.sum(x) >= demand])
    demands = np.array([1.0, 3.0, 5.0, 9.0])
    solution = from_cvxpy(model, [demand], variables=[x, opened]).solve(demands[:, None])
    np.testing.assert_allclose(solution.objective, np.minimum(10 + demands, 2 + 3 * demands))


@pytest.mark.parametrize("risk", ["variance", "norm"])
@pytest.mark.parametrize("budget", [1e-3, 3e2, 1e4, 1e6, 1e9])
def test_a_risk_cap_gives_the_same_shares_of_any_budget(risk, budget):
    factors = np.random.default_rng(1).normal(size=(6, 6)) / 10
    returns = np.random.default_rng(2).uniform(0.02, 0.15, (5, 6))

    def build(total):
        x, mean = cp.Variable(6, nonneg=True), cp.Parameter(6)
        cap = {
            "variance": cp.quad_form(x, factors.T @ factors) <= (0.1 * total) ** 2,
            "norm": cp.norm(factors @ x) <= 0.1 * total,
        }[risk]
        return cp.Problem(cp.Maximize(mean @ x), [cp.sum(x) == total, cap]), mean

    model, mean = build(1.0)
    expected = []
    for mean.value in returns:
        expected.append(model.solve(cp.CLARABEL))
    model, mean = build(budget)
    solution = from_cvxpy(model, [mean]).solve(returns)
    assert solution.solved.all()
    np.testing.assert_allclose(solution.objective / budget, expected, rtol=1e-5)


def test_variables_in_mixed_units_reach_the_closed_form():
    units, x, target = np.array([1e-3, 1.0, 1e4, 1e6]), cp.Variable(4), cp.Parameter(4)
    model = cp.Problem(cp.Minimize(cp.sum_squares(x / units - target)), [x >= 0, x <= 2 * units])
    targets = rng.uniform(-1, 3, (8, 4))
    solution = from_cvxpy(model, [target]).solve(targets)
    np.testing.assert_allclose(solution.x / units, targets.clip(0, 2), atol=1e-4)


@pytest.mark.parametrize("kind", ["log", "norm", "integer"])
@pytest.mark.parametrize("budget", [1e6, 1e9])
def test_money_beside_fractions_gives_the_optimum_per_unit(kind, budget):
    def build(total):
        money, shares, prices = cp.Variable(5), cp.Variable(2), cp.Parameter(5)
        rules = [money >= 0, money <= total, cp.sum(money) == 2 * total, shares >= 0, shares <= 1]
        cost = prices @ money / total + cp.sum_squares(shares - prices[:2] / 3)
        if kind == "integer":
            used = cp.Variable(5, boolean=True)
            cost, rules = cost + cp.sum(used) / 10, [*rules, money <= total * used]
        else:
            cost += -cp.sum(cp.log(shares)) / 10 if kind == "log" else cp.norm(money) / total
        return cp.Problem(cp.Minimize(cost), rules), prices

    model, prices = build(1.0)
    prices.value = np.random.default_rng(0).uniform(0.5, 2, 5)
    expected = model.solve(cp.SCIP if kind == "integer" else cp.CLARABEL)
    model, unknown = build(budget)
    assert from_cvxpy(model, [unknown]).solve(prices.value).objective == pytest.approx(
        expected, 1e-5
    )


def test_a_budget_of_billions_is_met_as_closely_as_floats_allow():
    x, target = cp.Variable(5, nonneg=True), cp.Parameter(5)
    rules = [cp.sum(x) == 1e10, x[0] + 0.3 * x[1] <= 3e9]
    problem = from_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(x - target)), rules), [target])
    targets = rng.uniform(0, 6e9, (100, 5))
    model = LtOFRegressor(problem, epochs=3, random_state=0).fit(targets)
    np.testing.assert_allclose(model.predict(targets).sum(1), 1e10, rtol=1e-12)
    assert model.score(targets) > -0.01


def test_a_log_utility_never_gets_a_zero_share():
    x, weights = cp.Variable(5, nonneg=True), cp.Parameter(5, nonneg=True)
    problem = from_cvxpy(cp.Problem(cp.Maximize(weights @ cp.log(x)), [cp.sum(x) == 1]), [weights])
    params = rng.uniform(0.05, 1, (200, 5))
    shares = LtOFRegressor(problem, epochs=5, random_state=0).fit(params).predict(params)
    assert shares.min() > 0
    assert np.abs(shares - params / params.sum(1, keepdims=True)).mean() < 0.02
