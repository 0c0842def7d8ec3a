"""AC optimal power flow: the readers, the formulation, the power flow and the solvers."""

from ltof_gym.problems.acopf.operating_point import OperatingPoint
from ltof_gym.problems.acopf.problem import ACOPF

__all__ = ["ACOPF", "OperatingPoint"]
