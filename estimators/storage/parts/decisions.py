"""The saveable parts of decision estimators."""

from typing import Any

from estimators.storage.schema import Fields, Part, Retired, Upgrade, changing

#: What `DecisionEstimator` keeps in every subclass.
SHARED = (
    "problem random_state known_ n_features_in_ feature_names_in_ parameter_names_ encoder_ "
    "decision_names_ problem_ fit_seconds_ history_ report_ _sklearn_output_config?"
)


def estimator_part(tag: str, path: str, fields: str, upgrade: Upgrade = dict) -> Part:
    """The part of a `DecisionEstimator`, from its own fields and their upgrade from version 1."""
    return Part(tag, path, f"{SHARED} {fields}", (lambda saved: upgrade(_with_shared(saved)),))


def _with_shared(fields: Fields) -> Fields:
    """A released estimator reads plain numbers, and names decisions as its problem does."""
    from estimators.decisions.tables.encoder import TableEncoder

    if "problem_" not in fields:
        return fields
    labels: Any = fields.get("feature_names_in_", fields.get("_labels", ()))
    names = list(labels) or None
    known_names = fields["parameter_names_"] if fields["known_"] else []
    added = {
        "encoder_": TableEncoder.plain(fields["n_features_in_"], names, known_names),
        "decision_names_": list(fields["problem_"].variable_names),
    }
    return changing(add=added, drop="_labels")(fields)


PARTS: list[Part | Retired] = [
    Part(
        "decider", "estimators.decisions.pipeline:Decider", "model layer refinement predictor whole"
    ),
    Part(
        "table_encoder",
        "estimators.decisions.tables.encoder:TableEncoder",
        "names known_names labels dates incomplete expansion n_item_features",
    ),
    Part(
        "table_expansion",
        "estimators.decisions.tables.features:Expansion",
        "fill numbers flags labels weekdays waves known",
    ),
    estimator_part(
        "ltof_regressor",
        "estimators.decisions.regressor:LtOFRegressor",
        "method feasibility rounding forecaster target_gap network epochs batch_size learning_rate "
        "cv validation_fraction max_seconds callbacks real_values warm_start device n_jobs method_ "
        "feasibility_ runner_ parameter_runner_ scenarios_ networks_",
        changing(
            add={"forecaster": "auto", "target_gap": 0.01, "real_values": ()}
            | dict.fromkeys(("cv", "max_seconds", "callbacks"))
        ),
    ),
]
