"""The fitted path from features to feasible decisions."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.feasibility.base import Layer, Outcome
from estimators.methods.refinement import Refined
from ltof_gym import ops
from ltof_gym.problems import Problem


class Decider(nn.Module):
    """`forward` is the tensor code; unless the layer is exact, `finish` follows it in NumPy.

    Parameters
    ----------
    model : Module
        The method's network. If it is `Refined`, its steps follow the layer's projection.
    layer : Layer
    predictor : Module or None
        Estimates the parameters; `None` where the rows are the parameters.
    problem : Problem
        The whole problem. The layer's may be its first stage, whose decisions are completed.
    """

    def __init__(
        self, model: nn.Module, layer: Layer, predictor: nn.Module | None, problem: Problem
    ) -> None:
        super().__init__()
        self.model, self.layer = model, layer
        self.whole = None if layer.problem is problem else problem
        self.refinement = model.refinement if isinstance(model, Refined) else None
        needs_estimate = layer.reads_estimate or self.whole or self.refinement
        self.predictor = predictor if needs_estimate else None

    def forward(self, rows: Tensor) -> Tensor:
        params = rows if self.predictor is None else self.predictor(rows)
        raw = self.model.proxy(params) if isinstance(self.model, Refined) else self.model(rows)
        x = self.layer(raw, rows if self.layer.known else None)
        if self.layer.exact:
            return self.complete(self.refinement(x, params) if self.refinement else x, params)
        return x if self.predictor is None else torch.cat([x, params], 1)

    def finish(
        self, outputs: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | Outcome]:
        """The decisions and their outcomes, from `forward`'s outputs for `rows`."""
        layer = self.layer
        if layer.exact:
            return outputs, layer.exact_outcome
        x, params = outputs, rows
        if self.predictor is not None:
            x, params = map(np.ascontiguousarray, np.hsplit(outputs, [-layer.problem.n_parameters]))
        if self.refinement is not None:
            x = self.refinement(self.refinement.project(x, params), params)
        x, outcome = layer.restore(x, params if layer.known or layer.reads_estimate else None)
        if self.refinement is not None:
            outcome = np.maximum(outcome, np.int8(Outcome.RESTORED))
        return self.complete(x, params), outcome

    def complete(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """A first-stage decision with the variables that follow from it."""
        return x if self.whole is None else self.whole.complete(x, params)
