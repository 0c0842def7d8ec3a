"""A formula that a plant's author wrote, and the matrix form of one that is affine."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple, Self

import numpy as np

from ltof_gym import ops
from ltof_gym._core.formula_checks import USE_OPS, explained, require_shape
from ltof_gym._core.graph import Graph
from ltof_gym._core.specification import Frozen
from ltof_gym.ops import Array
from ltof_gym.systems._constants import HasConstants

#: A function of ``(x, action, signals)``.
StepFunction = Callable[[Array, Array, Array], Array]


class Sizes(NamedTuple):
    """The widths of a plant's vectors. The signals begin with the disturbances."""

    states: int
    inputs: int
    integers: int
    disturbances: int
    signals: int

    @property
    def actions(self) -> int:
        return self.inputs + self.integers

    @property
    def action_columns(self) -> range:
        """Where the action sits in a row ``[x, action, signals]``."""
        return range(self.states, self.states + self.actions)

    def split(self, rows: Array) -> tuple[Array, Array, Array]:
        """The parts of rows ``[x, action, signals]``."""
        middle = self.states + self.actions
        return rows[..., : self.states], rows[..., self.states : middle], rows[..., middle:]

    def graph(self, function: StepFunction, name: str) -> Graph:
        """The graph of `function` over ``[x, action, signals]``, or an error about `name`."""
        width = self.states + self.actions + self.signals
        with explained(name, "a solver's symbols", USE_OPS):
            graph = Graph.of(lambda rows: function(*self.split(rows)), width)
            # float() of a symbol gives NaN and no error.
            if any(np.isnan(node.value) for node in graph.nodes if node.op == "const"):
                raise TypeError("it turns an argument into a Python number, as math.exp does.")
        return graph


class Formula(Frozen):
    """A user's ``function(x, u, delta, d)`` on rows, as a function of any leading axes.

    `shape` is that of one row's result, with None for any length.
    """

    def __init__(
        self, name: str, function: Callable[..., Array], sizes: Sizes, shape: tuple[int | None, ...]
    ) -> None:
        self.name, self.function, self.sizes, self.shape = name, function, sizes, shape

    def __call__(self, x: Array, action: Array, signals: Array) -> Array:
        if x.ndim != 2:
            n_rows = prod(x.shape[:-1])
            result = self(*(part.reshape(n_rows, part.shape[-1]) for part in (x, action, signals)))
            return result.reshape((*x.shape[:-1], *result.shape[1:]))
        n = self.sizes.inputs
        return self.on_rows(x, action[:, :n], action[:, n:], signals[:, : self.sizes.disturbances])

    def on_rows(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        """The function's result, of the right shape and the precision of `x`."""
        result = ops.evaluate(self.function, x, u, delta, d)
        if not hasattr(result, "shape"):
            raise ValueError(
                f"{self.name} must return an array with one row a case, not a "
                f"{type(result).__name__}. ops.stack joins one value a row into columns."
            )
        if result.shape != (x.shape[0], *self.shape):
            require_shape(self.name, tuple(result.shape), (x.shape[0], *self.shape))
        return result


class Affine(HasConstants):
    """The map ``A x + B action + E signals + offset``, with ``matrix = [A, B, E]``."""

    def __init__(self, matrix: np.ndarray, offset: np.ndarray, sizes: Sizes) -> None:
        self.matrix, self.offset, self.sizes = matrix, offset, sizes

    A = property(lambda self: self.sizes.split(self.matrix)[0])
    B = property(lambda self: self.sizes.split(self.matrix)[1])
    E = property(lambda self: self.sizes.split(self.matrix)[2])

    @classmethod
    def read(cls, function: StepFunction, sizes: Sizes) -> Self | None:
        """The matrix form of `function`, if it has a graph and that is affine."""
        try:
            graph = sizes.graph(function, "The formula")
        except ValueError:
            return None
        matrix = graph.slopes(range(graph.n_inputs))
        if matrix is None:
            return None
        return cls(matrix, graph.function(np.zeros(graph.n_inputs)).full().ravel(), sizes)

    def __call__(self, *parts: Array) -> Array:
        """The map of the joined `parts`. Signals that are left off count as zero."""
        joined = ops.concatenate(parts)
        matrix, width = self.constant("matrix", joined), joined.shape[-1]
        result = ops.matvec(matrix if width == matrix.shape[1] else matrix[:, :width], joined)
        return result + self.constant("offset", joined) if self.offset.any() else result
