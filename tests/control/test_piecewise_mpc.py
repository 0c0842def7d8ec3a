"""MPC on plants that are written as formulas: exact where they are piecewise linear."""

import numpy as np
import pytest

from benchmarks import hybrid_plants
from estimators import MPCPolicy
from ltof_gym import ops, simulate
from ltof_gym.control.mpc.linear_program import LinearProgram
from ltof_gym.solvers import dispatch
from ltof_gym.systems import ControlSystem
from tests.control.enumeration import enumerate_plans

#: Each takes two affine terms, the integer inputs and the signals.
PIECES = [
    lambda a, b, delta, d: ops.relu(a),
    lambda a, b, delta, d: ops.abs(a) - ops.relu(-a),
    lambda a, b, delta, d: ops.minimum(a, b),
    lambda a, b, delta, d: ops.maximum(ops.abs(a), b),
    lambda a, b, delta, d: ops.clip(a, -0.3, 0.5),
    lambda a, b, delta, d: ops.where(a > 0, b, 0.5 * a),
    lambda a, b, delta, d: ops.where((a <= b) * (delta[:, 1] > 0.5), 1.0, b),
    lambda a, b, delta, d: ops.where(d[:, 0] > 0, a, -b),
    lambda a, b, delta, d: a * delta[:, 0] / 2,
    lambda a, b, delta, d: ops.relu(a * delta[:, 1]) * ops.sqrt(1 + delta[:, 0]),
    lambda a, b, delta, d: ops.sin(3 * d[:, 0]) * ops.abs(a),
    lambda a, b, delta, d: a / (2 + d[:, 0] ** 2) + (delta[:, 0] == 1) * b,
]


class RandomPlant(ControlSystem):
    """Two states, with a random piece in each formula. The states are in `unit`s."""

    def __init__(self, seed, n_inputs=0, unit=1.0):
        rng, self.unit = np.random.default_rng(seed), unit
        self.pieces = (5 * seed + np.arange(5)) % len(PIECES)
        self.weights, self.curved = rng.normal(size=(5, 3, 6 + n_inputs)) / 2, seed % 2
        super().__init__(
            n_states=2,
            n_inputs=n_inputs,
            n_disturbances=1,
            integer_values=[[0, 1, 3], [0, 1]],
            input_bounds=(-1, 1),
            state_bounds=(-3 * unit, [3 * unit, None]),
            Q=0.3 * self.curved / unit**2,
            start_cost=[0.2, 0] if seed % 3 else None,
            min_on=2 if seed % 4 == 3 else None,
            signal_ranges={"d1": (-1, 1)},
        )

    def term(self, index, x, u, delta, d):
        row = ops.concatenate([x / self.unit, u, delta / 2, d, 1 + 0 * d])
        a, b, c = ops.matvec(self.weights[index], row).T
        return 0.6 * (c + PIECES[self.pieces[index]](a, b, delta, d))

    def dynamics(self, *arguments):
        return self.unit * ops.stack([self.term(index, *arguments) for index in (0, 1)])

    def cost(self, x, u, delta, d):
        square = self.curved * delta[:, 1] * (x[:, 0] / self.unit - d[:, 0]) ** 2
        return self.term(2, x, u, delta, d) - self.term(3, x, u, delta, d) + square

    def constraints(self, x, u, delta, d):
        return ops.stack([self.term(4, x, u, delta, d) - 0.5, ops.abs(x[:, 1] / self.unit) - 1.5])


def observations(system, horizon, seed, count):
    rng = np.random.default_rng(seed)
    memory = np.tile(system.actions.initial_memory(), (count, 1))
    return np.hstack([rng.uniform(-2, 2, (count, 2)), rng.uniform(-1, 1, (count, horizon)), memory])


def assert_matches_enumeration(system, seed):
    mpc, X = MPCPolicy(system, 3).fit(), observations(system, 3, seed, 3)
    solution = mpc.solve(X)
    assert mpc.exact_
    for row, objective, status in zip(X, solution.objective, solution.status, strict=True):
        violation, cost = enumerate_plans(system, 3, row)
        assert status == ("infeasible" if violation else "optimal")
        assert objective == pytest.approx(cost, rel=1e-5, abs=1e-5)
    return mpc


@pytest.mark.parametrize("seed", range(12))
def test_matches_enumeration(seed):
    assert_matches_enumeration(RandomPlant(seed), seed)


@pytest.mark.parametrize("seed", range(6))
def test_no_grid_of_continuous_inputs_does_better_in_any_unit(seed):
    system, unit = RandomPlant(seed, 1), 10.0 ** (6 if seed < 3 else -6)
    X = observations(system, 2, seed, 2)
    solution = MPCPolicy(system, 2).fit().solve(X)
    for row, objective, status in zip(X, solution.objective, solution.status, strict=True):
        violation, cost = enumerate_plans(system, 2, row, [np.linspace(-1, 1, 21)])
        assert violation or (status == "optimal" and objective <= cost + 1e-4)
    X[:, :2] *= unit
    other = MPCPolicy(RandomPlant(seed, 1, unit), 2).fit().solve(X)
    np.testing.assert_allclose(other.objective, solution.objective, rtol=1e-4, atol=1e-4)


class RandomQuadraticPlant(RandomPlant):
    """Affine dynamics and constraints, and a quadratic cost that also reads the signal."""

    def term(self, index, x, u, delta, d):
        return ops.matvec(self.weights[index], ops.concatenate([x, u, delta / 2, d, 1 + 0 * d]))[
            :, 0
        ]

    def cost(self, x, u, delta, d):
        return d[:, 0] * delta[:, 0] + self.curved * self.term(2, x, u, delta, d) ** 2 + x[:, 1]

    def constraints(self, x, u, delta, d):
        return ops.stack([self.term(4, x, u, delta, d) - 0.2, x[:, 0] + x[:, 1] - d[:, 0]])


@pytest.mark.parametrize("seed", range(6))
def test_affine_formulas_match_enumeration_with_constant_matrices(seed):
    mpc = assert_matches_enumeration(RandomQuadraticPlant(seed), seed)
    assert isinstance(mpc.compile().program, LinearProgram)


def make_plant(dynamics=None, cost=None, **arguments):
    formulas = {"dynamics": staticmethod(dynamics or (lambda x, u, delta, d: x + u))}
    formulas |= {"cost": staticmethod(cost)} if cost else {}
    return type("Plant", (ControlSystem,), formulas)(n_states=1, n_inputs=1, **arguments)


def test_a_battery_needs_binaries_only_when_wasting_energy_pays(monkeypatch):
    counts, solve = [], dispatch.solve
    monkeypatch.setattr(
        dispatch,
        "solve",
        lambda p, *a, **k: counts.append(p.integrality.sum()) or solve(p, *a, **k),
    )
    battery = make_plant(
        lambda x, u, delta, d: x + 0.8 * ops.relu(u) - ops.relu(-u) / 0.8,
        lambda x, u, delta, d: (d * u)[:, 0],
        n_disturbances=1,
        input_bounds=(-1, 1),
        state_bounds=(0, 0.8),
    )
    mpc = MPCPolicy(battery, 2).fit()
    assert mpc.solve([[0.0, 1.0, 3.0]]).objective[0] == pytest.approx(1 - 3 * 0.64)
    assert counts == [0]
    # Full, and paid to consume: it can only make room first, and not burn power in its losses.
    assert mpc.solve([[0.8, -1.0, -1.0]]).objective[0] == pytest.approx(0.64 - 1)
    assert counts[-1] > 0


@pytest.mark.parametrize("size", [1e3, 1e12, 1e200])
def test_any_finite_observation_gets_an_admissible_action(size):
    system = RandomPlant(0, 1)
    actions = MPCPolicy(system, 2).fit().solve(size * observations(system, 2, 0, 2)).x
    np.testing.assert_array_equal(system.actions.admissible(actions), actions)


def test_a_convex_cost_needs_no_bounds():
    plant = make_plant(cost=lambda x, u, delta, d: (ops.abs(u) + 3 * ops.relu(2 - x))[:, 0])
    np.testing.assert_allclose(MPCPolicy(plant, 3).fit().predict([[-5.0]]), [[7.0]])


def test_a_plan_stays_on_its_side_of_a_jump():
    plant = make_plant(
        cost=lambda x, u, delta, d: (ops.where(x > 0.3, 5.0, 0.0) - x)[:, 0],
        input_bounds=(-1, 1),
        state_bounds=(-0.7, 1.1),
    )
    run = simulate(plant, MPCPolicy(plant, 3).fit(), None, [[0.1], [-0.23], [0.3]], n_steps=4)
    np.testing.assert_allclose(run.costs[:, 1:], -0.3, atol=1e-4)


def test_a_price_that_makes_the_cost_concave_gets_a_local_plan():
    plant = make_plant(
        cost=lambda x, u, delta, d: (d * u**2 - u)[:, 0], n_disturbances=1, input_bounds=(-1, 2)
    )
    solution = MPCPolicy(plant, 1).fit().solve([[0.0, 1.0], [0.0, -1.0]])
    assert solution.status.tolist() == ["optimal", "local"]
    np.testing.assert_allclose(solution.x[:, 0], [0.5, 2.0], atol=1e-5)


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        ({"dynamics": lambda x, u, delta, d: x + u * delta}, "product.* in dynamics.*input_bounds"),
        ({"dynamics": lambda x, u, delta, d: x + ops.relu(u)}, "relu.* in dynamics.*input_bounds"),
        ({"cost": lambda x, u, delta, d: -ops.abs(u[:, 0])}, "relu.* in cost.*input_bounds"),
        ({"cost": lambda x, u, delta, d: 1.0 * (u[:, 0] > 1)}, "comparison in cost"),
        ({"cost": lambda x, u, delta, d: ops.concatenate([x, u])}, "cost.*shape"),
        (
            {"dynamics": lambda x, u, delta, d: x + np.interp(u, [0, 1], [0, 2])},
            "(?s)dynamics.*ops",
        ),
    ],
)
def test_a_formula_that_can_not_be_planned_is_named(formulas, message):
    with pytest.raises(ValueError, match=message):
        MPCPolicy(make_plant(**formulas, integer_values=[[0, 1]], Q=1), 3).fit()


def test_limits_give_an_input_its_bounds():
    class Limited(ControlSystem):
        def dynamics(self, x, u, delta, d):
            return x + u * delta

        def constraints(self, x, u, delta, d):
            return ops.concatenate([u - d, -u - 1])

    plant = Limited(n_states=1, n_inputs=1, n_disturbances=1, integer_values=[[0, 1]], Q=1)
    np.testing.assert_allclose(
        MPCPolicy(plant, 1).fit().predict([[-4, 2.5]]), [[2.5, 1]], atol=1e-6
    )


@pytest.mark.parametrize("relax", [False, True])
def test_both_forms_of_a_boiler_agree(relax):
    jobs = hybrid_plants.boiler(), hybrid_plants.boiler(constrained=True)
    first, second = (job.run(MPCPolicy(job.system, 8, relax).fit(), 15) for job in jobs)
    assert first.unsolved_share == second.unsolved_share == second.violation_share == 0
    assert first.l_mean == pytest.approx(second.l_mean, rel=0.05 if relax else 1e-5)


def test_a_smooth_plant_is_near_enumeration():
    job = hybrid_plants.fishing()
    X = np.array([[0.5, 0.7], [1.8, 1.0], [1.4, 1.5]])
    solution = MPCPolicy(job.system, 8).fit().solve(X)
    assert set(solution.status) == {"local"}
    best = [enumerate_plans(job.system, 8, row)[1] for row in X]
    np.testing.assert_allclose(solution.objective, best, rtol=5e-3)
