"""Plants: their dynamics, costs and limits, written once for training, simulation and solvers."""

from .actions import ActionSet
from .base import ControlSystem
from .building import building
from .checks import check_system
from .linear import LinearSystem, is_linear
from .observation import ObservationLayout

__all__ = [
    "ActionSet",
    "ControlSystem",
    "LinearSystem",
    "ObservationLayout",
    "building",
    "check_system",
    "is_linear",
]
