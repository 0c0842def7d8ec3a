"""Plants: their dynamics, costs and limits, written once for training, simulation and solvers."""

from ltof_gym.systems.actions import ActionSet
from ltof_gym.systems.base import ControlSystem
from ltof_gym.systems.building import building
from ltof_gym.systems.checks import check_system
from ltof_gym.systems.linear import LinearSystem, is_linear
from ltof_gym.systems.observation import ObservationLayout

__all__ = [
    "ActionSet",
    "ControlSystem",
    "LinearSystem",
    "ObservationLayout",
    "building",
    "check_system",
    "is_linear",
]
