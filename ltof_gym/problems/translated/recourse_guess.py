"""Which variables are recourse, where the user does not say and the model leaves no doubt."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ltof_gym.problems.cvxpy_model.layout import Layout
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import reads, selection


class RecourseGuess(NamedTuple):
    """The variables that could be recourse, and the only reading of them if there is one."""

    candidates: list[str]
    recourse: list[str]


def guess_recourse(model: Model, variables: Layout, n_unknown: int) -> RecourseGuess:
    """Read recourse from the constraints that hold unknown parameters.

    A candidate is continuous, stands in such a constraint, and shares some constraint with
    another variable. One that these constraints push both up and down, as over- and under-stock
    push an order, is the decision that the others measure. The rest are the recourse, unless two
    of them could meet the same constraint, or a continuous variable that is left is tied to
    another one, and so might be chosen later too.
    """
    tape, names = model.tape, np.array(list(variables.shapes), object)
    sizes = [len(entries) for entries in variables.positions().values()]
    owners = selection(np.repeat(np.arange(len(names)), sizes), len(names))
    rows = tape.stack([model.inequalities, model.equalities])
    uncertain = reads(rows, tape.following(n_unknown)) > 0
    if not uncertain.any():
        return RecourseGuess([], [])
    holds = sparse.csr_array(tape.variables_read(rows) @ owners > 0, dtype=float)
    continuous = model.integrality @ owners == 0

    def present(chosen_rows: np.ndarray) -> np.ndarray:
        return chosen_rows @ holds > 0

    candidates = continuous & present(uncertain) & present(holds.sum(1) > 1)
    limits = model.inequalities[uncertain[: model.inequalities.shape[0]]][:, tape.variables]
    pushed_both_ways = ((limits > 0).sum(0) > 0) & ((limits < 0).sum(0) > 0)
    chosen = candidates & (pushed_both_ways @ owners == 0)
    rivals = (holds @ chosen > 1).any()
    tied = (continuous & ~chosen & present(holds @ ~chosen > 1)).any()
    return RecourseGuess(list(names[candidates]), [] if rivals or tied else list(names[chosen]))
