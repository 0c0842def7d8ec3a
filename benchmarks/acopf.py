"""AC optimal power flow against IPOPT, on the PGLib cases in ``--data``.

known      quality, speed and the cost of a fit, with known loads
uncertain  regret under 3% load uncertainty, beside two-stage
methods    what each method and each part of the repair contributes

`benchmarks.grids` has outages, changing offers and large grids.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import peak_megabytes, report, timed
from estimators import LtOFRegressor, SafetyMarginRegressor, TwoStageRegressor
from estimators.feasibility.power_flow.layer import PowerFlowLayer
from estimators.feasibility.power_flow.repairer import Stopping
from ltof_gym.datasets import make_acopf
from ltof_gym.metrics import assess
from ltof_gym.problems import ACOPF

TRAINING_ROWS, TEST_ROWS = 10_000, 2_000
#: The share sent to IPOPT and the gap, both in %, and the speed-up in batches.
TARGETS = {57: (0.5, 0.05, 100), 118: (1, 0.2, 40), 300: (10, 1, 5)}
#: The test rows that IPOPT solves too.
SOLVED_ROWS = {57: 1000, 118: 500, 300: 200}


def pglib(data: Path, buses: int, **settings: Any) -> ACOPF:
    return ACOPF(data / "pglib" / f"pglib_opf_case{buses}_ieee.m", **settings)


def fastest(jobs: dict[str, tuple[Callable[[], Any], int]], rounds: int = 3) -> list[float]:
    """Each job's least seconds a row, taken in turns after a warm-up."""
    seconds = [[timed(work)[1] / rows for work, rows in jobs.values()] for _ in range(rounds + 1)]
    return np.min(seconds[1:], axis=0).tolist()


def speeds(model: LtOFRegressor, loads: np.ndarray, solved: int = 20) -> list[float]:
    """The seconds a row of warm IPOPT, of `predict` in a batch, and of `predict` on one row."""
    solver, few = model.problem.make_solver(), loads[:100, None]
    return fastest(
        {
            "ipopt": (lambda: [solver(row) for row in loads[:solved]], solved),
            "batch": (lambda: model.predict(loads), len(loads)),
            "one": (lambda: [model.predict(row) for row in few], len(few)),
        }
    )


def compile_kernels(data: Path) -> None:
    problem, X, _ = make_acopf(pglib(data, 14), 10, random_state=0)
    _, seconds = timed(lambda: LtOFRegressor(problem, epochs=1).fit(X).predict(X))
    print(f"First fit in this process, with imports and any compilation: {seconds:.1f} s")


def known(data: Path, buses: int) -> None:
    most_sent, largest_gap, speed_up = TARGETS[buses]
    problem, X, _ = make_acopf(pglib(data, buses), TRAINING_ROWS + TEST_ROWS, random_state=11)
    training, test = X[:TRAINING_ROWS], X[TRAINING_ROWS:]
    model, fit = timed(lambda: LtOFRegressor(problem, random_state=0).fit(training))
    decisions, seconds = timed(lambda: model.decide(test))
    served = decisions.status != "failed"
    ipopt, batch, one = speeds(model, test[served][:1000])
    print(f"\ncase{buses}: IPOPT {ipopt * 1e3:.2f} ms, {batch * 1e6:.1f} us a row in batches,")
    print(f"{one * 1e6:.0f} us alone, fit {fit:.1f} s, {peak_megabytes():.0f} MB")
    if not served.all():
        print(f"{(~served).sum()} of {len(test)} rows can't be served;", end=" ")
        print(f"with their verdicts a row takes {seconds / len(test) * 1e3:.1f} ms")
    report("speed-up in batches", ipopt / batch, at_least=speed_up)
    report("speed-up on one row", ipopt / one, at_least=10 if buses == 57 else 1)
    x, test = decisions.x[served], test[served]
    rows = slice(SOLVED_ROWS[buses])
    gaps = 100 * (problem.objective(x[rows], test[rows]) / problem.solve(test[rows]).objective - 1)
    report("feasible, %", 100 * np.mean(problem.is_feasible(x, test)), at_least=100)
    report("sent to IPOPT, %", 100 * np.mean(decisions.status == "solver"), at_most=most_sent)
    report("mean absolute cost gap, %", abs(gaps).mean(), at_most=largest_gap)
    report("fit, in warm IPOPT solves", fit / ipopt, at_most=5000)
    print(f"largest gap {gaps.max():.4f}%")


def uncertain(data: Path, buses: int, rows: int, depth: int, price_share: float) -> None:
    price = price_share * (pglib(data, buses).violation_price or 0.0)
    problem = pglib(data, buses, violation_price=price)
    _, X, y = make_acopf(
        problem, TRAINING_ROWS + rows, depth, load_uncertainty=0.03, random_state=12
    )
    print(f"\ncase{buses}, feature depth {depth}, {price:,.0f} a p.u. of violation")
    results = []
    for kind in (TwoStageRegressor, SafetyMarginRegressor, LtOFRegressor):
        model = kind(problem, random_state=0)
        _, fit = timed(lambda: model.fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS]))  # noqa: B023
        # Plain two-stage loses by so much that fewer rows will do.
        test = slice(TRAINING_ROWS, TRAINING_ROWS + rows // (5 if kind is TwoStageRegressor else 1))
        model.predict(X[:1])
        x, seconds = timed(lambda: model.predict(X[test]))  # noqa: B023
        result = assess(problem, x, y[test])
        results.append(100 * result.regret / result.optimum.mean())
        print(
            f"{kind.__name__:22} regret {mean_and_error(results[-1])}%, "
            f"{result.feasible.mean():.1%} feasible, {seconds / len(x) * 1e3:.3f} ms a row, "
            f"fit {fit:.0f} s"
        )
    plain, tuned, ours = results
    print(f"LtOF less tuned, row by row: {mean_and_error(ours - tuned)} points")
    report("regret over plain two-stage's", ours.mean() / plain.mean(), at_most=1 / 3)
    report("regret over tuned two-stage's", ours.mean() / tuned.mean(), at_most=1)
    report("feasible, %", 100 * result.feasible.mean(), at_least=95)


def mean_and_error(values: np.ndarray) -> str:
    return f"{values.mean():.3f} ± {values.std() / np.sqrt(len(values)):.3f}"


def methods(data: Path, buses: int) -> None:
    problem, X, _ = make_acopf(pglib(data, buses), 2200, random_state=13)
    training, test = X[:2000], X[2000:]
    optimum = problem.solve(test).require_solved("The comparison").objective
    print(f"\ncase{buses}: the gap in % and the time a row")
    for method in ("auto", "ld", "pdl", "dc3"):
        model = LtOFRegressor(problem, method, random_state=0)
        _, fit = timed(lambda: model.fit(training))  # noqa: B023
        raw = np.clip(model.predict_unrestored(test), problem.lower, problem.upper)
        print(f"{method}: fit {fit:.0f} s,", end=" ")
        print(f"{np.mean(problem.is_feasible(raw, test)):.0%} feasible before the repair")
        starts = {"network": raw}
        if method == "auto":
            starts["no network, the mean optimum"] = np.tile(raw.mean(0), (len(raw), 1))
        assert isinstance(model.layer_, PowerFlowLayer)
        defaults, repair = Stopping(*model.layer_.settings), model.layer_.repairer.repair
        for name, start in starts.items():
            for minimize_cost in (False, True):
                settings = start, test, defaults._replace(minimize_cost=minimize_cost)
                (seconds,) = fastest({"": (lambda: repair(*settings), len(test))})  # noqa: B023
                x, _ = repair(*settings)
                gap = 100 * np.mean(abs(problem.objective(x, test) / optimum - 1))
                feasible = np.mean(problem.is_feasible(x, test))
                print(
                    f"  {name}, {minimize_cost=}: {gap:.4f}, {seconds * 1e6:.0f} us, {feasible:.1%}"
                )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["known", "uncertain", "methods"])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--cases", type=int, nargs="+", choices=list(TARGETS))
    parser.add_argument("--rows", type=int, default=1500, help="test rows under uncertainty")
    parser.add_argument("--feature-depth", type=int, default=0)
    parser.add_argument("--price-share", type=float, default=1.0, help="of the default price")
    options = parser.parse_args()
    compile_kernels(options.data)
    usual = {"uncertain": [57, 118], "methods": [57]}.get(options.part, list(TARGETS))
    for buses in options.cases or usual:
        if options.part == "uncertain":
            uncertain(options.data, buses, options.rows, options.feature_depth, options.price_share)
        elif options.part == "methods":
            methods(options.data, buses)
        else:
            known(options.data, buses)


if __name__ == "__main__":
    main()
