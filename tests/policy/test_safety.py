import itertools

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from benchmarks.hybrid_plants import Chillers, ConstrainedBoiler, Home
from benchmarks.random_plants import random_plant
from benchmarks.safety_step import (
    CHILLER_SIGNALS,
    HOME_SIGNALS,
    HORIZON,
    Careless,
    Trial,
    many_units,
)
from estimators.control.safety.simplex import minimize_hinges
from estimators.control.safety.step import safeguarded
from ltof_gym import ops
from ltof_gym.systems import ControlSystem, LinearSystem, building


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


class RandomPieces(ControlSystem):
    """Kinks, jumps and products with integers, nested at random."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.mixes, self.kinds = rng.normal(size=(5, 2, 7)), rng.permutation(8)[:4]
        super().__init__(
            n_states=2,
            n_inputs=2,
            n_disturbances=1,
            integer_values=[[0, 1], [-1, 0, 2]],
            input_bounds=(-1, 1),
            state_bounds=(-0.5, 0.5),
            Q=1,
            signal_ranges={"d1": (-1, 1)},
        )

    def pieces(self, *parts):
        row, found = ops.concatenate(parts), [0.0]
        for mix, kind in zip(self.mixes, self.kinds, strict=False):
            (a, b), delta = ops.matvec(mix, row).T, parts[2]
            a = a + 0.5 * found[-1]
            found.append(
                [
                    ops.maximum(a, b),
                    ops.abs(a) - 1,
                    ops.where(a >= 0, b, 0.3 - b),
                    delta[:, 0] * a + delta[:, 1] ** 2 / 4,
                    ops.clip(a, -0.5, 0.5),
                    ops.relu(b) - 2 * ops.relu(-b),
                    ops.minimum(0.0, b) + ops.abs(-b) / 4,
                    ops.where(delta.sum(-1) >= 1, 1.0, a),
                ][kind]
            )
        return found[1:]

    def dynamics(self, x, u, delta, d):
        return 0.5 * (x + ops.stack(self.pieces(x, u, delta, d)[1:3]))

    def constraints(self, x, u, delta, d):
        return ops.stack([self.pieces(x, u, delta, d)[3] - 0.2, x[:, 0] + x[:, 1] - 0.6])


def checked_trial(*arguments):
    """A trial in which safe actions are unchanged, and all are admissible."""
    trial = Trial(*arguments)
    kept = (np.delete(actions, trial.unsafe, 0) for actions in (trial.applied, trial.own))
    np.testing.assert_allclose(*kept, atol=1e-9)
    memory = trial.layout.split(trial.rows)[2]
    np.testing.assert_allclose(
        trial.system.actions.admissible(trial.applied, memory), trial.applied
    )
    return trial


def test_the_simplex_method_agrees_with_highs():
    rng, n, terms = np.random.default_rng(0), 4, 15
    slopes, residuals = rng.normal(size=(20, n, terms)), rng.normal(size=(20, terms))
    slopes[..., :n], residuals[:, :n] = np.eye(n), 0
    low, high = np.pad(-rng.random(n), (0, terms - n)), rng.random(terms)
    found = minimize_hinges(*map(torch.tensor, (slopes, residuals, low, high))).numpy()
    for r, A, b in zip(found, slopes, residuals, strict=True):
        np.testing.assert_allclose(r, b + r[:n] @ A, atol=1e-9)
        dual = linprog(-b, A_eq=A, b_eq=np.zeros(n), bounds=np.column_stack([low, high]))
        assert np.maximum(low * r, high * r).sum() == pytest.approx(-dual.fun)


@pytest.mark.parametrize("make", [building, limited_plant, many_units, (0, 2), (3, 0), (2, 2)])
def test_a_linear_plant_violates_as_little_as_highs_allows(make):
    if callable(make):
        trial = checked_trial(make(), 120)
    else:
        plant = random_plant(1, n_states=4, n_inputs=make[0], n_integers=make[1])
        trial = checked_trial(plant.system, 120, plant.train)
    picked = trial.unsafe[:20]
    least = np.array([trial.least_by_highs(index) for index in picked])
    assert (least == 0).sum() >= 3
    assert not trial.left[picked][least == 0].any()
    np.testing.assert_allclose(trial.left[picked], least, rtol=1e-3, atol=trial.tolerance)


@pytest.mark.parametrize("seed", range(4))
def test_no_action_on_a_grid_beats_that_for_a_piecewise_linear_plant(seed):
    trial = checked_trial(RandomPieces(seed), 60)
    assert not trial.module.limits.pieces.curved.any()
    least = np.array([trial.least_on_a_grid(index, 21) for index in trial.unsafe])
    assert (least == 0).sum() >= 3
    assert not trial.left[trial.unsafe][least == 0].any()
    assert (trial.left[trial.unsafe] <= least + trial.tolerance).all()
    in_torch = trial.module(torch.tensor(trial.rows[:3])).numpy()
    np.testing.assert_allclose(in_torch, trial.applied[:3], atol=1e-7)


def test_the_home_keeps_its_battery_and_its_grid_limit():
    trial = checked_trial(Home(), 100, HOME_SIGNALS)
    least = np.array([trial.least_on_a_grid(index, 601) for index in trial.unsafe])
    assert 5 < (least == 0).sum() < len(least) - 5
    assert not trial.left[trial.unsafe][least == 0].any()
    assert (trial.left[trial.unsafe] <= least + trial.tolerance).all()


def test_a_dozen_batteries_meet_a_shared_limit_as_far_as_their_charge_allows():
    class Batteries(ControlSystem):
        def dynamics(self, x, u, delta, d):
            return x + 0.9 * ops.relu(u) - ops.relu(-u) / 0.9

        def constraints(self, x, u, delta, d):
            return ops.stack([u.sum(-1) + d[:, 0]])

    limits = {"input_bounds": (-1, 1), "state_bounds": (0, 2), "signal_ranges": {"d1": (0, 9)}}
    prices = {"violation_price": 10, "constraint_price": 1}
    trial = checked_trial(
        Batteries(n_states=12, n_inputs=12, n_disturbances=1, **limits, **prices), 30
    )
    short = trial.rows[:, 12] - np.minimum(0.9 * trial.rows[:, :12], 1).sum(1)
    assert trial.module.limits.pieces.n_switches == 12 and short.min() < 0 < short.max()
    np.testing.assert_allclose(trial.left, short.clip(0), atol=1e-5)


def test_the_switch_stays_where_the_firing_rate_can_follow_it():
    trial = checked_trial(ConstrainedBoiler(), 100)
    inside = np.abs(trial.rows[:, 0] - 5) < 4
    (fire, on), applied = trial.own[inside].T, trial.applied[inside]
    np.testing.assert_allclose(applied, np.column_stack([on * fire.clip(0.3), on]), atol=1e-8)


def test_a_smooth_plant_is_corrected_and_never_made_worse():
    trial = checked_trial(Chillers(2), 300, CHILLER_SIGNALS)
    least = np.array([trial.least_on_a_grid(index, 5) for index in trial.unsafe])
    assert (least == 0).sum() >= 5
    assert not trial.left[trial.unsafe][least == 0].any()
    assert (trial.left <= trial.violation(trial.rows, trial.own) + 1e-9).all()
    assert (trial.left[trial.unsafe] <= 1.01 * least + trial.tolerance).all()


def test_a_limit_that_is_flat_at_the_proposal_is_still_met():
    class DeadZone(ControlSystem):
        def dynamics(self, x, u, delta, d):
            return 0.5 * x + ops.relu(u) ** 2

    trial = checked_trial(
        DeadZone(n_states=1, n_inputs=1, input_bounds=(-1, 1), state_bounds=(1, 2)), 50
    )
    assert (trial.own[trial.unsafe] < 0).any() and not trial.left.any()


def test_the_largest_floats_get_an_admissible_action():
    trial, system = checked_trial(building(), 5), building()
    for signs in itertools.product([-1e300, 1e300], repeat=2):
        action = trial.runner(np.array([[1.0, signs[0], *[signs[1]] * 4]]))
        np.testing.assert_allclose(system.actions.admissible(action), action)


def test_a_plant_without_limits_gets_no_step():
    system = LinearSystem(0.9, 1, None, None, Q=1)
    assert isinstance(safeguarded(Careless(system), system, HORIZON, np.ones((3, 1))), Careless)
