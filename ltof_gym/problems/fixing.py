"""A problem with some of its variables given, such as its integers."""

import numpy as np

from ltof_gym import ops
from ltof_gym.problems.base import Problem
from ltof_gym.problems.cvxpy_model.layout import Layout
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import Tape, reads
from ltof_gym.problems.translated.problem import CvxpyProblem


def with_fixed(problem: Problem, fixed: np.ndarray) -> Problem:
    """The cost to minimize over the variables outside the mask `fixed`.

    A row of its parameters is one of `problem`'s, and then the values of the fixed variables.
    """
    if not isinstance(problem, CvxpyProblem):
        return _FormulaFixed(problem, fixed)
    model, free = problem.model, np.flatnonzero(~fixed)
    old, tape = model.tape, Tape(len(free), problem.n_parameters + int(fixed.sum()))
    order = np.r_[0, 1 + free, old.parameters, 1 + np.flatnonzero(fixed)]
    columns = tape.replay(old, tape.select(np.argsort(order)))
    varies = tape.depending_on(tape.variables)
    rows = (model.inequalities @ columns, model.equalities @ columns)
    domain = model.lower[free], model.upper[free], model.integrality[free]
    inequalities, equalities = (part[reads(part, varies) > 0] for part in rows)
    model = Model(tape, model.cost @ columns, inequalities, equalities, *domain).simplified()
    return problem.derived(model, parameters=Layout({"p": (tape.n_parameters,)}), n_known=0)


class _FormulaFixed(Problem):
    def __init__(self, inner: Problem, fixed: np.ndarray) -> None:
        self.inner, free = inner, ~fixed
        self.order = np.argsort(np.argsort(fixed, kind="stable"))
        super().__init__(
            int(free.sum()),
            inner.n_parameters + int(fixed.sum()),
            bounds=(inner.lower[free], inner.upper[free]),
            integrality=inner.integrality[free],
            **inner.settings,
        )

    def objective(self, x: ops.Array, params: ops.Array) -> ops.Array:
        return self.inner.cost(*self._whole(x, params))

    def inequalities(self, x: ops.Array, params: ops.Array) -> ops.Array:
        return self.inner.evaluate(*self._whole(x, params)).inequalities

    def equalities(self, x: ops.Array, params: ops.Array) -> ops.Array:
        return self.inner.evaluate(*self._whole(x, params)).equalities

    def _whole(self, x: ops.Array, params: ops.Array) -> tuple[ops.Array, ops.Array]:
        width = self.inner.n_parameters
        return ops.concatenate([x, params[:, width:]])[:, self.order], params[:, :width]
