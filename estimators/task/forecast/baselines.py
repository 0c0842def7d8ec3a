"""The plain forecasts that a fit is measured against."""

import numpy as np

from estimators.task.forecast.automatic import fit_linear
from estimators.task.forecast.design import ForecastFit, affine, judged_rows
from estimators.task.forecast.recipes import row_weights, unknown
from estimators.task.task import Task


def baseline_forecasts(task: Task) -> dict[str, ForecastFit]:
    """A ridge regression, and the mean of the training rows."""
    y, weights = unknown(task), row_weights(task)
    mean = np.average(y, 0, weights)
    held_out = np.tile(mean, (len(y), 1))
    for fitted, judged in task.folds:
        held_out[judged] = np.average(y[fitted], 0, weights[fitted])
    model = affine(np.zeros((task.X.shape[1], len(mean))), mean)
    constant = ForecastFit(model, held_out, judged_rows(task.folds), "the mean")
    return {"linear": fit_linear(task), "constant": constant}


def forecast_errors(task: Task, fit: ForecastFit) -> dict[str, float]:
    """The root mean squared error of `fit` and of each baseline, on the rows that it held out."""
    y, weights = unknown(task)[fit.judged], row_weights(task)[fit.judged]
    return {
        name: float(np.average(np.square(y - each.held_out[fit.judged]).mean(1), 0, weights)) ** 0.5
        for name, each in ({"forecaster": fit} | baseline_forecasts(task)).items()
    }
