"""The saveable parts of forecasters, and of the baselines that plan on them."""

from estimators.storage.schema import Part, Retired

PARTS: list[Part | Retired] = [
    Part(
        "epo_regressor",
        "estimators.decisions.baselines.epo:EPORegressor",
        "problem loss proxy pretrain network epochs batch_size learning_rate "
        "validation_fraction warm_start device n_jobs random_state known_ n_features_in_ "
        "parameter_names_ proxy_ problem_ fit_seconds_ runner_ networks_ history_ "
        "mean_parameters_ feature_names_in_ _labels? _sklearn_output_config?",
    ),
    Part(
        "two_stage_regressor",
        "estimators.decisions.baselines.two_stage:TwoStageRegressor",
        "problem regressor network device n_jobs random_state known_ n_features_in_ "
        "parameter_names_ regressor_ runner_ problem_ fit_seconds_ history_ mean_parameters_ "
        "feature_names_in_ _labels? _sklearn_output_config?",
    ),
    Part("clip", "estimators.task.networks:Clip", "lower upper"),
    Part(
        "scaled_network", "estimators.task.networks:ScaledNetwork", "inputs network outputs limits"
    ),
    Part("tails", "estimators.task.networks:Tails", "columns standardize"),
    Part("whiten", "estimators.task.networks:Whiten", "rotation standardize"),
    Part("laplace_forecast", "estimators.methods.stochastic:Forecast", "mean log_deviation"),
    Part("hedged", "estimators.methods.stochastic:Hedged", "forecast head correction"),
]
