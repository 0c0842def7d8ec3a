"""Choosing the feasibility layer by name, or from the problem's structure."""

from estimators.feasibility.base import Feasibility
from estimators.feasibility.budget import Budget, has_budget
from estimators.feasibility.closed_form import Box, Completion, Simplex, Unrestored
from estimators.feasibility.integer import Repair
from estimators.feasibility.iterative import Iterative
from estimators.feasibility.polytope import Polytope
from estimators.feasibility.power_flow.layer import PowerFlowRepair
from estimators.feasibility.search.layer import Search
from estimators.task.task import Task
from ltof_gym.problems import ACOPF
from ltof_gym.solvers.native.active_set import MAX_FACES

NAMED: dict[str, type[Feasibility]] = {
    "box": Box,
    "simplex": Simplex,
    "budget": Budget,
    "completion": Completion,
    "polytope": Polytope,
    "iterative": Iterative,
    "power_flow": PowerFlowRepair,
    "repair": Repair,
    "search": Search,
    "none": Unrestored,
}


def select_feasibility(choice: str | Feasibility | None, task: Task) -> Feasibility:
    """The recipe that the estimator's `feasibility` argument asks for."""
    if isinstance(choice, Feasibility):
        return choice
    if choice == "auto":
        return _by_structure(task)
    if choice is None:
        return Unrestored()
    if not isinstance(choice, str) or choice not in NAMED:
        raise ValueError(
            f"feasibility must be one of {['auto', *NAMED]} or a Feasibility, not {choice!r}."
        )
    return NAMED[choice]()


def _by_structure(task: Task) -> Feasibility:
    if isinstance(task.problem, ACOPF):
        return PowerFlowRepair()
    if task.problem.integrality.any():
        return Repair()
    if task.problem.simplex_total is not None:
        return Simplex()
    if task.region.n_faces and has_budget(task):
        return Budget()
    if not task.n_restorable or task.region.n_faces > MAX_FACES:
        return Box()
    if task.n_restorable > task.region.n_rows:
        return Iterative()
    return Polytope() if task.region.n_faces else Completion()
