"""Reference solves on two cores, and the memory of predicting a million rows."""

import time
from functools import partial

import numpy as np

from benchmarks.entry_points.harness import with_peak
from benchmarks.measure import report, timed
from estimators import DPCPolicy, LtOFRegressor
from ltof_gym.datasets import make_nonconvex_qp, make_portfolio, make_scenarios
from ltof_gym.systems import building

ROWS = 1_000_000


def two_cores() -> None:
    problem, _, y = make_nonconvex_qp(200, random_state=0)
    seconds = {1: np.inf, 2: np.inf}
    # The first round also starts the workers and builds the solvers.
    for n_jobs in (1, 2, 1, 2, 1, 2):
        solve = partial(problem.solve, y, n_jobs=n_jobs, cache=False)
        taken = timed(solve, time.perf_counter)[1]
        print(f"200 solves on {n_jobs} core(s): {taken:.2f} s")
        seconds[n_jobs] = min(seconds[n_jobs], taken)
    report("speed on two cores over one", seconds[1] / seconds[2], at_least=1.7)


def million_rows() -> None:
    tasks = {
        "portfolio": make_portfolio(random_state=0),
        "nonconvex": make_nonconvex_qp(random_state=0),
    }
    fitted = {name: (LtOFRegressor(p, epochs=2).fit(X, y), X) for name, (p, X, y) in tasks.items()}
    X, y = make_scenarios(building(), random_state=0)
    fitted["building"] = DPCPolicy(building(), epochs=1).fit(X, y), X
    for name, (model, X) in fitted.items():
        model.predict(X)
        for dtype in (np.float64, np.float32):
            rows = np.resize(X.astype(dtype), (ROWS, X.shape[1]))
            result, seconds, peak = with_peak(lambda model=model, rows=rows: model.predict(rows))
            label = f"MB beyond input and output, {name}, {dtype.__name__} ({seconds:.1f} s)"
            report(label, peak - result.nbytes / 2**20, at_most=300)


if __name__ == "__main__":
    two_cores()
    million_rows()
