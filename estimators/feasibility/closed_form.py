"""Projections in plain tensor code, which compile and export with the network."""

import numpy as np
import torch
from torch import Tensor

from estimators.feasibility.base import Feasibility, Layer, Outcome
from estimators.task.networks import Clip
from estimators.task.task import Task
from ltof_gym.structure import RANK_TOLERANCE, independent_rows, project_onto_simplex, row_lengths


class Box(Feasibility):
    """Clip each variable to its bounds."""

    def build(self, task: Task) -> Layer:
        return BoxLayer(task)


class Simplex(Feasibility):
    """Project onto non-negative weights with a fixed sum.

    Parameters
    ----------
    rescale : bool, default=False
        Clip and rescale instead. Weights that sum to too little then keep their zeros.
    """

    def __init__(self, rescale: bool = False) -> None:
        self.rescale = rescale

    def build(self, task: Task) -> Layer:
        if task.problem.simplex_total is None:
            raise ValueError(
                "feasibility='simplex' needs non-negative variables with a fixed sum and no other "
                "constraint. Use feasibility='auto'."
            )
        return RescalingLayer(task) if self.rescale else SimplexLayer(task)


class Completion(Feasibility):
    """Meet the linear equalities by the smallest change. Redundant equalities are fine."""

    def build(self, task: Task) -> Layer:
        return CompletionLayer(task)


class Unrestored(Feasibility):
    """Return the network's decisions as they are, feasible or not."""

    def build(self, task: Task) -> Layer:
        return UnrestoredLayer(task)


class UnrestoredLayer(Layer):
    exact, exact_outcome, projects = True, Outcome.UNCHECKED, False


class BoxLayer(Layer):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.clip = Clip(task.problem.lower, task.problem.upper)
        self.exact = not any(map(np.any, (*task.restorable, task.problem.integrality)))

    def forward(self, x: Tensor, params: Tensor | None) -> Tensor:
        return self.clip(x)


class SimplexLayer(Layer):
    exact = True

    def forward(self, x: Tensor, params: Tensor | None) -> Tensor:
        return project_onto_simplex(x, self.problem.simplex_total or 1.0)


class RescalingLayer(Layer):
    exact, projects = True, False

    def forward(self, x: Tensor, params: Tensor | None) -> Tensor:
        # The floor spreads the total evenly if no weight is positive.
        weights = x.clamp(min=1e-30)
        return weights * ((self.problem.simplex_total or 1.0) / weights.sum(1, keepdim=True))


class CompletionLayer(Layer):
    """``x - (matrix @ x - right side) @ inverse``, the projection in the variables' scales."""

    matrix: Tensor
    offset: Tensor
    slope: Tensor
    inverse: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        problem, scale = task.problem, task.units.scale
        rows = task.region.equalities
        lengths = row_lengths(rows.dense_matrix * scale)
        normals = rows.dense_matrix * scale / lengths[:, None]
        inverse = np.linalg.pinv(normals, rcond=RANK_TOLERANCE)
        self.varies = bool(rows.uncertain.any())
        self.register_buffer("matrix", torch.tensor(rows.dense_matrix.T))
        self.register_buffer("offset", torch.tensor(rows.offset))
        self.register_buffer("slope", torch.tensor(rows.dense_slope().T))
        self.register_buffer("inverse", torch.tensor((scale[:, None] * inverse / lengths).T))
        bounded = np.isfinite([problem.lower, problem.upper]).any() or problem.integrality.any()
        alone = task.n_restorable == len(rows) and not bounded
        # Dependent rows whose right sides vary can contradict each other, so need a check.
        self.exact = bool(
            alone and (not self.varies or len(independent_rows(normals)) == len(rows))
        )

    def forward(self, x: Tensor, params: Tensor | None) -> Tensor:
        if not len(self.offset):
            return x
        residual = x @ self.matrix - self.offset
        if self.varies and params is not None:
            residual = residual - params @ self.slope
        return x - residual @ self.inverse
