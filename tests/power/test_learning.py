import pickle
from concurrent.futures import ThreadPoolExecutor

import daqp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

import estimators
from estimators import LtOFRegressor, SafetyMarginRegressor, TwoStageRegressor
from estimators.feasibility import PowerFlowRepair
from ltof_gym.datasets import make_acopf, make_portfolio
from ltof_gym.metrics import assess
from ltof_gym.solvers.native import dual_qp


@pytest.fixture(scope="module")
def loads(seven):
    return make_acopf(seven, 340, random_state=0)[1]


@pytest.fixture(scope="module")
def model(seven, loads):
    return LtOFRegressor(seven, epochs=15, random_state=0).fit(loads[40:])


@pytest.fixture(scope="module")
def uncertain(seven):
    _, X, y = make_acopf(seven, 1100, load_uncertainty=0.03, random_state=1)
    model = LtOFRegressor(seven, epochs=8, random_state=0).fit(X[100:], y[100:])
    return model, X, y


def test_known_loads_get_feasible_optima_without_ipopt(model, seven, loads):
    decisions = model.decide(loads[:40])
    result = assess(seven, decisions.x, loads[:40])
    assert set(decisions.status) <= {"network", "restored"}
    assert result.feasible.all() and result.relative_regret() < 1e-4
    costs = model.report_.validation
    assert model.report_.repair == "SQP"
    assert costs["network"] == pytest.approx(costs["optimum"], rel=1e-4)


def test_a_larger_grid_gets_them_too(shared_data):
    case = shared_data / "pglib" / "pglib_opf_case118_ieee.m"
    problem, X, _ = make_acopf(case, 300, random_state=0)
    decisions = LtOFRegressor(problem, epochs=5, random_state=0).fit(X[:100]).decide(X[100:])
    assert "solver" not in decisions.status
    assert problem.violation(decisions.x, X[100:]).max() <= 1e-4
    assert assess(problem, decisions.x[:5], X[100:105]).relative_regret() < 2e-4


def test_a_grid_of_many_set_points_gets_the_interior_point_method(shared_data):
    case = shared_data / "pglib" / "pglib_opf_case300_ieee.m"
    problem, X, _ = make_acopf(case, 60, random_state=0)
    model = LtOFRegressor(problem, epochs=1, random_state=0).fit(X[:40])
    decisions = model.decide(X[40:])
    assert model.report_.repair == "interior point" and set(decisions.status) == {"restored"}
    assert problem.is_feasible(decisions.x, X[40:]).all()
    assert assess(problem, decisions.x[:2], X[40:42]).relative_regret() < 2e-5


def test_loads_far_from_training_are_solved_or_reported(model, seven):
    rng = np.random.default_rng(0)
    wild = seven.nominal_loads * np.vstack([rng.uniform(0.2, 1.3, (20, 14)), np.full((2, 14), 2.0)])
    wild[-1] *= 1e9
    decisions, best = model.decide(wild), seven.solve(wild)
    served = best.solved
    assert np.array_equal(decisions.status != "failed", served) and 10 < served.sum() < 21
    assert np.isnan(decisions.x[~served]).all()
    result = assess(seven, decisions.x[served], wild[served])
    assert result.feasible.all() and result.relative_regret() < 5e-4
    with pytest.raises(ValueError, match="No feasible decision"):
        model.predict(wild[-2:])


def test_rows_that_the_repair_leaves_go_to_ipopt(model, seven, loads):
    idle = clone(model).set_params(feasibility=PowerFlowRepair(max_steps=0), epochs=1)
    decisions = idle.fit(loads[:3]).decide(loads[3:6])
    assert set(decisions.status) == {"solver"}
    assert np.array_equal(decisions.x, seven.solve(loads[3:6]).x)


def test_every_path_gives_the_same_row(model, uncertain, loads, seven, tmp_path):
    rows = np.vstack([0.3 * loads[0], loads[:20]])
    for fitted in (model, uncertain[0]):
        x = fitted.predict(rows)
        assert np.array_equal(fitted.predict(rows[::-1])[::-1], x)
        with ThreadPoolExecutor(4) as pool:
            assert np.array_equal(list(pool.map(fitted.compile(), rows)), x)
        assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict(rows), x)
        estimators.save(fitted, tmp_path / "grid.ltof")
        assert np.array_equal(estimators.load(tmp_path / "grid.ltof").predict(rows), x)


def test_tables_are_matched_by_name_and_one_row_is_enough(seven, loads):
    table = pd.DataFrame(loads[:6], columns=seven.parameter_names)
    model = LtOFRegressor(seven, epochs=1, random_state=0).fit(table.iloc[:1, ::-1])
    assert model.score(table) > -5e-4


@pytest.mark.parametrize("method", ["ld", "pdl", "dc3"])
def test_the_papers_methods_run_and_end_feasible(method, seven, loads):
    repair = PowerFlowRepair(minimize_cost=False)
    model = LtOFRegressor(
        seven, method, feasibility=repair, epochs=12, batch_size=16, random_state=0
    )
    result = assess(seven, model.fit(loads[40:100]).predict(loads[:40]), loads[:40])
    assert result.feasible.all() and result.relative_regret() < 0.03


def test_margins_beat_planning_for_the_estimate(uncertain, seven):
    model, X, y = uncertain
    plain = TwoStageRegressor(seven, LinearRegression()).fit(X[100:], y[100:])
    tuned = SafetyMarginRegressor(seven, LinearRegression(), random_state=0).fit(X[100:], y[100:])
    ours, two_stage, margins = (
        assess(seven, fitted.predict(X[:100]), y[:100]) for fitted in (model, plain, tuned)
    )
    assert two_stage.feasible.mean() < 0.6
    assert min(ours.feasible.mean(), margins.feasible.mean()) >= 0.95
    assert max(ours.regret.mean(), margins.regret.mean()) < two_stage.regret.mean() / 3
    assert 1 < tuned.scale_ < 5
    assert tuned.report_.validation[tuned.report_.chosen] == tuned.validation_costs_.min()
    assert np.array_equal(tuned.compile()(X[0]), tuned.predict(X[:1])[0])


def test_wild_features_still_get_admissible_set_points(uncertain, seven):
    model, X, _ = uncertain
    x = model.predict(X[:4] * np.array([[-1.0], [0], [3], [1e30]]))
    assert ((seven.lower <= x) & (x <= seven.upper)).all()


def test_misuse_is_named(model, seven, loads):
    portfolio, X, y = make_portfolio(10, n_assets=3, random_state=0)
    with pytest.raises(ValueError, match="needs an ACOPF problem"):
        LtOFRegressor(portfolio, feasibility="power_flow").fit(X, y)
    with pytest.raises(ValueError, match="true loads"):
        SafetyMarginRegressor(seven).fit(loads)
    with pytest.raises(ValueError, match="PowerFlowRepair can't be exported"):
        model._exact_module()
    with pytest.raises(ValueError, match="no solution for any.*above the capacity of 410 MW"):
        LtOFRegressor(seven).fit(1000 * loads)


@pytest.mark.parametrize("seed", range(5))
def test_the_inner_program_agrees_with_daqp_from_any_working_set(seed):
    rng = np.random.default_rng(seed)
    normals, slope = rng.normal(size=(9, 4)), 3 * rng.normal(size=4)
    normals[8] = normals[0]
    qp = dual_qp.make_qp(9)
    qp.gram[:], qp.free[:] = normals @ normals.T, -normals @ slope
    qp.lower[:], qp.upper[:] = -rng.uniform(size=9), rng.uniform(size=9)
    for size, row in enumerate((8, 0, 3)):
        dual_qp.activate(qp, size, row, rng.choice([-1.0, 1.0]))
    dual_qp.solve(qp, 3, 9)
    expected = daqp.solve(np.eye(4), slope, normals, qp.upper, qp.lower, np.zeros(9, np.intc))[0]
    np.testing.assert_allclose(qp.value, normals @ expected, atol=1e-6)
