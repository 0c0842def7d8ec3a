"""What the three methods of the LtOF paper share: their network and its schedule."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from estimators.task.task import Task
from estimators.training.learner import Learner
from estimators.training.networks import Standardize

HIDDEN = (128, 128)
FAR = 1e30
#: A bound this many scales from the typical decision plays no part in training.
REACH = 10.0


class SoftClip(nn.Module):
    """Holds variables within their bounds, with corners rounded over `width`."""

    lower: Tensor
    upper: Tensor
    width: Tensor

    def __init__(self, lower: np.ndarray, upper: np.ndarray, width: np.ndarray) -> None:
        super().__init__()
        self.has_lower, self.has_upper = (
            bool(np.isfinite(lower).any()),
            bool(np.isfinite(upper).any()),
        )
        self.register_buffer("lower", torch.tensor(np.maximum(lower, -FAR)))
        self.register_buffer("upper", torch.tensor(np.minimum(upper, FAR)))
        self.register_buffer("width", torch.tensor(width))

    def forward(self, x: Tensor) -> Tensor:
        raised = softplus((self.lower - x) / self.width) if self.has_lower else 0.0
        lowered = softplus((x - self.upper) / self.width) if self.has_upper else 0.0
        return x + self.width * (raised - lowered)


def bounded_network(task: Task) -> nn.Module:
    """A network from features to decisions that keep their bounds."""
    lower, upper, units = task.problem.lower, task.problem.upper, task.units
    bounded = np.isfinite(lower) | np.isfinite(upper)
    width = np.where(upper > lower, np.minimum(units.scale, (upper - lower) / 8), units.scale)
    # Start where the clipped output is the typical decision, and reach well past the corners.
    centre = units.centre.copy()
    for side, distance in ((-1.0, units.centre - lower), (1.0, upper - units.centre)):
        centre -= side * width * np.log1p(-np.exp(-np.maximum(distance / width, 0.05)))
    near = np.minimum(units.centre - lower, upper - units.centre) < REACH * units.scale
    outputs = Standardize(centre, units.scale * np.where(near, 3.0, 1.0))
    network = task.network("bounded", HIDDEN, outputs)
    return nn.Sequential(network, SoftClip(lower, upper, width)) if bounded.any() else network


def train_network(
    task: Task, learner: Learner, rows: tuple[Sequence[Tensor], Sequence[Tensor]], stage: str
) -> None:
    """Train `learner`, with weight decay where the features leave the parameters uncertain."""
    decay = 0.0 if task.known else 0.3
    task.train(
        learner, rows, stage, steps=1200, batch_size=256, learning_rate=1e-2, weight_decay=decay
    )
