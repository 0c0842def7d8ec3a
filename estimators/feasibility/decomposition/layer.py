"""Deciding an integer first stage by the L-shaped method, among the plans of similar forecasts."""

import numpy as np
from torch import Tensor, nn

from estimators.feasibility.base import Feasibility, Layer, Outcome, Proposal, Restored
from estimators.feasibility.decomposition.l_shaped import Decomposition, LShaped, own_program
from estimators.feasibility.decomposition.library import solve_library
from estimators.task.networks import outputs_of
from estimators.task.parameter_model import distribution, estimates
from estimators.task.task import Task
from ltof_gym._core.settings import as_count
from ltof_gym.problems.translated.solved_recourse import SolvedFirstStage

#: Both gaps add to the regret, so a search and the choice of a route get only these shares of the
#: estimator's `target_gap`.
SEARCH_SHARE, ROUTE_SHARE = 0.1, 0.3
NEIGHBORS, VALIDATION_ROWS = 16, 24
#: The routes, fastest first. Each goes on from where the one before it ends.
ROUTES = ("Benders among the nearest plans", "Benders", "Benders with a general solver")


class Benders(Feasibility):
    """Minimize the mean cost over scenarios of each row's forecast, by Benders decomposition.

    It serves an integer first stage whose recourse is a linear or convex quadratic program, with
    the method `Recourse`. `fit` solves some varied forecasts. A new row then searches only the
    integers on which the plans of its nearest ones disagree, if validation shows that this keeps
    well within the estimator's `target_gap`. A row unlike any in training is searched in full.

    Parameters
    ----------
    scenarios : int, default=128
        The outcomes that stand for each forecast.
    plans : int, default=128
        The forecasts that `fit` solves.

    Examples
    --------
    >>> import cvxpy as cp
    >>> from estimators import LtOFRegressor
    >>> from ltof_gym.problems import from_cvxpy
    >>> trucks, load = cp.Variable(integer=True, bounds=[0, 9]), cp.Variable(2, nonneg=True)
    >>> demand = cp.Parameter(2)
    >>> profit = cp.Maximize(np.array([5, 3]) @ load - 20 * trucks)
    >>> written = cp.Problem(profit, [load <= demand, cp.sum(load) <= 10 * trucks])
    >>> problem = from_cvxpy(written, variables=[trucks, load], recourse=[load])
    >>> y = np.tile([[18.0, 20.0], [22.0, 21.0]], (20, 1))
    >>> model = LtOFRegressor(problem, feasibility=Benders(plans=4), forecaster="linear")
    >>> model.fit(np.ones((40, 1)), y).predict([[1.0]])[:, 0]
    array([4.])
    """

    def __init__(self, scenarios: int = 128, plans: int = 128) -> None:
        self.scenarios = scenarios
        self.plans = plans

    def build(self, task: Task) -> BendersLayer:
        if not suits_benders(task):
            raise ValueError(
                "Benders needs unknown parameters, recourse with no closed form, and a first stage "
                "with linear or piecewise-linear constraints and a convex cost."
            )
        scenarios = as_count(self.scenarios, "scenarios", most=100_000)
        return BendersLayer(task, scenarios, as_count(self.plans, "plans"))


def suits_benders(task: Task) -> bool:
    """Whether the task's first stage has the matrices that a master problem needs."""
    return isinstance(task.problem, SolvedFirstStage) and own_program(task.problem) is not None


class BendersLayer(Layer):
    """Its raw input is the library's guess of the plan, then each unknown parameter's spread.

    Attributes
    ----------
    method : LShaped
    library : PlanLibrary
    route : int
        The position in `ROUTES` at which a row's search ends, once it has a feasible point.
    """

    reads_estimate = True

    def __init__(self, task: Task, n_scenarios: int, n_plans: int) -> None:
        super().__init__(task)
        problem, units, (scenarios, spreads, _) = task.problem, task.units, distribution(task)
        assert isinstance(problem, SolvedFirstStage)
        sizes = np.max([np.abs(units.optima).max(0), units.scale, problem.integrality], 0)
        shocks = scenarios.thinned(n_scenarios).shocks.numpy()
        support = np.array([scenarios.lower.numpy(), scenarios.upper.numpy()])
        self.method = LShaped(problem, sizes, shocks, support)
        self.gap = SEARCH_SHARE * task.target_gap
        forecasts = np.hstack([spreads, estimates(task)])
        self.library = solve_library(task, self.method, forecasts, n_plans, self.gap)
        held = np.unique(task.indices[1])
        held = held[np.unique(np.linspace(0, len(held) - 1, VALIDATION_ROWS).astype(int))]
        self.route = self._fastest_route(task, forecasts[held])

    @property
    def n_context(self) -> int:  # type: ignore[override]
        return self.problem.n_unknown

    def forward(self, x: Tensor, params: Tensor | None) -> Tensor:
        return x[:, : self.problem.n_variables]

    def calibrated(self, task: Task, model: nn.Module) -> Layer:
        if outputs_of(model, task.X[:1]).shape[1] == self.problem.n_variables:
            raise ValueError("Benders works with the method 'recourse' only.")
        return self

    def finish(self, proposal: Proposal) -> Restored:
        guesses, raw, params = proposal
        assert params is not None
        x, outcome = np.empty(guesses.shape), np.empty(len(raw), np.int8)
        for row, forecast in enumerate(np.hstack([raw[:, self.problem.n_variables :], params])):
            search = Decomposition(self.method, forecast)
            plans, distance = self.library.nearest(guesses[row])
            # The farther a forecast lies from those that were validated, the surer its route.
            last = max(self.route, sum(distance > k * self.library.radius for k in (1, 2)))
            for route in range(len(ROUTES)):
                self._follow(route, search, plans)
                if route >= last and search.cost < np.inf:
                    break
            x[row] = search.best
            outcome[row] = Outcome.SOLVER if route == len(ROUTES) - 1 else Outcome.RESTORED
        self.ask_solver(x, params, np.flatnonzero(self.infeasible(x, params)), outcome)
        return Restored(x, outcome)

    def infeasible(self, x: np.ndarray, params: np.ndarray | None) -> np.ndarray:
        """Which rows miss a constraint of the first stage, which needs no second one solved."""
        assert params is not None
        own = self.method.problem.own
        return np.isnan(x[:, 0]) | own.cost_and_violations(np.nan_to_num(x), params)[1].any(1)

    def _follow(self, route: int, search: Decomposition, plans: np.ndarray) -> None:
        search.improve(plans[:NEIGHBORS], self.gap, within=route == 0, exact=route == 2)

    def _fastest_route(self, task: Task, forecasts: np.ndarray) -> int:
        """The first route that comes near enough to the last one on these forecasts."""
        costs: list[np.ndarray] = []
        for forecast in forecasts:
            if costs and task.is_late():
                break
            search, found = Decomposition(self.method, forecast), np.empty(len(ROUTES))
            plans = self.library.nearest(forecast @ self.library.weights + self.library.offset)[0]
            for route in range(len(ROUTES)):
                self._follow(route, search, plans)
                found[route] = search.cost
            if search.cost < np.inf:
                # A route that finds nothing hands its row to the next.
                costs.append(np.minimum(found, found[np.isfinite(found)][0]))
        table = np.reshape(costs, (-1, len(ROUTES)))
        gaps = (table - table[:, -1:]).sum(0) / (np.abs(table[:, -1]).sum() or 1.0)
        best = int(np.argmax(gaps <= ROUTE_SHARE * task.target_gap))
        task.report(metric="mean gap", validation=dict(zip(ROUTES, gaps, strict=True)))
        task.report(chosen=ROUTES[best], rows=len(table), route=ROUTES[best])
        task.report(gap=float(gaps[best]), target_gap=task.target_gap)
        return best
