"""Mixed-integer planning models with known parameters, and rows of parameters for each.

The first two read public data. The others are generated, in the shapes that textbooks give them.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd


class Job(NamedTuple):
    """A cvxpy model, the parameters that vary, and rows of them to fit on and to test on."""

    model: Any
    parameters: list[Any]
    training: np.ndarray
    test: np.ndarray


def commitment(data: Path, count: int) -> Job:
    """A day's schedule of RTS-GMLC's thermal units, for PJM's load shapes."""
    units = pd.read_csv(data / "rts_units.csv").sample(count, random_state=0)
    least, most, ramp = (units[name].to_numpy(float)[:, None] for name in ("pmin", "pmax", "ramp"))
    marginal = (units.cost_max - units.cost_min) / (units.pmax - units.pmin)
    running = units.cost_min - marginal * units.pmin
    loads = pd.read_csv(data / "pjm_load.csv").filter(like="load").to_numpy()
    loads = 0.92 * most.sum() * loads / loads.max()

    on, load = cp.Variable((count, 24), boolean=True), cp.Parameter(24)
    start, power = (cp.Variable((count, 24), nonneg=True) for _ in range(2))
    rules = [
        power.sum(axis=0) == load,
        most.ravel() @ on >= 1.03 * load,
        power <= cp.multiply(most, on),
        power >= cp.multiply(least, on),
        start[:, 1:] >= cp.diff(on, axis=1),
        cp.diff(power, axis=1) <= np.maximum(ramp, least),
        cp.diff(power, axis=1) >= -np.maximum(ramp, least),
    ]
    for unit, (up, down) in enumerate(zip(units.up, units.down, strict=True)):
        recent, long_ago = (np.tri(24) - np.tri(24, k=-hours) for hours in (up, down))
        rules.append(recent @ start[unit] <= on[unit])
        if down < 24:
            rules.append(long_ago[down:] @ start[unit] <= 1 - on[unit, :-down])
    cost = marginal.to_numpy() @ power + running.to_numpy() @ on + units.start.to_numpy() @ start
    return Job(cp.Problem(cp.Minimize(cost.sum()), rules), [load], loads[:2553], loads[2553::64])


def lot_sizing(data: Path, days: int) -> Job:
    """When to prepare each of a restaurant's seven ingredients, in one kitchen."""
    sales = pd.read_csv(data / "yaz.csv").iloc[:, -7:].to_numpy(float)
    usual = sales.mean(0)[:, None]
    windows = np.lib.stride_tricks.sliding_window_view(sales, days, 0).reshape(-1, 7 * days)
    made, stock = (cp.Variable((7, days), nonneg=True) for _ in range(2))
    setup, demand = cp.Variable((7, days), boolean=True), cp.Parameter((7, days))
    rules = [
        stock @ np.eye(days, k=1) + made - stock == demand,
        made <= cp.multiply(6 * usual, setup),
        made.sum(axis=0) <= 2.6 * usual.sum(),
    ]
    cost = cp.sum(stock + cp.multiply(3 * usual, setup))
    return Job(
        cp.Problem(cp.Minimize(cost), rules), [demand], windows[: 570 - days], windows[570::24]
    )


def _generated(model: Any, typical: dict[Any, Any], rng: np.random.Generator, noise: float) -> Job:
    """Rows around the typical values, with one shock for each row and one for each entry."""
    mean = np.concatenate([np.broadcast_to(v, p.shape).ravel() for p, v in typical.items()])
    shocks = rng.uniform(-1, 1, (512, 1)) + rng.uniform(-1, 1, (512, len(mean)))
    rows = mean * (1 + noise * shocks)
    return Job(model, list(typical), rows[:500], rows[500:])


def home(rng: np.random.Generator, steps: int = 48) -> Job:
    """A day of solar panels, a battery and a water heater that needs four hours."""
    hours = np.linspace(0, 24, steps, endpoint=False)
    sun, use, price = (cp.Parameter(steps) for _ in range(3))
    bought, sold, charge, drain = (cp.Variable(steps, nonneg=True) for _ in range(4))
    heating, buying, charging = (cp.Variable(steps, boolean=True) for _ in range(3))
    level = 3 + 24 / steps * cp.cumsum(0.94 * charge - drain / 0.94)
    rules = [sun + bought + drain == use + 2.8 * heating + sold + charge]
    rules += [bought <= 10 * buying, sold <= 10 * (1 - buying), cp.sum(heating) == steps // 6]
    rules += [charge <= 1.2 * charging, drain <= 1.2 * (1 - charging)]
    rules += [level >= 1, level <= 5, level[-1] == 3]
    typical = {
        sun: 2.5 * np.cos((hours - 13) / 4.2).clip(0),
        use: rng.uniform(0.4, 1.1, steps),
        price: np.where((hours > 7) & (hours < 22), 0.3, 0.2),
    }
    bill = 24 / steps * (price @ bought - 0.08 * cp.sum(sold))
    return _generated(cp.Problem(cp.Minimize(bill), rules), typical, rng, 0.25)


def facilities(rng: np.random.Generator, sites: int = 25, towns: int = 50) -> Job:
    """Which warehouses of limited size to open, and what to ship from each."""
    places = rng.uniform(size=(sites, 1, 2)) - rng.uniform(size=(towns, 2))
    size = rng.uniform(60, 200, sites)
    built, demand = cp.Variable(sites, boolean=True), cp.Parameter(towns)
    ship = cp.Variable((sites, towns), nonneg=True)
    rules = [ship.sum(axis=0) == demand, ship.sum(axis=1) <= cp.multiply(size, built)]
    cost = (rng.uniform(30, 50, sites) * np.sqrt(size)) @ built
    cost += 10 * cp.sum(cp.multiply(np.linalg.norm(places, axis=2), ship))
    model = cp.Problem(cp.Minimize(cost), rules)
    return _generated(model, {demand: rng.uniform(5, 35, towns)}, rng, 0.25)


def assignment(rng: np.random.Generator, machines: int = 5, orders: int = 40) -> Job:
    """Generalized assignment: each order goes to one machine, whose hours are limited."""
    hours, cost = rng.integers(5, 26, (machines, orders)), cp.Parameter((machines, orders))
    given = cp.Variable((machines, orders), boolean=True)
    rules = [given.sum(axis=0) == 1]
    rules.append(cp.multiply(hours, given).sum(axis=1) <= 0.8 * hours.sum(1) // machines)
    model = cp.Problem(cp.Minimize(cp.sum(cp.multiply(cost, given))), rules)
    return _generated(model, {cost: rng.uniform(10, 50, cost.shape)}, rng, 0.25)


def few_assets(rng: np.random.Generator, assets: int = 40, most: int = 4) -> Job:
    """A mean-variance portfolio that holds few assets, none below a twentieth."""
    factors = rng.normal(0.05, 0.08, (4, assets))
    covariance = factors.T @ factors + np.diag(rng.uniform(0.01, 0.05, assets))
    weight, gain = cp.Variable(assets, nonneg=True), cp.Parameter(assets)
    held = cp.Variable(assets, boolean=True)
    rules = [cp.sum(weight) == 1, weight <= held, weight >= held / 20, cp.sum(held) <= most]
    model = cp.Problem(cp.Maximize(gain @ weight - 3 * cp.quad_form(weight, covariance)), rules)
    return _generated(model, {gain: rng.uniform(0.06, 0.12, assets)}, rng, 0.3)


GENERATED: dict[str, Callable[..., Job]] = {
    job.__name__: job for job in (home, facilities, assignment, few_assets)
}
