"""Splitting a formula into the pieces on which it is affine in the action."""

from dataclasses import dataclass
from typing import Any, Self

import casadi
import numpy as np
import torch
from torch import Tensor

from estimators.control.safety.modes import COMPARISONS, Modes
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


@dataclass(frozen=True, eq=False)
class FormulaPieces:
    """The modes of a formula: its integer inputs, then the switches of its kinks and jumps.

    Attributes
    ----------
    needs : ndarray of bool, of shape (n_modes, n_results + n_switches)
        The modes that must be fixed before a result, or a switch's value, is affine. A switch
        needs itself, and otherwise only earlier modes.
    convex : ndarray of bool, of the same shape
        Those of them that only add a convex kink, so that either side is a lower bound.
    curved : ndarray of bool, of shape (n_results,)
        The results that are not affine even then.
    jumps : ndarray of bool, of shape (n_switches,)
        The switches of comparisons, at which a result may jump.
    """

    needs: np.ndarray
    convex: np.ndarray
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
        return cls(needs, needs, np.zeros(n_results, bool), np.zeros(0, bool))

    @classmethod
    def read(cls, graph: Graph, n_inputs: int, n_integers: int) -> Self:
        """The pieces of a graph whose first inputs are the action."""
        modes, integers = Modes(graph, n_inputs, n_integers), (1 << n_integers) - 1
        results = [modes.found[node] for node in graph.outputs]
        # A curved result is only linearized, so the sides of its kinks are left to the point.
        needs = [
            r.modes & integers | r.inputs >> n_inputs if r.curved else r.modes for r in results
        ]
        used = {
            bit: node
            for bit, node in enumerate(modes.switches, n_integers)
            if any(mask >> bit & 1 for mask in needs)
        }
        needs += [modes.found[node].modes for node in used.values()]
        convex = modes.convex_switches(graph.outputs) + [0] * len(used)

        def table(masks: list[int]) -> np.ndarray:
            rows = [[mask >> bit & 1 for mask in masks] for bit in (*range(n_integers), *used)]
            return np.array(rows, dtype=bool).reshape(-1, len(masks))

        return cls(
            table(needs),
            table(convex),
            np.array([result.curved for result in results]),
            np.array([graph.nodes[node].op in COMPARISONS for node in used.values()], dtype=bool),
            TensorGraph(_with_slopes(graph, modes, list(used))),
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


def _with_slopes(graph: Graph, modes: Modes, bits: list[int]) -> Graph:
    """From ``[row, low, high]`` to the results, the values of these switches, and their slopes."""
    row = casadi.SX.sym("row", graph.n_inputs + 2 * len(bits))
    nodes: list[Any] = []
    tests: dict[int, Any] = {}
    for index, (op, args, value) in enumerate(graph.nodes):
        operands = [nodes[argument] for argument in args]
        bit, flipped = modes.switched.get(index, (-1, False))
        if not args:
            nodes.append(row[int(value)] if op == "input" else casadi.SX(value))
        elif bit in bits:
            test, *sides = SWITCHED[op](*operands)
            low, high = (row[graph.n_inputs + bits.index(bit) + k] for k in (0, len(bits)))
            on = casadi.if_else(tests.setdefault(bit, test) > 0, high, low)
            nodes.append(casadi.if_else(on, *(sides if flipped else sides[::-1])))
        else:
            apply = casadi.SX.unary if len(args) == 1 else casadi.SX.binary
            nodes.append(apply(getattr(casadi, f"OP_{op.upper()}"), *operands))
    values = casadi.vertcat(*(nodes[node] for node in graph.outputs), *tests.values())
    slopes = casadi.jacobian(values, row[: modes.n_inputs + modes.n_integers])
    result = casadi.densify(casadi.vertcat(values, casadi.vec(slopes)))
    return Graph(casadi.Function("slopes", [row], [result], {"cse": True}))
