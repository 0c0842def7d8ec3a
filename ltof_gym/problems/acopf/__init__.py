"""AC optimal power flow: the readers, the formulation, the power flow and the reference."""

from ltof_gym.problems.acopf.problem import ACOPF, OperatingPoint

__all__ = ["ACOPF", "OperatingPoint"]
