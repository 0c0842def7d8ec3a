"""Mixed-integer planning with known parameters: gap and speed beside HiGHS or SCIP.

The peer is called directly on the same matrices, which leaves out cvxpy's overhead, and without
HiGHS's feasibility jump, which slows it on these models. It runs at the target gap, and at the
loosest tolerance that still keeps its mean gap on the test rows within the target.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import planning_models
from benchmarks.measure import peak_megabytes, report, timed
from benchmarks.planning_models import Job
from estimators import LtOFRegressor
from ltof_gym.problems import Problem, from_cvxpy
from ltof_gym.problems.solving import polyhedron
from ltof_gym.solvers import dispatch
from ltof_gym.solvers.instance import Instance, Limits

TARGET_GAP = 0.01
#: The solver's tolerance for the optima, and the looser ones that it is tuned over.
REFERENCE_GAP, LOOSER_GAPS = 0.001, (0.02, 0.05)
SPEEDUPS = {"commitment": 3.0, "lot_sizing": 1.5}


def build(name: str, data: Path | None) -> Job:
    """The job of a name such as "commitment:40" or "home"."""
    kind, _, size = name.partition(":")
    sizes = [int(part) for part in size.split("x") if part]
    if kind in planning_models.GENERATED:
        return planning_models.GENERATED[kind](np.random.default_rng(0), *sizes)
    if data is None:
        raise SystemExit(f"{kind} needs --data, the folder that holds its tables.")
    return getattr(planning_models, kind)(data, *sizes)


def peer(problem: Problem, gap: float) -> Callable[[np.ndarray], np.ndarray]:
    """The solver, from one row of parameters to a decision."""
    region, cost = polyhedron(problem), problem.quadratic_cost
    assert cost is not None

    def solve(row: np.ndarray) -> np.ndarray:
        terms = cost.sparse_hessian, cost.linear_term(row[None])[0]
        rows = region.sparse_matrix, region.row_bounds(row)
        instance = Instance(*terms, (region.lower, region.upper), *rows, region.integrality)
        x = dispatch.solve(instance, Limits(seconds=60, gap=gap)).x
        assert x is not None
        return instance.snapped(x)

    return solve


def run(name: str, job: Job, rows: int, tuned: bool) -> None:
    """Fit with default settings, and decide each test row alone."""
    problem, test = from_cvxpy(job.model, job.parameters), job.test[:rows]
    model, fit = timed(partial(LtOFRegressor(problem, random_state=0).fit, job.training))
    print(f"\n{name}, {problem.n_variables:,} variables\n{model.report_}", flush=True)

    def measured(decide: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, float]:
        x, seconds = timed(lambda: np.array([decide(row) for row in test]))
        assert problem.violation(x, test).max() <= 1e-6
        return problem.cost(x, test), seconds / len(test)

    step = model.compile()
    step(job.training[0])
    best, ours = measured(peer(problem, REFERENCE_GAP))[0], measured(step)
    peers = {gap: measured(peer(problem, gap)) for gap in (TARGET_GAP, *LOOSER_GAPS * tuned)}
    for label, (costs, seconds) in {"ours": ours, **peers}.items():
        gaps = (costs - best) / np.abs(best)
        print(f"{label:>5}: gap {gaps.mean():.2%}, worst {gaps.max():.2%}, {seconds * 1e3:.3g} ms")
    report("mean gap", ((ours[0] - best) / np.abs(best)).mean(), at_most=TARGET_GAP)
    least = SPEEDUPS.get(name.partition(":")[0], 1.0)
    report(
        "speed over the solver at the target gap", peers[TARGET_GAP][1] / ours[1], at_least=least
    )
    if tuned:
        near = (t for costs, t in peers.values() if ((costs - best) / abs(best)).mean() <= 0.01)
        report("speed over the tuned solver", min(near) / ours[1], at_least=least)
    report("seconds to fit", fit, at_most=300)
    report("peak megabytes so far", peak_megabytes(), at_most=2_000)


def main() -> None:
    jobs = ["commitment:16", "commitment:40", "commitment:69", "lot_sizing:48"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds rts_units.csv, pjm_load.csv and yaz.csv")
    parser.add_argument("--jobs", nargs="+", default=[*jobs, *planning_models.GENERATED])
    parser.add_argument("--rows", type=int, default=10, help="the most test rows")
    parser.add_argument("--untuned", action="store_true", help="run the solver at one gap only")
    options = parser.parse_args()
    for name in options.jobs:
        run(name, build(name, options.data), options.rows, not options.untuned)


if __name__ == "__main__":
    main()
