"""Evaluating forms on NumPy arrays, torch tensors and casadi symbols."""

from functools import cached_property
from typing import Any

import numpy as np

from ltof_gym import ops
from ltof_gym._core.specification import Specification
from ltof_gym.problems.cvxpy_model.operations import OPERATIONS
from ltof_gym.problems.cvxpy_model.tape import Form, Tape

#: A dense product is this many times faster than a sparse one, for each entry.
DENSE_ADVANTAGE = 30


class TapeFormula(Specification):
    """The function from ``(x, params)`` to the rows of `form`, of shape (rows, entries)."""

    def __init__(self, tape: Tape, form: Form) -> None:
        self.tape, self.form = tape.compacted(form)

    @cached_property
    def _readers(self) -> list[list[_Reader]]:
        forms = [*(node.arguments for node in self.tape.nodes), [self.form]]
        return [[_Reader(self.tape, form) for form in arguments] for arguments in forms]

    def __call__(self, x: ops.Array, params: ops.Array) -> ops.Array:
        if not self.form.shape[0]:
            return x[:, :0]
        sources = [x, ops.like(params, x)]
        # Outside an operation's domain the result is NaN, as it is in cvxpy.
        with np.errstate(all="ignore"):
            for node, readers in zip(self.tape.nodes, self._readers, strict=False):
                operation = OPERATIONS[node.operation]
                arguments = [read(sources) for read in readers]
                if operation.reduces:
                    arguments = [
                        a.reshape(-1, node.size, a.shape[1] // node.size) for a in arguments
                    ]
                sources.append(operation.values(*arguments, *node.settings))
            return self._readers[-1][0](sources)


class _Reader:
    """A form, split by the array that each part reads."""

    def __init__(self, tape: Tape, form: Form) -> None:
        self.offset = form[:, [0]].toarray().ravel()
        self.shifted = self.offset.any()
        blocks = [tape.variables, tape.parameters, *(node.columns for node in tape.nodes)]
        used = tape.mask(form.indices)
        self.terms = [(i, _Term(form[:, b])) for i, b in enumerate(blocks) if used[b].any()]

    def __call__(self, sources: list[ops.Array]) -> ops.Array:
        parts = [term(sources[index]) for index, term in self.terms]
        if self.shifted or not parts:
            parts = parts or [sources[0][:, :0].sum(-1)[:, None]]
            parts.append(ops.like(self.offset, sources[0]))
        return sum(parts[1:], parts[0])


class _Term:
    """A product with a constant matrix, in the cheapest way: most only pick and scale entries."""

    def __init__(self, matrix: Form) -> None:
        self.matrix: Any = None
        self.weights: np.ndarray | None = None
        self.columns: Any = None
        rows, width = matrix.shape
        counts = np.diff(matrix.indptr)
        if (counts == 1).all():
            first = int(matrix.indices[0])
            if (matrix.indices != first + np.arange(rows)).any():
                self.columns = matrix.indices.astype(np.int64)
            elif rows < width:
                self.columns = slice(first, first + rows)
            self.weights = None if (matrix.data == 1).all() else matrix.data
        else:
            dense = rows * width <= max(DENSE_ADVANTAGE * matrix.nnz, 4096)
            self.matrix = matrix.toarray() if dense else matrix

    def __call__(self, values: ops.Array) -> ops.Array:
        if self.matrix is not None:
            return ops.matvec(self.matrix, values)
        if self.columns is not None:
            values = values[:, self.columns]
        return values if self.weights is None else values * ops.like(self.weights, values)
