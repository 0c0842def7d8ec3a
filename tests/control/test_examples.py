"""The control examples, in their short form."""

import matplotlib.pyplot as plt
import pytest

from examples import chillers, heat_pump, home, reinforcement_learning, tariff_building


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def test_mpc_undercuts_the_homes_rule_and_nothing_violates(tmp_path):
    figures = home.main(["--short"])
    assert figures["MPC"]["bill"] < figures["rule"]["bill"]
    assert max(run["violation"] for run in figures.values()) < 1e-5
    assert (tmp_path / "output" / "home.png").exists()


def test_mpc_undercuts_the_chillers_rule_and_nothing_violates():
    figures = chillers.main(["--short"])
    assert figures["MPC"]["cost"] < figures["rule"]["cost"]
    assert max(run["violation"] for run in figures.values()) < 1e-5


def test_both_controllers_keep_the_heat_pumps_room_near_its_set_point():
    assert max(heat_pump.main(["--short"]).values()) < 1


def test_exact_mpc_heats_the_tariff_building_for_no_more_than_rounding():
    costs = tariff_building.main(["--short"])
    assert costs["exact MPC"] <= 1.01 * costs["relax and round"]


def test_an_untrained_agent_loses_to_the_policy():
    costs = reinforcement_learning.main(["--short"])
    assert costs["DPCPolicy"] < costs["PPO"]
