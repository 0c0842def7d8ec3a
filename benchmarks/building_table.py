"""The mixed-integer DPC paper's table, for every method, beside the published figures."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.building_mpc import PUBLISHED, TEST_STEPS, mpc_run, paper_test_set
from benchmarks.measure import report
from estimators import DPCPolicy, ImitationPolicy
from ltof_gym import simulate
from ltof_gym.control.simulation import Run
from ltof_gym.datasets import make_scenarios
from ltof_gym.plots import plot_closed_loop
from ltof_gym.systems import LinearSystem, building

HORIZONS = (10, 15, 20, 25, 30, 40)
#: `l_mean` in the authors' evaluation log.
PAPER = {
    "exact": PUBLISHED,
    "sigmoid": dict(zip(HORIZONS, (6.819, 4.603, 4.199, 3.945, 3.892, 3.850), strict=True)),
    "gumbel": dict(zip(HORIZONS, (6.760, 4.799, 4.113, 3.933, 3.900, 3.863), strict=True)),
    "threshold": dict(zip(HORIZONS, (6.419, 4.535, 4.084, 3.907, 3.863, 3.840), strict=True)),
    "imitation": dict(zip(HORIZONS, (5.874, 4.481, 4.062, 3.965, 3.897, 4.998), strict=True)),
}
LAYERS = ("sigmoid", "gumbel", "threshold")
METHODS = ("relax", "imitation", *LAYERS, "auto")
TARGETS = {10: 3.90, 20: 3.85, 30: 3.838}


def learned_run(
    data: Path, system: LinearSystem, method: str, horizon: int, seed: int, epochs: int | None
) -> tuple[Any, Run]:
    """A policy trained on synthetic loads alone, and its run on the paper's test."""
    settings: dict[str, Any] = {"epochs": epochs, "random_state": seed}
    policy = (
        ImitationPolicy(system, horizon, **settings)
        if method == "imitation"
        else DPCPolicy(system, horizon, method, **settings)
    )
    policy.fit(*make_scenarios(system, horizon, random_state=seed))
    return policy, simulate(system, policy, *paper_test_set(data), n_steps=TEST_STEPS)


def table_row(method: str, horizon: int, fits: list[tuple[Any, Run]], exact: Run) -> dict[str, Any]:
    """The means over the seeds, and the worst seed's violations."""
    policies, runs = zip(*fits, strict=True)
    cost, learned = np.mean([run.l_mean for run in runs]), policies[0] is not None
    return {
        "horizon": horizon,
        "method": method,
        "l_mean": cost,
        "published": PAPER.get(method, {}).get(horizon, np.nan),
        "above exact %": 100 * (cost / exact.l_mean - 1),
        "step us": 1e6 * np.mean([run.step_seconds for run in runs]),
        "parameters": policies[0].n_parameters_ if learned else 0,
        "fit s": np.mean([policy.fit_seconds_ for policy in policies]) if learned else 0.0,
        "unsolved %": 100 * max(run.unsolved_share for run in runs),
        "violations": max(violating_steps(run) for run in runs),
    }


def violating_steps(run: Run) -> int:
    """The steps with a state out of bounds, plus those with an inadmissible action."""
    return round(run.violation_share * run.costs.size) + int(run.inadmissible.sum())


def judge(table: pd.DataFrame) -> None:
    for row in table.to_dict("records"):
        label = f"{row['method']} at horizon {row['horizon']}"
        if row["method"] in LAYERS and np.isfinite(row["published"]):
            report(label, row["l_mean"], at_most=row["published"])
        if row["method"] == "auto" and row["horizon"] in TARGETS:
            report(label, row["l_mean"], at_most=TARGETS[row["horizon"]])
    report(
        "violations of DPC", table[table.method.isin([*LAYERS, "auto"])].violations.sum(), at_most=0
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--horizons", type=int, nargs="+", default=HORIZONS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, help="fewer than the default, for a quick look")
    parser.add_argument("--output", type=Path, default=Path("output"))
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)

    rows = []
    for horizon in arguments.horizons:
        exact = mpc_run(arguments.data, horizon)
        rows.append(table_row("exact", horizon, [(None, exact)], exact))
        for method in arguments.methods:
            if method == "relax":
                fits = [(None, mpc_run(arguments.data, horizon, relax=True))]
            else:
                fits = [
                    learned_run(arguments.data, building(), method, horizon, seed, arguments.epochs)
                    for seed in range(arguments.seeds)
                ]
            rows.append(table_row(method, horizon, fits, exact))
            print(f"horizon {horizon}, {method}: {[round(run.l_mean, 4) for _, run in fits]}")
        axes = plot_closed_loop(exact, label="exact MPC")
        plot_closed_loop(fits[0][1], axes=axes, label=arguments.methods[-1])
        axes[0].set_xlim(0, 48)
        axes[0].figure.savefig(arguments.output / f"building_horizon_{horizon}.png")
    table = pd.DataFrame(rows)
    digits = {"l_mean": 5, "above exact %": 2, "step us": 1, "fit s": 1}
    print(table.round(digits).to_string(index=False, na_rep=""))
    judge(table)


if __name__ == "__main__":
    main()
