"""Constraints that may be missed, at a price."""

from dataclasses import dataclass

import numpy as np

from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import Form, Tape, selection
from ltof_gym.problems.reductions.base import Reduced, Reduction, leading


@dataclass(frozen=True)
class Elastic(Reduction[Model]):
    """Give each constraint that has a finite price a slack variable, and an equality two.

    Parameters
    ----------
    prices : ndarray
        The cost of a unit of violation of each inequality, then of each equality, in the order
        of `Model.ordered`.
    """

    prices: np.ndarray

    def accepts(self, problem: Model) -> bool:
        return bool(np.isfinite(self.prices).any())

    def relaxed_rows(self, model: Model) -> np.ndarray:
        """The constraint that each new variable relaxes."""
        priced = np.flatnonzero(np.isfinite(self.prices))
        return np.concatenate([priced, priced[priced >= model.inequalities.shape[0]]])

    def apply(self, problem: Model) -> Reduced[Model]:
        own, relaxed = problem.tape, self.relaxed_rows(problem)
        tape = Tape(own.n_variables + len(relaxed), own.n_parameters)
        old, new, params = np.split(
            np.arange(tape.width), [own.variables.stop, tape.variables.stop]
        )
        columns = tape.replay(own, selection(np.concatenate([old, params]), tape.width))
        signs = np.where(np.arange(len(new)) < np.isfinite(self.prices).sum(), -1.0, 1.0)
        slacks = selection(relaxed, len(self.prices)).T @ selection(new, tape.width, signs)
        rows = Form(own.stack(problem.ordered()) @ columns + slacks)
        penalty = Form(self.prices[None, relaxed]) @ selection(new, tape.width)
        count = problem.inequalities.shape[0]
        model = Model(
            tape,
            problem.cost @ columns + penalty,
            rows[:count],
            rows[count:],
            np.pad(problem.lower, (0, len(new))),
            np.pad(problem.upper, (0, len(new)), constant_values=np.inf),
            np.pad(problem.integrality, (0, len(new))),
        )
        return Reduced(model.compacted(), leading(own.n_variables))
