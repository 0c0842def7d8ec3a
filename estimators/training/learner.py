"""What is trained, with which optimizer, and for how long."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from ltof_gym._core.settings import as_count, require_positive


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train.

    With `anneal`, the rate climbs over the first `warmup` share of the steps and then falls
    along a cosine. `patience` counts epochs without a better validation loss.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    anneal: bool = True
    warmup: float = 0.1
    patience: int | None = None

    def __post_init__(self) -> None:
        as_count(self.epochs, "epochs")
        as_count(self.batch_size, "batch_size")
        require_positive(learning_rate=self.learning_rate)

    def rate(self, done: float) -> float:
        """The learning rate once the share `done` of the steps has passed."""
        if not self.anneal:
            return self.learning_rate
        if done < self.warmup:
            return self.learning_rate * (0.04 + 0.96 * done / self.warmup)
        fall = (done - self.warmup) / (1 - self.warmup)
        return self.learning_rate * (1 + math.cos(math.pi * fall)) / 2


class Optimizer(ABC):
    """Parameters, and a `state` for each.

    It stands in for torch's base class, whose first use imports torch's compiler. That takes
    longer than a small fit, and its hooks then add a sixth to each step.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        self.state: dict[Tensor, Any] = {}

    def step(self, rate: float) -> None:
        """Move each parameter that has a gradient, and clear that gradient."""
        moving = [parameter for parameter in self.parameters if parameter.grad is not None]
        with torch.no_grad():
            self.move(moving, [parameter.grad for parameter in moving], rate)
        for parameter in moving:
            parameter.grad = None

    def state_dict(self) -> dict[int, Any]:
        """The state by each parameter's position, for skorch's `Checkpoint`."""
        return {index: self.state.get(key) for index, key in enumerate(self.parameters)}

    @abstractmethod
    def move(self, parameters: list[Tensor], gradients: list[Any], rate: float) -> None:
        """Update `parameters` in place."""


class AdamW(Optimizer):
    """Torch's fused AdamW."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(parameters)
        self.settings: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
        self.settings |= {"weight_decay": weight_decay, "amsgrad": False, "maximize": False}

    def move(self, parameters: list[Tensor], gradients: list[Any], rate: float) -> None:
        for new in (parameter for parameter in parameters if parameter not in self.state):
            count = torch.zeros((), dtype=torch.float32, device=new.device)
            self.state[new] = torch.zeros_like(new), torch.zeros_like(new), count
        means, squares, counts = ([self.state[p][part] for p in parameters] for part in range(3))
        adamw(
            parameters, gradients, means, squares, [], counts, fused=True, lr=rate, **self.settings
        )


class Learner(nn.Module):
    """What `train` optimizes. Its whole ``state_dict`` returns to the best epoch at the end."""

    def forward(self, *batch: Tensor) -> Tensor:
        """The mean training loss of a batch."""
        raise NotImplementedError

    def validation_loss(self, *rows: Tensor) -> float:
        """The figure that selects the best epoch. Runs in eval mode, without gradients."""
        return float(self(*rows))

    def trained_parameters(self) -> list[nn.Parameter]:
        """The parameters that the optimizer moves."""
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def optimizer(self, schedule: Schedule) -> Optimizer:
        """The optimizer of the trained parameters."""
        return AdamW(self.trained_parameters(), schedule.weight_decay)

    def begin_epoch(self, epoch: int, epochs: int) -> None:
        """Called before each epoch, counted from 0."""

    def end_epoch(self) -> None:
        """Called after each epoch's steps, before validation."""
