import numba
import numpy as np
import pytest

from ltof_gym.plots import plot_operating_point
from ltof_gym.problems import ACOPF
from ltof_gym.problems.acopf import block_lu
from ltof_gym.problems.acopf.interior_point import block_ldl
from ltof_gym.problems.acopf.reference import ReferenceSolver


def test_prices_are_ipopts_multipliers(shared_data):
    problem = ACOPF(shared_data / "pglib" / "pglib_opf_case118_ieee.m")
    loads, reference = (
        problem.nominal_loads[None],
        ReferenceSolver(problem.grid_model, problem.scenario, 60),
    )
    instance = reference.program.instances(problem.scenario(loads), loads)
    attempt = reference.attempt("cold", instance, reference.program.flat_start)
    balances = attempt.multipliers[-236:].reshape(-1, 2)[problem.case.buses.node] / 100
    point = problem.operating_point(problem.solve(loads).x, loads)
    np.testing.assert_allclose(point.prices[0], balances[:, 0], rtol=1e-4)
    np.testing.assert_allclose(point.reactive_prices[0], balances[:, 1], atol=2e-3)

    # IPOPT limits the squares of the flows.
    by_flow = attempt.multipliers[:372] * 2 * problem.case.branches.rating.repeat(2) / 100
    names = [
        f"highest flow at the {end} end of {name}"
        for name in problem.case.branches.names
        for end in ("from", "to")
    ]
    expected = {name: price for name, price in zip(names, by_flow, strict=True) if price > 0.01}
    found = {name: price for name, price in point.binding[0].items() if "flow" in name}
    assert len(found) > 1 and found == pytest.approx(expected, rel=1e-3)


def test_prices_are_the_slopes_of_the_optimal_cost(case_file):
    problem = ACOPF(case_file, vary=["gen_max"])
    row = problem.nominal_parameters.copy()
    row[14] = 90.0
    best = problem.solve(row)
    point = problem.operating_point(best.x, row)
    steps = 0.01 * np.eye(len(row))
    slopes = (problem.solve(row + steps).objective - problem.solve(row - steps).objective) / 0.02
    live = np.arange(7) != 4
    np.testing.assert_allclose(point.prices[0, live], slopes[:7][live], atol=2e-3)
    np.testing.assert_allclose(point.reactive_prices[0, live], slopes[7:14][live], atol=2e-3)
    assert np.isnan(point.prices[0, 4])
    saving = point.binding[0]["highest pg of generator 1 (at bus 10)"]
    assert saving > 1 and saving == pytest.approx(-slopes[14], abs=2e-3)


def test_a_row_that_cannot_be_served_has_no_prices(seven):
    loads = np.outer([1.0, 1.9], seven.nominal_loads)
    point = seven.operating_point(seven.solve(loads[0]).x, loads)
    assert np.isfinite(point.prices[0, 0]) and np.isnan(point.prices[1]).all()
    assert "highest angle across branch 6 (7 to 21)" in point.binding[0] and not point.binding[1]


def test_the_plot_marks_what_is_beyond_its_limit(seven):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    x, loads = seven.solve(seven.nominal_loads).x, np.outer([1.0, 1.5], seven.nominal_loads)
    loadings, voltages = plot_operating_point(seven, x, loads)
    point = seven.operating_point(x, loads)
    assert sorted(loadings.lines[1].get_ydata()) == sorted(
        100 * point.loading[point.loading > 1.001]
    )
    assert len(loadings.lines[1].get_ydata()) > 0
    assert np.isin(point.vm[0, :4], voltages.lines[0].get_ydata()).all()
    pyplot.close("all")


@pytest.mark.parametrize("seed", range(3))
def test_the_sparse_factors_agree_with_numpy(seed):
    rng, size = np.random.default_rng(seed), 9
    ends = np.unique(np.sort([rng.choice(size, 2, replace=False) for _ in range(14)]), axis=0)
    whole, places = block_lu.analyze(ends, size)
    blocks, dense = np.zeros((size + len(whole.row) + 2, 16)), np.zeros((size, 4, size, 4))
    pairs = [*((k, k) for k in range(size)), *ends]
    for (i, j), place in zip(
        pairs, [*range(size), *block_ldl.symmetric_blocks(places[::2], size)], strict=True
    ):
        block = rng.normal(size=(4, 4))
        block = 3 * (block + block.T) if i == j else block
        dense[i, :, j], dense[j, :, i], blocks[place] = block, block.T, block.ravel()
    dense, right = dense.reshape(4 * size, -1), rng.normal(size=(size, 4))
    expected = np.linalg.solve(dense, right.ravel())
    assert (
        factor_and_solve(block_ldl.symmetric_pattern(whole), blocks, right)
        == (np.linalg.eigvalsh(dense) < 0).sum()
    )
    np.testing.assert_allclose(right.ravel(), expected, atol=1e-7)


@numba.njit
def factor_and_solve(pattern, blocks, right):
    negative = block_ldl.factor(pattern, blocks)
    block_ldl.solve(pattern, blocks, right)
    return negative
