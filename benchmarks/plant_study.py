"""Default policies on random plants that the defaults never saw, against relax-and-round MPC."""

import argparse
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import report
from benchmarks.random_plants import RandomPlant, random_plant, rescaled
from estimators import DPCPolicy, MPCPolicy
from ltof_gym import simulate
from ltof_gym.control.simulation import Run
from ltof_gym.datasets import make_scenarios


def tested(plant: RandomPlant, policy: Any) -> Run:
    return simulate(plant.system, policy, plant.test, plant.initial_states)


def fitted(plant: RandomPlant, epochs: int | None) -> DPCPolicy:
    X, y = make_scenarios(plant.system, plant.horizon, disturbances=plant.train, random_state=0)
    return DPCPolicy(plant.system, plant.horizon, epochs=epochs, random_state=0).fit(X, y)


def violation(run: Run) -> float:
    """The violations of a run, in state scales. Rounding error is not counted."""
    shares = run.violations / run.system.scales.state
    return float(shares[shares > 1e-6].sum())


def study(seed: int, rescale: bool, epochs: int | None) -> dict[str, Any]:
    plant = random_plant(seed)
    system, policy = plant.system, fitted(plant, epochs)
    ours = tested(plant, policy)
    theirs = tested(plant, MPCPolicy(system, plant.horizon, relax=True).fit())
    row = {
        "seed": seed,
        "states": system.n_states,
        "continuous": system.n_inputs,
        "integer": system.n_integers,
        "radius": plant.spectral_radius,
        "cost ratio": ours.l_mean / theirs.l_mean,
        "priced ratio": ours.priced_costs.mean() / theirs.priced_costs.mean(),
        "violation": violation(ours),
        "MPC violation": violation(theirs),
        "inadmissible": int(ours.inadmissible.sum()),
        "fit s": policy.fit_seconds_,
        "rescaled %": np.nan,
    }
    if rescale:
        other = rescaled(plant, seed)
        row["rescaled %"] = 100 * abs(tested(other, fitted(other, epochs)).l_mean / ours.l_mean - 1)
    return row


def fit_growth(seed: int, epochs: int | None) -> None:
    counts = (1, 2, 4, 6)
    plants = [random_plant(seed, n_states=8, n_inputs=1, n_integers=n) for n in counts]
    seconds = [fitted(plant, epochs).fit_seconds_ for plant in plants]
    for plant, time in zip(plants, seconds, strict=True):
        combinations = np.prod([len(levels) for levels in plant.system.integer_values])
        print(
            f"{plant.system.n_integers} integer inputs, {combinations} combinations: {time:.1f} s"
        )
    report("fit time with 6 integer inputs over 1", seconds[-1] / seconds[0], at_most=6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--plants", type=int, default=20)
    parser.add_argument("--rescaled", type=int, default=3, help="plants also fitted in other units")
    parser.add_argument("--epochs", type=int, help="fewer than the default, for a quick look")
    arguments = parser.parse_args()
    rows = []
    for index in range(arguments.plants):
        rows.append(
            study(arguments.first_seed + index, index < arguments.rescaled, arguments.epochs)
        )
        print(pd.DataFrame(rows[-1:]).round(3).to_string(index=False, header=not index), flush=True)
    table = pd.DataFrame(rows)
    print(f"median cost ratio {table['cost ratio'].median():.3f}")
    report("inadmissible actions", table["inadmissible"].sum(), at_most=0)
    report("share no worse than MPC", (table["cost ratio"] <= 1).mean(), at_least=0.9)
    report("worst cost ratio", table["cost ratio"].max(), at_most=1.05)
    more = table["violation"] > table["MPC violation"]
    report("plants with more violation than MPC", more.sum(), at_most=0)
    if arguments.rescaled:
        report("largest % change with the units", table["rescaled %"].max(), at_most=1)
    fit_growth(arguments.first_seed, arguments.epochs)


if __name__ == "__main__":
    main()
