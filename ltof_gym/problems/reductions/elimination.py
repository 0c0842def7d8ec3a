"""Replacing recourse variables, such as sales, shortages and stock levels, by their best values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ltof_gym.problems.cvxpy_model.formula import TapeFormula
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import reads
from ltof_gym.problems.reductions.base import Reduced, Reduction
from ltof_gym.problems.reductions.settling import Settled, settle

#: Each variable takes a pass over the model, so more than this many are settled as one.
MAX_PASSES = 64


@dataclass(frozen=True)
class Elimination(Reduction[Model]):
    """Leave the model of the other variables, where the best recourse has a closed form.

    Parameters
    ----------
    variables : sequence of ndarray
        The positions in ``x`` of each recourse variable.
    parameter_bounds : ndarray of shape (2, n_parameters)
    """

    variables: Sequence[np.ndarray]
    parameter_bounds: np.ndarray

    def accepts(self, problem: Model) -> bool:
        return self._settled(problem) is not None

    def apply(self, problem: Model) -> Reduced[Model]:
        settled = self._settled(problem)
        assert settled is not None
        model, steps = settled
        kept = np.setdiff1d(np.arange(len(model.lower)), np.concatenate(self.variables))
        small, inputs = model.restricted(kept)
        tape, x = small.tape, inputs[model.tape.variables]
        for step in steps:
            inputs = tape.stack([inputs[:1], x, inputs[model.tape.parameters]])
            x = step.form @ tape.replay(step.tape, inputs)
        return Reduced(small.simplified(), TapeFormula(tape, x))

    def _settled(self, model: Model) -> Settled | None:
        left = list(self.variables)
        if len(left) > MAX_PASSES:
            left = [np.concatenate(left)]
        steps: list[TapeFormula] = []
        while left:
            for index in _in_order(model, left):
                if settled := settle(model, 1 + left[index], self.parameter_bounds):
                    model, steps = settled[0], settled[1] + steps
                    del left[index]
                    break
            else:
                return None
        return model, steps


def _in_order(model: Model, variables: list[np.ndarray]) -> list[int]:
    """Stock levels first, which link one balance to the next; then the dearest variables."""
    tape = model.tape
    balances = model.equalities[reads(model.equalities, tape.depending_on(tape.parameters)) > 0]
    uses = np.bincount(balances.indices, minlength=tape.width)[1:]
    weights = np.abs(model.cost.toarray()[0, 1:])
    ranks = [(uses[entries].max() > 1, weights[entries].sum()) for entries in variables]
    return sorted(range(len(ranks)), key=ranks.__getitem__)[::-1]
