"""The interface of a training method."""

from abc import ABC, abstractmethod

from sklearn.base import BaseEstimator
from torch import Tensor, nn

from estimators.feasibility.base import Feasibility, Layer
from estimators.task.task import Task
from estimators.training.learner import Learner


class Method(BaseEstimator, ABC):
    """A recipe for training a network that decides. Its constructor only stores settings.

    Subclass it, and pass an instance as ``method=``.
    """

    def default_feasibility(self, task: Task) -> str | Feasibility:
        """What the estimator's ``feasibility="auto"`` stands for with this method."""
        return "auto"

    @abstractmethod
    def train(self, task: Task, layer: Layer) -> nn.Module:
        """Return a module from float64 rows of `X` to the decisions that `layer` will restore."""


class DecisionLearner(Learner):
    """Trains `model` on batches of ``(features, params, ...)``; a subclass writes the loss.

    The best epoch is the one whose restored decisions cost least on the validation rows, with
    violations priced. That is regret less a constant, and needs no solver.
    """

    def __init__(self, task: Task, layer: Layer, model: nn.Module) -> None:
        super().__init__()
        self.task, self.layer, self.model = task, layer, model

    def project(self, x: Tensor, params: Tensor) -> Tensor:
        """The layer's projection of `x`, given the parameters only if `predict` knows some."""
        return self.layer.project(x, self.layer.visible(params))

    def costs(self, features: Tensor, params: Tensor) -> Tensor:
        """The priced cost of each row's restored decision."""
        return self.task.priced_cost(self.project(self.model(features), params), params)

    def validation_loss(self, *rows: Tensor) -> float:
        return float(self.costs(*rows[:2]).mean())
