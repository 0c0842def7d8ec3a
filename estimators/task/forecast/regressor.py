"""A user's scikit-learn regressor as the forecaster."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge, RidgeCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor, nn

from estimators.task.forecast.design import ForecastFit, affine, judged_rows, with_unjudged
from estimators.task.forecast.recipes import unknown
from estimators.task.task import Task
from estimators.training.networks import Standardize

LINEAR = (LinearRegression, Ridge, RidgeCV, Lasso, ElasticNet)


class Regression(nn.Module):
    """A fitted regressor as a module. It can be traced only if it is linear.

    With `n_items`, each item is a row for the regressor. With `names`, it gets a table.
    """

    def __init__(
        self, regressor: Any, names: list[str] | None, n_items: int = 0, n_known: int = 0
    ) -> None:
        super().__init__()
        self.regressor, self.names, self.n_items, self.n_known = regressor, names, n_items, n_known
        self.linear: nn.Module | None = None

    @classmethod
    def fitted(cls, task: Task, rows: np.ndarray) -> Regression:
        """A clone of the task's forecaster, or one for each target, fitted to those rows."""
        y, regressor, options = unknown(task)[rows], _seeded(task.forecaster, task.rng), {}
        n_items = y.shape[1] if task.n_item_features else 0
        targets = y.ravel() if n_items or y.shape[1] == 1 else y
        if task.sample_weight is not None:
            options[_weight_argument(regressor)] = task.sample_weight[rows].repeat(n_items or 1)
        if targets.ndim == 2 and not get_tags(regressor).target_tags.multi_output:
            regressor = MultiOutputRegressor(regressor)
        model = cls(regressor, task.feature_names, n_items, task.n_known)
        table = model._table(task.X[rows])
        regressor.fit(table, targets, **options)
        model.linear = _as_layers(regressor, table.shape[1])
        return model

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """The unknown parameters for rows of `X`."""
        return np.array(self.regressor.predict(self._table(rows)), float).reshape(len(rows), -1)

    def forward(self, rows: Tensor) -> Tensor:
        if self.linear is None:
            return torch.from_numpy(self.predict(rows.cpu().numpy())).to(rows)
        return self.linear(self._by_item(rows)).reshape(len(rows), -1)

    def _table(self, rows: np.ndarray) -> Any:
        if self.n_items:
            return self._by_item(torch.tensor(rows)).numpy()
        return rows if self.names is None else pd.DataFrame(rows, columns=self.names)

    def _by_item(self, rows: Tensor) -> Tensor:
        if not self.n_items:
            return rows
        width, shape = rows.shape[1] - self.n_known, (len(rows), self.n_items, -1)
        parts = [rows[:, :width].reshape(shape), rows[:, None, width:].expand(shape)]
        return torch.cat(parts, 2).flatten(0, 1)


def _as_layers(step: Any, width: int) -> nn.Module | None:
    """The same function in torch, for scikit-learn's linear regressors and their usual scaling."""
    if type(step) is Pipeline:
        layers = [_as_layers(inner, width) for _, inner in step.steps]
        return None if None in layers else nn.Sequential(*filter(None, layers))
    if type(step) is StandardScaler:
        scale = step.scale_ if step.with_std else np.ones(width)
        return Standardize(step.mean_ if step.with_mean else np.zeros(width), scale)
    if type(step) in LINEAR:
        return affine(np.atleast_2d(step.coef_).T, step.intercept_)
    return None


def fit_regressor(task: Task) -> ForecastFit:
    """Fit the regressor to each fold, for its errors, and then to all rows."""
    y, judged = unknown(task), judged_rows(task.folds)
    model, held_out = Regression.fitted(task, np.arange(len(y))), np.empty_like(y)
    for fitted, rows in task.folds:
        held_out[rows] = Regression.fitted(task, fitted).predict(task.X[rows])
    if len(judged) < len(y):
        held_out = with_unjudged(y, model.predict(task.X), judged, held_out[judged])
    if not np.isfinite(held_out).all():
        raise ValueError(f"The forecaster {task.forecaster!r} predicts NaN or infinity.")
    return ForecastFit(model, held_out, judged, type(task.forecaster).__name__)


def _seeded(recipe: Any, rng: np.random.Generator) -> Any:
    regressor = clone(recipe)
    for name, value in regressor.get_params().items():
        if name.rpartition("__")[2] == "random_state" and value is None:
            regressor.set_params(**{name: int(rng.integers(2**31 - 1))})
    return regressor


def _weight_argument(regressor: Any) -> str:
    if isinstance(regressor, Pipeline):
        name, last = regressor.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    if not has_fit_parameter(regressor, "sample_weight"):
        raise ValueError(f"sample_weight was given, but {regressor!r} takes none in fit.")
    return "sample_weight"
