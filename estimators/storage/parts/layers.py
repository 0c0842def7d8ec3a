"""The saveable parts of decision methods and feasibility layers."""

import numpy as np

from estimators.storage.schema import Fields, Part, Retired, changing

FIXED_TOTAL = {"slope": np.zeros((0, 1)), "exact": True, "allowance": 0.0}


def _with_allowances(fields: Fields) -> Fields:
    limits = fields["limits"] + fields["problem"].tolerance
    return changing(drop="is_large")(fields) | {"limits": limits}


def _with_hessian(fields: Fields) -> Fields:
    from estimators.methods.refinement import scaled_hessian

    hessian = scaled_hessian(fields["problem"], fields["metric"])
    return changing(add={"hessian": hessian}, drop="tangent")(fields)


def _with_known_count(fields: Fields) -> Fields:
    n_known = fields["placeholder"].shape[1] if fields["known"] else 0
    return changing(add={"n_known": n_known}, drop="known")(fields)


PARTS: list[Part | Retired] = [
    Part("budget", "estimators.feasibility.budget:Budget"),
    Part(
        "budget_layer",
        "estimators.feasibility.budget:BudgetLayer",
        "weights direction ends columns clip problem known placeholder applies total slope "
        "is_equality exact allowance",
        (changing(rename={"pull": "direction"}, add=FIXED_TOTAL),),
    ),
    Part("box", "estimators.feasibility.closed_form:Box"),
    Part(
        "box_layer",
        "estimators.feasibility.closed_form:BoxLayer",
        "clip problem known placeholder applies exact",
    ),
    Part("completion", "estimators.feasibility.closed_form:Completion"),
    Part(
        "completion_layer",
        "estimators.feasibility.closed_form:CompletionLayer",
        "matrix offset slope inverse problem known placeholder applies varies exact",
    ),
    Part(
        "rescaling_layer",
        "estimators.feasibility.closed_form:RescalingLayer",
        "problem known placeholder applies",
    ),
    Part("simplex", "estimators.feasibility.closed_form:Simplex", "rescale"),
    Part(
        "simplex_layer",
        "estimators.feasibility.closed_form:SimplexLayer",
        "problem known placeholder applies",
    ),
    Part("unrestored", "estimators.feasibility.closed_form:Unrestored"),
    Part(
        "unrestored_layer",
        "estimators.feasibility.closed_form:UnrestoredLayer",
        "problem known placeholder applies",
    ),
    Part("iterative", "estimators.feasibility.iterative:Iterative", "max_iter"),
    Part(
        "iterative_layer",
        "estimators.feasibility.iterative:IterativeLayer",
        "matrix offset slope inverse linearization problem known placeholder applies varies "
        "exact faces sides limits limit_slope is_whole few_rows is_cheap max_iter scale runner "
        "batch_size?",
        (_with_allowances,),
    ),
    Part(
        "constraint_linearization",
        "estimators.feasibility.iterative:ConstraintLinearization",
        "problem linear curved is_equality matrix",
    ),
    Part("polytope", "estimators.feasibility.polytope:Polytope"),
    Part(
        "polytope_layer",
        "estimators.feasibility.polytope:PolytopeLayer",
        "matrix offset slope inverse problem known placeholder applies varies exact faces sides "
        "limits limit_slope is_whole few_rows is_cheap batch_size?",
        (_with_allowances,),
    ),
    Part(
        "linear_completion",
        "estimators.methods.completion:LinearCompletion",
        "free spread offset slope normals slack slack_slope moves has_inequalities stable_step",
        (changing(rename={"room": "slack", "room_slope": "slack_slope"}),),
    ),
    Part(
        "newton_completion",
        "estimators.methods.completion:NewtonCompletion",
        "problem n_known placeholder scale inequalities lengths start dependent free equalities "
        "order has_inequalities stable_step unrolls",
        (_with_known_count,),
    ),
    Part(
        "dc3_network",
        "estimators.methods.dc3:CorrectedNetwork",
        "network completion corrections rate momentum",
    ),
    Part("dc3", "estimators.methods.dc3:DC3", "corrections step_size momentum penalty"),
    Part("direct", "estimators.methods.direct:Direct", "refine"),
    Part("ld", "estimators.methods.ld:LD", "loss rho initial multipliers_"),
    Part("soft_clip", "estimators.methods.paper:SoftClip", "lower upper width has_lower has_upper"),
    Part("pdl", "estimators.methods.pdl:PDL", "rho growth shrink max_rho rhos_"),
    Part(
        "descent",
        "estimators.methods.refinement:Descent",
        "problem metric hessian limit",
        (_with_hessian,),
    ),
    Part("refined", "estimators.methods.refinement:Refined", "predictor proxy refinement"),
    Part(
        "refinement",
        "estimators.methods.refinement:Refinement",
        "layer descent steps starts_unprojected jumps",
        (changing(add={"starts_unprojected": False}, drop="runner"),),
    ),
]
