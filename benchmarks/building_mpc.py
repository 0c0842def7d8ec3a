"""Exact and relax-and-round MPC on the paper's building, beside CPLEX's results and SCIP."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import report, timed
from estimators import MPCPolicy
from ltof_gym import simulate
from ltof_gym.control.simulation import Run
from ltof_gym.systems import building

TEST_STEPS = 1873
#: The authors' evaluation log. CPLEX did not finish at horizon 40.
PUBLISHED = {10: 5.84338, 15: 4.41232, 20: 4.01521, 25: 3.88890, 30: 3.84705}


def paper_test_set(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The paper's test loads and its 20 initial states."""
    names = ("building_test_loads.csv", "building_initial_states.csv")
    loads, states = (pd.read_csv(data / name) for name in names)
    return loads, states


def mpc_run(data: Path, horizon: int, relax: bool = False, n_jobs: int | None = None) -> Run:
    """MPC on the paper's test, with the last state of each plan left free as in its script."""
    mpc = MPCPolicy(building(), horizon, relax, terminal_bounds=False).fit()
    return simulate(mpc.system, mpc, *paper_test_set(data), n_steps=TEST_STEPS, n_jobs=n_jobs)


def scip_through_cvxpy(horizon: int) -> Callable[[np.ndarray], float]:
    """The optimal cost at an observation, from a parametrized cvxpy problem built once."""
    import cvxpy as cp

    system = building()
    start, loads = cp.Parameter(2), cp.Parameter((horizon, 2))
    x, u = cp.Variable((horizon + 1, 2)), cp.Variable((horizon, 2), nonneg=True)
    delta = cp.Variable((horizon, 1), integer=True)
    drive = u @ system.B_u.T + delta @ system.B_delta.T + loads @ system.E.T
    limits = [x[0] == start, x[1:] == x[:-1] @ system.A.T + drive, cp.sum(u, axis=1) <= 8]
    limits += [delta >= 0, delta <= 3, x >= 0, x <= np.tile(system.upper.fixed, (horizon + 1, 1))]
    cost = cp.sum_squares(x - np.tile(system.reference.fixed, (horizon + 1, 1)))
    cost += 0.5 * cp.sum_squares(u) + 0.1 * cp.sum_squares(delta)
    problem = cp.Problem(cp.Minimize(cost), limits)

    def solve(observation: np.ndarray) -> float:
        start.value, loads.value = observation[:2], observation[2:].reshape(horizon, 2)
        return problem.solve(solver="SCIP", scip_params={"limits/time": 15})

    return solve


def compare_with_scip(data: Path, n_steps: int) -> None:
    """Time both on evenly spaced observations of a closed loop at horizon 30."""
    system, loads = building(), paper_test_set(data)[0].to_numpy()
    mpc, scip = MPCPolicy(system, 30).fit(), scip_through_cvxpy(30)
    run = simulate(system, mpc, loads, [0, 0], n_steps=TEST_STEPS)
    steps = np.linspace(0, TEST_STEPS - 1, n_steps).astype(int)
    X: Any = np.array([[*run.states[0, k], *loads[k : k + 30].ravel()] for k in steps])
    scip(X[-1])
    theirs, seconds = np.transpose([timed(lambda row=row: scip(row)) for row in X])  # type: ignore[misc]
    ours = mpc.solve(X)
    print(f"ours: {1e3 * ours.seconds.mean():.2f} ms cold, {1e3 * run.step_seconds:.2f} ms warm")
    print(f"SCIP: {1e3 * seconds.mean():.0f} ms, median {1e3 * np.median(seconds):.0f} ms")
    report("SCIP's time over ours", seconds.mean() / ours.seconds.mean(), at_least=100)
    report("largest gap in cost", np.abs(ours.objective / theirs - 1).max(), at_most=1e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--horizons", type=int, nargs="*", default=[*PUBLISHED, 40])
    parser.add_argument("--scip-steps", type=int, default=60)
    arguments = parser.parse_args()
    for horizon in arguments.horizons:
        for relax, name in ((False, "exact"), (True, "relax and round")):
            run = mpc_run(arguments.data, horizon, relax)
            print(f"horizon {horizon}, {name}: {run}, {1e6 * run.step_seconds:.0f} us a step")
            if not relax and horizon in PUBLISHED:
                report("distance from CPLEX", abs(run.l_mean - PUBLISHED[horizon]), at_most=1e-5)
    if arguments.scip_steps:
        compare_with_scip(arguments.data, arguments.scip_steps)


if __name__ == "__main__":
    main()
