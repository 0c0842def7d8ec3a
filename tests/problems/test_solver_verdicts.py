"""The reference solvers in any units, and their verdicts, limits and interrupts."""

import itertools
import signal
import threading

import cvxpy as cp
import numpy as np
import pytest

from ltof_gym.problems import Problem, from_cvxpy
from ltof_gym.solvers.external import daqp

KINDS = ["LP", "MILP", "QP", "flat QP", "MIQP", "cone", "log", "integer log", "smooth"]
N, M = 6, 4


def random_model(kind, seed, spread=0.0, slack=None):
    """A model in units up to ``10 ** spread`` from its own; its parameter, and the cost's unit."""
    rng, other = np.random.default_rng(seed), np.random.default_rng(seed + 1)
    units, rows, (money,) = (10 ** other.uniform(-spread, spread, k) for k in (N, M + 2, 1))
    whole = 2 * (kind in ("MILP", "MIQP", "integer log"))
    units[:whole] = 1.0
    stored = cp.Variable(N, integer=(np.arange(whole),) if whole else False)
    x, prices = cp.multiply(1 / units, stored), cp.Parameter(N, nonneg=True)
    uses = rng.uniform(0.2, 2, (M, N)) * (rng.random((M, N)) < 0.6)
    rules = [
        stored >= 0,
        cp.multiply(rows[:M], uses @ x) <= rows[:M] * rng.uniform(5, 9, M),
        rows[M] * cp.sum(x) <= rows[M] * 12,
    ]
    if slack:
        rules += [stored <= slack * units, x[-1] - x[-2] <= slack]
    factors, cost = rng.normal(size=(N, N)) / 3, -prices @ x
    if "QP" in kind:
        cost += cp.sum_squares(factors[: 2 if kind == "flat QP" else N] @ x)
    elif kind == "cone":
        rules.append(cp.sum_squares(rows[-1] * factors @ x) <= rows[-1] ** 2)
    elif "log" in kind:
        cost = -prices @ cp.log(x + 0.5)
    elif kind == "smooth":
        cost += cp.sum_squares(x) + x[0] * x[1] / 2
    return cp.Problem(cp.Minimize(money * cost), rules), prices, money


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(2))
def test_units_and_slack_bounds_leave_the_optimum(kind, seed):
    rows, found = np.random.default_rng(seed).uniform(0.5, 2, (2, N)), []
    for spread, slack in [(0, None), (9, None), (0, 1e9), (9, 1e9)]:
        model, prices, money = random_model(kind, seed, spread, slack)
        found.append(from_cvxpy(model, [prices], recourse=[]).solve(rows).objective / money)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[1:], found[:1] * 3, rtol=2e-6)
    if kind not in ("smooth", "integer log"):
        model, prices, _ = random_model(kind, seed)
        prices.value = rows[0]
        truth = model.solve(cp.SCIP if "MI" in kind else cp.CLARABEL)
        assert found[0][0] == pytest.approx(truth, rel=1e-5)


@pytest.mark.parametrize("size", [1e-9, 1e9])
@pytest.mark.parametrize("kind", ["LP", "QP", "cone"])
def test_only_the_parameters_tell_the_size(kind, size):
    x, total = cp.Variable(3, nonneg=True), cp.Parameter()
    cost = {"LP": x @ [3.0, 1.0, 2.0], "QP": cp.sum_squares(x), "cone": cp.norm(x)}[kind]
    problem = from_cvxpy(cp.Problem(cp.Minimize(cost), [cp.sum(x) == total]), recourse=[])
    expected = [0, 3, 0] if kind == "LP" else [1, 1, 1]
    np.testing.assert_allclose(problem.solve([[3 * size]]).x / size, [expected], atol=1e-5)


def test_integers_under_logarithms_match_enumeration():
    k, weights = cp.Variable(3, integer=True), cp.Parameter(3, nonneg=True)
    worth = weights @ cp.log(k) - cp.exp(k[0] / 4)
    problem = from_cvxpy(cp.Problem(cp.Maximize(worth), [k >= 1, k @ [2, 3, 1] <= 17]))
    points = np.array([p for p in itertools.product(range(1, 13), repeat=3)], float)
    points, rows = points[points @ [2, 3, 1] <= 17], np.array([[3.0, 1, 2], [1, 4, 0.5]])
    best = (np.log(points) @ rows.T - np.exp(points[:, :1] / 4)).max(0)
    solution = problem.solve(rows)
    assert solution.status.tolist() == ["optimal"] * 2
    np.testing.assert_allclose(solution.objective, best)


def test_unbounded_and_infeasible_models_are_told_apart():
    x, k, c = cp.Variable(2), cp.Variable(integer=True), cp.Parameter(2, nonneg=True)

    def status(cost, *rules):
        model = cp.Problem(cp.Minimize(cost), [x >= 0, *rules])
        return from_cvxpy(model, recourse=[]).solve([[1.0, 2.0]]).status[0]

    assert status(-c @ x + k**2) == "unbounded"
    assert status(-c @ x + x[0] * x[1] + k, k >= 0, k <= 1) in ("unbounded", "failed")
    assert status(-c @ cp.sqrt(x)) in ("unbounded", "failed")
    # The dual of this one is infeasible as well.
    assert status(-c[0] * x[0] + x[1] ** 2, x[1] <= c[0], x[1] >= c[1]) == "infeasible"


def test_an_answer_that_breaks_the_model_is_not_optimal():
    class Liar(Problem):
        def objective(self, x, params):
            return x[:, 0]

        def inequalities(self, x, params):
            return 1e-9 * (1 - x)

        def make_solver(self):
            return lambda params: (params, "optimal")

    assert Liar(1, 1).solve([[1.0], [0.9]]).status.tolist() == ["optimal", "failed"]


@pytest.mark.parametrize(
    ("flag", "is_late", "status"),
    [(4, False, "failed"), (5, False, "failed"), (5, True, "time_limit"), (-2, False, "failed")],
)
def test_daqp_calls_only_a_proven_optimum_optimal(flag, is_late, status):
    assert daqp.status(flag, is_late) == status


def slow_problem(solver):
    """A market split, which takes branch and bound hours, or an indefinite QP."""
    rng, n = np.random.default_rng(0), 101 if solver == "SCIP" else 50
    weights, c = rng.integers(0, 100, (6, n)), cp.Parameter(n)
    x = cp.Variable(n, boolean=solver != "IPOPT")
    miss = weights @ x - weights.sum(1) // 2
    cost = {
        "HiGHS": cp.norm1(miss),
        "SCIP": cp.sum_squares(miss),
        "IPOPT": x @ (rng.normal(size=(n, n)) @ x),
    }[solver]
    problem = from_cvxpy(cp.Problem(cp.Minimize(cost + c @ x), [x >= -1, x <= 1]))
    return problem, rng.uniform(0, 1e-3, (500, n))


@pytest.mark.parametrize("solver", ["HiGHS", "SCIP", "IPOPT"])
def test_a_time_limit_ends_a_solve_and_is_not_cached(solver):
    problem, rows = slow_problem(solver)
    problem.time_limit = 1e-4 if solver == "IPOPT" else 0.05
    first, again = (problem.solve(rows[:1]) for _ in range(2))
    assert first.status[0] == "time_limit" and first.seconds[0] != again.seconds[0]


@pytest.mark.parametrize("solver", ["HiGHS", "SCIP", "IPOPT"])
def test_ctrl_c_reaches_the_caller(solver):
    problem, rows = slow_problem(solver)
    problem.time_limit, main = 5.0, threading.main_thread().ident
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.4, signal.pthread_kill, (main, signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            problem.solve(rows[: 500 if solver == "IPOPT" else 1])
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
