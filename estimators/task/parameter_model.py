"""A task's forecast of its unknown parameters, fitted once and shared by all that need it."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.task.forecast.automatic import fit_automatic, fit_linear
from estimators.task.forecast.design import ForecastFit
from estimators.task.forecast.distribution import (
    Distribution,
    ErrorScenarios,
    even_distribution,
    fit_distribution,
)
from estimators.task.forecast.network import fit_network, limits
from estimators.task.forecast.neural import STAGE
from estimators.task.forecast.regressor import fit_regressor
from estimators.task.task import Task, once_per_task
from ltof_gym.problems import ACOPF

FORECASTERS = {"auto": fit_automatic, "linear": fit_linear, "network": fit_network}
SCENARIOS = 100


class Estimate(nn.Module):
    """Whole rows of parameters from `X`: the forecast within its bounds, then the known ones."""

    def __init__(self, model: nn.Module, limits: nn.Module, n_known: int) -> None:
        super().__init__()
        self.model, self.limits, self.n_known = model, limits, n_known

    def forward(self, rows: Tensor) -> Tensor:
        return torch.cat(
            [self.limits(self.model(rows)), rows[:, rows.shape[1] - self.n_known :]], 1
        )


@once_per_task
def fit_forecast(task: Task) -> ForecastFit:
    """The fit of the task's `forecaster`."""
    choice = task.forecaster
    if hasattr(choice, "fit") and hasattr(choice, "predict") and not isinstance(choice, type):
        fit = fit_regressor(task)
    elif not isinstance(choice, str) or choice not in FORECASTERS:
        raise ValueError(
            f"forecaster must be one of {list(FORECASTERS)} or a scikit-learn regressor, not "
            f"{choice!r}."
        )
    elif choice == "auto" and (task.network_recipe is not None or STAGE in task.networks):
        fit = fit_network(task)
    else:
        fit = FORECASTERS[choice](task)
    task.report(forecaster=fit.description)
    return fit._replace(held_out=limits(task)(torch.tensor(fit.held_out)).numpy())


@once_per_task
def fit_parameter_model(task: Task) -> Estimate:
    """The module from `X` to the conditional mean of `y`."""
    return Estimate(fit_forecast(task).model, limits(task), task.n_known)


@once_per_task
def distribution(task: Task) -> Distribution:
    """The predictive distribution of the unknown parameters around that mean."""
    return fit_distribution(task, fit_parameter_model(task), fit_forecast(task).held_out)


def estimates(task: Task, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """The parameters that `predict` would decide for, had those rows been left out of training."""
    if task.known:
        return task.y[rows]
    means = fit_forecast(task).held_out[rows]
    return np.hstack([means, task.y[rows, means.shape[1] :]])


def kept_scenarios(task: Task) -> ErrorScenarios | None:
    """What a fitted estimator keeps so that `compare` can plan on its forecast, if that matters.

    AC-OPF with a power flow for each scenario takes minutes a row, so its baseline uses margins.
    """
    if task.known or task.problem.mean_suffices or isinstance(task.problem, ACOPF):
        return None
    if "spread" in task.findings:
        return distribution(task).scenarios.thinned(SCENARIOS)
    errors = even_distribution(task, fit_parameter_model(task), fit_forecast(task).held_out)
    return errors.scenarios.thinned(SCENARIOS)
