"""DPCPolicy against exact MPC on two held-out weeks of the tariff example."""

import argparse

import numpy as np

from benchmarks.measure import report, seconds_per_call
from estimators import DPCPolicy, MPCPolicy
from examples.tariff_building import HORIZON, START, heating_season, tariff_building
from ltof_gym import simulate
from ltof_gym.control.simulation import Run
from ltof_gym.datasets import make_scenarios


def describe(name: str, run: Run) -> None:
    print(
        f"{name:16} {24 * run.l_mean:.3f} EUR a day, {24 * run.priced_costs.mean():.3f} with "
        f"{run.violations.sum():.3f} K h of violation priced, {run.unsolved_share:.1%} unsolved, "
        f"{1e6 * run.step_seconds:.0f} us a step"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=336, help="exact MPC takes 1 s for each")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    system, log = tariff_building(), heating_season()
    train, test = log[: len(log) * 2 // 3], log[len(log) * 2 // 3 :]

    def run(policy: object) -> Run:
        return simulate(system, policy, test, START, n_steps=arguments.hours)

    exact = run(MPCPolicy(system, HORIZON).fit())
    describe("exact MPC", exact)
    describe("relax and round", run(MPCPolicy(system, HORIZON, relax=True).fit()))
    costs = []
    for seed in range(arguments.seeds):
        X, y = make_scenarios(system, HORIZON, disturbances=train, random_state=seed)
        policy = DPCPolicy(system, HORIZON, random_state=seed).fit(X, y)
        learned = run(policy)
        describe(f"DPC in {policy.fit_seconds_:.0f} s", learned)
        costs.append(learned.priced_costs.mean())
    excess = 100 * (np.mean(costs) / exact.priced_costs.mean() - 1)
    report("% above exact MPC, violations priced", excess, at_most=2)
    step, row = policy.compile(), X[0]
    seconds = seconds_per_call(lambda: step(row))
    print(f"compiled step: {1e6 * seconds:.1f} us")
    report("exact MPC's time over the compiled step's", exact.step_seconds / seconds, at_least=100)


if __name__ == "__main__":
    main()
