"""The default way to train a policy."""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from estimators._training import History, Schedule, train
from estimators.rounding import NearestRounding, Rounding, as_rounding
from ltof_gym.systems import ControlSystem

from .learner import RolloutLearner
from .network import PolicyNetwork
from .regulator import QuadraticModel, Regulator
from .rollout import ClosedLoop
from .scenarios import Scenarios
from .units import Units
from .value import TerminalValue

EPOCHS, UPDATES_PER_EPOCH = 6, 50
HIDDEN, BATCH_SIZE, LEARNING_RATE, ROLLOUT_STEPS = (64, 48), 256, 2e-2, 16
#: The extra weights that are tried on the regulator, as shares of a full-scale stage cost.
EXTRA_WEIGHTS = (0.03, 1.0)
PLAIN, ECONOMIC = (0.0, 1e-6, 0.0), (0.1, 0.1, 0.0)
TRIAL_ROWS, TRIAL_STEPS = 128, 32


@dataclass
class Task:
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


def train_policy(task: Task, parts: nn.ModuleDict | None) -> nn.ModuleDict:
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
    rate = task.learning_rate or LEARNING_RATE
    schedule = Schedule(task.epochs or EPOCHS, batch_size, rate, warmup=0.05)
    rows, validation = [scenarios.draw(updates * batch_size)], [scenarios.validation_rows]
    train(learner, rows, validation, schedule, task.history, device=task.device)
    return parts


def untrained_policy(task: Task, scenarios: Scenarios) -> tuple[PolicyNetwork, Regulator]:
    """A network around the regulator that does best on the real plant, and that regulator."""
    system, horizon, futures = task.system, task.horizon, scenarios.futures.numpy()
    units = Units(system, scenarios.starts.numpy(), futures)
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
        if (found := cost(tried)) < best - GAIN * abs(best):
            best, weights = found, tried
    regulator, rounding = model.solve(*weights), as_rounding(task.rounding)
    plain = dataclasses.replace(regulator, curvature=model.solve(*PLAIN).curvature)
    hidden = task.hidden or HIDDEN
    LOG[:] = weights
    return PolicyNetwork(system, horizon, units, regulator, hidden, rounding), plain


GAIN = 0.25
LOG: list[float] = []
