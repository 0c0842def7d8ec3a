"""The default way to train a policy."""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from estimators.control.network.policy_network import PolicyNetwork
from estimators.control.network.regulator import QuadraticModel, Regulator
from estimators.control.network.units import PolicyScaling
from estimators.control.training.learner import RolloutLearner
from estimators.control.training.rollout import ClosedLoop
from estimators.control.training.scenarios import Scenarios
from estimators.control.training.value import TerminalValue
from estimators.rounding import NearestRounding, Rounding, as_rounding
from estimators.training.learner import Schedule
from estimators.training.loop import History, train
from ltof_gym.systems import ControlSystem, is_linear

HIDDEN, BATCH_SIZE, ROLLOUT_STEPS, UPDATES_PER_EPOCH = (64, 48), 256, 12, 50
#: Epochs and learning rate where the regulator is right but for bounds and integers, and where
#: prices, equipment limits or nonlinearity leave much more to learn.
SHORT_TRAINING, LONG_TRAINING = (7, 2e-2), (12, 1e-2)
#: The regulator's extra weights: none for a tracking cost, and some where it has only prices.
PLAIN, ECONOMIC = (0.0, 1e-6, 0.0), (0.1, 0.1, 0.0)
#: Other values that are tried for each weight, and the share of the cost that one must save.
EXTRA_WEIGHTS, LEAST_GAIN = (0.03, 1.0), 0.25
TRIAL_ROWS, TRIAL_STEPS = 128, 32


@dataclass
class PolicyTask:
    """One fit's data and settings. A setting of None leaves the choice to the recipe."""

    system: ControlSystem
    horizon: int
    X: np.ndarray
    y: Any
    rng: np.random.Generator
    history: History
    device: str
    safety: bool
    rounding: str | Rounding
    hidden: tuple[int, ...] | None
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    rollout_steps: int | None = None

    def scenarios(self) -> Scenarios:
        """The data as tensors, long enough for a rollout."""
        least_steps = max(self.rollout_steps or ROLLOUT_STEPS, TRIAL_STEPS)
        return Scenarios(self.system, self.horizon, self.X, self.y, least_steps, self.rng)


def train_policy(task: PolicyTask, parts: nn.ModuleDict | None) -> nn.ModuleDict:
    """The trained ``policy`` and ``value``, new or continued from `parts`."""
    n_steps, batch_size = task.rollout_steps or ROLLOUT_STEPS, task.batch_size or BATCH_SIZE
    scenarios = task.scenarios()
    if parts is None:
        network, regulator = untrained_policy(task, scenarios)
        parts = nn.ModuleDict({"policy": network, "value": TerminalValue(network, regulator)})
    modules: Any = parts
    loop = ClosedLoop(task.system, modules["policy"], task.safety)
    learner = RolloutLearner(loop, modules["value"], scenarios, n_steps, batch_size)
    updates = UPDATES_PER_EPOCH
    if task.epochs is not None:
        one_pass = len(scenarios.training_rows) * scenarios.n_steps / (batch_size * n_steps)
        updates = min(updates, math.ceil(one_pass))
    system = task.system
    priced = bool(system.price_names) or system.linear_cost.any()
    regular = is_linear(system) and system.Q.any() and not (priced or system.n_memory)
    if regular:
        # Elsewhere the timing of loads against prices and equipment is the very thing to learn.
        scenarios.diversify(system.n_disturbances, task.rng)
    epochs, rate = SHORT_TRAINING if regular else LONG_TRAINING
    schedule = Schedule(task.epochs or epochs, batch_size, task.learning_rate or rate, warmup=0.05)
    rows, validation = [scenarios.draw(updates * batch_size)], [scenarios.validation_rows]
    train(learner, rows, validation, schedule, task.history, device=task.device)
    return parts


def untrained_policy(task: PolicyTask, scenarios: Scenarios) -> tuple[PolicyNetwork, Regulator]:
    """A network around the regulator that does best on the real plant, and that regulator.

    The regulator comes with the curvature of the plant's own cost, free of any extra weight.
    """
    system, horizon, futures = task.system, task.horizon, scenarios.futures.numpy()
    units = PolicyScaling(system, scenarios.starts.numpy(), futures)
    errors = 0 if scenarios.errors is None else scenarios.errors.numpy()
    model = QuadraticModel(system, units, futures[:, :horizon] + errors, futures)

    def cost(weights: list[float]) -> float:
        trial = PolicyNetwork(system, horizon, units, model.solve(*weights), [1], NearestRounding())
        rows = scenarios.training_rows[:TRIAL_ROWS]
        return ClosedLoop(system, trial, task.safety).eval().mean_cost(scenarios, rows, TRIAL_STEPS)

    weights = list(PLAIN if model.tracks else ECONOMIC)
    # A short trial can't judge an economic plant, whose cheapest start is to run its stores down.
    free = ([0, 1] if model.tracks else []) + ([2] if system.actions.has_ramps else [])
    best = cost(weights) if free else 0.0
    for index, extra in itertools.product(free, EXTRA_WEIGHTS):
        tried = [*weights[:index], extra, *weights[index + 1 :]]
        if (found := cost(tried)) < best - LEAST_GAIN * abs(best):
            best, weights = found, tried
    regulator, rounding = model.solve(*weights), as_rounding(task.rounding)
    network = PolicyNetwork(system, horizon, units, regulator, task.hidden or HIDDEN, rounding)
    return network, dataclasses.replace(regulator, curvature=model.solve(*PLAIN).curvature)
