"""Order ten products within one budget, before their skewed demand is known.

Running out costs more than a leftover does, so the best order is a quantile of demand and not
its mean. A practitioner gets there by solving for scenarios of the forecast's errors. The network
matches those orders with no solver.
"""

import argparse
import time

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.linear_model import RidgeCV

from estimators import LtOFRegressor, TwoStageRegressor
from ltof_gym.metrics import regret
from ltof_gym.problems import CvxpyProblem, from_cvxpy

N_PRODUCTS, N_FEATURES = 10, 6


class Shop:
    """Costs, a budget, and log-normal demand whose level and spread follow the features."""

    def __init__(self, seed: int) -> None:
        rng = self.rng = np.random.default_rng(seed)
        self.price = rng.uniform(1, 4, N_PRODUCTS)
        self.leftover = self.price * rng.uniform(0.1, 0.5, N_PRODUCTS)
        self.shortage = self.price * rng.uniform(1.0, 4.0, N_PRODUCTS)
        self.typical = rng.uniform(20, 80, N_PRODUCTS)
        self.budget = 1.7 * self.price @ self.typical
        self.effects = rng.normal(size=(2, N_FEATURES, N_PRODUCTS)) / np.sqrt(N_FEATURES)

    def problem(self) -> CvxpyProblem:
        order = cp.Variable(N_PRODUCTS, nonneg=True, name="order")
        demand = cp.Parameter(N_PRODUCTS, nonneg=True, name="demand")
        cost = self.leftover @ cp.pos(order - demand) + self.shortage @ cp.pos(demand - order)
        model = cp.Problem(cp.Minimize(cost), [self.price @ order <= self.budget])
        return from_cvxpy(model, parameters=[demand])

    def distribution(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The median of each demand, and the deviation of its logarithm."""
        level, spread = np.tanh(features @ self.effects)
        return self.typical * np.exp(0.5 * level), 0.5 + 0.2 * spread

    def days(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Features, and the demand that followed."""
        features = self.rng.normal(size=(count, N_FEATURES))
        median, deviation = self.distribution(features)
        return features, self.rng.lognormal(np.log(median), deviation)

    def best_orders(self, features: np.ndarray) -> np.ndarray:
        """The orders of least expected cost: quantiles, lowered by the budget's shadow price."""
        median, deviation = self.distribution(features)

        def orders(shadow: np.ndarray) -> np.ndarray:
            share = (self.shortage - shadow * self.price) / (self.shortage + self.leftover)
            return median * np.exp(deviation * ndtri(np.maximum(share, 0)))

        shadow = np.full((len(features), 1), (self.shortage / self.price).max())
        for step in shadow.max() / 2 ** np.arange(1, 50):
            shadow -= step * (orders(shadow - step) @ self.price <= self.budget)[:, None]
        return orders(shadow)


def study(seed: int, n_training: int, n_test: int, epochs: int | None = None) -> pd.DataFrame:
    """Each method's mean daily regret on new days, and its time for one day's orders."""
    shop = Shop(seed)
    problem, history, (features, demand) = shop.problem(), shop.days(n_training), shop.days(n_test)
    models = {
        "LtOF": LtOFRegressor(problem, epochs=epochs, random_state=seed),
        "ridge, 100 scenarios": TwoStageRegressor(problem, RidgeCV(), scenarios=100),
        "ridge, the mean alone": TwoStageRegressor(problem, RidgeCV()),
    }
    rows = {"best possible": {"regret": regret(problem, shop.best_orders(features), demand).mean()}}
    for name, model in models.items():
        step = model.set_params(random_state=seed).fit(*history).compile()
        step(features[0])
        start = time.process_time()
        orders = [step(day) for day in features]
        microseconds = 1e6 * (time.process_time() - start) / n_test
        rows[name] = {
            "regret": regret(problem, orders, demand).mean(),
            "microseconds": microseconds,
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def main(arguments: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="a few seconds, to see that it runs")
    short = parser.parse_args(arguments).short
    table = study(0, 400, 60, epochs=12) if short else study(0, 5_000, 1_000)
    print(table.to_string(float_format="{:.1f}".format, na_rep=""))
    return dict(table["regret"])


if __name__ == "__main__":
    main()
