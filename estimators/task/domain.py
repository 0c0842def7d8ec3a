"""Keeping training off a bound where the cost is not finite, as a logarithm is at zero."""

import numpy as np

from estimators.task.task import Task
from ltof_gym.problems import Problem
from ltof_gym.problems.reductions.narrowing import Narrowing

#: Such a bound moves in by this share of its distance to the nearest solved optimum. It is less
#: where the constraints vary, since the feasible set itself may then shrink towards it.
SHARE, VARYING_SHARE = 0.1, 1e-3


def within_domain(task: Task) -> Problem:
    """The task's problem, with each bound at which the cost is not finite moved inwards."""
    masks = zip(task.problem.varying_constraints, task.restorable, strict=True)
    varies = any(np.any(varying & restorable) for varying, restorable in masks)
    share = VARYING_SHARE if varies else SHARE
    return Narrowing(task.y[0], lambda: task.units.optima, share).reduce(task.problem)
