"""Exact projection onto bounds and one linear constraint, in tensor code."""

import numpy as np
import torch
from torch import Tensor

from estimators.feasibility.base import Feasibility, Layer, allowances
from estimators.task.networks import Clip
from estimators.task.task import Task
from ltof_gym import ops

#: A multiplier beyond every breakpoint. Its products with a variable's scale stay finite.
FAR = 1e100


class Budget(Feasibility):
    """Project onto the bounds and a single budget or sum, which may be a known parameter."""

    def build(self, task: Task) -> Layer:
        if not has_budget(task):
            raise ValueError(
                "feasibility='budget' needs continuous variables and, besides their bounds, "
                "exactly one constraint, which is linear. Use feasibility='auto'."
            )
        return BudgetLayer(task)


def has_budget(task: Task) -> bool:
    """Whether one linear row is all there is to restore, besides the bounds."""
    region = task.region
    is_alone = task.n_restorable == region.n_rows == 1 and not region.integrality.any()
    return bool(is_alone and region.sparse_matrix.nnz)


class BudgetLayer(Layer):
    """The continuous quadratic knapsack problem, by a search over its breakpoints.

    The projection is ``clip(x - multiplier * direction)``. Its spending ``weights · x`` is
    piecewise linear in the multiplier, so bisection finds the piece that spends the total, and
    that piece gives the multiplier exactly.
    """

    weights: Tensor
    direction: Tensor
    ends: Tensor
    columns: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        region = task.region
        self.is_equality = len(region.equalities) == 1
        row = region.equalities if self.is_equality else region.inequalities
        weights, bounds = row.dense_matrix[0], np.array([region.lower, region.upper])
        self.total, self.slope = float(row.offset[0]), row.dense_slope().T
        self.clip, self.allowance = Clip(*bounds), float(allowances(task, row)[0])
        sides, columns = np.nonzero(np.isfinite(bounds) & (weights != 0))
        self.register_buffer("weights", torch.tensor(weights[:, None]))
        self.register_buffer("direction", torch.tensor(weights * task.units.scale**2))
        self.register_buffer("ends", torch.tensor(bounds[sides, columns]))
        self.register_buffer("columns", torch.tensor(columns))
        # A total that varies can leave the range that the bounds allow.
        spending = np.sort(weights[weights != 0] * bounds[:, weights != 0], 0).sum(1)
        self.exact = not len(self.slope) or bool(np.isinf(spending[: 1 + self.is_equality]).all())

    @property
    def projects(self) -> bool:
        return True

    @property
    def checks(self) -> bool:
        return not self.exact

    def forward(self, x: Tensor, params: Tensor | None) -> Tensor:
        total, direction = self._total(params), self.direction
        breakpoints = (x[:, self.columns] - self.ends) / direction[self.columns]
        far = ops.like(np.full((1, 1), FAR), x).expand(len(x), 1)
        breakpoints = torch.cat([-far, breakpoints, far], 1).sort(1)[0]
        while (count := breakpoints.shape[1]) > 2:
            middle = count // 2
            spent = self.clip(x - breakpoints[:, middle, None] * direction) @ self.weights
            above, below = breakpoints[:, count - middle - 1 :], breakpoints[:, : middle + 1]
            breakpoints = torch.where(spent > total, above, below)
        low, high = breakpoints.chunk(2, 1)
        within = x - (low + high) / 2 * direction
        clipped = self.clip(within)
        free = clipped == within
        excess = torch.where(free, x, clipped) @ self.weights - total
        rate = (free.to(x.dtype) @ (self.weights * direction[:, None])).clamp(min=1e-300)
        multiplier = (excess / rate).clamp(low, high)
        return self.clip(x - (multiplier if self.is_equality else multiplier.relu()) * direction)

    def holds(self, x: Tensor, params: Tensor | None) -> Tensor:
        excess = (x @ self.weights - self._total(params))[:, 0]
        return (excess.abs() if self.is_equality else excess) <= self.allowance

    def _total(self, params: Tensor | None) -> Tensor | float:
        if params is None or not len(self.slope):
            return self.total
        return self.total + params @ ops.like(self.slope, params)
