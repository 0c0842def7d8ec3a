"""A problem's natural units, so that training does not depend on the user's."""

import copy
from dataclasses import dataclass

import numpy as np
import torch

from estimators.task.derivatives import cost_gradient
from ltof_gym.problems import Problem

SOLVED_ROWS = 24
PROBES = 8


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


def measure_units(problem: Problem, params: np.ndarray, rng: np.random.Generator) -> Units:
    """Solve the first few rows of `params`, and probe the problem around their optima."""
    quick = copy.copy(problem)
    quick.n_starts = 1
    sample = params[:SOLVED_ROWS]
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
    spread, size, width = optima.std(0), np.abs(optima).max(0), problem.upper - problem.lower
    # A solver leaves a variable that rests on a bound a hair away from it.
    moves = spread > np.maximum(1e-6 * size, np.clip(1e-5 * spread.max(), 1e-8, 1e-6))
    typical = size.max() / 10 if size.max() > problem.tolerance else 1.0
    if moves.any():
        typical = float(np.median(spread[moves]))
    if problem.simplex_total is not None:
        return np.full(len(spread), max(np.sqrt(np.mean(spread**2)), typical / 10))

    # A resting variable takes its scale from its bounds, or from how steeply it moves the cost.
    gradients = cost_gradient(problem, torch.tensor(optima), torch.tensor(np.roll(params, 1, 0)))
    slopes = np.abs(gradients.nan_to_num(0.0, 0.0, 0.0).numpy()).mean(0)
    effects = (slopes * spread)[moves & (slopes > 0)]
    by_slope = np.full(len(spread), typical)
    if len(effects):
        np.divide(np.median(effects), slopes, out=by_slope, where=slopes > 1e-12 * slopes.max())
    by_slope = np.maximum(by_slope, size / 10)
    bounded = np.isfinite(width) & (width > 0)
    resting = np.where(bounded, np.minimum(width / 4, 10 * by_slope), by_slope)
    scale = np.where(moves, spread, resting)
    # So few rows can't tell similar spreads apart, and equal scales keep projections Euclidean.
    return np.where(np.abs(np.log(scale / typical)) < np.log(3), typical, scale)
