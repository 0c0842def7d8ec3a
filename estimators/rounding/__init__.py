"""Rounding layers: admissible values going forward, a useful gradient going back."""

from estimators.rounding.base import Rounding, RoundingLayer, straight_through
from estimators.rounding.choice import as_rounding
from estimators.rounding.gumbel import GumbelRounding
from estimators.rounding.nearest import NearestRounding
from estimators.rounding.sigmoid import SigmoidRounding
from estimators.rounding.threshold import ThresholdRounding

__all__ = [
    "GumbelRounding",
    "NearestRounding",
    "Rounding",
    "RoundingLayer",
    "SigmoidRounding",
    "ThresholdRounding",
    "as_rounding",
    "straight_through",
]
