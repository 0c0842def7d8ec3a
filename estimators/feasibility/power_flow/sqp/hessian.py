"""The Hessian of the Lagrangian by the set-points, learned from a few optima."""

import numpy as np
import torch

from estimators.feasibility.power_flow.repairer import Sample
from ltof_gym.problems import ACOPF

PROBE = 1e-5
HESSIAN_ROWS = 12
#: The least curvature, relative to each set-point's own.
FLOOR = 1e-3
#: The curvature added across limits that nearly always bind, where it changes no step.
STIFFENING = 0.3


def inverse_hessian(problem: ACOPF, sample: Sample, share: np.ndarray, cost: float) -> np.ndarray:
    """The inverse of the mean Hessian, made positive definite.

    `share` says how often each bound, then each limit, binds. `cost` is a typical one.
    """
    n = problem.n_variables
    optima = list(zip(sample.x, sample.params, sample.multipliers, strict=True))[:HESSIAN_ROWS]
    hessian = sum(_hessian(problem, *optimum) for optimum in optima) / len(optima)
    least = FLOOR * cost / n / (problem.upper - problem.lower) ** 2
    scale = 1 / np.sqrt(abs(np.diag(hessian)) + least)
    at_bound, binding = np.split(share > 0.9, [n])
    picking = 1.0 * (np.arange(-1, len(binding)) == np.flatnonzero(binding)[:, None])
    gradients = _gradients(problem, sample.x[[0] * len(picking)], sample.params[0], picking)
    normals = np.vstack([np.eye(n)[at_bound], gradients]) * scale
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
    stiffened = scale * hessian * scale[:, None] + STIFFENING * normals.T @ normals
    values, axes = np.linalg.eigh(stiffened)
    axes *= scale[:, None]
    return axes / np.maximum(abs(values), FLOOR) @ axes.T


def _hessian(
    problem: ACOPF, x: np.ndarray, loads: np.ndarray, multipliers: np.ndarray
) -> np.ndarray:
    """At one optimum, by forward differences of the exact gradient."""
    points = np.vstack([x, x + PROBE * np.eye(len(x))])
    gradients = _gradients(problem, points, loads, np.append(1.0, multipliers))
    hessian = (gradients[1:] - gradients[0]) / PROBE
    return (hessian + hessian.T) / 2


def _gradients(problem: ACOPF, x: np.ndarray, loads: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of `x`, the gradient of ``weights @ [cost, *limits]`` under one row of loads."""
    points = torch.tensor(x, requires_grad=True)
    with torch.enable_grad():
        cost, limits, _ = problem.evaluate(points, torch.tensor(loads).expand(len(x), -1))
        total = (torch.column_stack([cost, limits[:, :-1]]) * torch.tensor(weights)).sum()
    return torch.autograd.grad(total, points)[0].numpy()
