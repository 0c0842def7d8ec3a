import math
import pickle

import cvxpy as cp
import numpy as np
import pytest
import torch
from scipy import integrate

from examples.heat_pump import HeatPump
from examples.tariff_building import tariff_building
from ltof_gym import ops
from ltof_gym._core.traced import traced
from ltof_gym.systems import ControlSystem, LinearSystem, building, check_system
from ltof_gym.systems.sampling import probe_rows
from ltof_gym.systems.transition import Transition


def limited(**options):
    defaults = {
        "Q": 1,
        "input_bounds": ([0, -1, None], [3, 2, 4]),
        "input_constraints": ([[1, 2, -0.5]], [3]),
        "integer_values": [[0, 1, 5], [0.1, 0.3, 0.7, 0.8]],
    }
    return LinearSystem(np.eye(2), np.ones((2, 3)), np.eye(2), [1, 0], **defaults | options)


def test_building_step_and_cost_by_hand():
    system, x, action, d = (
        building(),
        np.array([4.0, 2.0]),
        np.array([1, 2, 3.0]),
        np.array([2, 5.0]),
    )
    expected = [0.9983 * 4 + 0.002 + 0.075 - 0.1666, 0.9956 * 2 + 0.15 + 0.2475 - 0.4165]
    np.testing.assert_allclose(system.step(x, action, d), expected)
    assert system.stage_cost(x, action, d) == pytest.approx(0.04 + 0.04 + 2.5 + 0.9)
    np.testing.assert_allclose(system.violation(np.array([9.0, -1.0]), d), [0.6, 1])


def test_signals_set_references_bounds_and_prices():
    system = LinearSystem(
        *(1, 1, 1, 1),
        Q=2,
        reference="target",
        state_bounds=("floor", None),
        prices={"tariff": [1, 3]},
        linear_cost={"u1": 0.5},
        switching_cost={"delta1": 10},
        integer_values=[0, 1],
    )
    assert system.signal_names == ("d1", "target", "floor", "tariff")
    x, action, signals = np.array([1.0]), np.array([2.0, 1.0]), np.array([0, 4, 1.5, 0.1])
    assert system.stage_cost(x, action, signals, np.zeros(2)) == pytest.approx(18 + 0.5 + 1 + 10)
    assert system.violation(x, signals) == [0.5]
    layout = system.layout(2)
    assert layout.names == [
        *("x1", "d1[+0]", "d1[+1]", "target[+0]", "floor[+0]", "tariff[+0]"),
        *("target[+1]", "floor[+1]", "tariff[+1]", "previous u1", "previous delta1"),
    ]
    assert layout.preview_columns.tolist() == [[1, 3, 4, 5], [2, 6, 7, 8]]
    assert layout.join(*layout.split(np.arange(11))).tolist() == list(range(11))


@pytest.mark.parametrize("make", [building, tariff_building, HeatPump, limited])
def test_numpy_torch_and_the_traced_step_agree(make):
    system = pickle.loads(pickle.dumps(make()))
    check_system(system)
    step, rows = Transition(system), np.hstack(probe_rows(system))
    rows = np.tile(rows, (30, 1)) * np.random.default_rng(0).uniform(0.5, 2, (210, rows.shape[1]))
    assert step.apply.__name__ == "replay"
    np.testing.assert_allclose(step.apply(rows), step._formula(rows), atol=1e-9)

    def formulas(rows):
        x, memory, signals = (
            rows[..., step.x],
            rows[..., step.memory],
            rows[..., step.action.stop :],
        )
        action = system.actions.admissible(rows[..., step.action], memory)
        cost = system.stage_cost(x, action, signals, memory)[..., None]
        after = system.step(x, action, signals), system.actions.next_memory(memory, action)
        return ops.concatenate([*after, cost, system.violation(x, signals)])

    stacked = formulas(torch.tensor(rows).reshape(7, 30, -1))
    np.testing.assert_allclose(stacked.reshape(210, -1), formulas(rows), atol=1e-9)


def test_every_operation_is_replayed_and_others_fall_back():
    def formula(x):
        names = ("abs", "sqrt", "exp", "log", "log1p", "sin", "cos", "tanh", "floor", "relu")
        powers = [-x, 2 * x, 1 / x, x**2, x**2.5, x**x, ops.where(ops.greater(x, 1), x, 3.0)]
        return ops.concatenate([*(getattr(ops, name)(x) for name in names), *powers])

    rows = np.random.default_rng(0).uniform(0.1, 3, (300, 1))
    fast = traced(formula, rows[:5])
    assert fast is not formula
    np.testing.assert_allclose(fast(rows), formula(rows), rtol=1e-12)
    for other in (np.arctan, lambda x: np.interp(x, [0, 3], [1, 2])):
        assert traced(other, rows[:5]) is other


@pytest.mark.parametrize("nearest", [False, True])
@pytest.mark.parametrize("G", [[[1, 2, -0.5]], [[1, 2, -0.5], [1, -1, 0], [0, 1, 1]]])
def test_limits_hold_whatever_is_asked(G, nearest):
    ramps = np.array([0.5, np.inf, 1, 4, 0.4])
    system = limited(
        input_constraints=(G, [3] * len(G)), ramp_limits=ramps, min_on=[3, 1], min_off=[2, 4]
    )
    actions, rng = system.actions, np.random.default_rng(0)
    memory, history = rng.normal(0, 5, (20, system.n_memory)), []
    for _ in range(30):
        action = actions.admissible(rng.normal(0, 5, (20, 5)), memory, nearest=nearest)
        np.testing.assert_allclose(actions.admissible(action, memory), action, atol=1e-9)
        memory = actions.next_memory(memory, action)
        history.append(action)
    u, delta = np.split(np.array(history), [3], axis=-1)
    assert (u @ np.transpose(G) <= 3 + 1e-9).all() and (u <= [3, 2, 4]).all()
    assert (u[..., :2] >= [0, -1]).all()
    assert (np.abs(np.diff(history, axis=0)) <= ramps + 1e-9).all()
    for index, (off, on) in enumerate([(2, 3), (4, 1)]):
        assert np.isin(delta[..., index], system.integer_values[index]).all()
        spells = {False: [], True: []}
        for is_on in (delta[..., index] > system.integer_values[index][0]).T:
            changes = np.flatnonzero(np.diff(is_on)) + 1
            for start, length in zip(changes, np.diff(changes), strict=False):
                spells[bool(is_on[start])].append(length)
        assert (min(spells[False]), min(spells[True])) == (off, on)


@pytest.mark.parametrize("G", [[[1, 2, -0.5]], [[1, 2, 0], [0, 0, -1]], [[1, 2, 0], [1, -1, 1]]])
def test_nearest_input_matches_cvxpy(G):
    system = limited(input_constraints=(G, [2] * len(G)))
    wanted = np.random.default_rng(0).normal(1, 4, (40, 5))
    u = cp.Variable((3, 40))
    limits = [np.array(G) @ u <= 2, u[0] >= 0, u[0] <= 3, u[1] >= -1, u[1] <= 2, u[2] <= 4]
    cp.Problem(cp.Minimize(cp.sum_squares(u - wanted[:, :3].T)), limits).solve(solver="CLARABEL")
    found = system.actions.admissible(wanted, nearest=True)
    np.testing.assert_allclose(found[:, :3], u.value.T, atol=2e-3)


def test_continuous_time_matches_integration():
    A, B, E = np.array([[-1e-3, 50.0], [1e-9, -2e-4]]), np.array([3.0, 0]), np.array([0, 1e-7])
    system = LinearSystem.from_continuous(
        A, B, None, E, offset=[1, 0], sample_time=np.timedelta64(10, "m")
    )
    x = np.array([2e3, 0.01])
    truth = integrate.solve_ivp(
        lambda _, x: A @ x + 2 * B + 5 * E + [1, 0], (0, 600), x, rtol=1e-11, atol=1e-14
    )
    np.testing.assert_allclose(system.step(x, np.array([2.0]), np.array([5.0])), truth.y[:, -1])
    assert system.sample_time == 600


def test_arguments_in_any_form():
    forms = [2, [2, 2], np.array([2.0, 2.0]), 2 * np.eye(2), {"x1": 2, "x2": 2}]
    for Q in forms:
        np.testing.assert_array_equal(limited(Q=Q).Q, 2 * np.eye(2))
    for bounds in ((0, None), ([0, 0], np.inf), (np.zeros((2, 1)), [None, np.inf])):
        system = limited(state_bounds=bounds)
        assert (system.lower.fixed == 0).all() and np.isinf(system.upper.fixed).all()
    assert limited(integer_values=[{5, 0}, range(2)]).integer_values[0].tolist() == [0, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Q": [1, 2, 3]}, "Q needs one value, or one for each"),
        ({"Q": [[1, 0], [0, -1]]}, "positive semidefinite"),
        ({"R": -1}, "R for 'u1'"),
        ({"reference": [np.nan, 0]}, "reference contains NaN"),
        ({"reference": {"room": 1}}, "names 'room'"),
        ({"state_bounds": (2, 1)}, "state_bounds is empty"),
        ({"input_constraints": ([[1, 0, 0]], [-1])}, "No input meets"),
        ({"input_constraints": ([[1, 1, 0], [-1, -1, 0]], [1, -1])}, "equality"),
        ({"integer_values": [[0, 1]]}, "B_delta has 2 columns"),
        ({"integer_values": [[0, 1], []]}, "is empty"),
        ({"state_names": ["a", "u1"]}, "used twice"),
        ({"min_on": 2.5}, "whole steps"),
        ({"min_on": 2, "integer_values": [[-1, 0, 1], [0, 1]]}, "levels below 0"),
        ({"ramp_limits": 1}, "could never pass"),
        ({"sample_time": 0}, "must be positive"),
    ],
)
def test_inconsistent_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        limited(**options)


def in_place(x, u):
    x += u
    return x


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x, u: x[:, 0] + u[:, 0], r"must return shape \(3, 1\)"),
        (in_place, "in place"),
        (lambda x, u: ops.log(x) + u, "not finite at x="),
        (lambda x, u: x + u + np.random.default_rng().random(), "two equal calls"),
        (lambda x, u: x - x.mean() + u, "mixes rows"),
        (lambda x, u: np.exp(x) + u, "fails on torch tensors"),
        (lambda x, u: x + u * math.exp(x[0, 0]), "mixes rows"),
        (lambda x, u: (x.detach() if ops.is_tensor(x) else x) + u, "gradient of dynamics by x"),
        (lambda x, u: np.where(x > 0, x, 0.0) + u, "fails on torch tensors"),
        (lambda x, u: 0.5 * x, "No input moves"),
    ],
)
def test_check_system_names_the_fault(formula, message):
    class Plant(ControlSystem):
        def dynamics(self, x, u, delta, d):
            return formula(x, u)

    with pytest.raises(ValueError, match=message):
        check_system(Plant(n_states=1, n_inputs=1, Q=1))


def test_check_system_on_structure():
    class Forgetful(ControlSystem):
        def __init__(self):
            pass

    with pytest.raises(TypeError, match="super"):
        check_system(Forgetful())
    with pytest.raises(ValueError, match="uncontrollable.*'x2'"):
        check_system(LinearSystem(np.diag([0.5, 1.1]), [1, 0], None, None, Q=1))
    with pytest.raises(ValueError, match="Nothing has a cost"):
        check_system(LinearSystem(0.5, 1, None, None))
