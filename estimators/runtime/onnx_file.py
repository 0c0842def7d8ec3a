"""Writing a program as an ONNX graph."""

import json
import os
from typing import Any

import numpy as np

from estimators.runtime.exportable import column_names, exact_program
from estimators.runtime.program import GROUPED, Instruction, Program, UntraceableError, narrowest
from ltof_gym._core.extras import require
from ltof_gym._core.files import write_atomically

OPSET, IR_VERSION = 18, 8
COMPARISONS = {"lt": "Less", "le": "LessOrEqual", "eq": "Equal"}


def export_onnx(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator as one ONNX file that runs with onnxruntime alone.

    The graph holds the scaling, the network, and the feasibility, rounding and safety steps. Its
    input ``"X"`` and output ``"output"`` are float64 rows, as for `predict`. Column names are in
    the metadata under ``"columns"``, as JSON.

    Parameters
    ----------
    estimator : LtOFRegressor, DPCPolicy or ImitationPolicy
    path : path-like

    Raises
    ------
    ValueError
        If `predict` needs a step that a graph can't hold, such as a solver. It is named.
    """
    model = to_onnx(exact_program(estimator))
    model.metadata_props.add(key="columns", value=json.dumps(column_names(estimator)))
    write_atomically(path, model.SerializeToString())


def to_onnx(program: Program) -> Any:
    """The ``onnx.ModelProto`` of a compacted program."""
    onnx = require("onnx", "export")
    graph = _Graph(onnx, program)
    for step in program.instructions:
        graph.blocks[step.start] = (graph.translate(step), step.size)
    graph.nodes.append(onnx.helper.make_node("Identity", [graph.rows(program.output)], ["output"]))
    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["rows", width])]
        for name, width in (("X", program.n_inputs), ("output", len(program.output)))
    )
    return onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "predict", inputs, outputs, graph.initializers),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="ltof-gym",
    )


class _Graph:
    """Each instruction's result is a tensor of shape (rows, size), or (1, size) if constant."""

    def __init__(self, onnx: Any, program: Program) -> None:
        self.onnx = onnx
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self.blocks = {0: ("X", program.n_inputs)}
        self.constant = program.constants()[0]
        self.owner = np.zeros(program.size, dtype=int)
        for step in program.instructions:
            self.owner[step.addresses] = step.start
        count = self.node("Shape", "X", end=1)
        self.column_shape = self.node("Concat", count, [1], axis=0)

    def node(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.initializer(np.asarray(x)) for x in inputs]
        results = [f"{kind}_{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(self.onnx.helper.make_node(kind, names, results, **attributes))
        return results[0]

    def initializer(self, values: np.ndarray) -> str:
        name = f"constant_{len(self.initializers)}"
        self.initializers.append(self.onnx.numpy_helper.from_array(values, name))
        return name

    def read(self, addresses: np.ndarray) -> str:
        """The numbers at `addresses`, which may lie in several results."""
        starts, which = np.unique(self.owner[addresses], return_inverse=True)
        names, sizes = map(list, zip(*(self.blocks[start] for start in starts), strict=True))
        if len(starts) > 1:
            names = [
                self.rows(start + np.arange(n)) for start, n in zip(starts, sizes, strict=True)
            ]
        joined = self.node("Concat", *names, axis=1) if len(starts) > 1 else names[0]
        columns = addresses - starts[which] + np.cumsum([0, *sizes])[which]
        whole = np.array_equal(columns, np.arange(sum(sizes)))
        return joined if whole else self.node("Gather", joined, columns, axis=1)

    def rows(self, addresses: np.ndarray) -> str:
        """Like `read`, with a constant repeated for every row."""
        name = self.read(addresses)
        return (
            self.node("Expand", name, self.column_shape) if self.constant[addresses].all() else name
        )

    def translate(self, step: Instruction) -> str:
        name, double = step.operation, self.onnx.TensorProto.DOUBLE
        if name == "constant":
            return self.initializer(step.values[None])
        if name == "gather":
            return self.rows(step.operands[0])
        if name == "erf":
            raise UntraceableError(
                "The network can't be exported: onnxruntime has no float64 erf, which "
                "GELU needs. Use GELU(approximate='tanh')."
            )
        if name in GROUPED:
            return self.grouped(step)
        operands = [self.read(operand) for operand in step.operands]
        if name in COMPARISONS:
            return self.node("Cast", self.node(COMPARISONS[name], *operands), to=double)
        if name == "where":
            return self.node("Where", self.node("Equal", operands[0], 0.0), *operands[:0:-1])
        return self.node(name.capitalize(), *operands)

    def grouped(self, step: Instruction) -> str:
        name, groups = step.operation, len(step.operands[0]) // step.group
        x = self.rows(step.operands[0])
        if groups > 1:
            x = self.node("Reshape", x, [-1, step.group])
        if name == "linear":
            matrix = self.node("Cast", narrowest(step.values), to=self.onnx.TensorProto.DOUBLE)
            x = self.node("MatMul", x, matrix)
        elif name == "sort":
            x = self.node("TopK", x, [step.group], outputs=2, largest=0)
        elif name == "water_level":
            sums = self.node("CumSum", self.node("TopK", x, [step.group], outputs=2), 1)
            levels = self.node("Div", self.node("Sub", sums, 1.0), np.arange(1.0, step.group + 1))
            x = self.node("ReduceMax", levels, [1])
        elif name == "cumsum":
            x = self.node("CumSum", x, 1)
        else:
            x = self.node("ReduceSum" if name == "sum" else "ReduceMax", x, [1])
        if groups > 1:
            x = self.node("Reshape", x, [-1, step.size])
        return self.node("Add", x, self.read(step.operands[1])) if name == "linear" else x
