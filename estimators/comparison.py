"""Fitted estimators beside their baselines, in one table."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from estimators.control.baselines.mpc import MPCPolicy
from estimators.control.controller import Controller
from estimators.decisions.base import DecisionEstimator
from estimators.decisions.baselines.planner import ScenarioPlanner
from estimators.decisions.baselines.solved import SolvingEstimator
from estimators.decisions.baselines.two_stage import TwoStageRegressor
from estimators.task.folds import standard_error
from estimators.task.parameter_model import SCENARIOS
from ltof_gym.control.simulation import policy_horizon, simulate, simulate_scenarios
from ltof_gym.metrics import assess
from ltof_gym.systems.series import as_series

#: Single decisions are timed on this many rows, or on those that take about this many seconds.
TIMED_ROWS, TIMED_SECONDS = 50, 1.0
#: A larger problem gets fewer scenarios, so that their copies hold about this many variables.
SCENARIO_VARIABLES = 10_000


def compare(
    estimators: Any,
    X: Any = None,
    y: Any = None,
    *,
    train: tuple[Any, Any] | None = None,
    disturbances: Any = None,
    initial_states: Any = None,
    baselines: bool = True,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Evaluate fitted estimators on held-out data, beside the baselines for their task.

    Decision models are set beside two-stage, or beside the solver if the parameters are known.
    Where the parameters' mean is not enough, two-stage also plans on up to 100 scenarios.
    Controllers are set beside exact and relax-and-round MPC with the first one's horizon.

    Parameters
    ----------
    estimators : estimator, list of them, or dict from names to them
        Fitted on one problem or plant. Pipelines and a `Controller` are accepted.
    X, y : array-like, optional
        Test features and true parameters, or scenario rows as from ``make_scenarios``.
    train : (X, y), optional
        The data to fit two-stage on. Without it, two-stage uses the first estimator's forecast,
        and has no fit time. An `EPORegressor` has no scenarios to offer.
    disturbances, initial_states : array-like, optional
        For controllers, in place of `X`: one long closed loop, as in ``simulate``.
    baselines : bool, default=True
    n_jobs : int, optional
        The joblib workers for reference solves and MPC runs.

    Returns
    -------
    DataFrame
        A row for each estimator. Decisions have the relative ``regret`` and the ``feasible``
        share. Controllers have the mean ``cost`` of a step, with violations priced, and the
        ``violating`` and ``unsolved`` shares of steps. Both have ``standard_error``,
        ``max_violation``, ``fit_seconds``, and ``decision_seconds`` for one row on its own.
        Decisions also have ``batch_seconds``, for a row among all of `X`.
    """
    models = _named(estimators)
    first = next(iter(models.values()))
    if isinstance(_last(first), DecisionEstimator):
        if X is None:
            raise ValueError("Pass the test rows X to compare decision models.")
        added = _decision_baselines(first, X, train) if baselines else {}
        rows = {name: _decisions(m, X, y, n_jobs) for name, m in _joined(models, added).items()}
        return pd.DataFrame.from_dict(rows, orient="index")

    system = _last(first).system_
    if (X is None) == (disturbances is None) and system.n_signals:
        raise ValueError("Pass either scenario rows X or disturbances to compare controllers.")
    if X is not None and initial_states is not None:
        raise ValueError("Each row of X holds its own initial state, so pass no initial_states.")
    steps = None
    if disturbances is not None:
        # Longer previews end sooner, and costs compare only over the same steps.
        longest = max(policy_horizon(system, model) for model in models.values())
        steps = len(as_series(system, disturbances, "disturbances", longest)) - longest + 1
    added = _control_baselines(system, _last(first).horizon_) if baselines else {}
    rows = {}
    for name, model in _joined(models, added).items():
        if X is None:
            run = simulate(
                system, model, disturbances, initial_states, n_steps=steps, n_jobs=n_jobs
            )
        else:
            run = simulate_scenarios(system, model, X, y, n_jobs=n_jobs)
        rows[name] = {
            "cost": run.priced_costs.mean(),
            "standard_error": standard_error(run.priced_costs.mean(0 if X is None else 1)),
            "violating": run.violation_share,
            "max_violation": run.max_violation,
            "unsolved": run.unsolved_share,
            "fit_seconds": _last(model).fit_seconds_,
            "decision_seconds": run.step_seconds,
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def _last(model: Any) -> Any:
    if isinstance(model, Controller):
        return model.policy
    return _last(model[-1]) if isinstance(model, Pipeline) else model


def _inputs(model: Any, X: Any) -> Any:
    """What the last step of `model` receives."""
    if not isinstance(model, Pipeline):
        return X
    return _inputs(model[-1], model[:-1].transform(X) if len(model) > 1 else X)


def _named(estimators: Any) -> dict[str, Any]:
    if isinstance(estimators, Mapping):
        models = dict(estimators)
    else:
        models = {}
        for model in estimators if isinstance(estimators, list | tuple) else [estimators]:
            named = model if isinstance(model, Controller) else _last(model)
            models = _joined(models, {type(named).__name__: model})
    kinds = {isinstance(_last(model), DecisionEstimator) for model in models.values()}
    if len(kinds) != 1:
        raise ValueError("Pass at least one estimator, and either decision models or controllers.")
    for name, model in models.items():
        check_is_fitted(_last(model))
        if not hasattr(_last(model), "fit_seconds_"):
            raise ValueError(f"{name} is not one of this library's estimators.")
    return models


def _joined(models: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    """Both, with a number after a name that is taken."""
    return models | {
        f"{name} ({len(models) + 1})" if name in models else name: model
        for name, model in added.items()
    }


def _control_baselines(system: Any, horizon: int) -> dict[str, Any]:
    mpc = MPCPolicy(system, horizon).fit()
    if not mpc.exact_:
        return {"relax-and-round NLP (not exact)": mpc}
    return {"exact MPC": mpc, "relax-and-round MPC": MPCPolicy(system, horizon, relax=True).fit()}


def _decision_baselines(model: Any, X: Any, train: tuple[Any, Any] | None) -> dict[str, Any]:
    last = _last(model)
    problem = last.problem_
    if last.known_:
        return {"solver": TwoStageRegressor(problem).fit(X)}
    if train is not None:
        # Any number of scenarios makes it fit the distribution.
        model = last = TwoStageRegressor(problem, scenarios=1, random_state=0).fit(*train)
    baselines: dict[str, Any] = {"two-stage": _SolveEstimates(last, 0)}
    size = problem.n_variables + sum(map(np.count_nonzero, problem.uncertain_constraints))
    count = min(SCENARIOS, SCENARIO_VARIABLES // size)
    if getattr(last, "scenarios_", None) is not None and count > 1:
        baselines["two-stage with scenarios"] = _SolveEstimates(last, count)
    for name, baseline in baselines.items():
        baseline.fit(_inputs(model, X)).fit_seconds_ = (
            np.nan if train is None else last.fit_seconds_
        )
        if model is not last:
            baselines[name] = Pipeline([*model.steps[:-1], ("solve", baseline)])
    return baselines


class _SolveEstimates(SolvingEstimator):
    """Two-stage on the forecast of a fitted estimator, or on that many of its scenarios."""

    n_jobs, known_ = None, False

    def __init__(self, fitted: Any, scenarios: int) -> None:
        self.fitted, self.scenarios = fitted, scenarios

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learns nothing: `X` only says what parameters are typical."""
        fitted = self.fitted
        for name in ("encoder_", "parameter_names_", "decision_names_", "problem_"):
            setattr(self, name, getattr(fitted, name))
        params = fitted._estimate(fitted._rows(X))
        self.mean_parameters_ = params.mean(0)
        if self.scenarios:
            scenarios = fitted.scenarios_.thinned(self.scenarios)
            self.planner_ = ScenarioPlanner(self.problem_, scenarios, params)
        return self

    def _estimate(self, rows: np.ndarray) -> np.ndarray:
        return self.fitted._estimate(rows)


def _decisions(model: Any, X: Any, y: Any, n_jobs: int | None) -> dict[str, float]:
    last = _last(model)
    if y is None and not last.known_:
        raise ValueError("Pass the true parameters y: the models were fitted on features.")
    inputs = _inputs(model, X)
    rows, params = last._table(inputs)[:TIMED_ROWS], last._true_parameters(inputs, y)
    step = last.compile()
    # Only to warm it up. A row that fails is named by predict.
    with suppress(ValueError):
        step(rows[0])
    start = time.perf_counter()
    x = model.predict(X)
    middle = time.perf_counter()
    rows = rows[: 1 + int(TIMED_SECONDS * len(params) / (middle - start))]
    for row in rows:
        step(row)
    end = time.perf_counter()
    scored = ~np.isnan(params).any(1)
    result = assess(last.problem_, np.asarray(x)[scored], params[scored], n_jobs=n_jobs)
    regret, size = result.relative_regret(), np.abs(result.optimum)
    return {
        "regret": regret,
        # The error of a ratio of means, to first order.
        "standard_error": standard_error(result.regret - regret * size) / (size.mean() or 1.0),
        "feasible": result.feasible.mean(),
        "max_violation": result.violation.max(),
        "fit_seconds": last.fit_seconds_,
        "decision_seconds": (end - middle) / rows.shape[0],
        "batch_seconds": (middle - start) / len(params),
    }
