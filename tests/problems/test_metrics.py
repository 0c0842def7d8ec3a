import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.dummy import DummyRegressor

from ltof_gym import metrics
from ltof_gym.problems import Portfolio, Problem
from ltof_gym.scorers import make_regret_scorer
from ltof_gym.structure import LinearConstraints, QuadraticCost, project_onto_simplex


class Supply(Problem):
    """Buy at least the unknown demand, at `price` each."""

    def __init__(self, price, **options):
        super().__init__(
            1,
            1,
            bounds=(0, None),
            linear_inequalities=LinearConstraints(-np.eye(1), np.zeros(1), -np.eye(1)),
            quadratic_cost=QuadraticCost(None, np.array([price]), np.zeros((1, 1))),
            **options,
        )

    def objective(self, x, params):
        cost = self.quadratic_cost.value(x, params)
        return -cost if self.maximize else cost


@pytest.mark.parametrize("maximize", [False, True])
def test_regret_has_its_closed_form_in_either_sense(maximize):
    problem = Supply(3.0, maximize=maximize, violation_price=100.0)
    x, demand = [[5.0], [4.0], [3.0]], [[4.0]]
    np.testing.assert_allclose(metrics.regret(problem, x, demand), [3, 0, 100])
    assert metrics.relative_regret(problem, x, demand) == pytest.approx(103 / 36)
    assert metrics.relative_regret(problem, x, demand, [1, 1, 0]) == pytest.approx(3 / 24)
    assert metrics.feasible_share(problem, x, demand) == pytest.approx(2 / 3)


@pytest.mark.parametrize(("price", "demand"), [(3.0, 4.0), (3e-3, 4e6), (3e6, 4e-2)])
def test_default_prices_follow_the_units(price, demand):
    assert metrics.relative_regret(Supply(price), [[demand / 2]], [[demand]]) == pytest.approx(5.0)


def test_an_unsolved_row_is_never_dropped():
    problem = Supply(-1.0)
    with pytest.raises(ValueError, match="unbounded"):
        metrics.relative_regret(problem, [[1.0]], [[1.0]])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(arrays(float, (2, 4), elements=st.floats(-1e12, 1e12)))
def test_only_feasible_decisions_are_free_of_regret(x):
    problem, returns = Portfolio(np.eye(4)), np.arange(4.0)
    assessment = metrics.assess(problem, x, returns)
    assert (assessment.regret[~assessment.feasible] > 0).all()
    projected = project_onto_simplex(x)
    assert problem.violation(projected, returns).max() < 1e-12
    assert (problem.objective(projected, returns) >= assessment.optimum - 1e-12).all()


def test_what_a_problem_is_built_from_cannot_change():
    problem = Portfolio(np.eye(2))
    for name in ("risk_aversion", "upper"):
        with pytest.raises(AttributeError, match=name):
            setattr(problem, name, 1.0)
    problem.n_starts = 2
    assert Portfolio(**problem.arguments).n_starts == 2


def test_regret_says_so_when_it_cannot_be_relative():
    problem, x, demand = Supply(1.0), [[2.0], [4.0]], [[0.0]]
    with pytest.warns(metrics.AbsoluteRegretWarning):
        assert metrics.relative_regret(problem, x, demand) == pytest.approx(3)
    model = DummyRegressor(strategy="constant", constant=[2.0]).fit([[0.0]], [[0.0]])
    assert make_regret_scorer(problem, relative=False)(model, x, [[0.0], [1.0]]) == -1.5
