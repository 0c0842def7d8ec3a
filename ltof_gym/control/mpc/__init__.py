"""Model predictive control by solvers: the reference that learned policies are measured against."""

from ltof_gym.control.mpc.controller import SOLVED, RecedingHorizon

__all__ = ["SOLVED", "RecedingHorizon"]
