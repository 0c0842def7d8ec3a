"""Improving the network's decision under its own estimate of the parameters."""

import copy
from collections.abc import Callable
from math import isnan

import numpy as np
from torch import nn

from estimators.feasibility.base import Feasibility, Outcome, Proposal, Restored
from estimators.feasibility.closed_form import BoxLayer
from estimators.feasibility.integer import RoundedLayer
from estimators.feasibility.search.router import router
from estimators.feasibility.search.routes import Branching, Guess, solve_surely
from estimators.feasibility.search.validation import report_route
from estimators.task.task import Task
from ltof_gym.structure import fits_dense

NETWORK = np.int8(Outcome.NETWORK)


class Search(Feasibility):
    """Optimize from the network's rounded decision, until the estimator's `target_gap` is met.

    It serves linear and mixed-integer programs, whose optima are vertices that a network alone
    only comes near. `fit` tries short searches, and then the solver, on validation rows, and keeps
    the fastest that is near enough. An uncertain right side is given the margin that its price
    calls for.

    Parameters
    ----------
    budget : int, optional
        Always search for this many simplex pivots on a dense tableau, whatever gap that leaves.

    Examples
    --------
    >>> from estimators import LtOFRegressor
    >>> from ltof_gym.datasets import make_knapsack
    >>> problem, _, values = make_knapsack(100, n_items=8, random_state=0)
    >>> LtOFRegressor(problem, feasibility=Search(budget=50)).fit(values).report_.route
    'search: 50 pivots'
    """

    def __init__(self, budget: int | None = None) -> None:
        self.budget = budget

    def build(self, task: Task) -> SearchLayer:
        if not isinstance(self.budget, int | np.integer | None) or (self.budget or 0) < 0:
            raise ValueError(f"budget must be a whole number of pivots, not {self.budget!r}.")
        if self.budget is not None and not fits_dense(*router(task).linear.pattern.shape):
            raise ValueError("This model is too large for a dense tableau. Leave budget unset.")
        return SearchLayer(task, self.budget)


class SearchLayer(RoundedLayer):
    """Runs `route`, and `fallback` on a row where that finds nothing."""

    reads_estimate = optimizes = True

    def __init__(self, task: Task, budget: int | None) -> None:
        super().__init__(task, BoxLayer(task))
        routes = router(task)
        self.fallback, self.is_set = routes.fallback, budget is not None
        self.route = routes.teacher.route if budget is None else routes.branching(int(budget))

    def calibrated(self, task: Task, model: nn.Module) -> SearchLayer:
        routes = router(task)
        guess = Guess(*self.propose(model, task.X[routes.held]))
        best, trials = (
            (routes.trial(self.route, guess), []) if self.is_set else routes.trials(guess)
        )
        gaps = {str(trial.route): trial.gap for trial in (*trials, best)}
        report_route(task, str(best.route), gaps, len(routes.reference.rows))
        layer = copy.copy(self)
        layer.route = best.route
        return layer

    def optimize(self, params: np.ndarray) -> Restored:
        x = solve_surely(self.route, self.fallback, params, Guess.none(len(params)))[0].x
        outcome = np.where(np.isnan(x[:, 0]), Outcome.FAILED, self.route.outcome)
        return Restored(x[:, : self.problem.n_variables], outcome.astype(np.int8))

    def shortcut(self) -> Callable[[np.ndarray], np.ndarray | None] | None:
        if not isinstance(self.route, Branching):
            return None
        solve, n = self.route.tableau.row_solver(self.route.budget), self.problem.n_variables

        def finish(outputs: np.ndarray) -> np.ndarray | None:
            x = solve(outputs[None, 2 * n :], outputs[None, :n])
            return None if isnan(x.item(0)) else x[0, :n]

        return finish

    def finish(self, proposal: Proposal) -> Restored:
        (rounded, raw, params), route = proposal, self.route
        assert params is not None
        found, failed = solve_surely(route, self.fallback, params, Guess(rounded, raw))
        x = found.x[:, : rounded.shape[1]]
        outcome = np.where((x != rounded).any(1), np.int8(route.outcome), NETWORK)
        if len(failed):
            outcome[failed] = Outcome.SOLVER
            left = failed[np.isnan(x[failed, 0])]
            outcome[left] = Outcome.FAILED
            if not self.known:
                # An estimate may leave the cost unbounded, though the true parameters do not.
                x[left] = rounded[left]
                self.ask_solver(x, params, left, outcome)
        return Restored(x, outcome)
