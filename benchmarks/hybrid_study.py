"""Default policies on random hybrid plants that the defaults never saw, against exact MPC."""

import argparse
import math
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import report, timed
from benchmarks.random_hybrid import random_job
from estimators import DPCPolicy, MPCPolicy
from ltof_gym.control.simulation import Run


def settled_cost(run: Run, unit_price: float) -> float:
    """The priced cost of a run, with what it took from the stores bought back."""
    taken = run.states[0, 0].sum() - run.states[0, -1].sum()
    return float(run.priced_costs.sum() + unit_price * taken)


def study(seed: int, n_steps: int) -> dict[str, Any]:
    job = random_job(seed, n_steps)
    system: Any = job.system
    # The default amount of work, which a busy machine must not cut short.
    policy = DPCPolicy(system, job.horizon, max_seconds=math.inf, random_state=0)
    seconds = timed(lambda: policy.fit(*job.scenarios()))[1]
    ours, theirs = job.run(policy), job.run(MPCPolicy(system, job.horizon, gap=1e-3).fit())
    # What MPC paid on average for a unit of the demand.
    price = theirs.costs.sum() / theirs.signals[0, :, 0].sum()
    return {
        "seed": seed,
        "states": system.n_states,
        "continuous": system.n_inputs,
        "integer": system.n_integers,
        "ratio": settled_cost(ours, price) / settled_cost(theirs, price),
        "violating": ours.violation_share,
        "MPC violating": theirs.violation_share,
        "MPC unsolved": theirs.unsolved_share,
        "fit s": seconds,
        "features": system.features,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--plants", type=int, default=30)
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    rows = []
    for index in range(arguments.plants):
        rows.append(study(arguments.first_seed + index, arguments.steps))
        print(pd.DataFrame(rows[-1:]).round(3).to_string(index=False, header=not index), flush=True)
    table = pd.DataFrame(rows)
    report("median cost over exact MPC's", float(np.median(table["ratio"])), at_most=1.01)
    report("worst cost over exact MPC's", table["ratio"].max(), at_most=1.05)
    alone = (table["violating"] > 0) & (table["MPC violating"] == 0)
    report("plants with a violation where MPC has none", alone.sum(), at_most=0)


if __name__ == "__main__":
    main()
