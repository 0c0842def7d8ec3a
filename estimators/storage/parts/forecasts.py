"""The saveable parts of forecasters, and of the baselines that plan on them."""

from estimators.storage.parts.decisions import estimator_part
from estimators.storage.schema import Part, Retired, changing

PARTS: list[Part | Retired] = [
    estimator_part(
        "epo_regressor",
        "estimators.decisions.baselines.epo:EPORegressor",
        "loss proxy pretrain network epochs batch_size learning_rate validation_fraction "
        "warm_start device real_values n_jobs proxy_ runner_ networks_ mean_parameters_",
        changing(add={"real_values": ()}),
    ),
    estimator_part(
        "two_stage_regressor",
        "estimators.decisions.baselines.two_stage:TwoStageRegressor",
        "regressor network device real_values n_jobs regressor_ runner_ mean_parameters_",
        changing(add={"real_values": ()}),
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
