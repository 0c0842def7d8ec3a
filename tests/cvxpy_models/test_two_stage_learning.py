"""Estimators on second stages that need an optimization, against exact plans on scenarios."""

import cvxpy as cp
import numpy as np
import pytest

from benchmarks.recourse_models import facilities, farmer
from estimators import LtOFRegressor, load, save
from estimators.feasibility.decomposition import master
from estimators.feasibility.decomposition.l_shaped import Decomposition, LShaped
from estimators.feasibility.decomposition.layer import Benders
from ltof_gym.envs import DecisionEnv
from ltof_gym.problems import from_cvxpy
from ltof_gym.problems.scenarios import sample_average


def test_the_farmer_earns_nearly_the_textbook_profit(tmp_path):
    yields = np.outer([0.8, 1.0, 1.2], [2.5, 3.0, 20.0])
    problem, X = farmer().translated(), np.ones((90, 1))
    model = LtOFRegressor(problem, forecaster="linear", epochs=25, random_state=0)
    plan = model.fit(X, np.tile(yields, (30, 1))).predict(X[:1])
    profits = problem.objective(problem.solve_recourse(plan, yields), yields)
    assert 108_000 < profits.mean() <= 108_390.01
    assert model.score(X[:3], yields) == pytest.approx(profits.mean() / 115_405.56 - 1, abs=1e-6)
    env = DecisionEnv(problem, X[:3], yields)
    env.reset(options={"row": 0})
    assert env.step(plan[0])[1] == pytest.approx(profits[0])
    save(model, tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").compile()(X[0]), plan[0])


def shifts(money=1.0, unit=1.0):
    """Integers in a chain, a continuous purchase, a known limit, and demand that must be met."""
    crews, stock = cp.Variable(6, integer=True, bounds=[0, 4]), cp.Variable(nonneg=True)
    made, drawn = cp.Variable(6, nonneg=True), cp.Variable(6, nonneg=True)
    demand, most = cp.Parameter(6), cp.Parameter()
    cost = 30 * cp.sum(crews) + 10 * cp.norm1(cp.diff(crews)) + (4 * stock + cp.sum(made)) / unit
    rules = [made <= 10 * unit * crews, made + drawn == unit * demand, cp.sum(drawn) <= stock]
    written = cp.Problem(cp.Minimize(money * cost), [*rules, cp.sum(crews) <= most])
    variables = [crews, stock, made, drawn]
    options = {"known": [most], "recourse": [made, drawn], "violation_price": 20 * money / unit}
    return from_cvxpy(written, [demand], variables, **options)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("name", ["facilities", "shifts", "shifts in other units"])
def test_the_l_shaped_method_finds_the_optimum_over_its_scenarios(name, exact, monkeypatch):
    monkeypatch.setattr(master, "WINDOW", 4)
    units = (1e-7, 1e6) if "units" in name else (1.0, 1.0)
    problem = facilities().translated() if name == "facilities" else shifts(*units)
    n, shocks = problem.n_unknown, np.random.default_rng(0).normal(size=(6, problem.n_unknown))
    mean = np.append(np.linspace(12, 30, n), [9.0] * problem.n_known)
    first, support = problem.to_learn(mean[None], False), np.outer([-1, 1], np.full(n, np.inf))
    start = first.solve(mean).x
    search = Decomposition(
        LShaped(first, np.fmax(start[0], 1), shocks, support), np.r_[[3] * n, mean]
    )
    search.improve(start, 1e-5, within=False, exact=exact)
    scenarios = search.scenarios.numpy()
    best = sample_average(problem, 6, first.prices).solve(scenarios.ravel()).objective[0]
    found = first.objective(search.best, scenarios).mean()
    assert found == pytest.approx(best, rel=1e-4 if exact else 3e-3)


def test_an_integer_first_stage_hedges_within_a_known_limit(tmp_path):
    problem, rng = shifts(), np.random.default_rng(0)
    X = np.column_stack([rng.uniform(15, 25, 240), rng.integers(10, 20, 240)])
    y = X[:, :1] + 6 * rng.normal(size=(240, 6))
    model = LtOFRegressor(problem, feasibility=Benders(16, 4), forecaster="linear", random_state=0)
    x = model.fit(X[:200], y[:200]).predict(X[200:])
    assert (x[:, :6] % 1 == 0).all() and (x[:, :6].sum(1) <= X[200:, 1]).all()
    truth = np.hstack([y, X[:, 1:]])[200:]
    for_mean = problem.solve(np.hstack([X[200:, :1].repeat(6, 1), X[200:, 1:]])).x
    first = problem.to_learn(truth, False)
    assert first.cost(x[:, :7], truth).mean() < first.cost(for_mean[:, :7], truth).mean()
    save(model, tmp_path / "model")
    np.testing.assert_allclose(
        load(tmp_path / "model").predict(X[202:200:-1]), x[2:0:-1], atol=1e-6
    )
