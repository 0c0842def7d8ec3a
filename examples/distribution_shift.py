"""Why a pretrained proxy can't stand in for the solver in end-to-end training.

The proxy learns to solve portfolios for realistic returns, and is accurate only there (left).
A predictor trained through it is free to leave that region, and does (right). This is the
distribution shift that Kotary et al. describe in "Predict-Then-Optimize by Proxy".
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from estimators import EPORegressor, LtOFRegressor
from ltof_gym.datasets import make_portfolio
from ltof_gym.metrics import relative_regret


def main(arguments: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="use few rows and epochs")
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args(arguments)
    rows, assets, epochs = (300, 8, 2) if args.short else (6_000, 50, None)
    problem, X, y = make_portfolio(rows, feature_depth=2, n_assets=assets, random_state=0)
    split = rows * 5 // 6
    training, test, truth = (X[:split], y[:split]), X[split:], y[split:]
    mean, deviation = training[1].mean(0), training[1].std(0)

    def distance(params: np.ndarray) -> float:
        """From the training mean, in deviations: about 1 for the real returns."""
        return float(np.sqrt(np.mean(((params - mean) / deviation) ** 2)))

    proxy = LtOFRegressor(problem, "ld", epochs=epochs, random_state=0).fit(training[1])

    def proxy_error(params: np.ndarray) -> float:
        return 100 * relative_regret(problem, proxy.predict(params), params)

    direction = np.random.default_rng(0).normal(size=truth.shape) * deviation
    shifted = [truth + size * direction for size in np.linspace(0, 4, 9)]
    through_proxy = EPORegressor(
        problem, proxy=FrozenEstimator(proxy), pretrain=False, epochs=epochs, random_state=0
    )
    models = {
        "EPO by proxy": through_proxy,
        "EPO by solver": EPORegressor(problem, epochs=epochs, random_state=0),
        "LtOF": LtOFRegressor(problem, epochs=epochs, random_state=0),
    }
    table = {}
    for name, model in models.items():
        estimates = model.fit(*training).predict_parameters(test)
        table[name] = {
            "regret %": -100 * model.score(test, truth),
            "regret % if solved": 100 * relative_regret(problem, problem.solve(estimates).x, truth),
            "distance": distance(estimates),
            "proxy's error %": proxy_error(estimates),
        }
    results = pd.DataFrame(table).T
    print(results.round(2).to_string())

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    left.plot(
        [*map(distance, shifted)],
        [*map(proxy_error, shifted)],
        "o-",
        label="returns with added noise",
    )
    drift = table["EPO by proxy"]
    left.plot(drift["distance"], drift["proxy's error %"], "r*", ms=14, label="EPO's estimates")
    left.set_xlabel("distance from the training mean, in deviations")
    left.set(ylabel="regret %", ylim=(0, None), title="The frozen proxy as a solver")
    left.legend()
    bars = results[["regret %", "regret % if solved"]]
    bars.plot.bar(ax=right, rot=0, ylabel="test regret %", title="Deciding from features")
    right.legend(["its decisions", "its estimates, given to the solver"])
    args.output.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.output / "distribution_shift.png", dpi=120)
    print(f"Saved {args.output / 'distribution_shift.png'}")
    return table


if __name__ == "__main__":
    main()
