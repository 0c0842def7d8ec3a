"""Default policies on the outside hybrid plants: cost, violations, fit time and step time."""

import argparse
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import hybrid_plants as plants
from benchmarks.measure import peak_megabytes, report, timed
from estimators import DPCPolicy, MPCPolicy
from ltof_gym.control.simulation import Run

#: The cost that each plant must reach: a bill for the homes, and otherwise that of a step.
TARGETS = {"chillers2": 74.8, "chillers3": 95.4, "home": 67.0, "peak": 85.0, "boiler": 0.100}
TARGETS |= {"units": 2.57, "pwa": 3.85, "heater": 0.028}
#: How many times faster than MPC the compiled step must be.
SPEEDUPS, MPC_STEPS = {"home": 100, "chillers2": 1_000}, 24


def jobs(data: Path) -> dict[str, Callable[[], plants.Job]]:
    return {
        "chillers2": partial(plants.chillers, data, 2),
        "chillers3": partial(plants.chillers, data, 3),
        "home": partial(plants.home, data),
        "peak": partial(plants.home, data, peak=True),
        "boiler": plants.boiler,
        "units": plants.three_units,
        "pwa": plants.piecewise_affine,
        "heater": plants.heater,
    }


def speedup(job: plants.Job, policy: DPCPolicy, run: Run) -> float:
    """MPC's time for a step over the compiled policy's, on the observations of `run`."""
    layout, step, system = job.system.layout(job.horizon), policy.compile(), job.system
    memory, rows = system.actions.initial_memory(), []
    for k, action in enumerate(run.actions[0, : -job.horizon]):
        rows.append(layout.join(run.states[0, k], run.signals[0, k : k + job.horizon], memory))
        memory = system.actions.next_memory(memory, action)
    ours = timed(lambda: [step(row) for row in rows])[1] / len(rows)
    mpc = MPCPolicy(system, job.horizon, gap=0.01).fit().compile()
    theirs = timed(lambda: [mpc(row) for row in rows[:MPC_STEPS]])[1] / MPC_STEPS
    print(f"  a step takes {1e6 * ours:.1f} us, and MPC's {1e3 * theirs:.1f} ms")
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--plants", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    for name in arguments.plants:
        job, costs, times = jobs(arguments.data)[name](), [], []
        for seed in arguments.seeds:
            # The default amount of work, which a busy machine must not cut short.
            policy = DPCPolicy(job.system, job.horizon, max_seconds=math.inf, random_state=seed)
            times.append(timed(partial(policy.fit, *job.scenarios(seed)))[1])
            run = job.run(policy)
            costs.append(plants.home_bill(run) if name in ("home", "peak") else run.l_mean)
            print(
                f"{name}, seed {seed}: {costs[-1]:.5g}, violating in {run.violation_share:.2%} of "
                f"steps, ending at {run.states[0, -1].round(2)}; {policy.report_.chosen} in "
                f"{times[-1]:.0f} s",
                flush=True,
            )
        report(f"{name}: mean cost", float(np.mean(costs)), at_most=TARGETS[name])
        report(f"{name}: longest fit in seconds", max(times), at_most=90)
        if name in SPEEDUPS:
            report(f"{name}: speed over MPC", speedup(job, policy, run), at_least=SPEEDUPS[name])
    report("peak MB", peak_megabytes(), at_most=1_000)


if __name__ == "__main__":
    main()
