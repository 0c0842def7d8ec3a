"""Rounding at a learned threshold."""

import torch
from torch import Tensor, nn

from estimators.rounding.base import EvenLayer, Levels, Rounding, RoundingLayer
from estimators.training.networks import MLP
from ltof_gym._core.settings import require_positive


class ThresholdRounding(Rounding):
    """Evenly spaced values by the learnable threshold of Tang et al.

    A second network reads the features and the relaxed values. It corrects each value, and
    predicts the fraction from which that is rounded up. The gradient is the sigmoid one, with
    the learned threshold in place of 0.5. Untrained, it rounds to the nearest value.

    Parameters
    ----------
    slope : float, default=10
        The slope of the sigmoid.
    hidden : tuple of int, default=(16,)
        The widths of the second network.
    """

    def __init__(self, slope: float = 10.0, hidden: tuple[int, ...] = (16,)) -> None:
        self.slope = slope
        self.hidden = hidden

    def build(self, levels: Levels, n_features: int) -> RoundingLayer:
        require_positive(slope=self.slope)
        return ThresholdLayer(levels, n_features, self.slope, self.hidden)


class ThresholdLayer(EvenLayer):
    """See `ThresholdRounding`."""

    def __init__(
        self, levels: Levels, n_features: int, slope: float, hidden: tuple[int, ...]
    ) -> None:
        super().__init__(levels, "Threshold")
        self.slope = slope
        self.network = MLP(n_features + len(levels), 2 * len(levels), hidden)
        for parameter in self.network.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, relaxed: Tensor, features: Tensor) -> Tensor:
        position = self.position(relaxed)
        share = (position / self.counts).clamp(-1, 2).to(features)
        correction, logit = self.network(torch.cat([features, share], -1)).chunk(2, -1)
        return self.round_at(position + correction, torch.sigmoid(logit), self.slope)
