"""The default method for linear and mixed-integer programs."""

import time

import numpy as np
import torch
from torch import Tensor, nn

from estimators.feasibility.base import Layer
from estimators.feasibility.search.layer import Search
from estimators.feasibility.search.linearization import linearization
from estimators.feasibility.search.router import Router, router
from estimators.feasibility.search.routes import Guess, solve_surely
from estimators.feasibility.search.validation import FIRST_ROWS
from estimators.methods.base import Method
from estimators.methods.refinement import Refined
from estimators.task.parameter_model import fit_parameter_model
from estimators.task.task import Task
from estimators.training.learner import Learner
from estimators.training.networks import Standardize
from ltof_gym import ops
from ltof_gym._core.parallel import progress

#: Labelling gets about three seconds of work, or up to forty until it has `LEAST_LABELS`.
USUAL_WORK, MOST_WORK, LEAST_LABELS = 3e6, 4e7, 256
#: Training writes at most about this many outputs.
MAX_OUTPUTS = 2e8


class Guided(Method):
    """Estimate the parameters, and learn the rounded decisions that a long search finds for them.

    Those decisions are where `Search` starts in `predict`.

    Examples
    --------
    >>> from estimators import LtOFRegressor
    >>> from ltof_gym.datasets import make_knapsack
    >>> problem, _, values = make_knapsack(100, n_items=8, random_state=0)
    >>> LtOFRegressor(problem, Guided(), random_state=0).fit(values).report_.gap < 0.01
    True
    """

    def default_feasibility(self, task: Task) -> str:
        return "search"

    def train(self, task: Task, layer: Layer) -> nn.Module:
        routes, training = router(task), task.indices[0]
        unseen = training[~np.isin(training, routes.held)]
        fitted = _labelled(routes, task.rng.permutation(unseen if len(unseen) else training), 1.0)
        checked = _labelled(routes, routes.held, 0.125)
        if task.known:
            model = task.network("decisions", (128,))
        else:
            model = task.network("proxy", (128,), inputs=Standardize.of(task.y))
        learner = _Imitation(task, model, layer if layer.rounds else Search().build(task))
        # The longer a search takes without a start, the more a good one is worth.
        steps = min(routes.teacher.work, 1_000, MAX_OUTPUTS / 128 / task.problem.n_variables)
        task.train(
            learner, (fitted, checked), "decisions", steps=max(int(steps), 50), learning_rate=1e-2
        )
        return model if task.known else Refined(fit_parameter_model(task), model, None)


def suits_search(task: Task) -> bool:
    """Whether the task's optima are vertices or have integers, and matrices describe it."""
    problem = task.problem
    if problem.integrality.any():
        return linearization(task) is not None
    if problem.quadratic_cost is not None and problem.quadratic_cost.hessian is not None:
        return False
    matrices = linearization(task)
    if matrices is None or matrices.cost.hessian is not None:
        return False
    # Hinges on unknown parameters round the vertices off. A network alone suits that, unless it
    # must also keep many constraints.
    smooth = len(matrices.priced) and not problem.has_uncertain_constraints
    return not (smooth and sum(map(len, problem.uncertain_constraints)) <= 1)


class _Imitation(Learner):
    def __init__(self, task: Task, model: nn.Module, layer: Layer) -> None:
        super().__init__()
        self.model, self.layer, self.scale = model, layer, task.units.scale

    def forward(self, *batch: Tensor) -> Tensor:
        params, labels = batch
        raw, problem = self.model(params), self.layer.problem
        # Passing a bound that the label rests on is no error.
        errors = (raw - labels) * (ops.clip(raw, problem.lower, problem.upper) != labels)
        misses = self.layer.rounded(raw) - labels
        squares = errors.square() + misses.square() * ops.like(problem.integrality, raw)
        return (squares / ops.like(self.scale**2, raw)).mean()


def _labelled(routes: Router, rows: np.ndarray, share: float) -> list[Tensor]:
    """The estimates and decisions of as many `rows` as this share of the work allows."""
    task, teacher, labels, end = routes.task, routes.teacher, [], routes.task.halfway()
    work = np.clip(LEAST_LABELS * teacher.work, USUAL_WORK, MOST_WORK)
    rows = rows[: max(FIRST_ROWS, int(share * work / max(teacher.work, 1)))]
    size = int(np.clip(1e5 / max(teacher.work, 1), 1, len(rows)))
    for start in progress(range(0, len(rows), size), "labelling rows"):
        params = routes.estimates[rows[start : start + size]]
        x = solve_surely(teacher.route, routes.fallback, params, Guess.none(len(params)))[0].x
        labels.append(x[:, : task.problem.n_variables])
        if time.perf_counter() > end:
            break
    x = np.vstack(labels)
    # A row with no feasible point teaches the typical decision.
    x = np.where(np.isnan(x), task.units.centre, x)
    return [torch.tensor(routes.estimates[rows[: len(x)]]), torch.tensor(x)]
