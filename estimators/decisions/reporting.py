"""The `report_` of a fit."""

import numpy as np

from estimators.decisions.pipeline import Decider
from estimators.runtime.runner import Runner
from estimators.task.task import Task
from estimators.training.report import Report

#: The validation rows that are decided where none has been solved. A decision may take seconds.
UNSOLVED_ROWS = 8


def fit_report(task: Task, decider: Decider, runner: Runner) -> Report:
    """What the method and the layer reported, with a validation cost if they gave none."""
    own = {} if "validation" in task.findings else _validation(task, decider)
    obstacle = {} if runner.compiled else {"because": runner.obstacle}
    return Report(**{**own, **task.findings, "compiled": runner.compiled, **obstacle})


def _validation(task: Task, decider: Decider) -> Report:
    """The mean cost on a few validation rows, beside their optima where `fit` has solved them."""
    problem, rows, figures = decider.whole or task.problem, task.indices[1], {}
    X, params = task.X[rows[:UNSOLVED_ROWS]], task.y[rows[:UNSOLVED_ROWS]]
    if task.known and task.has_units and not problem.integrality.any():
        X = params = task.units.params[: len(rows)]
        figures["solver"] = task.problem.cost(task.units.optima[: len(rows)], params).mean()
    x = decider.decide(X).x
    decided = ~np.isnan(x).any(1)
    with np.errstate(all="ignore"):
        costs = problem.cost(x[decided], params[decided]) if decided.any() else np.full(1, np.nan)
    figures = {"network": costs.mean()} | figures
    return Report("mean cost", figures, "network", rows=len(x), failed=int((~decided).sum()))
