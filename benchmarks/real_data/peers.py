"""What a data scientist would write for each job: ridge or LightGBM, then the exact decision."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ltof_gym.problems import Problem

type Decide = Callable[[Any], np.ndarray]


def _ridge() -> Pipeline:
    return make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 7)))


def _trees(count: int, rate: float, **settings: Any) -> LGBMRegressor:
    return LGBMRegressor(n_estimators=count, learning_rate=rate, n_jobs=1, verbose=-1, **settings)


def ridge_quantile(X: np.ndarray, y: np.ndarray, level: float) -> Decide:
    """The forecast plus a quantile of its out-of-fold errors."""
    margin = np.quantile(y - cross_val_predict(_ridge(), X, y), level, 0)
    ridge = _ridge().fit(X, y)
    return lambda rows: ridge.predict(rows) + margin


def table_ridge_quantile(X: pd.DataFrame, y: np.ndarray, level: float) -> Decide:
    """The same for a table with a date, a weekday and a month."""
    labels = OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["weekday", "month"]
    encoder = make_column_transformer(labels, ("drop", ["date"]), remainder=SimpleImputer()).fit(X)
    decide = ridge_quantile(encoder.transform(X), y, level)
    return lambda rows: decide(encoder.transform(rows)).clip(0)


def hourly_boosted_quantile(X: np.ndarray, y: np.ndarray, level: float) -> Decide:
    """The same, with the quantile learned from features picked for each hour of the day."""

    def by_hour(rows: np.ndarray, forecast: np.ndarray) -> np.ndarray:
        load, before, today = rows[:, :24], rows[:, 24:48], rows[:, 72:96]
        hours = np.arange(24)
        own = np.broadcast_arrays(
            hours, forecast, load, before, today, today[:, (hours - 3).clip(0)]
        )
        daily = [
            load[:, -1],
            load.mean(1),
            before.mean(1),
            today.mean(1),
            today.max(1),
            rows[:, -5:],
        ]
        return np.hstack([np.stack(own, 2).reshape(-1, 6), np.column_stack(daily).repeat(24, 0)])

    held_out, ridge = cross_val_predict(_ridge(), X, y), _ridge().fit(X, y)
    trees = _trees(
        200, 0.05, objective="quantile", alpha=level, num_leaves=8, min_child_samples=300
    )
    booster = trees.fit(by_hour(X, held_out), (y - held_out).ravel()).booster_

    def decide(rows: np.ndarray) -> np.ndarray:
        forecast = ridge.predict(rows)
        return forecast + np.reshape(
            booster.predict(by_hour(rows, forecast), num_threads=1), (-1, 24)
        )

    return decide


def log_ridge_and_solver(X: np.ndarray, y: np.ndarray, problem: Problem) -> Decide:
    """The solver is built once, and starts from its last row."""
    ridge, solver = _ridge().fit(X, np.log(y)), problem.make_solver()
    return lambda rows: np.array([solver(prices)[0] for prices in np.exp(ridge.predict(rows))])


def boosted_quantile(X: pd.DataFrame, y: np.ndarray, level: float) -> Decide:
    """One quantile regression for each item, on the table as it is."""
    kinds = {name: pd.CategoricalDtype(sorted(set(X[name]))) for name in ("weekday", "month")}

    def table(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.drop(columns="date").astype(kinds)

    settings = {"objective": "quantile", "alpha": level, "num_leaves": 6}
    models = [_trees(150, 0.04, **settings).fit(table(X), column) for column in y.T]

    def decide(rows: pd.DataFrame) -> np.ndarray:
        features = table(rows)
        return np.column_stack([model.predict(features) for model in models]).clip(0)

    return decide


def boosted_knapsack(X: np.ndarray, y: np.ndarray, weights: np.ndarray, capacity: int) -> Decide:
    """One model of every item's value for its weight."""
    traits = np.column_stack([np.arange(len(weights)), weights])

    def by_item(rows: np.ndarray) -> np.ndarray:
        return np.hstack([rows.reshape(-1, rows.shape[2]), np.tile(traits, (len(rows), 1))])

    booster = (
        _trees(150, 0.04, min_child_samples=100).fit(by_item(X), (y / weights).ravel()).booster_
    )

    def pack(values: np.ndarray) -> np.ndarray:
        best, packed = np.zeros(capacity + 1), np.zeros((capacity + 1, len(weights)))
        for item, (value, weight) in enumerate(zip(values, weights, strict=True)):
            gains = np.flatnonzero(best[:-weight] + value > best[weight:])
            best[gains + weight], packed[gains + weight] = best[gains] + value, packed[gains]
            packed[gains + weight, item] = 1
        return packed[-1]

    def decide(rows: np.ndarray) -> np.ndarray:
        values = np.reshape(booster.predict(by_item(rows), num_threads=1), (len(rows), -1))
        return np.array([pack(row) for row in values * weights])

    return decide


def ridge_within_budget(X: np.ndarray, y: np.ndarray, prices: np.ndarray) -> Decide:
    """The exact plan for ridge's residual scenarios, where a shortage costs 9 and a leftover 1.

    An item's cost is linear between scenarios, so the budget goes to the pieces that save most.
    """
    count, width = len(prices), X.shape[1] - len(prices) - 1
    ridge = RidgeCV().fit(X[:, :width], y)
    errors = np.sort(y - ridge.predict(X[:, :width]), 0)
    savings = ((9 - 10 * np.arange(len(y)) / len(y))[:, None] / prices).ravel()
    ranked = np.argsort(-savings)[: np.count_nonzero(savings > 0)]
    items = ranked % count

    def plan(shortfall: np.ndarray, budget: float) -> np.ndarray:
        pieces = np.diff((shortfall + errors).clip(0), axis=0, prepend=0).ravel()[ranked]
        spent = np.diff(np.minimum(np.cumsum(pieces * prices[items]), budget), prepend=0)
        return np.bincount(items, spent, count) / prices

    def decide(rows: np.ndarray) -> np.ndarray:
        shortfalls = ridge.predict(rows[:, :width]) - rows[:, width:-1]
        return np.array(list(map(plan, shortfalls, rows[:, -1], strict=True)))

    return decide
