"""Writing a program as an ONNX graph."""

import itertools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from estimators.runtime.exportable import column_names, exact_program
from estimators.runtime.program import (
    GROUPED,
    JUMPS,
    Instruction,
    Program,
    UntraceableError,
    narrowest,
)
from ltof_gym._core.files import write_atomically
from ltof_gym._extras import require

OPSET, IR_VERSION = 18, 8
COMPARISONS = {"lt": "Less", "le": "LessOrEqual", "eq": "Equal"}


def export_onnx(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator as one ONNX file that runs with onnxruntime alone.

    The graph holds the scaling, the network, and the feasibility, rounding and safety steps. Its
    input ``"X"`` and output ``"output"`` are float64 rows, as for `predict`. Column names are in
    the metadata under ``"columns"``, as JSON.

    A row with NaN or infinity where `predict` would refuse it gives NaN in every output.

    Parameters
    ----------
    estimator : LtOFRegressor, DPCPolicy or ImitationPolicy
    path : path-like

    Raises
    ------
    ValueError
        If `predict` needs a step that a graph can't hold, such as a solver. It is named.
    """
    if hasattr(estimator, "_closed_loop"):
        raise ValueError("A Controller has a state, and exports to C alone. Export its policy.")
    model = to_onnx(exact_program(estimator))
    model.metadata_props.add(key="columns", value=json.dumps(column_names(estimator)))
    write_atomically(path, model.SerializeToString())


def to_onnx(program: Program) -> Any:
    """The ``onnx.ModelProto`` of a compacted program."""
    onnx = require("onnx", "export")
    graph = _Graph(onnx, program)
    for step in program.instructions:
        if step.operation == "constant":
            graph.blocks[step.start] = (graph.initializer(step.values[None]), step.size)
    graph.extend(iter(program.steps))
    allowed = np.isin(np.arange(program.n_inputs), program.may_be_missing)
    given = graph.node("Where", graph.node("And", graph.node("IsNaN", "X"), allowed), 0.0, "X")
    # Zero for a finite row and NaN otherwise. Comparisons would turn NaN into a valid integer.
    poison = graph.node("ReduceSum", graph.node("Sub", given, given), [1])
    result = [graph.rows(program.output), poison]
    graph.nodes.append(onnx.helper.make_node("Add", result, ["output"]))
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
        self.numbers = itertools.count()
        self.blocks = {0: ("X", program.n_inputs)}
        self.constant = program.constants()[0]
        self.owner = np.zeros(program.size, dtype=int)
        for step in program.instructions:
            self.owner[step.addresses] = step.start
        count = self.node("Shape", "X", end=1)
        self.column_shape = self.node("Concat", count, [1], axis=0)

    def node(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.initializer(np.asarray(x)) for x in inputs]
        results = [f"{kind}_{next(self.numbers)}" for _ in range(outputs)]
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

    def extend(self, steps: Iterator[Instruction]) -> np.ndarray | None:
        """Translate `steps` up to the next jump, and return that jump's first operand."""
        for step in steps:
            if step.operation in JUMPS:
                return step.operands[0]
            name = self.loop(step, steps) if step.operation == "loop" else self.translate(step)
            self.blocks[step.start] = (name, step.size)
        return None

    def loop(self, step: Instruction, steps: Iterator[Instruction]) -> str:
        """A Loop that goes on while any row does, and leaves the other rows' state as it is."""
        kinds = self.onnx.TensorProto
        state = f"state_{next(self.numbers)}"
        self.blocks[step.start] = (state, step.size)

        def until_jump() -> str:
            return self.rows(cast(np.ndarray, self.extend(steps)))

        def one_pass() -> dict[str, int]:
            running = until_jump()
            stopped = self.node("Equal", running, 0.0)
            any_runs = self.node("Greater", self.node("ReduceSum", running, keepdims=0), 0.0)
            update = self.subgraph(
                lambda: {self.node("Where", stopped, state, until_jump()): kinds.DOUBLE}
            )
            keep = self.subgraph(lambda: {self.node("Identity", state): kinds.DOUBLE})
            following = self.node("If", any_runs, then_branch=update, else_branch=keep)
            return {any_runs: kinds.BOOL, following: kinds.DOUBLE}

        inputs = {f"{state}_pass": kinds.INT64, f"{state}_runs": kinds.BOOL, state: kinds.DOUBLE}
        initial = self.rows(step.operands[0])
        return self.node("Loop", "", True, initial, body=self.subgraph(one_pass, inputs))

    def subgraph(
        self, build: Callable[[], dict[str, int]], inputs: dict[str, int] | None = None
    ) -> Any:
        """The graph of the nodes that `build` adds. It and `inputs` give names with their types."""
        outer, self.nodes = self.nodes, []
        helper, double = self.onnx.helper, self.onnx.TensorProto.DOUBLE
        sides = [
            [
                helper.make_tensor_value_info(name, kind, [None, None] if kind == double else [])
                for name, kind in side.items()
            ]
            for side in (inputs or {}, build())
        ]
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, f"graph_{next(self.numbers)}", *sides)

    def translate(self, step: Instruction) -> str:
        name, double = step.operation, self.onnx.TensorProto.DOUBLE
        if name == "project":
            raise UntraceableError(
                "The Polytope layer can't be exported to ONNX: its projection is an active-set "
                "method. export_c holds it."
            )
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
        if self.constant[np.concatenate(step.operands)].all():
            operands[0] = self.rows(step.operands[0])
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
        elif name == "trees":
            x = self.trees(x, step.splits[0], step.splits[1], step.values)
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

    def trees(self, x: str, columns: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray) -> str:
        kinds, (count, splits) = self.onnx.TensorProto, columns.shape
        flat = [self.initializer(table.ravel()) for table in (columns.astype(np.int32), thresholds)]
        shape = self.node("Concat", self.node("Shape", x, end=1), [count], axis=0)
        node, trees = self.node("Expand", [0], shape), np.arange(count)
        for _ in range(splits.bit_length()):
            at = self.node("Add", node, trees * splits)
            column, threshold = (self.node("Gather", table, at) for table in flat)
            right = self.node("Greater", self.node("GatherElements", x, column, axis=1), threshold)
            child = self.node("Add", self.node("Cast", right, to=kinds.INT64), 1)
            node = self.node("Add", self.node("Mul", node, 2), child)
        reached = self.node("Add", node, trees * (splits + 1) - splits)
        values = self.node("Gather", narrowest(leaves.reshape(-1, leaves.shape[-1])), reached)
        return self.node("ReduceSum", self.node("Cast", values, to=kinds.DOUBLE), [1], keepdims=0)
