"""Train a portfolio model and a building controller, and show each beside its baselines."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from estimators import DPCPolicy, LtOFRegressor, MPCPolicy, compare
from ltof_gym import simulate
from ltof_gym.datasets import make_portfolio, make_scenarios, read_series
from ltof_gym.plots import plot_closed_loop
from ltof_gym.systems import building

HORIZON = 30
PLOTTED_STEPS = 288  # One day.


def show(title: str, table: pd.DataFrame) -> pd.DataFrame:
    """Print a table of `compare`, with its short times in microseconds."""
    short = [name for name in ("decision_seconds", "batch_seconds") if name in table]
    table[short] *= 1e6
    table = table.rename(columns={name: name.replace("seconds", "us") for name in short})
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}", flush=True)
    return table


def decide(n_samples: int, **training: Any) -> pd.DataFrame:
    problem, X, y = make_portfolio(n_samples, feature_depth=4, random_state=0)
    cut = n_samples * 4 // 5
    model = LtOFRegressor(problem, random_state=0, **training).fit(X[:cut], y[:cut])
    table = compare(model, X[cut:], y[cut:], train=None if training else (X[:cut], y[:cut]))
    return show("Portfolio of 50 assets, from features of their returns", table)


def control(loads: Any, picture: Path, **training: Any) -> pd.DataFrame:
    system = building()
    X, y = make_scenarios(system, HORIZON, random_state=0)
    policy = DPCPolicy(system, HORIZON, random_state=0, **training).fit(X, y)
    table = show("Heated building, in closed loop", compare(policy, disturbances=loads))

    day = loads[: PLOTTED_STEPS + HORIZON - 1]
    exact = simulate(system, MPCPolicy(system, HORIZON).fit(), day)
    axes = plot_closed_loop(exact, label="exact MPC")
    plot_closed_loop(simulate(system, policy, day), axes=axes, label="DPCPolicy")
    picture.parent.mkdir(parents=True, exist_ok=True)
    axes[0].figure.savefig(picture, dpi=110)
    print(f"\nSaved the closed loop to {picture}")
    return table


def main() -> tuple[pd.DataFrame, pd.DataFrame]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--loads",
        type=Path,
        help="a CSV file with the heat demands d1 and d2 in five-minute steps, to run the "
        "controller on; training always uses synthetic loads",
    )
    parser.add_argument("--output", type=Path, default=Path("output"), help="the picture's folder")
    parser.add_argument("--short", action="store_true", help="barely train, as a quick check")
    options = parser.parse_args()

    system = building()
    loads: Any = system.sample_signals(60 if options.short else 2016, np.random.default_rng(1))
    if options.loads:
        try:
            loads = read_series(options.loads)
            # A fault in the file should show before the training, not after it.
            make_scenarios(system, HORIZON, disturbances=loads, n_samples=1)
        except (OSError, ValueError) as error:
            parser.error(f"{options.loads}: {error}")
    training = {"epochs": 1} if options.short else {}
    portfolio = decide(200 if options.short else 10_000, **training)
    return portfolio, control(loads, options.output / "closed_loop.png", **training)


if __name__ == "__main__":
    main()
