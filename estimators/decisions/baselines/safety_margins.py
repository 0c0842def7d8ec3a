"""Predict the loads, then solve with tightened limits."""

from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np

from estimators._validation import interruptible
from estimators.decisions.base import DecisionEstimator
from estimators.decisions.baselines.two_stage import TwoStageRegressor
from estimators.feasibility.base import Outcome
from estimators.feasibility.power_flow.fitting import check_grid, learn_repairer
from estimators.feasibility.power_flow.margins import limit_noise, noise_rows
from estimators.training.report import Report
from ltof_gym._core.arrays import as_array
from ltof_gym.problems import ACOPF

SCALES = (0.0, 1.0, 1.5, 2.0, 2.25, 2.5, 2.75, 3.0, 3.25, 3.5, 4.0, 5.0)
#: What is tried in turn on a row, until it has a solution.
MARGIN_SHARES = (1.0, 0.9, 0.8, 0.6, 0.3, 0.0)


class SafetyMarginRegressor(DecisionEstimator):
    """Two-stage AC optimal power flow, with safety margins tuned on validation rows.

    Each limit is tightened by a multiple of how far the errors in the estimated loads move it.
    The multiple with the least priced cost on the last fifth of the rows is kept, and the loads are
    then fitted again on all of them. `predict` calls IPOPT, and thins the margins of a row that
    can't keep them; its status is then "fallback".

    Parameters
    ----------
    problem : ACOPF
    regressor : scikit-learn regressor, optional
        As in `TwoStageRegressor`.
    scales : sequence of float, optional
        The multiples to try. By default twelve, from 0 to 5.
    n_jobs : int, optional
        The joblib workers that solve in `predict`.
    real_values : sequence of float, default=()
        As in `LtOFRegressor`.
    random_state : int, Generator or RandomState, optional

    Attributes
    ----------
    scale_ : float
    validation_costs_ : ndarray
        The mean priced cost of each of `scales`.
    two_stage_ : TwoStageRegressor
        Fitted on the tightened problem.
    report_ : Report
        Those costs by name.
    fit_seconds_ : float
    """

    def __init__(
        self,
        problem: ACOPF,
        regressor: Any = None,
        *,
        scales: Sequence[float] = SCALES,
        real_values: Sequence[float] = (),
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.problem = problem
        self.regressor = regressor
        self.scales = scales
        self.real_values = real_values
        self.n_jobs = n_jobs
        self.random_state = random_state

    @interruptible
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the loads `y` to the features `X`, and tune the margins.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)
        y : array-like of shape (rows, n_parameters)
        sample_weight : array-like of shape (rows,), optional

        Returns
        -------
        self
        """
        with self._fitting() as rng:
            self._fit(X, y, sample_weight, rng)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, rng: np.random.Generator) -> None:
        problem = check_grid(self.problem, type(self).__name__)
        scales = as_array(self.scales, "scales", (None,))
        if y is None or not len(scales):
            raise ValueError("Tuning the margins needs the true loads y, and at least one scale.")
        task = self._new_task(X, y, rng, sample_weight)
        rows, loads = task.X, problem.check_parameters(task.y)
        weights = np.ones(len(rows)) if task.sample_weight is None else task.sample_weight
        count = min(max(1, len(rows) // 5), noise_rows(problem))
        held, kept = slice(-count, None), slice(max(1, len(rows) - count))
        recipe = TwoStageRegressor(problem, self.regressor, n_jobs=self.n_jobs)
        recipe.set_params(real_values=self.real_values, random_state=int(rng.integers(2**31 - 1)))

        def fitted(part: slice) -> TwoStageRegressor:
            given = None if task.sample_weight is None else weights[part]
            return recipe.fit(self._named(rows[part]), loads[part], given)

        estimated = fitted(kept).predict_parameters(self._named(rows[held]))
        estimated = problem.grid_model.form.parameters.rounded(estimated)

        # The repair finds the same optima as IPOPT would, which makes the search affordable.
        repairer = learn_repairer(problem, loads, rng.permutation(len(rows)))
        x, _ = repairer.optimize(estimated)
        spread, _ = limit_noise(problem, x, estimated, loads[held])
        self.validation_costs_ = np.empty(len(scales))
        for index, scale in enumerate(scales):
            x, _ = repairer.aiming_at(problem.tightened(scale * spread)).optimize(estimated, x)
            cost, violations = problem.cost_and_violations(x, loads[held])
            priced = cost + (violations * (problem.violation_price or 0.0)).sum(1)
            self.validation_costs_[index] = np.average(priced, weights=weights[held])
        self.scale_ = float(scales[self.validation_costs_.argmin()])
        recipe.set_params(problem=problem.tightened(self.scale_ * spread))
        self.two_stage_, self.history_ = fitted(slice(None)), recipe.history_
        costs = {f"scale {s:g}": c for s, c in zip(scales, self.validation_costs_, strict=True)}
        self.report_ = Report("mean priced cost", costs, f"scale {self.scale_:g}", rows=count)

    def _decide(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loads, tightened = self._estimate(rows), self.two_stage_.problem_
        assert isinstance(tightened, ACOPF)
        x, left = np.empty((len(rows), tightened.n_variables)), np.arange(len(rows))
        outcome = np.full(len(rows), Outcome.FALLBACK)
        for share in MARGIN_SHARES:
            problem = tightened if share == 1 else tightened.tightened(share * tightened.margins)
            solution = problem.solve(loads[left], n_jobs=self.n_jobs, cache=False)
            x[left] = solution.x
            if share == 1:
                outcome[solution.solved] = Outcome.SOLVER
            if not len(left := left[~solution.solved]):
                return x, outcome
        x[left], outcome[left] = self.two_stage_._decide(rows[left])
        return x, outcome

    def _estimate(self, rows: np.ndarray) -> np.ndarray:
        layout = cast(ACOPF, self.problem_).grid_model.form.parameters
        return layout.rounded(self.two_stage_._estimate(rows))
