"""Rounding with a sigmoid straight-through gradient."""

from torch import Tensor

from estimators.rounding.base import EvenLayer, Levels, Rounding, RoundingLayer
from ltof_gym._core.settings import require_positive


class SigmoidRounding(Rounding):
    """The nearest of evenly spaced values, after Boldocký et al.

    For a position ``y`` the gradient is that of ``sigmoid(slope * (y - floor(y) - 0.5))``.

    Parameters
    ----------
    slope : float, default=10
        A steeper slope is closer to the true step, and noisier.
    """

    def __init__(self, slope: float = 10.0) -> None:
        self.slope = slope

    def build(self, levels: Levels, n_features: int) -> RoundingLayer:
        require_positive(slope=self.slope)
        return SigmoidLayer(levels, self.slope)


class SigmoidLayer(EvenLayer):
    """See `SigmoidRounding`."""

    def __init__(self, levels: Levels, slope: float) -> None:
        super().__init__(levels, "Sigmoid")
        self.slope = slope

    def forward(self, relaxed: Tensor, features: Tensor) -> Tensor:
        return self.round_at(self.position(relaxed), 0.5, self.slope)
