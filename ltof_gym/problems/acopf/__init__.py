"""AC optimal power flow: the readers, the formulation, the power flow and the reference."""

from .problem import ACOPF, OperatingPoint

__all__ = ["ACOPF", "OperatingPoint"]
