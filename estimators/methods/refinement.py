"""A few projected gradient steps after the network, with step sizes chosen in `fit`."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from estimators.feasibility.base import Layer
from estimators.task.derivatives import cost_gradient
from estimators.task.task import Task
from ltof_gym import ops
from ltof_gym.problems import Problem
from ltof_gym.structure import as_operator

MAX_STEPS, SCREENING_STEPS, MAX_HALVINGS = 5, 2, 6
#: A further step, or basin, must save this share of the cost to be worth its time.
WORTHWHILE = 1e-4


class Descent(nn.Module):
    """The cost's gradient, as a move in the variables' units."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.problem, self.metric = task.problem, task.units.scale**2 / task.units.cost
        self.limit = 1e4 * task.units.scale
        self.hessian = scaled_hessian(self.problem, self.metric)

    def context(self, params: Tensor) -> Tensor:
        """What every step needs of the parameters: for a quadratic cost, its linear term."""
        cost = self.problem.quadratic_cost
        return params if cost is None else cost.linear_term(params) * ops.like(self.metric, params)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        cost, move = self.problem.quadratic_cost, context
        if cost is None:
            move = cost_gradient(self.problem, x, context) * ops.like(self.metric, x)
            # At the edge of its domain, as for entropy at 0, a cost has no finite slope.
            move = torch.where(move.isnan(), 0.0, move)
        elif sparse.issparse(self.hessian):
            move = context + ops.matvec(self.hessian, x)
        elif self.hessian is not None:
            move = torch.addmm(context, x, ops.like(self.hessian.T, x))
        # Projections lose digits far out, so wild parameters must not throw a row there.
        return ops.clip(move, -self.limit, self.limit)


def scaled_hessian(problem: Problem, metric: np.ndarray) -> Any:
    """The Hessian of a quadratic cost with each row times `metric`; `None` if there is none."""
    cost = problem.quadratic_cost
    if cost is None or cost.hessian is None:
        return None
    return as_operator(sparse.diags_array(metric) @ cost.sparse_hessian)


class Refinement(nn.Module):
    """Improves feasible decisions for known or estimated parameters.

    Attributes
    ----------
    steps : list of float
    starts_unprojected : bool
        Whether the steps start from the network's output within its bounds, which saves the
        projection before them.
    jumps : ndarray of shape (n_basins, n_variables)
        Moves into other basins of a nonconvex cost. A row takes a few steps after each, follows
        the most promising one further, and keeps it if it is cheaper.
    """

    def __init__(self, task: Task, layer: Layer) -> None:
        super().__init__()
        self.layer, self.descent = layer, Descent(task)
        self.steps: list[float] = []
        self.starts_unprojected = False
        self.jumps = np.empty((0, task.problem.n_variables))

    def forward(self, x: Tensor, params: Tensor) -> Tensor:
        best = self.descend(self.clip(x) if self.starts_unprojected else x, params, self.steps)
        if self.steps and self.layer.problem.quadratic_cost is None:
            # Sizes that suit most rows can overshoot where the cost is far steeper.
            best = self.cheapest([x, best], params)
        if not len(self.jumps):
            return best
        first, rest = self.steps[:SCREENING_STEPS], self.steps[SCREENING_STEPS:]
        starts = (self.project(best + ops.like(jump, x), params) for jump in self.jumps)
        other = self.cheapest([self.descend(start, params, first) for start in starts], params)
        return self.cheapest([best, self.descend(other, params, rest)], params)

    def cheapest(self, candidates: list[Tensor], params: Tensor) -> Tensor:
        """For each row, the candidate that costs least."""
        cost, best = self.layer.problem.cost, candidates[0]
        least = cost(best, params)
        for other in candidates[1:]:
            paid = cost(other, params)
            best = torch.where((paid < least)[:, None], other, best)
            least = torch.where(paid < least, paid, least)
        return best

    def descend(self, x: Tensor, params: Tensor, steps: list[float]) -> Tensor:
        """One projected gradient step for each size in `steps`."""
        context = self.descent.context(params)
        for step in steps:
            x = self.project(x - step * self.descent(x, context), params)
        return x

    def project(self, x: Tensor, params: Tensor) -> Tensor:
        """The layer's projection."""
        return self.layer.project(x, self.layer.visible(params))

    def clip(self, x: Tensor) -> Tensor:
        """`x` within its bounds."""
        return ops.clip(x, self.layer.problem.lower, self.layer.problem.upper)

    def choose_steps(self, x: Tensor, params: Tensor, natural_step: float, floor: float) -> None:
        """Add the step that lowers the mean cost most, for as long as one is worthwhile.

        A step that saves less than `floor` is not.
        """
        cost, sizes = self.layer.problem.cost, natural_step * 2 ** np.arange(-5.0, 6.0, 0.5)
        context = self.descent.context(params)
        while len(self.steps) < MAX_STEPS:
            before, move = cost(x, params), self.descent(x, context)
            savings = [0.0]
            for size in sizes:
                after = cost(self.project(x - size * move, params), params)
                savings.append(float((before - after).mean().nan_to_num(-np.inf)))
                if savings[-1] < max(savings) / 2:
                    break
            if max(savings) <= max(floor, WORTHWHILE * float(before.abs().mean())):
                return
            self.steps.append(float(sizes[np.argmax(savings) - 1]))
            x = self.project(x - self.steps[-1] * move, params)

    def try_unprojected(self, x: Tensor, params: Tensor, floor: float) -> None:
        """Start from `x`, which is not yet projected, if that costs less than `floor`.

        A long step forgets where it began. It is then halved for as long as that costs no more,
        since projecting from nearer by takes fewer pivots.
        """
        cost, start = self.layer.problem.cost, self.project(x, params)
        if not self.steps or torch.allclose(start, x, atol=0.0):
            return
        usual = cost(self.descend(start, params, self.steps), params)
        most = usual.mean() + max(floor, WORTHWHILE * float(usual.abs().mean()))
        first, *rest = self.steps
        for size in first / 2.0 ** np.arange(MAX_HALVINGS + 1):
            steps = [float(size), *rest]
            if not cost(self.descend(self.clip(x), params, steps), params).mean() <= most:
                return
            self.steps, self.starts_unprojected = steps, True


class Refined(nn.Module):
    """`proxy` of the estimated parameters. Once projected, that goes through any `refinement`."""

    def __init__(
        self, predictor: nn.Module, proxy: nn.Module, refinement: Refinement | None
    ) -> None:
        super().__init__()
        self.predictor, self.proxy, self.refinement = predictor, proxy, refinement

    def forward(self, rows: Tensor) -> Tensor:
        return self.proxy(self.predictor(rows))
