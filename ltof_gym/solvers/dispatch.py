"""Giving a well-scaled program to the solver that suits its structure."""

import time

import numpy as np
from scipy import sparse

from ltof_gym.solvers import small_search
from ltof_gym.solvers.branch_and_bound import branch_and_bound
from ltof_gym.solvers.external import clarabel, scip
from ltof_gym.solvers.external.highs import Highs
from ltof_gym.solvers.instance import DEFAULT_LIMITS, Answer, Box, Instance, Limits
from ltof_gym.solvers.solution import Status


def solve(
    problem: Instance,
    limits: Limits = DEFAULT_LIMITS,
    start: np.ndarray | None = None,
    highs: Highs | None = None,
) -> Answer:
    """The answer, to absolute tolerances. `start` suggests integers; NaN leaves one open.

    Pass the same `highs` for linear programs that share a matrix.
    """
    began = time.perf_counter()
    answer = _solve(problem, limits, start, highs)
    is_interior = (problem.conic or problem.hessian.nnz) and not problem.integrality.any()
    # "Unbounded" proves only that the dual is infeasible, and a cost can mislead Clarabel's proof.
    if answer.status == "unbounded" or (answer.status == "infeasible" and is_interior):
        costless = problem._replace(
            hessian=sparse.csr_array(problem.hessian.shape), gradient=0 * problem.gradient
        )
        verdict = _solve(costless, limits.since(began), None, highs).status
        feasible: Status = "unbounded" if answer.status == "unbounded" else "failed"
        statuses: dict[Status, Status] = {"optimal": feasible, "unbounded": "infeasible"}
        return Answer(None, statuses.get(verdict, verdict))
    return answer if answer.x is None else answer._replace(x=problem.snapped(answer.x))


def _solve(
    problem: Instance, limits: Limits, start: np.ndarray | None, highs: Highs | None
) -> Answer:
    if not problem.conic and not problem.hessian.nnz:
        return (highs or Highs())(problem, limits, start)
    if not problem.integrality.any():
        return clarabel.solve(problem, limits)
    if problem.conic and any(cone.kind != "second_order" for cone in problem.conic.cones):

        def relax(box: Box, _: np.ndarray | None) -> tuple[np.ndarray | None, Status, float]:
            x, status = clarabel.solve(problem._replace(box=box), limits)[:2]
            return x, status, np.inf if x is None else problem.cost(x)

        return branch_and_bound(relax, problem.box, problem.integrality, limits)
    if small_search.is_small(problem):
        began, answer = time.perf_counter(), small_search.search(problem, limits)
        if answer.status not in ("time_limit", "failed") or answer.work >= limits.nodes:
            return answer
        start, limits = start if answer.x is None else answer.x, limits.since(began)
    answer = scip.solve(problem, limits, start)
    if answer.x is None or problem.integrality.all():
        return answer
    # SCIP closes in on a curve by cuts, which leaves continuous variables with half their digits.
    polished = clarabel.solve(problem.with_integers_at(answer.x), limits)
    return answer if polished.x is None else answer._replace(x=polished.x)
