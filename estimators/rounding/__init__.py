"""Rounding layers: admissible values going forward, a useful gradient going back."""

from .base import Rounding, RoundingLayer, straight_through
from .choice import as_rounding
from .gumbel import GumbelRounding
from .nearest import NearestRounding
from .sigmoid import SigmoidRounding
from .threshold import ThresholdRounding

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
