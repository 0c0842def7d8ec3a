"""Reading a formula's graph into affine forms and atoms."""

import casadi
from casadi import SX

from ltof_gym._core.graph import Graph, ScalarNode
from ltof_gym.control.mpc.piecewise.atoms import Atoms, NotPiecewiseLinear
from ltof_gym.control.mpc.piecewise.forms import Form

TRUTH_VALUES = ("lt", "le", "eq", "ne", "and", "or", "not")


class Reader:
    """Gives the results of graphs as forms, from the forms of their `inputs`.

    `steps` lists the binaries of each integer input.
    """

    def __init__(self, atoms: Atoms, inputs: list[Form], steps: list[list[int]]) -> None:
        self.atoms, self.inputs, self.steps = atoms, inputs, steps
        self.one = Form.known(1.0)

    def __call__(self, graph: Graph, formula: str, wanted: list[int] | None = None) -> list[Form]:
        """All results of `graph`, or the `wanted` ones. Errors name the graph as `formula`."""
        self.atoms.formula, self.nodes = formula, graph.nodes
        outputs = graph.outputs if wanted is None else [graph.outputs[index] for index in wanted]
        needed = set(outputs)
        for index in reversed(range(len(self.nodes))):
            if index in needed:
                needed.update(self.nodes[index].args)
        self.forms: dict[int, Form] = {}
        for index in sorted(needed):
            self.forms[index] = self._read(self.nodes[index])
        return [self.forms[index] for index in outputs]

    def _read(self, node: ScalarNode) -> Form:
        if node.op == "input":
            return self.inputs[int(node.value)]
        if node.op == "const":
            return Form.known(node.value)
        forms = [self.forms[index] for index in node.args]
        code = getattr(casadi, f"OP_{node.op.upper()}")
        operation = SX.unary if len(forms) == 1 else SX.binary
        integers = {form.integer for form in forms if form.keys}
        if not integers:
            return Form.known(operation(code, *(form.offset for form in forms)))
        if len(integers) > 1 or (integer := integers.pop()) is None:
            return self._piecewise(node, *forms)
        # Any function of one integer input is a table over its levels.
        steps = self.steps[integer]
        columns = [form.table or (form.offset,) * (len(steps) + 1) for form in forms]
        table = [operation(code, *values) for values in zip(*columns, strict=True)]
        return Form.tabulated(integer, steps, table)

    def _piecewise(self, node: ScalarNode, a: Form, b: Form | None = None) -> Form:
        atoms, b = self.atoms, b or a
        match node.op:
            case "add":
                return self._choice(node) or a + b
            case "sub":
                return a - b
            case "neg":
                return -a
            case "twice":
                return a + a
            case "mul" | "sq":
                return atoms.product(a, b)
            case "div" if not b.keys:
                return a.times(1 / b.offset)
            case "div" if b.integer is not None:
                inverses = [1 / value for value in b.table]
                return atoms.product(a, Form.tabulated(b.integer, self.steps[b.integer], inverses))
            case "fmax":
                return self._maximum(a, b)
            case "fmin":
                return -self._maximum(-a, -b)
            case "fabs":
                ends = casadi.fmax(casadi.fmax(a.low, -a.high), 0), casadi.fmax(-a.low, a.high)
                return (atoms.hinge(a).times(2) - a).within(*ends)
            case "sign":
                return atoms.positive(a) - atoms.positive(-a)
            case "lt":
                return atoms.positive(b - a)
            case "le":
                return self.one - atoms.positive(a - b)
            case "ne":
                return self._nonzero(a - b)
            case "eq":
                return self.one - self._nonzero(a - b)
            case "not":
                return self.one - self._truth(node.args[0])
            case "and":
                return atoms.product(*map(self._truth, node.args))
            case "or":
                return self.one - atoms.product(*(self.one - self._truth(i) for i in node.args))
            case "if_else_zero":
                return atoms.product(self._truth(node.args[0]), b)
        raise NotPiecewiseLinear(f"{atoms.formula} applies {node.op} to a state or an input")

    def _maximum(self, a: Form, b: Form) -> Form:
        ends = casadi.fmax(a.low, b.low), casadi.fmax(a.high, b.high)
        return (b + self.atoms.hinge(a - b)).within(*ends)

    def _nonzero(self, form: Form) -> Form:
        return (self.atoms.positive(form) + self.atoms.positive(-form)).within(0, 1)

    def _truth(self, index: int) -> Form:
        """A node as 1 or 0."""
        form = self.forms[index]
        if self.nodes[index].op in TRUTH_VALUES:
            return form
        if not form.keys:
            return Form.known(form.offset != 0)
        if form.integer is None:
            return self._nonzero(form)
        return Form.tabulated(form.integer, self.steps[form.integer], [v != 0 for v in form.table])

    def _choice(self, node: ScalarNode) -> Form | None:
        """A `where`, which casadi writes as a sum, within its two choices and not their sum."""
        parts = [self.nodes[index] for index in node.args]
        if any(part.op != "if_else_zero" for part in parts):
            return None
        first, second = (part.args[0] for part in parts)
        if (
            ScalarNode("not", (first,)) != self.nodes[second]
            and ScalarNode("not", (second,)) != self.nodes[first]
        ):
            return None
        a, b = (self.forms[part.args[1]] for part in parts)
        total = self.forms[node.args[0]] + self.forms[node.args[1]]
        low, high = casadi.fmin(a.low, b.low), casadi.fmax(a.high, b.high)
        return total.within(casadi.fmax(total.low, low), casadi.fmin(total.high, high))
