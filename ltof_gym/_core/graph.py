"""The graph of a formula over `ltof_gym.ops`, from which its structure is read."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple, Self

import casadi
import numpy as np

from ltof_gym import ops
from ltof_gym._core.intervals import interval_of

OPERATIONS = {getattr(casadi, name): name[3:].lower() for name in dir(casadi) if name[:3] == "OP_"}
#: How a node depends on some inputs. A `KNOWN` one depends on the other inputs only. An `AFFINE`
#: one is a known term plus constant multiples of those inputs.
CONSTANT, KNOWN, AFFINE, NONLINEAR = range(4)


class ScalarNode(NamedTuple):
    """One scalar operation on earlier nodes. `value` is an input's column, or a constant."""

    op: str
    args: tuple[int, ...] = ()
    value: float = 0.0


class Graph:
    """The scalar operations that map one row of inputs to one row of results.

    Attributes
    ----------
    function : casadi.Function
    nodes : list of ScalarNode
        In the order of evaluation, under casadi's names in lower case.
    outputs : list of int
        The node of each result.
    """

    def __init__(self, function: Any) -> None:
        self.function, self.n_inputs = function, function.numel_in(0)

    @classmethod
    def of(cls, formula: Callable[[ops.Array], ops.Array], n_inputs: int) -> Self:
        """Record `formula`, which maps rows of `n_inputs` entries to rows."""
        row = casadi.SX.sym("row", n_inputs)
        with np.errstate(all="ignore"):
            result = casadi.densify(ops.from_symbols(formula(ops.to_symbols(row))))
        return cls(casadi.Function("formula", [row], [result], {"cse": True}))

    @property
    def nodes(self) -> list[ScalarNode]:
        return self._listing[0]

    @property
    def outputs(self) -> list[int]:
        return self._listing[1]

    def degrees(self, columns: Iterable[int]) -> list[int]:
        """How each node depends on the inputs in `columns`, from `CONSTANT` to `NONLINEAR`."""
        chosen = set(columns)
        found: list[int] = []
        for op, args, value in self.nodes:
            parts = [found[index] for index in args]
            degree = max(parts, default=CONSTANT)
            scales = (op == "mul" and CONSTANT in parts) or (op == "div" and parts[1] == CONSTANT)
            if op == "input":
                degree = AFFINE if value in chosen else KNOWN
            elif degree == AFFINE and not (scales or op in ("add", "sub", "neg", "twice")):
                degree = NONLINEAR
            found.append(degree)
        return found

    def depends_on(self, columns: Iterable[int]) -> np.ndarray:
        """Which results depend on the inputs in `columns`."""
        return np.array(self.degrees(columns), dtype=int)[self.outputs] > KNOWN

    def slopes(self, columns: Iterable[int]) -> np.ndarray | None:
        """The constant matrix by which `columns` enter the results, or None if there is none."""
        columns = list(columns)
        degrees = self.degrees(columns)
        if any(degrees[node] == NONLINEAR for node in self.outputs):
            return None
        row = casadi.SX.sym("row", self.n_inputs)
        jacobian = casadi.jacobian(self.function(row), row)[:, columns]
        return casadi.Function("slopes", [row], [jacobian])(np.ones(self.n_inputs)).full()

    def ranges(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """A row ``(low, high)`` that encloses each node, for inputs within these bounds."""
        found = np.empty((len(self.nodes), 2))
        with np.errstate(all="ignore"):
            for index, (op, args, value) in enumerate(self.nodes):
                if op == "input":
                    found[index] = lower[int(value)], upper[int(value)]
                else:
                    found[index] = value if op == "const" else interval_of(op, *found[list(args)])
        return found

    @cached_property
    def _listing(self) -> tuple[list[ScalarNode], list[int]]:
        function, outputs = self.function, [0] * self.function.numel_out(0)
        nodes: list[ScalarNode] = []
        # casadi reuses its registers, so each is followed to the node that it holds by now.
        held: dict[int, int] = {}
        for line in range(function.n_instructions()):
            op = OPERATIONS[function.instruction_id(line)]
            sources, target = function.instruction_input(line), function.instruction_output(line)
            if op == "output":
                outputs[target[-1]] = held[sources[0]]
                continue
            if op == "input":
                nodes.append(ScalarNode(op, (), sources[-1]))
            elif op == "const":
                nodes.append(ScalarNode(op, (), function.instruction_constant(line)))
            else:
                nodes.append(ScalarNode(op, tuple(held[source] for source in sources)))
            held[target[-1]] = len(nodes) - 1
        return nodes, outputs
