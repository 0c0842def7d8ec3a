"""The default policy at horizon 30: its cost over many seeds, its fit time and its memory."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.building_mpc import PUBLISHED
from benchmarks.building_table import TARGETS, learned_run, violating_steps
from benchmarks.measure import peak_megabytes, report
from estimators import DPCPolicy
from ltof_gym.datasets import make_scenarios
from ltof_gym.systems import building

HORIZON, PAPER_ROWS = 30, 28_000


def paper_epoch_seconds() -> float:
    """One epoch of the paper's recipe: a fit of three epochs less a fit of one, halved."""
    X, _ = make_scenarios(
        building(0), HORIZON, n_samples=PAPER_ROWS, n_steps=HORIZON, random_state=0
    )
    one, three = (
        DPCPolicy(building(), HORIZON, recipe="paper", epochs=epochs).fit(X).fit_seconds_
        for epochs in (1, 3)
    )
    return (three - one) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--persistence", type=float, help="0 trains on the paper's own law")
    parser.add_argument("--epochs", type=int, help="fewer than the default, for a quick look")
    arguments = parser.parse_args()
    system = building() if arguments.persistence is None else building(arguments.persistence)

    costs, seconds, violations = [], [], 0
    for seed in range(arguments.seeds):
        policy, run = learned_run(arguments.data, system, "auto", HORIZON, seed, arguments.epochs)
        costs.append(run.l_mean)
        seconds.append(policy.fit_seconds_)
        violations += violating_steps(run)
        print(f"seed {seed}: {run}, fitted in {policy.fit_seconds_:.1f} s", flush=True)
    report("mean l_mean", float(np.mean(costs)), at_most=TARGETS[HORIZON])
    report("worst l_mean, against exact MPC's", max(costs), at_most=PUBLISHED[HORIZON])
    report("violations", violations, at_most=0)
    # NeuroMANCER took 6.8 s for an epoch of the paper's recipe on this class of machine.
    report("median fit seconds", np.median(seconds), at_most=20)
    # Read before the paper's recipe runs, since that needs more.
    report("peak MB", peak_megabytes(), at_most=1500)
    epoch = paper_epoch_seconds()
    print(f"median fit {np.median(seconds):.1f} s; an epoch of the paper's recipe {epoch:.1f} s")
    report("fit time in epochs of the paper's recipe", np.median(seconds) / epoch, at_most=3)


if __name__ == "__main__":
    main()
