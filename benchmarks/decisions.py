"""The table of methods, tasks and feature depths: regret, violation, fit time and decision time.

python -m benchmarks.decisions [--methods two-stage auto ld pdl dc3 epo] [--depths 1 2 4 8]
"""

import argparse
import time
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.measure import peak_megabytes, report
from estimators import EPORegressor, LtOFRegressor, TwoStageRegressor
from ltof_gym.datasets import make_nonconvex_qp, make_portfolio
from ltof_gym.metrics import assess
from ltof_gym.problems import Problem

TRAINING_ROWS = 8_000
#: Each task's generator and test rows. A nonconvex reference takes about 35 ms a row.
TASKS: dict[str, tuple[Any, int]] = {
    "portfolio": (make_portfolio, 2_000),
    "nonconvex": (make_nonconvex_qp, 300),
}


def fit(method: str, problem: Problem, X: np.ndarray, y: np.ndarray, seed: int) -> Any:
    baselines: dict[str, Any] = {"epo": EPORegressor, "two-stage": TwoStageRegressor}
    recipe = baselines.get(method, partial(LtOFRegressor, method=method))
    return recipe(problem, random_state=seed).fit(X, y)


def measure(task: str, depth: int, method: str, seed: int) -> dict[str, Any]:
    make, n_test = TASKS[task]
    problem, X, y = make(feature_depth=depth, random_state=seed)
    test, truth = X[TRAINING_ROWS:][:n_test], y[TRAINING_ROWS:][:n_test]
    started = time.process_time()
    model = fit(method, problem, X[:TRAINING_ROWS], y[:TRAINING_ROWS], seed)
    fit_seconds = time.process_time() - started
    model.predict(test[:2])
    started = time.process_time()
    x = model.predict(test)
    microseconds = (time.process_time() - started) / n_test * 1e6
    quality = assess(problem, x, truth)
    unrestored = model.predict_unrestored(test) if method in ("ld", "pdl", "dc3") else None
    return {
        "task": task,
        "depth": depth,
        "method": method,
        "regret %": 100 * quality.relative_regret(),
        "violation": quality.violation.max(),
        "unrestored": np.nan if unrestored is None else problem.violation(unrestored, truth).mean(),
        "fit s": fit_seconds,
        "decision us": microseconds,
    }


def judge(table: pd.DataFrame) -> None:
    regret = table["regret %"]
    for (task, depth, method), value in regret.items():
        label, peer = f"{task}, depth {depth}, {method}", regret.get((task, depth, "two-stage"))
        if method == "auto" and depth == 1:
            report(f"{label}: regret in %", value, at_most=0.2)
        elif method == "auto" and peer:
            report(f"{label}: regret over two-stage", value / peer, at_most=1.03)
        elif method in ("ld", "pdl", "dc3") and depth == 4 and peer:
            report(f"{label}: regret over two-stage", value / peer, at_most=1.25)
    report("worst violation", table["violation"].max(), at_most=1e-6)
    report("peak memory in MB", peak_megabytes(), at_most=1500)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--methods", nargs="+", default=["two-stage", "auto", "ld", "pdl", "dc3"])
    parser.add_argument("--depths", nargs="+", type=int, default=[1, 2, 4, 8])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    rows = []
    with threadpool_limits(1):
        for case in product(args.tasks, args.depths, args.methods, args.seeds):
            rows.append(measure(*case))
            print(*case, f"{rows[-1]['regret %']:.3f}%", flush=True)
    groups = pd.DataFrame(rows).groupby(["task", "depth", "method"], sort=False)
    table = groups.mean().assign(violation=groups["violation"].max())
    print(table.to_string(float_format="{:.4g}".format, na_rep=""))
    judge(table)


if __name__ == "__main__":
    main()
