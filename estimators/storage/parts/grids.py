"""The saveable parts of power grids."""

from estimators.storage.parts.decisions import estimator_part
from estimators.storage.schema import Part, Retired, changing

PARTS: list[Part | Retired] = [
    estimator_part(
        "safety_margin_regressor",
        "estimators.decisions.baselines.safety_margins:SafetyMarginRegressor",
        "regressor scales real_values n_jobs validation_costs_ scale_ two_stage_",
        changing(add={"real_values": ()}),
    ),
    Part(
        "power_flow_layer",
        "estimators.feasibility.power_flow.layer:PowerFlowLayer",
        "clip problem known placeholder applies exact repairer settings has_dead_buses",
    ),
    Part(
        "power_flow_repair",
        "estimators.feasibility.power_flow.layer:PowerFlowRepair",
        "minimize_cost tolerance max_steps",
    ),
    Part("self_labelled", "estimators.methods.power_flow:SelfLabelled", "n_labels"),
    Part(
        "grid_repairer",
        "estimators.feasibility.power_flow.repairer:Repairer",
        "problem softness optima totals typical_cost usual_side familiar inverse start",
    ),
    Part(
        "grid_formulation",
        "ltof_gym.problems.acopf.formulation:Formulation",
        "grid regulating held dispatched reactive n_powers slot bounds names fixed schedule "
        "load_slot nominal_loads ranges limited sign bound",
    ),
    Part(
        "branches",
        "ltof_gym.problems.acopf.grid:Branches",
        "names ends admittance rating angle_limits",
    ),
    Part("buses", "ltof_gym.problems.acopf.grid:Buses", "names node in_service load"),
    Part(
        "generators",
        "ltof_gym.problems.acopf.grid:Generators",
        "names node active_limits reactive_limits regulates is_reference cost",
    ),
    Part(
        "grid",
        "ltof_gym.problems.acopf.grid:Grid",
        "base_mva buses nodes branches generators slack",
    ),
    Part("nodes", "ltof_gym.problems.acopf.grid:Nodes", "names shunt demand voltage_limits angle"),
    Part(
        "acopf",
        "ltof_gym.problems.acopf.problem:ACOPF",
        "formulation nominal_loads margins n_variables n_parameters lower upper integrality "
        "linear_equalities linear_inequalities quadratic_cost maximize violation_price "
        "variable_names parameter_names",
    ),
]
