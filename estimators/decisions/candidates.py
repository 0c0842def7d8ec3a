"""Checking a fit from features against a linear baseline and the best constant decision."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from estimators.decisions.pipeline import Decider
from estimators.methods.projected import Geometry, ProjectedLearner, repeated
from estimators.methods.stochastic import Hedged, Summary
from estimators.task.forecast.baselines import baseline_forecasts
from estimators.task.forecast.design import ForecastFit, affine
from estimators.task.forecast.distribution import even_distribution
from estimators.task.forecast.network import limits
from estimators.task.forecast.recipes import best_recipe, row_weights
from estimators.task.parameter_model import (
    Estimate,
    distribution,
    fit_forecast,
    fit_parameter_model,
)
from estimators.task.task import Task
from estimators.training.networks import Standardize

#: Each candidate decides this many rows over the square of the number of variables, within `ROWS`.
#: A layer that searches or repairs row by row gets an eighth of them.
WORK, ROWS = 2**22, (8, 2048)


class Candidate(NamedTuple):
    """A decider, and its twin whose forecasts of the training rows are the held-out ones."""

    final: Decider
    held_out: Decider


class _Lookup(nn.Module):
    """Answers rows of the task with the values that were computed for them."""

    def __init__(self, X: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
        super().__init__()
        self.values = {X[row].tobytes(): values[row] for row in rows}

    def forward(self, rows: Tensor, *_: Tensor) -> Tensor:
        return torch.tensor(np.array([self.values[row.tobytes()] for row in rows.numpy()]))


def keep_best(task: Task, decider: Decider, replace: bool = True) -> Decider:
    """Report each candidate's cost on held-out rows; with `replace`, return the cheapest.

    A forecaster or a network that the user named is never replaced.
    """
    if "validation" in task.findings or task.history.interrupted:
        return decider
    fit, modules = fit_forecast(task), list(decider.model.modules())
    hedges = any(isinstance(module, Summary) for module in modules)
    forecasts = fit_parameter_model(task) in modules or decider.layer.reads_estimate
    # A network that learned from real outcomes has seen all but the validation rows.
    unseen = fit.judged if forecasts and not isinstance(decider.model, Hedged) else task.indices[1]
    count = WORK // task.problem.n_variables**2
    count = max(ROWS[0], min(count, ROWS[1]) // (1 if decider.is_whole else 8))
    rows = np.unique(unseen[np.linspace(0, len(unseen) - 1, count).astype(int)])

    candidates = {"network": Candidate(decider, decider)}
    # Rules learn by gradient, which integers lack and which a solved second stage makes dear.
    smooth = not (task.problem.integrality.any() or decider.solves_recourse)
    if forecasts:
        for name, each in ({"network": fit} | baseline_forecasts(task)).items():
            candidates[name] = _on_forecast(task, decider, each, rows, hedges)
    elif smooth and decider.layer.projects:
        candidates["linear"] = _linear_rule(task, decider, "linear", slice(None))
    if smooth and (hedges if forecasts else decider.layer.projects):
        known = slice(task.X.shape[1] - task.n_known, None)
        candidates["constant"] = _linear_rule(task, decider, "constant", known)
    if task.history.interrupted:
        return decider

    costs = np.array([_costs(task, each.held_out, rows) for each in candidates.values()])
    decided = np.isfinite(costs[0])
    if not decided.any():
        return decider
    recent = "half_life" in task.findings
    weights = (best_recipe(task).inputs.weights if recent else row_weights(task))[rows[decided]]
    figures = dict(zip(candidates, np.average(costs[:, decided], 1, weights), strict=True))
    automatic = task.forecaster == "auto" and task.network_recipe is None
    chosen = min(figures, key=figures.__getitem__) if replace and automatic else "network"
    task.report(metric="mean cost", validation=figures, chosen=chosen)
    task.report(rows=len(rows), failed=int((~decided).sum()))
    return candidates[chosen].final


def _on_forecast(
    task: Task, decider: Decider, fit: ForecastFit, rows: np.ndarray, hedges: bool
) -> Candidate:
    """The same decision network, fed by the forecast `fit`."""
    layer, estimate = decider.layer, fit_parameter_model(task)
    own = fit is fit_forecast(task)

    def fed_by(model: nn.Module, spread: nn.Module | None = None) -> Decider:
        predictor = Estimate(model, limits(task), task.n_known)
        # Copying with this memo puts the new parts wherever the old ones stood.
        memo = {id(layer): layer, id(estimate): predictor}
        if spread is not None:
            memo[id(distribution(task).scenarios.spread)] = spread
        problem = decider.whole or layer.problem
        return Decider(copy.deepcopy(decider.model, memo), layer, predictor, problem)

    means = _Lookup(task.X, rows, fit.held_out)
    if not hedges:
        return Candidate(decider if own else fed_by(fit.model), fed_by(means))
    errors = distribution(task) if own else even_distribution(task, fit.model, fit.held_out)
    final = decider if own else fed_by(fit.model, errors.scenarios.spread)
    return Candidate(final, fed_by(means, _Lookup(task.X, rows, errors.held_out)))


def _linear_rule(task: Task, decider: Decider, name: str, columns: slice) -> Candidate:
    """Decisions that are affine in those columns of `X`, trained on the real outcomes."""
    layer, width = decider.layer, task.X.shape[1]
    # The column of zeros gives the network an input even if no other does.
    chosen = np.hstack([np.eye(width)[:, columns], np.zeros((width, 1))])
    inputs = nn.Sequential(affine(chosen), Standardize.of(task.X @ chosen))
    geometry = Geometry(task, layer)
    rule = task.network(name, (), geometry.outputs, inputs)
    training = [repeated(part) for part in task.split(task.X, task.y)[0]]
    learner, rate = ProjectedLearner(task, layer, rule, geometry), 0.2 / len(chosen.T) ** 0.5
    task.train(learner, (training, None), name, steps=200, learning_rate=rate)
    result = Decider(rule, layer, fit_parameter_model(task), decider.whole or layer.problem)
    return Candidate(result, result)


def _costs(task: Task, decider: Decider, rows: np.ndarray) -> np.ndarray:
    """Each row's cost with its priced violations; infinite where there is no decision."""
    first_stage = Decider(decider.model, decider.layer, decider.predictor, decider.layer.problem)
    x, costs = first_stage.decide(task.X[rows]).x, np.full(len(rows), np.inf)
    if (decided := ~np.isnan(x).any(1)).any():
        with np.errstate(all="ignore"):
            cost, violations = task.problem.cost_and_violations(x[decided], task.y[rows[decided]])
            costs[decided] = cost + violations @ task.prices if violations.any() else cost
    return np.nan_to_num(costs, nan=np.inf, posinf=np.inf)
