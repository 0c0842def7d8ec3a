"""The reference solvers and projections, against cvxpy, enumeration and closed forms."""

import itertools
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize

from ltof_gym import ops
from ltof_gym.datasets import make_dc3_benchmark, make_nonconvex_qp, make_portfolio
from ltof_gym.problems import NonconvexQP, Portfolio, Problem
from ltof_gym.structure import LinearConstraints, QuadraticCost


class Packing(Problem):
    """Three integers from 0 to 3 whose sum is limited by the last parameter."""

    def __init__(self, hessian, as_matrices=True):
        self.formula = QuadraticCost(hessian, np.zeros(3), -np.eye(3, 4))
        super().__init__(
            3,
            4,
            bounds=(0, 3),
            integrality=True,
            linear_inequalities=LinearConstraints(np.ones((1, 3)), np.zeros(1), np.eye(4)[3:]),
            quadratic_cost=self.formula if as_matrices else None,
        )

    def objective(self, x, params):
        return self.formula.value(x, params)


class Disc(Problem):
    def __init__(self, radius=1.0):
        super().__init__(2, 2, maximize=True)
        self.radius = radius

    def objective(self, x, params):
        return ops.dot(x, params)

    def inequalities(self, x, params):
        return ops.stack([ops.dot(x, x) - self.radius**2])


@pytest.mark.parametrize("rank", [12, 3, 0])
@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e6])
def test_portfolio_matches_cvxpy_for_any_rank_and_unit(rank, unit):
    rng = np.random.default_rng(rank)
    factors, returns = rng.normal(size=(rank, 12)), rng.normal(size=(3, 12))
    solution = Portfolio(unit * factors.T @ factors, 0.7).solve(unit * returns)
    x = cp.Variable(12, nonneg=True)
    for row, objective in zip(returns, solution.objective, strict=True):
        risk = cp.quad_form(x, cp.psd_wrap(factors.T @ factors))
        truth = cp.Problem(cp.Minimize(0.7 * risk - row @ x), [cp.sum(x) == 1]).solve("CLARABEL")
        assert objective / unit == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize("n", [30, 120], ids=["in batches", "warm"])
def test_other_rows_leave_no_trace_in_the_answer(n):
    problem, _, y = make_portfolio(12, n_assets=n, random_state=0)
    forward, backward = (problem.solve(rows, cache=False) for rows in (y, y[::-1]))
    np.testing.assert_array_equal(forward.x, backward.x[::-1])
    np.testing.assert_array_equal(forward.x[5], problem.make_solver()(y[5])[0])
    x = cp.Variable(n, nonneg=True)
    cost = 2 * cp.quad_form(x, problem.covariance) - y[5] @ x
    truth = cp.Problem(cp.Minimize(cost), [cp.sum(x) == 1]).solve("CLARABEL")
    assert forward.objective[5] == pytest.approx(truth, abs=1e-7)


def test_nonconvex_qp_matches_slsqp():
    problem, _, y = make_nonconvex_qp(2, n_variables=8, random_state=0)
    solution = problem.solve(y)
    constraints = [
        {"type": "eq", "fun": lambda x: problem.A @ x - problem.b},
        {"type": "ineq", "fun": lambda x: problem.h - problem.G @ x},
    ]
    for zeta, objective in zip(y, solution.objective, strict=True):
        truth = minimize(
            lambda x, zeta: x @ problem.Q @ x / 2 + zeta @ np.sin(x),
            np.zeros(8), zeta, constraints=constraints, tol=1e-12,
        )  # fmt: skip
        assert objective == pytest.approx(truth.fun, abs=1e-6)
    assert set(solution.status) == {"local"}


def test_several_starts_escape_a_poor_local_optimum():
    problem = NonconvexQP([0.01], None, None, [[-1.0]], [0.5])
    grid = np.linspace(-0.5, 20, 200_001)
    best = (0.005 * grid**2 + np.sin(grid)).min()
    problem.n_starts = 1
    assert problem.solve([[1.0]]).objective[0] > best + 0.1
    problem.n_starts = 8
    assert problem.solve([[1.0]]).objective[0] == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize(
    "problem", [Packing(None), Packing(np.eye(3) + 0.5), Packing(np.eye(3), as_matrices=False)]
)
def test_integer_programs_match_enumeration(problem):
    params = np.array([1.0, 2.2, 3.1, 4.5])
    points = np.array([x for x in itertools.product(range(4), repeat=3) if sum(x) <= 4.5], float)
    best = problem.objective(points, params[None]).min()
    assert problem.solve(params).objective[0] == pytest.approx(best)
    target = [2.2, 2.6, 1.0]
    distance = np.abs(points - target).sum(1).min()
    assert problem.nearest(target, params).objective[0] == pytest.approx(distance)
    np.testing.assert_array_equal(problem.nearest(target).x, [[2, 3, 1]])


def test_projections_match_cvxpy():
    problem, b, _ = make_dc3_benchmark(1, n_variables=10, random_state=0)
    target, x = 5 * np.random.default_rng(0).normal(size=10), cp.Variable(10)
    for found, constraints in [
        (problem.nearest(target, b), [problem.A @ x == b[0], problem.G @ x <= problem.h]),
        (problem.nearest(target), [problem.G @ x <= problem.h]),
        (Portfolio(np.eye(10)).nearest(target), [x >= 0, cp.sum(x) == 1]),
    ]:
        cp.Problem(cp.Minimize(cp.sum_squares(x - target)), constraints).solve("CLARABEL")
        np.testing.assert_allclose(found.x[0], x.value, atol=1e-5)
    np.testing.assert_allclose(Disc().nearest([3.0, 4.0]).x, [[0.6, 0.8]], atol=1e-7)


def test_a_row_without_a_solution_says_so():
    solution = Packing(None).solve([[1, 1, 1, 2], [1, 1, 1, -1]])
    assert solution.status.tolist() == ["optimal", "infeasible"]
    assert np.isnan(solution.x[1]).all() and np.isnan(solution.objective[1])
    with pytest.raises(ValueError, match="row 1, with status 'infeasible'"):
        solution.require_solved("This test")


def test_redundant_equalities_are_solved_and_contradictory_ones_are_not():
    rows = [[1.0, -1.0], [2.0, -2.0], [3.0, -3.0]]
    redundant = NonconvexQP([1.0, 1.0], rows, [0.0, 0.0, 0.0], None, None)
    np.testing.assert_allclose(redundant.solve([1.0, 1.0]).x, -0.7390851, atol=1e-6)
    np.testing.assert_allclose(redundant.nearest([1.0, 3.0]).x, 2.0, atol=1e-6)
    contradictory = NonconvexQP([1.0, 1.0], rows, [0.0, 1.0, 0.0], None, None)
    assert contradictory.solve([1.0, 1.0]).status[0] == "infeasible"
    assert contradictory.nearest([1.0, 3.0]).status[0] == "infeasible"


def test_the_cache_follows_content():
    problem, _, y = make_portfolio(6, n_assets=4, random_state=1)
    first, again = problem.solve(y), pickle.loads(pickle.dumps(problem)).solve(y[::-1])
    np.testing.assert_array_equal(again.seconds[::-1], first.seconds)
    disc = Disc()
    assert disc.solve([3.0, 4.0]).objective[0] == pytest.approx(5.0)
    disc.radius = 2.0
    assert disc.solve([3.0, 4.0]).objective[0] == pytest.approx(10.0)


def test_one_formula_serves_torch_and_tables():
    problem, _, y = make_nonconvex_qp(3, n_variables=4, random_state=0)
    in_torch = problem.objective(torch.tensor(y + 1), torch.tensor(y))
    np.testing.assert_allclose(in_torch, problem.objective((y + 1).astype(object), y.tolist()))
    named = Portfolio(pd.DataFrame(np.eye(2), columns=["a", "b"]), 0.0)
    np.testing.assert_array_equal(named.solve(pd.DataFrame({"b": [2], "a": [1]})).x, [[0, 1]])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Portfolio(np.ones((2, 3))), "square"),
        (lambda: Portfolio([[1, 2], [2, 1]]), "semidefinite"),
        (lambda: Portfolio([[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: Portfolio(np.eye(2), -1), "risk_aversion"),
        (lambda: Portfolio(np.eye(2)).solve([[1, np.nan]]), "NaN at row 0, column 1"),
        (lambda: Portfolio(np.eye(2)).solve([[1, 2, 3]]), "2 columns"),
        (lambda: Portfolio(np.eye(2)).violation(np.eye(2), np.ones((3, 2))), "2 decisions but 3"),
        (lambda: NonconvexQP(np.eye(2), np.ones((1, 3)), [1], None, None), "A must have shape"),
        (lambda: make_portfolio(10**10), "n_samples"),
        (lambda: make_portfolio(10, n_assets=10**6), "variables"),
        (lambda: make_nonconvex_qp(10, feature_depth=-1), "feature_depth"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_an_answer_without_a_finite_objective_is_not_solved():
    class Echo(Disc):
        def make_solver(self):
            return lambda params: (params, "optimal")

        def objective(self, x, params):
            return np.where(x[:, 0] > 0, x[:, 0], np.inf)

    solution = Echo().solve([[0.5, 0.0], [0.0, 0.0]])
    assert solution.status.tolist() == ["optimal", "failed"]
    np.testing.assert_array_equal(solution.x, [[0.5, 0.0], [np.nan, np.nan]])
    np.testing.assert_array_equal(solution.objective, [0.5, np.nan])
