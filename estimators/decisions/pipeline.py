"""The fitted path from features to feasible decisions."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from estimators.decisions.tables.encoder import TableEncoder
from estimators.feasibility.base import Layer, Outcome, Proposal, Restored, with_known
from estimators.methods.refinement import Refined
from ltof_gym import ops
from ltof_gym.problems import Problem


class Decider(nn.Module):
    """`forward` is the tensor code, which compiles; `finish` follows it in NumPy.

    `forward` gives the decisions if the layer is exact, and the fields of `Restored` if it checks
    itself, with NaN in a row that failed. Otherwise, or if a solver must complete the decision,
    it gives the fields of a `Proposal`.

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
        needs_estimate = layer.reads_estimate or self.whole or isinstance(model, Refined)
        self.predictor = predictor if needs_estimate else None

    @property
    def solves_recourse(self) -> bool:
        """Whether a solver completes each decision, which tensor code can't hold."""
        return self.whole is not None and not self.whole.completes_by_formula

    @property
    def is_whole(self) -> bool:
        """Whether `forward` gives decisions."""
        return (self.layer.exact or self.layer.checks) and not self.solves_recourse

    def forward(self, rows: Tensor) -> Tensor:
        layer, (x, raw, params) = self.layer, self._propose(rows)
        given, best = layer.visible(params), x
        if layer.exact or layer.checks:
            if not (self.refinement and self.refinement.starts_unprojected):
                best = layer.enforce(x, given)
            best = self.refinement(best, params) if self.refinement else best
        if not self.is_whole:
            return torch.cat([best, raw, params], 1)
        if layer.exact:
            return self.complete(best, params)
        best = ops.clip(best, layer.problem.lower, layer.problem.upper)
        moved = (best != x).any(1, keepdim=True).to(x) * int(Outcome.RESTORED)
        restored = torch.cat([self.complete(best, params), moved], 1)
        return torch.where(layer.holds(best, given)[:, None], restored, torch.nan)

    def finish(self, outputs: np.ndarray, rows: np.ndarray) -> Restored:
        """The decisions and their outcomes, from `forward`'s outputs for `rows`."""
        layer = self.layer
        if not self.is_whole:
            end = outputs.shape[1] - layer.problem.n_parameters
            start = end - layer.problem.n_variables - layer.n_context
            return self._restore(outputs[:, :start], outputs[:, start:end], outputs[:, end:])
        if layer.exact:
            return Restored(outputs, np.full(len(rows), layer.exact_outcome, np.int8))
        x, outcome = outputs[:, :-1], outputs[:, -1]
        if len(left := np.flatnonzero(np.isnan(outcome))):
            with torch.no_grad():
                proposed = self._propose(torch.tensor(rows[left]))
            x[left], outcome[left] = self._restore(*(part.numpy() for part in proposed))
        return Restored(x, outcome.astype(np.int8))

    def decide(self, rows: np.ndarray) -> Restored:
        """Both parts, without compiling."""
        with torch.no_grad():
            return self.finish(self(torch.tensor(rows)).numpy(), rows)

    def complete(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """A first-stage decision with the variables that follow from it."""
        return x if self.whole is None else self.whole.complete(x, params)

    def _propose(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The fields of a `Proposal`, with stand-ins for parameters that nothing estimates."""
        layer, predictor = self.layer, self.predictor
        unknown = ops.like(layer.placeholder, rows) if predictor is None else predictor(rows)
        params = with_known(unknown, rows, layer.n_known)
        raw = self.model.proxy(params) if isinstance(self.model, Refined) else self.model(rows)
        return layer(raw, layer.visible(params)), raw, params

    def _restore(self, *fields: np.ndarray) -> Restored:
        layer, (x, raw, params) = self.layer, map(np.array, fields)
        given = params if layer.reads_estimate else layer.visible(params)
        outcome = np.full(len(x), layer.exact_outcome, np.int8)
        if not layer.exact:
            x, outcome = layer.finish(Proposal(x, raw, given))
        if self.whole is not None:
            x = self.whole.complete(x, params)
            failed = np.isnan(x).any(1)
            x[failed], outcome[failed] = np.nan, Outcome.FAILED
        return Restored(x, outcome)


class Exported(nn.Module):
    """What an exported file computes: whole decisions from one number for each column."""

    def __init__(self, encoder: TableEncoder, decider: Decider, n_variables: int) -> None:
        super().__init__()
        self.encoder, self.n_variables = encoder, n_variables
        self.may_be_missing = np.flatnonzero(encoder.incomplete)
        # The memo puts the other layer in every place that holds this one.
        self.decider = copy.deepcopy(decider, {id(decider.layer): decider.layer.exported()})

    def forward(self, rows: Tensor) -> Tensor:
        if not self.encoder.is_plain or self.encoder.incomplete.any():
            rows = self.encoder.expansion(rows)
        return self.decider(rows)[:, : self.n_variables]
