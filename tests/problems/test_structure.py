"""What a problem reads from its formulas, and feasibility in any units."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from ltof_gym import ops
from ltof_gym.problems import Problem, from_cvxpy


class Written(Problem):
    """Two variables, an unknown parameter and a known one."""

    def __init__(self, cost=None, limits=None):
        self.formulas = cost, limits
        super().__init__(2, 2, n_known=1, bounds=(0, 10), parameter_names=["demand", "budget"])

    def objective(self, x, params):
        return self.formulas[0](x[:, 0], *params.T) if self.formulas[0] else x.sum(-1)

    def inequalities(self, x, params):
        return ops.stack(self.formulas[1](x[:, 0], *params.T)) if self.formulas[1] else x[:, :0]


def test_dependence_is_read_through_a_comparison():
    def limits(x, demand, budget):
        return [x - ops.where(ops.greater(demand, 0.5), 2.0, 8.0), x * x - budget, 1 - x]

    problem = Written(limits=limits)
    assert problem.known_names == ["budget"]
    assert problem.uncertain_constraints[0].tolist() == [True, False, False]
    assert problem.varying_constraints[0].tolist() == [True, True, False]
    np.testing.assert_allclose(problem.nearest([9.0, 1], known=[[16], [25]]).x[:, 0], [4, 5], 1e-6)
    with pytest.raises(ValueError, match="known= for budget"):
        problem.nearest([9.0, 1])


@pytest.mark.parametrize(
    ("cost", "suffices"),
    [
        (lambda m, x, p, k: p * m.exp(x), True),
        (lambda m, x, p, k: (m.exp(x) - p) ** 2 + m.exp(p), True),
        (lambda m, x, p, k: m.abs(x - k) * p / k, True),
        (lambda m, x, p, k: m.abs(x - p), False),
        (lambda m, x, p, k: (p * x - 1) ** 2, False),
        (lambda m, x, p, k: x / p, False),
    ],
)
def test_the_mean_suffices_where_the_cost_is_affine_in_what_is_unknown(cost, suffices):
    assert Written(lambda *values: cost(ops, *values)).mean_suffices is suffices
    x, p, k = cp.Variable(), cp.Parameter(), cp.Parameter()
    written = cp.Problem(cp.Minimize(cost(cp, x, p, k)), [x <= k])
    assert from_cvxpy(written, known=[k]).mean_suffices is suffices


@pytest.mark.parametrize("seed", range(12))
def test_feasibility_is_the_same_in_any_units_and_with_slack_bounds(seed):
    rng = np.random.default_rng(seed)
    units, rows = 10.0 ** rng.uniform(-9, 9, 4), 10.0 ** rng.uniform(-9, 9, 4)
    z, p = cp.Variable(4, bounds=[0, units * 10.0 ** rng.integers(1, 9)]), cp.Parameter()
    x = cp.multiply(z, 1 / units)
    excess = [cp.sum(x) - p, x[0] - 2 * x[1], cp.sum_squares(x[:3]) - 5]
    rules = [size * each <= 0 for size, each in zip(rows, excess, strict=False)]
    problem = from_cvxpy(cp.Problem(cp.Minimize(x[0]), [*rules, rows[3] * (x[2] - 3 * x[3]) == 0]))
    edge = np.array([2.0, 1.0, 0.0, 0.0])
    noisy = edge * (1 + 1e-9 * rng.normal(size=4)) * units
    noisy += 1e-12 * np.minimum(units, noisy.max()) * rng.normal(size=4)
    assert problem.is_feasible(noisy, [3.0])[0]
    wrong = edge + 1e-4 * np.array([[1, 1, 0, 0], [0, -1, 0, 0], [-1, 0, 1, 0], [0, 0, -3, -1]])
    assert not problem.is_feasible(wrong * units, [4.0]).any()
    assert not problem.is_feasible(edge * units, [2.9999])[0]


def test_a_large_model_stays_sparse():
    n = 20_000
    x, target = cp.Variable(n), cp.Parameter(n)
    band = sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(n, n), format="csc")
    cost = cp.quad_form(x, band, assume_PSD=True) - target @ x
    problem = from_cvxpy(cp.Problem(cp.Minimize(cost), [x[1:] - x[:-1] <= target[1:]]))
    assert problem.linear_inequalities.matrix.nnz == 2 * (n - 1)
    assert abs(problem.quadratic_cost.hessian - 2 * band).max() < 1e-9
