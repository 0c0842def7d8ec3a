"""The examples that decide from a forecast, in their short form."""

import matplotlib.pyplot as plt
import pytest

from examples import battery, distribution_shift, newsvendor, portfolio_returns


def test_the_newsvendors_network_matches_scenarios_and_beats_the_mean():
    regret = newsvendor.main(["--short"])
    assert regret["LtOF"] < 1.08 * regret["ridge, 100 scenarios"]
    assert regret["LtOF"] < 0.85 * regret["ridge, the mean alone"]


def test_the_batterys_plans_match_the_solvers_on_the_same_forecast():
    regret = battery.main(["--short"])
    assert regret["LtOF"] == pytest.approx(regret["two-stage"], abs=0.05)


def test_real_returns_are_too_noisy_to_stray_far_from_the_historical_mean():
    pytest.importorskip("linearmodels")
    figures = portfolio_returns.main(["--short"])
    assert figures["LtOF"]["violation"] < 1e-9
    assert figures["LtOF"]["regret %"] < 1.05 * figures["historical mean"]["regret %"]


def test_a_proxy_is_drawn_and_training_through_the_solver_beats_training_through_it(tmp_path):
    figures = distribution_shift.main(["--short", "--output", str(tmp_path)])
    plt.close("all")
    assert figures["EPO by solver"]["regret %"] < figures["EPO by proxy"]["regret %"]
    assert (tmp_path / "distribution_shift.png").exists()
