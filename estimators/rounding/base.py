"""What every rounding layer shares."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from ltof_gym._core.arrays import as_array

type Levels = Sequence[Any]


class RoundingLayer(nn.Module):
    """Maps relaxed values to admissible ones, for all inputs at once.

    Parameters
    ----------
    levels : sequence of array-like
        The admissible values of each input.

    Attributes
    ----------
    levels : Tensor of shape (n_inputs, most_levels)
        Each input's values in rising order, the last one repeated as padding.
    counts : Tensor of shape (n_inputs,)
        How many values each input has.
    """

    levels: Tensor
    counts: Tensor

    def __init__(self, levels: Levels) -> None:
        super().__init__()
        sets = [np.unique(as_array(values, "levels", (None,))) for values in levels]
        if not sets or not all(len(values) for values in sets):
            raise ValueError("Rounding needs at least one input, and a value for each input.")
        width = max(2, *map(len, sets))
        table = np.array([np.pad(values, (0, width - len(values)), "edge") for values in sets])
        self.register_buffer("levels", torch.tensor(table))
        self.register_buffer("counts", torch.tensor([len(values) for values in sets]))

    def forward(self, relaxed: Tensor, features: Tensor) -> Tensor:
        """Admissible values, shaped like `relaxed`; deterministic in eval mode.

        `relaxed` has one column an input, in the units of its levels. `features` describes
        the case, for layers that learn.
        """
        raise NotImplementedError


class Rounding(BaseEstimator):
    """A recipe for a rounding layer. Subclass it and `RoundingLayer` to plug in your own."""

    def build(self, levels: Levels, n_features: int) -> RoundingLayer:
        """A new layer for these admissible values, or a ValueError if it can't represent them."""
        raise NotImplementedError


class EvenLayer(RoundingLayer):
    """A layer for evenly spaced values, which works on their positions 0, 1, 2, ..."""

    gap: Tensor
    reach: Tensor

    def __init__(self, levels: Levels, name: str) -> None:
        super().__init__(levels)
        for index, (row, count) in enumerate(zip(self.levels, self.counts, strict=True)):
            gaps = row[:count].diff()
            if not torch.allclose(gaps, gaps[:1], rtol=1e-9, atol=0):
                raise ValueError(
                    f"{name} rounding needs evenly spaced values, but integer input {index} has "
                    f"{row[:count].tolist()}. Use rounding='gumbel' or rounding='auto'."
                )
        gap = self.levels[:, 1] - self.levels[:, 0]
        self.register_buffer("gap", torch.where(gap > 0, gap, 1.0))
        self.register_buffer("reach", self.counts.double() - 0.51)

    def position(self, relaxed: Tensor) -> Tensor:
        """`relaxed` counted in gaps from the lowest value."""
        return (relaxed - self.levels[:, 0].to(relaxed)) / self.gap.to(relaxed)

    def round_at(self, position: Tensor, threshold: Tensor | float, slope: float) -> Tensor:
        """The value above `position` if its fraction reaches `threshold`, else the one below."""
        position = position.clamp(min=-0.49).minimum(self.reach.to(position))
        below = position.detach().floor()
        excess = position - below - threshold
        index = below + (excess >= 0)
        # Looked up rather than computed, so that the result is exactly an admissible value.
        levels = self.levels.to(position)
        places = torch.arange(1, levels.shape[1], device=levels.device)
        hard = pick(levels, (index[..., None] >= places).sum(-1))
        if not excess.requires_grad:
            return hard
        return straight_through(hard, torch.sigmoid(slope * excess) * self.gap.to(position))


def pick(levels: Tensor, index: Tensor) -> Tensor:
    """``levels[j, index[..., j]]`` for each input ``j``."""
    return levels.expand(*index.shape, -1).gather(-1, index[..., None])[..., 0]


def straight_through(hard: Tensor, soft: Tensor) -> Tensor:
    """Exactly the value of `hard`, with the gradient of `soft`.

    Parameters
    ----------
    hard, soft : Tensor
        Of one shape.

    Returns
    -------
    Tensor
    """
    return hard + (soft - soft.detach()) if soft.requires_grad else hard
