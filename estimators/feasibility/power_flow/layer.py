"""Feasibility on a power grid: a repair through the power flow, with IPOPT behind it."""

import copy

import numpy as np
from torch import nn

from estimators.feasibility.base import Feasibility, Layer, Outcome, Restored
from estimators.feasibility.closed_form import BoxLayer
from estimators.feasibility.power_flow.fitting import fit_repairer
from estimators.feasibility.power_flow.interior_point import InteriorPointRepairer
from estimators.feasibility.power_flow.repairer import (
    CONVERGED,
    UNSERVABLE,
    UNSETTLED,
    VIOLATED,
    Repairer,
    Stopping,
)
from estimators.task.networks import outputs_of
from estimators.task.parameter_model import estimates
from estimators.task.task import Task

#: By verdict. True loads may be servable where their estimate is not, so those rows get an answer.
OUTCOMES = {
    known: np.array([Outcome.NETWORK, Outcome.RESTORED, Outcome.RESTORED, last, last], np.int8)
    for known, last in ((True, Outcome.FAILED), (False, Outcome.UNCHECKED))
}
#: The validation rows on which the repair is calibrated and judged.
JUDGED_ROWS = 24
#: The tolerance of a row that the repair left unsettled, and of the optima in the report.
EXACT = 1e-8


class PowerFlowRepair(Feasibility):
    """Move an `ACOPF` decision to the cheapest one nearby whose power flow keeps every limit.

    On a grid of up to 100 set-points where only the loads vary, it takes SQP steps with a Hessian
    that `fit` learns. On any other it runs a sparse interior-point method from a learned start.
    With known loads, a row that neither can settle goes to IPOPT. With unknown loads, the repair
    runs at their estimate, and keeps a safety margin on each limit that `fit` derives from the
    estimate's errors and the violation price.

    Parameters
    ----------
    minimize_cost : bool, default=True
        Let the steps lower the cost too. Without it, they change as little as they can and
        leave a feasible decision alone, which shows the quality of the network itself.
    tolerance : float, default=3e-4
        A feasible SQP step that promises to save less than this share of the cost is the last.
        The interior-point method stops at a duality gap of a tenth of it.
    max_steps : int, default=25
        The most SQP steps. The interior-point method may take four times as many iterations.

    Examples
    --------
    >>> from estimators import LtOFRegressor
    >>> from ltof_gym.datasets import make_acopf
    >>> problem, loads, _ = make_acopf("case9", n_samples=50, random_state=0)
    >>> repair = PowerFlowRepair(tolerance=1e-5)
    >>> model = LtOFRegressor(problem, feasibility=repair, epochs=1).fit(loads)
    >>> bool(problem.is_feasible(model.predict(loads), loads).all())
    True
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
    reads_estimate = optimizes = True

    def __init__(self, task: Task, repairer: Repairer, settings: tuple[float, int, bool]) -> None:
        super().__init__(task)
        self.exact, self.repairer, self.settings = False, repairer, settings

    def restore(self, x: np.ndarray, params: np.ndarray | None) -> Restored:
        assert params is not None
        params, stopping = self._checked(params), Stopping(*self.settings)
        x, verdicts = self.repairer.repair(x, params, stopping)
        outcome = OUTCOMES[self.known][verdicts]
        if not self.known or verdicts.max() < UNSETTLED:
            return Restored(x, outcome)
        if len(rows := np.flatnonzero((verdicts >= UNSETTLED) & (verdicts != UNSERVABLE))):
            exact = self._solve(params[rows], stopping.max_steps)
            solved = exact.outcome != Outcome.FAILED
            x[rows[solved]], outcome[rows[solved]] = exact.x[solved], exact.outcome[solved]
        x[outcome == Outcome.FAILED] = np.nan
        return Restored(x, outcome)

    def _solve(self, params: np.ndarray, max_steps: int) -> Restored:
        """The exact optima, by the interior-point method and, where that can't tell, by IPOPT."""
        repairer = InteriorPointRepairer(self.repairer.problem)
        x, verdicts = repairer.repair(None, params, Stopping(EXACT, max_steps, True))
        outcome, rows = OUTCOMES[True][verdicts], np.flatnonzero(verdicts == VIOLATED)
        if len(rows):
            solution = self.problem.solve(params[rows], cache=False)
            x[rows], outcome[rows[solution.solved]] = solution.x, Outcome.SOLVER
        return Restored(x, outcome)

    def optimize(self, params: np.ndarray) -> Restored:
        x, feasible = self.repairer.optimize(self._checked(params))
        return Restored(x, np.where(feasible, Outcome.RESTORED, Outcome.FAILED))

    def calibrated(self, task: Task, model: nn.Module) -> Layer:
        rows, stopping = task.indices[1][:JUDGED_ROWS], Stopping(*self.settings)
        params = self._checked(estimates(task, rows))
        x = self(outputs_of(model, task.X[rows]), None).detach().numpy()
        layer = copy.copy(self)
        layer.repairer, findings = self.repairer.calibrated(x, params, stopping)
        task.report(repair=self.repairer.name, **findings)
        if self.known:
            layer._report_costs(task, x, params)
        return layer

    def _report_costs(self, task: Task, x: np.ndarray, params: np.ndarray) -> None:
        """The costs with the network, without it, and at the optimum, on rows that all serve."""
        stopping, optimum = Stopping(*self.settings), InteriorPointRepairer(self.repairer.problem)
        results = {
            "network": self.restore(x.copy(), params).x,
            "repair alone": self.repairer.repair(None, params, stopping)[0],
            "optimum": optimum.repair(None, params, CONVERGED._replace(tolerance=EXACT))[0],
        }
        served = ~np.isnan(results["network"]).any(1)
        costs = {
            name: self.problem.objective(x[served], params[served]).mean()
            if served.any()
            else np.nan
            for name, x in results.items()
        }
        chosen = "network" if self.repairer.follows_network else "repair alone"
        task.report(metric="mean cost", validation=costs, chosen=chosen)
        task.report(rows=len(params), failed=int((~served).sum()))

    def _checked(self, params: np.ndarray) -> np.ndarray:
        form = self.repairer.problem.grid_model.form
        if not self.known:
            return form.parameters.rounded(params)
        is_plain = not (form.parameters.has_outages or len(form.unsupplied))
        return params if is_plain else self.problem.check_parameters(params)
