"""One fit's data and settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimators.rounding import Rounding
from estimators.training.loop import History
from ltof_gym.systems import ControlSystem


@dataclass(frozen=True)
class PolicyTask:
    """What a recipe trains on. A setting of None leaves the choice to the recipe."""

    system: ControlSystem
    horizon: int
    X: np.ndarray
    y: Any
    rng: np.random.Generator
    history: History
    device: str = "cpu"
    safety: bool = True
    rounding: str | Rounding = "auto"
    hidden: tuple[int, ...] | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    callbacks: Sequence[Any] | None = None
    rollout_steps: int | None = None
    max_seconds: float | None = None
    plants: Sequence[ControlSystem] = ()
    noise: np.ndarray | None = None
