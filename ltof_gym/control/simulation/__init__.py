"""Running a controller in closed loop."""

from ltof_gym.control.simulation.closed_loop import scenario_costs, simulate, simulate_scenarios
from ltof_gym.control.simulation.policies import policy_horizon
from ltof_gym.control.simulation.run import Run

__all__ = ["Run", "policy_horizon", "scenario_costs", "simulate", "simulate_scenarios"]
