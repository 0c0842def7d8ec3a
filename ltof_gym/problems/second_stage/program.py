"""A second stage as matrices whose entries are formulas of the first stage and the parameters."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ltof_gym import ops
from ltof_gym.problems.cvxpy_model.formula import TapeFormula
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import Form, Tape, reads, selection
from ltof_gym.problems.second_stage.polynomial import NONE, Expander, Monomials


class Coefficients(NamedTuple):
    """Minimize ``sum(constant) + linear @ y + sum(quadratic * y[i] * y[j])``.

    The constraints are ``matrix @ y + offset <= 0``, or ``== 0``. `matrix` and `quadratic` hold
    nonzero entries only. Each field has a row for each case, or one row for all.
    """

    constant: ops.Array
    linear: ops.Array
    quadratic: ops.Array
    matrix: ops.Array
    offset: ops.Array


class StageProgram:
    """The terms and constraints of `model` that read the variables at the positions `recourse`.

    `terms` may mark further columns of the tape that count in its cost.

    It falls into *blocks* that share no variable, such as the hours of a day. Variables and
    constraints are numbered block by block.

    Attributes
    ----------
    variables : ndarray
        The position in the model's ``x`` of each entry of ``y``.
    rows, columns : ndarray
        The place of each entry of the matrix.
    pairs : ndarray of shape (2, entries)
        The two variables of each quadratic term.
    blocks : Coefficients
        The block of each coefficient.
    """

    def __init__(self, model: Model, recourse: np.ndarray, terms: np.ndarray | None = None) -> None:
        reading = model.tape.depending_on(1 + recourse)
        own = (reading if terms is None else terms)[model.cost.indices]
        parts = [selection(model.cost.indices[own], model.tape.width, model.cost.data[own])]
        parts += [rows[reads(rows, reading) > 0] for rows in (model.inequalities, model.equalities)]
        tape, stacked = model.tape.compacted(model.tape.stack(parts))
        expand, n_terms, n = Expander(tape, 1 + recourse), parts[0].shape[0], len(recourse)
        cost, limits = expand(stacked[:n_terms]), expand(stacked[n_terms:])
        if (limits.second != NONE).any():
            raise ValueError("a constraint multiplies two of them")
        m, entries = stacked.shape[0] - n_terms, limits.take(limits.first != NONE)
        curved = cost.take(cost.second != NONE)

        links = np.r_[entries.first, curved.first], np.r_[n + entries.row, curved.second]
        graph = sparse.coo_array((np.ones(len(links[0])), links), shape=(n + m, n + m))
        self.n_blocks, block = connected_components(graph, directed=False)
        by_column, by_row = (np.argsort(b, kind="stable") for b in (block[:n], block[n:]))
        column, row = np.argsort(by_column), np.argsort(by_row)
        self.variables = recourse[by_column]
        self.is_equality = by_row >= parts[1].shape[0]
        self.lower, self.upper = model.lower[self.variables], model.upper[self.variables]

        # A term's constant part, such as the x² of (y - x)², counts in the block of its y.
        anchors = np.zeros(n_terms, int)
        np.maximum.at(anchors, cost.row, cost.first)
        constant, offsets = cost.take(cost.first == NONE), limits.take(limits.first == NONE)
        linear = cost.take((cost.first != NONE) & (cost.second == NONE))
        self.pairs, quadratic = _entries(curved, column[curved.first], column[curved.second], tape)
        places, matrix = _entries(entries, row[entries.row], column[entries.first], tape)
        self.rows, self.columns = places
        self._forms = Coefficients(
            constant.coefficients(column[anchors[constant.row]], n, tape),
            linear.coefficients(column[linear.first], n, tape),
            quadratic,
            matrix,
            offsets.coefficients(row[offsets.row], m, tape),
        )
        self._tape = tape
        self._formulas = [
            TapeFormula(tape, f) if f.indices.any() else f.sum(1) for f in self._forms
        ]
        own, constraints = block[:n][by_column], block[n:][by_row]
        self.blocks = Coefficients(own, own, own[self.pairs[0]], own[self.columns], constraints)

    def coefficients(self, x: ops.Array, params: ops.Array) -> Coefficients:
        """The numbers for rows of the model's ``x``. Those that never vary are NumPy arrays."""
        return Coefficients(
            *(f(x, params) if isinstance(f, TapeFormula) else f[None] for f in self._formulas)
        )

    def variables_read(self) -> Form:
        """A matrix with an entry for each variable of the model that each block depends on."""
        read = self._tape.variables_read(self._tape.stack(self._forms))
        return Form(selection(np.concatenate(self.blocks), self.n_blocks).T @ read)


def _entries(
    terms: Monomials, rows: np.ndarray, columns: np.ndarray, tape: Tape
) -> tuple[np.ndarray, Form]:
    """The distinct places of `terms` in a matrix, in order, and the form of each entry."""
    width = columns.max(initial=0) + 1
    places, index = np.unique(rows * width + columns, return_inverse=True)
    return np.array(np.divmod(places, width)), terms.coefficients(index, len(places), tape)
