"""Reading from a graph which modes must be fixed before a result is affine in the action."""

from math import nan
from typing import NamedTuple

from ltof_gym._core.graph import Graph, ScalarNode

#: Each kink is an affine term plus this multiple of ``relu`` of its switch's value.
KINKS = {"fmax": 1.0, "fmin": -1.0, "fabs": 2.0}
COMPARISONS = ("lt", "le")
#: The factor of each argument in the linear operations that have no constant among them.
SUMS = {"add": (1, 1), "sub": (1, -1), "neg": (-1,), "twice": (2,)}


class Dependence(NamedTuple):
    """How a node depends on the action, with sets as the bits of an integer.

    Once the `modes` are fixed it is a function of the inputs in `inputs`: an affine one, unless
    it is `curved`. Bit ``i`` of `modes` is integer input ``i``, and later bits are switches.
    """

    inputs: int = 0
    modes: int = 0
    curved: bool = False


class Modes:
    """The dependence of each node of a graph whose first inputs are the action.

    Attributes
    ----------
    found : list of Dependence
    switches : list of int
        The first node of each switch. Kinks at one place, as in ``relu(u)`` and ``relu(-u)``,
        share a switch.
    switched : dict
        For each node with a switch, its bit, and whether its sides are the other way round.
    """

    def __init__(self, graph: Graph, n_inputs: int, n_integers: int) -> None:
        self.nodes, self.n_inputs, self.n_integers = graph.nodes, n_inputs, n_integers
        self.found: list[Dependence] = []
        self.switches: list[int] = []
        self.switched: dict[int, tuple[int, bool]] = {}
        self._places: dict[tuple[int, ...], tuple[int, bool]] = {}
        for index in range(len(self.nodes)):
            self.found.append(self._dependence(index))

    def convex_switches(self, outputs: list[int]) -> list[int]:
        """For each output, the switches whose kink adds a constant, convex term to it."""
        terms: list[dict[int, float]] = []
        for index, node in enumerate(self.nodes):
            own: dict[int, float] = {}
            for argument, factor in zip(node.args, self._factors(node), strict=True):
                for bit, weight in terms[argument].items():
                    own[bit] = own.get(bit, 0.0) + factor * weight
            if index in self.switched:
                own[self.switched[index][0]] = KINKS.get(node.op, nan)
            terms.append(own)
        return [sum(1 << bit for bit, w in terms[node].items() if w >= 0) for node in outputs]

    def _factors(self, node: ScalarNode) -> tuple[float, ...]:
        """The constant factor of each argument, or NaN."""
        values = [self.nodes[a].value if self.nodes[a].op == "const" else nan for a in node.args]
        if node.op == "mul":
            return values[1], values[0]
        if node.op == "div":
            return 1 / (values[1] or nan), nan
        return SUMS.get(node.op, (nan,) * len(values))

    def _dependence(self, index: int) -> Dependence:
        (op, args, value), continuous = self.nodes[index], (1 << self.n_inputs) - 1
        if op == "input":
            return Dependence(1 << int(value) if value < self.n_inputs + self.n_integers else 0)
        parts, inputs, modes = [self.found[argument] for argument in args], 0, 0
        for part in parts:
            inputs, modes = inputs | part.inputs, modes | part.modes
        if (curved := any(part.curved for part in parts)) or op in SUMS:
            return Dependence(inputs, modes, curved)
        # The inputs in which the operation is not affine, and those that are left without them.
        inner, left = inputs, 0
        if op in ("mul", "div", "if_else_zero"):
            inner, left = (part.inputs for part in parts)
            if op == "div" or (op == "mul" and (not left or inner & continuous)):
                inner, left = left, inner
        if (op in KINKS or op in COMPARISONS) and (inner & continuous or inner.bit_count() > 1):
            return Dependence(inputs if op in KINKS else 0, modes | 1 << self._switch(index))
        if inner & continuous:
            return Dependence(inputs, modes, True)
        return Dependence(left, modes | inner >> self.n_inputs)

    def _switch(self, index: int) -> int:
        """The bit of the node's switch, which is new unless an earlier kink is at its place."""
        op, args, _ = self.nodes[index]
        place: tuple[int, ...] = (index, index)
        flipped = False
        nonzero = [a for a in args if self.nodes[a] != ScalarNode("const", (), 0.0)]
        if op in KINKS and len(nonzero) == 1:
            negated = self.nodes[nonzero[0]].op == "neg"
            place = self.nodes[nonzero[0]].args if negated else tuple(nonzero)
            flipped = negated != (args[0] != nonzero[0])
        if place not in self._places:
            self._places[place] = self.n_integers + len(self.switches), flipped
            self.switches.append(index)
        bit, first_flipped = self._places[place]
        self.switched[index] = bit, flipped != first_flipped
        return bit
