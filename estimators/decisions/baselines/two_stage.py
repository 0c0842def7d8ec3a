"""Predict the parameters, then solve."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from estimators._validation import interruptible
from estimators.decisions.baselines.planner import ScenarioPlanner
from estimators.decisions.baselines.solved import SolvingEstimator
from estimators.runtime.runner import Runner
from estimators.task.forecast.baselines import forecast_errors
from estimators.task.forecast.distribution import ErrorScenarios
from estimators.task.forecast.regressor import Regression
from estimators.task.parameter_model import (
    distribution,
    fit_forecast,
    fit_parameter_model,
    kept_scenarios,
)
from estimators.task.task import Task
from estimators.training.report import Report
from ltof_gym._core.settings import as_count
from ltof_gym.problems import Problem

MAX_SCENARIOS = 10_000


class TwoStageRegressor(SolvingEstimator):
    """Forecast the parameters, and hand the forecast to the solver.

    Parameters
    ----------
    problem : Problem
    regressor : scikit-learn regressor, optional
        Cloned, and fitted once for each parameter if it takes only one target. By default the
        forecaster of `LtOFRegressor`, whose `forecaster` names are accepted too.
    scenarios : int, default=0
        Plan for the least mean cost over this many scenarios, made of the forecast's out-of-fold
        errors: the sample-average approximation. 0 plans for the forecast alone, as does any
        number where the cost is linear in the unknown parameters and no constraint holds them.
    network : tuple of int, torch module or callable, optional
        Forecast with this network, as in `LtOFRegressor`.
    cv, callbacks, device, real_values
        As in `LtOFRegressor`.
    n_jobs : int, optional
        The joblib workers that solve in `predict`.
    random_state : int, Generator or RandomState, optional
        Seeds the default forecaster, and a `regressor` whose own seed is not set.

    Attributes
    ----------
    regressor_ : regressor or None
        The fitted clone of `regressor`.
    report_ : Report
        The forecast's held-out error, beside a linear and a constant forecast's.
    history_ : History
        The training of the forecaster's networks.
    fit_seconds_ : float

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from ltof_gym.datasets import make_portfolio
    >>> problem, X, y = make_portfolio(200, feature_depth=1, n_assets=5, random_state=0)
    >>> TwoStageRegressor(problem, Ridge()).fit(X, y).score(X, y) > -1e-4
    True
    """

    def __init__(
        self,
        problem: Problem,
        regressor: Any = None,
        *,
        scenarios: int = 0,
        network: Any = None,
        cv: Any = None,
        callbacks: Sequence[Any] | None = None,
        device: str = "cpu",
        real_values: Sequence[float] = (),
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.problem = problem
        self.regressor = regressor
        self.scenarios = scenarios
        self.network = network
        self.cv = cv
        self.callbacks = callbacks
        self.device = device
        self.real_values = real_values
        self.n_jobs = n_jobs
        self.random_state = random_state

    @interruptible
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the parameters `y` to the features `X`. Without `y`, `predict` only solves.

        Parameters
        ----------
        X : array-like of shape (rows, n_features) or (rows, n_unknown, n_features)
        y : array-like of shape (rows, n_unknown), optional
        sample_weight : array-like of shape (rows,), optional

        Returns
        -------
        self
        """
        if self.regressor is not None and self.network is not None:
            raise ValueError("Give either regressor or network, not both.")
        as_count(self.scenarios, "scenarios", 0, MAX_SCENARIOS)
        with self._fitting() as rng:
            task = self._new_task(X, y, rng, sample_weight)
            self.regressor_: Any = None
            self.runner_: Runner | None = None
            self.scenarios_: ErrorScenarios | None = None
            self.planner_ = None
            self.report_ = Report("none, since the parameters are known", {}, "solver")
            if not self.known_:
                self._fit_forecast(task)
        self.history_, self.mean_parameters_ = task.history, task.y.mean(0)
        return self

    def _fit_forecast(self, task: Task) -> None:
        self.problem.require_clear_stages()
        plans = self.scenarios and not self.problem.mean_suffices
        if self.regressor is not None:
            task = replace(task, forecaster=self.regressor)
        if not (plans or isinstance(task.forecaster, str) or self.cv is not None):
            # Only the report needs held-out errors, and one fold gives them.
            task = replace(task, cv=task.folds[-1:])
        fit = fit_forecast(task)
        if isinstance(fit.model, Regression):
            self.regressor_ = fit.model.regressor
        if plans:
            scenarios = distribution(task).scenarios.thinned(self.scenarios)
            self.planner_ = ScenarioPlanner(self.problem, scenarios, task.y)
        self.scenarios_ = kept_scenarios(task)
        self.runner_ = Runner(fit_parameter_model(task), task.X.shape[1])
        errors = forecast_errors(task, fit)
        self.report_ = Report("root mean squared error", errors, "forecaster", **task.findings)

    def _estimate(self, rows: np.ndarray) -> np.ndarray:
        assert self.runner_ is not None
        return self.runner_(rows)

    def _row_estimator(self) -> Callable[[np.ndarray], np.ndarray]:
        return super()._row_estimator() if self.runner_ is None else self.runner_.step()
