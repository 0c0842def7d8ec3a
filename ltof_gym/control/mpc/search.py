"""The sparse solvers on a horizon's program, helped by what is known of plans over time."""

import numpy as np
from scipy import sparse

from ltof_gym.control.mpc.extensions import with_counts
from ltof_gym.control.mpc.program import HorizonProgram
from ltof_gym.solvers import dispatch
from ltof_gym.solvers.external.highs import Highs
from ltof_gym.solvers.instance import Answer, Instance, Limits

#: The presolve rules that would substitute the counts away: free columns, doubletons, aggregator.
SUBSTITUTIONS = 2**8 + 2**9 + 2**12


class HorizonSearch:
    """Solves programs whose first variables are those of `program`, on one thread.

    A search over the integers starts from the last plan, one step on.
    """

    def __init__(self, program: HorizonProgram) -> None:
        code, n = program.encoding, program.system.n_inputs
        self.columns, self.n_integers = (
            program.step_columns[:, n : code.size],
            program.system.n_integers,
        )
        self.owned = program.each(code.owner[n:] - n == np.arange(self.n_integers)[:, None]).tocsr()
        self.last: np.ndarray | None = None
        self.highs = Highs()

    def forget(self) -> None:
        """Make the next solve independent of the earlier ones."""
        self.last = None

    def __call__(self, problem: Instance, limits: Limits) -> Answer:
        """The answer to a well-scaled program."""
        width, columns = len(problem.gradient), self.columns.ravel()
        if not problem.integrality[columns].any():
            return dispatch.solve(problem, limits, highs=self.highs)
        start = None
        if self.last is not None:
            start = np.full(width, np.nan)
            start[self.columns] = np.vstack([self.last[1:], self.last[-1:]])
        if not problem.hessian.nnz:
            steps = self.owned.data, columns[self.owned.indices], self.owned.indptr
            steps = sparse.csr_array(steps, (self.owned.shape[0], width), float)
            problem = with_counts(problem, steps, self.n_integers)
            if start is not None:
                start = np.append(start, (steps @ start).reshape(-1, self.n_integers).cumsum(0))
        answer = dispatch.solve(problem, limits, start, Highs(presolve_rule_off=SUBSTITUTIONS))
        if answer.x is None:
            return answer
        self.last = answer.x[self.columns]
        return answer._replace(x=answer.x[:width])
