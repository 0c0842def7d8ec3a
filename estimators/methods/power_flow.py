"""The default method on a power grid: imitate optima that the repair itself finds."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.feasibility.base import Layer
from estimators.feasibility.power_flow.layer import PowerFlowLayer, fit_repairer
from estimators.methods.base import Method
from estimators.task.networks import ScaledNetwork
from estimators.task.parameter_model import estimates
from estimators.task.task import Task
from estimators.training.learner import Learner
from estimators.training.networks import Standardize
from ltof_gym._core.settings import as_count

HIDDEN = (64, 64)
#: By default, the labels hold about this many values.
LABEL_VALUES, MIN_LABELS, MAX_LABELS = 300_000, 500, 10_000


class SelfLabelled(Method):
    """Regress `ACOPF` set-points on optima that the repair finds when it runs to convergence.

    Those labels cost a small part of IPOPT's time. With unknown loads, they are the optima at the
    estimated loads under the safety margins of `PowerFlowRepair`.

    Parameters
    ----------
    n_labels : int, optional
        The most rows to label. By default 500 to 10,000, fewer on a larger grid.
    """

    def __init__(self, n_labels: int | None = None) -> None:
        self.n_labels = n_labels

    def train(self, task: Task, layer: Layer) -> nn.Module:
        if self.n_labels is not None:
            as_count(self.n_labels, "n_labels")
        if isinstance(layer, PowerFlowLayer):
            repairer = layer.repairer
        else:
            repairer = fit_repairer(task, "SelfLabelled")
        problem = task.problem
        count = self.n_labels or np.clip(
            LABEL_VALUES // problem.n_variables, MIN_LABELS, MAX_LABELS
        )
        parts = []
        for rows in task.indices:
            rows = rows[: max(1, count * len(rows) // len(task.X))]
            labels, feasible = repairer.optimize(estimates(task, rows))
            kept = feasible | ~feasible.any()
            parts.append((task.X[rows[kept]], labels[kept]))
        labels = parts[0][1]
        scale = np.maximum(labels.std(0), 1e-3 * (problem.upper - problem.lower))
        model = task.network("decisions", HIDDEN, Standardize(labels.mean(0), scale))
        training, validation = (
            [model.inputs(torch.tensor(X)).float(), model.outputs(torch.tensor(x)).float()]
            for X, x in parts
        )
        learner = _Imitation(model, problem.lower, problem.upper)
        task.train(
            learner,
            (training, validation),
            "labels",
            steps=3000,
            learning_rate=5e-3,
            weight_decay=0.01,
        )
        return model


class _Imitation(Learner):
    lower: Tensor
    upper: Tensor

    def __init__(self, model: ScaledNetwork, lower: np.ndarray, upper: np.ndarray) -> None:
        super().__init__()
        self.network = model.network
        self.register_buffer("lower", model.outputs(torch.tensor(lower)).float())
        self.register_buffer("upper", model.outputs(torch.tensor(upper)).float())

    def forward(self, *batch: Tensor) -> Tensor:
        features, labels = batch
        error = self.network(features) - labels
        # Past a bound on which the label rests, clipping removes the error.
        harmless = torch.where(error > 0, self.upper - labels, labels - self.lower) < 1e-3
        return nn.functional.smooth_l1_loss(error * ~harmless, torch.zeros_like(error), beta=0.05)
