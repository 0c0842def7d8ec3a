"""Rounding to the nearest of any set of values."""

from torch import Tensor

from estimators.rounding.base import Levels, Rounding, RoundingLayer, pick, straight_through


class NearestRounding(Rounding):
    """The nearest admissible value, with the gradient of clipping to the values' range.

    It represents any set and has the least noisy gradient of the layers here.
    """

    def build(self, levels: Levels, n_features: int) -> RoundingLayer:
        return NearestLayer(levels)


class NearestLayer(RoundingLayer):
    """See `NearestRounding`."""

    midpoints: Tensor

    def __init__(self, levels: Levels) -> None:
        super().__init__(levels)
        self.register_buffer("midpoints", (self.levels[:, 1:] + self.levels[:, :-1]) / 2)

    def forward(self, relaxed: Tensor, features: Tensor) -> Tensor:
        levels = self.levels.to(relaxed)
        hard = pick(levels, (relaxed[..., None] >= self.midpoints.to(relaxed)).sum(-1))
        if not relaxed.requires_grad:
            return hard
        return straight_through(hard, relaxed.clamp(levels[:, 0], levels[:, -1]))
