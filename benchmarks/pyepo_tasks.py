"""PyEPO's shortest-path and knapsack benchmarks, with its SPO+ run beside our estimators.

PyEPO solves with Gurobi, whose pip package allows models of this size. Its OR-Tools backend is
slower, and is reported to clash with highspy in one process.
"""

import argparse
import contextlib
import io
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

from benchmarks.measure import report
from estimators import EPORegressor, LtOFRegressor, TwoStageRegressor
from ltof_gym.datasets.combinatorial import grid_arcs, knapsack, shortest_path
from ltof_gym.problems import Problem

TRAINING_ROWS, GRID = 1_000, (5, 5)
BATCH_SIZE, LEARNING_RATE = 32, 1e-2
OURS: dict[str, Callable[[Problem, int], Any]] = {
    "LtOFRegressor": lambda problem, seed: LtOFRegressor(problem, random_state=seed),
    "EPORegressor": lambda problem, seed: EPORegressor(problem, "spo+", random_state=seed),
    "TwoStageRegressor": lambda problem, seed: TwoStageRegressor(problem, random_state=seed),
}


def cpu_timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result of one call, and its processor seconds over all threads."""
    start = time.process_time()
    return work(), time.process_time() - start


def task(name: str, rows: int, seed: int) -> tuple[Problem, Any, np.ndarray, np.ndarray]:
    """Our problem, PyEPO's model of it, and data from PyEPO's generator."""
    import pyepo

    settings = {"deg": 4, "noise_width": 0.5, "seed": seed}
    if name == "shortest path":
        X, y = pyepo.data.shortestpath.genData(rows, 5, GRID, **settings)
        model = pyepo.model.shortestPathModel(GRID)
        assert np.array_equal(model.arcs, grid_arcs(GRID))
        return shortest_path(GRID), model, X, y.astype(float)
    weights, X, y = pyepo.data.knapsack.genData(rows, 5, 32, dim=2, **settings)
    capacities = np.full(2, 20.0)
    model = pyepo.model.knapsackModel(weights, capacities)
    return knapsack(weights, capacities), model, X, y.astype(float)


def train_pyepo(model: Any, X: np.ndarray, y: np.ndarray, hidden: int, epochs: int) -> Any:
    """A predictor trained by PyEPO's SPO+, the solving of its labels included."""
    import pyepo

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        data = pyepo.data.dataset.optDataset(model, X, y)
        loss = pyepo.func.SPOPlus(model, processes=1)
    network: torch.nn.Module = torch.nn.Linear(X.shape[1], y.shape[1])
    if hidden:
        layers = torch.nn.Linear(X.shape[1], hidden), torch.nn.Linear(hidden, y.shape[1])
        network = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1])
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE)
    for _ in range(epochs):
        for features, *truth in torch.utils.data.DataLoader(data, BATCH_SIZE, shuffle=True):
            optimizer.zero_grad()
            loss(network(features), *truth).backward()
            optimizer.step()
    return network


def run(name: str, seed: int, options: Any) -> Iterator[tuple[str, tuple[float, float]]]:
    """The test regret and training time of each contender on one data set."""
    problem, model, X, y = task(name, TRAINING_ROWS + options.test_rows, seed)
    training, (X, y) = (
        (X[:TRAINING_ROWS], y[:TRAINING_ROWS]),
        (X[TRAINING_ROWS:], y[TRAINING_ROWS:]),
    )
    model._model.Params.Threads = 1
    few = [part[:64] for part in training]
    # Neither side pays for its imports and first calls.
    train_pyepo(model, *few, 0, 1)
    LtOFRegressor(problem, epochs=1).fit(*few).predict(few[0])

    # Gurobi solves every estimate and every reference, so both sides are judged alike.
    def solved(costs: np.ndarray) -> np.ndarray:
        return np.array([(model.setObj(row), model.solve()[0])[1] for row in costs]).round()

    optima = problem.cost(solved(y), y)

    def regret(x: np.ndarray) -> float:
        assert problem.violation(x, y).max() <= problem.tolerance
        return float((problem.cost(x, y) - optima).sum() / np.abs(optima).sum())

    for hidden, epochs in product(options.hidden, options.epochs):
        torch.manual_seed(seed)
        network, seconds = cpu_timed(partial(train_pyepo, model, *training, hidden, epochs))
        estimate = network(torch.tensor(X).float()).detach().numpy()
        label = f"PyEPO SPO+, {f'{hidden} hidden units' if hidden else 'linear'}, {epochs} epochs"
        yield label, (regret(solved(estimate)), seconds)
    for label, build in OURS.items():
        fitted, seconds = cpu_timed(partial(build(problem, seed).fit, *training))
        own = isinstance(fitted, LtOFRegressor)
        x = fitted.predict(X) if own else solved(fitted.predict_parameters(X))
        yield label, (regret(x), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=["shortest path", "knapsack"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--test-rows", type=int, default=1_000)
    parser.add_argument("--epochs", nargs="+", type=int, default=[10], help="PyEPO's epochs")
    parser.add_argument("--hidden", nargs="+", type=int, default=[0], help="PyEPO's widths")
    options = parser.parse_args()
    try:
        import gurobipy  # noqa: F401
        import pyepo  # noqa: F401
    except ImportError as error:
        raise SystemExit(f"This benchmark needs the bench extra: {error}") from error
    for name in options.tasks:
        results = defaultdict(list)
        for seed in options.seeds:
            for label, figures in run(name, seed, options):
                results[label].append(figures)
        means = {label: np.mean(figures, 0) for label, figures in results.items()}
        print(f"\n{name}: relative regret, processor seconds to train")
        for label, (regret, seconds) in means.items():
            print(f"  {label:40} {regret:7.2%} {seconds:7.2f}")
        theirs = min((figures for label, figures in means.items() if label not in OURS), key=tuple)
        for label in OURS:
            ratios = means[label] / theirs
            report(f"{label}, regret over that of PyEPO's best", ratios[0], at_most=1)
            report(f"{label}, training time over that one's", ratios[1], at_most=0.5)


if __name__ == "__main__":
    main()
