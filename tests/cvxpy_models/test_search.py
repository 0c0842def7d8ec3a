"""Our own searches against HiGHS, on random programs."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from estimators.feasibility.search.pieces import Pieces
from estimators.feasibility.search.program import balanced, lay_out
from estimators.feasibility.search.routes import Diving, Guess
from estimators.feasibility.search.rows import Rows, all_rows
from ltof_gym import ops
from ltof_gym.problems import Problem
from ltof_gym.solvers.diving import Bases
from ltof_gym.solvers.native.neighborhoods import Neighborhoods
from ltof_gym.solvers.native.tableau import Tableau
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.structure import LinearConstraints, QuadraticCost


def random_region(rng, integer_share):
    """Free, one-sided and boxed variables; equalities, one of them redundant; mixed units."""
    n, m = rng.integers(3, 12), rng.integers(3, 8)
    integer = rng.uniform(size=n) < integer_share
    sizes = np.where(integer, 1.0, 10.0 ** rng.integers(-9, 10, n))
    matrix = rng.integers(-3, 4, (m, n)) * (rng.uniform(size=(m, n)) < 0.6) / sizes
    matrix = np.vstack([2 * matrix[:1], matrix])
    sides = matrix @ (rng.integers(0, 3, n) * sizes)
    sides = sides.round() + (np.arange(m + 1) >= 3) * rng.integers(-1, 4, m + 1)
    lower = np.where((rng.uniform(size=n) < 0.2) & ~integer, -np.inf, 0.0)
    upper = np.where((rng.uniform(size=n) < 0.3) & ~integer, np.inf, 3 * sizes)
    rows = (Rows.of(LinearConstraints(matrix[i], sides[i]), n) for i in np.s_[:3, 3:])
    return Polyhedron(lower, upper, integer, *rows), sizes


def costs_as_parameters(region, sizes, typical):
    cost = QuadraticCost(None, np.zeros(len(sizes)), sparse.eye_array(len(sizes)))
    return balanced(lay_out(region, cost, [], 1e-6), sizes, typical)


def by_highs(region, sizes, cost):
    return milp(
        cost * sizes,
        integrality=region.integrality,
        bounds=Bounds(region.lower / sizes, region.upper / sizes),
        constraints=LinearConstraint(region.dense_matrix * sizes, *region.row_bounds()),
    )


def assert_feasible(region, x):
    (lower, upper), levels = region.row_bounds(), region.sparse_matrix @ x
    assert (np.maximum(lower - levels, levels - upper) < 1e-6).all()
    assert (x[region.integrality] % 1 == 0).all()


def assert_continuous_part_is_optimal(region, sizes, cost, x):
    box = (np.where(region.integrality, x, side) for side in (region.lower, region.upper))
    fixed = Polyhedron(*box, region.integrality, region.equalities, region.inequalities)
    assert cost @ x == pytest.approx(by_highs(fixed, sizes, cost).fun, abs=1e-4)


@pytest.mark.parametrize("integer_share", [0.0, 0.5, 1.0])
def test_branch_and_bound_agrees_with_highs(integer_share, programs=25):
    verdicts = set()
    for seed in range(programs):
        rng = np.random.default_rng(seed)
        region, sizes = random_region(rng, integer_share)
        costs = rng.integers(-4, 5, (4, len(sizes))) / sizes
        tableau = Tableau(costs_as_parameters(region, sizes, costs[0]), costs[0], 1e4)
        guesses = rng.integers(0, 4, (4, len(sizes) * (seed % 2))).astype(float)
        found = tableau.solve(costs, guesses, 10**6)
        for cost, x, proven in zip(costs, found.x, found.proven, strict=True):
            exact = by_highs(region, sizes, cost)
            verdicts.add(exact.success)
            assert proven == exact.success, seed
            if exact.success:
                assert_feasible(region, x)
                assert cost @ x == pytest.approx(exact.fun, abs=1e-4), seed
            else:
                assert np.isnan(x).all()
    assert verdicts == {True, False}


def test_short_searches_are_feasible_with_an_optimal_continuous_part():
    found = 0
    for seed in range(25):
        rng = np.random.default_rng(seed)
        region, sizes = random_region(rng, 0.6)
        costs = rng.integers(-4, 5, (2, len(sizes))) / sizes
        program, guesses = costs_as_parameters(region, sizes, costs[0]), np.ones(costs.shape)
        dive = Diving(Bases(program, costs), 0.5, Neighborhoods(program, 2, 50, 1e4))
        points = dive.solve(costs, Guess(guesses, guesses)).x
        points = np.vstack([points, Tableau(program, costs[0], 1e4).solve(costs, guesses, 0).x])
        for cost, x in zip(np.tile(costs, (2, 1)), points, strict=True):
            if np.isfinite(x).all():
                found += 1
                assert_feasible(region, x)
                assert_continuous_part_is_optimal(region, sizes, cost, x)
    assert found > 40


def test_a_budget_limits_the_work_and_a_good_guess_is_kept():
    rng, ones = np.random.default_rng(0), np.ones(40)
    weights, costs = rng.uniform(3, 8, (3, 40)), -rng.uniform(5, 6, (8, 40))
    rows = LinearConstraints.none(40), LinearConstraints(weights, np.full(3, 50.0))
    region = Polyhedron(0 * ones, ones, ones > 0, *(Rows.of(part, 40) for part in rows))
    tableau = Tableau(costs_as_parameters(region, ones, costs[0]), costs[0], 1e4)
    best, hasty = (tableau.solve(costs, np.empty((8, 0)), budget) for budget in (10**7, 0))
    assert best.proven.all() and hasty.work.sum() < best.work.sum() / 5
    assert (hasty.x * costs).sum() > (best.x * costs).sum()
    np.testing.assert_array_equal(tableau.solve(costs, best.x, 0).x, best.x)


def test_pieces_move_and_spread_with_their_parameter():
    """Buying at 1 against a shortage at 4 stops at the breakpoint where the slope passes -1."""
    none = Rows.of(LinearConstraints.none(1), 1)
    demand = Rows.of(LinearConstraints(np.ones((1, 1)), np.zeros(1), np.ones((1, 1))), 1)
    slopes, shape = np.array([[-4.0, -2.0, 0.0]]), np.array([[-1.0, 1.0]])
    region = Polyhedron(np.zeros(1), np.full(1, np.inf), np.zeros(1, bool), none, none)
    cost = QuadraticCost(None, np.ones(1), np.zeros((1, 1)))
    program = lay_out(region, cost, [Pieces(demand, slopes, shape, 0.0, 0.1, 2.0)], 1e-6)
    params = np.array([[10.0], [100.0]])
    x = Tableau(program, params[0], 1e4).solve(params, np.empty((2, 0)), 0).x
    np.testing.assert_allclose(x[:, 0], [10 + 2, 100 + 10])


class Formulas(Problem):
    def __init__(self, formula):
        super().__init__(2, 2)
        self.formula = formula

    def objective(self, x, params):
        return x.sum(-1)

    def inequalities(self, x, params):
        return ops.stack([self.formula(x[:, 0], x[:, 1], params[:, 0], params[:, 1])])


def test_only_rows_that_are_linear_in_each_argument_are_read_as_matrices():
    problem = Formulas(lambda a, b, p, q: 2 * a * q - (3 + p) * b + 5 * p - 1e-9)
    x, params = np.random.default_rng(0).normal(size=(2, 6, 2))
    rows = all_rows(problem)[0]
    np.testing.assert_allclose(rows.residual(x, params), problem.inequalities(x, params))
    for formula in (
        lambda a, b, p, q: a * b,
        lambda a, b, p, q: a * p * q,
        lambda a, b, p, q: ops.floor(a) + p,
        lambda a, b, p, q: a + ops.relu(b - 1e6),
    ):
        assert all_rows(Formulas(formula)) is None
