"""The quadratic subproblem of one SQP iteration, as compiled kernels.

From the n set-points ``x``, with the state eliminated by the power flow, the step ``d`` solves::

    minimize    g' d + d' H d / (2 damping)
    subject to  lower <= x + d <= upper,    c + G d <= softness * multiplier

``g`` is the cost's exact gradient, ``H`` the learned Hessian of the Lagrangian, and ``c`` and ``G``
the excess and the Jacobian of the limits that are *watched*. `dual_qp` solves it in its
multipliers. Its first n rows are the set-points, row n is the cost, and the watched limits follow.
"""

import math
from typing import NamedTuple

import numpy as np

from ltof_gym._core.compiled import kernel, lean_kernel
from ltof_gym.problems.acopf import newton
from ltof_gym.problems.acopf.newton import Circuit, Work
from ltof_gym.solvers.native import dual_qp
from ltof_gym.solvers.native.dual_qp import DualQP

#: A limit that is nearer than this is watched, even if it never bound in training.
NEAR = 2e-3


class Subproblem(NamedTuple):
    """What is fixed for all rows."""

    lower: np.ndarray
    upper: np.ndarray
    inverse_hessian: np.ndarray
    limited: np.ndarray  #: limit k is ``sign[k] * quantities[limited[k]] <= bound[k]``
    sign: np.ndarray
    bound: np.ndarray
    softness: np.ndarray  #: how far each bound yields to one unit of its multiplier
    always_watched: np.ndarray
    slack: np.ndarray  #: the quantities that are the slack generators' power
    cost: np.ndarray  #: polynomials of the dispatched generators, then of the slack ones
    accepted: float  #: the violation that counts as none


class Scratch(NamedTuple):
    """One row's changing values."""

    excess: np.ndarray
    relaxation: np.ndarray  #: how far each soft bound has yielded
    marginal_cost: np.ndarray
    is_watched: np.ndarray
    watched: np.ndarray  #: the limit in each row
    multiplier: np.ndarray  #: of the last step: of the set-points' bounds, then of the limits
    seeds: np.ndarray
    jacobian: np.ndarray  #: (rows, n): ``g`` and ``G``, from row n on
    scaled: np.ndarray  #: (rows, n): ``inv(H)``, then `jacobian` times that
    products: np.ndarray
    points: np.ndarray  #: a few vectors of set-points, named below


ITERATE, BEST, TRIAL, STEP, GRADIENT_CHANGE, SCALED_CHANGE = range(6)


def make_scratch(c: Circuit, m: Subproblem) -> tuple[Scratch, DualQP]:
    """Fresh arrays, so that threads share nothing."""
    n, limits = len(m.lower), len(m.bound)
    capacity = 1 + min(limits, int(m.always_watched.sum()) + n + 32)
    scratch = Scratch(
        np.zeros(limits),
        np.zeros(limits),
        np.zeros(len(m.cost)),
        np.zeros(limits, bool),
        np.zeros(n + capacity, np.int64),
        np.zeros(n + limits),
        np.zeros(2 * len(c.held) * (capacity + 3)),
        np.zeros((n + capacity, n)),
        np.zeros((n + capacity, n)),
        np.zeros(capacity * capacity),
        np.zeros((6, n)),
    )
    return scratch, dual_qp.make_qp(n + capacity)


@lean_kernel
def measure(z: np.ndarray, m: Subproblem, s: Scratch, x: np.ndarray) -> tuple[float, float]:
    """The cost and the worst violation at the quantities `z`; `s` gets their parts."""
    worst = cost = 0.0
    for k in range(len(m.bound)):
        s.excess[k] = m.sign[k] * z[m.limited[k]] - m.bound[k]
        worst = max(worst, s.excess[k] - s.relaxation[k])
        if s.relaxation[k] > 0:
            cost += s.relaxation[k] ** 2 / (2 * m.softness[k])
    dispatched = len(m.cost) - len(m.slack)
    for j in range(len(m.cost)):
        power = x[j] if j < dispatched else z[m.slack[j - dispatched]]
        value = slope = 0.0
        for term in range(m.cost.shape[1]):
            value, slope = value * power + m.cost[j, term], slope * power + value
        cost += value
        s.marginal_cost[j] = slope
    return cost, worst


@lean_kernel
def watch(m: Subproblem, s: Scratch, rows: int) -> int:
    """Give further limits a row, the most violated if there are too many; return the count."""
    n, floor = len(m.lower), -NEAR
    if rows == n:
        rows += 1
        for k in range(len(m.bound)):
            s.is_watched[k] = rows < len(s.watched) and (
                m.always_watched[k] or s.multiplier[n + k] > 0
            )
            if s.is_watched[k]:
                s.watched[rows] = k
                rows += 1
    while True:
        count = rows
        for k in range(len(m.bound)):
            if s.excess[k] > floor and not s.is_watched[k]:
                if count < len(s.watched):
                    s.watched[count] = k
                count += 1
        if count <= len(s.watched):
            break
        floor = max(2 * floor, m.accepted)
    for row in range(rows, count):
        s.is_watched[s.watched[row]] = True
    return count


@lean_kernel
def differentiate(c: Circuit, w: Work, m: Subproblem, s: Scratch, first: int, last: int) -> None:
    """Those rows of `jacobian`, by the adjoint method: one transposed solve for all of them."""
    n, dispatched = len(m.lower), len(m.cost) - len(m.slack)
    # Whole vectors of four are the fastest.
    height, width = 2 * len(c.held), (last - first + 3) // 4 * 4
    for k in range(height * width):
        s.seeds[k] = 0.0
    seeds = s.seeds[: height * width].reshape(height, width)
    for row in range(first, last):
        if row == n:
            for k in range(len(m.slack)):
                newton.seed(c, w, m.slack[k], s.marginal_cost[dispatched + k], seeds, row - first)
        else:
            k = s.watched[row]
            newton.seed(c, w, m.limited[k], m.sign[k], seeds, row - first)
    newton.pull_back(c, w, seeds, s.jacobian[first:last])
    if first == n:
        for j in range(dispatched):
            s.jacobian[n, j] += s.marginal_cost[j]


@kernel
def _multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    # Apart, because the call into BLAS needs the reference counts that lean kernels lack.
    np.dot(a, b, out)


@lean_kernel
def extend(m: Subproblem, s: Scratch, q: DualQP, first: int, last: int, damping: float) -> None:
    """Enter those rows in the dual's matrix, ``A inv(H) A'`` for ``A = [I; g; G]``."""
    n = s.jacobian.shape[1]
    products = s.products[: (last - first) * (last - n)].reshape(last - first, last - n)
    _multiply(s.jacobian[first:last], s.scaled[:n], s.scaled[first:last])
    _multiply(s.scaled[first:last], s.jacobian[n:last].T, products)
    for row in range(first, last):
        for j in range(last):
            entry = s.scaled[row, j] if j < n else products[row - first, j - n]
            q.gram[row, j] = q.gram[j, row] = entry
        q.side[row], q.lower[row], q.upper[row] = 0.0, -math.inf, math.inf
        q.dual[row] = 0.0
        if row > n:
            q.gram[row, row] += m.softness[s.watched[row]] / damping


@lean_kernel
def warm_start(m: Subproblem, s: Scratch, q: DualQP, rows: int) -> int:
    """Set a new step's bounds, start from the last active set, and return its size."""
    n, size = len(m.lower), 0
    for row in range(rows):
        if row < n:
            x = s.points[ITERATE, row]
            q.lower[row], q.upper[row], q.side[row] = m.lower[row] - x, m.upper[row] - x, 0.0
            side = 1.0 if x >= m.upper[row] else -1.0 if x <= m.lower[row] else s.multiplier[row]
        else:
            side = s.multiplier[n + s.watched[row]] if row > n else 0.0
        if side != 0 and size < n:
            size = dual_qp.activate(q, size, row, math.copysign(1.0, side))
    return size


@lean_kernel
def solve(
    m: Subproblem,
    s: Scratch,
    q: DualQP,
    x: np.ndarray,
    size: int,
    rows: int,
    damping: float,
    weight: float,
) -> tuple[int, float]:
    """Move `x` to the subproblem's solution; return the active set's size and ``d' H d / 2``.

    Each limit is matched to its value at `x`, which makes this a second-order correction if `x` is
    a trial point. The cost's `weight` is `damping`, or 0 for the shortest feasible step.
    """
    n = len(x)
    for row in range(rows):
        q.free[row] = -weight * q.gram[n, row]
    for row in range(n + 1, rows):
        moved = 0.0
        for j in range(n):
            moved += s.jacobian[row, j] * (x[j] - s.points[ITERATE, j])
        q.upper[row] = moved - s.excess[s.watched[row]]
    size = dual_qp.solve(q, size, rows)
    for j in range(n):
        x[j] = min(max(s.points[ITERATE, j] + q.value[j], m.lower[j]), m.upper[j])
    curvature = weight * q.value[n]
    for i in range(size):
        curvature += q.dual[q.active[i]] * q.value[q.active[i]]
    for row in range(n + 1, rows):
        k = s.watched[row]
        s.relaxation[k] = m.softness[k] * q.dual[row] / damping
        curvature += q.dual[row] * s.relaxation[k]
    return size, abs(curvature) / 2
