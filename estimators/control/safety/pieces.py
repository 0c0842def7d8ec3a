"""Splitting a formula into the pieces on which it is affine in the action."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import casadi
import numpy as np
import torch
from torch import Tensor

from estimators.control.safety.tensor_graph import TensorGraph
from ltof_gym._core.graph import Graph

#: Each operation that is affine on either side of a switch, given its arguments: the value that
#: is positive where the switch is 1, and the results where it is 0 and 1.
SWITCHED: dict[str, Any] = {
    "fmax": lambda a, b: (a - b, b, a),
    "fmin": lambda a, b: (a - b, a, b),
    "fabs": lambda a: (a, -a, a),
    "lt": lambda a, b: (b - a, 0, 1),
    "le": lambda a, b: (a - b, 1, 0),
}
COMPARISONS = ("lt", "le")


class _Dependence(NamedTuple):
    """How a node depends on the action, with sets as the bits of an integer.

    Once the `modes` are fixed it is a function of the inputs in `inputs`: an affine one, unless
    it is `curved`. Bit ``i`` of `modes` is integer input ``i``, and later bits are switches.
    """

    inputs: int = 0
    modes: int = 0
    curved: bool = False


@dataclass(frozen=True, eq=False)
class Pieces:
    """The modes of a formula: its integer inputs, then the switches of its kinks and jumps.

    Attributes
    ----------
    needs : ndarray of bool, of shape (n_modes, n_results + n_switches)
        The modes that must be fixed before a result, or a switch's value, is affine. A switch
        needs itself, and otherwise only earlier modes.
    curved : ndarray of bool, of shape (n_results,)
        The results that are not affine even then.
    jumps : ndarray of bool, of shape (n_switches,)
        The switches of comparisons, at which a result may jump.
    """

    needs: np.ndarray
    curved: np.ndarray
    jumps: np.ndarray
    slopes: TensorGraph | None = None

    @property
    def n_switches(self) -> int:
        return len(self.jumps)

    @classmethod
    def affine(cls, n_integers: int, n_results: int) -> Self:
        """The one piece of a formula that is affine everywhere."""
        needs = np.zeros((n_integers, n_results), bool)
        return cls(needs, np.zeros(n_results, bool), np.zeros(0, bool))

    @classmethod
    def read(cls, graph: Graph, n_inputs: int, n_integers: int) -> Self:
        """The pieces of a graph whose first inputs are the action."""
        found, kinks = _dependences(graph, n_inputs, n_integers)
        results = [found[node] for node in graph.outputs]
        integers = (1 << n_integers) - 1
        # A curved result is only linearized, so the sides of its kinks are left to the point.
        masks = [
            (r.modes & integers) | r.inputs >> n_inputs if r.curved else r.modes for r in results
        ]
        bits = [
            bit
            for bit in range(n_integers + len(kinks))
            if bit < n_integers or any(mask >> bit & 1 for mask in masks)
        ]
        switches = [kinks[bit - n_integers] for bit in bits[n_integers:]]
        masks += [found[node].modes for node in switches]
        needs = np.array([[mask >> bit & 1 for mask in masks] for bit in bits], dtype=bool)
        return cls(
            needs.reshape(len(bits), len(masks)),
            np.array([result.curved for result in results]),
            np.array([graph.nodes[node].op in COMPARISONS for node in switches], dtype=bool),
            TensorGraph(_with_slopes(graph, switches, n_inputs + n_integers)),
        )

    def linearize(self, rows: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """The results and the switches' values, and their slopes by the action.

        A switch with ``low == high`` is held there, so that its piece is extended. Any other
        takes the side on which the row lies.
        """
        assert self.slopes is not None
        width = self.needs.shape[1]
        both = self.slopes(torch.cat([rows, low, high], 1))
        return both[:, :width], both[:, width:].unflatten(1, (-1, width))


def _dependences(
    graph: Graph, n_inputs: int, n_integers: int
) -> tuple[list[_Dependence], list[int]]:
    """The dependence of each node, and the nodes that have a switch."""
    found: list[_Dependence] = []
    kinks: list[int] = []
    continuous = (1 << n_inputs) - 1
    for index, (op, args, value) in enumerate(graph.nodes):
        parts = [found[argument] for argument in args]
        inputs = 1 << int(value) if op == "input" and value < n_inputs + n_integers else 0
        modes, curved = 0, any(part.curved for part in parts)
        for part in parts:
            inputs, modes = inputs | part.inputs, modes | part.modes
        # The inputs in which the operation is not affine, and those that are then left.
        inner, left = inputs, 0
        if curved or op in ("input", "add", "sub", "neg", "twice"):
            inner, left = 0, inputs
        elif op in ("mul", "div", "if_else_zero"):
            factor, other = (part.inputs for part in (parts[::-1] if op == "div" else parts))
            swaps = op == "mul" and (not other or factor & continuous)
            inner, left = (other, factor) if swaps else (factor, other)
        if op in SWITCHED and (inner & continuous or inner.bit_count() > 1):
            modes |= 1 << (n_integers + len(kinks))
            kinks.append(index)
            found.append(_Dependence(0 if op in COMPARISONS else inputs, modes))
        elif inner & continuous:
            found.append(_Dependence(inputs, modes, True))
        else:
            found.append(_Dependence(left, modes | inner >> n_inputs, curved))
    return found, kinks


def _with_slopes(graph: Graph, switches: list[int], n_actions: int) -> Graph:
    """From ``[row, low, high]`` to the results, the switches' values, and their slopes."""
    row = casadi.SX.sym("row", graph.n_inputs + 2 * len(switches))
    places = {node: graph.n_inputs + place for place, node in enumerate(switches)}
    nodes: list[Any] = []
    tests = []
    for index, (op, args, value) in enumerate(graph.nodes):
        operands = [nodes[argument] for argument in args]
        if not args:
            nodes.append(row[int(value)] if op == "input" else casadi.SX(value))
        elif index in places:
            test, off, on = SWITCHED[op](*operands)
            low, high = row[places[index]], row[places[index] + len(switches)]
            nodes.append(casadi.if_else(casadi.if_else(test > 0, high, low), on, off))
            tests.append(test)
        else:
            apply = casadi.SX.unary if len(args) == 1 else casadi.SX.binary
            nodes.append(apply(getattr(casadi, f"OP_{op.upper()}"), *operands))
    values = casadi.vertcat(*(nodes[node] for node in graph.outputs), *tests)
    slopes = casadi.jacobian(values, row[:n_actions])
    result = casadi.densify(casadi.vertcat(values, casadi.vec(slopes)))
    return Graph(casadi.Function("slopes", [row], [result], {"cse": True}))
