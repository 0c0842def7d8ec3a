"""DC3's nonconvex benchmark as plain learning to optimize, beside Πnet.

Training is timed in CPU seconds, because JAX uses every core it may.

python -m benchmarks.dc3
"""

import argparse
import importlib.util
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measure import report, seconds_per_call
from estimators import LtOFRegressor
from ltof_gym.datasets import make_dc3_benchmark
from ltof_gym.problems import NonconvexQP

TRAINING_ROWS, TEST_ROWS = 8_000, 100


def fit_pinet(
    problem: NonconvexQP, b: np.ndarray, batch_size: int, seed: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Πnet with its authors' tuned settings for this size, and a decaying learning rate."""
    import jax
    import jax.numpy as jnp
    import optax
    import pinet

    jax.config.update("jax_enable_x64", True)
    h = jnp.array(problem.h)[None, :, None]
    layer = pinet.Project(
        pinet.EqualityConstraint(jnp.array(problem.A)[None], jnp.array(b)[:1, :, None], var_b=True),
        pinet.AffineInequalityConstraint(jnp.array(problem.G)[None], jnp.full_like(h, -jnp.inf), h),
        equilibration_params=pinet.EquilibrationParams(max_iter=25, tol=1e-3, ord=2.0),
    )

    def decide(weights: Any, rows: Any) -> Any:
        values = rows
        for matrix, bias in weights[:-1]:
            values = jax.nn.relu(values @ matrix + bias)
        raw = pinet.ProjectionInstance(
            x=(values @ weights[-1][0] + weights[-1][1])[..., None],
            eq=pinet.EqualityConstraintsSpecification(b=rows[..., None]),
        )
        return layer.call(y_raw=raw, sigma=0.068, omega=1.7, n_iter=50, n_iter_bwd=25)[0].x[..., 0]

    def loss(weights: Any, rows: Any) -> Any:
        x = decide(weights, rows)
        return ((x @ problem.Q * x).sum(1) / 2 + jnp.sin(x) @ problem.zeta).mean()

    rng, batches, epochs = np.random.default_rng(seed), len(b) // batch_size, 25
    widths = pairwise([b.shape[1], 200, 200, problem.n_variables])
    weights = [(rng.normal(size=(m, n)) / np.sqrt(m), np.zeros(n)) for m, n in widths]
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-2, epochs * batches))

    @jax.jit
    def step(weights: Any, state: Any, rows: Any) -> Any:
        updates, state = optimizer.update(jax.grad(loss)(weights, rows), state)
        return optax.apply_updates(weights, updates), state

    state = optimizer.init(weights)
    for _ in range(epochs):
        for rows in rng.permutation(len(b))[: batches * batch_size].reshape(batches, -1):
            weights, state = step(weights, state, b[rows])
    weights, compiled = jax.block_until_ready(weights), jax.jit(decide)
    return lambda rows: np.asarray(compiled(weights, rows))


def summarize(
    name: str, problem: NonconvexQP, decide: Callable[..., np.ndarray], b: np.ndarray, fit: float
) -> float:
    """Print one line, and return the mean gap in percent."""
    test = b[:TEST_ROWS]
    x, optimum = decide(b)[:TEST_ROWS], problem.solve(test).require_solved("The gap").objective
    gap = 100 * float(np.mean((problem.objective(x, test) - optimum) / np.abs(optimum)))
    print(
        f"{name:18} gap {gap:.4f}%, violation {problem.violation(x, test).max():.1e}, "
        f"fit {fit:.1f} s, {seconds_per_call(lambda: decide(b)) / len(b) * 1e6:.1f} us a row"
    )
    return gap


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--pinet-batches", nargs="*", type=int, default=[2048])
    args = parser.parse_args()
    gaps, seconds = [], []
    # The first fit in a process also pays for imports, which the peer's time leaves out too.
    problem, b, _ = make_dc3_benchmark(50, n_variables=6, random_state=0)
    LtOFRegressor(problem, epochs=1).fit(b)
    for seed in reversed(args.seeds):
        problem, b, _ = make_dc3_benchmark(random_state=seed)
        training, test = b[:TRAINING_ROWS], b[TRAINING_ROWS:]
        with threadpool_limits(1):
            started = time.process_time()
            model = LtOFRegressor(problem, random_state=seed).fit(training)
            seconds.append(time.process_time() - started)
            gaps.append(summarize(f"auto, seed {seed}", problem, model.predict, test, seconds[-1]))
    report("gap in %", float(np.mean(gaps)), at_most=0.05)
    if importlib.util.find_spec("pinet") is None:
        print("pinet-hcnn is not installed, so the training times are not compared.")
        return
    for size in args.pinet_batches:
        started = time.process_time()
        decide = fit_pinet(problem, training, size, seed)
        took = time.process_time() - started
        summarize(f"Πnet, batch {size}", problem, decide, test, took)
        report(f"its training time over ours, batch {size}", took / np.mean(seconds), at_least=5)


if __name__ == "__main__":
    main()
