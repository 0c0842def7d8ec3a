"""Schedule a battery with on/off decisions for a day whose prices are not yet known."""

import argparse

import cvxpy as cp
import numpy as np

from estimators import LtOFRegressor, compare
from ltof_gym.problems import CvxpyProblem, from_cvxpy

HOURS = 24
CAPACITY, MOST_POWER, LEAST_POWER = 4.0, 1.0, 0.4  # MWh, MW, MW
EFFICIENCY, WEAR, START_COST = 0.93, 4.0, 5.0  # each way; a MWh; a start


def battery(hours: int = HOURS) -> CvxpyProblem:
    """Arbitrage with a least running power, a cost for each start, and a fixed end level."""
    charge, discharge = (cp.Variable(hours, name=name) for name in ("charge", "discharge"))
    charging, discharging = (
        cp.Variable(hours, boolean=True, name=name) for name in ("charging", "discharging")
    )
    price = cp.Parameter(hours, name="price")
    stored = CAPACITY / 2 + cp.cumsum(EFFICIENCY * charge - discharge / EFFICIENCY)
    rules = [stored >= 0, stored <= CAPACITY, stored[-1] >= CAPACITY / 2]
    rules.append(charging + discharging <= 1)
    profit = price @ (discharge - charge) - WEAR * cp.sum(discharge)
    for power, on in ((charge, charging), (discharge, discharging)):
        rules += [power >= LEAST_POWER * on, power <= MOST_POWER * on]
        profit -= START_COST * cp.sum(cp.pos(cp.diff(cp.hstack([0, on]))))
    return from_cvxpy(cp.Problem(cp.Maximize(profit), rules), parameters=[price])


def market(days: int, seed: int, hours: int = HOURS) -> tuple[np.ndarray, np.ndarray]:
    """Forecasts of sun, wind, load, gas and the evening peak's hour; and the prices that came."""
    rng = np.random.default_rng(seed)
    features = rng.uniform(size=(days, 5))
    sun, wind, load, gas, lateness = features.T[..., None]
    hour = np.arange(hours) % 24

    def bump(centre: np.ndarray | float, width: float) -> np.ndarray:
        return np.exp(-(((hour - centre) / width) ** 2))

    net_load = 1 + (0.3 + 0.5 * load) * (0.7 * bump(8, 2) + bump(17 + 4 * lateness, 2.5))
    net_load -= 0.9 * sun * bump(13, 3.5) + 0.4 * wind
    drift = rng.normal(scale=0.04, size=net_load.shape).cumsum(1)
    net_load += drift + rng.normal(scale=0.06, size=net_load.shape)
    return features, (40 + 40 * gas) * net_load * (1 + 0.3 * np.abs(net_load))


def main(arguments: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="a few seconds, to see that it runs")
    short = parser.parse_args(arguments).short

    problem = battery()
    history, test = market(60 if short else 2_000, 0), market(5 if short else 100, 1)
    model = LtOFRegressor(problem, epochs=2 if short else None, random_state=0).fit(*history)
    table = compare({"LtOF": model}, *test)
    print(table.to_string(float_format="{:.3g}".format))

    plan = problem.unpack(model.predict(test[0][:1])[0])
    print("\nThe first day's plan, in MW sold:", (plan["discharge"] - plan["charge"]).round(2) + 0)
    return dict(table["regret"])


if __name__ == "__main__":
    main()
