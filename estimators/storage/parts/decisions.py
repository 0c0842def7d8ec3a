"""The saveable parts of decision estimators."""

from estimators.storage.schema import Part, Retired

PARTS: list[Part | Retired] = [
    Part(
        "decider", "estimators.decisions.pipeline:Decider", "model layer refinement predictor whole"
    ),
    Part(
        "ltof_regressor",
        "estimators.decisions.regressor:LtOFRegressor",
        "problem method feasibility rounding network epochs batch_size learning_rate "
        "validation_fraction warm_start device n_jobs random_state known_ n_features_in_ "
        "parameter_names_ method_ feasibility_ problem_ fit_seconds_ runner_ parameter_runner_ "
        "networks_ history_ feature_names_in_ _labels? _sklearn_output_config?",
    ),
]
