"""A program as one C99 function that needs only <math.h>."""

import textwrap
from typing import Any

import numpy as np

from estimators.runtime import c_kernels
from estimators.runtime.allocation import allocate
from estimators.runtime.program import GROUPED, UNARY, Instruction, Program, narrowest
from ltof_gym.solvers.native.active_set import MAX_FACES, Faces

C_TYPES = {"float64": "double", "float32": "float", "int8": "signed char", "int16": "short"}
C_TYPES |= {"int32": "long", "uint16": "unsigned short"}
#: In float32, a trained matrix this large is kept in 16 bits, with a scale for each row.
LEAST_QUANTIZED = 512
SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "=="}
#: {0}, {1} and {2} are entries of the operands, and {f} ends the name of a float function.
EXPRESSIONS = {name: f"{name}{{f}}({{0}})" for name in UNARY}
EXPRESSIONS |= {name: f"{{0}} {sign} {{1}}" for name, sign in SIGNS.items()} | {
    "abs": "fabs{f}({0})",
    "round": "rint{f}({0})",
    "pow": "pow{f}({0}, {1})",
    "max": "{0} < {1} ? {1} : {0}",
    "min": "{0} > {1} ? {1} : {0}",
    "where": "{0} != 0 ? {1} : {2}",
}
SOURCE = """#include <math.h>

typedef {real} real;

{tables}{kernels}

/* Returns 0; -1 if an input is not finite; -2 if there is no answer. Only 0 writes the output. */
static int ltof_evaluate(const real input[{n_inputs}], real output[{n_outputs}])
{{
    real m[{size}] = {{0}};{indices}
    for (int i = 0; i < {n_inputs}; i++) {{
        if (!isfinite(input[i]){excused}) return -1;
        m[{first} + i] = input[i];
    }}
{body}
    for (int i = 0; i < {n_outputs}; i++)
        if (isnan({result})) return -2;
    for (int i = 0; i < {n_outputs}; i++) output[i] = {result};
    return 0;
}}
"""


def literal(value: np.generic) -> str:
    """A number in C, to the last digit of its type."""
    special = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
    return special.get(str(value), f"{value!s}f" if value.dtype == np.float32 else str(value))


def initializer(values: np.ndarray) -> str:
    """An array's entries between braces, nested as its axes are."""
    if values.ndim > 1:
        return "{\n" + ",\n".join(map(initializer, values)) + "}"
    return "{" + textwrap.fill(", ".join(map(literal, values)), 100, break_on_hyphens=False) + "}"


class CFunction:
    """Keeps computed numbers in the stack array ``m``, and constants in read-only tables.

    Attributes
    ----------
    source : str
        Defines the type ``real`` and the static function ``ltof_evaluate(input, output)``.
    stack_bytes, table_bytes : int
    """

    def __init__(self, program: Program, dtype: Any = np.float64) -> None:
        self.dtype = np.dtype(dtype)
        self.fixed, self.constants = program.constants()
        self.place = allocate(program)
        self.tables: dict[tuple[str, bytes], str] = {}
        self.kernels: dict[str, None] = {}
        self.declarations: list[str] = []
        self.table_bytes = self.n_indices = self.n_work = 0
        self.size = int(self.place.max()) + 1
        lines, depth = [], 1
        for step in program.steps:
            depth -= step.operation == "repeat"
            lines.append(textwrap.indent(self.statement(step), "    " * depth))
            depth += step.operation == "loop"
        excused = ""
        if program.may_be_missing:
            allowed = np.isin(np.arange(program.n_inputs), program.may_be_missing)
            excused = f" && !(isnan(input[i]) && {self.table(allowed.astype(np.int8))}[i])"
        result = self.entry(program.output)
        self.stack_bytes = (self.size + self.n_work) * self.dtype.itemsize + 4 * self.n_indices
        self.source = SOURCE.format(
            real=C_TYPES[self.dtype.name],
            n_inputs=program.n_inputs,
            n_outputs=len(program.output),
            size=self.size + self.n_work,
            indices=f"\n    int indices[{self.n_indices}] = {{0}};" if self.n_indices else "",
            first=self.place[0],
            excused=excused,
            tables="".join(self.declarations),
            kernels="\n".join(self.kernels),
            body="\n".join(lines),
            result=result,
        )

    def real(self, values: np.ndarray) -> np.ndarray:
        """`values` in the exported precision. What is finite stays so."""
        largest = np.finfo(self.dtype).max
        return np.where(np.isinf(values), values, values.clip(-largest, largest)).astype(self.dtype)

    def table(self, values: np.ndarray) -> str:
        key = (values.dtype.name, values.tobytes())
        if key not in self.tables:
            name = self.tables[key] = f"table_{len(self.tables)}"
            declared = f"static const {C_TYPES[key[0]]} {name}[{values.size}]"
            self.declarations.append(f"{declared} = {initializer(values.ravel())};\n")
            self.table_bytes += values.nbytes
        return self.tables[key]

    def pointer(self, addresses: np.ndarray) -> str:
        if self.fixed[addresses[0]]:
            return self.table(self.real(self.constants[addresses]))
        return f"m + {self.place[addresses[0]]}"

    def entry(self, addresses: np.ndarray) -> str:
        """Entry ``i`` of consecutive addresses."""
        if not self.fixed[addresses[0]]:
            return f"m[{self.place[addresses[0]]} + i]"
        values = self.real(self.constants[addresses])
        same = (values == values[0]).all()
        return f"({literal(values[0])})" if same else f"{self.table(values)}[i]"

    def statement(self, step: Instruction) -> str:
        name, operands = step.operation, step.operands
        if name == "loop":
            return self.assignment(step.addresses, self.entry(operands[0])) + "\nfor (;;) {"
        if name == "while":
            return f"if (*({self.pointer(operands[0])}) == 0) break;"
        if name == "repeat":
            return "    " + self.assignment(operands[1], self.entry(operands[0])) + "\n}"
        if name == "project":
            return self.projection(step)
        if name in GROUPED:
            return self.grouped(step)
        if name == "gather":
            return self.assignment(step.addresses, self.gathered(operands[0]))
        suffix = "f" if self.dtype == np.float32 else ""
        value = EXPRESSIONS[name].format(*map(self.entry, operands), f=suffix)
        return self.assignment(step.addresses, value)

    def assignment(self, addresses: np.ndarray, value: str) -> str:
        return f"for (int i = 0; i < {len(addresses)}; i++) {self.entry(addresses)} = {value};"

    def gathered(self, addresses: np.ndarray) -> str:
        fixed, place = self.fixed[addresses], self.place[addresses]
        if not fixed.any() and len(place) > 16 and (strided := _strided(place)):
            return f"m[{strided}]"
        values, which = np.unique(self.real(self.constants[addresses[fixed]]), return_inverse=True)
        place[fixed] = ~which
        index = self.table(place.astype(np.min_scalar_type(-1 - np.abs(place).max())))
        if fixed.any():
            return f"{index}[i] < 0 ? {self.table(values)}[-1 - {index}[i]] : m[{index}[i]]"
        return f"m[{index}[i]]"

    def grouped(self, step: Instruction) -> str:
        name, groups = step.operation, len(step.operands[0]) // step.group
        width, kernel = step.size // groups, c_kernels.GROUPED[name]

        def of_group(addresses: np.ndarray) -> str:
            return self.pointer(addresses) + f" + g * {len(addresses) // groups}" * (groups > 1)

        x, before, weights = of_group(step.operands[0]), "", narrowest(self.real(step.values))
        arguments: list[Any] = [step.group]
        if name == "linear":
            is_trained = narrowest(step.values).dtype == np.float32
            if self.dtype == np.float32 and is_trained and weights.size >= LEAST_QUANTIZED:
                scales = np.abs(weights).max(1).clip(1e-30) / 32767
                weights = np.rint(weights / scales[:, None]).astype(np.int16)
                scaled = f"m[{self.size} + i] = ({x})[i] * {self.table(scales)}[i]"
                x, before = (
                    f"m + {self.size}",
                    f"for (int i = 0; i < {step.group}; i++) {scaled};\n",
                )
                self.n_work = max(self.n_work, step.group)
            bias = step.operands[1]
            no_bias = self.fixed[bias[0]] and not self.constants[bias].any()
            arguments += [width, self.table(weights), 0 if no_bias else of_group(bias), "indices"]
            self.n_indices = max(self.n_indices, step.group, 4)
        elif name == "trees":
            columns, thresholds = step.splits
            tables = columns.astype(np.uint16), self.real(thresholds), weights
            arguments = [width, *columns.shape, *map(self.table, tables)]
        if weights.size:
            kind = C_TYPES[weights.dtype.name]
            name, kernel = f"{name}_{kind}", kernel.replace("WEIGHT", kind)
        self.kernels[kernel] = None
        body = before + _call(name, of_group(step.addresses), x, *arguments)
        if groups == 1:
            return body
        return f"for (int g = 0; g < {groups}; g++) {{\n{textwrap.indent(body, '    ')}\n}}"

    def projection(self, step: Instruction) -> str:
        faces = step.projector
        if not isinstance(faces, Faces):
            raise ValueError(f"A Polytope layer exports with at most {MAX_FACES:,} faces.")
        if self.dtype != np.float64:
            raise ValueError("The Polytope layer needs float64 to meet its constraints.")
        count, stride = len(step.operands[1]), faces.rank + 1
        self.n_work = max(self.n_work, 2 * count + stride + stride**2)
        self.n_indices = max(self.n_indices, stride)
        self.kernels[c_kernels.PROJECTION] = None
        rows = map(self.pointer, (step.addresses, *step.operands))
        tables = map(self.table, faces.tables())
        sizes = step.size, count, faces.rank
        return _call("project", *rows, *sizes, *tables, f"m + {self.size}", "indices")


def _call(name: str, *arguments: Any) -> str:
    return f"ltof_{name}({', '.join(map(str, arguments))});"


def _strided(place: np.ndarray) -> str | None:
    """`place` as a formula in ``i`` if it is a view with two axes, as after broadcasting."""
    steps, i = np.diff(place), np.arange(len(place))
    width = int(np.append(steps != steps[0], True).argmax()) + 1
    inner, outer = steps[0], place[width % len(place)] - place[0]
    if (place == place[0] + i // width * outer + i % width * inner).all():
        return f"{place[0]} + i / {width} * {outer} + i % {width} * {inner}"
    return None
