"""The compiled repair of one row: a few quadratic steps, each checked by the power flow.

A step minimizes the cost's exact slope plus one fixed, learned curvature, subject to the bounds
and to the linearized limits that are violated or close. It is then corrected, with the same
slopes, for what the power flow shows. In the quadratic program, the first n rows are the
set-points, row n is the cost, and the watched limits follow.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from ltof_gym.problems.acopf import newton
from ltof_gym.problems.acopf.block_lu import compiled, kernel
from ltof_gym.problems.acopf.newton import Circuit, Work

from . import dual_qp
from .dual_qp import DualQP

MAX_CORRECTIONS = 6
MAX_HALVINGS = 5
UNCHANGED, MOVED, INFEASIBLE = range(3)

allocating = register_jitable(error_model="numpy", no_cfunc_wrapper=True)


class Model(NamedTuple):
    """What is fixed for all rows."""

    lower: np.ndarray
    upper: np.ndarray
    centre: np.ndarray  #: where to retreat to when the power flow diverges
    inverse: np.ndarray  #: of the curvature
    limited: np.ndarray
    sign: np.ndarray
    bound: np.ndarray
    reach: np.ndarray  #: a limit with less room than this is watched
    usual_side: np.ndarray  #: the likely working set: of the set-points, then of the limits
    slack: np.ndarray
    cost: np.ndarray  #: polynomials of the dispatched generators, then of the slack ones
    accepted: float  #: the violation that counts as none


class Scratch(NamedTuple):
    """One row's changing values."""

    excess: np.ndarray
    is_watched: np.ndarray
    watched: np.ndarray  #: the limit in each row of the quadratic program
    side: np.ndarray  #: as `Model.usual_side`
    slopes: np.ndarray
    moves: np.ndarray  #: slopes times the inverse curvature
    marginal: np.ndarray
    base: np.ndarray
    best: np.ndarray


def make_scratch(m: Model) -> tuple[Scratch, DualQP]:
    """Fresh arrays, so that threads share nothing."""
    n, limits = len(m.lower), len(m.bound)
    capacity = n + 1 + min(limits, 2 * n + 32)
    qp, moves = dual_qp.make_qp(capacity), np.zeros((capacity, n))
    qp.gram[:n, :n] = moves[:n] = m.inverse
    scratch = Scratch(
        np.zeros(limits),
        np.zeros(limits, bool),
        np.zeros(capacity, np.int64),
        np.zeros(n + limits),
        np.zeros((capacity, n)),
        moves,
        np.zeros(len(m.cost)),
        np.zeros(n),
        np.zeros(n),
    )
    return scratch, qp


@kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@kernel
def _measure(w: Work, m: Model, s: Scratch, x: np.ndarray) -> tuple[float, float]:
    """The cost and the worst violation; each limit's excess and each marginal cost go in `s`."""
    worst = cost = 0.0
    for k in range(len(m.bound)):
        s.excess[k] = m.sign[k] * w.quantities[m.limited[k]] - m.bound[k]
        worst = max(worst, s.excess[k])
    dispatched = len(m.cost) - len(m.slack)
    for j in range(len(m.cost)):
        power = x[j] if j < dispatched else w.quantities[m.slack[j - dispatched]]
        value = slope = 0.0
        for term in range(m.cost.shape[1]):
            value, slope = value * power + m.cost[j, term], slope * power + value
        cost += value
        s.marginal[j] = slope
    return cost, worst


@kernel
def _advance(
    c: Circuit, w: Work, x: np.ndarray, loads: np.ndarray, safe: np.ndarray, factored: bool
) -> bool:
    """Run the power flow at `x`, which moves towards `safe` until that converges."""
    for _ in range(MAX_HALVINGS):
        if newton.run(c, w, x, loads, factored):
            return True
        newton.restart(c, w)
        factored = False
        for j in range(len(x)):
            x[j] = (x[j] + safe[j]) / 2
    return False


@kernel
def _choose(m: Model, s: Scratch, rows: int) -> int:
    """Watch the limits that are violated or close, the worst first if there is too little room."""
    floor = 0.0
    while True:
        count, worst = rows, 0.0
        for k in range(len(m.bound)):
            close = floor == 0 and (s.excess[k] > -m.reach[k] or s.side[len(m.lower) + k] > 1)
            if not s.is_watched[k] and (close or s.excess[k] > floor):
                if count < len(s.watched):
                    s.watched[count] = k
                count, worst = count + 1, max(worst, s.excess[k])
        if count <= len(s.watched):
            break
        floor = max(2 * floor, 1e-3 * worst, m.accepted)
    for row in range(rows, count):
        s.is_watched[s.watched[row]] = True
    return count


@allocating
def _add_rows(c: Circuit, w: Work, m: Model, s: Scratch, q: DualQP, first: int, last: int) -> None:
    """Work out the slopes of those rows, and their products with all the others."""
    n, dispatched = len(m.lower), len(m.cost) - len(m.slack)
    seeds = np.zeros((2 * len(c.held), (last - first + 3) // 4 * 4))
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
    np.dot(s.slopes[first:last], m.inverse, s.moves[first:last])
    products = np.dot(s.moves[first:last], s.slopes[n:last].T)
    for row in range(first, last):
        for j in range(last):
            entry = s.moves[row, j] if j < n else products[row - first, j - n]
            q.gram[row, j] = q.gram[j, row] = entry
        q.side[row], q.lower[row], q.upper[row] = 0.0, -math.inf, math.inf


@kernel
def _begin(m: Model, s: Scratch, q: DualQP, rows: int) -> int:
    """Set the bounds of a new step, and activate the rows that are likely to bind."""
    n, size = len(m.lower), 0
    for j in range(n):
        q.lower[j], q.upper[j], q.side[j] = m.lower[j] - s.base[j], m.upper[j] - s.base[j], 0.0
        side = 1.0 if q.upper[j] <= 0 else -1.0 if q.lower[j] >= 0 else s.side[j]
        if side != 0:
            size = dual_qp.activate(q, size, j, side)
    for row in range(n + 1, rows):
        if s.side[n + s.watched[row]] != 0 and size < n:
            size = dual_qp.activate(q, size, row, 1.0)
    return size


@kernel
def _step(
    m: Model, s: Scratch, q: DualQP, x: np.ndarray, size: int, rows: int, greed: float
) -> int:
    """Move `x` to the quadratic program's solution, with each limit matched to its value at `x`."""
    n = len(x)
    for row in range(rows):
        q.free[row] = -greed * q.gram[n, row]
    for row in range(n + 1, rows):
        moved = 0.0
        for j in range(n):
            moved += s.slopes[row, j] * (x[j] - s.base[j])
        q.upper[row] = moved - s.excess[s.watched[row]]
    size = dual_qp.solve(q, size, rows)
    for j in range(n):
        x[j] = min(max(s.base[j] + q.value[j], m.lower[j]), m.upper[j])
    return size


@kernel
def _remember(s: Scratch, q: DualQP, rows: int) -> None:
    """Keep the working set for the next step. A 2 marks a limit to watch whatever its room."""
    n = len(s.base)
    for k in range(len(s.side)):
        s.side[k] = q.side[k] if k < n else 0.0
    for row in range(n + 1, rows):
        s.side[n + s.watched[row]] = 2 * q.side[row]


@allocating
def _repair(
    c: Circuit,
    m: Model,
    w: Work,
    s: Scratch,
    q: DualQP,
    settled: float,
    max_steps: int,
    greed: float,
    x: np.ndarray,
    loads: np.ndarray,
    stats: np.ndarray,
) -> int:
    n = len(x)
    newton.restart(c, w)
    _copy(x, s.base)
    for j in range(n):
        x[j] = min(max(x[j], m.lower[j]), m.upper[j])
    if not _advance(c, w, x, loads, m.centre, False):
        return INFEASIBLE
    cost, worst = _measure(w, m, s, x)
    # Points rank by their violation, and feasible ones by their cost.
    best, outcome = (max(worst, m.accepted), cost), UNCHANGED
    for j in range(n):
        if x[j] != s.base[j]:
            outcome = MOVED
    _copy(x, s.best)
    _copy(m.usual_side, s.side)
    if greed == 0 and worst <= m.accepted:
        return outcome
    for _ in range(max_steps):
        stats[0] += 1
        _copy(x, s.base)
        for k in range(len(s.is_watched)):
            s.is_watched[k] = False
        newton.linearize(c, w)
        rows = _choose(m, s, n + 1)
        _add_rows(c, w, m, s, q, n, rows)
        size = _begin(m, s, q, rows)
        stats[2] = rows - n
        before, previous = cost, math.inf
        for _ in range(MAX_CORRECTIONS):
            stats[1] += 1
            size = _step(m, s, q, x, size, rows, greed)
            if not _advance(c, w, x, loads, s.base, True):
                _copy(s.base, x)
                _advance(c, w, x, loads, s.base, False)
            cost, worst = _measure(w, m, s, x)
            if (max(worst, m.accepted), cost) < best:
                best, outcome = (max(worst, m.accepted), cost), MOVED
                _copy(x, s.best)
            if worst <= m.accepted or worst > 0.5 * previous:
                break
            previous, first, rows = worst, rows, _choose(m, s, rows)
            if rows > first:
                _add_rows(c, w, m, s, q, first, rows)
                previous = math.inf
        if worst <= m.accepted and (abs(cost - before) <= settled or greed == 0):
            break
        if worst > m.accepted or cost > best[1]:
            greed /= 2
        _remember(s, q, rows)
    _copy(s.best, x)
    return outcome if best[0] <= m.accepted else INFEASIBLE


@compiled
def repair_rows(
    c: Circuit,
    m: Model,
    w: Work,
    s: Scratch,
    q: DualQP,
    settled: float,
    max_steps: int,
    greed: float,
    x: np.ndarray,
    loads: np.ndarray,
    outcomes: np.ndarray,
    stats: np.ndarray,
) -> None:
    """Move each row of `x` to the cheapest feasible point met, or else the least violating one.

    A feasible step that changes the cost by less than `settled` is the last. `greed` is 1 to
    minimize the cost, and 0 to move as little as the curvature measures.
    """
    for row in range(len(x)):
        outcomes[row] = _repair(
            c, m, w, s, q, settled, max_steps, greed, x[row], loads[row], stats[row]
        )
