"""Self-supervised primal-dual learning (Park and Van Hentenryck, 2023)."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

from estimators.feasibility.base import Feasibility, Layer
from estimators.feasibility.closed_form import Simplex
from estimators.methods.base import DecisionLearner, Method
from estimators.methods.multipliers import optimal_multipliers
from estimators.methods.paper import bounded_network, train_network
from estimators.task.networks import ScaledNetwork
from estimators.task.task import Task
from estimators.training.networks import Standardize
from ltof_gym._core.settings import require_positive

#: Each round trains the primal network for two epochs, then the dual network for one.
ROUND = 3


class PDL(Method):
    """An augmented Lagrangian method in which a second network predicts each row's multipliers.

    The primal network minimizes ``f + λ·g + μ·h + ρ/2 (|max(g, 0)|² + |h|²)``. The dual network
    then moves towards ``max(λ + ρ g, 0)`` and ``μ + ρ h``, and they take turns. The estimator's
    ``networks_["duals"]`` gives the multipliers of the inequalities, the finite lower and upper
    bounds and the equalities, in the problem's own units. The output layer keeps the bounds, so
    theirs stay at zero.

    Parameters
    ----------
    rho : float, default=2.0
        The starting penalty, in natural units.
    growth : float, default=1.5
        Multiplies `rho` when a round leaves the worst violation above `shrink` times the last.
    shrink : float, default=0.8
    max_rho : float, default=10.0

    Attributes
    ----------
    rhos_ : ndarray
        On the estimator's ``method_``: the penalty in each round.
    """

    def __init__(
        self, rho: float = 2.0, growth: float = 1.5, shrink: float = 0.8, max_rho: float = 10.0
    ) -> None:
        self.rho = rho
        self.growth = growth
        self.shrink = shrink
        self.max_rho = max_rho

    def default_feasibility(self, task: Task) -> str | Feasibility:
        # Its sums err to either side, and projection would spread a shortfall over every entry.
        return "auto" if task.problem.simplex_total is None else Simplex(rescale=True)

    def train(self, task: Task, layer: Layer) -> nn.Module:
        require_positive(**self.get_params())
        model = bounded_network(task)
        duals = task.network("duals", (128,), _dual_scaling(task))
        learner = _PrimalDual(task, layer, model, duals, self)
        train_network(task, learner, task.split(task.X, task.y), "PDL")
        duals.requires_grad_(False)
        self.rhos_ = np.array(learner.rhos)
        return model


def _dual_scaling(task: Task) -> Standardize:
    """Centred on the mean multipliers of a few solved rows, with one natural unit as the scale."""
    if not task.n_constraints:
        # One unused output keeps the dual network well formed.
        return Standardize(np.zeros(1), np.ones(1))
    unit, mean = task.units.cost / task.constraint_lengths, optimal_multipliers(task).mean(0)
    # The output layer keeps the bounds, so nothing has to push against them.
    mean[len(task.units.inequalities) : len(mean) - len(task.units.equalities)] = 0.0
    return Standardize(mean * unit, unit)


class _PrimalDual(DecisionLearner):
    """Only one network has a gradient in any epoch, so the optimizer leaves the other alone."""

    def __init__(
        self, task: Task, layer: Layer, model: nn.Module, duals: ScaledNetwork, method: PDL
    ) -> None:
        super().__init__(task, layer, model)
        self.duals, self.method = duals, method
        self.frozen = copy.deepcopy(duals).requires_grad_(False)
        self.rhos, self.last_worst = [method.rho], math.inf

    def begin_epoch(self, epoch: int, epochs: int) -> None:
        self.trains_dual, self.worst = epoch % ROUND == ROUND - 1, 0.0
        self.frozen.load_state_dict(self.duals.state_dict())

    def forward(self, *batch: Tensor) -> Tensor:
        features, params = batch
        rho = self.rhos[-1]
        with torch.set_grad_enabled(not self.trains_dual):
            cost, g, h = self.task.evaluate(self.model(features), params)
        old = self.frozen(features) / self.duals.outputs.scale
        lam, mu = old[:, : g.shape[1]].relu(), old[:, g.shape[1] : g.shape[1] + h.shape[1]]
        if not self.trains_dual:
            penalty = g.relu().square().sum(1) + h.square().sum(1)
            return (cost + (lam * g).sum(1) + (mu * h).sum(1) + rho / 2 * penalty).mean()
        target = torch.cat([(lam + rho * g).relu(), mu + rho * h], 1)
        if target.numel():
            # The multipliers stand still exactly where feasibility and complementarity hold.
            change = (target - torch.cat([lam, mu], 1)).abs().max()
            self.worst = max(self.worst, float(change) / rho)
        new = (self.duals(features) / self.duals.outputs.scale)[:, : target.shape[1]]
        return (new - target).square().sum(1).mean()

    def end_epoch(self) -> None:
        if self.trains_dual:
            method, rho = self.method, self.rhos[-1]
            stalled = self.worst > method.shrink * self.last_worst
            self.rhos.append(max(rho, min(rho * method.growth, method.max_rho)) if stalled else rho)
            self.last_worst = self.worst
