"""Choosing the method by name, or from the problem's structure."""

from ltof_gym.problems import ACOPF

from ..fitting.task import Task
from .base import Method
from .dc3 import DC3
from .direct import Direct
from .guided import Guided, suits_search
from .ld import LD
from .pdl import PDL
from .power_flow import SelfLabelled
from .rounded import Rounded

NAMED: dict[str, type[Method]] = {
    "direct": Direct,
    "guided": Guided,
    "rounded": Rounded,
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
    if suits_search(task):
        return Guided()
    if task.problem.integrality.any():
        return Rounded()
    return Direct()
