"""The saveable parts of power grids."""

from dataclasses import replace

import numpy as np

from estimators.storage.parts.decisions import estimator_part
from estimators.storage.schema import Fields, Part, Retired, changing

ACOPF, REPAIR = "ltof_gym.problems.acopf", "estimators.feasibility.power_flow"


def _all_in_service(fields: Fields) -> Fields:
    return fields | {"in_service": np.ones(len(fields["names"]), bool)}


def _whole_grid(fields: Fields) -> Fields:
    """A released grid held only its energized nodes, and gave everything else the node -1."""
    from ltof_gym.problems.acopf.costs import Costs
    from ltof_gym.problems.acopf.grid import Generators, Nodes, Ties

    buses, nodes, old = fields["buses"], fields["nodes"], fields["generators"]
    if (buses.node < 0).any():
        none, one = np.zeros((1, 2)), np.ones((1, 2))
        dead = Nodes(np.array(["dead buses"]), none, none, one, np.zeros(1), one)
        nodes = Nodes.join([nodes, dead])
    limits, never = np.stack([old.active_limits, old.reactive_limits], 1), old.node < -1
    flags = old.regulates, old.is_reference, never
    polynomial = np.zeros((2 * len(never), old.cost.shape[1] + 1))
    polynomial[::2, 1:] = old.cost
    return {
        "base_mva": fields["base_mva"],
        "buses": replace(buses, node=buses.node % len(nodes)),
        "nodes": nodes,
        "branches": fields["branches"],
        "generators": Generators(old.names, old.node % len(nodes), old.node >= 0, limits, *flags),
        "ties": Ties(np.empty(0, str), np.empty(0, int), np.empty(0, int), np.empty(0)),
        "costs": Costs(polynomial, *np.empty((2, len(polynomial), 0))),
    }


def _built_from_grid(fields: Fields) -> Fields:
    kept = {name: fields[name] for name in ("violation_price", "margins")}
    return {"case": fields["formulation"].grid, "vary": (), **kept}


def _sqp_repairer(fields: Fields) -> Fields:
    names = {"familiar": "always_watched", "inverse": "inverse_hessian", "start": "state"}
    state = np.append(fields["start"], [0.0, 1.0])[: 2 * len(fields["problem"].case.nodes)]
    return changing(rename=names)(fields | {"start": state})


PARTS: list[Part | Retired] = [
    estimator_part(
        "safety_margin_regressor",
        "estimators.decisions.baselines.safety_margins:SafetyMarginRegressor",
        "regressor scales real_values n_jobs validation_costs_ scale_ two_stage_",
        changing(add={"real_values": ()}),
    ),
    Part(
        "power_flow_layer",
        f"{REPAIR}.layer:PowerFlowLayer",
        "clip problem known placeholder applies exact repairer settings",
        (changing(drop="has_dead_buses"),),
    ),
    Part(
        "power_flow_repair", f"{REPAIR}.layer:PowerFlowRepair", "minimize_cost tolerance max_steps"
    ),
    Part("self_labelled", "estimators.methods.power_flow:SelfLabelled", "n_labels"),
    Part(
        "grid_repairer",
        f"{REPAIR}.sqp.repairer:SQPRepairer",
        "problem softness optima totals typical_cost usual_side always_watched "
        "inverse_hessian state",
        (_sqp_repairer,),
    ),
    Part(
        "interior_point_repairer",
        f"{REPAIR}.interior_point:InteriorPointRepairer",
        "problem softness totals starts start_gap follows_network",
    ),
    Retired("grid_formulation"),
    Retired("generators"),
    Part("buses", f"{ACOPF}.grid:Buses", "names node in_service load"),
    Part(
        "nodes",
        f"{ACOPF}.grid:Nodes",
        "names shunt demand voltage_limits angle floating_limits",
        (lambda fields: fields | {"floating_limits": fields["voltage_limits"]},),
    ),
    Part(
        "branches",
        f"{ACOPF}.grid:Branches",
        "names ends admittance rating angle_limits in_service",
        (_all_in_service,),
    ),
    Part(
        "generator_table",
        f"{ACOPF}.grid:Generators",
        "names node in_service limits regulates is_reference is_converter",
    ),
    Part("generator_ties", f"{ACOPF}.grid:Ties", "names follower leader gain"),
    Part("generator_costs", f"{ACOPF}.costs:Costs", "polynomial knots jumps"),
    Part(
        "grid",
        f"{ACOPF}.grid:Grid",
        "base_mva buses nodes branches generators ties costs",
        (_whole_grid,),
    ),
    Part(
        "acopf",
        f"{ACOPF}.problem:ACOPF",
        "case vary violation_price margins tolerance? n_starts? time_limit? gap?",
        (_built_from_grid,),
        built=True,
    ),
]
