"""An epoch of end-to-end training on the portfolio, beside cvxpylayers and qpth.

Only the solver layer differs: the network, its starting weights and the batches are the same.

python -m benchmarks.epo
"""

import argparse
import importlib.util
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from benchmarks.measure import report
from estimators.decisions.baselines.epo_learners import ThroughSolver
from estimators.task.forecast.network import fit_network, parameter_network
from estimators.task.task import Task
from estimators.training.loop import seeded
from ltof_gym.datasets import make_portfolio
from ltof_gym.metrics import relative_regret
from ltof_gym.problems import Portfolio

TRAINING_ROWS = 8_000


def cvxpylayers(problem: Portfolio) -> Callable[[Tensor], Tensor]:
    import cvxpy as cp
    from cvxpylayers.torch import CvxpyLayer

    x, returns = cp.Variable(problem.n_variables), cp.Parameter(problem.n_variables)
    risk = problem.risk_aversion * cp.sum_squares(np.linalg.cholesky(problem.covariance).T @ x)
    model = cp.Problem(cp.Minimize(risk - returns @ x), [cp.sum(x) == 1, x >= 0])
    layer = CvxpyLayer(model, [returns], [x])
    return lambda estimate: layer(estimate)[0]


def qpth(problem: Portfolio) -> Callable[[Tensor], Tensor]:
    from qpth.qp import QPFunction

    n, hessian = problem.n_variables, torch.tensor(problem.quadratic_cost.dense_hessian)
    rules = [torch.tensor(a) for a in (-np.eye(n), np.zeros(n), np.ones((1, n)), np.ones(1))]
    layer = QPFunction(verbose=-1, eps=1e-6, check_Q_spd=False)
    return lambda estimate: layer(hessian, -estimate, *rules)


def run(name: str, make_layer: Any, args: argparse.Namespace) -> tuple[float, float]:
    """The fastest epoch's seconds, and the test regret in percent."""
    problem, X, y = make_portfolio(random_state=args.seed)
    with seeded(args.seed) as rng:
        task = Task(problem, X[:TRAINING_ROWS], y[:TRAINING_ROWS], False, rng)
        model = parameter_network(task) if args.from_scratch else fit_network(task).model
        task = replace(task, epochs=args.epochs)
        learner: Any = ThroughSolver(task, model)
        if make_layer is not None:
            layer = make_layer(problem)
            learner.solver = lambda params: (
                layer(params),
                torch.ones(len(params), dtype=torch.bool),
            )
        rows = task.split(task.X, task.y)[0]
        task.train(
            learner, (rows, None), name, steps=1, learning_rate=1e-2 if args.from_scratch else 1e-3
        )
    with torch.no_grad():
        x = problem.solve(model(torch.tensor(X[TRAINING_ROWS:])).numpy()).x
    seconds = min(epoch["seconds"] for epoch in task.history.epochs[-args.epochs :])
    regret = 100 * relative_regret(problem, x, y[TRAINING_ROWS:])
    print(f"{name:12} {seconds:.2f} s an epoch, regret {regret:.3f}%", flush=True)
    return seconds, regret


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--from-scratch", action="store_true", help="skip the two-stage start")
    args = parser.parse_args()
    with threadpool_limits(1):
        seconds, regret = run("ours", None, args)
        for peer in (qpth, cvxpylayers):
            name = peer.__name__
            if importlib.util.find_spec(name) is None:
                print(f"{name} is not installed, so it is not compared.")
                continue
            peer_seconds, peer_regret = run(name, peer, args)
            report(f"{name}'s epoch over ours", peer_seconds / seconds, at_least=5)
            report(f"our regret over {name}'s", regret / peer_regret, at_most=1.03)


if __name__ == "__main__":
    main()
