"""The default way to train a policy."""

import copy
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from estimators.control.network.options import OptionHead
from estimators.control.training.learner import RolloutLearner
from estimators.control.training.rollout import ClosedLoop
from estimators.control.training.scenarios import Scenarios
from estimators.control.training.start import TRIAL_ROWS, TRIAL_STEPS, untrained_policy
from estimators.control.training.step import LOST
from estimators.control.training.task import PolicyTask
from estimators.rounding import as_rounding
from estimators.training.learner import Schedule
from estimators.training.loop import train
from ltof_gym.systems import ControlSystem, is_linear

BATCH_SIZE, UPDATES_PER_EPOCH = 256, 50
#: A rollout covers a whole cycle of dwell times, within these limits.
ROLLOUT_STEPS = (12, 48)
#: Epochs and learning rate where the regulator is right but for bounds and integers, and where
#: prices, equipment limits or nonlinearity leave much more to learn.
SHORT_TRAINING, LONG_TRAINING = (9, 2e-2), (24, 1.5e-2)
#: The most seconds that a fit takes by default, and the share of a budget that training gets.
MAX_SECONDS, TRAINING_SHARE = 85.0, 0.85


class Trainer:
    """Trains candidates within a fit's time, and keeps the one that does best on held-out loops.

    Attributes
    ----------
    costs : dict of str to float
        The validation cost of each candidate.
    chosen : str
    best : ModuleDict
        The ``policy`` and the ``value`` of the chosen one.
    """

    def __init__(self, task: PolicyTask, parts: nn.ModuleDict | None) -> None:
        self.task, self.started, system = task, time.perf_counter(), task.system
        self.budget = task.max_seconds or MAX_SECONDS
        self.deadline = self.started + TRAINING_SHARE * self.budget
        cycle = int((system.actions.min_on + system.actions.min_off).max(initial=0))
        self.n_steps = task.rollout_steps or min(max(cycle, ROLLOUT_STEPS[0]), ROLLOUT_STEPS[1])
        units: Any = None if parts is None else parts["policy"].units
        self.scenarios = Scenarios(task, max(self.n_steps, TRIAL_STEPS), units)
        self.costs: dict[str, float] = {}
        self.regulated = _is_regulated(system)
        if self.regulated:
            # Elsewhere the timing of loads against prices and equipment is the very thing to learn.
            self.scenarios.diversify(task.rng)
        rounds = self.regulated or task.rounding != "auto"
        self.best: Any = self._start(rounds) if parts is None else self._resumed(parts)
        self.chosen = "untrained" if parts is None else "last fit"
        loop = self._loop(self.best)
        self.dropped = self._drop_runaways(loop)
        self.costs[self.chosen] = self._cost(loop, self.best)

    def train(self) -> None:
        """The usual training, and then as much more as a given `max_seconds` leaves time for."""
        self._compete("trained", copy.deepcopy(self.best), self._epochs(self.regulated))
        if self.task.max_seconds is not None and self.budget < math.inf and self._spare_epochs():
            self._compete("trained further", copy.deepcopy(self.best), self._spare_epochs(), 0.5)

    def retry(self) -> bool:
        """Train another way, or else further, if there is time. Whether that did better."""
        epochs, before = min(self._spare_epochs(), LONG_TRAINING[0]), self.chosen
        rounded = not isinstance(self.best["policy"].head, OptionHead)
        if epochs and rounded and self.task.rounding == "auto":
            self._compete("trained with options", self._start(rounds=False), epochs)
        elif epochs:
            self._compete("trained again", copy.deepcopy(self.best), epochs, 0.5)
        return self.chosen != before

    def runaway_share(self, step: Callable[[np.ndarray], np.ndarray]) -> float:
        """The share of held-out starts that were left out, and that the deployed `step` loses.

        Its real safety step saves some that training's stand-in does not.
        """
        scenarios, system, units = self.scenarios, self.task.system, self.best["policy"].units
        layout, n = system.layout(scenarios.horizon), system.n_states
        x, memory = np.split(scenarios.starts[self.dropped].cpu().numpy(), [n], 1)
        signals = scenarios.signals(self.dropped)
        for index in range(TRIAL_STEPS):
            if not len(x):
                break
            rows = layout.join(x, signals[:, index : index + layout.horizon], memory)
            action = np.array([step(row) for row in rows])
            with np.errstate(all="ignore"):
                x = system.step(x, action, signals[:, index])
            kept = (np.abs(x - units.state_centre[:n]) < LOST * units.state_scale[:n]).all(1)
            memory = system.actions.next_memory(memory, action)
            x, memory, signals = x[kept], memory[kept], signals[kept]
        return (len(self.dropped) - len(x)) / (len(self.dropped) + len(scenarios.validation_rows))

    def _start(self, rounds: bool) -> nn.ModuleDict:
        """An untrained policy, in the units of the states that a trained one reaches."""
        task, scenarios = self.task, self.scenarios
        rounding, units = as_rounding(task.rounding) if rounds else None, scenarios.scaling()
        parts = untrained_policy(task, scenarios, units, rounding)
        # A linear regulator is the same in any units, and too short a fit has no time for a pilot.
        if self.regulated or self._epochs(False) < LONG_TRAINING[0] / 4:
            return parts
        deadline = min(self.deadline, time.perf_counter() + 0.1 * self.budget)
        loop = self._fit("pilot", parts, 1, 1.0, deadline)
        reached = loop.whole(loop.held(scenarios.draw(TRIAL_ROWS)))[0][..., : task.system.n_states]
        units = units.around(reached.flatten(0, 1).cpu().numpy())
        return untrained_policy(task, scenarios, units, rounding)

    def _drop_runaways(self, loop: ClosedLoop) -> Tensor:
        """Leave out the starts from which `loop` soon runs away, and return the held-out ones."""
        scenarios, rows = self.scenarios, self.scenarios.validation_rows
        scenarios.validation_rows = loop.held(rows, TRIAL_STEPS)
        if len(scenarios.validation_rows) < len(rows):
            scenarios.training_rows = loop.held(scenarios.training_rows, TRIAL_STEPS)
        return rows[~torch.isin(rows, scenarios.validation_rows)]

    def _resumed(self, parts: Any) -> nn.ModuleDict:
        if isinstance(parts["policy"].head, OptionHead):
            parts["policy"].head.adapt(self.task.system, self.task.safety)
        return parts

    def _compete(self, name: str, parts: nn.ModuleDict, epochs: int, rate: float = 1.0) -> None:
        loop = self._fit(name, parts, epochs, rate, self.deadline)
        self.costs[name] = self._cost(loop, parts)
        if self.costs[name] < self.costs[self.chosen]:
            self.chosen, self.best = name, parts

    def _fit(self, stage: str, parts: Any, epochs: int, rate: float, deadline: float) -> ClosedLoop:
        """Train `parts` in place, at `rate` times the usual learning rate."""
        task, scenarios, loop = self.task, self.scenarios, self._loop(parts)
        # Without continuous inputs nothing is backpropagated, which pays for a larger batch.
        cheap = isinstance(loop.network.head, OptionHead) and not task.system.n_inputs
        usual = BATCH_SIZE * (1 + cheap) * ROLLOUT_STEPS[0] // max(self.n_steps, ROLLOUT_STEPS[0])
        size, updates = task.batch_size or max(usual, BATCH_SIZE // 2), UPDATES_PER_EPOCH
        if task.epochs is not None:
            one_pass = len(scenarios.training_rows) * scenarios.n_steps / (size * self.n_steps)
            updates = min(updates, math.ceil(one_pass))
        rate *= task.learning_rate or (SHORT_TRAINING if self.regulated else LONG_TRAINING)[1]
        train(
            RolloutLearner(loop, parts["value"], self.n_steps, size),
            [scenarios.draw(updates * size)],
            [scenarios.validation_rows],
            Schedule(epochs, size, rate, warmup=0.05),
            task.history,
            stage=stage,
            device=task.device,
            callbacks=None if stage == "pilot" else task.callbacks,
            deadline=deadline,
        )
        return loop

    def _loop(self, parts: Any) -> ClosedLoop:
        return ClosedLoop(parts["policy"], self.scenarios, self.task.safety)

    def _cost(self, loop: ClosedLoop, parts: Any) -> float:
        return loop.mean_cost(self.scenarios.validation_rows, parts["value"])

    def _epochs(self, short: bool) -> int:
        return self.task.epochs or (SHORT_TRAINING if short else LONG_TRAINING)[0]

    def _spare_epochs(self) -> int:
        """How many more epochs there is time for. None where the user has set their number."""
        history = self.task.history
        if self.task.epochs or history.interrupted or not history.epochs:
            return 0
        recent = [epoch["seconds"] for epoch in history.epochs[-5:]]
        count = min((self.deadline - time.perf_counter()) * len(recent) / sum(recent), 1e6)
        return int(count) if count >= 4 else 0


def _is_regulated(system: ControlSystem) -> bool:
    """Whether the linear-quadratic regulator is the optimum but for bounds and integers."""
    priced = bool(system.price_names) or system.linear_cost.any()
    return is_linear(system) and bool(system.Q.any()) and not (priced or system.n_memory)
