"""Choosing the feasibility layer by name, or from the problem's structure."""

from estimators.feasibility.base import Feasibility
from estimators.feasibility.budget import Budget, has_budget
from estimators.feasibility.closed_form import Box, Completion, Simplex, Unrestored
from estimators.feasibility.integer import Repair
from estimators.feasibility.iterative import Iterative
from estimators.feasibility.polytope import Polytope, fits_active_set, has_few_rows
from estimators.feasibility.power_flow.layer import PowerFlowRepair
from estimators.feasibility.search.layer import Search
from estimators.task.task import Task
from ltof_gym.problems import ACOPF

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
    region = task.region
    if region.n_faces and has_budget(task):
        return Budget()
    if task.n_restorable > region.n_rows:
        return Iterative() if fits_active_set(region) else Box()
    if region.n_rows and (fits_active_set(region) or has_few_rows(region)):
        return Polytope() if region.n_faces else Completion()
    # The solver restores whatever else is too large for a dense projection.
    return Box()
