import copy

import numpy as np
import pandas as pd
import pytest

from ltof_gym.datasets import make_acopf
from ltof_gym.problems import ACOPF
from ltof_gym.problems.acopf.pandapower_net.tables import dispatched

pp = pytest.importorskip("pandapower")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def town():
    """Two infeeds, three voltage levels, and most kinds of element."""
    net = pp.create_empty_network(sn_mva=10)
    levels = {50: 110, 3: 110, 17: 20, 18: 20, 9: 20, 30: 10, 31: 20, 77: 20, 78: 20, 60: 20}
    for index, kv in levels.items():
        pp.create_bus(net, kv, index=index, in_service=index != 77)
    for index, (bus, price) in enumerate([(50, 40), (3, 42)]):
        pp.create_ext_grid(net, bus, 1.02, 5.0, min_p_mw=0, max_p_mw=30)
        pp.create_poly_cost(net, index, "ext_grid", price, cp2_eur_per_mw2=0.2)
    pp.create_line(net, 50, 3, 30, "149-AL1/24-ST1A 110.0")
    pp.create_transformer(net, 50, 17, "25 MVA 110/20 kV", tap_pos=-1, max_loading_percent=100)
    pp.create_transformer3w(net, 3, 31, 30, "63/25/38 MVA 110/20/10 kV", max_loading_percent=80)
    pp.create_switch(net, 17, 18, "b")
    pp.create_switch(net, 9, 60, "b", z_ohm=0.1)
    cable = "NA2XS2Y 1x95 RM/25 12/20 kV"
    pp.create_line(net, 18, 9, 4, cable, parallel=2, max_loading_percent=30)
    pp.create_switch(net, 31, pp.create_line(net, 9, 31, 3, cable), "l", closed=False)
    pp.create_line(net, 9, 77, 1, cable)
    pp.create_line(net, 17, 9, 1, cable, in_service=False)
    for bus, mw in [(9, 6), (9, 3), (60, 1), (18, 4), (30, 8), (31, 5), (77, 2)]:
        pp.create_load(net, bus, mw, mw / 4, scaling=0.9)
    pp.create_load(net, 17, 50, in_service=False)
    limits = {"min_p_mw": 0, "max_p_mw": 5, "min_q_mvar": -2, "max_q_mvar": 2}
    pp.create_poly_cost(net, pp.create_gen(net, 30, 1, scaling=0.5, **limits), "gen", 43)
    pp.create_gen(net, 31, 1, in_service=False, **limits)
    pp.create_sgen(net, 9, 1.5, 0.2, controllable=False)
    pp.create_poly_cost(net, pp.create_sgen(net, 60, 1, controllable=True, **limits), "sgen", 70)
    pp.create_shunt(net, 31, -1.0, 0.01)
    pp.create_storage(net, 17, 0.5, 4)
    pp.create_ward(net, 18, 0.3, 0.1, 0.2, 0.1)
    return net


def run_and_compare(net, problem, loads):
    x = problem.solve(loads).require_solved("The test").x
    point, written = problem.operating_point(x, loads), problem.write_decision(net, x, loads)
    pp.runpp(written, numba=False, calculate_voltage_angles=True, init="dc")
    np.testing.assert_allclose(point.vm[0], written.res_bus.vm_pu, atol=1e-6)
    turned = (point.va[0] - written.res_bus.va_degree).dropna()
    np.testing.assert_allclose(turned, turned.iloc[0] * written.gen.slack.any(), atol=1e-4)
    results = [
        written[f"res_{kind}"].loc[table.index, ["p_mw", "q_mvar"]].fillna(0)
        * (-1 if kind in ("storage", "load") else 1)
        for kind, table in dispatched(net).items()
    ]
    np.testing.assert_allclose(np.vstack([point.pg, point.qg]).T, np.vstack(results), atol=1e-4)
    return written


def test_runpp_confirms_a_users_net(town):
    before = copy.deepcopy(town)
    problem, _, y = make_acopf(town, 1, random_state=0)
    y[0, 1] = 2.0  # A bus that has no load element.
    written = run_and_compare(town, problem, y[0])
    assert pp.toolbox.nets_equal(town, before)
    assert written.ext_grid.vm_pu.tolist() == [1.02, 1.02]
    line = written.res_line.loc[1]
    rating = 0.3 * 2 * town.line.max_i_ka[1] * 20 * 3**0.5
    assert np.hypot(line.p_from_mw, line.q_from_mvar) == pytest.approx(rating, rel=1e-3)
    assert written.res_bus.vm_pu.dropna().between(0.9, 1.1 + 1e-6).all()


def test_the_default_case_matches_runpp_and_matpowers_optimum():
    net = pp.networks.case39()
    problem = ACOPF()
    assert problem.solve(problem.nominal_loads).objective[0] == pytest.approx(41864.18, rel=1e-5)
    run_and_compare(net, problem, 0.9 * problem.nominal_loads)
    with pytest.raises(ValueError, match="other buses or generators"):
        problem.write_decision(
            pp.networks.case9(), problem.solve(problem.nominal_loads).x, problem.nominal_loads
        )


def test_without_costs_generation_is_least(town):
    net = copy.deepcopy(town)
    net.poly_cost = net.poly_cost.iloc[:0]
    problem = ACOPF(net)
    solution = problem.solve(problem.nominal_loads)
    total = problem.operating_point(solution.x, problem.nominal_loads).pg.sum()
    assert solution.objective[0] == pytest.approx(total)


def test_a_gen_that_is_not_controllable_keeps_its_settings(town):
    net = copy.deepcopy(town)
    net.gen["controllable"], net.gen["vm_pu"] = False, 1.01
    problem = ACOPF(net)
    written = run_and_compare(net, problem, problem.nominal_loads)
    assert written.res_gen.loc[0, ["p_mw", "vm_pu"]].tolist() == pytest.approx([0.5, 1.01])


@pytest.mark.parametrize("options", [{}, {"trafo_model": "pi"}])
def test_the_model_is_runpps_whatever_the_converter_assumes(town, options):
    net = copy.deepcopy(town)
    pp.create_sgen(net, 9, 1, 2.0, min_q_mvar=-0.1, max_q_mvar=0.1, controllable=False)
    net.user_pf_options = options
    problem = ACOPF(net)
    run_and_compare(net, problem, problem.nominal_loads)


def test_storage_flexible_loads_piecewise_costs_and_dc_lines_are_dispatched(town):
    net, idle = copy.deepcopy(town), {"min_q_mvar": 0, "max_q_mvar": 0, "controllable": True}
    storage = pp.create_storage(net, 18, 0, 4, min_p_mw=-1, max_p_mw=2, **idle)
    pp.create_poly_cost(net, storage, "storage", -10)
    load = pp.create_load(net, 18, 9, min_p_mw=0, max_p_mw=3, **idle)
    pp.create_pwl_cost(net, load, "load", [[0, 1.25, -90], [1.25, 3, -20]])
    sides = {f"{side}_q_{end}_mvar": 0 for side in ("min", "max") for end in ("from", "to")}
    pp.create_dcline(net, 17, 9, 1, 2.0, 0.01, 1, 1, max_p_mw=0.5, **sides)
    problem = ACOPF(net)
    written = run_and_compare(net, problem, problem.nominal_loads)
    # Power costs about 45 here, and more behind the full cable.
    assert written.res_storage.p_mw[storage] == pytest.approx(-1, abs=1e-5)
    assert written.res_load.p_mw[load] == pytest.approx(1.25, abs=1e-5)
    ends = written.res_dcline.loc[0, ["p_from_mw", "p_to_mw"]]
    assert ends.tolist() == pytest.approx([0.5, -0.48], abs=1e-5)


@pytest.mark.parametrize(
    ("network", "changes"),
    [
        ("town", {"branch_status of line 0": 0, "branch_status of line 4": 1}),
        ("town", {"gen_status of ext_grid 0": 0, "gen_status of gen 1": 1, "gen_cost of gen 1": 5}),
        ("case9", {"gen_status of ext_grid 0": 0, "gen_max of gen 0": 90}),
        (
            "case9",
            {"branch_status of line 0": 0, "gen_status of ext_grid 0": 0, "gen_cost of gen 1": 9},
        ),
    ],
)
def test_a_rows_changes_reach_pandapower(town, network, changes):
    net = town if network == "town" else pp.networks.case9()
    problem = ACOPF(net, vary=["branch_status", "gen_status", "gen_max", "gen_cost"])
    row = pd.Series(problem.nominal_parameters, problem.parameter_names, copy=True)
    row.iloc[: len(problem.nominal_loads)] *= 0.8
    row.update(changes)
    written = run_and_compare(net, problem, row)
    again = ACOPF(written, vary=problem.vary).nominal_parameters
    np.testing.assert_allclose(again, row, atol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda net: pp.create_dcline(net, 17, 31, 1, 0, 0, 1, 1), "dcline 0: a set-point needs"),
        (lambda net: pp.create_xward(net, 17, 1, 1, 1, 1, 1, 1, 1), "xward 0"),
        (lambda net: pp.create_load(net, 17, 1, controllable=True), "load 8: a set-point needs"),
        (lambda net: pp.create_load(net, 17, 1, const_z_p_percent=30), "voltage-dependent"),
        (lambda net: pp.create_load(net, 17, np.nan), "load 8: its power is missing"),
        (lambda net: pp.create_load(net, 78, 1), "bus 78: there is a load but no path"),
        (lambda net: pp.create_pwl_cost(net, 7, "gen", [[0, 5, 1]]), "pwl_cost 0.*'gen 7'"),
        (lambda net: pp.create_poly_cost(net, 7, "gen", 1), "poly_cost 4.*'gen 7'"),
        (lambda net: pp.create_poly_cost(net, 0, "generator", 1), "'generator 0'"),
        (lambda net: pp.create_pwl_cost(net, 0, "gen", [[0, 5, 1]], check=False), "two costs"),
        (lambda net: pp.create_pwl_cost(net, 1, "gen", [[0, 1, 1], [2, 5, 2]]), "consecutive"),
        (lambda net: net.bus.drop(60, inplace=True), "its bus is not in net.bus"),
        (lambda net: pp.create_gen(net, 9, 1), "pg of gen 2: a set-point needs"),
        (lambda net: net.ext_grid.__setitem__("in_service", False), "needs an ext_grid"),
    ],
)
def test_what_is_unsupported_is_named(town, change, message):
    net = copy.deepcopy(town)
    change(net)
    with pytest.raises(ValueError, match=message):
        ACOPF(net)


def test_the_example_is_near_optimal_and_beats_planning_for_the_forecast():
    from examples import power_flow

    figures = power_flow.main(["--short"])
    assert figures["feasible"] == 1 and figures["gap"] < 1e-4 and figures["voltage error"] < 1e-6
    assert figures["LtOFRegressor"] < figures["TwoStageRegressor"]
