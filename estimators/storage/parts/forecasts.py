"""The saveable parts of forecasters, and of the baselines that plan on them."""

from estimators.storage.parts.decisions import estimator_part
from estimators.storage.schema import Fields, Part, Retired, changing

FORECAST = "estimators.task.forecast"
ADDED = {"real_values": (), "cv": None, "callbacks": None}


def _two_stage_with_runner(fields: Fields) -> Fields:
    """A released two-stage model called a user's regressor itself."""
    from torch import nn

    from estimators.runtime.runner import Runner
    from estimators.task.forecast.regressor import Regression
    from estimators.task.networks import Clip
    from estimators.task.parameter_model import Estimate

    fields = changing(add=ADDED | {"scenarios": 0})(fields)
    if fields.get("regressor_") is None:
        return fields
    bounds, names = fields["problem_"].parameter_bounds, fields.get("feature_names_in_")
    model = Regression(fields["regressor_"], None if names is None else list(names))
    estimate = Estimate(model, nn.Identity() if bounds is None else Clip(*bounds), 0)
    return fields | {"runner_": Runner(estimate, fields["n_features_in_"])}


def _unbounded(fields: Fields) -> Fields:
    """A spread had no ceiling."""
    from torch import nn

    return fields | {"ceiling": nn.Identity()}


PARTS: list[Part | Retired] = [
    estimator_part(
        "epo_regressor",
        "estimators.decisions.baselines.epo:EPORegressor",
        "loss proxy pretrain network epochs batch_size learning_rate cv validation_fraction "
        "callbacks warm_start device real_values n_jobs proxy_ runner_ networks_ mean_parameters_",
        changing(add=ADDED),
    ),
    estimator_part(
        "two_stage_regressor",
        "estimators.decisions.baselines.two_stage:TwoStageRegressor",
        "regressor scenarios network cv callbacks device real_values n_jobs regressor_ runner_ "
        "scenarios_ planner_ mean_parameters_",
        _two_stage_with_runner,
    ),
    Part("clip", "estimators.task.networks:Clip", "lower upper"),
    Part(
        "scaled_network", "estimators.task.networks:ScaledNetwork", "inputs network outputs limits"
    ),
    Part("tails", "estimators.task.networks:Tails", "columns standardize"),
    Part("whiten", "estimators.task.networks:Whiten", "rotation standardize"),
    Part("estimate", "estimators.task.parameter_model:Estimate", "model limits n_known"),
    Part("blend", f"{FORECAST}.blend:Blend", "features terms outputs"),
    Part("boosted_trees", f"{FORECAST}.trees:Trees", "columns thresholds leaves"),
    Part("item_features", f"{FORECAST}.items:ItemFeatures", "own shared traits usual"),
    Part("contrasts", f"{FORECAST}.items:Contrasts", "n_items kept centred stepped"),
    Part("compress", f"{FORECAST}.features:Compress", "skewed others transform"),
    Part("power_transform", f"{FORECAST}.transforms:PowerTransform", "power offset largest"),
    Part("retransformed", f"{FORECAST}.automatic:Retransformed", "model transform bias"),
    Part(
        "regression", f"{FORECAST}.regressor:Regression", "regressor n_items n_known names linear"
    ),
    Part(
        "spread",
        f"{FORECAST}.distribution:Spread",
        "size level novelty root ceiling",
        (_unbounded,),
    ),
    Part("novelty", f"{FORECAST}.novelty:Novelty", "features whiten power"),
    Part(
        "scenarios", f"{FORECAST}.distribution:ErrorScenarios", "estimate spread shocks lower upper"
    ),
    Part(
        "scenario_planner",
        "estimators.decisions.baselines.planner:ScenarioPlanner",
        "problem scenarios prices",
    ),
    Part("laplace_forecast", f"{FORECAST}.laplace:LaplaceForecast", "mean log_deviation"),
    Part("forecast_summary", "estimators.methods.stochastic:Summary", "estimate spread"),
    Part("hedged", "estimators.methods.stochastic:Hedged", "forecast head correction"),
]
