"""A problem's natural units, so that training does not depend on the user's."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from estimators.task.derivatives import cost_gradient
from estimators.training.networks import spread as column_spread
from ltof_gym.problems import Problem

SOLVED_ROWS = 24
PROBES = 8
#: With integers and more variables than this, each solve takes seconds.
MANY_VARIABLES = 2_000
#: A move below this share of a value, or of another variable's effect, may be a solver's noise.
NOISE = 1e-5


@dataclass(eq=False)
class Units:
    """Typical sizes, measured at the optima of a few rows.

    Attributes
    ----------
    optima, params : ndarray
        The solved rows.
    centre, scale : ndarray of shape (n_variables,)
        A typical decision, and how far each variable moves from it.
    cost : float
        The cost of moving one variable by its scale.
    inequalities, equalities : ndarray
        The length of each constraint's gradient, with variables counted in their scales.
    """

    optima: np.ndarray
    params: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    cost: float
    inequalities: np.ndarray
    equalities: np.ndarray


def measure_units(
    problem: Problem, params: np.ndarray, rng: np.random.Generator, seconds: float = np.inf
) -> Units:
    """Solve the first few rows of `params`, and probe the problem around their optima."""
    quick = copy.copy(problem)
    # Sizes need no proof of optimality.
    quick.n_starts, quick.gap, quick.max_nodes = 1, 0.05, 200
    is_slow = problem.integrality.any() and problem.n_variables > MANY_VARIABLES
    sample = params[: SOLVED_ROWS // 4 if is_slow else SOLVED_ROWS]
    # A search that runs out of its share of the fit's `seconds` still gives its best point.
    quick.time_limit = min(problem.time_limit or np.inf, max(seconds / 4 / len(sample), 1.0))
    solution = quick.solve(sample, n_jobs=1, cache=False)
    if len(params) > SOLVED_ROWS and np.allclose(solution.x, solution.x[0], NOISE, 0.0):
        # Only rare rows move the optimum, as with intermittent demand.
        oddity = np.abs((params - np.median(params, 0)) / column_spread(params)).max(1)
        sample = np.vstack([sample, params[np.argsort(oddity)[-SOLVED_ROWS // 4 :]]])
        solution = quick.solve(sample, n_jobs=1, cache=False)
    if not solution.solved.any():
        solution = problem.solve(sample[:4])
    if not solution.solved.any():
        raise ValueError(
            f"The problem has no solution for any of {len(sample)} rows of parameters: the "
            f"solver's verdict is '{solution.status[0]}'. Check its constraints and the data."
        )
    solved = np.flatnonzero(solution.solved)
    optima, sample = solution.x[solved], sample[solved]
    scale = _variable_scales(problem, optima, sample)

    # Other rows' parameters give the cost a slope where the optimum itself has none.
    x = np.repeat(optima, PROBES, axis=0)
    step = 0.05
    moved = np.clip(x + step * scale * rng.normal(size=x.shape), problem.lower, problem.upper)
    others = sample[rng.integers(len(sample), size=len(x))]
    with np.errstate(all="ignore"):
        pairs = zip(problem.evaluate(x, others), problem.evaluate(moved, others), strict=True)
        cost, inequalities, equalities = (_size(after - before) / step for before, after in pairs)
    cost = float(cost) / np.sqrt(problem.n_variables)
    return Units(optima, sample, optima.mean(0), scale, cost, inequalities, equalities)


def _size(changes: np.ndarray) -> np.ndarray:
    size = np.sqrt(np.mean(np.nan_to_num(changes, posinf=0.0, neginf=0.0) ** 2, axis=0))
    return np.where(size > 0, size, 1.0)


def _variable_scales(problem: Problem, optima: np.ndarray, params: np.ndarray) -> np.ndarray:
    """Each variable's spread over the optima, or for one that rests, a move that would matter.

    Variables are compared only through their effect on the cost or on a row, so each may have its
    own unit.
    """
    spread, size, width = optima.std(0), np.abs(optima).max(0), problem.upper - problem.lower
    slopes = _slopes(problem, optima, params)
    if 0 < (slopes @ size)[0] < NOISE**2 * np.abs(problem.cost(optima, params)).min():
        # Every optimum is zero but for rounding.
        spread = size = np.zeros(len(size))
    # A solver leaves a variable that rests on a bound a hair away from it.
    entries = _relative(slopes, np.maximum(spread, size / 10)).tocoo()
    dwarfed = np.isin(range(len(size)), entries.col[entries.data * size[entries.col] < NOISE])
    moves = (spread > NOISE * size) & (problem.integrality | ~dwarfed)
    usual = np.where(moves, spread, 0.0) if moves.any() else size / 10
    typical = float(np.median(usual[usual > 0])) if usual.any() else 1.0
    if problem.simplex_total is not None:
        return np.full(len(spread), max(np.sqrt(np.mean(spread**2)), typical / 10))

    influence = _relative(slopes, usual).max(0).toarray().ravel()
    resting = np.divide(1.0, influence, out=np.full(len(spread), typical), where=influence > 0)
    resting = np.minimum(np.maximum(resting, size / 10), np.where(width > 0, width / 4, np.inf))
    scale = np.where(moves, spread, resting)
    # So few rows can't tell similar spreads apart, and equal scales keep projections Euclidean.
    return np.where(np.abs(np.log(scale / typical)) < np.log(3), typical, scale)


def _slopes(problem: Problem, optima: np.ndarray, params: np.ndarray) -> sparse.csr_array:
    """The absolute slopes of the cost, and then of each linear row."""
    gradients = cost_gradient(problem, torch.tensor(optima), torch.tensor(np.roll(params, 1, 0)))
    cost = np.abs(gradients.nan_to_num(0.0, 0.0, 0.0).numpy()).mean(0, keepdims=True)
    rows = (part.sparse_matrix for part in (problem.linear_inequalities, problem.linear_equalities))
    return abs(sparse.vstack([sparse.csr_array(cost), *rows], format="csr"))


def _relative(slopes: sparse.csr_array, moves: np.ndarray) -> sparse.csr_array:
    """Each row of `slopes` over the largest effect that one of the `moves` has on it."""
    largest = (slopes * moves).max(1).toarray().ravel()
    inverse = np.divide(1.0, largest, out=np.zeros(len(largest)), where=largest > 0)
    return sparse.diags_array(inverse) @ slopes
