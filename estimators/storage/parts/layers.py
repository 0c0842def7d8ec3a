"""The saveable parts of decision methods and feasibility layers."""

from estimators.storage.schema import Part, Retired

PARTS: list[Part | Retired] = [
    Part("budget", "estimators.feasibility.budget:Budget"),
    Part(
        "budget_layer",
        "estimators.feasibility.budget:BudgetLayer",
        "weights pull ends columns clip problem known placeholder applies total is_equality",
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
        "is_large? batch_size?",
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
        "limits limit_slope is_whole few_rows is_cheap is_large? batch_size?",
    ),
    Part(
        "linear_completion",
        "estimators.methods.completion:LinearCompletion",
        "free spread offset slope normals room room_slope moves has_inequalities stable_step",
    ),
    Part(
        "newton_completion",
        "estimators.methods.completion:NewtonCompletion",
        "problem known placeholder scale inequalities lengths start dependent free equalities "
        "order has_inequalities stable_step unrolls",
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
    Part("descent", "estimators.methods.refinement:Descent", "problem metric tangent? limit"),
    Part("refined", "estimators.methods.refinement:Refined", "predictor proxy refinement"),
    Part(
        "refinement",
        "estimators.methods.refinement:Refinement",
        "layer descent runner? steps jumps",
    ),
]
