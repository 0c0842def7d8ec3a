import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch

import estimators
from estimators import LtOFRegressor
from estimators.feasibility import PowerFlowRepair
from ltof_gym.datasets import make_acopf
from ltof_gym.metrics import assess
from ltof_gym.problems import ACOPF

VARY = ["branch_status", "gen_status", "gen_max", "gen_cost"]
#: Where each kind stands in a row of the seven-bus case, and in its file.
PLACES = {
    "branch_status": (14, "mpc.branch({}, 11)"),
    "gen_status": (23, "mpc.gen({}, 8)"),
    "gen_max": (29, "mpc.gen({}, 9)"),
    "gen_cost": (35, "mpc.gencost({}, 5)"),
}
CHANGES = {
    "a line out": [("branch_status", 2, 0)],
    "a spare line closed": [("branch_status", 8, 1)],
    "the line with an angle limit out": [("branch_status", 8, 1), ("branch_status", 6, 0)],
    "one of two generators on a bus out": [("gen_status", 2, 0)],
    "a bus left without voltage control": [("gen_status", 6, 0)],
    "a spare generator started": [("gen_status", 4, 1)],
    "the slack out": [("gen_status", 1, 0), ("gen_status", 4, 1)],
    "more capacity and a cheap offer": [("gen_max", 3, 120), ("gen_cost", 3, 2)],
    "little capacity": [("gen_max", 1, 60), ("gen_max", 5, 0)],
}


@pytest.fixture(scope="module")
def varied(case_file):
    return ACOPF(case_file, vary=VARY)


@pytest.fixture(scope="module")
def model(varied):
    """It has seen no outage, and no other capacity or offer."""
    rows = np.outer(np.ones(30), varied.nominal_parameters)
    rows[:, :14] *= np.linspace(0.6, 1, 30)[:, None]
    return LtOFRegressor(varied, epochs=2, random_state=0).fit(rows)


def changed(problem, changes):
    row = problem.nominal_parameters.copy()
    row[:14] *= 0.7
    for kind, number, value in changes:
        row[PLACES[kind][0] + number - 1] = value
    return row[None]


@pytest.mark.parametrize("name", CHANGES)
def test_a_row_is_the_case_edited_by_hand(name, varied, model, case_text, tmp_path):
    edits = [f"{PLACES[kind][1].format(k)} = {value};" for kind, k, value in CHANGES[name]]
    (tmp_path / "edited.m").write_text(case_text + "\n".join(edits))
    edited, row = ACOPF(tmp_path / "edited.m"), changed(varied, CHANGES[name])
    best = edited.solve(row[:, :14]).require_solved("The test")
    assert varied.solve(row).objective == pytest.approx(best.objective, rel=1e-6)
    decisions = model.decide(row)
    assert decisions.status[0] == "restored"
    assert varied.objective(decisions.x, row) == pytest.approx(best.objective, rel=1e-4)

    point = varied.operating_point(decisions.x, row)
    values = {
        f"vm of {bus}": vm for bus, vm in zip(varied.case.buses.names, point.vm[0], strict=True)
    }
    for generator, pg, qg in zip(
        varied.case.generators.names, point.pg[0], point.qg[0], strict=True
    ):
        values |= {f"pg of {generator}": pg / 100, f"qg of {generator}": qg / 100}
    assert edited.is_feasible([values[name] for name in edited.variable_names], row[:, :14])


def test_an_outage_that_islands_a_load_fails_with_that_cause(varied, model):
    rows = np.vstack([changed(varied, [("branch_status", k, 0)]) for k in (6, 7)])
    decisions = model.decide(rows)
    assert decisions.status.tolist() == ["failed", "restored"]
    assert "island the load at bus 21" in decisions.cause[0]
    assert varied.solve(rows).status.tolist() == ["infeasible", "local"]
    assert varied.violation(decisions.x[1], rows)[0] > 0.3
    with pytest.raises(ValueError, match="island the load at bus 21"):
        model.predict(rows)
    # The other outage cuts off a generator alone, which stops.
    point = varied.operating_point(decisions.x[1], rows[1])
    assert point.pg[0, 5] == 0 and np.isnan(point.vm[0, 6])


def test_gradients_hold_under_outages(varied):
    rows = np.vstack([changed(varied, changes) for changes in list(CHANGES.values())[4:8]])
    x = torch.tensor(varied.solve(rows).x + 0.003, requires_grad=True)

    def values(x):
        cost, limits, _ = varied.evaluate(x, torch.tensor(rows))
        return torch.column_stack([cost / 1000, limits.clamp(min=-10)])

    assert torch.autograd.gradcheck(values, (x,), eps=1e-4, atol=1e-4, fast_mode=True)


def test_every_path_gives_the_same_row(varied, model, tmp_path):
    rows = np.vstack([changed(varied, changes) for changes in CHANGES.values()])
    x = model.predict(rows)
    np.testing.assert_allclose(model.predict(rows[::-1])[::-1], x, atol=1e-9)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(model.compile(), rows)), x, atol=1e-9)
    estimators.save(model, tmp_path / "grid.ltof")
    for other in (pickle.loads(pickle.dumps(model)), estimators.load(tmp_path / "grid.ltof")):
        assert np.array_equal(other.predict(rows), x)


def test_the_least_change_is_the_solvers_nearest_point(varied):
    rows = np.vstack([changed(varied, changes) for changes in CHANGES.values()])
    repair = PowerFlowRepair(minimize_cost=False, tolerance=1e-7)
    model = LtOFRegressor(varied, feasibility=repair, epochs=1, random_state=0).fit(rows)
    raw = np.clip(model.predict_unrestored(rows), varied.lower, varied.upper)
    moved = ~varied.is_feasible(raw, rows)
    assert moved.sum() > 3
    nearest = varied.nearest(raw[moved], rows[moved]).x
    np.testing.assert_allclose(model.predict(rows[moved]), nearest, atol=2e-3)


def test_margins_guard_against_unknown_loads(case_file):
    options = {"vary": ["gen_max", "gen_cost"], "load_uncertainty": 0.03, "random_state": 0}
    problem, X, y = make_acopf(case_file, 500, spread=0.1, **options)
    model = LtOFRegressor(problem, forecaster="linear", epochs=1, random_state=0)
    x = model.fit(X[60:], y[60:]).predict(X[:60])
    planned = problem.solve(X[:60]).x
    assert problem.is_feasible(planned, y[:60]).mean() < 0.6
    result = assess(problem, x, y[:60])
    assert result.feasible.mean() > 0.9 and result.relative_regret() < 0.03


def test_make_acopf_and_the_environment_sample_them(varied, case_file):
    _, X, _ = make_acopf(varied, 200, random_state=0)
    out = (X[:, 14:29] == 0) & (varied.nominal_parameters[14:29] == 1)
    assert (out.sum(1) == 1).all() and out.any(0).sum() == 12 and not out[:, 5].any()
    shares = X[:, 29:] / np.where(
        varied.nominal_parameters[29:], varied.nominal_parameters[29:], np.nan
    )
    assert 0.7 <= np.nanmin(shares) < 0.71 and 1.29 < np.nanmax(shares) <= 1.3
    env = gym.make("ltof_gym/ACOPF-v0", case=case_file, vary=VARY, n_samples=5)
    assert env.reset(seed=0)[0].shape == (41,)
    assert np.isfinite(env.step(env.action_space.sample())[1])


def test_misuse_is_named(varied, model, case_file):
    with pytest.raises(ValueError, match="vary must be a list of distinct names"):
        ACOPF(case_file, vary=["line_status"])
    for use in (varied.solve, model.predict):
        with pytest.raises(ValueError, match="gen_status of generator 2.*must be 1"):
            use(changed(varied, [("gen_status", 2, 0.5)]))
