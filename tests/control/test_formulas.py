"""Plants that state their own cost, constraints and derivative."""

import copy
import inspect
import math
import pickle

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from benchmarks.hybrid_plants import Chillers, ConstrainedBoiler, Home
from estimators import MPCPolicy, load, save
from ltof_gym import ops, simulate
from ltof_gym._core.graph import Graph
from ltof_gym.envs import ControlEnv, ControlVectorEnv
from ltof_gym.plots import plot_closed_loop
from ltof_gym.systems import ControlSystem, LinearSystem, check_system, is_linear
from ltof_gym.systems.checks import require_formulas
from ltof_gym.systems.linearization import linearize

LIMITS = {"input_bounds": (-1, 1), "state_bounds": (-2, 2), "Q": 1}
BOX = {"n_states": 1, "n_inputs": 1, **LIMITS}


def plant(formulas, **options):
    """A plant from functions of ``(x, u, delta, d)``."""
    if "derivative" not in formulas:
        formulas = {"dynamics": lambda x, u, *_: 0.5 * x + u} | formulas
    methods = {name: staticmethod(formula) for name, formula in formulas.items()}
    return type("Plant", (ControlSystem,), methods)(**BOX | options)


def test_a_run_and_an_episode_charge_every_term():
    class Burner(LinearSystem):
        def cost(self, x, u, delta, d):
            return d[:, 0] * u[:, 0]

        def constraints(self, x, u, delta, d):
            return ops.concatenate([u - delta, x - 10])

    system = Burner(
        *(0.5, 1, 0, 0), R=1, integer_values=[0, 1, 2], start_cost=7, stop_cost=[3],
        constraint_price=[100, None],
    )  # fmt: skip
    actions = [[1.0, 2], [1.5, 1], [0.0, 0], [0.0, 0]]
    played = iter(actions)
    run = simulate(system, lambda _: next(played), [2.0] * 4, [0.0], horizon=1)
    assert run.costs[0].tolist() == [1 + 2 + 7, 2.25 + 3, 3, 0]
    assert (run.priced_costs - run.costs)[0].tolist() == [0, 50, 0, 0]
    assert (run.max_violation, run.violation_share) == (0.5, 0.25)
    assert system.state_only_constraints.tolist() == [False, True]
    assert [axis.get_ylabel() for axis in plot_closed_loop(run)][3] == "constraint 0"
    for kind in (ControlEnv, ControlVectorEnv):
        env = kind(system, 1, [2.0] * 5)
        env.reset(options={"state": [0.0]})
        rewards = [env.step(np.reshape(action, env.action_space.shape))[1] for action in actions]
        np.testing.assert_allclose(np.ravel(rewards), -run.priced_costs[0])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, u: ops.where(x >= 0, 1.0, -0.1) * x + u,
        lambda x, u: ops.where((x > 0.5) | ~(u <= x), 0, x) + u,
        lambda x, u: (1 - (x < 0)) * x + 0.1 * ((x > u) & (u != 0.3)) + u,
        lambda x, u: ops.stack([ops.stack([x[:, 0], 2.0, u[:, 0]]).sum(-1)]),
        lambda x, u: ops.clip(0.5, x, 3) + ops.maximum(0, u) + x.clip(0) + ops.sqrt(2.0) * abs(x),
        lambda x, u: ops.where(np.array([True]), x, 0.0) + ops.minimum(x > 0, 0.3) * u,
    ],
)
def test_comparisons_and_numbers_work_on_every_back_end(formula):
    system = plant({"dynamics": lambda x, u, *_: formula(x, u)})
    check_system(system)
    single = system.step(torch.ones(3, 1), torch.ones(3, 1), torch.ones(3, 0))
    assert single.dtype == torch.float32


@pytest.mark.parametrize(
    ("rate", "substeps"),
    [
        (lambda x, u, *_: -1e6 * x + 1e6 * ops.tanh(u), 0),  # Stiff, but linear in the state.
        (lambda x, u, *_: 0.01 * (u - x**3), 1),
        (lambda x, u, *_: 3 * (u - x**3), None),
    ],
)
def test_a_derivative_is_integrated_as_scipy_does(rate, substeps):
    system = plant({"derivative": rate}, sample_time=0.5)
    check_system(system)
    assert not substeps or system.integrator.substeps == substeps
    for x, u in np.random.default_rng(0).uniform([-2, -1], [2, 1], (5, 2))[..., None]:
        truth = solve_ivp(lambda _, z, u=u: rate(z, u), (0, 0.5), x, "LSODA", rtol=1e-9, atol=1e-11)
        assert system.step(x, u, np.zeros(0)) == pytest.approx(truth.y[:, -1], abs=2e-3)


@pytest.mark.parametrize("bounds", [None, (0, [1, 500]), (-9999, 9999)])
def test_a_reactor_that_could_ignite_far_away_is_integrated_where_it_runs(bounds):
    def rate(x, u, *_):
        reaction = 1.2e9 * ops.exp(-8750 / x[:, 1]) * x[:, 0]
        heating = (350 - x[:, 1] + 2.09 * (u[:, 0] - x[:, 1])) / 60 + 209 * reaction
        return ops.stack([(1 - x[:, 0]) / 60 - reaction, heating])

    options = {"n_states": 2, "reference": [0.88, 324], "input_bounds": (290, 305)}
    reactor = plant({"derivative": rate}, **options, state_bounds=bounds, sample_time=6)
    run, coolant = (
        simulate(reactor, lambda _: 300.0, None, [0.8, 330], n_steps=20),
        np.array([[300]]),
    )
    truth = solve_ivp(lambda _, x: rate(x[None], coolant)[0], (0, 120), [0.8, 330], rtol=1e-10)
    np.testing.assert_allclose(run.states[0, -1], truth.y[:, -1], rtol=1e-5)


def test_poor_integration_is_refused():
    stiff = {"derivative": lambda x, u, *_: 1e4 * (u - x**3)}
    with pytest.raises(ValueError, match="too stiff.*Shorten sample_time"):
        check_system(plant(stiff, sample_time=1))
    with pytest.raises(ValueError, match="pass sample_time"):
        plant(stiff)
    # Nothing says how large the flow gets until the run.
    washed = plant(
        {"derivative": lambda x, u, _, d: d * (u - x)}, sample_time=0.1, n_disturbances=1
    )
    check_system(washed)
    with pytest.raises(ValueError, match="substeps=4"):
        simulate(washed, lambda _: 1.0, [25.0] * 4, [0.0], horizon=1)


def test_structure_is_read_from_the_graph():
    affine = plant({"dynamics": lambda x, u, *_: (x - 3 * u) / 2 + 1}).linear_dynamics
    assert (affine.A, affine.B, affine.offset) == (0.5, -1.5, 1)
    for kinked in (ops.floor, ops.relu, lambda x: x > 1e9, lambda x: 1e-30 * x * x):
        assert plant({"dynamics": lambda x, u, *_, f=kinked: x + u + f(x)}).linear_dynamics is None
    jumping = plant({"dynamics": lambda x, u, *_: 0.5 * x + u + (x > 0)})
    np.testing.assert_allclose(linearize(jumping, *np.zeros((2, 1)), np.zeros(0)), [[[0.5]], [[1]]])
    assert Home().linear_constraints.B.tolist() == [[1, 1]]


def test_a_plant_that_is_linear_by_its_formula_is_planned_as_its_matrices_are():
    written, matrices = plant({}, R=0.1), LinearSystem(0.5, 1, None, None, R=0.1, **LIMITS)
    assert is_linear(written) and not is_linear(Home())
    starts = np.array([[2.0], [-0.3]])
    np.testing.assert_allclose(
        *(MPCPolicy(s, 4).fit().predict(starts) for s in (written, matrices))
    )


@pytest.mark.parametrize("make", [Home, lambda: Chillers(2), ConstrainedBoiler])
def test_the_ranges_of_a_graph_enclose_its_values(make):
    system, rng = make(), np.random.default_rng(0)
    for graph in map(system.graph, ("step", "formula_cost")):
        lower, upper = np.sort(rng.uniform(-3, 9, (2, graph.n_inputs)), 0)
        values = graph.function(rng.uniform(lower, upper, (200, len(lower))).T).full()
        low, high = graph.ranges(lower, upper)[graph.outputs].T
        assert (values.min(1) >= low - 1e-9).all() and (values.max(1) <= high + 1e-9).all()
    square = Graph.of(lambda row: ops.sqrt(row**2 + 9), 1)
    assert square.ranges([-1], [4])[square.outputs].tolist() == [[3, 5]]


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        ({"cost": lambda x, *_: x**2}, {}, r"cost must return shape \(3,\)"),
        ({"cost": lambda x, *_: (x**2).sum()}, {}, r"cost must return shape \(3,\)"),
        ({"cost": lambda x, *_: np.exp(x[:, 0])}, {}, "cost fails on torch"),
        ({"cost": lambda x, *_: x[:, 0] if x[0, 0] > 0 else -x[:, 0]}, {}, "cost mixes rows"),
        ({"cost": lambda x, *_: x.round()[:, 0]}, {}, "cost fails on a solver's symbols"),
        ({"constraints": lambda x, *_: x[:, 0]}, {}, r"constraints must return shape \(3, any\)"),
        ({"constraints": lambda x, u, *_: [x, u]}, {}, "constraints must return an array"),
        ({"constraints": lambda x, u, *_: 2 - u**2}, {}, "No action can meet row 0"),
        ({"constraints": lambda x, u, *_: ops.concatenate([u, 0.5 - u])}, {}, "all rows"),
        ({"constraints": lambda x, u, *_: u}, {"constraint_price": [1, 2]}, "needs one value"),
        ({"derivative": lambda x, *_: x[:, 0]}, {"sample_time": 1}, "derivative must return"),
        ({}, {"constraint_price": 3}, "does not define"),
        ({}, {"measured": ["room"]}, "measured must name some of"),
        ({}, {"integer_values": [0, 1], "start_cost": -1}, "start_cost for 'delta1'"),
    ],
)
def test_a_faulty_formula_is_named(formulas, options, message):
    with pytest.raises(ValueError, match=message):
        check_system(plant(formulas, **options))


def test_training_takes_a_formula_that_is_defined_only_where_the_plant_goes():
    system = plant({"dynamics": lambda x, u, *_: ops.sqrt(x) + u})
    require_formulas(system, symbols=True)
    with pytest.raises(ValueError, match="dynamics is not finite at x="):
        check_system(system)


def test_a_symbol_that_became_a_number_is_noticed():
    system = plant({"dynamics": lambda x, u, *_: u + math.exp(x[0, 0])})
    assert system.linear_dynamics is None
    with pytest.raises(ValueError, match="dynamics fails on a solver's symbols"):
        system.graph("step")


def test_a_built_plant_refuses_every_change():
    for home in (Home(7.0), pickle.loads(pickle.dumps(Home(7.0))), copy.deepcopy(Home(7.0))):
        for name in ("peak_rate", "R", "sample_time", "state_bounds"):
            with pytest.raises(AttributeError, match="Build a new one"):
                setattr(home, name, 1.0)
        for array in (home.actions.upper, home.lower.offset, home.integer_values[0], home.Q):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 1.0
    assert list(inspect.signature(Home).parameters) == ["peak_rate"]


@pytest.mark.parametrize("late", [{"Q": 5}, {"R": np.ones((1, 1))}, {"cost": lambda *_: 0}])
def test_a_constructor_cannot_replace_what_it_passed(late):
    class Late(ControlSystem):
        def __init__(self):
            super().__init__(**BOX)
            for name, value in late.items():
                setattr(self, name, value)

    with pytest.raises(ValueError, match=f"set self.{next(iter(late))}"):
        Late()


def test_a_linear_plant_is_saved_as_its_arguments(tmp_path):
    system = LinearSystem(
        *(np.eye(2), np.eye(2), [1, 0], [0, 1]),
        Q=1,
        reference={"x2": "target"},
        state_bounds=(["floor", None], 9),
        input_bounds=(0, None),
        input_constraints=([1, 2], [3]),
        integer_values=[0, 2],
        prices={"tariff": [1, 1, 2]},
        start_cost=2,
        min_on=3,
        measured=["x2"],
        signal_ranges={"d1": (0, 1)},
    )
    save(MPCPolicy(system, 2).fit(), tmp_path / "model")
    again = load(tmp_path / "model").system_
    np.testing.assert_equal(again.arguments, system.arguments)
    np.testing.assert_array_equal(again.actions.inputs.center, system.actions.inputs.center)
    assert again.layout(2).names == system.layout(2).names
