"""Models written in cvxpy: regret and speed under default settings, beside the solver."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from benchmarks import user_models
from benchmarks.measure import report, seconds_per_call, timed
from estimators import LtOFRegressor, TwoStageRegressor
from examples.battery import battery, market
from examples.newsvendor import study
from ltof_gym.datasets import make_portfolio
from ltof_gym.metrics import assess
from ltof_gym.problems import Portfolio, from_cvxpy


def newsvendor(seeds: list[int]) -> None:
    """Regret over that of the orders that the true distribution gives, and beside scenarios."""
    ratios = []
    for seed in seeds:
        table = study(seed, n_training=5_000, n_test=1_000)
        print(f"seed {seed}", table.round(1).to_string(na_rep=""), sep="\n")
        ratios.append(table["regret"]["LtOF"] / table["regret"]["best possible"])
    report("worst regret over the best possible", max(ratios), at_most=1.05)


def schedule(seeds: list[int]) -> None:
    """The battery, against two-stage with HiGHS on 100 days a seed."""
    problem, figures = battery(), []
    for seed in seeds:
        history, (X, y) = market(2_000, 100 + seed), market(100, 200 + seed)
        model = LtOFRegressor(problem, random_state=seed).fit(*history)
        rival = TwoStageRegressor(problem, random_state=seed).fit(*history)
        theirs, step = problem.solve(rival.predict_parameters(X), cache=False), model.compile()
        batch = seconds_per_call(partial(model.predict, X), 0.2) / len(X)
        single = seconds_per_call(partial(np.apply_along_axis, step, 1, X), 0.2) / len(X)
        ours, two_stage = (assess(problem, x, y) for x in (model.predict(X), theirs.x))
        regrets = ours.relative_regret(), two_stage.relative_regret()
        figures.append([*regrets, ours.feasible.mean(), theirs.seconds.mean(), batch, single])
    regret, baseline, feasible, highs, batch, single = np.mean(figures, 0)
    print(f"regret {regret:.2%}, two-stage {baseline:.2%}; HiGHS {highs * 1e3:.1f} ms a row")
    print(f"LtOF {batch * 1e6:.0f} us a row in batches, {single * 1e6:.0f} us for one row")
    report("feasible share", feasible, at_least=1)
    report("regret over two-stage's", regret / baseline, at_most=1.1)
    report("HiGHS's time over ours, in batches", highs / batch, at_least=20)
    report("HiGHS's time over ours, one row", highs / single, at_least=20)


def portfolio(seeds: list[int]) -> None:
    """The portfolio written in cvxpy, in turns with the built-in one; times are the least."""
    built_in, X, y = make_portfolio(random_state=seeds[0])
    assert isinstance(built_in, Portfolio)
    weights, returns = cp.Variable(50), cp.Parameter(50)
    cost = built_in.risk_aversion * cp.quad_form(weights, built_in.covariance) - returns @ weights
    written = from_cvxpy(cp.Problem(cp.Minimize(cost), [cp.sum(weights) == 1, weights >= 0]))
    figures = np.empty((2, len(seeds), 4))
    for turn, seed in enumerate(seeds):
        for side, problem in enumerate((built_in, written)):
            model = LtOFRegressor(problem, random_state=seed).fit(X[:8_000], y[:8_000])
            batch = seconds_per_call(partial(model.predict, X[8_000:]), 0.3) / 2_000
            single = seconds_per_call(partial(model.compile(), X[-1]), 0.3)
            regret = -model.score(X[8_000:], y[8_000:])
            figures[side, turn] = regret, model.fit_seconds_, batch, single
    summary = np.column_stack([figures[..., 0].mean(1), figures[..., 1:].min(1)])
    labels = ("regret", "fit seconds", "seconds a row in batches", "seconds for one row")
    for label, (own, translated), limit in zip(
        labels, summary.T, (1.01, 1.5, 1.5, 1.5), strict=True
    ):
        report(f"{label}, {translated:.4g} over {own:.4g}", translated / own, at_most=limit)


def variety(seeds: list[int]) -> None:
    """Many kinds of model: 2,000 training rows and 60 test rows each."""
    print("| Model | Two-stage | LtOF | Known parameters | Solver, ms | LtOF, µs |")
    for name in user_models.MODELS:
        problem, X, y = user_models.make(name, 2_060, seeds[0])
        model = LtOFRegressor(problem, random_state=0).fit(X[60:], y[60:])
        proxy = LtOFRegressor(problem, random_state=0).fit(y[60:])
        X, y = X[:60], y[:60]
        rival = problem.solve(model.predict_parameters(X), cache=False)
        decisions = (rival.x, model.predict(X), proxy.predict(y))
        cells = [f"{assess(problem, x, y).relative_regret():.2%}" for x in decisions]
        seconds = seconds_per_call(partial(model.predict, X), 0.05) / len(X)
        cells += [f"{rival.seconds.mean() * 1e3:.2g}", f"{seconds * 1e6:.0f}"]
        print("|", " | ".join([name.replace("_", " "), *cells]), "|")


def translation(seeds: list[int]) -> None:
    """`from_cvxpy` beside cvxpy's own compilation of the same model."""
    rng = np.random.default_rng(seeds[0])

    def transport(size: int) -> Any:
        ship, cost = cp.Variable((size, size), nonneg=True), cp.Parameter((size, size))
        rules = [ship.sum(axis=0) >= 1, ship.sum(axis=1) <= 2]
        return cp.Problem(cp.Minimize(cp.sum(cp.multiply(cost, ship))), rules)

    def looped(size: int) -> Any:
        level, flow, price = cp.Variable(size + 1), cp.Variable(size), cp.Parameter(size)
        rules = [level[t + 1] == 0.99 * level[t] + flow[t] for t in range(size)]
        rules += [cp.abs(flow[t]) <= 1 for t in range(size)]
        return cp.Problem(cp.Minimize(price @ flow), [*rules, level >= 0, level <= 4])

    def dense(size: int) -> Any:
        weights, gain, factors = (
            cp.Variable(size),
            cp.Parameter(size),
            rng.normal(size=(size, size)),
        )
        risk = cp.quad_form(weights, cp.psd_wrap(factors @ factors.T))
        return cp.Problem(cp.Maximize(gain @ weights - risk), [cp.sum(weights) == 1, weights >= 0])

    from_cvxpy(transport(2))
    for write, sizes in ((transport, (10, 100)), (looped, (24, 240, 2_400)), (dense, (50, 1_000))):
        for size in sizes:
            written = write(size)
            problem, ours = timed(partial(from_cvxpy, written))
            for parameter in written.parameters():
                parameter.value = np.ones(parameter.shape)
            theirs = timed(partial(written.get_problem_data, cp.CLARABEL))[1]
            print(f"{write.__name__}, {problem}: {ours:.3f} s, cvxpy {theirs:.3f} s")


PARTS: dict[str, Callable[[list[int]], None]] = {
    part.__name__: part for part in (newsvendor, schedule, portfolio, variety, translation)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    options = parser.parse_args()
    for name in options.parts:
        print(f"\n{name}: {PARTS[name].__doc__}")
        PARTS[name](options.seeds)


if __name__ == "__main__":
    main()
