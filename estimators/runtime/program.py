"""A fitted module as a flat list of vector instructions over one array of numbers.

`tracing` derives a program from a module. `interpreter`, `onnx_file` and `c_source` each run or
translate the same program, so the module's logic is written only once.
"""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ltof_gym.solvers.native.projector import Projector

UNARY = ("abs", "sqrt", "exp", "log", "tanh", "sin", "cos", "erf", "floor", "round")
BINARY = ("add", "sub", "mul", "div", "pow", "max", "min", "lt", "le", "eq")
#: These split their operand into groups of `Instruction.group` consecutive numbers.
GROUPED = ("sum", "amax", "cumsum", "sort", "water_level", "linear", "trees")
#: These write nothing of their own, and have a loop's state as their second operand.
JUMPS = ("while", "repeat")
OPERATIONS = ("gather", "where", *UNARY, *BINARY, *GROUPED, "project", "loop", *JUMPS)


class UntraceableError(ValueError):
    """The module does something that a flat program can't express."""


@dataclass(eq=False)
class Instruction:
    """Writes `size` numbers from `start` on, computed from those at the `operands`' addresses.

    "constant" holds its numbers in `values`. "linear" maps each group through the matrix
    `values`, of shape (group, outputs), and adds its second operand. Comparisons give 0 or 1, and
    "sort" ascends. "water_level" is the one in `ltof_gym.ops`. "project" applies `projector` to
    its first operand, with the second as the right sides. "trees" is `trees.tree_sum` of each
    group, with the columns and thresholds in `splits` and the leaves in `values`.

    "loop" copies its operand, and that copy is the loop's state. "while" leaves the loop if its
    first operand is 0. "repeat" overwrites the state with its first operand, and goes back to
    the instruction after "loop".
    """

    operation: str
    start: int
    size: int
    operands: tuple[np.ndarray, ...] = ()
    group: int = 1
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    projector: Projector | None = None
    splits: tuple[np.ndarray, ...] = ()

    @property
    def addresses(self) -> np.ndarray:
        return np.arange(self.start, self.start + self.size)

    @property
    def fingerprint(self) -> bytes:
        """Equal for two instructions of one operation that compute the same numbers."""
        digest = hashlib.sha256(repr((self.size, self.group, id(self.projector))).encode())
        for array in (*self.operands, self.values, *self.splits):
            digest.update(np.ascontiguousarray(array))
        return digest.digest()


@dataclass(eq=False)
class Program:
    """The input sits at the first addresses, and the result at those in `output`.

    Inputs must be finite, but those listed in `may_be_missing` may also be NaN.
    """

    n_inputs: int
    instructions: list[Instruction] = field(default_factory=list)
    output: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=int))
    may_be_missing: tuple[int, ...] = ()

    @property
    def steps(self) -> list[Instruction]:
        """The instructions that run."""
        return [step for step in self.instructions if step.operation != "constant"]

    @property
    def size(self) -> int:
        """How many numbers the memory holds."""
        last = self.instructions[-1] if self.instructions else None
        return last.start + last.size if last else self.n_inputs

    def constants(self) -> tuple[np.ndarray, np.ndarray]:
        """Which addresses hold constants, and a memory with those filled in."""
        fixed, memory = np.zeros(self.size, dtype=bool), np.zeros(self.size)
        for step in self.instructions:
            if step.operation == "constant":
                fixed[step.addresses], memory[step.addresses] = True, step.values
        return fixed, memory

    def append(self, operation: str, size: int, *operands: np.ndarray, **fields: Any) -> np.ndarray:
        """Add an instruction, and return the addresses of its result."""
        step = Instruction(operation, self.size, size, operands, **fields)
        self.instructions.append(step)
        return step.addresses

    def compacted(self) -> Program:
        """The same program without unused or repeated instructions, and with operands consecutive.

        Only "gather" then reads scattered addresses, or mixes constants with computed numbers.
        """
        needed = np.zeros(self.size, dtype=bool)
        needed[self.output] = True
        live = []
        for step in reversed(self.instructions):
            written = step.operands[1] if step.operation in JUMPS else step.addresses
            if needed[written].any():
                live.append(step)
                for operand in step.operands:
                    needed[operand] = True
        layout = _Layout(self)
        for step in reversed(live):
            if step.operation not in (*OPERATIONS, "constant"):
                raise UntraceableError(f"it uses {step.operation}")
            if step.operation != "constant":
                layout.copy(step)
        layout.target.output = layout.consecutive(self.output)
        return layout.target


class _Layout:
    """Copies instructions into a new program, and tracks where each number went."""

    def __init__(self, source: Program) -> None:
        self.target = Program(source.n_inputs, may_be_missing=source.may_be_missing)
        self.moved = np.full(source.size, -1)
        self.moved[: source.n_inputs] = np.arange(source.n_inputs)
        self.constants = source.constants()[1]
        self.known: dict[tuple[str, bytes], np.ndarray] = {}
        self.known_outside: list[dict[tuple[str, bytes], np.ndarray]] = []

    def copy(self, step: Instruction) -> None:
        operands = tuple(map(self.consecutive, step.operands))
        if step.operation == "loop":
            self.known_outside.append(dict(self.known))
        elif step.operation == "repeat":
            if operands[0][0] < operands[1][0] <= operands[0][-1]:
                # Copying forward would overwrite what is still to be read.
                operands = self.once("gather", operands[0]), operands[1]
            # What a loop gathered is stale after it, or was never gathered at all.
            constants = {key: found for key, found in self.known.items() if key[0] == "constant"}
            self.known = self.known_outside.pop() | constants
        copied = replace(step, start=self.target.size, operands=operands)
        key = copied.operation, copied.fingerprint
        if key not in self.known or step.operation in ("loop", *JUMPS):
            self.target.instructions.append(copied)
            self.known[key] = copied.addresses
        self.moved[step.addresses] = self.known[key]

    def consecutive(self, operand: np.ndarray) -> np.ndarray:
        addresses = self.moved[operand]
        fixed = addresses < 0
        if fixed.any():
            addresses[fixed] = self.once("constant", self.constants[operand[fixed]])
        if fixed.all() or (not fixed.any() and (np.diff(addresses) == 1).all()):
            return addresses
        return self.once("gather", addresses)

    def once(self, operation: str, content: np.ndarray) -> np.ndarray:
        key = (operation, content.tobytes())
        if key not in self.known:
            self.known[key] = (
                self.target.append(operation, len(content), values=content)
                if operation == "constant"
                else self.target.append(operation, len(content), content)
            )
        return self.known[key]


def narrowest(matrix: np.ndarray) -> np.ndarray:
    """`matrix` in float32 if that changes no entry, as for trained weights; else as it is."""
    with np.errstate(over="ignore"):
        narrow = matrix.astype(np.float32)
    return narrow if np.array_equal(narrow, matrix) else matrix
