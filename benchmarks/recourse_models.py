"""Two-stage models whose recourse needs an optimization of its own, as users write them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from ltof_gym.problems import from_cvxpy


class TwoStageModel(NamedTuple):
    """A cvxpy problem, its first-stage variables, and the typical value of each parameter."""

    written: Any
    first: list[Any]
    typical: dict[Any, Any]

    def translated(self, **options: Any) -> Any:
        """The problem, with every other variable as recourse and the first stage in front."""
        later = [v for v in self.written.variables() if all(v is not w for w in self.first)]
        variables = [*self.first, *later]
        return from_cvxpy(self.written, list(self.typical), variables, recourse=later, **options)

    def outcomes(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Three features, and parameters of which they explain about half the variance."""
        mean = np.hstack([np.broadcast_to(v, p.shape).ravel() for p, v in self.typical.items()])
        mixing, X = rng.normal(size=(3, len(mean))) / np.sqrt(3), rng.normal(size=(count, 3))
        return X, mean * np.exp(0.2 * (X @ mixing + rng.normal(size=(count, len(mean)))))


def farmer() -> TwoStageModel:
    """Birge and Louveaux's farmer plants first, and trades once the yields are known."""
    acres, yields = cp.Variable(3, nonneg=True, name="acres"), cp.Parameter(3, name="yield")
    buy, sell = cp.Variable(2, nonneg=True, name="buy"), cp.Variable(4, nonneg=True, name="sell")
    harvest = cp.multiply(yields, acres)
    trade = np.array([170, 150, 36, 10]) @ sell - np.array([238, 210]) @ buy
    rules = [cp.sum(acres) <= 500, harvest[:2] + buy - sell[:2] >= [200, 240]]
    rules += [sell[2] + sell[3] <= harvest[2], sell[2] <= 6000]
    profit = cp.Maximize(trade - np.array([150, 230, 260]) @ acres)
    return TwoStageModel(cp.Problem(profit, rules), [acres], {yields: [2.5, 3, 20]})


def _shipping(stock: Any, demand: Any, fixed_cost: Any, first: Any) -> TwoStageModel:
    distances = np.random.default_rng(0).uniform(1, 8, (stock.size, demand.size))
    ship = cp.Variable(distances.shape, nonneg=True, name="ship")
    unmet = demand - ship.sum(axis=0)
    cost = fixed_cost + cp.sum(cp.multiply(distances, ship)) + 25 * cp.sum(cp.pos(unmet))
    rules = [ship.sum(axis=1) <= stock]
    return TwoStageModel(cp.Problem(cp.Minimize(cost), rules), [first], {demand: 20.0})


def depots() -> TwoStageModel:
    """Stock five depots, and ship to eight towns once their demand is known."""
    stock = cp.Variable(5, nonneg=True, name="stock")
    return _shipping(stock, cp.Parameter(8, name="demand"), 5 * cp.sum(stock), stock)


def facilities() -> TwoStageModel:
    """Open some of ten sites, and ship to twelve towns once their demand is known."""
    opened = cp.Variable(10, boolean=True, name="open")
    rent = np.linspace(150, 280, 10) @ opened
    capacity = cp.multiply(np.linspace(35, 80, 10), opened)
    return _shipping(capacity, cp.Parameter(12, name="demand"), rent, opened)


def assembly() -> TwoStageModel:
    """Buy parts, and assemble once demand, prices and the scrap rate are known."""
    parts, built = cp.Variable(4, nonneg=True, name="parts"), cp.Variable(3, nonneg=True)
    demand, price, use = cp.Parameter(3), cp.Parameter(3), cp.Parameter(nonneg=True)
    recipe = np.array([[1, 0, 1], [1, 1, 0], [0, 2, 1], [1, 1, 1]])
    profit = cp.Maximize(price @ built - np.array([2, 3, 1, 2]) @ parts)
    rules = [use * (recipe @ built) <= parts, built <= demand]
    return TwoStageModel(cp.Problem(profit, rules), [parts], {demand: 50.0, price: 15.0, use: 1.0})


def reserves() -> TwoStageModel:
    """Buy capacity, and dispatch it at a quadratic cost. Load must be met, so it can fall short."""
    capacity, power = cp.Variable(3, nonneg=True, name="capacity"), cp.Variable((3, 4), nonneg=True)
    load = cp.Parameter(4, name="load")
    fuel = cp.sum(np.array([1, 2, 4]) @ power) + 0.02 * cp.sum_squares(power)
    cost = cp.Minimize(np.array([12, 8, 4]) @ capacity + fuel)
    rules = [power <= capacity[:, None], power.sum(axis=0) == load]
    return TwoStageModel(cp.Problem(cost, rules), [capacity], {load: [40, 60, 90, 70]})


MODELS: dict[str, Callable[[], TwoStageModel]] = {
    write.__name__: write for write in (farmer, depots, facilities, assembly, reserves)
}
