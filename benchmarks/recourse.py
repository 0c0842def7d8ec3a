"""Two-stage decisions, beside planning on scenarios.

farmer      Birge and Louveaux's farmer, whose best expected profit is 108,390
redispatch  commit six RTS-GMLC units a day ahead of PJM's load; needs the data's folder
models      generated data for the models of `recourse_models`
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import recourse_models
from benchmarks.measure import report, timed
from estimators import LtOFRegressor
from ltof_gym.metrics import relative_regret, violation_prices
from ltof_gym.problems import from_cvxpy
from ltof_gym.problems.scenarios import sample_average

TRAINING_DAYS, TEST_STRIDE, SHEDDING_PRICE = 2553, 16, 1000.0
#: The days on which the whole scenario model is timed, since each takes seconds.
TIMED_DAYS = 4


def farmer(options: argparse.Namespace) -> None:
    yields = np.outer([0.8, 1.0, 1.2], [2.5, 3.0, 20.0])
    problem, X = recourse_models.farmer().translated(), np.ones((300, 1))
    model = LtOFRegressor(problem, random_state=options.seed)
    _, seconds = timed(lambda: model.fit(X, np.tile(yields, (100, 1))))
    plan = model.predict(X[:1])
    print(f"acres {plan[0, :3].round(1)}, fit in {seconds:.1f} s")
    profit = problem.objective(problem.solve_recourse(plan, yields), yields).mean()
    report("expected profit", profit, at_least=108_300)


def commitment(units: pd.DataFrame, scenarios: int) -> tuple[cp.Problem, Any, list[Any]]:
    """The model for equally likely scenarios, its commitment, and each scenario's load."""
    on = cp.Variable((len(units), 24), boolean=True, name="on")
    cost = 0.3 * cp.sum(units.cost_max.to_numpy() @ on)
    cost += 0.1 * cp.sum(units.start.to_numpy() @ cp.pos(cp.diff(on, axis=1)))
    loads, rules = [cp.Parameter(24) for _ in range(scenarios)], []
    for load in loads:
        power, shed = cp.Variable(on.shape, nonneg=True), cp.Variable(24, nonneg=True)
        cost += (cp.sum(units.price.to_numpy() @ power) + SHEDDING_PRICE * shed.sum()) / scenarios
        rules.append(power <= cp.multiply(units.pmax.to_numpy()[:, None], on))
        rules.append(power.sum(axis=0) + shed == load)
    return cp.Problem(cp.Minimize(cost), rules), on, loads


def best_commitment(units: pd.DataFrame, loads: np.ndarray) -> np.ndarray:
    """The exact plan for scenarios of `loads`, by dynamic programming over the units' states."""
    states = (np.arange(2 ** len(units))[:, None] >> np.arange(len(units))) & 1
    capacity = (states * units.pmax.to_numpy())[:, None, None]
    power = np.clip(loads[..., None] - (capacity.cumsum(-1) - capacity), 0, capacity)
    hourly = (power @ units.price.to_numpy() + SHEDDING_PRICE * (loads - power.sum(-1))).mean(1)
    hourly += 0.3 * (states @ units.cost_max.to_numpy())[:, None]
    starts = 0.1 * np.maximum(states[None] - states[:, None], 0) @ units.start.to_numpy()
    total, before = hourly[:, 0], []
    for hour in range(1, 24):
        before.append((total[:, None] + starts).argmin(0))
        total = (total[:, None] + starts).min(0) + hourly[:, hour]
    path = [total.argmin()]
    for choices in reversed(before):
        path.append(choices[path[-1]])
    return states[path[::-1]].T.ravel()


def redispatch(options: argparse.Namespace) -> None:
    units = pd.read_csv(options.data / "rts_units.csv").drop_duplicates("pmax")
    units = units[units.pmax.between(20, 355)]
    slope = (units.cost_max - units.cost_min) / (units.pmax - units.pmin)
    units = units.assign(price=slope).sort_values("price")
    days = pd.read_csv(options.data / "pjm_load.csv", parse_dates=["date"])
    load = days.filter(like="load").to_numpy() * units.pmax.sum() / 3.1
    heat, weekday = days.filter(like="temp").to_numpy(), pd.get_dummies(days.date.dt.day_of_week)
    X = np.hstack([load[:-1], heat[:-1], heat[1:], heat[1:] ** 2, heat[1:] ** 3, weekday[1:]])
    y, end = load[1:], options.days
    # With fewer training days, the rest of the training period is scored, and the test is unseen.
    test = slice(end, None, TEST_STRIDE) if end == TRAINING_DAYS else slice(end, TRAINING_DAYS, 5)

    written, on, loads = commitment(units, 1)
    later = [variable for variable in written.variables() if variable is not on]
    problem = from_cvxpy(written, loads, [on, *later], recourse=later)

    def regret(plans: Any) -> float:
        hindsight = [best_commitment(units, row[None]) for row in y[test]]
        wholes = (problem.solve_recourse(each, y[test]) for each in (plans, hindsight))
        cost, least = (problem.objective(whole, y[test]).sum() for whole in wholes)
        return 100 * (cost / least - 1)

    ridge = make_pipeline(StandardScaler(), RidgeCV()).fit(X[:end], y[:end])
    means, errors = ridge.predict(X[test]), (y[:end] - ridge.predict(X[:end]))[::25]
    for name, shocks in (("the mean", 0 * errors[:1]), (f"{len(errors)} scenarios", errors)):
        plans = [best_commitment(units, np.maximum(mean + shocks, 0)) for mean in means]
        print(f"ridge, planning for {name}: regret {regret(plans):.2f}%")

    model = LtOFRegressor(problem, random_state=options.seed)
    _, seconds = timed(lambda: model.fit(X[:end], y[:end]))
    print(f"fit in {seconds:.0f} s\n{model.report_}")
    step = model.compile()
    decisions, seconds = timed(lambda: [step(row) for row in X[test]])
    report("regret, %", regret(decisions), at_most=4.05)
    print(f"one decision: {1e3 * seconds / len(decisions):.1f} ms")

    if options.more_days:
        test = slice(end + 2, None if end == TRAINING_DAYS else TRAINING_DAYS, 4)
        plans = [best_commitment(units, np.maximum(m + errors, 0)) for m in ridge.predict(X[test])]
        print(f"other days: {regret(model.predict(X[test])):.2f}%, scenarios {regret(plans):.2f}%")
    if options.timed_days:
        written, _, loads = commitment(units, len(errors))
        theirs = []
        for mean in means[:: len(means) // options.timed_days][: options.timed_days]:
            for parameter, error in zip(loads, errors, strict=True):
                parameter.value = np.maximum(mean + error, 0)
            data, chain, _ = written.get_problem_data(cp.HIGHS, ignore_dpp=True)
            settings = {"threads": 1, "mip_rel_gap": 0.01}
            theirs.append(
                timed(partial(chain.solve_via_data, written, data, False, False, settings))[1]
            )
        print(f"the scenarios as one HiGHS model, to a 1% gap: {np.mean(theirs):.2f} s")
        report("speed over that", np.mean(theirs) * len(decisions) / seconds, at_least=100)


def models(options: argparse.Namespace) -> None:
    print("model: regret of ours, of ridge for the mean, of ridge with 50 scenarios; times")
    for name in options.names or recourse_models.MODELS:
        written = recourse_models.MODELS[name]()
        X, y = written.outcomes(1000 + options.rows, np.random.default_rng(options.seed))
        problem, (X, test), (y, truth) = (
            written.translated(),
            *(np.split(a, [1000]) for a in (X, y)),
        )
        model = LtOFRegressor(problem, random_state=options.seed)
        fit = timed(partial(model.fit, X, y))[1]
        decisions, ours = timed(partial(list, map(model.compile(), test)))
        regrets = [relative_regret(problem, decisions, truth)]
        # The parameters are log-normal, so this peer knows the right form.
        ridge = RidgeCV().fit(X, np.log(y))
        errors = np.log(y) - ridge.predict(X)
        for factors in (np.exp(errors).mean(0)[None], np.exp(errors[:50])):
            average = sample_average(problem, len(factors), violation_prices(problem, y))
            scenarios = np.exp(ridge.predict(test))[:, None] * factors
            plans, theirs = timed(partial(average.solve, scenarios.reshape(len(test), -1)))
            whole = problem.solve_recourse(plans.x[:, : len(problem.first_columns)], truth)
            regrets.append(relative_regret(problem, whole, truth))
        print(
            f"{name}: {', '.join(f'{value:.2%}' for value in regrets)}; fit {fit:.0f} s, decision "
            f"{1e3 * ours / len(test):.2f} ms, scenarios {1e3 * theirs / len(test):.0f} ms",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {part.__name__: part for part in (farmer, redispatch, models)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, help="the folder of pjm_load.csv and rts_units.csv")
    parser.add_argument("--days", type=int, default=TRAINING_DAYS, help="days to train on")
    parser.add_argument("--timed-days", type=int, default=TIMED_DAYS)
    parser.add_argument("--more-days", action="store_true", help="also score every fourth day")
    parser.add_argument("--names", nargs="*", choices=recourse_models.MODELS)
    parser.add_argument("--rows", type=int, default=60, help="test rows for each model")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    parts[options.part](options)


if __name__ == "__main__":
    main()
