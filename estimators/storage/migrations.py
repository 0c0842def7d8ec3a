"""Upgrading the parsed JSON of format versions 1 and 2.

Those formats named each class by its path, and held a module's attributes as torch keeps them.
Here each becomes version 1 of a part, from where `Part.upgrades` carry it on.
"""

from typing import Any

#: The class paths in released files. They are history, and never follow a move.
TAGS = {
    "estimators._training:History": "history",
    "estimators.baselines.epo:EPORegressor": "epo_regressor",
    "estimators.baselines.imitation:ImitationPolicy": "imitation_policy",
    "estimators.baselines.mpc:MPCPolicy": "mpc_policy",
    "estimators.baselines.safety_margins:SafetyMarginRegressor": "safety_margin_regressor",
    "estimators.baselines.two_stage:TwoStageRegressor": "two_stage_regressor",
    "estimators.control.actions:ActionHead": "action_head",
    "estimators.control.network:PolicyNetwork": "policy_network",
    "estimators.control.paper:PaperNetwork": "paper_network",
    "estimators.control.repair:Repair": "solved_safety",
    "estimators.control.safety:Flagged": "flagged_policy",
    "estimators.control.safety:Room": "state_slack",
    "estimators.control.safety:Tabulated": "tabulated_safety",
    "estimators.control.units:Units": "policy_scaling",
    "estimators.control.value:TerminalValue": "terminal_value",
    "estimators.deciding.decider:Decider": "decider",
    "estimators.deploy.runner:Runner": "runner",
    "estimators.feasibility.budget:Budget": "budget",
    "estimators.feasibility.budget:BudgetLayer": "budget_layer",
    "estimators.feasibility.closed_form:Box": "box",
    "estimators.feasibility.closed_form:BoxLayer": "box_layer",
    "estimators.feasibility.closed_form:Completion": "completion",
    "estimators.feasibility.closed_form:CompletionLayer": "completion_layer",
    "estimators.feasibility.closed_form:RescalingLayer": "rescaling_layer",
    "estimators.feasibility.closed_form:Simplex": "simplex",
    "estimators.feasibility.closed_form:SimplexLayer": "simplex_layer",
    "estimators.feasibility.closed_form:Unrestored": "unrestored",
    "estimators.feasibility.closed_form:UnrestoredLayer": "unrestored_layer",
    "estimators.feasibility.few_rows:FewRows": "few_rows",
    "estimators.feasibility.integer:Repair": "integer_repair",
    "estimators.feasibility.integer:RepairLayer": "integer_repair_layer",
    "estimators.feasibility.iterative:Iterative": "iterative",
    "estimators.feasibility.iterative:IterativeLayer": "iterative_layer",
    "estimators.feasibility.iterative:Linearization": "constraint_linearization",
    "estimators.feasibility.polytope:Faces": "faces",
    "estimators.feasibility.polytope:Polytope": "polytope",
    "estimators.feasibility.polytope:PolytopeLayer": "polytope_layer",
    "estimators.feasibility.power_flow:PowerFlowLayer": "power_flow_layer",
    "estimators.feasibility.power_flow:PowerFlowRepair": "power_flow_repair",
    "estimators.feasibility.search.layer:Search": "search",
    "estimators.feasibility.search.layer:SearchLayer": "search_layer",
    "estimators.feasibility.search.pieces:Pieces": "search_pieces",
    "estimators.feasibility.search.program:Program": "search_program",
    "estimators.feasibility.search.rows:Rows": "search_rows",
    "estimators.feasibility.search.tableau:Tableau": "tableau",
    "estimators.fitting.networks:Clip": "clip",
    "estimators.fitting.networks:ScaledNetwork": "scaled_network",
    "estimators.fitting.networks:Tails": "tails",
    "estimators.fitting.networks:Whiten": "whiten",
    "estimators.methods.completion:LinearCompletion": "linear_completion",
    "estimators.methods.completion:NewtonCompletion": "newton_completion",
    "estimators.methods.dc3:Corrected": "dc3_network",
    "estimators.methods.dc3:DC3": "dc3",
    "estimators.methods.direct:Direct": "direct",
    "estimators.methods.guided:Guided": "guided",
    "estimators.methods.ld:LD": "ld",
    "estimators.methods.paper:SoftClip": "soft_clip",
    "estimators.methods.pdl:PDL": "pdl",
    "estimators.methods.power_flow:SelfLabelled": "self_labelled",
    "estimators.methods.refinement:Descent": "descent",
    "estimators.methods.refinement:Refined": "refined",
    "estimators.methods.refinement:Refinement": "refinement",
    "estimators.methods.rounded:Corrected": "rounded_network",
    "estimators.methods.rounded:Rounded": "rounded",
    "estimators.methods.stochastic:Forecast": "laplace_forecast",
    "estimators.methods.stochastic:Hedged": "hedged",
    "estimators.networks:MLP": "mlp",
    "estimators.networks:Standardize": "standardize",
    "estimators.policy:DPCPolicy": "dpc_policy",
    "estimators.power.repairer:Repairer": "grid_repairer",
    "estimators.regressor:LtOFRegressor": "ltof_regressor",
    "estimators.rounding.gumbel:GumbelLayer": "gumbel_layer",
    "estimators.rounding.gumbel:GumbelRounding": "gumbel_rounding",
    "estimators.rounding.nearest:NearestLayer": "nearest_layer",
    "estimators.rounding.nearest:NearestRounding": "nearest_rounding",
    "estimators.rounding.sigmoid:SigmoidLayer": "sigmoid_layer",
    "estimators.rounding.sigmoid:SigmoidRounding": "sigmoid_rounding",
    "estimators.rounding.threshold:ThresholdLayer": "threshold_layer",
    "estimators.rounding.threshold:ThresholdRounding": "threshold_rounding",
    "ltof_gym.mpc.controller:Controller": "mpc_controller",
    "ltof_gym.problems.acopf.formulation:Formulation": "grid_formulation",
    "ltof_gym.problems.acopf.grid:Branches": "branches",
    "ltof_gym.problems.acopf.grid:Buses": "buses",
    "ltof_gym.problems.acopf.grid:Generators": "generators",
    "ltof_gym.problems.acopf.grid:Grid": "grid",
    "ltof_gym.problems.acopf.grid:Nodes": "nodes",
    "ltof_gym.problems.acopf.problem:ACOPF": "acopf",
    "ltof_gym.problems.cvxpy_model.formula:Formula": "tape_formula",
    "ltof_gym.problems.cvxpy_model.layout:Layout": "cvxpy_layout",
    "ltof_gym.problems.cvxpy_model.model:Model": "cvxpy_model",
    "ltof_gym.problems.cvxpy_model.problem:CvxpyProblem": "cvxpy_problem",
    "ltof_gym.problems.cvxpy_model.problem:FirstStage": "first_stage",
    "ltof_gym.problems.cvxpy_model.tape:Node": "tape_node",
    "ltof_gym.problems.cvxpy_model.tape:Tape": "tape",
    "ltof_gym.problems.nonconvex_qp:NonconvexQP": "nonconvex_qp",
    "ltof_gym.problems.portfolio:Portfolio": "portfolio",
    "ltof_gym.solvers.active_set:Faces": "faces",
    "ltof_gym.solvers.few_rows:FewRows": "few_rows",
    "ltof_gym.structure:LinearConstraints": "linear_constraints",
    "ltof_gym.structure:QuadraticCost": "quadratic_cost",
    "ltof_gym.systems.actions:ActionSet": "action_set",
    "ltof_gym.systems.building:Building": "building",
    "ltof_gym.systems.linear:LinearSystem": "linear_system",
    "ltof_gym.systems.observation:ObservationLayout": "observation_layout",
    "ltof_gym.systems.polytope:InputPolytope": "input_polytope",
    "ltof_gym.systems.signals:Scheduled": "scheduled_vector",
}
MODULE_TABLES = ("_parameters", "_buffers", "_modules")


def migrated(node: Any) -> Any:
    """A node of format 1 or 2 in format 3."""
    if isinstance(node, list):
        return [migrated(item) for item in node]
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind == "named" and content in TAGS:
        return {"class": TAGS[content]}
    if kind != "object":
        return {kind: migrated(content)}
    name, state = content
    fields = _flattened(migrated(state["dict"]))
    return {"part": [TAGS[name], 1, fields]} if name in TAGS else {"object": [name, 1, fields]}


def _flattened(pairs: list[list[Any]]) -> list[list[Any]]:
    """An object's attributes, with a module's tables spread among them in their order."""
    fields = []
    for name, value in pairs:
        if name == "_buffers":
            fields += [[key, item and {"buffer": item}] for key, item in value["dict"]]
        elif name in MODULE_TABLES:
            fields += value["dict"]
        else:
            fields.append([name, value])
    return fields
