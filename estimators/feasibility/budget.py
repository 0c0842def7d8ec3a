"""Exact projection onto bounds and one linear constraint, in tensor code."""

import numpy as np
import torch
from torch import Tensor

from estimators.feasibility.base import Feasibility, Layer
from estimators.task.networks import Clip
from estimators.task.task import Task


class Budget(Feasibility):
    """Project onto the bounds and a single budget, or a single sum, as in a capped portfolio."""

    def build(self, task: Task) -> Layer:
        if not has_budget(task):
            raise ValueError(
                "feasibility='budget' needs bounded continuous variables and exactly one other "
                "constraint, which is linear and holds no parameter. Use feasibility='auto'."
            )
        return BudgetLayer(task)


def has_budget(task: Task) -> bool:
    """Whether one fixed linear row is all there is to restore, and it leaves a bounded set."""
    problem = task.problem
    rows = len(problem.linear_equalities.certain()) + len(problem.linear_inequalities.certain())
    if rows != 1 or task.n_restorable != 1 or problem.integrality.any():
        return False
    weights, _, lower, upper = _budget(task)
    return bool(weights.any() and np.isfinite([lower[weights != 0], upper[weights != 0]]).all())


def _budget(task: Task) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
    """The row's weights and total, and the bounds, with those that the row implies."""
    problem = task.problem
    equality = problem.linear_equalities.certain()
    row = equality or problem.linear_inequalities.certain()
    weights, total = row.matrix[0].astype(float), float(row.offset[0])
    if len(equality) and (weights <= 0).all():
        weights, total = -weights, -total
    lower, upper, used = problem.lower, problem.upper.copy(), weights != 0
    if (weights >= 0).all() and np.isfinite(lower[used]).all():
        implied = lower[used] + max(total - weights[used] @ lower[used], 0.0) / weights[used]
        upper[used] = np.minimum(upper[used], implied)
    return weights, total, lower, upper


class BudgetLayer(Layer):
    """``clip(x - shift * pull)``, with the shift that spends the budget exactly.

    Spending is piecewise linear in the shift, so a binary search over its kinks finds the piece.
    """

    exact = True
    weights: Tensor
    pull: Tensor
    ends: Tensor
    columns: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        weights, self.total, lower, upper = _budget(task)
        self.is_equality = len(task.problem.linear_equalities.certain()) == 1
        self.clip = Clip(lower, upper)
        used = np.flatnonzero(weights)
        self.register_buffer("weights", torch.tensor(weights[:, None]))
        self.register_buffer("pull", torch.tensor(weights * task.units.scale**2))
        self.register_buffer("ends", torch.tensor(np.concatenate([lower[used], upper[used]])))
        self.register_buffer("columns", torch.tensor(np.tile(used, 2)))

    def forward(self, x: Tensor, params: Tensor | None) -> Tensor:
        kinks = ((x[:, self.columns] - self.ends) / self.pull[self.columns]).sort(1)[0]
        if not self.is_equality:
            kinks = kinks.relu()
        while (count := kinks.shape[1]) > 2:
            middle = count // 2
            overspent = (
                self.clip(x - kinks[:, middle, None] * self.pull) @ self.weights > self.total
            )
            kinks = torch.where(overspent, kinks[:, count - middle - 1 :], kinks[:, : middle + 1])
        more, less = (self.clip(x - kinks[:, end, None] * self.pull) for end in (0, 1))
        saving = ((more - less) @ self.weights).clamp(min=1e-300)
        share = ((more @ self.weights - self.total) / saving).clamp(0.0, 1.0)
        return self.clip(more + share * (less - more))
