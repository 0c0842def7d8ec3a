"""The rough size of each quantity in a model, so that a conic solver meets numbers near one.

Its own scaling can't reach inside a cone. A variance cap in money units holds numbers like 1e10,
and the solver then calls a wrong answer optimal, or a feasible model infeasible.
"""

import numpy as np
from scipy import sparse

from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.operations import degree
from ltof_gym.problems.cvxpy_model.tape import Form, Node


def nearest_power(sizes: np.ndarray | float, base: float = 2.0) -> np.ndarray:
    """The nearest powers of `base`, and 1 for zero. Powers of two scale without rounding."""
    sizes = np.where(np.greater(sizes, 0), sizes, 1.0)
    return base ** np.rint(np.log(sizes) / np.log(base))


class Magnitudes:
    """The size of each column of a model's tape that varies, if ``x`` is up to about `unit`."""

    def __init__(self, model: Model, unit: float) -> None:
        tape = model.tape
        varies = tape.depending_on(tape.variables)
        self.columns = np.zeros(tape.width)
        self.columns[tape.variables] = np.where(
            model.integrality, 1.0, np.fmin(unit, _reach(model))
        )
        for node in tape.nodes:
            power = degree(node.operation, node.settings)
            sizes = 1.0 if power is None else self.of_arguments(node) ** power
            self.columns[node.columns] = varies[node.columns] * sizes

    def of(self, form: Form) -> np.ndarray:
        """The size of each row, leaving out all that is free of ``x``."""
        return nearest_power(self._largest(form))

    def of_arguments(self, node: Node) -> np.ndarray:
        """For each result of `node`, the size of what it reads."""
        sizes = [self._largest(form).reshape(node.size, -1).max(1) for form in node.arguments]
        return nearest_power(np.max(sizes, 0))

    def _largest(self, form: Form) -> np.ndarray:
        largest, rows = np.zeros(form.shape[0]), np.arange(form.shape[0])
        terms = np.abs(form.data) * self.columns[form.indices]
        np.maximum.at(largest, np.repeat(rows, np.diff(form.indptr)), terms)
        return largest


def _reach(model: Model) -> np.ndarray:
    """How large the bounds and each certain linear row let a variable get; NaN for a fixed zero."""
    lower, upper = model.lower, model.upper
    equal, at_most = (
        model.linear_part(r).certain() for r in (model.equalities, model.inequalities)
    )
    blocks = [at_most.sparse_matrix, equal.sparse_matrix, -equal.sparse_matrix]
    rows = sparse.vstack(blocks, format="coo")
    start = np.where(rows.data > 0, lower[rows.col], upper[rows.col])
    least = np.bincount(rows.row, rows.data * start, rows.shape[0])
    room = np.concatenate([at_most.offset, equal.offset, -equal.offset]) - least
    reach = np.maximum(np.abs(lower), np.abs(upper))
    np.fmin.at(reach, rows.col, np.abs(start) + np.abs(room[rows.row] / rows.data))
    return np.where(reach > 0, nearest_power(reach), np.nan)
