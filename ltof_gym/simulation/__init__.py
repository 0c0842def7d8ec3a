"""Running a controller in closed loop."""

from .closed_loop import policy_horizon, scenario_costs, simulate, simulate_scenarios
from .run import Run

__all__ = ["Run", "policy_horizon", "scenario_costs", "simulate", "simulate_scenarios"]
