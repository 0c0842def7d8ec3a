"""Expressions as plain data: sparse affine maps between a few nonlinear operations.

The tape is the vector ``[1, x, params, the results of each node]``. A *form* is a sparse matrix
over its columns, with one row for each entry of an expression, in C order.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from ltof_gym.problems.dependence import ABSENT, function_degrees, product_degrees

Form: TypeAlias = sparse.csr_array  # noqa: UP040 (a `type` alias could not be called)


@dataclass(eq=False)
class Node:
    """`size` results of one operation. Each result reads equally many rows of an argument."""

    operation: str
    arguments: list[Form]
    size: int
    settings: tuple[float, ...]
    start: int

    @property
    def columns(self) -> slice:
        """Where the results lie on the tape."""
        return slice(self.start, self.start + self.size)

    def arguments_of(self, results: np.ndarray) -> list[Form]:
        """The rows of each argument that the results in a mask read."""
        if results.all():
            return self.arguments
        return [form[np.repeat(results, form.shape[0] // self.size)] for form in self.arguments]


def reads(form: Form, columns: np.ndarray) -> np.ndarray:
    """How many of the columns in a mask each row of `form` reads."""
    return np.diff(np.concatenate([[0], np.cumsum(columns[form.indices])])[form.indptr])


def selection(columns: Any, width: int, weights: Any = 1.0) -> Form:
    """The form whose rows are these columns, times `weights`."""
    columns = np.ravel(columns)
    data = np.full(len(columns), weights, dtype=float)
    return Form((data, columns, np.arange(len(columns) + 1)), shape=(len(columns), width))


def scaled(form: Form, weights: np.ndarray) -> Form:
    """`form` with each row multiplied by its weight."""
    data = form.data * np.repeat(weights, np.diff(form.indptr))
    return Form((data, form.indices.copy(), form.indptr.copy()), shape=form.shape)


def without(form: Form, columns: np.ndarray) -> Form:
    """`form` with the columns in a mask set to zero."""
    form = form.copy()
    form.data[columns[form.indices]] = 0.0
    form.eliminate_zeros()
    return form


@dataclass(eq=False)
class Tape:
    """The nodes of some forms, each reading only columns before its own."""

    n_variables: int
    n_parameters: int
    nodes: list[Node] = field(default_factory=list)

    @property
    def variables(self) -> slice:
        """The columns of ``x``."""
        return slice(1, 1 + self.n_variables)

    @property
    def parameters(self) -> slice:
        """The columns of ``params``."""
        return slice(self.variables.stop, self.variables.stop + self.n_parameters)

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.nodes[-1].columns.stop if self.nodes else self.parameters.stop

    def mask(self, columns: Any) -> np.ndarray:
        """A mask of these columns."""
        mask = np.zeros(self.width, dtype=bool)
        mask[columns] = True
        return mask

    def depending_on(self, columns: Any) -> np.ndarray:
        """A mask of these columns and of all results that depend on them."""
        mask = self.mask(columns)
        for node in self.nodes:
            for form in node.arguments:
                mask[node.columns] |= reads(form, mask).reshape(node.size, -1).any(1)
        return mask

    def following(self, count: int) -> np.ndarray:
        """A mask of the first `count` parameters and of all results that depend on them."""
        return self.depending_on(slice(self.parameters.start, self.parameters.start + count))

    def degrees(self, count: int) -> np.ndarray:
        """Each column's degree in the first `count` parameters, of shape (2, width).

        The first row is that of its terms with ``x``, and the second that of the others.
        """
        degrees = np.repeat([[ABSENT], [0.0]], self.width, 1)
        degrees[:, self.variables] = [[0.0], [ABSENT]]
        degrees[1, self.parameters][:count] = 1.0
        for node in self.nodes:
            arguments = np.full((len(node.arguments), 2, node.size), ABSENT)
            for highest, form in zip(arguments, node.arguments, strict=True):
                results = form.tocoo().row // (form.shape[0] // node.size)
                np.maximum.at(highest.T, results, degrees.T[form.indices])
            first, last = arguments[0], arguments[-1]
            if node.operation in ("product", "square"):
                degrees[:, node.columns] = product_degrees(first, last)
            elif node.operation == "quad_form":
                degrees[:, node.columns] = product_degrees(product_degrees(first, first), last)
            else:
                degrees[:, node.columns] = function_degrees(arguments.max(0))
        return degrees

    def variables_read(self, form: Form) -> Form:
        """A matrix with an entry for each variable that each row of `form` depends on."""
        read = Form(sparse.eye_array(self.parameters.stop, self.n_variables, k=-1))
        for node in self.nodes:
            own = Form((node.size, self.n_variables))
            for argument in node.arguments:
                results = np.arange(argument.shape[0]) // (argument.shape[0] // node.size)
                own += (
                    selection(results, node.size).T @ abs(argument[:, : node.start].sign()) @ read
                )
            read = sparse.vstack([read, own.sign()], format="csr")
        return abs(self.widened(form).sign()) @ read

    def select(self, columns: Any) -> Form:
        """The form whose rows are these columns."""
        return selection(columns, self.width)

    def constant(self, values: Any) -> Form:
        """The form of constant entries."""
        return selection(np.zeros(np.size(values), dtype=int), self.width, np.ravel(values))

    def widened(self, form: Form) -> Form:
        """`form`, over all the columns that exist by now."""
        if form.shape[1] == self.width:
            return form
        return Form((form.data, form.indices, form.indptr), shape=(form.shape[0], self.width))

    def add(self, first: Form, *others: Form) -> Form:
        """The sum of forms."""
        return sum(map(self.widened, others), self.widened(first))

    def stack(self, forms: Sequence[Form]) -> Form:
        """The rows of several forms."""
        return sparse.vstack([*map(self.widened, forms), Form((0, self.width))], format="csr")

    def apply(
        self, operation: str, *arguments: Form, size: int | None = None, settings: Any = ()
    ) -> Form:
        """Record a node, and return the form of its results."""
        size = arguments[0].shape[0] if size is None else size
        if size == 0:
            return Form((0, self.width))
        kept = [form.copy() for form in arguments]
        for form in kept:
            form.eliminate_zeros()
        start = self.width
        self.nodes.append(Node(operation, kept, size, tuple(map(float, settings)), start))
        return selection(np.arange(start, self.width), self.width)

    def replay(self, other: Tape, inputs: Form, given: np.ndarray | None = None) -> Form:
        """Record the nodes of `other` here, and return the form of each of its columns.

        `inputs` holds the forms of its ``[1, x, params]``, and then of the results in the mask
        `given`, which are not recorded.
        """
        used = other.parameters.stop
        columns = inputs[:used]
        for node in other.nodes:
            taken = np.zeros(node.size, dtype=bool) if given is None else given[node.columns]
            count = int(taken.sum())
            arguments = [
                other.widened(f)[:, : node.start] @ columns for f in node.arguments_of(~taken)
            ]
            new = self.apply(
                node.operation, *arguments, size=node.size - count, settings=node.settings
            )
            both = self.stack([new, inputs[used : used + count]])
            columns = self.stack([columns, both[np.argsort(np.argsort(taken, kind="stable"))]])
            used += count
        return self.widened(columns)

    def needed_by(self, form: Form) -> Iterator[tuple[Node, np.ndarray, list[Form]]]:
        """From the last node on: each one that `form` needs, which results, and their arguments."""
        needed = self.mask(form.indices)
        for node in reversed(self.nodes):
            results = needed[node.columns]
            if results.any():
                arguments = node.arguments_of(results)
                for argument in arguments:
                    needed[argument.indices] = True
                yield node, results, arguments

    def compacted(self, form: Form) -> tuple[Tape, Form]:
        """The shortest tape for `form`: no unused result, and like nodes of one depth joined.

        A model written with Python loops thus runs as fast as a vectorized one.
        """
        form = form.copy()
        form.eliminate_zeros()
        depth = np.zeros(self.width, dtype=int)
        groups = defaultdict(list)
        for node, results, arguments in reversed(list(self.needed_by(form))):
            level = 1 + max(depth[argument.indices].max(initial=0) for argument in arguments)
            depth[node.columns] = level
            widths = tuple(argument.shape[0] // node.size for argument in node.arguments)
            columns = node.start + np.flatnonzero(results)
            groups[level, node.operation, node.settings, widths].append((columns, arguments))
        tape, place = Tape(self.n_variables, self.n_parameters), np.arange(self.width)

        def moved(old: Form) -> Form:
            return Form((old.data, place[old.indices], old.indptr), (old.shape[0], tape.width))

        for (_, operation, settings, _), members in sorted(groups.items()):
            columns = np.concatenate([member[0] for member in members])
            joined = [moved(self.stack(f)) for f in zip(*(m[1] for m in members), strict=True)]
            place[columns] = tape.width + np.arange(len(columns))
            tape.apply(operation, *joined, size=len(columns), settings=settings)
        for node in tape.nodes:
            node.arguments = [tape.widened(argument) for argument in node.arguments]
        return tape, moved(form)
