"""Whole models against cvxpy's own solves, and the errors that name a cause."""

import copy
import pickle

import cvxpy as cp
import numpy as np
import pytest
from sklearn.base import clone

from benchmarks import user_models
from ltof_gym.metrics import assess
from ltof_gym.problems import from_cvxpy

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:cvxpy")
COVARIANCE = np.array([[2.0, 0.5, 0.0], [0.5, 1.0, 0.2], [0.0, 0.2, 1.5]])


def solved_by_cvxpy(written, parameters, row):
    for parameter, part in zip(
        parameters, np.split(row, np.cumsum([p.size for p in parameters])), strict=False
    ):
        parameter.value = part.reshape(parameter.shape)
    solver = cp.HIGHS if written.is_lp() else cp.SCIP if written.is_mixed_integer() else cp.CLARABEL
    return written.solve(solver, ignore_dpp=True)


@pytest.mark.parametrize("name", sorted(set(user_models.MODELS) - {"few_assets"}))
def test_realistic_models_have_the_optimum_of_cvxpy(name):
    written, typical = user_models.MODELS[name](np.random.default_rng(0))
    problem, _, y = user_models.make(name, 1)
    solution = problem.solve(y)
    expected = solved_by_cvxpy(written, list(typical), y[0])
    assert solution.objective[0] == pytest.approx(expected, rel=1e-4)
    assert problem.violation(solution.x, y)[0] <= 1e-6
    theirs = np.concatenate([variable.value.ravel() for variable in written.variables()])
    assert problem.objective(theirs, y)[0] == pytest.approx(expected, rel=1e-6)


CONVEX = {
    "not DPP": lambda x, p: cp.multiply(p, p) @ x + cp.sum_squares(cp.multiply(p, x - p)),
    "quad_over_lin": lambda x, p: cp.quad_over_lin(x - p, x[0] + 1) + cp.sum_squares(x) / p[0],
    "exponentials": lambda x, p: cp.log_sum_exp(x - p) + cp.sum(cp.logistic(-x) + cp.xexp(x)),
    "divergence": lambda x, p: cp.sum(cp.kl_div(x, p)),
    "means": lambda x, p: p @ x - cp.geo_mean(x, [1, 2, 1]) - cp.harmonic_mean(x),
    "powers": lambda x, p: cp.sum((x - p) ** 4 + x**1.5 - cp.sqrt(x) + cp.inv_pos(x)),
    "norms": lambda x, p: cp.pnorm(x - p, 3) + p[0] * cp.norm_inf(x) + cp.sum_largest(x, 2),
}


@pytest.mark.parametrize("name", CONVEX)
def test_convex_atoms_are_solved_as_cvxpy_solves_them(name):
    x, p = cp.Variable(3, nonneg=True), cp.Parameter(3, nonneg=True)
    written, row = (
        cp.Problem(cp.Minimize(CONVEX[name](x, p)), [cp.sum(x) <= 2]),
        np.array([1, 2, 0.5]),
    )
    solution = from_cvxpy(written, [p]).solve(row)
    assert solution.status[0] == "optimal"
    assert solution.objective[0] == pytest.approx(solved_by_cvxpy(written, [p], row), abs=1e-5)


def test_a_covariance_may_be_a_parameter():
    x, risk = cp.Variable(3), cp.Parameter((3, 3), PSD=True)
    problem = from_cvxpy(cp.Problem(cp.Minimize(cp.quad_form(x, risk)), [cp.sum(x) == 1]))
    weights = np.linalg.solve(COVARIANCE, np.ones(3))
    np.testing.assert_allclose(
        problem.solve(COVARIANCE.ravel()).x[0], weights / weights.sum(), 1e-4
    )


def test_a_model_that_is_not_dcp_gets_a_local_optimum():
    x, p = cp.Variable(2, bounds=[0, 3]), cp.Parameter()
    solution = from_cvxpy(cp.Problem(cp.Maximize(x[0] * x[1]), [cp.sum(x) <= p])).solve([2.0])
    assert solution.status[0] == "local"
    np.testing.assert_allclose(solution.x, [[1, 1]], atol=1e-6)


def test_the_portfolio_gets_its_structure_and_the_users_objects_stay_as_they_were():
    x, gain = cp.Variable(3, name="w"), cp.Parameter(3, name="gain", value=np.ones(3))
    aversion = cp.Parameter(nonneg=True, value=2.0)
    objective = cp.Maximize(gain @ x - aversion * cp.quad_form(x, COVARIANCE))
    written = cp.Problem(objective, [cp.sum(x) == 1, x >= 0])
    value, before = written.solve(cp.CLARABEL), copy.copy(x.value)
    problem = from_cvxpy(written, [gain])
    assert problem.simplex_total == 1 and problem.maximize
    np.testing.assert_allclose(problem.quadratic_cost.dense_hessian, 4 * COVARIANCE, atol=1e-12)
    solution = problem.solve([[3.0, 0, 0]])
    assert written.value == value and (x.value == before).all() and (gain.value == 1).all()
    aversion.value = 100.0
    twin = pickle.loads(pickle.dumps(clone(problem)))
    np.testing.assert_array_equal(twin.solve([[3.0, 0, 0]], cache=False).x, solution.x)


def test_attributes_layout_and_names():
    plan = cp.Variable((2, 2), symmetric=True, bounds=[-1, np.array([[1, 2], [2, 4]])], name="plan")
    limit = cp.Parameter(name="limit")
    count = cp.Variable(integer=True, bounds=[0.5, limit], name="count")
    mixed = cp.Variable(2, boolean=[(0,)], nonpos=False, name="mixed")
    value = cp.Parameter((2, 2), name="value")
    objective = cp.Maximize(cp.sum(cp.multiply(value, plan)) + count + cp.sum(mixed))
    written = cp.Problem(objective, [cp.abs(mixed) <= 1.5])
    problem = from_cvxpy(written, [value, limit], [count, plan, mixed])
    assert problem.variable_names[:3] == ["count", "plan[0,0]", "plan[0,1]"]
    assert problem.is_polyhedral and problem.lower[0] == 1
    params = problem.pack_parameters(value=[[1, 3], [-1, -1]], limit=[2.5, 7])
    np.testing.assert_array_equal(params[1], [1, 3, -1, -1, 7])
    decisions = problem.unpack(problem.solve(params).x)
    np.testing.assert_allclose(decisions["count"], [2, 7])
    np.testing.assert_allclose(decisions["plan"][0], [[1, 2], [2, -1]])
    np.testing.assert_allclose(decisions["mixed"][0], [1, 1.5])


def test_loops_give_as_few_operations_as_vectors():
    x, p = cp.Variable(30), cp.Parameter(30)
    cost = sum(cp.abs(x[i] - p[i]) + cp.square(x[i]) for i in range(30))
    assert len(from_cvxpy(cp.Problem(cp.Minimize(cost))).model.tape.nodes) == 2


def test_nearest_meets_a_conic_constraint():
    x, p = cp.Variable(2), cp.Parameter(2)
    problem = from_cvxpy(cp.Problem(cp.Minimize(p @ x), [cp.SOC(cp.Constant(1), x)]))
    np.testing.assert_allclose(problem.nearest([3.0, 4.0]).x, [[0.6, 0.8]], atol=1e-5)


def newsvendor(style):
    order, demand = cp.Variable(2, nonneg=True, name="order"), cp.Parameter(2, nonneg=True)
    over, under = (cp.Variable(2, nonneg=True, name=name) for name in ("over", "under"))
    cost, rules = {
        "inequalities": (over + 4 * under, [over >= order - demand, under >= demand - order]),
        "balance": (over + 4 * under, [order - demand == over - under]),
        "sales": (order - 5 * over + 4 * demand, [over <= order, over <= demand]),
    }[style]
    return cp.Problem(cp.Minimize(cp.sum(cost)), rules), order


@pytest.mark.parametrize("style", ["inequalities", "balance", "sales"])
def test_slack_variables_settle_under_the_true_demand(style):
    written, order = newsvendor(style)
    slacks = [variable for variable in written.variables() if variable is not order]
    problem = from_cvxpy(written, recourse=slacks if style == "balance" else None)
    assert problem.first_stage.variable_names == ["order[0]", "order[1]"]
    planned = problem.solve([[10.0, 10.0]]).x
    assessment = assess(problem, planned, [[7.0, 12.0]])
    assert assessment.regret[0] == pytest.approx(3 * 1 + 2 * 4) and assessment.feasible[0]
    completed = problem.complete(np.array([[10.0, 10.0]]), np.array([[7.0, 12.0]]))
    assert problem.violation(completed, [[7.0, 12.0]])[0] == 0
    assert not assess(from_cvxpy(written, recourse=[]), planned, [[7.0, 12.0]]).feasible[0]


def test_squared_and_priced_recourse_matches_a_solve_with_the_decision_fixed():
    made, short, sold = cp.Variable(2), cp.Variable(2, nonneg=True), cp.Variable(2, nonneg=True)
    demand, price = cp.Parameter(2), cp.Parameter(2)
    objective = cp.Minimize(cp.sum(made) + cp.sum_squares(short) - price @ sold)
    rules = [short >= demand - made, sold <= made, sold <= demand, sold <= 4]
    problem = from_cvxpy(cp.Problem(objective, rules), [demand, price], recourse=[short, sold])
    row, fixed = np.array([5.0, 2.0, 3.0, -1.0]), np.array([4.5, 3.0])
    expected = solved_by_cvxpy(cp.Problem(objective, [*rules, made == fixed]), [demand, price], row)
    assert problem.first_stage.objective(fixed, row)[0] == pytest.approx(expected, abs=1e-6)


x, k = cp.Variable(2, name="x"), cp.Variable(integer=True, name="k")
p, other = cp.Parameter(2, name="p"), cp.Parameter(name="other")
FAULTS = {
    "lambda_max is not supported": ([cp.lambda_max(cp.diag(x)) <= 1], {}),
    "PSD constraints": ([cp.diag(x) >> 0], {}),
    "other has no value": ([x <= other], {}),
    "infeasible: no value of x.0.": ([x >= 1, x <= 0], {}),
    "infeasible: no whole number of k": ([k >= 0.2, k <= 0.8], {}),
    "infeasible: no decision meets": ([cp.sum(x) == 1, 2 * cp.sum(x) == 3], {}),
    "infeasible: no decision": ([cp.norm(x) <= 1, cp.sum(x) >= 2], {}),
    "contains NaN": ([x <= np.array([1, np.nan])], {}),
    "other, which is not in the model": ([], {"parameters": [p, other]}),
    "lists p twice": ([], {"parameters": [p, p]}),
    "must list cvxpy Parameters": ([], {"parameters": [x]}),
    "but lacks k": ([k >= 0], {"variables": [x]}),
    "k can.t be recourse, because some are integers": ([k >= p[0]], {"recourse": [k]}),
    "20,000 scalar variables": ([cp.Variable((10**5, 10**5)) >= 0], {}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(message):
    rules, arguments = FAULTS[message]
    with pytest.raises(ValueError, match=message):
        from_cvxpy(cp.Problem(cp.Minimize(p @ x), rules), **{"parameters": [p], **arguments})


@pytest.mark.parametrize("unit", [1e-2, 1e6])
def test_conic_solves_follow_the_units(unit):
    objective = cp.Maximize(p @ x - unit * cp.norm(x))
    problem = from_cvxpy(cp.Problem(objective, [cp.norm(x) <= unit]))
    np.testing.assert_allclose(problem.solve([3 * unit, 4 * unit]).x / unit, [[0.6, 0.8]], 1e-4)
