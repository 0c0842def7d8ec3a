"""Second stages against cvxpy's solve with the first stage fixed, and the guess of recourse."""

import cvxpy as cp
import numpy as np
import pytest
import torch

from benchmarks import user_models
from benchmarks.recourse_models import MODELS, farmer, reserves
from ltof_gym.metrics import assess, violation_prices
from ltof_gym.problems import Problem, from_cvxpy
from ltof_gym.problems.fixing import with_fixed
from ltof_gym.problems.scenarios import sample_average

YIELDS = np.outer([0.8, 1.0, 1.2], [2.5, 3.0, 20.0])


def with_first_stage_at(model, x, row):
    ends = np.cumsum([p.size for p in model.typical])
    for parameter, part in zip(model.typical, np.split(row, ends), strict=False):
        parameter.value = part.reshape(parameter.shape)
    fixed = cp.Problem(model.written.objective, [*model.written.constraints, model.first[0] == x])
    return fixed.solve(cp.HIGHS if fixed.is_lp() else cp.CLARABEL, ignore_dpp=True)


def cases(name):
    model, rng = MODELS[name](), np.random.default_rng(0)
    problem, y = model.translated(), model.outcomes(4, rng)[1]
    x = problem.first_stage.solve(y[::-1]).x
    if not problem.integrality.any():
        x = 0.9 * x + 1 if name == "farmer" else 2.5 * x + rng.uniform(size=x.shape)
    return model, problem, x, y


@pytest.mark.parametrize("name", MODELS)
def test_the_second_stage_is_the_optimum_with_the_first_fixed(name):
    model, problem, x, y = cases(name)
    assert not problem.completes_by_formula
    expected = [with_first_stage_at(model, *case) for case in zip(x, y, strict=True)]
    np.testing.assert_allclose(problem.first_stage.objective(x, y), expected, rtol=1e-6)
    whole = problem.solve_recourse(x, y)
    np.testing.assert_allclose(problem.objective(whole, y), expected, rtol=1e-6)
    assert problem.is_feasible(whole, y).all()
    np.testing.assert_array_equal(problem.solve_recourse(whole[2], y[2])[0], whole[2])


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_of_the_priced_cost_matches_a_finite_difference(name):
    _, problem, x, y = cases(name)
    rng, first = np.random.default_rng(1), problem.to_learn(y, all_known=False)
    x = 0.5 * x + rng.uniform(0.05, 0.1, x.shape)
    tensor, step = torch.tensor(x, requires_grad=True), 1e-4 * x * rng.normal(size=x.shape)
    (slope,) = torch.autograd.grad(first.cost(tensor, torch.tensor(y)).sum(), tensor)
    change = (first.cost(x + step, y) - first.cost(x - step, y)) / 2
    np.testing.assert_allclose((slope.numpy() * step).sum(1), change, rtol=2e-2)


@pytest.mark.parametrize(("area", "mass", "money"), [(1e-6, 1e7, 1e-9), (1e5, 1e-8, 1e9)])
def test_the_second_stage_follows_the_units(area, mass, money):
    acres, yields = cp.Variable(nonneg=True), cp.Parameter()
    quota, surplus = cp.Variable(bounds=[0, 6000 * mass]), cp.Variable(bounds=[0, 1e9 * mass])
    profit = money * ((36 * quota + 10 * surplus) / mass - 260 * acres / area)
    written = cp.Problem(cp.Maximize(profit), [(quota + surplus) / mass <= yields * acres / area])
    first = from_cvxpy(written, recourse=[quota, surplus]).first_stage
    found = first.objective([[300 * area]], [[16.0], [24.0]])
    np.testing.assert_allclose(found / money, [94_800, 150_000])


def test_the_farmers_scenarios_give_the_textbook_plan():
    problem = farmer().translated()
    plan = sample_average(problem, 3).solve(YIELDS.ravel())
    np.testing.assert_allclose(plan.x[0, :3], [170, 80, 250], rtol=1e-6)
    assert plan.objective[0] == pytest.approx(-108_390)
    assert assess(problem, problem.solve_recourse(plan.x[:, :3], YIELDS), YIELDS).regret.mean() == (
        pytest.approx(7015.56, abs=0.01)
    )


@pytest.mark.parametrize("price", [None, 50.0])
def test_an_infeasible_second_stage_is_priced_and_reported(price):
    problem, load = reserves().translated(violation_price=price), np.array([[10.0, 20, 35, 30]])
    whole = problem.solve_recourse([10.0, 10, 10], load)
    np.testing.assert_allclose(whole[0, 3:].reshape(3, 4).sum(0), [10, 20, 30, 30], rtol=1e-6)
    assessment = assess(problem, whole, load)
    assert not assessment.feasible[0] and assessment.violation[0] == pytest.approx(5, rel=1e-5)
    assert assessment.regret[0] >= 5 * 0.999 * violation_prices(problem, load)[12 + 2]
    assert problem.first_stage.objective([10.0, 10, 10], load)[0] == np.inf


def test_hindsight_too_pays_where_no_first_stage_is_enough():
    size, made, bought = (cp.Variable(bounds=[0, most]) for most in (10, 99, 1))
    demand = cp.Parameter()
    rules = [made <= size, made + bought >= demand]
    written = cp.Problem(cp.Minimize(size + made + 3 * bought), rules)
    later = [made, bought]
    problem = from_cvxpy(written, variables=[size, *later], recourse=later, violation_price=50.0)
    assessment = assess(problem, [[8.0, 0, 0]], [[14.0]])
    assert (assessment.optimum[0], assessment.regret[0]) == pytest.approx((173, 96))


@pytest.mark.parametrize(
    ("cost", "reason"),
    [(lambda y: cp.sum(cp.exp(y)), "operation 'exp'"), (lambda y: y[0] * y[1], "not convex")],
)
def test_other_second_stages_are_refused(cost, reason):
    x, y, p = cp.Variable(), cp.Variable(2, bounds=[0, 5], name="y"), cp.Parameter()
    with pytest.raises(ValueError, match=f"y can't be recourse, because .*{reason}"):
        from_cvxpy(cp.Problem(cp.Minimize(x + cost(y)), [x + cp.sum(y) >= p]), recourse=[y])


a, b, c = (cp.Variable(2, nonneg=True, name=name) for name in "abc")
d = cp.Parameter(2, name="d")
DOUBTFUL = {
    "either could cover": (a + 3 * b, [a + b >= d]),
    "stock balance": (2 * a + b + 8 * c, [b - c == cp.cumsum(a - d)]),
    "salvage follows sales": (2 * a - 5 * b - c, [b <= d, b + c <= a]),
    "production or capacity": (a + b - 5 * c, [c <= d, c <= b, b <= a]),
    "may fall short": (a + b, [b >= d, b <= a]),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_doubtful_recourse_is_refused_once_parameters_are_unknown(name):
    cost, rules = DOUBTFUL[name]
    written, y = cp.Problem(cp.Minimize(cp.sum(cost)), rules), np.ones((3, 2))
    problem = from_cvxpy(written)
    assert problem.recourse == [] and problem.to_learn(y, all_known=True) is problem
    with pytest.raises(ValueError, match=r"candidates are [abc].*recourse="):
        problem.to_learn(y, all_known=False)
    for stated in (from_cvxpy(written, recourse=[]), from_cvxpy(written, known=[d])):
        assert stated.to_learn(y, all_known=False) is stated


@pytest.mark.parametrize("name", ["transport_to_demand", "blending", "uncertain_weights"])
def test_a_lone_decision_needs_no_statement(name):
    problem = from_cvxpy(user_models.MODELS[name](np.random.default_rng(0))[0])
    assert problem.to_learn(np.ones((1, problem.n_parameters)), all_known=False) is problem


class Cover(Problem):
    """Buy two goods, of which the first must cover the parameter and the second is half of it."""

    def objective(self, x, params):
        return x.sum(-1)

    def inequalities(self, x, params):
        return params - x[:, :1]

    def equalities(self, x, params):
        return 2 * x[:, 1:] - x[:, :1]


@pytest.mark.parametrize("translated", [False, True])
def test_scenarios_and_fixed_variables_have_their_closed_forms(translated):
    x, p = cp.Variable(2), cp.Parameter()
    written = cp.Problem(cp.Minimize(cp.sum(x)), [x[0] >= p, 2 * x[1] == x[0]])
    problem, outcomes = from_cvxpy(written) if translated else Cover(2, 1), [4.0, 8.0, 2.0, 6.0]
    for prices, order in ((None, 8), (np.full(4, 4.0), 6)):
        found = sample_average(problem, 4, prices).solve(outcomes).x[0, :2]
        np.testing.assert_allclose(found, [order, order / 2], rtol=1e-5)
    rest = with_fixed(problem, np.array([False, True])).solve([[1.0, 3.0]])
    np.testing.assert_allclose([rest.x[0, 0], rest.objective[0]], [6, 9], rtol=1e-6)
