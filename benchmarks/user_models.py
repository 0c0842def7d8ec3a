"""Models of many kinds, written as users of cvxpy would, with features and parameters."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from ltof_gym.problems import CvxpyProblem, from_cvxpy

#: A cvxpy problem, and for each of its parameters that varies, the typical value.
Written = tuple[Any, dict[Any, Any]]
Generator = np.random.Generator
MODELS: dict[str, Callable[[Generator], Written]] = {}
#: Variables with these names are chosen once the parameters are known.
RECOURSE = ("sold", "stock", "late")


def model(write: Callable[[Generator], Written]) -> Callable[[Generator], Written]:
    MODELS[write.__name__] = write
    return write


def make(name: str, n_samples: int, seed: int = 0) -> tuple[CvxpyProblem, np.ndarray, np.ndarray]:
    """The translated model, with parameters that six features explain in part."""
    rng = np.random.default_rng(seed)
    written, typical = MODELS[name](rng)
    mean = np.concatenate([np.broadcast_to(v, p.shape).ravel() for p, v in typical.items()])
    mixing = rng.normal(size=(6, 12)) / 2, rng.normal(size=(12, len(mean))) / 4
    X = rng.normal(size=(n_samples, 6))
    shocks = 0.3 * np.tanh(X @ mixing[0]) @ mixing[1] + 0.1 * rng.normal(size=(len(X), len(mean)))
    later = [v for v in written.variables() if v.name() in RECOURSE]
    return from_cvxpy(written, list(typical), recourse=later), X, mean * np.exp(shocks)


@model
def transport(rng: Generator) -> Written:
    ship, cost = cp.Variable((5, 8), nonneg=True), cp.Parameter((5, 8))
    rules = [ship.sum(axis=1) <= 60, ship.sum(axis=0) == rng.uniform(20, 40, 8)]
    total = cp.sum(cp.multiply(cost, ship))
    return cp.Problem(cp.Minimize(total), rules), {cost: rng.uniform(4, 8, (5, 8))}


@model
def transport_to_demand(rng: Generator) -> Written:
    ship, demand = cp.Variable((4, 6), nonneg=True), cp.Parameter(6, nonneg=True)
    rules = [ship.sum(axis=1) <= 90_000, ship.sum(axis=0) >= demand]
    total = cp.sum(cp.multiply(rng.uniform(0.02, 0.08, (4, 6)), ship))
    return cp.Problem(cp.Minimize(total), rules), {demand: rng.uniform(2e4, 4e4, 6)}


@model
def assignment(rng: Generator) -> Written:
    match, cents = cp.Variable((8, 8), boolean=True), cp.Parameter((8, 8))
    rules = [match.sum(axis=0) == 1, match.sum(axis=1) == 1]
    total = cp.trace(cents.T @ match)
    return cp.Problem(cp.Maximize(total), rules), {cents: rng.uniform(1e6, 2e6, (8, 8))}


@model
def facility_location(rng: Generator) -> Written:
    built, serve = cp.Variable(6, boolean=True), cp.Variable((6, 10), nonneg=True)
    demand = cp.Parameter(10, nonneg=True)
    rules = [serve.sum(axis=0) >= demand, serve.sum(axis=1) <= 90 * built]
    total = rng.uniform(80, 160, 6) @ built + cp.sum(cp.multiply(rng.uniform(1, 6, (6, 10)), serve))
    return cp.Problem(cp.Minimize(total), rules), {demand: rng.uniform(10, 30, 10)}


@model
def sales_as_variables(rng: Generator) -> Written:
    order, sold = cp.Variable(8, nonneg=True), cp.Variable(8, nonneg=True, name="sold")
    demand, cost = cp.Parameter(8, nonneg=True), rng.uniform(1, 3, 8)
    profit = (cost * rng.uniform(1.2, 5, 8)) @ sold - cost @ order
    rules = [sold <= order, sold <= demand, cost @ order <= 850]
    return cp.Problem(cp.Maximize(profit), rules), {demand: rng.uniform(30, 70, 8)}


@model
def lot_sizing(rng: Generator) -> Written:
    made, stock, late = (cp.Variable(8, nonneg=True, name=n) for n in ("made", "stock", "late"))
    setup, demand = cp.Variable(8, boolean=True), cp.Parameter(8)
    rules = [made <= 150 * setup, stock[0] - late[0] == made[0] - demand[0]]
    for t in range(1, 8):
        rules.append(stock[t] - late[t] == stock[t - 1] - late[t - 1] + made[t] - demand[t])
    total = cp.sum(2 * made + 60 * setup + 0.5 * stock + 6 * late)
    return cp.Problem(cp.Minimize(total), rules), {demand: rng.uniform(20, 60, 8)}


@model
def production_with_stock(rng: Generator) -> Written:
    made, stock = cp.Variable(10, bounds=[0, 90]), cp.Variable(11, nonneg=True, name="stock")
    demand = cp.Parameter(10)
    rules = [stock[0] == 20, stock[1:] == stock[:-1] + made - demand]
    total = 0.02 * cp.sum_squares(made) + 0.3 * cp.sum(stock)
    return cp.Problem(cp.Minimize(total), rules), {demand: rng.uniform(20, 60, 10)}


@model
def staffing(rng: Generator) -> Written:
    hired, need = cp.Variable(7, integer=True), cp.Parameter(7)
    shifts = sum(np.roll(np.eye(7), day, axis=0) for day in range(5))
    total = 500 * cp.sum(hired) + 400 * cp.sum(cp.pos(need - shifts @ hired))
    return cp.Problem(cp.Minimize(total), [hired >= 0]), {need: rng.uniform(15, 30, 7)}


@model
def unit_commitment(rng: Generator) -> Written:
    on, power = cp.Variable((3, 12), boolean=True), cp.Variable((3, 12))
    price, size = cp.Parameter(12), np.array([[100.0], [60.0], [40.0]])
    rules = [power <= cp.multiply(size, on), power >= cp.multiply(0.4 * size, on)]
    rules += [cp.abs(cp.diff(power, axis=1)) <= 0.5 * size, power.sum(axis=0) <= 170]
    costs = np.array([30, 34, 38]) @ power.sum(axis=1) + 150 * cp.sum(on)
    costs += 400 * cp.sum(cp.pos(cp.diff(on, axis=1)))
    profit = price @ power.sum(axis=0) - costs
    return cp.Problem(cp.Maximize(profit), rules), {price: rng.uniform(30, 50, 12)}


@model
def few_assets(rng: Generator) -> Written:
    weight, held, gain = (
        cp.Variable(12, nonneg=True),
        cp.Variable(12, boolean=True),
        cp.Parameter(12),
    )
    factors = rng.normal(size=(3, 12)) / 10
    risk = cp.quad_form(weight, factors.T @ factors + 0.02 * np.eye(12))
    rules = [cp.sum(weight) == 1, weight <= held, cp.sum(held) <= 3]
    return cp.Problem(cp.Maximize(gain @ weight - 2 * risk), rules), {gain: 0.1}


@model
def tail_risk(rng: Generator) -> Written:
    weight, gain = cp.Variable(10, nonneg=True), cp.Parameter(10)
    risk = cp.cvar(rng.normal(size=(60, 10)) / 20 @ weight, 0.9)
    return cp.Problem(cp.Maximize(gain @ weight - risk), [cp.sum(weight) == 1]), {gain: 0.1}


@model
def risk_limit(rng: Generator) -> Written:
    weight, gain = cp.Variable(10), cp.Parameter(10)
    rules = [cp.sum(weight) == 1, cp.norm(rng.normal(size=(10, 10)) / 10 @ weight) <= 0.15]
    rules.append(cp.norm1(weight) <= 1.6)
    return cp.Problem(cp.Maximize(gain @ weight), rules), {gain: 0.1}


@model
def entropy(rng: Generator) -> Written:
    share, utility = cp.Variable(10), cp.Parameter(10)
    value = utility @ share + 0.3 * cp.sum(cp.entr(share))
    rules = [cp.sum(share) == 1, rng.uniform(size=(2, 10)) @ share <= 0.5]
    return cp.Problem(cp.Maximize(value), rules), {utility: 2.0}


@model
def fair_rates(rng: Generator) -> Written:
    rate, weight = cp.Variable(10), cp.Parameter(10, nonneg=True)
    links = (rng.uniform(size=(5, 10)) < 0.4) | np.tile(np.eye(5, dtype=bool), 2)
    rules = [links.astype(float) @ rate <= rng.uniform(50, 100, 5)]
    return cp.Problem(cp.Maximize(weight @ cp.log(rate)), rules), {weight: 1.0}


@model
def tracking(rng: Generator) -> Written:
    level, target = cp.Variable(16), cp.Parameter(16)
    miss = cp.sum(cp.huber(level - target, 5)) + 2 * cp.norm(cp.diff(level), 2)
    return cp.Problem(cp.Minimize(miss), [cp.sum(level) <= 750]), {target: 50.0}


@model
def blending(rng: Generator) -> Written:
    amount, content = cp.Variable(8, nonneg=True), cp.Parameter((3, 8), nonneg=True)
    rules = [content @ amount >= 10, amount <= 8]
    total = rng.uniform(1, 2, 8) @ amount
    return cp.Problem(cp.Minimize(total), rules), {content: rng.uniform(0.3, 1.5, (3, 8))}


@model
def uncertain_weights(rng: Generator) -> Written:
    take, weight = cp.Variable(12, boolean=True), cp.Parameter(12, nonneg=True)
    value = rng.uniform(5, 10, 12) @ take
    return cp.Problem(cp.Maximize(value), [weight @ take <= 25]), {weight: rng.uniform(3, 8, 12)}
