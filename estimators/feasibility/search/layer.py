"""Improving the network's decision under its own estimate of the parameters."""

import numpy as np

from estimators.feasibility.base import Feasibility, Outcome
from estimators.feasibility.closed_form import BoxLayer
from estimators.feasibility.integer import RoundedLayer
from estimators.feasibility.search.linearization import Linearization
from estimators.task.parameter_model import estimates
from estimators.task.task import Task
from ltof_gym.solvers.native.tableau import Found

#: The pivots a row may spend, unless the method measures what the task needs.
DEFAULT_BUDGET = 1_000


class Search(Feasibility):
    """Pivot and branch from the rounded decision, under the estimated costs.

    It serves linear and mixed-integer programs, whose optima are vertices that a network alone
    only comes near. An uncertain right side is given the margin that its price calls for.

    Parameters
    ----------
    budget : int, optional
        The simplex pivots that a row may spend on branching, at about a microsecond each. By
        default `Guided` finds the least that costs almost no regret.
    """

    def __init__(self, budget: int | None = None) -> None:
        self.budget = budget

    def build(self, task: Task) -> "SearchLayer":
        if not isinstance(self.budget, int | np.integer | None) or (self.budget or 0) < 0:
            raise ValueError(f"budget must be a whole number of pivots, not {self.budget!r}.")
        linearization = Linearization.of(task)
        if linearization is None:
            raise ValueError(
                "feasibility='search' needs linear constraints and a linear, piecewise-linear or "
                "quadratic cost, on a problem of moderate size. Use feasibility='auto'."
            )
        return SearchLayer(task, linearization, self.budget)


class SearchLayer(RoundedLayer):
    reads_estimate = True

    def __init__(self, task: Task, linearization: Linearization, budget: int | None) -> None:
        super().__init__(task, BoxLayer(task))
        self.cost = linearization.cost
        self.program = linearization.program(task, estimates(task))
        self.budget_is_set = budget is not None
        self.budget = DEFAULT_BUDGET if budget is None else int(budget)

    def search(self, params: np.ndarray, guesses: np.ndarray | None, budget: int) -> Found:
        """The best decision found for each row of estimated or known `params`."""
        x, *rest = self.program.solve(self.cost.linear_term(params), params, guesses, budget)
        return Found(x[:, : self.problem.n_variables], *rest)

    def restore(self, x: np.ndarray, params: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        assert params is not None
        guesses = x[:, : self.problem.n_variables]
        x = self.search(params, guesses, self.budget).x
        outcome = np.where((x == guesses).all(1), Outcome.NETWORK, Outcome.RESTORED).astype(np.int8)
        rows = np.flatnonzero(self._missed(x, params))
        if len(rows):
            solution = self.problem.solve(params[rows], n_jobs=1, cache=False)
            x[rows] = np.where(solution.solved[:, None], solution.x, guesses[rows])
            outcome[rows] = Outcome.SOLVER
            self.ask_solver(x, params, rows[self.infeasible(x[rows], params[rows])], outcome)
        return x, outcome

    def _missed(self, x: np.ndarray, params: np.ndarray) -> np.ndarray:
        """Which results of the search are infeasible. Bounds and integers need no check."""
        problem = self.problem
        if not problem.is_polyhedral:
            return self.infeasible(x, params)
        excess = problem.linear_inequalities.residual(x, params)
        misses = np.abs(problem.linear_equalities.residual(x, params))
        violations = np.concatenate([excess, misses], 1)[:, self.applies[: -x.shape[1]]]
        doubtful = (violations > problem.tolerance).any(1) | np.isnan(x[:, 0])
        if doubtful.any():
            doubtful[doubtful] = self.infeasible(x[doubtful], params[doubtful])
        return doubtful
