"""The quadratic program of one repair step, as compiled kernels.

It minimizes the cost's exact slope plus a learned curvature, subject to the bounds and to the
linearized limits that are watched. Its first n rows are the set-points, row n is the cost, and
the watched limits follow.
"""

import math
from typing import NamedTuple

import numpy as np

from ltof_gym._core.compiled import kernel, lean_kernel
from ltof_gym.problems.acopf import newton
from ltof_gym.problems.acopf.newton import Circuit, Work
from ltof_gym.solvers.native import dual_qp
from ltof_gym.solvers.native.dual_qp import DualQP

#: A limit with less room than this is watched, even if it never bound in training.
CLOSE = 2e-3
#: One step may raise the curvature along it by at most this factor.
MAX_STIFFENING = 1e4


class Subproblem(NamedTuple):
    """What is fixed for all rows."""

    lower: np.ndarray
    upper: np.ndarray
    centre: np.ndarray  #: where to retreat to when the power flow diverges
    inverse: np.ndarray  #: of the curvature
    limited: np.ndarray
    sign: np.ndarray
    bound: np.ndarray
    softness: np.ndarray  #: how far each bound yields to one unit of its multiplier
    familiar: np.ndarray  #: the limits that are always watched
    usual_side: np.ndarray  #: the likely working set: of the set-points, then of the limits
    slack: np.ndarray
    cost: np.ndarray  #: polynomials of the dispatched generators, then of the slack ones
    accepted: float  #: the violation that counts as none


class Scratch(NamedTuple):
    """One row's changing values."""

    excess: np.ndarray
    allowance: np.ndarray  #: how far each bound has yielded
    marginal: np.ndarray
    is_watched: np.ndarray
    watched: np.ndarray  #: the limit in each row
    price: np.ndarray  #: the last step's multipliers, laid out as `Model.usual_side`
    seeds: np.ndarray
    slopes: np.ndarray
    moves: np.ndarray  #: slopes times the inverse curvature, which is thus its first n rows
    products: np.ndarray
    points: np.ndarray  #: a few vectors of set-points, named below


BASE, BEST, NEAREST, STEP, GRADIENT, RESPONSE = range(6)


def make_scratch(c: Circuit, m: Subproblem) -> tuple[Scratch, DualQP]:
    """Fresh arrays, so that threads share nothing."""
    n, limits = len(m.lower), len(m.bound)
    room = 1 + min(limits, int(m.familiar.sum()) + n + 32)
    scratch = Scratch(
        np.zeros(limits),
        np.zeros(limits),
        np.zeros(len(m.cost)),
        np.zeros(limits, bool),
        np.zeros(n + room, np.int64),
        np.zeros(n + limits),
        np.zeros(2 * len(c.held) * (room + 3)),
        np.zeros((n + room, n)),
        np.zeros((n + room, n)),
        np.zeros(room * room),
        np.zeros((6, n)),
    )
    return scratch, dual_qp.make_qp(n + room)


@lean_kernel
def measure(w: Work, m: Subproblem, s: Scratch, x: np.ndarray) -> tuple[float, float]:
    """The cost and the worst violation; each limit's excess and each marginal cost go in `s`."""
    worst = cost = 0.0
    for k in range(len(m.bound)):
        s.excess[k] = m.sign[k] * w.quantities[m.limited[k]] - m.bound[k]
        worst = max(worst, s.excess[k] - s.allowance[k])
        if s.allowance[k] > 0:
            cost += s.allowance[k] ** 2 / (2 * m.softness[k])
    dispatched = len(m.cost) - len(m.slack)
    for j in range(len(m.cost)):
        power = x[j] if j < dispatched else w.quantities[m.slack[j - dispatched]]
        value = slope = 0.0
        for term in range(m.cost.shape[1]):
            value, slope = value * power + m.cost[j, term], slope * power + value
        cost += value
        s.marginal[j] = slope
    return cost, worst


@lean_kernel
def watch(m: Subproblem, s: Scratch, rows: int) -> int:
    """Give further limits a row, only the most violated if room is short; return the new count."""
    n, floor = len(m.lower), -CLOSE
    if rows == n:
        rows += 1
        for k in range(len(m.bound)):
            s.is_watched[k] = rows < len(s.watched) and (m.familiar[k] or s.price[n + k] > 0)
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
    """Work out the slopes of those rows."""
    n, dispatched = len(m.lower), len(m.cost) - len(m.slack)
    # Whole vectors of four are the fastest.
    height, width = 2 * len(c.held), (last - first + 3) // 4 * 4
    for k in range(height * width):
        s.seeds[k] = 0.0
    seeds = s.seeds[: height * width].reshape(height, width)
    for row in range(first, last):
        if row == n:
            for k in range(len(m.slack)):
                newton.seed(c, w, m.slack[k], s.marginal[dispatched + k], seeds, row - first)
        else:
            k = s.watched[row]
            newton.seed(c, w, m.limited[k], m.sign[k], seeds, row - first)
    newton.pull_back(c, w, seeds, s.slopes[first:last])
    if first == n:
        for j in range(dispatched):
            s.slopes[n, j] += s.marginal[j]


@kernel
def _multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    # Apart, because the call into BLAS needs the reference counts that lean kernels lack.
    np.dot(a, b, out)


@lean_kernel
def extend(m: Subproblem, s: Scratch, q: DualQP, first: int, last: int, pace: float) -> None:
    """Enter those rows in the quadratic program."""
    n = s.slopes.shape[1]
    products = s.products[: (last - first) * (last - n)].reshape(last - first, last - n)
    _multiply(s.slopes[first:last], s.moves[:n], s.moves[first:last])
    _multiply(s.moves[first:last], s.slopes[n:last].T, products)
    for row in range(first, last):
        for j in range(last):
            entry = s.moves[row, j] if j < n else products[row - first, j - n]
            q.gram[row, j] = q.gram[j, row] = entry
        q.side[row], q.lower[row], q.upper[row] = 0.0, -math.inf, math.inf
        q.dual[row] = 0.0
        if row > n:
            q.gram[row, row] += m.softness[s.watched[row]] / pace


@lean_kernel
def activate_likely(m: Subproblem, s: Scratch, q: DualQP, rows: int) -> int:
    """Set the bounds of a new step, activate what is likely to bind, and return how many."""
    n, size = len(m.lower), 0
    for row in range(rows):
        if row < n:
            x = s.points[BASE, row]
            q.lower[row], q.upper[row], q.side[row] = m.lower[row] - x, m.upper[row] - x, 0.0
            side = 1.0 if x >= m.upper[row] else -1.0 if x <= m.lower[row] else s.price[row]
        else:
            side = s.price[n + s.watched[row]] if row > n else 0.0
        if side != 0 and size < n:
            size = dual_qp.activate(q, size, row, math.copysign(1.0, side))
    return size


@lean_kernel
def propose(
    m: Subproblem,
    s: Scratch,
    q: DualQP,
    x: np.ndarray,
    size: int,
    rows: int,
    pace: float,
    weight: float,
) -> tuple[int, float]:
    """Move `x` to the program's solution, with each limit matched to its value at `x`.

    `pace` divides the curvature, and the cost's `weight` is that or 0. Returns the size of the
    working set, and the step's curvature term.
    """
    n = len(x)
    for row in range(rows):
        q.free[row] = -weight * q.gram[n, row]
    for row in range(n + 1, rows):
        moved = 0.0
        for j in range(n):
            moved += s.slopes[row, j] * (x[j] - s.points[BASE, j])
        q.upper[row] = moved - s.excess[s.watched[row]]
    size = dual_qp.solve(q, size, rows)
    for j in range(n):
        x[j] = min(max(s.points[BASE, j] + q.value[j], m.lower[j]), m.upper[j])
    bend = weight * q.value[n]
    for i in range(size):
        bend += q.dual[q.active[i]] * q.value[q.active[i]]
    for row in range(n + 1, rows):
        k = s.watched[row]
        s.allowance[k] = m.softness[k] * q.dual[row] / pace
        bend += q.dual[row] * s.allowance[k]
    return size, abs(bend) / 2


@lean_kernel
def remember(s: Scratch, q: DualQP, rows: int, pace: float) -> None:
    """Keep the step's multipliers, and the Lagrangian's gradient where the step began."""
    n = s.slopes.shape[1]
    for k in range(len(s.price)):
        s.price[k] = q.dual[k] / pace if k < n and q.side[k] != 0 else 0.0
    for row in range(n + 1, rows):
        s.price[n + s.watched[row]] = q.dual[row] / pace if q.side[row] != 0 else 0.0
    for j in range(n):
        s.points[GRADIENT, j] = 0.0
    _add_gradient(s, rows, -1.0)


@lean_kernel
def _add_gradient(s: Scratch, rows: int, sign: float) -> None:
    n = s.slopes.shape[1]
    for row in range(n, rows):
        weight = sign * s.price[n + s.watched[row]] if row > n else sign
        for j in range(n):
            s.points[GRADIENT, j] += weight * s.slopes[row, j]


@lean_kernel
def reset_curvature(m: Subproblem, s: Scratch, q: DualQP) -> None:
    """Return to the learned curvature."""
    for i in range(len(m.lower)):
        for j in range(len(m.lower)):
            q.gram[i, j] = s.moves[i, j] = m.inverse[i, j]


@lean_kernel
def update_curvature(s: Scratch, q: DualQP, rows: int, bend: float) -> None:
    """Match the curvature to what the last step met (BFGS), after `differentiate` at its end."""
    n, v = s.slopes.shape[1], s.points
    _add_gradient(s, rows, 1.0)
    along = across = 0.0
    for i in range(n):
        response = 0.0
        for j in range(n):
            response += s.moves[i, j] * v[GRADIENT, j]
        v[RESPONSE, i] = response
        along += v[STEP, i] * v[GRADIENT, i]
        across += response * v[GRADIENT, i]
    if not 0.2 * bend < along < MAX_STIFFENING * bend:
        return
    # Near the grid's capacity the multipliers soar, and the curvature with them in all directions.
    scale = min(1.0, 4 * bend / along)
    for i in range(n):
        mixed = scale * v[STEP, i] / along
        own = (v[STEP, i] + mixed * across - scale * v[RESPONSE, i]) / along
        for j in range(n):
            entry = scale * s.moves[i, j] + own * v[STEP, j] - mixed * v[RESPONSE, j]
            q.gram[i, j] = s.moves[i, j] = entry
