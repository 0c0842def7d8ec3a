"""Keeping decisions off a bound where the cost is not finite, as a logarithm is at zero."""

import copy

import numpy as np

from estimators.task.task import Task
from ltof_gym.problems import Problem

#: Such a bound moves in by this share of its distance to the nearest solved optimum. It is less
#: where the constraints vary, since the feasible set itself may then shrink towards it.
SHARE, VARYING_SHARE = 0.1, 1e-3
CHUNK_ROWS = 256


def within_domain(task: Task) -> Problem:
    """The task's problem, with each bound at which the cost is not finite moved inwards."""
    problem = task.problem
    if problem.quadratic_cost is not None:
        return problem
    inside = np.clip(0.5, problem.lower, problem.upper)
    corners = np.array(
        [np.where(np.isfinite(b), b, inside) for b in (problem.lower, problem.upper)]
    )
    if _is_finite(task, corners).all():
        return problem
    varies = task.known and any(map(np.any, problem.uncertain_constraints))
    optima, narrowed = task.units.optima, copy.copy(problem)
    narrowed.lower, narrowed.upper = problem.lower.copy(), problem.upper.copy()
    for bound, nearest in ((narrowed.lower, optima.min(0)), (narrowed.upper, optima.max(0))):
        bounded = np.flatnonzero(np.isfinite(bound) & ~problem.integrality)
        for columns in np.split(bounded, range(CHUNK_ROWS, len(bounded), CHUNK_ROWS)):
            points = np.tile(optima[0], (len(columns), 1))
            points[np.arange(len(columns)), columns] = bound[columns]
            moving = columns[~_is_finite(task, points)]
            bound[moving] += (VARYING_SHARE if varies else SHARE) * (nearest - bound)[moving]
    return narrowed


def _is_finite(task: Task, x: np.ndarray) -> np.ndarray:
    if not len(x):
        return np.ones(0, bool)
    with np.errstate(all="ignore"):
        return np.isfinite(task.problem.cost(x, np.tile(task.y[0], (len(x), 1))))
