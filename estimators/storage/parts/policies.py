"""The saveable parts of learned policies."""

from typing import Any

from estimators.storage.schema import Fields, Part, Retired, changing

_LEARNED = (
    "system horizon rounding safety hidden epochs batch_size learning_rate callbacks real_values "
    "warm_start device random_state n_features_in_ n_parameters_ networks_ structure_ system_ "
    "horizon_ runner_ history_ report_ typical_row_ fit_seconds_ feature_names_in_ _labels?"
)


def _upgrade_policy(fields: Fields) -> Fields:
    """One runner in place of two, and an untrained cost to go in place of the learned gradient."""
    from estimators.control.safety.released import released_runner
    from estimators.control.training.value import CostToGo

    fields = {"callbacks": None, "real_values": ()} | fields
    if "recipe" in fields:
        fields |= dict.fromkeys(("max_seconds", "plants", "noise"))
    if "runner_" in fields:
        fields["runner_"] = released_runner(fields["runner_"], fields.pop("repair_"))
        if "value" in (networks := fields["networks_"]):
            networks["value"] = CostToGo(networks["policy"])
    return fields


def _placeholder(_: Fields) -> Any:
    from torch import nn

    return nn.Identity()


PARTS: list[Part | Retired] = [
    Part(
        "imitation_policy",
        "estimators.control.baselines.imitation:ImitationPolicy",
        f"{_LEARNED} label_seconds n_jobs n_labels_ label_seconds_",
        (_upgrade_policy,),
    ),
    Part(
        "action_head",
        "estimators.control.network.actions:RoundingHead",
        "curvature faces limits face_steps reflection compensation midpoints gaps rounding "
        "actions sweeps order",
        (changing(rename={"retreat": "face_steps", "amends": "compensation"}),),
    ),
    Part(
        "option_head",
        "estimators.control.network.options:OptionHead",
        "curvature offsets system units levels members ends compensation pulls base kinks guarded",
    ),
    Part("kinks", "estimators.control.network.kinks:Kinks", "planes moves"),
    Part(
        "policy_network",
        "estimators.control.network.policy_network:PolicyNetwork",
        "summary feedback feedforward offset states signals targets first skip middle last head "
        "layout units",
        (changing(rename={"wishes": "targets"}),),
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
    Retired("terminal_value", _placeholder),
    Part(
        "cost_to_go",
        "estimators.control.training.value:CostToGo",
        "summary costate unit error correction",
    ),
    Part(
        "dpc_policy",
        "estimators.control.policy:DPCPolicy",
        f"{_LEARNED} recipe max_seconds plants noise rollout_steps",
        (_upgrade_policy,),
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
