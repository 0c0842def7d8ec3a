"""Choosing the method by name, or from the problem's structure."""

from estimators.methods.base import Method
from estimators.methods.dc3 import DC3
from estimators.methods.direct import Direct
from estimators.methods.guided import Guided, suits_search
from estimators.methods.ld import LD
from estimators.methods.pdl import PDL
from estimators.methods.power_flow import SelfLabelled
from estimators.methods.recourse import Recourse
from estimators.methods.rounded import Rounded
from estimators.task.task import Task
from ltof_gym.problems import ACOPF
from ltof_gym.problems.translated.solved_recourse import SolvedFirstStage

NAMED: dict[str, type[Method]] = {
    "direct": Direct,
    "guided": Guided,
    "rounded": Rounded,
    "recourse": Recourse,
    "ld": LD,
    "pdl": PDL,
    "dc3": DC3,
}


def select_method(choice: str | Method, task: Task) -> Method:
    """The recipe that the estimator's `method` argument asks for."""
    if isinstance(choice, Method):
        return choice
    if choice == "auto":
        return _by_structure(task)
    if not isinstance(choice, str) or choice not in NAMED:
        raise ValueError(f"method must be one of {['auto', *NAMED]} or a Method, not {choice!r}.")
    return NAMED[choice]()


def _by_structure(task: Task) -> Method:
    if isinstance(task.problem, ACOPF):
        return SelfLabelled()
    if isinstance(task.problem, SolvedFirstStage):
        return Recourse()
    if suits_search(task):
        return Guided()
    if task.problem.integrality.any():
        return Rounded()
    return Direct()
