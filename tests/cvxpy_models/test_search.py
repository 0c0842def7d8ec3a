"""The compiled search against HiGHS, on random programs."""

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from ltof_gym.solvers.native.tableau import Case, Tableau


def random_program(rng, integer_share):
    """Free, one-sided and boxed variables; equalities, one of them redundant; mixed units."""
    n, m = rng.integers(3, 12), rng.integers(2, 8)
    integer = rng.uniform(size=n) < integer_share
    sizes = np.where(integer, 1.0, 10.0 ** rng.integers(-3, 6, n))
    matrix = rng.integers(-3, 4, (m, n)) * (rng.uniform(size=(m, n)) < 0.6) / sizes
    matrix = np.vstack([matrix, 2 * matrix[:1]])
    inside = rng.integers(0, 3, n) * sizes
    lower = np.where((rng.uniform(size=n) < 0.2) & ~integer, -np.inf, 0.0)
    upper = np.where((rng.uniform(size=n) < 0.3) & ~integer, np.inf, 3 * sizes)
    equal = np.append(np.arange(m) < 2, True)
    sides = matrix @ inside + ~equal * rng.integers(-1, 4, m + 1)
    bounds = np.append(lower, np.where(equal, sides, -np.inf)), np.append(upper, sides)
    return matrix, integer, sizes, bounds


@pytest.mark.parametrize("integer_share", [0.0, 0.5, 1.0])
def test_the_search_agrees_with_highs(integer_share, programs=25):
    verdicts = set()
    for seed in range(programs):
        rng = np.random.default_rng(seed)
        matrix, integer, sizes, (lower, upper) = random_program(rng, integer_share)
        n = len(sizes)
        costs = rng.integers(-4, 5, (4, n)) / sizes
        tableau = Tableau(matrix, integer, sizes, Case(costs[:1], lower[None], upper[None]))
        guesses = rng.integers(0, 4, (4, n)).astype(float) if seed % 2 else None
        found = tableau.solve(Case(costs, lower[None], upper[None]), guesses, 10**6)
        for cost, x, proven in zip(costs, found.x, found.proven, strict=True):
            exact = milp(
                cost * sizes,
                integrality=integer,
                bounds=Bounds(lower[:n] / sizes, upper[:n] / sizes),
                constraints=LinearConstraint(matrix * sizes, lower[n:], upper[n:]),
            )
            verdicts.add(exact.success)
            assert proven == exact.success, seed
            if exact.success:
                values = np.append(x, matrix @ x)
                assert (np.maximum(lower - values, values - upper) < 1e-6).all()
                assert (x[integer] % 1 == 0).all()
                assert cost @ x == pytest.approx(exact.fun, abs=1e-4), seed
            else:
                assert np.isnan(x).all()
    assert verdicts == {True, False}


def test_a_budget_limits_the_pivots_and_a_good_guess_is_kept():
    rng = np.random.default_rng(0)
    weights, values = rng.uniform(3, 8, (3, 40)), rng.uniform(5, 6, (8, 40))
    bounds = np.append(np.zeros(40), [-np.inf] * 3)[None], np.append(np.ones(40), [50] * 3)[None]
    case = Case(-values, *bounds)
    tableau = Tableau(weights, np.ones(40, bool), np.ones(40), Case(-values[:1], *bounds))
    best, hasty = tableau.solve(case, None, 10**7), tableau.solve(case, None, 0)
    assert best.proven.all() and hasty.pivots.max() < 200
    assert hasty.cost.mean() > best.cost.mean()
    np.testing.assert_allclose(tableau.solve(case, best.x, 0).cost, best.cost)
