"""The default method for linear and mixed-integer programs."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.feasibility.base import Layer
from estimators.feasibility.integer import RoundedLayer
from estimators.feasibility.search.layer import Search, SearchLayer
from estimators.feasibility.search.linearization import Linearization
from estimators.methods.base import Method
from estimators.task.parameter_model import estimates
from estimators.task.task import Task
from estimators.training.learner import Learner
from ltof_gym import ops

#: Budgets of pivots. Labels get the last.
BUDGETS = (0, 30, 100, 300, 1_000, 3_000)
#: Labelling stops once its pivots have swept this many tableau entries, in a few seconds.
LABEL_WORK = 3e10
CHUNK_ROWS, HELD_ROWS = 32, 256
#: A shorter search may add this share of the regret, plus this share of the cost.
REGRET_SHARE, COST_SHARE = 0.01, 2e-4


class Guided(Method):
    """Estimate the parameters, and learn the rounded decisions that a long search finds for them.

    Those decisions are where the short search of `Search` starts in `predict`. Its budget is the
    least that keeps the regret of the long one on the validation rows.
    """

    def default_feasibility(self, task: Task) -> str:
        return "search"

    def train(self, task: Task, layer: Layer) -> nn.Module:
        searcher = layer if isinstance(layer, SearchLayer) else Search().build(task)
        params, (training, validation) = estimates(task), task.indices
        rows, labels = _label(searcher, params, training, LABEL_WORK)
        held, held_labels = _label(searcher, params, validation[:HELD_ROWS], LABEL_WORK / 4)
        model = task.network("decisions", (128,))
        learner = _Imitation(model, layer if isinstance(layer, RoundedLayer) else searcher)
        fitted, checked = (
            [torch.tensor(task.X[i]), torch.tensor(x)]
            for i, x in ((rows, labels), (held, held_labels))
        )
        # The longer a search takes without a start, the more a good one is worth.
        pivots = searcher.search(params[held], None, BUDGETS[-2]).pivots.mean()
        steps = int(np.clip(pivots, 50, 1_000))
        task.train(learner, (fitted, checked), "decisions", steps=steps, learning_rate=1e-2)
        measurable = len(searcher.integers) and len(held) >= CHUNK_ROWS
        if layer is searcher and measurable and not searcher.budget_is_set:
            with torch.no_grad():
                guesses = searcher.rounded(model(checked[0])).numpy()
            searcher.budget = _least_budget(task, searcher, params[held], task.y[held], guesses)
        return model


def suits_search(task: Task) -> bool:
    """Whether the task's optima are vertices or have integers, and `Search` can hold it."""
    problem = task.problem
    if problem.integrality.any():
        return Linearization.of(task) is not None
    if problem.quadratic_cost is not None and problem.quadratic_cost.hessian is not None:
        return False
    matrices = Linearization.of(task)
    if matrices is None or matrices.cost.hessian is not None:
        return False
    # Hinges on unknown parameters round the vertices off. A network alone suits that, unless it
    # must also keep many constraints.
    smooth = len(matrices.priced) and not any(map(np.any, problem.uncertain_constraints))
    return not (smooth and sum(map(len, problem.uncertain_constraints)) <= 1)


class _Imitation(Learner):
    def __init__(self, model: nn.Module, layer: RoundedLayer) -> None:
        super().__init__()
        self.model, self.layer = model, layer

    def forward(self, *batch: Tensor) -> Tensor:
        features, labels = batch
        raw = self.model(features)
        # Passing a bound that the label rests on is no error.
        errors = (raw - labels) * (self.layer.box(raw, None) != labels)
        misses = self.layer.rounded(raw) - labels
        squares = errors.square() + misses.square() * ops.like(self.layer.problem.integrality, raw)
        return (squares / ops.like(self.layer.scale**2, raw)).mean()


def _label(
    layer: SearchLayer, params: np.ndarray, rows: np.ndarray, work: float
) -> tuple[np.ndarray, np.ndarray]:
    """As many of `rows` as can be searched within `work`, and their decisions."""
    parts = []
    for start in range(0, len(rows), CHUNK_ROWS):
        found = layer.search(params[rows[start : start + CHUNK_ROWS]], None, BUDGETS[-1])
        parts.append(found.x)
        work -= found.pivots.sum() * layer.program.tableau.work_per_pivot
        if work < 0:
            break
    labels = np.vstack(parts)
    # A row with no feasible point teaches the typical decision.
    return rows[: len(labels)], np.where(np.isnan(labels), layer.centre, labels)


def _least_budget(
    task: Task, layer: SearchLayer, params: np.ndarray, truth: np.ndarray, guesses: np.ndarray
) -> int:
    """The least budget whose decisions are almost as cheap, by the estimate, as the largest's."""
    longest = layer.search(params, guesses, BUDGETS[-1])
    hindsight = longest if task.known else layer.search(truth, guesses, BUDGETS[-2])
    paid, least = (
        task.units.cost * task.priced_cost(torch.tensor(found.x), torch.tensor(truth)).numpy()
        for found in (longest, hindsight)
    )
    solved = ~np.isnan(paid - least)
    allowed = (REGRET_SHARE * np.maximum(paid - least, 0) + COST_SHARE * np.abs(least))[
        solved
    ].sum()
    for budget in BUDGETS[:-1]:
        if (layer.search(params, guesses, budget).cost - longest.cost)[solved].sum() <= allowed:
            return budget
    return BUDGETS[-1]
