"""What both repairs of a dispatch share: their interface, and the optima that they learn from."""

import copy
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np

from ltof_gym._core.specification import Specification
from ltof_gym.problems import ACOPF
from ltof_gym.problems.acopf.interior_point.data import Iterates
from ltof_gym.problems.acopf.interior_point.optimizer import InteriorPoint
from ltof_gym.problems.acopf.operating_point import BINDING

#: A row's verdict. An unsettled row is feasible, but was still moving at its last step. A violated
#: one may have a feasible dispatch that was not found, and an unservable one has none.
UNCHANGED, MOVED, UNSETTLED, VIOLATED, UNSERVABLE = range(5)


class Stopping(NamedTuple):
    """The settings of `PowerFlowRepair`."""

    tolerance: float
    max_steps: int
    minimize_cost: bool


#: For optima that serve as labels.
CONVERGED = Stopping(2e-6, 25, True)


class Sample(NamedTuple):
    """Some rows that have an optimum, with its set-points and each limit's multiplier."""

    params: np.ndarray
    x: np.ndarray
    multipliers: np.ndarray
    points: Iterates


class Repairer(Specification, ABC):
    """Moves set-points until their power flow keeps `problem`'s limits, at the least cost.

    Attributes
    ----------
    problem : ACOPF
    softness : ndarray or float
        How far each limit yields to one unit of its multiplier.
    totals : ndarray
        The total load of each start that it has learned.
    follows_network : bool
        Whether it starts from the decision that it is given, rather than from those.
    """

    name: str
    sample_rows: int
    problem: ACOPF
    softness: Any
    totals: np.ndarray
    follows_network = True

    @abstractmethod
    def __init__(self, problem: ACOPF, sample: Sample, softness: Any = 0.0) -> None: ...

    @abstractmethod
    def repair(
        self, x: np.ndarray | None, params: np.ndarray, stopping: Stopping
    ) -> tuple[np.ndarray, np.ndarray]:
        """The repaired rows and their verdicts. Without `x`, each starts from a similar optimum."""

    def optimize(
        self, params: np.ndarray, x: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's optimum, and whether it is feasible, in a small part of IPOPT's time."""
        x, verdicts = self.repair(x, params, CONVERGED)
        return x, verdicts < VIOLATED

    def calibrated(
        self, x: np.ndarray, params: np.ndarray, stopping: Stopping
    ) -> tuple[Self, dict[str, Any]]:
        """The repair that suits a network's decisions `x` best, and what was found on the way."""
        return self, {}

    def aiming_at(self, tightened: ACOPF, softness: Any = 0.0) -> Self:
        """The same repair for other margins on the same grid."""
        other = copy.copy(self)
        other.problem, other.softness = tightened, softness
        return other

    def total_loads(self, params: np.ndarray) -> np.ndarray:
        """What makes rows similar."""
        return params[:, : len(self.problem.nominal_loads)].sum(1)

    def most_similar(self, params: np.ndarray) -> np.ndarray:
        """For each row, the start with the nearest total load."""
        return abs(self.total_loads(params)[:, None] - self.totals).argmin(1)


def softened(problem: ACOPF, softness: Any) -> InteriorPoint:
    """The interior-point method of `problem`, with limits that yield by `softness`."""
    model = problem.grid_model
    return (
        InteriorPoint(model.optimizer.program, model.circuit, softness)
        if np.any(softness)
        else model.optimizer
    )


def solve_sample(problem: ACOPF, params: np.ndarray, softness: Any = 0.0) -> Sample:
    """The exact optima of those rows that have one."""
    model, optimizer, parts = problem.grid_model, softened(problem, softness), []
    form, program = model.form, optimizer.program
    for rows in model.chunks(len(params)):
        scenario = problem.scenario(params[rows])
        instances = program.instances(scenario, params[rows])
        found = optimizer.solve(instances, model.typical)
        multipliers = program.multipliers(found.points, instances)[:, form.limited, form.side]
        multipliers[multipliers < BINDING * program.price_unit] = 0.0
        arrays = params[rows], program.set_points(found.points.values), multipliers, *found.points
        parts.append([array[found.solved & ~scenario.islanded.any(1)] for array in arrays])
    solved, x, multipliers, *points = map(np.concatenate, zip(*parts, strict=True))
    return Sample(solved, x, multipliers, Iterates(*points))
