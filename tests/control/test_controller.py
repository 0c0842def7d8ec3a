import shutil
import subprocess

import numpy as np
import pytest

from benchmarks.log_to_device import CORTEX_M4, STRICT, InC
from estimators import Controller, DPCPolicy, MPCPolicy, export_c, load, save
from estimators.control.identification.identified import IdentifiedSystem
from ltof_gym import simulate
from ltof_gym.datasets import make_scenarios
from ltof_gym.systems import ControlSystem, LinearSystem

NAMES = {"state_names": ["room", "wall"], "disturbance_names": ["outdoor"]}
TASK = {"Q": {"room": 1}, "reference": {"room": 21}, "signal_ranges": {"outdoor": (-5, 12)}}
MILD = np.full((260, 1), 5.0)


def house(gain=1.0, load=(0, 0), stages=False, **options):
    A, heater = [[0.8, 0.15], [0.05, 0.93]], gain * np.array([0.4, 0.0])
    inputs = {"integer_values": [[0, 1, 2]]} if stages else {}
    options = {"measured": ["room"], "input_bounds": (0, 6)} | inputs | NAMES | TASK | options
    return LinearSystem(A, heater, heater if stages else None, [0.05, 0.02], offset=load, **options)


class Valve(ControlSystem):
    def __init__(self, gain=1.0):
        self.gain = gain
        super().__init__(n_states=1, n_inputs=1, n_disturbances=1, input_bounds=(0.01, 1), **{
            "Q": 1, "reference": 21, "signal_ranges": {"d1": (0, 10)}
        })  # fmt: skip

    def dynamics(self, x, u, delta, d):
        return x + 0.05 * (d - x) + 0.06 * self.gain * u**0.5 * (50 - x)


@pytest.fixture(scope="module")
def learned():
    system = house(stages=True, min_on=3, state_bounds=({"room": 17}, {"room": 24}))
    X, y = make_scenarios(system, 4, n_samples=100, random_state=0)
    return DPCPolicy(system, 4, epochs=1, random_state=0).fit(X, y)


def test_on_its_own_model_it_acts_as_the_policy_does(learned):
    controller, system = Controller(learned), learned.system_
    weather = 5 + 4 * np.sin(np.arange(40) / 3)[:, None]
    run = simulate(system, learned, weather, [19.0, 16.0])
    controller.reset([19.0, 16.0])
    states = run.states[0, : run.actions.shape[1]]
    actions = [controller.step({"room": x[0]}, weather[k : k + 4]) for k, x in enumerate(states)]
    np.testing.assert_allclose(actions, run.actions[0], atol=1e-8)
    np.testing.assert_allclose(controller.estimate, states[-1])


@pytest.mark.parametrize("measured", [["room"], None])
@pytest.mark.parametrize(
    ("gain", "load"), [(0.8, (-0.1, 0)), (1.2, (0.3, 0)), (1.0, (0, -0.05)), (0.8, (0.1, 0.04))]
)
def test_a_wrong_gain_and_a_constant_load_leave_no_steady_error(measured, gain, load):
    system = house(measured=measured)
    controller = Controller(MPCPolicy(system, 4).fit())
    run = simulate(system, controller, MILD, [19.0, 15.0], plant=house(gain, load))
    assert np.abs(run.states[0, -20:, 0] - 21).max() < 3e-3


def test_nor_do_they_on_a_nonlinear_plant():
    controller = Controller(MPCPolicy(Valve(), 2).fit())
    run = simulate(Valve(), controller, MILD[:120], [19.0], plant=Valve(0.8))
    assert abs(run.states[0, -1, 0] - 21) < 0.01


def test_off_stays_off_under_a_correction():
    system = house(reference={"room": "target"}, signal_ranges={"outdoor": (-5, 12)})
    signals = np.c_[MILD, np.where(np.arange(260) < 200, 21.0, 5.0)]
    plant = house(load=(-0.3, 0), reference={"room": "target"})
    run = simulate(system, Controller(MPCPolicy(system, 4).fit()), signals, [21, 16], plant=plant)
    assert run.actions[0, 200:230].max() < 1e-6


@pytest.mark.filterwarnings("ignore:The reading")
@pytest.mark.parametrize("fault", [np.nan, None, -999, 85, np.inf])
def test_a_lost_or_false_reading_is_bridged_and_flagged(fault):
    system = house()
    policy = MPCPolicy(system, 4).fit()
    clean, faulty, x = Controller(policy), Controller(policy), np.array([20.0, 15.7])
    for controller in (clean, faulty):
        controller.reset(x)
    for step in range(20):
        action = clean.step(x[:1], MILD[:4])
        fails = 5 <= step < 15
        np.testing.assert_allclose(faulty.step([fault if fails else x[0]], MILD[:4]), action, 1e-6)
        code = "missing" if fault is None or np.isnan(fault) else "rejected"
        assert faulty.status == {"room": code if fails else "used"}
        x = system.step(x, action, MILD[0])


def test_a_false_first_reading_is_rejected_and_a_cold_start_is_not():
    controller = Controller(MPCPolicy(house(), 4).fit())
    with pytest.warns(RuntimeWarning, match="-999 of 'room'"):
        assert controller.step([-999], MILD[:4])[0] < 6
    assert controller.step([4.0], MILD[:4])[0] == pytest.approx(6)
    assert controller.estimate[0] == pytest.approx(4) and controller.status["room"] == "used"


def test_bad_input_is_named_and_changes_nothing(learned, tmp_path):
    controller = Controller(learned)
    controller.step([20.0], MILD[:4])
    save(controller, tmp_path / "controller")
    for arguments, cause in [
        (([20.0, 1.0], MILD[:4]), r"\['room'\]"),
        (({"rom": 20.0}, MILD[:4]), "rom"),
        (([20.0], MILD[:3]), "too short"),
        (([20.0], np.nan * MILD[:4]), "missing value"),
    ]:
        with pytest.raises(ValueError, match=cause):
            controller.step(*arguments)
    loaded = load(tmp_path / "controller")
    np.testing.assert_array_equal(loaded.step([20.3], MILD[:4]), controller.step([20.3], MILD[:4]))


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
def test_c_passes_its_self_test_and_runs_the_loop_as_python_does(
    learned, dtype, tolerance, tmp_path
):
    controller, system = Controller(learned), learned.system_
    export_c(controller, tmp_path / "heating.c", function="heating", dtype=dtype)
    assert "HEATING_MEASUREMENT_ROOM = 0" in (tmp_path / "heating.h").read_text()
    for command in (
        ["cc", *STRICT, "-O2", "-shared", "-fPIC", "heating.c", "-o", "heating.so", "-lm"],
        ["cc", *STRICT, "heating_test.c", "./heating.so", "-o", "self_test"],
        ["./self_test"],
    ):
        subprocess.run(command, cwd=tmp_path, check=True)
    plant, weather = house(0.8, stages=True), 5 + 4 * np.sin(np.arange(200) / 9)[:, None]
    in_c, in_python = (
        simulate(system, runs, weather, [19.0, 15.0], plant=plant, noise=0.02, random_state=0)
        for runs in (InC(tmp_path / "heating.so", controller, dtype), controller)
    )
    assert in_c.l_mean == pytest.approx(in_python.l_mean, rel=tolerance)


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="no compiler for Arm")
def test_float32_builds_for_a_cortex_m4_without_doubles_or_a_heap(learned, tmp_path):
    export_c(Controller(learned), tmp_path / "heating.c", dtype="float32")
    subprocess.run(
        ["arm-none-eabi-gcc", *STRICT, *CORTEX_M4, "-c", "heating.c"], cwd=tmp_path, check=True
    )
    needed = subprocess.check_output(
        ["arm-none-eabi-nm", "-u", "heating.o"], cwd=tmp_path, text=True
    )
    assert "__aeabi_d" not in needed and "alloc" not in needed


def test_the_disturbance_settles_though_the_noise_model_gives_the_filter_a_slow_mode():
    A, B = [[0.975, 0.089, 0.059], [-0.037, 0.595, 0.024], [0, -0.469, 0.883]], [0.2, 1.3, 1.1]
    task = {"Q": {"x1": 1}, "R": 1e-2, "input_bounds": (-1, 1), "measured": ["x1"]}
    shock = np.array([0.045, 0.091, -0.04])
    system = IdentifiedSystem(
        (),
        shock,
        np.outer(shock, shock),
        np.array([0.016]),
        A=A,
        B_u=B,
        B_delta=None,
        E=None,
        **task,
    )
    plant = LinearSystem(A, 0.8 * np.array(B), None, None, offset=-0.2 * np.array(B))
    controller = Controller(MPCPolicy(system, 12).fit())
    run = simulate(system, controller, np.empty((100, 0)), np.zeros(3), plant=plant)
    assert np.abs(run.states[0, 60:, 0]).max() < 0.005
