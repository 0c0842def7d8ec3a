"""Running a fitted module on NumPy rows."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from estimators.runtime.program import Program, UntraceableError
from estimators.runtime.tracing import trace
from ltof_gym._core.arrays import as_row, require_finite
from ltof_gym._core.specification import Specification

CHUNK_ROWS = 1024
_FLOAT = np.dtype(np.float64)


class Runner(Specification):
    """Evaluates a module that maps a float64 tensor of rows to a tensor of rows.

    The module is traced into a flat program on first use. One that can't be traced runs in torch.
    A module may list the columns that may hold NaN in ``may_be_missing``.
    """

    def __init__(self, module: nn.Module, n_inputs: int) -> None:
        self.module = module.cpu().double().eval().requires_grad_(False)
        self.n_inputs = n_inputs

    @cached_property
    def _program(self) -> Program | UntraceableError:
        try:
            return trace(self.module, self.n_inputs, getattr(self.module, "may_be_missing", ()))
        except UntraceableError as error:
            return error

    @property
    def compiled(self) -> bool:
        """Whether the module runs as a program, and not in torch."""
        return isinstance(self._program, Program)

    @property
    def obstacle(self) -> str | None:
        """Why the module runs in torch, if it does."""
        return None if self.compiled else str(self._program)

    @cached_property
    def _native(self) -> _Native | None:
        return _Native(self._program) if isinstance(self._program, Program) else None

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The module's output for finite rows of numbers."""
        if rows.shape[1:] != (self.n_inputs,):
            raise ValueError(f"Rows must have {self.n_inputs} columns, not shape {rows.shape}.")
        native = self._native
        if native is None:
            return in_chunks(self._in_torch, rows)
        if len(rows) == 1:
            return native.step(rows[0])[None]
        return in_chunks(native.batch, rows, 16 * CHUNK_ROWS)

    def step(self, names: Sequence[str] | None = None) -> Callable[[Any], np.ndarray]:
        """A thread-safe function from one 1-D row to one 1-D result, which checks its input.

        A Series is matched to `names`.
        """
        if self._native is None:
            return _InTorch(self, names).step
        named = copy.copy(self._native)
        named.names = names
        return named.step

    def _in_torch(self, rows: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return self.module(torch.tensor(np.array(rows, float))).numpy()


def in_chunks(
    function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, size: int = CHUNK_ROWS
) -> np.ndarray:
    """`function` of `rows`, holding the working memory of only `size` rows at a time."""
    first = function(rows[:size])
    if len(rows) <= size:
        return first
    results = np.empty((len(rows), *first.shape[1:]), first.dtype)
    results[:size] = first
    for start in range(size, len(rows), size):
        results[start : start + size] = function(rows[start : start + size])
    return results


class _InTorch:
    """The step of a module that has no program."""

    def __init__(self, runner: Runner, names: Sequence[str] | None) -> None:
        self.runner, self.names, self.n_inputs = runner, names, runner.n_inputs

    def step(self, row: Any) -> np.ndarray:
        """The result for one 1-D row."""
        if not getattr(self.runner.module, "may_be_missing", ()):
            row = as_row(row, self.n_inputs, self.names)
        return self.runner(np.asarray(row)[None])[0]


class _Native:
    """A program, ready for the interpreter."""

    def __init__(self, program: Program) -> None:
        from estimators.runtime.interpreter import assemble, interpreter

        self.projects = any(step.projector for step in program.steps) or None
        self.run = interpreter(self.projects)
        self.code, self.memory, self.matrices = assemble(program)
        self.shape, self.n_outputs = (program.n_inputs,), len(program.output)
        self.n_inputs = program.n_inputs
        self.names: Sequence[str] | None = None
        # Each call borrows a memory of its own, so threads can't disturb one another.
        self.spare: list[np.ndarray] = []

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "run"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from estimators.runtime.interpreter import interpreter

        vars(self).update(state, run=interpreter(state["projects"]))

    def step(self, row: Any) -> np.ndarray:
        """The result for one 1-D row."""
        if type(row) is not np.ndarray or row.dtype != _FLOAT or row.shape != self.shape:
            row = as_row(row, self.n_inputs, self.names)
        try:
            memory = self.spare.pop()
        except IndexError:
            memory = self.memory.copy()
        result = np.empty(self.n_outputs)
        finite = self.run(self.code, memory, self.matrices, row, result, self.projects)
        self.spare.append(memory)
        if not finite:
            as_row(row, self.n_inputs, self.names)
        return result

    def batch(self, rows: np.ndarray) -> np.ndarray:
        rows, results = np.asarray(rows, float), np.empty((len(rows), self.n_outputs))
        memory = self.memory.copy()
        if not self.run(
            self.code, memory, self.matrices, rows.ravel(), results.ravel(), self.projects
        ):
            require_finite(rows, "X")
        return results
