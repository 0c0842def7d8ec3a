"""The entry points of the decision tasks."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from benchmarks import planning_models, recourse_models
from benchmarks.decision_speed import warm_daqp
from benchmarks.entry_points.harness import SEED, Case, pendulum
from benchmarks.measure import seconds_per_call, timed
from estimators import LtOFRegressor, TwoStageRegressor
from ltof_gym import datasets
from ltof_gym.envs import DecisionEnv
from ltof_gym.problems import Problem, from_cvxpy
from ltof_gym.scorers import make_regret_scorer

TEST_ROWS = 500
#: The reference solver's time, in seconds, that sets how many rows are scored.
SOLVING_BUDGET = 1.0


def fastest_solver(problem: Problem) -> tuple[str, Callable[[np.ndarray], Any]]:
    if problem.quadratic_cost is not None and problem.quadratic_cost.hessian is not None:
        return "warm DAQP", warm_daqp(problem)
    quick = copy.copy(problem)
    quick.n_starts = 1
    return "HiGHS" if problem.quadratic_cost else "IPOPT", quick.make_solver()


def measure(case: Case, problem: Problem, X: np.ndarray, y: np.ndarray, known: bool) -> None:
    training, test = (X[:-TEST_ROWS], None if known else y[:-TEST_ROWS]), X[-TEST_ROWS:]
    truth = y[-TEST_ROWS:]
    (name, solver), building = timed(lambda: fastest_solver(problem))
    solver(truth[0])
    few = int(np.clip(SOLVING_BUDGET / timed(lambda: solver(truth[0]))[1], 12, 1000)) // 4
    # A verdict of "infeasible" is slow, and would flatter us.
    solvable = truth[:few][problem.solve(truth[:few], cache=False).solved] if known else truth[:few]
    solving = seconds_per_call(lambda: [*map(solver, solvable)], 0.1) / len(solvable)

    two_stage = TwoStageRegressor(problem, random_state=0).fit(*training)
    peer = ("5,000 solves", 5000 * solving) if known else ("two-stage", two_stage.fit_seconds_)
    model = LtOFRegressor(problem, random_state=0)
    case.record("fit", lambda: model.fit(*training), peer=peer, once=True)
    step = case.record("compile", model.compile, peer=(f"setting up {name}", building), once=True)
    # Some sampled loads exceed what a grid can serve, and predict refuses those rows.
    served = model.decide(test).status != "failed"
    if problem.solve(truth[~served]).solved.any():
        raise RuntimeError("The model failed on a row that the reference solver can solve.")
    test, truth = test[served], truth[served]
    rows, seen, true = list(test[:50]), test[:few], truth[:few]
    case.record("predict, a row", lambda: model.predict(test), rows=len(test), peer=(name, solving))
    case.record("compiled step", lambda: [*map(step, rows)], rows=50, peer=(name, solving))

    # These need the reference's quality, so the peer gets as many starts.
    starts = problem.n_starts if name == "IPOPT" else 1
    if starts > 1:
        reference = problem.make_solver()
        name, solving = f"{name}, {starts} starts", timed(lambda: [*map(reference, true)])[1] / few
    options: dict[str, Any] = {"rows": few, "peer": (name, solving)}
    case.record("solve, a row", lambda: problem.solve(true, cache=False), **options)
    case.record("score, a row", lambda: model.score(seen, true), once=True, **options)
    scorer = make_regret_scorer(problem)
    case.record("scorer, a cached row", lambda: scorer(model, seen, true), **options)
    env, action = DecisionEnv(problem, test, None if known else truth), step(test[0])
    env.reset(options={"row": 0})
    case.record("environment step", lambda: env.step(action), peer=pendulum())
    case.record_storage(model)


def task(
    name: str, make: Callable[..., Any], sizes: list[tuple[int, Any]], known: bool = False
) -> None:
    # Loading torch and the compiled kernels is timed under "import", not here.
    problem, X, y = make(50, sizes[0][1])
    LtOFRegressor(problem, epochs=1).fit(X, None if known else y).decide(X)
    for rows, size in sizes:
        problem, X, y = make(rows + TEST_ROWS, size)
        measure(Case(name, f"{rows:,} × {problem.n_variables}"), problem, X, y, known)


def tenfold(rows: int, size: int, small: int) -> list[tuple[int, int]]:
    return [(rows // 20, small), (rows, size), (10 * rows, size), (rows, 10 * size)]


def translation() -> None:
    """A transport model, beside cvxpy's own compilation of it."""

    def written(n: int) -> tuple[cp.Problem, list[cp.Parameter]]:
        flow, cost = cp.Variable((n, n), nonneg=True), cp.Parameter((n, n), value=np.ones((n, n)))
        balance = [flow.sum(0) >= 1, flow.sum(1) <= 2]
        return cp.Problem(cp.Minimize(cp.sum(cp.multiply(cost, flow))), balance), [cost]

    for n in (4, 20, 63):
        Case("transport", f"{n * n:,} variables").record(
            "from_cvxpy",
            lambda n=n: from_cvxpy(*written(n)),
            peer=("cvxpy's first solve", lambda n=n: written(n)[0].solve("HIGHS")),
        )


def portfolio(rows: int, n: int) -> Any:
    return datasets.make_portfolio(rows, 3, n_assets=n, random_state=SEED)


def nonconvex(rows: int, n: int) -> Any:
    return datasets.make_nonconvex_qp(rows, 3, n_variables=n, random_state=SEED)


def knapsack(rows: int, n: int) -> Any:
    return datasets.make_knapsack(rows, n_items=n, random_state=SEED)


def sectors(rows: int, n: int) -> Any:
    """The portfolio in cvxpy, with a cap on each asset and on each of four sectors."""
    plain, X, y = portfolio(rows, n)
    x, returns = cp.Variable(n, nonneg=True), cp.Parameter(n)
    cost = plain.risk_aversion * cp.quad_form(x, cp.psd_wrap(plain.covariance)) - returns @ x
    rules = [x.sum() == 1, x <= 0.3, *(x[sector::4].sum() <= 0.35 for sector in range(4))]
    return from_cvxpy(cp.Problem(cp.Minimize(cost), rules), [returns]), X, y


def power_flow(rows: int, case: str) -> Any:
    return datasets.make_acopf(case, rows, random_state=SEED)


def outages(rows: int, case: str) -> Any:
    return datasets.make_acopf(case, rows, vary=["branch_status", "gen_cost"], random_state=SEED)


def planning() -> None:
    """Facility location with known parameters, beside the reference solver."""
    for sites, towns in ((4, 6), (8, 15), (25, 50)):
        job = planning_models.facilities(np.random.default_rng(SEED), sites, towns)
        problem = from_cvxpy(job.model, job.parameters)
        case, test = Case("facilities", f"{problem.n_variables:,} variables"), job.test[:5]
        solving = ("HiGHS", timed(partial(problem.solve, test, cache=False))[1] / len(test))
        model = LtOFRegressor(problem, random_state=0)
        case.record("fit", partial(model.fit, job.training), once=True)
        case.record("predict, a row", partial(model.predict, test), rows=len(test), peer=solving)
        case.record("compiled step", partial(model.compile(), test[0]), peer=solving)


def tables() -> None:
    """Depots with recourse, from a table with labels, dates and gaps, beside 100 scenarios."""
    written, rng = recourse_models.depots(), np.random.default_rng(SEED)
    problem = written.translated()
    for rows in (200, 2_000, 20_000):
        case, (X, y) = Case("recourse from a table", f"{rows:,} rows"), written.outcomes(rows, rng)
        table = pd.DataFrame(np.where(rng.random(X.shape) < 0.05, np.nan, X)).add_prefix("f")
        table["day"] = pd.date_range("2000-01-01", periods=rows)
        table["shop"] = rng.choice(list("abcdef"), rows)
        peer = TwoStageRegressor(problem, scenarios=100, random_state=0).fit(table, y)
        solving = ("two-stage", timed(partial(peer.predict, table[:10]))[1] / 10)
        model = LtOFRegressor(problem, random_state=0)
        fitting = ("two-stage", peer.fit_seconds_)
        case.record("fit", partial(model.fit, table, y), peer=fitting, once=True)
        case.record("predict, a row", partial(model.predict, table), rows=rows, peer=solving)
        case.record(
            "compiled step", partial(model.compile(), table.iloc[0].to_dict()), peer=solving
        )
        case.record("score, a row", partial(model.score, table[:100], y[:100]), rows=100, once=True)
        case.record_storage(model)


GRIDS = [(300, "case9"), (6000, "case30"), (60_000, "case30"), (6000, "case300")]
TASKS = {
    "portfolio": partial(task, "portfolio", portfolio, tenfold(6000, 40, 8)),
    "sectors": partial(task, "cvxpy QP", sectors, tenfold(6000, 40, 8)),
    "nonconvex": partial(task, "nonconvex QP", nonconvex, tenfold(6000, 30, 8)),
    "knapsack": partial(task, "knapsack", knapsack, tenfold(2000, 20, 8)),
    "acopf": partial(task, "AC-OPF", power_flow, GRIDS, known=True),
    "outages": partial(
        task, "AC-OPF with outages", outages, [(300, "case30"), (3000, "case118")], known=True
    ),
    "planning": planning,
    "tables": tables,
    "from_cvxpy": translation,
}
