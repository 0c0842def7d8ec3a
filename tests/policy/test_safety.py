import itertools

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from benchmarks.random_plants import random_plant
from estimators import DPCPolicy
from estimators.control.safety import tabulated as safety
from estimators.control.safety.elimination import eliminate
from estimators.control.safety.solved import SolvedSafety
from estimators.runtime.runner import Runner
from examples.heat_pump import HeatPump
from ltof_gym import simulate
from ltof_gym.datasets import make_scenarios
from ltof_gym.systems import LinearSystem, building

HORIZON = 3


def limited_plant():
    """Ramps, dwell times, a shared supply and a band that changes at run time."""
    return LinearSystem(
        [[0.9, 0.1], [0.0, 0.8]],
        [[0.5, 0.1], [0.2, -0.4]],
        [[0.3, 0.0], [0.1, 0.2]],
        [[-0.5], [0.2]],
        Q=1,
        R=0.1,
        rho=0.1,
        reference=[1.0, 0.5],
        state_bounds=(["floor", -1.0], [2.0, 1.5]),
        input_bounds=(0, 2),
        input_constraints=([[1, 1]], [2.5]),
        integer_values=[[0, 1, 5], [0, 1]],
        ramp_limits={"u1": 0.7},
        min_on=[3, 2],
        min_off=2,
        switching_cost=0.01,
        signal_ranges={"d1": (0, 2), "floor": (-0.5, 0.8)},
    )


def scenarios(name):
    if name in ("building", "limited"):
        system, series = building() if name == "building" else limited_plant(), None
    else:
        sizes = {"integers only": (0, 2), "continuous only": (3, 0), "mixed": (2, 2)}[name]
        plant = random_plant(1, n_states=4, n_inputs=sizes[0], n_integers=sizes[1])
        system, series = plant.system, plant.train
    X, y = make_scenarios(system, HORIZON, disturbances=series, n_samples=60, random_state=0)
    return system, X, y


def at_the_edges(system, X, rng):
    """States on or near a bound, under loads half as large again."""
    layout = system.layout(HORIZON)
    x, preview, memory = layout.split(X)
    bound = np.where(rng.random(x.shape) < 0.5, *(s(preview[:, 0]) for s in sides(system)))
    bound = np.where(np.isfinite(bound) & (rng.random(x.shape) < 0.6), bound, x)
    loads = preview.copy()
    loads[..., : system.n_disturbances] *= rng.uniform(1, 1.5, (len(X), 1, 1))
    return layout.join(bound + 0.02 * (x - bound), loads, memory)


def sides(system):
    return system.lower, system.upper


def is_safe(system, rows, actions):
    x, preview, _ = system.layout(HORIZON).split(rows)
    return ~system.violation(system.step(x, actions, preview[:, 0]), preview[:, 1]).any(1)


def some_action_is_safe(system, row):
    """One linear program for each combination of integers."""
    x, preview, memory = system.layout(HORIZON).split(row)
    n, unit = system.n_inputs, system.scales.action[: system.n_inputs]
    lower, upper = system.actions.bounds(memory)
    for delta in map(np.array, itertools.product(*system.integer_values)):
        if (delta < lower[n:]).any() or (delta > upper[n:]).any():
            continue
        free = system.step(x, np.concatenate([np.zeros(n), delta]), preview[0])
        room = np.array([system.upper(preview[1]) - free, free - system.lower(preview[1])])
        room, push = (room / system.scales.state).ravel(), system.B_u / system.scales.state[:, None]
        rows = np.vstack([push, -push, system.actions.inputs.G]) * unit
        limits = np.concatenate([room - 1e-6, system.actions.inputs.h]).clip(max=1e15)
        box = np.column_stack([lower[:n], upper[:n]]) / unit[:, None]
        if linprog(np.zeros(n), rows, limits, bounds=box).success if n else limits.min() >= 0:
            return True
    return False


class Careless(torch.nn.Module):
    """Admissible actions that pay no heed to the state bounds."""

    def __init__(self, system):
        super().__init__()
        self.system, self.memory = system, system.layout(HORIZON).memory_columns

    def forward(self, rows):
        scales = self.system.scales
        noise = torch.sin(
            1e3 * rows[:, :1] / scales.state[0] * torch.arange(1, len(scales.action) + 1)
        )
        wish = torch.tensor(scales.action_center) + 1.5 * torch.tensor(scales.action) * noise
        return self.system.actions.admissible(wish, rows[:, self.memory])


@pytest.mark.parametrize(
    "name", ["building", "limited", "integers only", "continuous only", "mixed"]
)
def test_table_and_solver_find_a_safe_action_whenever_there_is_one(name):
    system, X, _ = scenarios(name)
    rows = at_the_edges(system, np.tile(X, (3, 1)), np.random.default_rng(0))
    policy, room = Careless(system), safety.Room(system, HORIZON)
    curvature, tensor = np.diag(system.scales.action**-2.0), torch.tensor(rows)
    own = policy(tensor).numpy()
    rooms, unsafe = room(tensor, policy(tensor)).numpy(), ~is_safe(system, rows, own)
    tabulated = safety.tabulate(policy, room, curvature)(tensor).numpy()
    np.testing.assert_array_equal(tabulated[~unsafe], own[~unsafe])

    picked = np.flatnonzero(unsafe)[:40]
    repair, memory = SolvedSafety(room, curvature), rows[picked, policy.memory]
    solved = np.array([repair(rows[i], own[i], rooms[i]) for i in picked])
    possible = np.array([some_action_is_safe(system, row) for row in rows[picked]])
    assert possible.sum() >= 5
    for actions in (tabulated[picked], solved):
        np.testing.assert_array_equal(is_safe(system, rows[picked], actions), possible)
        np.testing.assert_array_equal(actions[~possible], own[picked][~possible])
        np.testing.assert_allclose(system.actions.admissible(actions, memory), actions, rtol=1e-12)


def test_elimination_agrees_with_a_linear_program():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(9, 3))
    checks, _ = eliminate(matrix)
    limits = rng.normal(0.5, 1, (40, 9))
    solvable = [linprog(np.zeros(3), matrix, r, bounds=(None, None)).success for r in limits]
    assert 5 < sum(solvable) < 35
    np.testing.assert_array_equal((limits @ checks.T >= 0).all(1), solvable)
    assert eliminate(rng.normal(size=(60, 5))) is None


@pytest.mark.parametrize(("table", "kind"), [(safety.MAX_TABLE, Runner), (0, SolvedSafety)])
def test_predict_and_compile_apply_the_safety_step(monkeypatch, table, kind):
    monkeypatch.setattr(safety, "MAX_TABLE", table)
    system, X, y = scenarios("building")
    policy = DPCPolicy(system, HORIZON, epochs=1, random_state=0).fit(X, y)
    assert isinstance(policy.repair_, kind)
    rows = at_the_edges(system, np.tile(X, (10, 1)), np.random.default_rng(1))
    actions, own = policy.predict(rows), policy.runner_(rows)[:, :3]
    assert is_safe(system, rows, actions).sum() > is_safe(system, rows, own).sum()
    for row in rows[~is_safe(system, rows, actions)][:10]:
        assert not some_action_is_safe(system, row)
    np.testing.assert_array_equal(list(map(policy.compile(), rows)), actions)
    if kind is Runner:
        np.testing.assert_allclose(policy._exact_module()(torch.tensor(rows)), actions, atol=1e-12)
    else:
        with pytest.raises(ValueError, match="safety step can't be exported"):
            policy._exact_module()

    loads = 1.5 * system.sample_signals(600, np.random.default_rng(2))
    run = simulate(system, policy, loads, [0.0, 3.6])
    broken = np.flatnonzero(run.violations[0, 1:].any(1))
    for step in broken[:: max(1, len(broken) // 10)]:
        row = np.concatenate([run.states[0, step], loads[step : step + HORIZON].ravel()])
        assert not some_action_is_safe(system, row)


def test_a_nonlinear_plant_is_mended_and_never_made_worse():
    system = HeatPump()
    X, _ = make_scenarios(system, HORIZON, n_samples=200, random_state=0)
    rows = at_the_edges(system, X, np.random.default_rng(0))
    room, tensor = safety.Room(system, HORIZON), torch.tensor(rows)
    own = Careless(system)(tensor)
    repair, rooms = (
        SolvedSafety(room, np.diag(system.scales.action**-2.0)),
        room(tensor, own).numpy(),
    )
    unsafe = rooms.min(1) < 0
    rows, own, rooms = rows[unsafe], own.numpy()[unsafe], rooms[unsafe]
    mended = np.array(list(map(repair, rows, own, rooms)))
    safe = is_safe(system, rows, mended)
    assert safe.sum() >= 5
    np.testing.assert_array_equal(mended[~safe], own[~safe])
