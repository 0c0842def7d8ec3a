"""Choosing a grid's repair, and fitting it to a task."""

import numpy as np

from estimators.feasibility.power_flow.interior_point import InteriorPointRepairer
from estimators.feasibility.power_flow.margins import fit_margins, noise_rows
from estimators.feasibility.power_flow.repairer import Repairer, solve_sample
from estimators.feasibility.power_flow.sqp.repairer import SQPRepairer, suits_sqp
from estimators.task.parameter_model import estimates
from estimators.task.task import Task
from ltof_gym.problems import ACOPF


def fit_repairer(task: Task, user: str) -> Repairer:
    """The repair for a task, with safety margins where the loads are unknown."""
    problem = check_grid(task.problem, user)
    problem.check_parameters(task.y)
    training, validation = task.indices
    repairer = learn_repairer(problem, task.y, task.rng.permutation(training))
    if task.known:
        return repairer
    rows = np.append(validation, task.rng.permutation(training))[: noise_rows(problem)]
    estimated = problem.grid_model.form.parameters.rounded(estimates(task, rows))
    return fit_margins(repairer, estimated, task.y[rows])


def learn_repairer(problem: ACOPF, params: np.ndarray, order: np.ndarray) -> Repairer:
    """The faster repair for this grid, from the optima of the first rows in `order`."""
    kind = SQPRepairer if suits_sqp(problem) else InteriorPointRepairer
    rows = params[order[: kind.sample_rows]]
    sample = solve_sample(problem, rows)
    if not len(sample.x):
        cause = problem.diagnose(rows[:1])[0] or "no dispatch keeps every limit"
        raise ValueError(
            f"The problem has no solution for any of {len(rows)} rows of parameters; in one of "
            f"them {cause}. Check the grid's limits and the units of the data."
        )
    return kind(problem, sample)


def check_grid(problem: object, user: str) -> ACOPF:
    """`problem`, if it is a grid."""
    if not isinstance(problem, ACOPF):
        raise ValueError(f"{user} needs an ACOPF problem, not a {type(problem).__name__}.")
    return problem
