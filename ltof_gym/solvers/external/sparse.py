"""The old home of `cost_unit`, until its callers have moved."""

from ltof_gym.solvers.equilibration import cost_unit

__all__ = ["cost_unit"]
