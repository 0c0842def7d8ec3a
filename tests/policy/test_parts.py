import itertools
from functools import partial

import numpy as np
import pytest
import torch
from scipy.linalg import solve_discrete_are
from scipy.optimize import lsq_linear

from estimators import DPCPolicy, MPCPolicy
from estimators.control.network.actions import RoundingHead
from estimators.control.training.scenarios import Scenarios
from estimators.control.training.start import untrained_policy
from estimators.control.training.task import PolicyTask
from estimators.rounding import NearestRounding
from estimators.training.learner import AdamW
from estimators.training.loop import History
from estimators.training.soap import Soap
from ltof_gym.datasets import make_scenarios
from ltof_gym.systems import LinearSystem, building

A, B = np.array([[1.05, 0.3], [0.0, 0.9]]), np.array([[0.1, 0.5], [1.0, 0.2]])


def test_without_limits_the_untrained_policy_is_mpc_with_the_riccati_cost():
    P = solve_discrete_are(A, B, np.eye(2), 0.3 * np.eye(2))
    system = LinearSystem(A, B, None, [1.0, -0.5], Q=1, R=0.3, P=P)
    series = np.random.default_rng(0).normal(size=400)
    X, y = make_scenarios(system, 25, disturbances=series[:, None], n_samples=40, random_state=0)
    task = PolicyTask(system, 25, X, y, np.random.default_rng(0), History())
    scenarios = Scenarios(task, 32)
    network = untrained_policy(task, scenarios, scenarios.scaling(), NearestRounding())["policy"]
    actions = network(torch.tensor(X)).detach()
    np.testing.assert_allclose(actions, MPCPolicy(system, 25).fit().predict(X), 1e-3, 2e-3)
    np.testing.assert_allclose(network.head.curvature, 0.3 * np.eye(2) + B.T @ P @ B, rtol=1e-3)


def test_the_action_head_closes_most_of_the_gap_from_plain_rounding_to_the_optimum():
    rng, levels = np.random.default_rng(0), [[0, 1, 3], [0, 2], [0, 1, 2]]
    system = LinearSystem(
        0.5, np.ones(2), np.ones(3), None, input_bounds=(0, 3), integer_values=levels
    )
    root = np.vstack([rng.normal(size=(3, 5)), np.eye(5)])
    targets = rng.uniform(-0.5, 3, (40, 5))
    head = RoundingHead(system, root.T @ root, NearestRounding().build(levels, 0))
    actions = head(torch.tensor(targets), torch.zeros(40, 0).double(), None).numpy()

    def optimum(target):
        rests = (root @ target - root[:, 2:] @ delta for delta in itertools.product(*levels))
        return min(2 * lsq_linear(root[:, :2], t, (0, 3), "bvls").cost for t in rests)

    best = np.mean([optimum(target) for target in targets])
    ours, plain = (
        (((chosen - targets) @ root.T) ** 2).sum(1).mean()
        for chosen in (actions, system.actions.admissible(targets))
    )
    assert best <= ours < best + 0.3 * (plain - best)


def test_soap_solves_a_badly_conditioned_regression_that_adam_does_not():
    generator = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(8, 8, generator=generator))[0]
    inputs = torch.randn(200, 8, generator=generator) * torch.logspace(0, -2, 8) @ turn
    truth, errors = torch.randn(8, 3, generator=generator), []
    for kind in (Soap, partial(AdamW, weight_decay=0.0)):
        weight = torch.zeros(8, 3, requires_grad=True)
        optimizer = kind([weight])
        for rate in np.linspace(0.1, 0, 150):
            (inputs @ (weight - truth)).square().mean().backward()
            optimizer.step(float(rate))
        errors.append(float((weight.detach() - truth).abs().max()))
    assert errors[0] < 0.05 and errors[1] > 0.5


def test_the_papers_recipe_has_its_parameter_count_and_learns():
    X, _ = make_scenarios(building(0), 30, n_samples=28, random_state=0)
    policy = DPCPolicy(building(), 30, recipe="paper", epochs=4, random_state=0).fit(X)
    assert policy.n_parameters_ == 88_203
    losses = [epoch["train_loss"] for epoch in policy.history_.epochs]
    assert losses[-1] < losses[0]


def test_an_unstable_mode_that_no_input_reaches_is_named():
    system = LinearSystem(np.diag([1.1, 0.5]), [0.0, 1.0], None, None, Q=1, R=1)
    with pytest.raises(ValueError, match="uncontrollable.*1.1"):
        DPCPolicy(system, 2, epochs=1).fit(np.eye(2))
