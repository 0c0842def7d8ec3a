"""The same model in other units, or with bounds that it never reaches, gives the same answers."""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest

from estimators import LtOFRegressor
from ltof_gym.problems import from_cvxpy

PARAMS = np.random.default_rng(0).normal(1.0, 0.7, (80, 4))
CONSTRAINTS = {
    "budget": lambda x, row: [row * (np.arange(1, 5) @ x) <= row * 6],
    "polytope": lambda x, row: [row * cp.sum(x[:3]) == row * 2, x[0] - x[3] <= 0.2],
    "ball": lambda x, row: [row * cp.sum_squares(x) <= row * 2],
}
CHANGES = {
    "small": {"unit": 1e-9},
    "large": {"unit": 1e9},
    "mixed": {"unit": (1e-9, 1.0, 1e9, 1e-4)},
    "small rows, large cost": {"row": 1e-9, "cost": 1e9},
    "large rows, small cost": {"row": 1e9, "cost": 1e-9},
    "slack bounds": {"upper": 1e9},
}


@cache
def decisions(constraints, method, unit=1.0, row=1.0, cost=1.0, upper=np.inf):
    unit = np.broadcast_to(unit, 4)
    counted, target = cp.Variable(4, bounds=[0, upper]), cp.Parameter(4)
    x = cp.multiply(counted, 1 / unit)
    # The third variable rests at zero.
    objective = cp.Minimize(cost * (cp.sum_squares(x - target) + 20 * x[2]))
    problem = from_cvxpy(cp.Problem(objective, CONSTRAINTS[constraints](x, row)), [target])
    model = LtOFRegressor(problem, method, network=(16,), epochs=3, random_state=0)
    decided = model.fit(PARAMS).decide(PARAMS[:20])
    assert set(decided.status) <= {"network", "restored"}
    assert not problem.violation(decided.x, PARAMS[:20]).any()
    return decided.x / unit


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("constraints", "method"),
    [("budget", "auto"), ("polytope", "auto"), ("ball", "auto"), ("polytope", "ld")],
)
def test_decisions_stay_the_same(constraints, method, change):
    changed = decisions(constraints, method, **CHANGES[change])
    # Variables in one unit share a scale where theirs are alike, which steers training slightly.
    atol = 0.1 if change == "mixed" else 1e-3
    np.testing.assert_allclose(changed, decisions(constraints, method), atol=atol)


def test_a_rare_demand_is_hedged_though_most_optima_are_zero():
    order, demand = cp.Variable(nonneg=True), cp.Parameter()
    problem = from_cvxpy(cp.Problem(cp.Minimize(order + 400 * cp.pos(demand - order))), [demand])
    demands = np.where(np.arange(500) % 100 == 50, 2e6, 0.0)
    model = LtOFRegressor(problem, epochs=10, random_state=0).fit(np.ones((500, 1)), demands)
    assert model.predict([[1.0]]).item() == pytest.approx(2e6, rel=0.1)
