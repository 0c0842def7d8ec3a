"""Running a program at native speed.

The interpreter is compiled once and cached on disk, so a new model starts without a compile.
Addresses are unsigned, which spares numba its test for negative indices and lets loops vectorize.
"""

import hashlib
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import float64, int64, njit, typeof, uint64

from estimators.runtime.program import JUMPS, OPERATIONS, Program, narrowest
from ltof_gym._core.compiled import lean_compiled
from ltof_gym.solvers.native.active_set import Faces, project_onto_faces
from ltof_gym.solvers.native.few_rows import project_onto_few_rows

type Numbers = np.ndarray
type Address = np.uint64

_CODES = (*OPERATIONS, "linear32", "dots", "dots32")
(
    GATHER, WHERE, ABS, SQRT, EXP, LOG, TANH, SIN, COS, ERF, FLOOR, ROUND,
    ADD, SUB, MUL, DIV, POW, MAX, MIN, LT, LE, EQ,
    SUM, AMAX, CUMSUM, SORT, WATER_LEVEL, LINEAR, TREES, PROJECT, LOOP, WHILE, REPEAT,
    LINEAR32, DOTS, DOTS32,
) = range(len(_CODES))  # fmt: skip
ONE, FOUR, HEADER, FIELDS = map(np.uint64, (1, 4, 5, 8))
#: A matrix with fewer outputs than this is applied by inner products, not by adding its rows.
NARROW = 12
#: Up to this length, counting ranks in vector registers beats a sort that branches.
SHORT = 96

_INTERNAL = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_INTERNAL |= {"_nrt": False}
_kernel, _allocating = njit(**_INTERNAL), njit(**_INTERNAL | {"_nrt": True})
_reordering = njit(fastmath={"contract", "reassoc"}, **_INTERNAL)


def assemble(program: Program) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The code, the initial memory and the matrices of a compacted program."""
    steps = program.steps
    code = [len(steps), program.n_inputs, program.output[0], len(program.output), program.size]
    matrices = _Matrices()
    # Lists of numbers that do not fit an instruction's fields follow the instructions.
    lists = np.isin(np.arange(program.n_inputs), program.may_be_missing).tolist()
    # A loop's instructions find one another by the address of its state.
    first = {step.start: i for i, step in enumerate(steps) if step.operation == "loop"}
    last = {step.operands[1][0]: i for i, step in enumerate(steps) if step.operation == "repeat"}
    for step in steps:
        out, size = step.start, step.size
        name, (a, b, c) = step.operation, ([x[0] for x in step.operands] + [0] * 3)[:3]
        following = int(HEADER + FIELDS * len(steps)) + len(lists)
        if name == "gather":
            a = following
            lists += step.operands[0].tolist()
        elif name == "linear":
            matrix = narrowest(step.values)
            if matrix.shape[1] < NARROW:
                name, matrix = "dots", matrix.T
            c = matrices.place(matrix)
            name += "32" if matrix.dtype == np.float32 else ""
        elif name == "trees":
            c, (columns, thresholds), leaves = following, step.splits, narrowest(step.values)
            tables = columns.astype(np.uint32), thresholds, leaves
            lists += [*columns.shape, *map(matrices.place, tables), leaves.dtype == np.float32]
        elif name in JUMPS:
            out, size, c = b, len(step.operands[1]), (last if name == "while" else first)[b] + 1
        elif step.projector is not None:
            c = following
            lists += [isinstance(step.projector, Faces), len(step.operands[1])]
            for table in step.projector.tables():
                lists += [matrices.place(table), *table.shape]
        groups = len(step.operands[0]) // step.group
        code += [_CODES.index(name), out, size, a, b, c, groups, step.group]
    scratch = np.zeros(max((max(step.group, len(step.values)) for step in steps), default=0))
    memory = np.concatenate([program.constants()[1], scratch])
    return np.array(code + lists, dtype=np.uint64), memory, np.concatenate(matrices.blocks)


class _Matrices:
    """Each distinct matrix once, so that repeated steps find theirs in the processor's cache."""

    def __init__(self) -> None:
        self.blocks, self.size = [np.empty(0)], 0
        self.places: dict[bytes, int] = {}

    def place(self, matrix: np.ndarray) -> int:
        """Where `matrix` starts, counted in entries of its own precision."""
        flat = matrix.ravel()
        key = hashlib.sha256(flat.data).digest()
        if key not in self.places:
            self.places[key] = self.size
            self.blocks.append(np.pad(flat, (0, flat.size % 2)).view(np.float64))
            self.size += len(self.blocks[-1])
        return self.places[key] * 8 // matrix.itemsize


@_reordering
def _add_rows(
    m: Numbers, out: Address, n: Address, x: Address, length: Address, weights: Numbers,
    w: Address, scratch: Address,
) -> None:  # fmt: skip
    # Inputs that a ReLU zeroed are skipped, and four rows at a time quarter the stores.
    used = m.view(np.uint64)
    end = scratch
    for k in range(length):
        used[end] = k
        end += uint64(m[x + k] != 0)
    at = scratch
    while at + FOUR <= end:
        k0, k1, k2, k3 = used[at], used[at + ONE], used[at + uint64(2)], used[at + uint64(3)]
        x0, x1, x2, x3 = m[x + k0], m[x + k1], m[x + k2], m[x + k3]
        w0, w1, w2, w3 = w + k0 * n, w + k1 * n, w + k2 * n, w + k3 * n
        for i in range(n):
            pair = x0 * weights[w0 + i] + x1 * weights[w1 + i]
            m[out + i] += pair + x2 * weights[w2 + i] + x3 * weights[w3 + i]
        at += FOUR
    for rest in range(at, end):
        x0, w0 = m[x + used[rest]], w + used[rest] * n
        for i in range(n):
            m[out + i] += x0 * weights[w0 + i]


@_reordering
def _add_dots(
    m: Numbers, out: Address, n: Address, x: Address, length: Address, weights: Numbers, w: Address
) -> None:
    for i in range(n):
        total = 0.0
        for k in range(length):
            total += m[x + k] * weights[w + i * length + k]
        m[out + i] += total


@_kernel
def _shell_sort(m: Numbers, out: Address, x: Address, length: Address) -> None:
    # Numba's own sort takes longer to compile than all the rest of this file.
    for i in range(length):
        m[out + i] = m[x + i]
    gap = length
    while gap > ONE:
        gap = gap // uint64(3) + ONE
        for at in range(out + gap, out + length):
            value, place = m[at], uint64(at)
            while place >= out + gap and m[place - gap] > value:
                m[place] = m[place - gap]
                place -= gap
            m[place] = value


@_kernel
def _sort(m: Numbers, out: Address, x: Address, length: Address) -> None:
    if length > SHORT:
        _shell_sort(m, out, x, length)
        return
    for i in range(length):
        m[out + i] = -np.inf
    for i in range(length):
        value, rank = m[x + i], uint64(0)
        for k in range(length):
            rank += uint64(m[x + k] < value)
        m[out + rank] = value
    # Equal values share a rank, which leaves the places after it empty.
    for i in range(ONE, length):
        m[out + i] = max(m[out + i], m[out + i - ONE])


@njit(fastmath={"nnan", "nsz"}, **_INTERNAL)
def _largest(m: Numbers, x: Address, length: Address) -> float:
    value = m[x]
    for k in range(length):
        value = m[x + k] if m[x + k] > value else value
    return value


@_reordering
def _water_level(m: Numbers, x: Address, length: Address) -> float:
    # Newton's method from below, which ends exactly after a few passes (Michelot, 1986).
    level = _largest(m, x, length) - 1
    while True:
        total, count = -1.0, 0.0
        for k in range(length):
            above = m[x + k] >= level
            total += m[x + k] if above else 0.0
            count += 1.0 if above else 0.0
        if not total / count > level:
            return level
        level = total / count


@_kernel
def _find_leaves(
    code: Numbers, at: Address, m: Numbers, x: Address, matrices: Numbers, scratch: Address
) -> None:
    # All trees descend one level at a time, so that their loads overlap.
    node, columns = m.view(np.uint64), matrices.view(np.uint32)
    count, splits = code[at], code[at + ONE]
    column, threshold = code[at + uint64(2)], code[at + uint64(3)]
    for tree in range(count):
        node[scratch + tree] = 0
    while node[scratch] < splits:
        for tree in range(count):
            k = node[scratch + tree]
            split = tree * splits + k
            right = m[x + uint64(columns[column + split])] > matrices[threshold + split]
            node[scratch + tree] = k + k + ONE + uint64(right)
    for tree in range(count):
        node[scratch + tree] += tree * (splits + ONE) - splits


@_reordering
def _sum_leaves(
    m: Numbers, out: Address, n: Address, count: Address, leaves: Numbers, first: Address,
    scratch: Address,
) -> None:  # fmt: skip
    reached = m.view(np.uint64)
    if n < FOUR:
        for i in range(n):
            total = 0.0
            for tree in range(count):
                total += leaves[first + reached[scratch + tree] * n + i]
            m[out + i] = total
        return
    for i in range(n):
        m[out + i] = 0.0
    for tree in range(count):
        leaf = first + reached[scratch + tree] * n
        for i in range(n):
            m[out + i] += leaves[leaf + i]


@_allocating
def _table(code: Numbers, at: int, matrices: Numbers) -> Numbers:
    start, height, width = int64(code[at]), int64(code[at + 1]), int64(code[at + 2])
    return matrices[start : start + height * width].reshape(height, width)


@_allocating
def _project(
    code: Numbers, m: Numbers, matrices: Numbers, out: int, n: int, x: int, b: int, at: int
) -> None:
    for i in range(n):
        m[out + i] = m[x + i]
    count, steps = int64(code[at + 1]), np.empty(1, np.int64)
    row, sides = m[out : out + n].reshape(1, n), m[b : b + count].reshape(1, count)
    first, second = _table(code, at + 2, matrices), _table(code, at + 5, matrices)
    third, fourth = _table(code, at + 8, matrices), _table(code, at + 11, matrices)
    if code[at]:
        project_onto_faces(row, sides, first, second, third, fourth, steps)
    else:
        project_onto_few_rows(row, sides, first, second, third, fourth, steps)


def _run(
    code: Numbers, m: Numbers, matrices: Numbers, rows: Numbers, results: Numbers, projects: Any
) -> bool:
    n_inputs, output, n_outputs, scratch = code[1], code[2], code[3], code[4]
    may_be_missing, narrow = HEADER + code[0] * FIELDS, matrices.view(np.float32)
    for row in range(uint64(len(rows)) // n_inputs):
        for i in range(n_inputs):
            m[i] = rows[row * n_inputs + i]
            if not np.isfinite(m[i]) and not (np.isnan(m[i]) and code[may_be_missing + i]):
                return False
        step = uint64(0)
        while step < code[0]:
            at = HEADER + step * FIELDS
            step += ONE
            op, out, n = code[at], code[at + ONE], code[at + uint64(2)]
            a, b, c = code[at + uint64(3)], code[at + FOUR], code[at + uint64(5)]
            if op == GATHER:
                for i in range(n):
                    m[out + i] = m[code[a + i]]
            elif op == WHERE:
                for i in range(n):
                    m[out + i] = m[b + i] if m[a + i] != 0 else m[c + i]
            elif op == ADD:
                for i in range(n):
                    m[out + i] = m[a + i] + m[b + i]
            elif op == SUB:
                for i in range(n):
                    m[out + i] = m[a + i] - m[b + i]
            elif op == MUL:
                for i in range(n):
                    m[out + i] = m[a + i] * m[b + i]
            elif op == DIV:
                for i in range(n):
                    m[out + i] = m[a + i] / m[b + i]
            elif op == MAX:
                for i in range(n):
                    m[out + i] = m[b + i] if m[a + i] < m[b + i] else m[a + i]
            elif op == MIN:
                for i in range(n):
                    m[out + i] = m[b + i] if m[a + i] > m[b + i] else m[a + i]
            elif op == LT:
                for i in range(n):
                    m[out + i] = m[a + i] < m[b + i]
            elif op == LE:
                for i in range(n):
                    m[out + i] = m[a + i] <= m[b + i]
            elif op == EQ:
                for i in range(n):
                    m[out + i] = m[a + i] == m[b + i]
            elif op == POW:
                for i in range(n):
                    m[out + i] = m[a + i] ** m[b + i]
            elif op == ABS:
                for i in range(n):
                    m[out + i] = abs(m[a + i])
            elif op == SQRT:
                for i in range(n):
                    m[out + i] = np.sqrt(m[a + i])
            elif op == EXP:
                for i in range(n):
                    m[out + i] = np.exp(m[a + i])
            elif op == LOG:
                for i in range(n):
                    m[out + i] = np.log(m[a + i])
            elif op == TANH:
                for i in range(n):
                    m[out + i] = np.tanh(m[a + i])
            elif op == SIN:
                for i in range(n):
                    m[out + i] = np.sin(m[a + i])
            elif op == COS:
                for i in range(n):
                    m[out + i] = np.cos(m[a + i])
            elif op == FLOOR:
                for i in range(n):
                    m[out + i] = np.floor(m[a + i])
            elif op == ROUND:
                for i in range(n):
                    m[out + i] = np.rint(m[a + i])
            elif op == ERF:
                for i in range(n):
                    m[out + i] = math.erf(m[a + i])
            elif op == WHILE:
                step = step if m[a] != 0 else c
            elif op == LOOP or op == REPEAT:  # noqa: SIM109
                for i in range(n):
                    m[out + i] = m[a + i]
                step = step if op == LOOP else c
            elif op == PROJECT:
                if projects is not None:
                    _project(code, m, matrices, int64(out), int64(n), int64(a), int64(b), int64(c))
            else:
                groups, length = code[at + uint64(6)], code[at + uint64(7)]
                n //= groups
                for _ in range(groups):
                    if op == SORT:
                        _sort(m, out, a, length)
                    elif op == AMAX:
                        m[out] = _largest(m, a, length)
                    elif op == WATER_LEVEL:
                        m[out] = _water_level(m, a, length)
                    elif op == TREES:
                        _find_leaves(code, c, m, a, matrices, scratch)
                        if code[c + uint64(5)]:
                            _sum_leaves(m, out, n, code[c], narrow, code[c + FOUR], scratch)
                        else:
                            _sum_leaves(m, out, n, code[c], matrices, code[c + FOUR], scratch)
                    elif op == SUM or op == CUMSUM:  # noqa: SIM109
                        total = 0.0
                        for k in range(length):
                            total += m[a + k]
                            m[out + (k if op == CUMSUM else uint64(0))] = total
                    else:
                        for i in range(n):
                            m[out + i] = m[b + i]
                        if op == LINEAR:
                            _add_rows(m, out, n, a, length, matrices, c, scratch)
                        elif op == LINEAR32:
                            _add_rows(m, out, n, a, length, narrow, c, scratch)
                        elif op == DOTS:
                            _add_dots(m, out, n, a, length, matrices, c)
                        else:
                            _add_dots(m, out, n, a, length, narrow, c)
                    out, a, b = out + n, a + length, b + n
        for i in range(n_outputs):
            results[row * n_outputs + i] = m[output + i]
    return True


_dispatcher: Any = lean_compiled(_run, fastmath=False)


@cache
def interpreter(projects: bool | None) -> Callable[..., bool]:
    """``run(code, memory, matrices, rows, results, projects)`` on flattened float64 rows.

    It returns False at a value that is not finite, and skips numba's dispatch on types, which takes
    longer than a small network. With `projects` None it lacks the projections, which saves a third
    of the time to compile.
    """
    vector, rows = float64[::1], float64[:].copy(readonly=True)
    return _dispatcher.compile((uint64[::1], vector, vector, rows, vector, typeof(projects)))
