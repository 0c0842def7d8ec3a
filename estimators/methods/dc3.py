"""Deep constraint completion and correction (Donti, Rolnick and Kolter, 2021)."""

import torch
from torch import Tensor, nn

from estimators.feasibility.base import Layer
from estimators.methods.base import DecisionLearner, Method
from estimators.methods.completion import LinearCompletion, NewtonCompletion, completion_for
from estimators.methods.multipliers import penalty_weights
from estimators.methods.paper import HIDDEN, train_network
from estimators.task.task import Task
from estimators.training.networks import Standardize
from ltof_gym._core.settings import require_positive


class DC3(Method):
    """Predict some variables, solve the equalities for the rest, and descend on the violation.

    Training differentiates through both, and minimizes the cost plus a penalty on the violation
    that is left. Constraints that hold unknown parameters are only penalized.

    Parameters
    ----------
    corrections : int, default=5
        Gradient steps on the squared violation of the inequalities, along the equalities.
    step_size : float, default=1.0
        Their size, as a share of the largest that is sure to be stable for linear constraints.
    momentum : float, default=0.5
    penalty : float, default=1.5
        The weight of each violation, as a multiple of the constraint's usual multiplier.
    """

    def __init__(
        self,
        corrections: int = 5,
        step_size: float = 1.0,
        momentum: float = 0.5,
        penalty: float = 1.5,
    ) -> None:
        self.corrections = corrections
        self.step_size = step_size
        self.momentum = momentum
        self.penalty = penalty

    def train(self, task: Task, layer: Layer) -> nn.Module:
        require_positive(step_size=self.step_size, penalty=self.penalty)
        if not (0 <= self.momentum < 1 and 0 <= self.corrections <= 1000):
            raise ValueError("momentum must be in [0, 1), and corrections from 0 to 1000.")
        completion = completion_for(task)
        free = completion.free
        outputs = Standardize(task.units.centre[free], task.units.scale[free])
        model = CorrectedNetwork(task.network("partial", HIDDEN, outputs), completion, self)
        learner = _SoftLoss(task, layer, model, self.penalty)
        train_network(task, learner, task.split(task.X, task.y), "DC3")
        return model


class CorrectedNetwork(nn.Module):
    """The network's partial decision, completed and corrected."""

    def __init__(
        self, network: nn.Module, completion: LinearCompletion | NewtonCompletion, method: DC3
    ) -> None:
        super().__init__()
        self.network, self.completion = network, completion
        self.corrections = method.corrections if completion.has_inequalities else 0
        self.rate, self.momentum = method.step_size * completion.stable_step, method.momentum

    def forward(self, rows: Tensor) -> Tensor:
        partial = self.network(rows)
        velocity: Tensor | float = 0.0
        for _ in range(self.corrections):
            descent = self.completion.violation_descent(partial, rows)
            velocity = self.momentum * velocity + self.rate * descent
            partial = partial - velocity
        return self.completion(partial, rows)


class _SoftLoss(DecisionLearner):
    weights: Tensor

    def __init__(self, task: Task, layer: Layer, model: nn.Module, penalty: float) -> None:
        super().__init__(task, layer, model)
        self.register_buffer("weights", torch.tensor(penalty_weights(task, penalty)))

    def forward(self, *batch: Tensor) -> Tensor:
        features, params = batch
        cost, inequalities, equalities = self.task.evaluate(self.model(features), params)
        return (cost + torch.cat([inequalities.relu(), equalities.abs()], 1) @ self.weights).mean()
