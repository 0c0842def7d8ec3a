"""The default method on a power grid: imitate optima that the repair itself finds."""

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor, nn

from estimators.feasibility.base import Layer, Outcome
from estimators.feasibility.power_flow.fitting import check_grid
from estimators.feasibility.power_flow.layer import PowerFlowRepair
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
#: A network with more inputs times outputs than this reads only the leading principal components.
MAX_WEIGHTS, COMPONENTS = 100_000, 32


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
        problem = check_grid(task.problem, "SelfLabelled")
        labeller = layer if layer.optimizes else PowerFlowRepair().build(task)
        count = self.n_labels or np.clip(
            LABEL_VALUES // problem.n_variables, MIN_LABELS, MAX_LABELS
        )
        parts = []
        for rows in task.indices:
            rows = task.rng.permutation(rows)[: max(1, count * len(rows) // len(task.X))]
            labels, outcome = labeller.optimize(estimates(task, rows))
            kept = (outcome != Outcome.FAILED) | (outcome == Outcome.FAILED).all()
            parts.append((task.X[rows[kept]], labels[kept]))
        features, labels = parts[0]
        width = np.nan_to_num(problem.upper - problem.lower, posinf=abs(labels).max())
        outputs = Standardize(labels.mean(0), np.maximum(labels.std(0), 1e-3 * width + 1e-9))
        is_wide = features.shape[1] * labels.shape[1] > MAX_WEIGHTS and task.network_recipe is None
        inputs = _principal_components(features) if is_wide else None
        model = task.network("decisions", HIDDEN, outputs, inputs)
        training, validation = (
            [model.inputs(torch.tensor(X)).float(), model.outputs(torch.tensor(x)).float()]
            for X, x in parts
        )
        learner = _SetPointImitation(model, problem.lower, problem.upper)
        task.train(
            learner,
            (training, validation),
            "labels",
            steps=3000,
            learning_rate=5e-3,
            weight_decay=0.01,
        )
        return model


def _principal_components(rows: np.ndarray) -> nn.Module:
    """The map to the leading components of the standardized `rows`, the first with variance 1."""
    standardize = Standardize.of(rows)
    scaled = standardize(torch.tensor(rows)).numpy()
    _, sizes, axes = randomized_svd(scaled, min(COMPONENTS, *rows.shape), n_iter=2, random_state=0)
    projection = nn.Linear(rows.shape[1], len(axes), bias=False).double().requires_grad_(False)
    projection.weight.copy_(torch.tensor(axes * np.sqrt(len(rows)) / (sizes[0] or 1.0)))
    return nn.Sequential(standardize, projection)


class _SetPointImitation(Learner):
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
