"""The fitted path from features to feasible decisions."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.feasibility.base import Layer, Outcome
from estimators.feasibility.polytope import PolytopeLayer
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
        self.whole = None if layer.problem.n_variables == problem.n_variables else problem
        self.refinement = model.refinement if isinstance(model, Refined) else None
        needs_estimate = layer.reads_estimate or self.whole or self.refinement
        self.predictor = predictor if needs_estimate else None

    @property
    def checks_itself(self) -> bool:
        """Whether `forward` gives each row's whole decision, and then its `Outcome`."""
        return isinstance(self.layer, PolytopeLayer) and self.layer.is_whole

    def forward(self, rows: Tensor) -> Tensor:
        layer, (x, params) = self.layer, self._propose(rows)
        if layer.exact:
            return self.complete(self.refinement(x, params) if self.refinement else x, params)
        if not self.checks_itself:
            return x if self.predictor is None else torch.cat([x, params], 1)
        assert isinstance(layer, PolytopeLayer)
        given = rows if layer.known else None
        best = layer.onto_faces(x, given)
        best = layer.clip(self.refinement(best, params) if self.refinement else best)
        moved = (best != x).any(1).to(x) * int(Outcome.RESTORED)
        outcome = torch.where(layer.meets_rows(best, given), moved, int(Outcome.FAILED))
        return torch.cat([self.complete(best, params), outcome[:, None]], 1)

    def _propose(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The network's decisions after the layer's tensor code, and the parameters."""
        params = rows if self.predictor is None else self.predictor(rows)
        raw = self.model.proxy(params) if isinstance(self.model, Refined) else self.model(rows)
        return self.layer(raw, rows if self.layer.known else None), params

    def finish(
        self, outputs: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | Outcome]:
        """The decisions and their outcomes, from `forward`'s outputs for `rows`."""
        if self.layer.exact:
            return outputs, self.layer.exact_outcome
        if self.checks_itself:
            x, outcome = outputs[:, :-1], outputs[:, -1].astype(np.int8)
            if len(left := np.flatnonzero(outcome == Outcome.FAILED)):
                with torch.no_grad():
                    proposed = self._propose(torch.tensor(rows[left]))
                x[left], outcome[left] = self._restore(*(part.numpy() for part in proposed))
            return x, outcome
        if self.predictor is None:
            return self._restore(outputs, rows)
        width = outputs.shape[1] - self.layer.problem.n_parameters
        return self._restore(outputs[:, :width], outputs[:, width:])

    def _restore(self, x: np.ndarray, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        layer, x, params = self.layer, np.ascontiguousarray(x), np.ascontiguousarray(params)
        x, outcome = layer.restore(x, params if layer.known or layer.reads_estimate else None)
        return self.complete(x, params), outcome

    def complete(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """A first-stage decision with the variables that follow from it."""
        return x if self.whole is None else self.whole.complete(x, params)
