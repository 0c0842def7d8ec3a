"""The target gap for integer problems that matrices don't describe."""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimators.feasibility.base import Outcome, Restored
from estimators.feasibility.search.validation import (
    REFERENCE_SHARE,
    SOLVED_ROWS,
    Gap,
    cost_sizes,
    report_route,
)
from estimators.task.task import Task
from ltof_gym._core.parallel import progress
from ltof_gym._core.specification import Specification
from ltof_gym.problems import Problem
from ltof_gym.problems.fixing import with_fixed


@dataclass(eq=False)
class Resolver(Specification):
    """Solves for the continuous part, given the integers; with a `gap`, for the integers too."""

    problem: Problem
    gap: float | None = None

    def __str__(self) -> str:
        return "rounding, then the best continuous part" if self.gap is None else "solver"

    @cached_property
    def _whole(self) -> Problem:
        problem = copy.copy(self.problem)
        problem.gap = self.gap or problem.gap
        return problem

    @cached_property
    def _continuous(self) -> Problem:
        return with_fixed(self.problem, self.problem.integrality)

    def improve(self, restored: Restored, params: np.ndarray) -> Restored:
        """`restored`, changed in place wherever the solver finds a cheaper feasible decision."""
        problem, (x, outcome) = self.problem, restored
        whole = problem.integrality
        if self.gap is not None:
            found = self._whole.solve(params, n_jobs=1, cache=False).x
            _keep_cheaper(problem, restored, found, params, Outcome.SOLVER)
        if not whole.all():
            given, found = np.hstack([params, np.nan_to_num(x[:, whole])]), x.copy()
            found[:, ~whole] = self._continuous.solve(given, n_jobs=1, cache=False).x
            _keep_cheaper(problem, restored, found, params, Outcome.RESTORED)
        return Restored(x, outcome)


def fastest_resolver(task: Task, restored: Restored, params: np.ndarray) -> Resolver | None:
    """What must follow the repair, whose decisions for the held `params` are `restored`."""
    problem = task.problem
    first = None if problem.integrality.all() else Resolver(problem)
    reference, best = Resolver(problem, REFERENCE_SHARE * min(task.target_gap, 0.01)), []
    for row in progress(range(min(len(params), SOLVED_ROWS)), "solving validation rows"):
        one = Restored(*(part[row : row + 1] for part in restored))
        if first is not None:
            first.improve(one, params[row : row + 1])
        best.append(reference.improve(Restored(*map(np.array, one)), params[row : row + 1]).x[0])
        if task.is_late():
            break
    rows = np.flatnonzero(np.isfinite(best).all(1))
    params, optima = params[rows], np.array(best)[rows]

    def gap(x: np.ndarray) -> Gap:
        excess = problem.cost(x, params) - problem.cost(optima, params)
        return Gap.of(excess, cost_sizes(task, optima, params))

    own = Restored(*(part[rows] for part in restored))
    chosen, gaps = first, {str(first or "rounding"): gap(own.x)}
    if not gap(own.x).meets(task.target_gap):
        chosen = Resolver(problem, task.target_gap)
        gaps[str(chosen)] = (
            Gap(np.nan, 0.0) if task.is_late() else gap(chosen.improve(own, params).x)
        )
    report_route(task, str(chosen or "rounding"), gaps, len(rows))
    return chosen


def _keep_cheaper(
    problem: Problem, kept: Restored, found: np.ndarray, params: np.ndarray, outcome: Outcome
) -> None:
    rows = np.flatnonzero(np.isfinite(found).all(1))
    if not len(rows):
        return
    with np.errstate(all="ignore"):
        cost, violations = problem.cost_and_violations(found[rows], params[rows])
        dearer = cost >= problem.cost(kept.x[rows], params[rows])
    failed = kept.outcome[rows] == Outcome.FAILED
    better = ~violations.any(1) & (failed | ~dearer)
    kept.x[rows[better]] = found[rows[better]]
    kept.outcome[rows[better]] = np.maximum(kept.outcome[rows] * ~failed, outcome)[better]
