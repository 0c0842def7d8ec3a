"""The saveable parts of learned policies."""

from estimators.storage.schema import Fields, Part, Retired


def _with_one_runner(fields: Fields) -> Fields:
    from estimators.control.safety.released import released_runner

    fields = dict(fields)
    return fields | {"runner_": released_runner(fields["runner_"], fields.pop("repair_"))}


PARTS: list[Part | Retired] = [
    Part(
        "imitation_policy",
        "estimators.control.baselines.imitation:ImitationPolicy",
        "system horizon rounding label_seconds safety hidden epochs batch_size learning_rate "
        "warm_start device n_jobs random_state n_features_in_ n_labels_ label_seconds_ "
        "n_parameters_ networks_ structure_ system_ horizon_ runner_ history_ "
        "fit_seconds_ feature_names_in_ _labels?",
        (_with_one_runner,),
    ),
    Part(
        "action_head",
        "estimators.control.network.actions:ActionHead",
        "curvature faces limits retreat reflection amends midpoints gaps rounding actions "
        "sweeps order",
    ),
    Part(
        "policy_network",
        "estimators.control.network.policy_network:PolicyNetwork",
        "summary feedback feedforward offset states signals wishes first skip middle last head "
        "layout units",
    ),
    Part(
        "paper_network",
        "estimators.control.training.paper:PaperNetwork",
        "shared continuous integer relaxed rounding layout actions",
    ),
    Part(
        "policy_scaling",
        "estimators.control.network.units:PolicyScaling",
        "signal_centre signal_scale action_centre action_scale state_centre state_scale cost "
        "violation_prices",
    ),
    Part(
        "terminal_value",
        "estimators.control.training.value:TerminalValue",
        "regulated curvature size correction",
    ),
    Part(
        "dpc_policy",
        "estimators.control.policy:DPCPolicy",
        "system horizon rounding safety recipe hidden epochs batch_size learning_rate "
        "rollout_steps warm_start device random_state n_features_in_ n_parameters_ networks_ "
        "structure_ system_ horizon_ runner_ history_ fit_seconds_ feature_names_in_ "
        "_labels?",
        (_with_one_runner,),
    ),
    Part(
        "gumbel_layer",
        "estimators.rounding.gumbel:GumbelLayer",
        "levels counts gap padding scores temperature pull",
    ),
    Part("gumbel_rounding", "estimators.rounding.gumbel:GumbelRounding", "temperature pull"),
    Part("nearest_layer", "estimators.rounding.nearest:NearestLayer", "levels counts midpoints"),
    Part("nearest_rounding", "estimators.rounding.nearest:NearestRounding"),
    Part(
        "sigmoid_layer", "estimators.rounding.sigmoid:SigmoidLayer", "levels counts gap reach slope"
    ),
    Part("sigmoid_rounding", "estimators.rounding.sigmoid:SigmoidRounding", "slope"),
    Part(
        "threshold_layer",
        "estimators.rounding.threshold:ThresholdLayer",
        "levels counts gap reach network slope",
    ),
    Part("threshold_rounding", "estimators.rounding.threshold:ThresholdRounding", "slope hidden"),
]
