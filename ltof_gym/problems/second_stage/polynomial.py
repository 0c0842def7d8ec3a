"""Expressions as polynomials in some variables, with coefficients that are expressions too."""

from typing import NamedTuple

import numpy as np

from ltof_gym.problems.cvxpy_model.tape import Form, Node, Tape

#: The most terms that one product may expand to.
MAX_TERMS = 20_000_000
#: Stands for a variable in a term that has fewer than two.
NONE = -1


class Monomials(NamedTuple):
    """Terms ``weight * column * y[first] * y[second]``, sorted by the row that each adds to.

    `column` is a column of the tape that is free of ``y``, and ``first >= second``.
    """

    row: np.ndarray
    first: np.ndarray
    second: np.ndarray
    column: np.ndarray
    weight: np.ndarray

    def take(self, index: np.ndarray) -> Monomials:
        """The terms at `index`, or in a mask."""
        return Monomials(*(part[index] for part in self))

    def coefficients(self, entries: np.ndarray, count: int, tape: Tape) -> Form:
        """The form of `count` coefficients, where each term adds to its one of `entries`."""
        return Form((self.weight, (entries, self.column)), shape=(count, tape.width))


class Expander:
    """Expands forms in ``y``, the `columns` of `tape`. Products of coefficients join the tape.

    Raises
    ------
    ValueError
        If the tape holds a function of ``y`` that is not a polynomial of degree two or less.
    """

    def __init__(self, tape: Tape, columns: np.ndarray) -> None:
        self.tape, varies = tape, tape.depending_on(columns)
        plain = np.flatnonzero(~varies | tape.mask(columns))
        first = np.full(tape.width, NONE)
        first[columns] = np.arange(len(columns))
        own = np.where(varies, 0, np.arange(tape.width))[plain]
        self._table = Monomials(
            plain, first[plain], np.full(len(own), NONE), own, np.ones(len(own))
        )
        for node in list(tape.nodes):
            if (results := varies[node.columns]).any():
                terms = self._results(node, results)
                terms = terms._replace(row=node.start + np.flatnonzero(results)[terms.row])
                table = Monomials(*map(np.concatenate, zip(self._table, terms, strict=True)))
                self._table = table.take(np.argsort(table.row, kind="stable"))

    def __call__(self, form: Form) -> Monomials:
        """The terms of each row of `form`."""
        entries = form.tocoo()
        entry, term = _matches(entries.col, self._table.row)
        terms = self._table.take(term)
        return terms._replace(row=entries.row[entry], weight=terms.weight * entries.data[entry])

    def _results(self, node: Node, results: np.ndarray) -> Monomials:
        arguments = node.arguments_of(results)
        if node.operation in ("product", "square"):
            return self._product(self(arguments[0]), self(arguments[-1]))
        if node.operation != "quad_form":
            raise ValueError(f"they pass through the operation {node.operation!r}")
        vector, matrix = arguments
        n, entries = matrix.shape[0] // vector.shape[0], np.arange(matrix.shape[0])
        left, right = vector[entries // n], vector[entries // n**2 * n + entries % n]
        terms = self._product(self._product(self(left), self(right)), self(matrix))
        return terms._replace(row=terms.row // n**2)

    def _product(self, left: Monomials, right: Monomials) -> Monomials:
        picks = _matches(left.row, right.row)
        left, right = left.take(picks[0]), right.take(picks[1])
        variables = np.sort([left.first, left.second, right.first, right.second], 0)
        if (variables[1] != NONE).any():
            raise ValueError("more than two of them are multiplied")
        # Column 0 is the constant 1, so only a pair of other columns needs a product.
        column, both = left.column + right.column, (left.column > 0) & (right.column > 0)
        pairs, index = np.unique(
            [left.column[both], right.column[both]], axis=1, return_inverse=True
        )
        column[both] = self.tape.width + index.ravel()
        self.tape.apply("product", *(self.tape.select(part) for part in pairs))
        return Monomials(left.row, variables[3], variables[2], column, left.weight * right.weight)


def _matches(keys: np.ndarray, sorted_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of every pair of equal entries, in the order of `keys`."""
    starts, ends = (np.searchsorted(sorted_keys, keys, side) for side in ("left", "right"))  # type: ignore[call-overload]
    counts = ends - starts
    if counts.sum() > MAX_TERMS:
        raise ValueError(f"they expand to more than {MAX_TERMS:,} terms")
    left = np.repeat(np.arange(len(keys)), counts)
    return left, np.arange(len(left)) + (ends - np.cumsum(counts))[left]
