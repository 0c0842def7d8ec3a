"""What a few optima say about a grid: which limits bind, at what price, and how the cost bends."""

import numpy as np
import torch
from scipy.optimize import nnls

from ltof_gym.problems import ACOPF

#: A limit or bound with less room than this counts as binding.
BINDING = 1e-4
PROBE = 1e-5
CHUNK_ROWS = 256
HESSIAN_ROWS = 12
#: The least curvature, relative to each set-point's own.
FLOOR = 1e-3
#: The curvature added across limits that nearly always bind, where it changes no step.
STIFFENING = 0.3


def slopes(problem: ACOPF, x: np.ndarray, loads: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of `x`, the gradient of ``weights @ [cost, *limits]`` under one row of loads."""
    x, weights = np.atleast_2d(x), np.atleast_2d(weights)
    count, parts = max(len(x), len(weights)), []
    for first in range(0, count, CHUNK_ROWS):
        rows = np.arange(first, min(count, first + CHUNK_ROWS))
        points = torch.tensor(x[rows % len(x)], requires_grad=True)
        cost, limits, _ = problem.evaluate(points, torch.tensor(loads).expand(len(rows), -1))
        values = torch.column_stack([cost, limits[:, :-1]])
        total = (values * torch.tensor(weights[rows % len(weights)])).sum()
        parts.append(torch.autograd.grad(total, points)[0].numpy())
    return np.vstack(parts)


def sides(problem: ACOPF, x: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """For each row, -1, 0 or 1 for each set-point's bounds, then 0 or 1 for each limit."""
    limits = problem.evaluate(x, loads).inequalities[:, :-1]
    bounds = 1.0 * (x > problem.upper - BINDING) - (x < problem.lower + BINDING)
    return np.hstack([bounds, limits > -BINDING])


def multipliers(problem: ACOPF, x: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """The limits' multipliers at one optimum: those that best cancel the cost's gradient."""
    bounds, limits = np.split(sides(problem, x[None], loads[None])[0], [len(x)])
    binding = np.flatnonzero(limits)
    gradients = slopes(problem, x, loads, selecting(len(limits), np.append(-1, binding)))
    normals = np.vstack([gradients[1:], np.diag(bounds)[bounds != 0]])
    prices = np.zeros(len(limits))
    if len(binding):
        lengths = np.linalg.norm(normals, axis=1) + 1e-12
        found = nnls(normals.T / lengths, -gradients[0], maxiter=20 * len(normals))[0] / lengths
        prices[binding] = found[: len(binding)]
    return prices


def selecting(n_limits: int, limits: np.ndarray) -> np.ndarray:
    """Weights for `slopes` that pick those limits, one a row; -1 picks the cost."""
    return 1.0 * (np.arange(-1, n_limits) == limits[:, None])


def _lagrangian_hessian(problem: ACOPF, x: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """The Hessian of the Lagrangian by the set-points, at one optimum."""
    weights = np.append(1.0, multipliers(problem, x, loads))
    gradients = slopes(problem, np.vstack([x, x + PROBE * np.eye(len(x))]), loads, weights)
    hessian = (gradients[1:] - gradients[0]) / PROBE
    return (hessian + hessian.T) / 2


def inverse_curvature(
    problem: ACOPF, optima: np.ndarray, loads: np.ndarray, share: np.ndarray, cost: float
) -> np.ndarray:
    """The inverse of the mean Hessian, made positive definite.

    `share` is the mean of `sides`, and `cost` a typical one.
    """
    n = problem.n_variables
    pairs = list(zip(optima, loads, strict=True))[:HESSIAN_ROWS]
    hessian = sum(_lagrangian_hessian(problem, *pair) for pair in pairs) / len(pairs)
    least = FLOOR * cost / n / (problem.upper - problem.lower) ** 2
    scale = 1 / np.sqrt(abs(np.diag(hessian)) + least)
    at_bound, binding = np.split(abs(share) > 0.9, [n])
    weights = selecting(len(binding), np.append(-1, np.flatnonzero(binding)))
    normals = np.vstack([np.eye(n)[at_bound], slopes(problem, *pairs[0], weights)[1:]]) * scale
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
    stiffened = scale * hessian * scale[:, None] + STIFFENING * normals.T @ normals
    values, axes = np.linalg.eigh(stiffened)
    axes *= scale[:, None]
    return axes / np.maximum(abs(values), FLOOR) @ axes.T
