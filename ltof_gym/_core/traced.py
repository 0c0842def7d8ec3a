"""Running a formula over `ltof_gym.ops` without NumPy's cost for each small operation.

The formula is evaluated once on casadi symbols. The scalar instructions that casadi records are
then replayed by one compiled loop, over a block of rows at a time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import casadi
import numpy as np

from ltof_gym import ops
from ltof_gym._core.compiled import cached
from ltof_gym._core.graph import Graph

Formula = Callable[[ops.Array], ops.Array]
BLOCK = 128
_NAMES = """MUL SQ ADD SUB CONST FMAX FMIN LT IF_ELSE_ZERO NOT DIV FABS INPUT OUTPUT
    NEG TWICE INV POW CONSTPOW SQRT EXP LOG LOG1P SIN COS TANH FLOOR SIGN LE EQ NE AND OR"""
KNOWN = {getattr(casadi, f"OP_{name}") for name in _NAMES.split()}


def traced(formula: Formula, probe: np.ndarray) -> Formula:
    """A fast, thread-safe equal of `formula`, which maps C-ordered float64 rows to rows.

    A formula that does not work on symbols, or that then differs on the rows of `probe`, is
    returned as it is.
    """
    with np.errstate(all="ignore"):
        expected = formula(probe)
        try:
            function = Graph.of(formula, probe.shape[1]).function
        except Exception:  # Users' formulas fail on symbols in every way; check_system says how.
            return formula
    replay = replayed(function)
    if replay is None:
        return formula
    tolerance = 1e-9 * np.abs(np.nan_to_num(expected)).max(0) + 1e-13
    same = np.isclose(replay(probe), expected, rtol=0, atol=tolerance, equal_nan=True).all()
    return replay if same else formula


def replayed(function: Any) -> Formula | None:
    """A casadi `function` of one dense column on C-ordered rows; None if an operation is unknown.

    It computes in float64, and returns the precision that it is given.
    """
    code = np.zeros((function.n_instructions(), 4), dtype=np.int64)
    constants = np.zeros(len(code))
    for index, line in enumerate(code):
        inputs = function.instruction_input(index) or [0]
        line[:] = function.instruction_id(index), function.instruction_output(index)[-1], 0, 0
        line[2:] = inputs[-1 if line[0] == casadi.OP_INPUT else 0], inputs[-1]
        if line[0] == casadi.OP_CONST:
            constants[index] = function.instruction_constant(index)
    if not KNOWN.issuperset(code[:, 0].tolist()):
        return None
    sizes = function.sz_w(), function.numel_out(0)

    def replay(rows: np.ndarray) -> np.ndarray:
        return _replay(code, constants, *sizes, rows)

    return replay


@partial(cached, error_model="numpy")
def _replay(
    code: np.ndarray, constants: np.ndarray, n_registers: int, width: int, rows: np.ndarray
) -> np.ndarray:
    result = np.empty((len(rows), width), rows.dtype)
    work = np.empty((n_registers, min(BLOCK, len(rows))))
    for first in range(0, len(rows), BLOCK):
        n = min(BLOCK, len(rows) - first)
        for index in range(len(code)):
            op, to, a, b = code[index, 0], code[index, 1], code[index, 2], code[index, 3]
            # Each branch holds its own loop, so that the compiler can vectorize it.
            if op == casadi.OP_MUL or op == casadi.OP_SQ:
                for i in range(n):
                    work[to, i] = work[a, i] * work[b, i]
            elif op == casadi.OP_ADD:
                for i in range(n):
                    work[to, i] = work[a, i] + work[b, i]
            elif op == casadi.OP_SUB:
                for i in range(n):
                    work[to, i] = work[a, i] - work[b, i]
            elif op == casadi.OP_CONST:
                for i in range(n):
                    work[to, i] = constants[index]
            elif op == casadi.OP_FMAX:
                for i in range(n):
                    work[to, i] = work[b, i] if work[a, i] < work[b, i] else work[a, i]
            elif op == casadi.OP_FMIN:
                for i in range(n):
                    work[to, i] = work[b, i] if work[a, i] > work[b, i] else work[a, i]
            elif op == casadi.OP_LT:
                for i in range(n):
                    work[to, i] = work[a, i] < work[b, i]
            elif op == casadi.OP_LE:
                for i in range(n):
                    work[to, i] = work[a, i] <= work[b, i]
            elif op == casadi.OP_NEG or op == casadi.OP_TWICE:
                factor = -1.0 if op == casadi.OP_NEG else 2.0
                for i in range(n):
                    work[to, i] = factor * work[a, i]
            elif op == casadi.OP_IF_ELSE_ZERO:
                for i in range(n):
                    work[to, i] = work[b, i] if work[a, i] else 0.0
            elif op == casadi.OP_NOT:
                for i in range(n):
                    work[to, i] = work[a, i] == 0
            elif op == casadi.OP_DIV:
                for i in range(n):
                    work[to, i] = work[a, i] / work[b, i]
            elif op == casadi.OP_FABS:
                for i in range(n):
                    work[to, i] = abs(work[a, i])
            elif op == casadi.OP_INPUT:
                for i in range(n):
                    work[to, i] = rows[first + i, a]
            elif op == casadi.OP_OUTPUT:
                for i in range(n):
                    result[first + i, to] = work[a, i]
            else:
                for i in range(n):
                    work[to, i] = _rare(op, work[a, i], work[b, i])
    return result


@partial(cached, error_model="numpy")
def _rare(op: int, a: float, b: float) -> float:
    if op == casadi.OP_SIGN:
        return np.sign(a)
    if op == casadi.OP_EQ or op == casadi.OP_NE:
        return (a == b) == (op == casadi.OP_EQ)
    if op == casadi.OP_AND:
        return a != 0 and b != 0
    if op == casadi.OP_OR:
        return a != 0 or b != 0
    if op == casadi.OP_INV:
        return 1 / a
    if op == casadi.OP_POW or op == casadi.OP_CONSTPOW:
        return a**b
    if op == casadi.OP_SQRT:
        return np.sqrt(a)
    if op == casadi.OP_EXP:
        return np.exp(a)
    if op == casadi.OP_LOG:
        return np.log(a)
    if op == casadi.OP_LOG1P:
        return np.log1p(a)
    if op == casadi.OP_SIN:
        return np.sin(a)
    if op == casadi.OP_COS:
        return np.cos(a)
    if op == casadi.OP_TANH:
        return np.tanh(a)
    return np.floor(a)
