"""Training scenarios as tensors: where rollouts start, and what they see and meet."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ltof_gym.systems import ControlSystem

#: Steps that a scenario lasts beyond its first preview, where the data do not say.
CHAINED_STEPS = 120
MAX_ROWS = 8_000
VALIDATION_ROWS = 256


class Scenarios(nn.Module):
    """Initial states and the signals that followed. A state here is ``[x, memory]``.

    Attributes
    ----------
    starts : Tensor of shape (rows, n_states + n_memory)
    futures : Tensor of shape (rows, horizon + n_steps, n_signals)
        The true signals.
    errors : Tensor of shape (rows, horizon, n_signals), or None for exact previews
        What each row's preview got wrong.
    training_rows, validation_rows : Tensor of row numbers
    """

    starts: Tensor
    futures: Tensor
    errors: Tensor | None

    def __init__(
        self,
        system: ControlSystem,
        horizon: int,
        X: np.ndarray,
        y: Any,
        least_steps: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        layout = system.layout(horizon)
        futures = layout.futures(X, y if system.n_signals else None, n_previews=1)
        kept = np.unique(np.linspace(0, len(X) - 1, MAX_ROWS).round().astype(int))
        x, previews, memory = layout.split(X[kept])
        errors = previews - futures[kept, :horizon]
        length = futures.shape[1]
        if length < horizon + least_steps:
            # The row that many steps later is the true sequel, where rows are one step apart.
            needed = horizon + max(least_steps, CHAINED_STEPS)
            later = kept[:, None] + length * np.arange(math.ceil(needed / length))
            futures = np.concatenate([futures[rows % len(X)] for rows in later.T], 1)[:, :needed]
        else:
            futures = futures[kept]
        self.horizon, self.n_steps = horizon, futures.shape[1] - horizon
        for name, values in (("starts", np.hstack([x, memory])), ("futures", futures)):
            self.register_buffer(name, torch.tensor(values), persistent=False)
        self.register_buffer("errors", torch.tensor(errors) if errors.any() else None, False)
        order = torch.tensor(rng.permutation(len(kept)))
        n_held_out = min(VALIDATION_ROWS, len(kept) // 5)
        self.training_rows = order[n_held_out:]
        self.validation_rows = order[:n_held_out] if n_held_out else order

    def draw(self, count: int) -> Tensor:
        """Training rows at random."""
        return self.training_rows[torch.randint(len(self.training_rows), (count,))]

    def stretch(self, rows: Tensor, first: Tensor | int, n_steps: int) -> tuple[Tensor, Tensor]:
        """The true signals and the previews of `n_steps` + 1 steps from `first`, steps first."""
        steps = torch.arange(n_steps + self.horizon, device=rows.device)[:, None] + first
        series = self.futures[rows, steps]
        previews = series.unfold(0, self.horizon, 1).transpose(-1, -2)
        if self.errors is not None:
            previews = previews + self.errors[(rows + steps[: n_steps + 1]) % len(self.errors)]
        return series[: n_steps + 1], previews
