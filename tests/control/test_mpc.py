import pickle
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

from benchmarks.random_plants import random_plant, rescaled
from estimators import MPCPolicy, load, save
from examples.heat_pump import HeatPump
from ltof_gym import ops, simulate
from ltof_gym.control.mpc import RecedingHorizon, linear
from ltof_gym.control.simulation import closed_loop
from ltof_gym.datasets import make_scenarios
from ltof_gym.solvers import dispatch
from ltof_gym.solvers.instance import Answer
from ltof_gym.systems import ControlSystem, LinearSystem, building
from tests.control.any_width import AnyWidth
from tests.control.enumeration import enumerate_plans


def small_plant(seed, n_inputs, quadratic):
    """A plant with a random choice of every feature."""
    rng = np.random.default_rng(seed)

    def maybe(value):
        return value if rng.random() < 0.6 else None

    A = rng.normal(size=(2, 2))
    return LinearSystem(
        A * rng.uniform(0.7, 1.3) / np.abs(np.linalg.eigvals(A)).max(),
        rng.normal(size=(2, n_inputs)),
        0.4 * rng.normal(size=(2, 2)),
        rng.normal(size=2),
        Q=[1.0, rng.choice([0.0, 2.0])] if quadratic else None,
        R=maybe(0.3) if quadratic else None,
        rho=maybe([[0.2, 0.05], [0.05, 0.1]] if seed % 2 else 0.1) if quadratic else None,
        P=maybe(3.0) if quadratic else None,
        reference=["target", 0.5],
        state_bounds=(["floor", None], [3.0, maybe(2.0)]),
        input_bounds=(-1, 2),
        input_constraints=maybe((np.ones(n_inputs), 1.0)) if n_inputs else None,
        integer_values=[[0, 1, 4] if seed % 3 else [0, 1, 2], [0, 1]],
        prices={"price": rng.uniform(0, 1, n_inputs + 2)},
        switching_cost=maybe(rng.uniform(0, 0.5, n_inputs + 2)),
        ramp_limits=maybe([*[0.7] * n_inputs, 3, None]),
        start_cost=[0.3, 0.0] if seed % 4 == 1 else None,
        stop_cost=0.2 if seed % 4 in (1, 2) else None,
        min_on=maybe([2, 3]),
        min_off=maybe([3, 1]),
        signal_ranges={"d1": (-1, 1), "target": (0, 1), "floor": (-3, -1), "price": (-0.5, 1)},
    )


@pytest.mark.parametrize("quadratic", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_matches_enumeration(seed, quadratic):
    system = small_plant(seed, 0, quadratic)
    X, _ = make_scenarios(system, 4, n_samples=6, random_state=seed)
    solution = MPCPolicy(system, 4).fit(X).solve(X)
    for row, objective, status in zip(X, solution.objective, solution.status, strict=True):
        violation, cost = enumerate_plans(system, 4, row)
        assert status == ("infeasible" if violation else "optimal")
        assert objective == pytest.approx(cost, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_daqp_agrees_with_scip(seed, monkeypatch):
    system = small_plant(seed, 2, True)
    X, _ = make_scenarios(system, 3, n_samples=3, random_state=seed)
    dense = MPCPolicy(system, 3).fit(X).solve(X)
    monkeypatch.setattr(linear, "MAX_DENSE_VARIABLES", 0)
    sparse = MPCPolicy(system, 3).fit(X).solve(X)
    assert dense.status.tolist() == sparse.status.tolist()
    np.testing.assert_allclose(dense.objective, sparse.objective, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dense", [True, False])
def test_relaxed_plans_have_the_best_inputs_for_their_integers(dense, monkeypatch):
    if not dense:
        monkeypatch.setattr(linear, "MAX_DENSE_VARIABLES", 0)
    system, loads = building(), np.random.default_rng(0).uniform(0, 6, (6, 2))
    mpc, row = MPCPolicy(system, 6, relax=True).fit(), np.array([0.3, 3.5, *loads.ravel()])
    _, plan, status = mpc.compile().plan(row)
    assert status == "relaxed" and (plan[:, 2] == plan[:, 2].round()).all()
    x, a = cp.Variable((7, 2)), cp.Variable((6, 3), nonneg=True)
    limits = [x[0] == row[:2], x >= 0, x <= np.tile([8.4, 3.6], (7, 1)), a[:, 2] == plan[:, 2]]
    limits += [a[:, 0] + a[:, 1] <= 8]
    limits += [x[1:] == x[:-1] @ system.A.T + a @ system.B.T + loads @ system.E.T]
    cost = cp.sum_squares(x - np.tile([4.2, 1.8], (7, 1)))
    cost += 0.5 * cp.sum_squares(a[:, :2]) + 0.1 * cp.sum_squares(a[:, 2])
    best = cp.Problem(cp.Minimize(cost), limits).solve(solver="CLARABEL")
    assert mpc.solve([row]).objective[0] == pytest.approx(best, rel=1e-6)
    assert best <= 1.005 * MPCPolicy(system, 6).fit().solve([row]).objective[0]


@pytest.mark.parametrize("seed", range(4))
def test_rounded_plans_keep_ramps_and_dwell_times(seed):
    system = small_plant(seed, 1, True)
    mpc = MPCPolicy(system, 6, relax=True).fit().compile()
    for row in make_scenarios(system, 6, n_samples=5, random_state=seed)[0]:
        _, plan, status = mpc.plan(row)
        memory = system.layout(6).split(row[None])[2]
        for action in plan[: 6 if (plan[:, 1:] % 1 == 0).all() else 1, None]:
            np.testing.assert_allclose(system.actions.admissible(action, memory), action, atol=1e-6)
            memory = system.actions.next_memory(memory, action)
        assert status in ("relaxed", "infeasible")


@pytest.mark.parametrize("horizon", [10, 20, 30])
def test_reproduces_cplex(shared_data, horizon):
    loads = pd.read_csv(shared_data / "building_test_loads.csv")
    cplex = pd.read_csv(shared_data / "building_cplex_trajectories.csv")
    cplex = cplex[cplex.horizon == horizon][: 6000 // horizon]
    mpc = MPCPolicy(building(), horizon, terminal_bounds=False).fit()
    run = simulate(building(), mpc, loads, [0, 0], n_steps=len(cplex))
    np.testing.assert_allclose(run.states[0, :-1], cplex[["x1", "x2"]], atol=1e-6)
    np.testing.assert_allclose(run.actions[0], cplex[["u1", "u2", "delta"]], atol=1e-5)


@pytest.mark.parametrize("relax", [False, True])
@pytest.mark.parametrize("seed", [2, 3])
def test_units_do_not_matter(seed, relax):
    plant = random_plant(seed, n_integers=2, unstable=seed == 3)
    runs = [
        simulate(p.system, RecedingHorizon(p.system, 4, relax), p.test[:40], p.initial_states[0])
        for p in (plant, rescaled(plant, 0))
    ]
    assert runs[0].unsolved_share == 0
    assert runs[0].l_mean == pytest.approx(runs[1].l_mean, rel=1e-6)


def test_very_unstable_plant_gets_the_riccati_gain():
    system = LinearSystem(3.0, 1.0, None, None, Q=1, R=1)
    value = (9 + np.sqrt(85)) / 2
    action = MPCPolicy(system, 60).fit().predict([[2.0]])
    assert action[0, 0] == pytest.approx(-2 * 3 * value / (1 + value), rel=1e-8)


def test_very_unstable_plant_with_integers():
    system = LinearSystem(2.0, 1.0, 1.0, None, Q=1, R=5, rho=0.1, integer_values=[-2, 0, 1])
    short, long = (MPCPolicy(system, n).fit().solve([[1.0], [-0.6]]) for n in (6, 14))
    assert long.status.tolist() == ["optimal"] * 2
    np.testing.assert_allclose(long.x[:, 1], short.x[:, 1])


@pytest.mark.parametrize("relax", [False, True])
def test_unmeetable_bounds_give_the_least_violation(relax):
    mpc = MPCPolicy(building(), 3, relax).fit()
    row = [[4.0, 0.0, *[0.0, 30.0] * 3]]
    assert mpc.solve(row).status[0] == "infeasible"
    with pytest.warns(RuntimeWarning, match="infeasible"):
        np.testing.assert_allclose(mpc.predict(row), [[0, 8, 3]], atol=1e-4)


@pytest.mark.parametrize("size", [1e3, 1e12, 1e200])
def test_any_finite_observation_gets_an_admissible_action(size):
    system = small_plant(1, 2, True)
    X = size * np.random.default_rng(0).normal(size=(4, system.layout(3).size))
    actions = MPCPolicy(system, 3).fit().solve(X).x
    memory = system.layout(3).split(X)[2]
    np.testing.assert_allclose(system.actions.admissible(actions, memory), actions, atol=1e-9)


def test_time_limit_gives_a_status_and_an_action():
    plant = random_plant(0, n_states=6, n_integers=6, n_inputs=0, unstable=False)
    X, _ = make_scenarios(plant.system, 25, disturbances=plant.train, n_samples=2, random_state=0)
    solution = MPCPolicy(plant.system, 25, time_limit=0.01).fit().solve(X)
    assert set(solution.status) == {"time_limit"}
    np.testing.assert_array_equal(plant.system.actions.admissible(solution.x), solution.x)


def test_no_plan_in_time_falls_back_on_the_relaxation(monkeypatch):
    system = small_plant(0, 2, False)
    X, _ = make_scenarios(system, 3, n_samples=2, random_state=0)
    relaxed, solve = MPCPolicy(system, 3, relax=True).fit().solve(X), dispatch.solve
    monkeypatch.setattr(
        dispatch,
        "solve",
        lambda p, *a, **k: Answer(None, "time_limit") if p.integrality.any() else solve(p, *a, **k),
    )
    late = MPCPolicy(system, 3).fit().solve(X)
    assert set(late.status) == {"time_limit"}
    np.testing.assert_allclose(late.x, relaxed.x, atol=1e-9)


def test_unbounded_cost_is_refused():
    system = LinearSystem(0.5, 1.0, None, None, linear_cost=1.0)
    with pytest.raises(ValueError, match="no minimum"):
        MPCPolicy(system, 3).fit().predict([[0.0]])


class Wrapped(ControlSystem):
    """`plant`'s numbers in formulas, with an idle `term` in the dynamics."""

    def __init__(self, plant, term):
        self.matrix, self.term = plant.linear_dynamics.matrix[:, :7], term
        unused = ("A", "B_u", "B_delta", "E", "offset")
        arguments = {k: v for k, v in plant.arguments.items() if k not in unused}
        super().__init__(**arguments | {"n_states": 2, "n_inputs": 2, "n_disturbances": 1})

    def dynamics(self, x, u, delta, d):
        return ops.matvec(self.matrix, ops.concatenate([x, u, delta, d])) + self.term(u)


@pytest.mark.parametrize("kind", ["affine", "piecewise", "smooth"])
def test_formulas_give_what_the_matrices_give(kind):
    terms = {"affine": lambda u: 0.0, "piecewise": lambda u: ops.relu(u - 9)}
    system = small_plant(1, 2, True)
    mpc = MPCPolicy(Wrapped(system, terms.get(kind, lambda u: 1e-9 * ops.sin(u))), 4).fit()
    X, _ = make_scenarios(system, 4, n_samples=5, random_state=0)
    found, expected = mpc.solve(X), MPCPolicy(system, 4).fit().solve(X)
    assert mpc.exact_ == (kind != "smooth") and expected.solved.any()
    np.testing.assert_array_equal(found.solved, expected.solved)
    np.testing.assert_allclose(
        found.objective[found.solved],
        expected.objective[found.solved],
        rtol=1e-5 if mpc.exact_ else 0.05,
    )


def test_nonlinear_plants_track_their_reference():
    class Cubic(ControlSystem):
        def dynamics(self, x, u, delta, d):
            return x - 0.1 * x**3 + u

    system = Cubic(n_states=1, n_inputs=1, Q=1, reference=2.0, input_bounds=(-1, 1))
    run = simulate(system, MPCPolicy(system, 3).fit(), None, 0.0, n_steps=8)
    assert run.actions[0, -1, 0] == pytest.approx(0.8, abs=1e-3)
    pump = HeatPump()
    run = simulate(pump, RecedingHorizon(pump, 6), np.tile([0, 0.5, 21, 0.2], (25, 1)), [45, 20])
    assert set(run.statuses.ravel()) == {"local"} and abs(run.states[0, -1, 1] - 21) < 1


def test_estimator_conventions():
    system = building()
    X, y = make_scenarios(system, 4, n_samples=70, n_steps=8, random_state=0)
    mpc = MPCPolicy(system, 4)
    with pytest.raises(NotFittedError):
        mpc.predict(X)
    with pytest.raises(ValueError, match="horizon 5"):
        clone(mpc).set_params(horizon=5).fit(X)
    actions = mpc.fit(X).solve(X).x
    np.testing.assert_array_equal(mpc.solve(X[::-1]).x[::-1], actions)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(mpc)).solve(X).x, actions)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_allclose(list(pool.map(mpc.compile(), X)), actions, atol=1e-6)
    np.testing.assert_array_equal(mpc.set_params(horizon=9).solve(X).x, actions)
    assert mpc.score(X[:2], y[:2], sample_weight=[1, 0]) == pytest.approx(
        mpc.score(X[:1], y[:1]), rel=1e-9
    )
    frame = pd.DataFrame(X, columns=system.layout(4).names)
    named = MPCPolicy(system, 4).fit(frame)
    np.testing.assert_array_equal(named.solve(frame[frame.columns[::-1]]).x, actions)
    with pytest.raises(ValueError, match="NaN"):
        named.compile()(np.full(10, np.nan))


def test_too_large_a_problem_is_refused():
    system = LinearSystem(0.9, None, 1.0, None, Q=1, integer_values=[range(1000)])
    with pytest.raises(ValueError, match="limit is 200,000"):
        MPCPolicy(system, 1000).fit()


def test_equipment_limits_stay_on_the_fast_solver(monkeypatch):
    monkeypatch.setattr(dispatch, "solve", None)
    system = LinearSystem(
        *(0.9, 1, 1, -1),
        Q=1,
        R=0.5,
        integer_values=[0, 1, 3],
        switching_cost=0.2,
        min_on=3,
        signal_ranges={"d1": (0, 3)},
    )
    X, _ = make_scenarios(system, 6, n_samples=30, random_state=0)
    assert set(MPCPolicy(system, 6).fit().solve(X).status) == {"optimal"}


def test_saved_policy_gives_the_same_actions(tmp_path):
    system = small_plant(1, 2, True)
    X, _ = make_scenarios(system, 3, n_samples=3, random_state=0)
    mpc = MPCPolicy(system, 3).fit(X)
    save(mpc, tmp_path / "mpc.safetensors")
    np.testing.assert_array_equal(load(tmp_path / "mpc.safetensors").solve(X).x, mpc.solve(X).x)


class AnyWidthMPC(AnyWidth, MPCPolicy):
    pass


def test_sklearn_checks(monkeypatch):
    monkeypatch.setattr(closed_loop, "DEFAULT_STEPS", 2)
    check_estimator(AnyWidthMPC(None, horizon=1), on_skip=None)
