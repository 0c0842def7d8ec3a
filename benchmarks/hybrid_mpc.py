"""MPC on the plants from outside this project, beside a hand-written MILP and known results."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from benchmarks import hybrid_plants as plants
from benchmarks.measure import report, timed
from estimators import MPCPolicy
from ltof_gym.control.simulation import Run

#: The gap at which the home is timed. An engineer would not wait for more.
HOME_GAP = 0.01


def home_milp(horizon: int, gap: float) -> Callable[[np.ndarray], np.ndarray]:
    """The home as an engineer writes it for HiGHS, with its matrix built once.

    It splits the battery and the grid into two flows each, and trusts the prices to keep one of
    each pair at zero. Discomfort has a price, which HiGHS solves faster than a hard limit.
    """
    one, lag = sparse.eye_array(horizon), sparse.eye_array(horizon, k=-1)
    # Charge, discharge, import, export, heat pump, stored energy, room temperature, discomfort.
    matrix = sparse.block_array(
        [
            [-one, one, one, -one, -one, None, None, None],
            [-0.95 * one, one / 0.95, None, None, None, one - lag, None, None],
            [None, None, None, None, -0.5 * one, None, one - 29 / 30 * lag, None],
            [None, None, None, None, None, None, one, one],
            [None, None, None, None, None, None, -one, one],
        ],
        format="csc",
    )
    bounds = Bounds(0, np.repeat([3, 3, 5, np.inf, 1, 6.4, np.inf, np.inf], horizon))
    whole, free = np.repeat(np.arange(8) == 4, horizon), np.zeros(horizon)
    comfort, first = np.repeat([[19.5, -23.5], [np.inf] * 2], horizon, 1), np.eye(horizon)[0]

    def act(observation: np.ndarray) -> np.ndarray:
        (stored, room), (net, out, buy, sell) = observation[:2], observation[2:].reshape(-1, 4).T
        right = np.concatenate([net, first * stored, out / 30 + first * room * 29 / 30])
        plan = milp(
            np.concatenate([free, free, buy, -sell, free, free, free, free + 50]),
            integrality=whole,
            bounds=bounds,
            constraints=LinearConstraint(matrix, *np.hstack([[right, right], comfort])),
            options={"mip_rel_gap": gap, "time_limit": 1},
        ).x[::horizon]
        return np.array([plan[0] - plan[1], round(plan[4])])

    return act


def measured(job: plants.Job, label: str, policy: Any, n_steps: int | None) -> tuple[Run, float]:
    """A run and its CPU seconds for a step, which are also printed."""
    job.run(policy, 1)
    run, seconds = timed(lambda: job.run(policy, n_steps))
    cost = f"cost {run.l_mean:.5g}, violating {run.violation_share:.1%}"
    print(f"  {label}: {cost}, {1e3 * seconds / run.costs.size:.3g} ms a step", flush=True)
    return run, seconds / run.costs.size


def mpc_run(job: plants.Job, n_steps: int | None = None, **settings: Any) -> tuple[Run, float]:
    """`measured` for `MPCPolicy` with these settings."""
    mpc = MPCPolicy(job.system, job.horizon, **settings).fit()
    run, seconds = measured(job, f"MPCPolicy({settings or ''})", mpc, n_steps)
    report("share of steps not solved", run.unsolved_share, at_most=0)
    return run, seconds


def home(data: Path) -> None:
    """The bill and the time, beside the hand-written MILP at the same gap."""
    job = plants.home(data)
    peer, theirs = measured(job, "hand-written MILP", home_milp(job.horizon, HOME_GAP), None)
    run, ours = mpc_run(job, gap=HOME_GAP)
    print(f"  bills: ours {plants.home_bill(run):.2f}, the MILP's {plants.home_bill(peer):.2f}")
    report("our bill over the MILP's", run.costs.sum() / peer.costs.sum(), at_most=1.005)
    report("the MILP's time over ours", theirs / ours, at_least=1)


def exact_home(data: Path, peak: bool = False) -> None:
    """The bill at the default gap, or with a peak charge at the usual one."""
    run, _ = mpc_run(plants.home(data, peak), **{"gap": HOME_GAP} if peak else {})
    report("bill", plants.home_bill(run), at_most=1.005 * (80.76 if peak else 66.13))


def chillers(data: Path) -> None:
    """The first 240 steps of two chillers, on which their authors' policy costs 68.1."""
    run, _ = mpc_run(plants.chillers(data), 240)
    report("cost", run.l_mean, at_most=70)
    report("share of steps with a violation", run.violation_share, at_most=0)


def small(build: Callable[[], plants.Job], target: float, _: Path) -> None:
    """Exact MPC beside a known cost, and then relax-and-round."""
    job = build()
    report("cost", mpc_run(job)[0].l_mean, at_most=target)
    if job.system.n_integers:
        mpc_run(job, relax=True)


def fishing(_: Path) -> None:
    """The integral of the squared error, whose published optimum is 1.3451."""
    run = mpc_run(replace(plants.fishing(), horizon=40))[0]
    report("integral", np.trapezoid(((run.states[0] - 1) ** 2).sum(1), dx=0.1), at_most=1.348)


JOBS: dict[str, Callable[[Path], None]] = {
    "home": home,
    "exact-home": exact_home,
    "peak": partial(exact_home, peak=True),
    "boiler": partial(small, plants.boiler, 0.1045),
    "rotation": partial(small, plants.piecewise_affine, 3.776),
    "units": partial(small, plants.three_units, 2.525),
    "fishing": fishing,
    "chillers": chillers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--jobs", nargs="*", choices=[*JOBS], default=[*JOBS])
    arguments = parser.parse_args()
    for name in arguments.jobs:
        print(name)
        JOBS[name](arguments.data)


if __name__ == "__main__":
    main()
