"""The time of a decision, beside the two-stage model on its fastest path.

python -m benchmarks.decision_speed
"""

import argparse
import copy
import tracemalloc
from collections.abc import Callable
from typing import Any

import daqp
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measure import report, timed
from estimators import LtOFRegressor, TwoStageRegressor
from ltof_gym.datasets import make_nonconvex_qp, make_portfolio
from ltof_gym.problems import Problem
from ltof_gym.problems.solving import polyhedron
from ltof_gym.solvers.external.daqp import finite

TRAINING_ROWS = 8_000


def warm_daqp(problem: Problem) -> Callable[[np.ndarray], np.ndarray]:
    """DAQP on a portfolio, with one factorization, starting from the last solve's active set."""
    n, region = problem.n_variables, polyhedron(problem)
    lower, upper = (
        finite(np.concatenate(side))
        for side in zip((problem.lower, problem.upper), region.row_bounds(), strict=True)
    )
    sense = np.where(lower == upper, 5, 0).astype(np.intc)
    data = (
        problem.quadratic_cost.dense_hessian,
        np.zeros(n),
        region.dense_matrix,
        upper,
        lower,
        sense,
    )
    model = daqp.Model()
    model.setup(*data)

    def solve(returns: np.ndarray, _alive: Any = data) -> np.ndarray:
        model.update(f=-returns)
        return model.solve()[0]

    return solve


def microseconds(jobs: dict[str, tuple[Callable[[], Any], int]], rounds: int) -> dict[str, float]:
    """Each job's best time a row. They take turns, so a busy machine slows them alike."""
    best = dict.fromkeys(jobs, np.inf)
    for _ in range(rounds):
        for name, (work, rows) in jobs.items():
            best[name] = min(best[name], timed(work)[1] / rows * 1e6)
    print("   ", ", ".join(f"{name} {value:.1f} us" for name, value in best.items()))
    return best


def portfolio(depth: int, seed: int) -> None:
    problem, X, y = make_portfolio(feature_depth=depth, random_state=seed)
    training, test = (X[:TRAINING_ROWS], y[:TRAINING_ROWS]), X[TRAINING_ROWS:]
    ours = LtOFRegressor(problem, random_state=seed).fit(*training)
    two_stage = TwoStageRegressor(problem, random_state=seed).fit(*training)
    assert two_stage.runner_ is not None
    step, estimate, solve = ours.compile(), two_stage.runner_.step(), warm_daqp(problem)
    warm = [solve(estimate(row)) for row in test[:20]]
    np.testing.assert_allclose(warm, two_stage.predict(test[:20]), atol=1e-4)
    rows = list(test[:500])
    best = microseconds(
        {
            "batch": (lambda: ours.predict(test), len(test)),
            "peer batch": (
                lambda: [solve(p) for p in two_stage.predict_parameters(test[:500])],
                500,
            ),
            "row": (lambda: [step(row) for row in rows], len(rows)),
            "peer row": (lambda: [solve(estimate(row)) for row in rows], len(rows)),
        },
        rounds=25,
    )
    report(f"portfolio depth {depth}, batches", best["peer batch"] / best["batch"], at_least=5)
    report(f"portfolio depth {depth}, one row", best["peer row"] / best["row"], at_least=2)


def nonconvex(depth: int, seed: int) -> None:
    problem, X, y = make_nonconvex_qp(feature_depth=depth, random_state=seed)
    ours = LtOFRegressor(problem, random_state=seed).fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS])
    test, step, quick = X[TRAINING_ROWS:], ours.compile(), copy.copy(problem)
    quick.n_starts = 1
    estimates, one_start, all_starts = (
        ours.predict_parameters(test),
        quick.make_solver(),
        problem.make_solver(),
    )
    best = microseconds(
        {
            "batch": (lambda: ours.predict(test), len(test)),
            "row": (lambda: [step(row) for row in test[:100]], 100),
            "IPOPT, one start": (lambda: [one_start(p) for p in estimates[:12]], 12),
            "IPOPT, four starts": (lambda: [all_starts(p) for p in estimates[:4]], 4),
        },
        rounds=6,
    )
    ratio = best["IPOPT, one start"] / best["batch"]
    report(f"nonconvex depth {depth}, batches against one start", ratio, at_least=200)


def memory() -> None:
    """What `predict` holds beyond its input and output, on a million rows of each task."""
    for make in (make_portfolio, make_nonconvex_qp):
        problem, X, y = make(2_000, random_state=0)
        model, many = LtOFRegressor(problem, epochs=2).fit(X, y), np.tile(X, (500, 1))
        model.predict(X)
        tracemalloc.start()
        size = model.predict(many).nbytes
        extra = (tracemalloc.get_traced_memory()[1] - size) / 2**20
        tracemalloc.stop()
        report(f"{type(problem).__name__}, MB for a million rows", extra, at_most=300)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=["portfolio", "nonconvex"])
    parser.add_argument("--depths", nargs="+", type=int, default=[1, 4, 8])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--memory", action="store_true", help="measure memory instead")
    args = parser.parse_args()
    with threadpool_limits(1):
        if args.memory:
            return memory()
        for task in args.tasks:
            for depth in args.depths:
                {"portfolio": portfolio, "nonconvex": nonconvex}[task](depth, args.seed)


if __name__ == "__main__":
    main()
