import pickle

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from ltof_gym.datasets import make_acopf
from ltof_gym.metrics import assess
from ltof_gym.problems import ACOPF, check_problem

PUBLISHED = {14: 2178.1, 30: 8208.5, 57: 37589, 118: 97214, 300: 565220}


@pytest.fixture(scope="module")
def best(seven):
    return seven.solve(seven.nominal_loads).require_solved("The test").x


@pytest.mark.parametrize("buses", PUBLISHED)
def test_reference_matches_the_published_optimum(shared_data, buses):
    problem = ACOPF(shared_data / "pglib" / f"pglib_opf_case{buses}_ieee.m")
    solution = problem.solve(problem.nominal_loads)
    assert solution.objective[0] == pytest.approx(PUBLISHED[buses], rel=1e-4)
    assert problem.violation(solution.x, problem.nominal_loads)[0] < 1e-6


def test_operating_point_obeys_kirchhoff_and_the_files_limits(seven, best, case_text):
    bus, gen, _, branch = (
        np.array([row.split() for row in part.split("]")[0].split(";")[:-1]], float)
        for part in case_text.split("[")[1:]
    )
    point = seven.operating_point(best, seven.nominal_loads)
    (pg,), (qg,), (vm,), (va,) = point.pg, point.qg, point.vm, point.va
    voltage = dict(zip(bus[:, 0], vm * np.exp(1j * np.radians(va)), strict=True))
    demand = bus[:, 2] + 1j * bus[:, 3] + (bus[:, 4] - 1j * bus[:, 5]) * vm**2
    left = dict(zip(bus[:, 0], -demand, strict=True))
    for number, power in zip(gen[:, 0], pg + 1j * qg, strict=True):
        left[number] += power
    for a, b, r, x, charging, rating, _, _, ratio, shift, *_ in branch[:7]:
        inner = voltage[a] / ((ratio or 1) * np.exp(1j * np.radians(shift)))
        for end, near, far in ((a, inner, voltage[b]), (b, voltage[b], inner)):
            power = 100 * near * np.conj((near - far) / (r + 1j * x) + 0.5j * charging * near)
            left[end] -= power
            assert abs(power) <= (rating or np.inf) + 1e-4
    assert max(abs(power) for number, power in left.items() if number != 99) < 1e-5
    assert np.isnan(vm[4]) and pg[3] == qg[3] == 0 and pg[5] == 5
    on = gen[:, 7] > 0
    assert (gen[on, 4] - 1e-4 <= qg[on]).all() and (qg[on] <= gen[on, 3] + 1e-4).all()
    assert va[3] - va[5] == pytest.approx(1.0, abs=1e-4)
    costs = [[0.01, 12, 100], [0.0002, 0.02, 25, 0], [31, 0], [0], [0.3, 22, 0], [40]]
    total = sum(map(np.polyval, costs, pg, strict=True))
    assert seven.objective(best, seven.nominal_loads)[0] == pytest.approx(total)


def test_reference_agrees_with_another_solver_run_on_the_power_flow(seven, best):
    loads = seven.nominal_loads
    other = minimize(
        lambda x: seven.objective(x, loads)[0] / 1000,
        (seven.lower + seven.upper) / 2,
        method="SLSQP",
        jac="3-point",
        bounds=list(zip(seven.lower, seven.upper, strict=True)),
        constraints={"type": "ineq", "fun": lambda x: -seven.inequalities(x, loads)[0]},
        tol=1e-9,
    )
    assert seven.objective(best, loads)[0] == pytest.approx(1000 * other.fun, rel=1e-5)


def test_gradients_match_finite_differences(seven, best):
    x = torch.tensor(best + np.array([[0.0], [0.01]]), requires_grad=True)
    loads = torch.tensor(np.outer([1.0, 0.9], seven.nominal_loads), requires_grad=True)

    def values(x, loads):
        cost, limits, _ = seven.evaluate(x, loads)
        return torch.column_stack([cost / 1000, limits])

    assert torch.autograd.gradcheck(values, (x, loads), eps=1e-4, atol=1e-4)
    single = values(x.float(), loads.float())
    assert single.dtype == torch.float32
    assert torch.allclose(single.double(), values(x, loads), atol=1e-5)


def test_divergence_is_infeasible_at_a_finite_price(seven, best):
    loads = np.outer([1, 30, 1e200], seven.nominal_loads)
    x = torch.tensor(best.repeat(3, 0), requires_grad=True)
    cost, limits, _ = seven.evaluate(x, torch.tensor(loads))
    assert cost.isfinite().all() and limits.isfinite().all()
    assert limits[0, -1] < 0 and limits[1, -1] > loads[1, :7].sum() / 100
    assert torch.autograd.grad(cost.sum() + limits.sum(), x)[0].isfinite().all()
    point = seven.operating_point(best, loads)
    assert point.converged.tolist() == [True, False, False] and np.isnan(point.pg[1]).all()
    collapse = np.where(np.arange(seven.n_variables) >= 4, 0.2, best)
    assert 1e4 < assess(seven, collapse, seven.nominal_loads).regret[0] < np.inf


def test_unservable_loads_are_reported(seven):
    solution = seven.solve(np.outer([1.9, 0.9], seven.nominal_loads))
    assert solution.status.tolist() == ["infeasible", "local"]
    assert np.isnan(solution.x[0]).all()


def test_rows_are_independent_and_survive_pickling(seven, best):
    _, _, loads = make_acopf(seven, 5, random_state=0)
    loads.flags.writeable = False
    other = pickle.loads(pickle.dumps(seven))
    assert np.array_equal(seven.inequalities(best, loads)[3], other.inequalities(best, loads[3])[0])
    forward, backward = seven.solve(loads, cache=False), other.solve(loads[::-1], cache=False)
    assert np.array_equal(forward.x, backward.x[::-1])


def test_nearest_is_feasible_and_nearer_than_the_optimum(seven, best):
    nearest = seven.nearest(seven.lower, seven.nominal_loads)
    assert seven.violation(seven.lower, seven.nominal_loads)[0] > 0.01
    assert seven.violation(nearest.x, seven.nominal_loads)[0] < 1e-6
    assert nearest.objective[0] < np.linalg.norm(best - seven.lower)
    assert np.array_equal(seven.nearest(seven.upper + 1).x[0], seven.upper)


def test_margins_are_kept(seven):
    loads = 0.9 * seven.nominal_loads
    tight = seven.tightened(np.full(len(seven.constraint_names) - 1, 0.003))
    assert seven.inequalities(tight.solve(loads).x, loads).max() == pytest.approx(-0.003, abs=1e-6)
    assert not seven.margins.any()
    with pytest.raises(ValueError, match="negative"):
        seven.tightened(-tight.margins)


def test_conforms_to_the_problem_interface(seven):
    check_problem(seven, make_acopf(seven, 3, random_state=0)[2])


def test_make_acopf_draws_the_stated_loads(seven):
    _, X, y = make_acopf(seven, 4000, load_uncertainty=0.03, random_state=0)
    factors = X[:, 2] / 90
    assert 0.72 <= factors.min() < 0.75 and 1.05 < factors.max() <= 1.1
    assert (y[:, 2] / X[:, 2]).std() == pytest.approx(0.03, rel=0.05)
    assert np.allclose(y[:, 9] / y[:, 2], 30 / 90)
    assert make_acopf(seven, 3, 2)[1].shape == (3, 50)
    with pytest.raises(ValueError, match="share"):
        make_acopf(seven, load_uncertainty=3)


def test_make_acopf_draws_again_what_the_grid_cannot_serve(case_text, tmp_path):
    (tmp_path / "case.m").write_text(case_text.replace("1 250  0", "1 250 180"))
    problem, _, loads = make_acopf(tmp_path / "case.m", 12, random_state=0)
    assert problem.solve(0.8 * problem.nominal_loads).status[0] == "infeasible"
    assert problem.solve(loads).solved.all()


def test_a_time_limit_is_reported(case_file):
    problem = ACOPF(case_file, time_limit=1e-6)
    solution = problem.solve(problem.nominal_loads)
    assert solution.status[0] == "time_limit" and np.isnan(solution.x).all()
