"""Small networks on the ridge's residuals: one for each fold, all trained at once."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.task.folds import MAX_VALIDATION_ROWS, resampled
from estimators.task.forecast.design import affine
from estimators.task.forecast.features import is_two_valued
from estimators.task.forecast.residuals import Member, Residuals
from estimators.task.task import Task
from estimators.training.learner import Learner

STAGE = "parameters"
#: The hidden units of a network that stands alone, and of one that is averaged with others.
#: One that items share has half as many: it has one output, and runs once for each item.
ALONE, AVERAGED = 192, 64
#: How many rows each network trains on, drawn in proportion to their weights.
ROWS = (1024, 2**16)
#: Rows whose error is many times this pull less than by its square. The residuals' size is 1.
HUBER = 1.0
#: Each principal component's squared error is divided by its deviation, which is at least the root
#: of this. Else the largest, often a row's overall level, takes all of a network's attention.
LEAST_VARIANCE = 0.05


class _Networks(Learner):
    """Perceptrons of one hidden layer, side by side. Batches are (rows, networks, columns)."""

    emphasis: Tensor

    def __init__(self, count: int, n_inputs: int, hidden: int, variances: np.ndarray) -> None:
        """`variances` are those of the targets' columns."""
        super().__init__()
        n_outputs, emphasis = len(variances), (variances + LEAST_VARIANCE) ** -0.5
        emphasis /= np.mean(emphasis * variances)
        self.register_buffer("emphasis", torch.tensor(emphasis, dtype=torch.float32))
        self.first = nn.Parameter((2 * torch.rand(count, n_inputs, hidden) - 1) / n_inputs**0.5)
        self.first_bias = nn.Parameter(2 * torch.rand(count, 1, hidden) - 1)
        self.last = nn.Parameter(torch.zeros(count, hidden, n_outputs))
        self.last_bias = nn.Parameter(torch.zeros(count, 1, n_outputs))

    def outputs(self, features: Tensor, which: slice) -> Tensor:
        """Of those networks, each for its own rows of `features`."""
        hidden = self.first_bias[which].baddbmm(features.transpose(0, 1), self.first[which])
        return self.last_bias[which].baddbmm(hidden.relu(), self.last[which]).transpose(0, 1)

    def forward(self, *batch: Tensor) -> Tensor:
        features, targets = batch
        squares = ((self.outputs(features, slice(None)) - targets).square() * self.emphasis).mean(2)
        return 2 * HUBER**2 * ((1 + squares / HUBER**2).sqrt().mean() - 1)

    def validation_loss(self, *rows: Tensor) -> float:
        """The squared error once the outputs are shrunk as far as pays, as the blend will."""
        features, targets = rows
        outputs = self.outputs(features, slice(features.shape[1]))
        share = ((outputs * targets).sum() / outputs.square().sum()).nan_to_num().clamp(0, 1)
        return float((share * outputs - targets).square().mean())


def fit_networks(task: Task, residuals: Residuals, rivals: list[Member]) -> Member:
    """The mean of the networks, which is one wider network."""
    design, rng = residuals.design, task.rng
    maps = _input_maps(residuals)

    def inputs(member: int, rows: np.ndarray) -> Tensor:
        return torch.tensor(design.features[rows] @ maps[member], dtype=torch.float32)

    def tensors(parts: list[np.ndarray], count: int) -> list[Tensor]:
        drawn = [rng.permutation(resampled(rows, design.weights, count)) for rows in parts]
        targets = np.stack([residuals.values[k, rows] for k, rows in enumerate(drawn)], 1)
        return [torch.stack([inputs(*pair) for pair in enumerate(drawn)], 1), torch.tensor(targets)]

    n_rows, n_folds = len(design.features), len(design.folds)
    training = tensors([design.fitted[k] for k in design.members], int(np.clip(n_rows, *ROWS)))
    n_judged = min(len(design.judged), MAX_VALIDATION_ROWS) // n_folds + 1
    validation = tensors([rows for _, rows in design.folds], n_judged)
    hidden = (ALONE if n_folds == 1 else AVERAGED) // (2 if residuals.n_items > 1 else 1)
    networks = _Networks(len(maps), len(maps[0]), hidden, np.square(residuals.held_out).mean(0))
    task.train(
        networks,
        (training, validation),
        STAGE,
        steps=int(np.clip(2 * n_rows // 5, 200, 1500)),
        batch_size=128 if n_rows < 4096 else 256,
        learning_rate=2e-2 if n_folds == 1 else 1e-2,
        weight_decay=0.5,
    )
    networks.requires_grad_(False)
    held_out = design.out_of_fold(
        lambda k, rows: networks.outputs(inputs(k, rows)[:, None], slice(k, k + 1))[:, 0].numpy()
    )
    first, bias, last, offset = (p[design.averaged].numpy() for p in networks.parameters())
    # Weights that float32 holds exactly are applied faster.
    first = np.hstack(list(np.array(maps[design.averaged]) @ first)).astype(np.float32)
    body = nn.Sequential(affine(first, bias.ravel()), nn.ReLU())
    return Member("networks", held_out, body, np.vstack(list(last)) / len(last), offset.mean(0)[0])


def _input_maps(residuals: Residuals) -> list[np.ndarray]:
    """For each network, a matrix that stresses the relevant features and decorrelates them.

    It decorrelates less where rows are few, since the small directions are then mostly noise.
    """
    design = residuals.design
    features = design.features
    covariance = features.T @ features / len(features)
    # Standardized, a rare indicator is huge where it is set.
    damping = np.where(is_two_valued(features), 2 / np.ptp(features, axis=0).clip(2), 1.0)
    floor = (10 * features.shape[1] / len(features)) ** 3 + 1e-9
    maps = []
    for member in design.members:
        gains = damping * np.sqrt(residuals.ridge.relevances[member])
        variances, axes = np.linalg.eigh(covariance * gains * gains[:, None])
        stretch = (variances > 1e-12) / np.sqrt(variances.clip(0) + floor)
        stretch /= np.sqrt(np.mean(variances * stretch**2)) or 1.0
        maps.append(gains[:, None] * axes * stretch @ axes.T)
    return maps
