"""Training scenarios as tensors: where rollouts start, and what they see and meet."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ltof_gym._core.glitches import usual_range
from ltof_gym.systems import ControlSystem

#: Steps that a scenario lasts beyond its first preview, where the data do not say.
CHAINED_STEPS = 120
MAX_ROWS = 8_000
VALIDATION_ROWS = 256
#: The share of training rows that `diversify` blends, and the poles that smooth what it adds.
BLENDED_SHARE, POLES = 0.5, (0.0, 0.7, 0.85, 0.95)
#: Smoothing flattens bursts, so what is added is scaled up by as much as this.
MOST_ADDED = 2.0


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
        if system.n_signals:
            steps = futures[kept].reshape(-1, system.n_signals)
            limits = usual_range(steps, "the signals", system.signal_names, futures.shape[1])
            if np.isfinite(limits).any():
                futures, previews = futures.clip(*limits), previews.clip(*limits)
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

    def diversify(self, n_disturbances: int, rng: np.random.Generator) -> None:
        """Blend some training rows' disturbances with a smoothed copy of other rows'.

        A network is arbitrary on patterns that it never met, such as a small steady load where
        the data hold only bursts. Blends show it those, and stay within the range of the data.
        """
        from scipy.signal import lfilter

        loads = self.futures.numpy()[..., :n_disturbances]
        chosen = self.training_rows.numpy()[: int(BLENDED_SHARE * len(self.training_rows))]
        if not loads.size:
            return
        low, usual, high = np.quantile(loads[:, : self.horizon], [0, 0.5, 1], axis=(0, 1))
        for rows, pole in zip(np.array_split(chosen, len(POLES)), POLES, strict=True):
            if not len(rows):
                continue
            others = loads[rng.choice(self.training_rows.numpy(), len(rows))] - usual
            mean = others.mean(1, keepdims=True)
            smooth = mean + lfilter([1 - pole], [1, -pole], others - mean, axis=1)
            own, added = rng.random((2, len(rows), 1, n_disturbances))
            blend = usual + own * (loads[rows] - usual) + MOST_ADDED * added * smooth
            loads[rows] = blend.clip(low, high)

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
