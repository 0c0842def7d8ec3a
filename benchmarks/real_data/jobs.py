"""The jobs: each one's problem, features, split and peers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from pandas.tseries.holiday import USFederalHolidayCalendar

from benchmarks.real_data import peers
from ltof_gym.problems import Problem, from_cvxpy

INGREDIENT_PRICES = np.array([3.0, 3.0, 4.0, 2.0, 2.0, 3.0, 5.0])


@dataclass
class Job:
    """The first `n_training` rows train. A peer maps ``(X, y)`` to a function that decides rows.

    The figure is the mean cost, or with `relative` the regret in percent. With no `target`, it
    should be at most the best peer's.
    """

    problem: Problem
    X: Any
    y: np.ndarray
    n_training: int
    peers: dict[str, Callable[[Any, np.ndarray], peers.Decide]]
    target: float | None = None
    relative: bool = False


def generator(data: Path) -> Job:
    """Donti, Amos and Kolter's schedule for tomorrow's load, where a shortfall costs 100 times."""
    days = pd.read_csv(data / "pjm_load.csv", parse_dates=["date"])
    load, weather = days.filter(like="load").to_numpy(), _weather_and_calendar(days)
    follows = (days["part"] == days["part"].shift()).to_numpy()[1:]
    X, y = np.hstack([load[:-1], weather])[follows], load[1:][follows]
    power, demand = cp.Variable(24), cp.Parameter(24)
    excess = power - demand
    cost = cp.sum(50 * cp.neg(excess) + 0.5 * cp.pos(excess)) + 0.5 * cp.sum_squares(excess)
    problem = from_cvxpy(cp.Problem(cp.Minimize(cost), [cp.abs(cp.diff(power)) <= 0.4]), [demand])
    rivals = {
        "ridge, residual quantile": partial(peers.ridge_quantile, level=50 / 50.5),
        "ridge, LightGBM quantile": partial(peers.hourly_boosted_quantile, level=50 / 50.5),
    }
    return Job(problem, X, y, int(0.8 * len(X)), dict(rivals), target=3.44)


def battery(data: Path) -> Job:
    """The same authors' arbitrage on tomorrow's prices, in dollars."""
    days = pd.read_csv(data / "pjm_price.csv", parse_dates=["date"]).dropna()
    prices = days.filter(like="price")
    days = days[((prices > 0) & (prices <= 500)).all(axis=1)]
    prices, load = (days.filter(like=name).to_numpy() for name in ("price", "load"))
    X, y = np.hstack([np.log(prices[:-1]), load[1:], _weather_and_calendar(days)]), prices[1:]
    bought, sold, stored = (cp.Variable(24, bounds=[0, most]) for most in (0.5, 0.2, 1.0))
    price = cp.Parameter(24)
    wear = 0.1 * cp.sum_squares(stored - 0.5) + 0.05 * cp.sum_squares(cp.hstack([bought, sold]))
    rules = [stored[0] == 0.5, cp.diff(stored) == 0.9 * bought[:-1] - sold[:-1]]
    problem = from_cvxpy(cp.Problem(cp.Minimize(price @ (bought - sold) + wear), rules), [price])
    rivals = {"ridge on log prices, solver": partial(peers.log_ridge_and_solver, problem=problem)}
    return Job(problem, X, y, int(0.8 * len(X)), dict(rivals), target=0.8, relative=True)


def restaurant(data: Path) -> Job:
    """Seven newsvendors at 90% service, from a table with dates, labels and gaps."""
    days = pd.read_csv(data / "yaz.csv", parse_dates=["date"])
    X, sales = days.iloc[:, :-7].copy(), days.iloc[:, -7:]
    for name, column in sales.items():
        X[f"{name}_lag7"] = column.shift(7)
        X[f"{name}_mean28"] = column.shift(1).rolling(28, min_periods=7).mean()
    rivals = {"LightGBM quantile": partial(peers.boosted_quantile, level=0.9)}
    return Job(newsvendors(7), X, sales.to_numpy(float), int(0.75 * len(X)), dict(rivals), 86.5)


def knapsack(data: Path) -> Job:
    """Mandi et al.'s knapsack of capacity 60 on Irish prices, with features for each item."""
    items = pd.read_csv(data / "irish_knapsack.csv")
    X = items.loc[:, "holiday":"co2"].to_numpy(float).reshape(-1, 48, 8)
    y, weights = items["value"].to_numpy().reshape(-1, 48), items["weight"].to_numpy()[:48]
    return packing(X, y, weights, capacity=60, n_training=552, target=9.6)


def known_budget(data: Path) -> Job:
    """The restaurant with a random stock and a hard budget, both known when ordering."""
    days, rng = pd.read_csv(data / "yaz.csv"), np.random.default_rng(0)
    y = days.iloc[:, -7:].to_numpy(float)
    stocks = rng.uniform(0, 0.6, y.shape) * y.mean(0)
    budgets = rng.uniform(0.6, 1.4, len(y)) * (INGREDIENT_PRICES @ y.mean(0))
    others = days[["is_holiday", "is_closed", "temperature", "rain"]]
    X = np.column_stack([pd.get_dummies(days["weekday"]), others, stocks, budgets]).astype(float)
    order, demand = cp.Variable(7, nonneg=True), cp.Parameter(7)
    stock, budget = cp.Parameter(7), cp.Parameter()
    cost, rules = _mismatch(stock + order, demand), [INGREDIENT_PRICES @ order <= budget]
    problem = from_cvxpy(cp.Problem(cp.Minimize(cost), rules), [demand], known=[stock, budget])
    rival = partial(peers.ridge_within_budget, prices=INGREDIENT_PRICES)
    return Job(problem, X, y, int(0.75 * len(X)), {"ridge, residual scenarios": rival}, 131.5)


def newsvendors(count: int) -> Problem:
    """Independent orders at 90% service."""
    order, demand = cp.Variable(count, nonneg=True), cp.Parameter(count)
    return from_cvxpy(cp.Problem(cp.Minimize(_mismatch(order, demand))), [demand])


def packing(X: np.ndarray, y: np.ndarray, weights: np.ndarray, capacity: int, **job: Any) -> Job:
    """A knapsack whose items have features of their own."""
    taken, value = cp.Variable(len(weights), boolean=True), cp.Parameter(len(weights))
    model = cp.Problem(cp.Maximize(value @ taken), [weights @ taken <= capacity])
    rival = partial(peers.boosted_knapsack, weights=weights, capacity=capacity)
    rivals = {"LightGBM, dynamic program": rival}
    return Job(from_cvxpy(model, [value]), X, y, peers=dict(rivals), relative=True, **job)


def _mismatch(supply: cp.Expression, demand: cp.Expression) -> cp.Expression:
    return cp.sum(9 * cp.pos(demand - supply) + cp.pos(supply - demand))


def _weather_and_calendar(days: pd.DataFrame) -> np.ndarray:
    """For each day but the first: powers of yesterday's and today's temperatures, and its date."""
    temperature, dates = days.filter(like="temp").to_numpy(), days["date"]
    holidays = USFederalHolidayCalendar().holidays(dates.min(), dates.max())
    summer_time = [bool(date.dst()) for date in dates.dt.tz_localize("America/New_York")]
    angle = 2 * np.pi * dates.dt.day_of_year / 365
    calendar = [dates.dt.day_of_week > 4, dates.isin(holidays), summer_time]
    calendar += [np.cos(angle), np.sin(angle)]
    powers = [temperature[:-1] ** k for k in (1, 2)] + [temperature[1:] ** k for k in (1, 2, 3)]
    return np.hstack([*powers, np.column_stack(calendar)[1:]])


JOBS = {job.__name__: job for job in (generator, battery, restaurant, knapsack, known_budget)}
