"""Planning on scenarios of the forecast's errors, with a solver."""

from functools import cached_property

import numpy as np

from estimators.task.forecast.distribution import ErrorScenarios
from estimators.task.networks import outputs_of
from ltof_gym._core.specification import Specification
from ltof_gym.problems import Problem
from ltof_gym.problems.pricing import violation_prices
from ltof_gym.problems.scenarios import sample_average


class ScenarioPlanner(Specification):
    """The sample-average approximation: one decision with the least mean cost over `scenarios`.

    A constraint on unknown parameters may be missed, at the price that regret charges for rows
    like `params`.
    """

    def __init__(self, problem: Problem, scenarios: ErrorScenarios, params: np.ndarray) -> None:
        self.problem, self.scenarios = problem, scenarios
        uncertain = problem.has_uncertain_constraints
        self.prices = violation_prices(problem, params) if uncertain else None

    @cached_property
    def _average(self) -> Problem:
        return sample_average(self.problem, len(self.scenarios.shocks), self.prices)

    def plan(self, rows: np.ndarray, params: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """The decisions for rows of `X`, completed for their estimates `params`; or NaN."""
        width = (self.problem.first_stage or self.problem).n_variables
        draws = outputs_of(self.scenarios, rows).flatten(1).numpy()
        solution = self._average.solve(draws, n_jobs=n_jobs, cache=False)
        x = np.where(solution.solved[:, None], solution.x[:, :width], np.nan)
        return self.problem.complete(x, params)
