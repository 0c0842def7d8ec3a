"""Feasibility on a power grid: a repair through the power flow, with IPOPT behind it."""

import numpy as np

from estimators.feasibility.base import Feasibility, Layer, Outcome
from estimators.feasibility.closed_form import BoxLayer
from estimators.feasibility.power_flow import sqp
from estimators.feasibility.power_flow.margins import fit_margins, noise_rows
from estimators.feasibility.power_flow.repairer import Repairer, check_grid
from estimators.task.parameter_model import estimates
from estimators.task.task import Task

OUTCOMES = np.array([Outcome.NETWORK, Outcome.RESTORED, Outcome.RESTORED, Outcome.FAILED], np.int8)


class PowerFlowRepair(Feasibility):
    """Move an `ACOPF` decision until its power flow keeps every limit.

    Each step solves a small quadratic program on the limits that are violated or close, and the
    power flow checks it. With known loads, a row that this can't fix goes to IPOPT. With unknown
    loads, the repair runs at their estimate, and keeps a safety margin on each limit that `fit`
    derives from the estimate's errors and the violation price.

    Parameters
    ----------
    minimize_cost : bool, default=True
        Let the steps lower the cost too. Without it, they change as little as they can and
        leave a feasible decision alone, which shows the quality of the network itself.
    tolerance : float, default=3e-4
        A feasible step that promises to save less than this share of the cost is the last.
    max_steps : int, default=25
        The steps after which a row goes to IPOPT.
    """

    def __init__(
        self, minimize_cost: bool = True, tolerance: float = 3e-4, max_steps: int = 25
    ) -> None:
        self.minimize_cost = minimize_cost
        self.tolerance = tolerance
        self.max_steps = max_steps

    def build(self, task: Task) -> Layer:
        if not (0 <= self.tolerance < np.inf and 0 <= self.max_steps <= 1000):
            raise ValueError(
                "tolerance must not be negative and max_steps must be from 0 to 1000, but they "
                f"are {self.tolerance} and {self.max_steps}."
            )
        settings = self.tolerance, self.max_steps, self.minimize_cost
        return PowerFlowLayer(task, fit_repairer(task, "PowerFlowRepair"), settings)


class PowerFlowLayer(BoxLayer):
    reads_estimate = True

    def __init__(self, task: Task, repairer: Repairer, settings: tuple[float, int, bool]) -> None:
        super().__init__(task)
        self.exact, self.repairer, self.settings = False, repairer, settings
        self.has_dead_buses = bool((repairer.problem.formulation.load_slot < 0).any())

    def restore(self, x: np.ndarray, params: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        assert params is not None
        if self.known and self.has_dead_buses:
            self.problem.check_parameters(params)
        x, verdicts = self.repairer(x, params, *self.settings)
        outcome = OUTCOMES[verdicts]
        if self.known and verdicts.max() >= sqp.UNSETTLED:
            rows = np.flatnonzero(verdicts >= sqp.UNSETTLED)
            solution = self.problem.solve(params[rows], cache=False)
            rows = rows[solution.solved]
            x[rows], outcome[rows] = solution.x[solution.solved], Outcome.SOLVER
            x[outcome == Outcome.FAILED] = np.nan
        elif not self.known:
            # The true loads may well be servable, so the least violating point is still an answer.
            outcome[outcome == Outcome.FAILED] = Outcome.UNCHECKED
        return x, outcome


def fit_repairer(task: Task, user: str) -> Repairer:
    """The repair for a task, with safety margins where the loads are unknown."""
    problem = check_grid(task.problem, user)
    problem.check_parameters(task.y)
    repairer = Repairer(problem, task.units.optima, task.units.params)
    if task.known:
        return repairer
    training, validation = task.indices
    # The estimate's errors on rows it was trained on are too small, so those only fill up.
    count = noise_rows(problem)
    rows = np.append(validation, training[: max(0, count // 6 - len(validation))])[:count]
    return fit_margins(repairer, estimates(task, rows), task.y[rows])
