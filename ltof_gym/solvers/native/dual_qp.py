"""A small warm-started quadratic program, solved in its multipliers by an active-set method.

It is the repair's inner step, a few microseconds long, so it can't afford a call into a solver.
Row i has the value ``free[i] - gram[i] @ dual``, which must lie between `lower` and `upper`.
"""

import math
from typing import NamedTuple

import numpy as np

from ltof_gym._core.compiled import lean_kernel
from ltof_gym.solvers.native.cholesky import drop_active, solve_lower, solve_upper

#: Softens each row by this share of its own curvature, so dependent rows need no special case.
SOFTNESS = 1e-11
TOLERANCE = 1e-7


class DualQP(NamedTuple):
    """The data, and the working set that one solve leaves for the next."""

    gram: np.ndarray
    free: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    value: np.ndarray
    dual: np.ndarray
    side: np.ndarray  #: 1 at the upper bound, -1 at the lower one, otherwise 0
    active: np.ndarray
    factor: np.ndarray  #: Cholesky factor of the active rows' part of `gram`
    target: np.ndarray


def make_qp(capacity: int) -> DualQP:
    """Work space for that many rows."""
    vectors = (np.zeros(capacity) for _ in range(6))
    gram, factor = np.zeros((capacity, capacity)), np.zeros((capacity, capacity))
    return DualQP(gram, *vectors, np.zeros(capacity, np.int64), factor, np.zeros(capacity))  # type: ignore[call-arg]


@lean_kernel
def activate(q: DualQP, size: int, row: int, side: float) -> int:
    """Add `row` to the working set of that `size`, and return the new size."""
    for i in range(size):
        q.target[i] = q.gram[row, q.active[i]]
    solve_lower(q.factor, size, q.target)
    rest = q.gram[row, row]
    for i in range(size):
        q.factor[size, i] = q.target[i]
        rest -= q.target[i] ** 2
    q.factor[size, size] = math.sqrt(max(rest, 0.0) + SOFTNESS * q.gram[row, row] + 1e-30)
    q.active[size], q.side[row], q.dual[row] = row, side, 0.0
    return size + 1


@lean_kernel
def solve(q: DualQP, size: int, rows: int) -> int:
    """Solve over the first `rows`, from a working set of that `size`; return its new size."""
    for _ in range(3 * rows):
        for i in range(size):
            row = q.active[i]
            q.target[i] = q.free[row] - (q.upper[row] if q.side[row] > 0 else q.lower[row])
        solve_lower(q.factor, size, q.target)
        solve_upper(q.factor, size, q.target)

        # Move towards those multipliers, as far as each keeps its sign.
        share, leaving, steepest = 1.0, -1, 0.0
        for i in range(size):
            row = q.active[i]
            if q.side[row] * q.target[i] < 0:
                reached = q.dual[row] / (q.dual[row] - q.target[i])
                pull = q.target[i] ** 2 * q.gram[row, row]
                if reached < share or (reached == share and pull > steepest):
                    share, leaving, steepest = reached, i, pull
        for i in range(size):
            q.dual[q.active[i]] += share * (q.target[i] - q.dual[q.active[i]])
        if leaving >= 0:
            q.side[q.active[leaving]] = q.dual[q.active[leaving]] = 0.0
            drop_active(q.factor, q.active, size, leaving)
            size -= 1
            continue

        for row in range(rows):
            q.value[row] = q.free[row]
        for i in range(size):
            k = q.active[i]
            dual = q.dual[k]
            for row in range(rows):
                q.value[row] -= dual * q.gram[k, row]
        entering, farthest = -1, 0.0
        for row in range(rows):
            excess = max(q.value[row] - q.upper[row], q.lower[row] - q.value[row])
            if excess > TOLERANCE and q.side[row] == 0 and excess**2 > farthest * q.gram[row, row]:
                entering, farthest = row, excess**2 / q.gram[row, row]
        if entering < 0:
            break
        size = activate(q, size, entering, 1.0 if q.value[entering] > q.upper[entering] else -1.0)
    return size
