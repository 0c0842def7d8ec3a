"""Sparse ``U' D U`` factors of a symmetric matrix of 4 x 4 blocks, eliminated in one fixed order.

A matrix is an array of shape (blocks, 16): the diagonal blocks, of which only the upper triangles
are read, then the block above the diagonal for each entry of the pattern.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ltof_gym._core.compiled import lean_kernel
from ltof_gym.problems.acopf.block_lu import Pattern, indices


def symmetric_blocks(blocks: np.ndarray, size: int) -> np.ndarray:
    """The number here of each of `block_lu`'s blocks, or of its mirror image."""
    return np.where(blocks < size, blocks, size + (blocks.astype(int) - size) // 2)


def symmetric_pattern(pattern: Pattern) -> Pattern:
    """`block_lu`'s pattern without the updates below the diagonal."""
    size, updated = len(pattern.first) - 1, pattern.updated.astype(int)
    upper = updated[(updated < size) | ((updated - size) % 2 == 1)]
    return pattern._replace(updated=indices(symmetric_blocks(upper, size)))


@intrinsic
def _subtract_product(_: Any, m: Any, target: Any, start: Any, a: Any, b: Any) -> Any:
    """``m[target] = m[start] - m[a]' m[b]``, in vector instructions that numba would not find."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(m)(context, builder, values[0]).data
        row_type, fast = ir.VectorType(ir.DoubleType(), 4), ["contract"]

        def rows(argument: int) -> list[Any]:
            block = context.cast(builder, values[argument], signature.args[argument], types.intp)
            first = builder.gep(data, [builder.mul(block, block.type(16))])
            first = builder.bitcast(first, row_type.as_pointer())
            return [builder.gep(first, [block.type(row)]) for row in range(4)]

        totals, left, right = ([builder.load(row, align=8) for row in rows(k)] for k in (2, 3, 4))
        for row, (total, place) in enumerate(zip(totals, rows(1), strict=True)):
            lanes = ir.VectorType(ir.IntType(32), 4)([row] * 4)
            for entries, other in zip(left, right, strict=True):
                entry = builder.shuffle_vector(entries, entries, lanes)
                total = builder.fsub(total, builder.fmul(entry, other, flags=fast), flags=fast)
            builder.store(total, place, align=8)
        return context.get_dummy_value()

    return types.none(m, target, start, a, b), generate


@lean_kernel
def _invert(m: np.ndarray) -> int:
    """Overwrite one block with minus its inverse, by cofactors; count its negative eigenvalues.

    That count is the number of sign changes in the leading minors (Jacobi's rule).
    """
    a, b, c, d, e, f, g, h, i, j = m[0], m[1], m[2], m[3], m[5], m[6], m[7], m[10], m[11], m[15]
    s0, s1, s2, s3 = a * e - b * b, a * f - b * c, a * g - b * d, b * f - e * c
    s4, s5 = b * g - e * d, c * g - f * d
    t1, t2, t3, t4, t5 = c * i - d * h, c * j - d * i, f * i - g * h, f * j - g * i, h * j - i * i
    minor = c * s3 - f * s1 + h * s0
    determinant = s0 * t5 - s1 * t4 + s2 * t3 + s3 * t2 - s4 * t1 + s5 * s5
    scale = -1 / determinant
    m[0] = (e * t5 - f * t4 + g * t3) * scale
    m[1] = m[4] = (c * t4 - b * t5 - d * t3) * scale
    m[2] = m[8] = (g * s5 - i * s4 + j * s3) * scale
    m[3] = m[12] = (h * s4 - f * s5 - i * s3) * scale
    m[5] = (a * t5 - c * t2 + d * t1) * scale
    m[6] = m[9] = (i * s2 - d * s5 - j * s1) * scale
    m[7] = m[13] = (c * s5 - h * s2 + i * s1) * scale
    m[10] = (d * s4 - g * s2 + j * s0) * scale
    m[11] = m[14] = (g * s1 - d * s3 - i * s0) * scale
    m[15] = minor * scale
    return (a < 0) + (a * s0 < 0) + (s0 * minor < 0) + (minor * determinant < 0)


@lean_kernel
def factor(pattern: Pattern, m: np.ndarray) -> int:
    """Overwrite `m` with ``-inv(D)`` and ``U``, and return the number of negative eigenvalues.

    `m` ends with two spare blocks, of which the last is zero.
    """
    first, size, spare, zero = pattern.first, len(pattern.first) - 1, len(m) - 2, len(m) - 1
    step = negative = 0
    for k in range(size):
        negative += _invert(m[k])
        for entry in range(size + first[k], size + first[k + 1]):
            _subtract_product(m, spare, zero, k, entry)
            for other in range(entry, size + first[k + 1]):
                _subtract_product(m, pattern.updated[step], pattern.updated[step], spare, other)
                step += 1
            _subtract_product(m, entry, zero, k, entry)
    return negative


@lean_kernel
def solve(pattern: Pattern, m: np.ndarray, b: np.ndarray) -> None:
    """Overwrite `b`, of shape (size, 4), with the solution."""
    first, size = pattern.first, len(b)
    for k in range(size):
        b0, b1, b2, b3 = b[k, 0], b[k, 1], b[k, 2], b[k, 3]
        for entry in range(first[k], first[k + 1]):
            u, j = m[size + entry], pattern.row[entry]
            for c in range(4):
                b[j, c] -= u[c] * b0 + u[4 + c] * b1 + u[8 + c] * b2 + u[12 + c] * b3
        for c in range(4):
            b[k, c] = -(m[k, c] * b0 + m[k, 4 + c] * b1 + m[k, 8 + c] * b2 + m[k, 12 + c] * b3)
    for k in range(size - 1, -1, -1):
        for entry in range(first[k], first[k + 1]):
            u, j = m[size + entry], pattern.row[entry]
            b0, b1, b2, b3 = b[j, 0], b[j, 1], b[j, 2], b[j, 3]
            for r in range(4):
                b[k, r] -= u[4 * r] * b0 + u[4 * r + 1] * b1 + u[4 * r + 2] * b2 + u[4 * r + 3] * b3
