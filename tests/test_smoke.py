"""Each solver, kernel and file format once. CI also runs this at the lowest declared versions."""

import cvxpy as cp
import gymnasium
import numpy as np
import pandas as pd
import pytest

from estimators import Controller, DPCPolicy, LtOFRegressor, MPCPolicy, PlantIdentifier, load, save
from ltof_gym.datasets import make_acopf, make_portfolio, make_scenarios, read_series
from ltof_gym.problems import from_cvxpy
from ltof_gym.systems import building

QUICK = {"epochs": 1, "random_state": 0}
TRIANGLE = """function mpc = triangle
mpc.version = '2';
mpc.baseMVA = 100;
mpc.bus = [
1 3 0 0 0 0 1 1 0 230 1 1.1 0.9;
2 2 0 0 0 0 1 1 0 230 1 1.1 0.9;
3 1 150 30 0 0 1 1 0 230 1 1.1 0.9;
];
mpc.gen = [1 0 0 90 -90 1 100 1 200 0; 2 0 0 90 -90 1 100 1 200 0];
mpc.branch = [
1 2 0.01 0.1 0 200 0 0 0 0 1 -60 60;
1 3 0.01 0.1 0 200 0 0 0 0 1 -60 60;
2 3 0.01 0.1 0 200 0 0 0 0 1 -60 60;
];
mpc.gencost = [2 0 0 3 0.1 10 0; 2 0 0 3 0.05 15 0];
"""


def test_decisions_from_a_table_are_feasible_and_saved(tmp_path):
    problem, X, y = make_portfolio(80, n_assets=4, random_state=0)
    table = pd.DataFrame(X).add_prefix("f").assign(kind=["a", "b"] * 40)
    model = LtOFRegressor(problem, **QUICK).fit(table, y)
    save(model, tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict(table).sum(1), 1)


@pytest.mark.parametrize("kind", ["few rows", "cone", "MILP", "MIQP"])
def test_a_cvxpy_model_is_solved_as_cvxpy_solves_it_and_learned(kind):
    x, gain = cp.Variable(14, integer=kind[:2] == "MI", bounds=[0, 3]), cp.Parameter(14)
    risk = 0 if kind == "MILP" else cp.sum_squares(x) / 20
    rules = [cp.sum(x) <= 4, cp.norm(x) <= 2 if kind == "cone" else cp.sum(x[:7]) <= 2]
    model, rows = (
        cp.Problem(cp.Maximize(gain @ x - risk), rules),
        np.random.default_rng(0).random((40, 14)),
    )
    problem, gain.value = from_cvxpy(model, [gain]), rows[0]
    solver = "SCIP" if kind[:2] == "MI" else "CLARABEL"
    assert problem.solve(rows[:1]).objective[0] == pytest.approx(model.solve(solver), rel=1e-3)
    assert (
        problem.violation(LtOFRegressor(problem, **QUICK).fit(rows).predict(rows), rows).max()
        < 1e-5
    )


def test_a_grid_is_dispatched_as_ipopt_dispatches_it(tmp_path):
    (tmp_path / "triangle.m").write_text(TRIANGLE)
    problem, X, _ = make_acopf(tmp_path / "triangle.m", 30, random_state=0)
    assert LtOFRegressor(problem, **QUICK).fit(X).score(X[:2]) > -1e-3


def test_policies_act_within_the_limits():
    system = building()
    X, y = make_scenarios(system, 3, n_samples=40, random_state=0)
    for policy in (DPCPolicy(system, 3, **QUICK), MPCPolicy(system, 3)):
        action = Controller(policy.fit(X, y)).step([4.0, 2.0], np.ones((3, 2)))
        np.testing.assert_allclose(system.actions.admissible(action), action)
    envs = gymnasium.make_vec("ltof_gym:ltof_gym/Building-v0", 2)
    envs.reset(seed=0)
    assert (envs.step(envs.action_space.sample())[1] < 0).all()


def test_a_plant_is_identified_from_a_file(tmp_path):
    heat, air = np.random.default_rng(0).random(100), [0.0]
    for value in heat[:-1]:
        air.append(0.9 * air[-1] + value)
    times = pd.date_range("2025-01-01", periods=100, freq="h")
    pd.DataFrame({"air": air, "heat": heat}, times).to_csv(tmp_path / "log", sep=";", decimal=",")
    found = PlantIdentifier(["air"], ["heat"], order=1).fit(read_series(tmp_path / "log"))
    assert found.parameters_["A"].item() == pytest.approx(0.9, rel=1e-3)
