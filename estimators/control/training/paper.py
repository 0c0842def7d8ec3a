"""The recipe of Boldocký, Dadras Javan, Gulan, Mönnigmann and Drgoňa, as published."""

import math
import time
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from estimators.control.training.task import PolicyTask
from estimators.rounding import GumbelRounding, Rounding, ThresholdRounding, as_rounding
from estimators.training.learner import Learner, Schedule
from estimators.training.loop import train
from ltof_gym.systems import ControlSystem

WIDTH, THRESHOLD_WIDTH = 140, 95
EPOCHS, PATIENCE, BATCH_SIZE, LEARNING_RATE = 1000, 80, 2000, 3e-4
PENALTY = 25.0
#: 4,000 of the paper's 28,000 samples are held out.
VALIDATION_SHARE = 1 / 7


class PaperNetwork(nn.Module):
    """A shared layer, a continuous head and an integer head, on unscaled observations."""

    def __init__(
        self, system: ControlSystem, horizon: int, hidden: Sequence[int], rounding: Rounding
    ) -> None:
        super().__init__()
        self.layout, self.actions = system.layout(horizon), system.actions
        self.shared = _layers([self.layout.size, hidden[0]], nn.Tanh)
        self.continuous = self.integer = self.rounding = None
        if system.n_inputs:
            body = _layers(hidden, nn.Tanh, dropout=0.1)
            self.continuous = body.append(nn.Linear(hidden[-1], system.n_inputs))
        if system.n_integers:
            self.integer = _layers(hidden, nn.SELU)
            self.relaxed = nn.Linear(hidden[-1], system.n_integers)
            self.rounding = rounding.build(system.integer_values, hidden[-1])

    def forward(self, rows: Tensor) -> Tensor:
        # The paper only penalises inadmissible inputs; here none is ever returned.
        memory = rows[:, self.layout.memory_columns]
        return self.actions.admissible(self.propose(rows.clamp(-1e30, 1e30)), memory)

    def propose(self, rows: Tensor) -> Tensor:
        """The action with its integers rounded, and no other limit applied."""
        shared, parts = self.shared(rows), []
        if self.continuous is not None:
            parts.append(self.continuous(shared))
        if self.integer is not None and self.rounding is not None:
            features = self.integer(shared)
            parts.append(self.rounding(self.relaxed(features), features))
        return torch.cat(parts, 1)


class PaperLearner(Learner):
    """Rollouts as long as the preview, which is padded with zeros, under linear penalties."""

    def __init__(self, system: ControlSystem, network: PaperNetwork) -> None:
        super().__init__()
        self.system, self.network = system, network

    def forward(self, *batch: Tensor) -> Tensor:
        system, layout = self.system, self.network.layout
        x, preview, memory = layout.split(batch[0])
        padded = torch.cat([preview, torch.zeros_like(preview)], 1)
        total = x.new_zeros(len(x))
        for step in range(layout.horizon):
            now, following = preview[:, step], preview[:, min(step + 1, layout.horizon - 1)]
            action = self.network.propose(
                layout.join(x, padded[:, step:][:, : layout.horizon], memory)
            )
            after = system.step(x, action, now)
            broken = system.violation(after, following).sum(1) + self._excess(action, memory)
            broken = broken + system.constraint_values(x, action, now).relu().sum(1)
            total = total + system.stage_cost(x, action, now, memory) + PENALTY * broken
            x, memory = after, system.actions.next_memory(memory, action)
        return (total + system.terminal_cost(x, preview[:, -1])).mean()

    def _excess(self, action: Tensor, memory: Tensor) -> Tensor:
        actions, inputs = self.system.actions, self.system.actions.inputs
        faces = action[:, : actions.n_inputs] @ inputs.constant("G", action).T
        outside = (action - action.clamp(*actions.bounds(memory))).abs().sum(1)
        return outside + (faces - inputs.constant("h", action)).relu().sum(1)


def train_as_published(task: PolicyTask, parts: nn.ModuleDict | None) -> nn.ModuleDict:
    """The trained ``policy``, new or continued from `parts`."""
    if task.rollout_steps is not None:
        raise ValueError(
            "The paper's rollouts are as long as the horizon; leave rollout_steps out."
        )
    if task.plants or task.noise is not None:
        raise ValueError(
            "The paper's recipe trains on one exact plant; leave plants and noise out."
        )
    deadline = time.perf_counter() + (task.max_seconds or math.inf)
    if parts is None:
        width = THRESHOLD_WIDTH if task.rounding == "threshold" else WIDTH
        published = {
            "auto": "sigmoid",
            "gumbel": GumbelRounding(pull=0),
            "threshold": ThresholdRounding(hidden=(width, width)),
        }
        named = isinstance(task.rounding, str) and task.rounding in published
        rounding = as_rounding(published[task.rounding] if named else task.rounding)  # type: ignore[index,arg-type]
        hidden = task.hidden or (width,) * 3
        parts = nn.ModuleDict({"policy": PaperNetwork(task.system, task.horizon, hidden, rounding)})
    rows = torch.tensor(task.rng.permutation(task.X).astype(np.float32))
    held_out = int(VALIDATION_SHARE * len(rows))
    schedule = Schedule(
        task.epochs or EPOCHS,
        task.batch_size or BATCH_SIZE,
        task.learning_rate or LEARNING_RATE,
        anneal=False,
        patience=PATIENCE,
    )
    learner = PaperLearner(task.system, parts["policy"])  # type: ignore[arg-type]
    validation = [rows[:held_out] if held_out else rows]
    train(
        learner,
        [rows[held_out:]],
        validation,
        schedule,
        task.history,
        device=task.device,
        callbacks=task.callbacks,
        deadline=deadline,
    )
    return parts


def _layers(
    widths: Sequence[int], activation: type[nn.Module], dropout: float = 0
) -> nn.Sequential:
    layers = nn.Sequential()
    for width_in, width in pairwise(widths):
        layers.extend([nn.Linear(width_in, width), activation()])
        layers.append(nn.LayerNorm(width, elementwise_affine=False))
        if dropout:
            layers.append(nn.Dropout(dropout))
    return layers
