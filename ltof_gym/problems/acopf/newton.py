"""One row's power flow by Newton's method, and its derivatives, as compiled kernels.

The unknowns are the angles and the logarithms of the voltage magnitudes. In the Jacobian, a held
slot's row is that of the identity. `formulation` describes slots and quantities.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from ltof_gym import ops
from ltof_gym._core.compiled import lean_kernel
from ltof_gym.problems.acopf import block_lu

MAX_ITERATIONS = 25
#: Larger steps, in radians or relative voltage, are shortened.
MAX_STEP = 0.7
#: Below this mismatch, the previous iteration's factors are used again.
REUSE_BELOW = 0.3


class Circuit(NamedTuple):
    """A formulation as compiled code takes it. Branch k has the ends 2k and 2k + 1."""

    pattern: block_lu.Pattern
    node: np.ndarray  #: of each end
    block: np.ndarray  #: the Jacobian's block that ties each end to the far node
    admittance: np.ndarray
    shunt: np.ndarray
    first_end: np.ndarray  #: node k has the ends ``ends[first_end[k]:first_end[k + 1]]``
    ends: np.ndarray
    held: np.ndarray
    slot: np.ndarray
    n_powers: int
    load_slot: np.ndarray
    base_mva: float
    schedule: np.ndarray
    start: np.ndarray  #: the state from which every row begins
    tolerance: float  #: on the sum of the mismatches


class Work(NamedTuple):
    """One row's changing values."""

    quantities: np.ndarray
    schedule: np.ndarray
    phasor: np.ndarray
    power: np.ndarray  #: `end_power` of each end
    factors: np.ndarray
    step: np.ndarray


def make_work(circuit: Circuit) -> Work:
    """Fresh arrays, so that threads share nothing."""
    slots, ends = len(circuit.held), len(circuit.node)
    return Work(
        np.zeros(2 * slots + 3 * ends // 2),
        np.zeros(slots),
        np.zeros(slots),
        np.zeros((ends, 4)),
        np.zeros((slots // 2 + 2 * len(circuit.pattern.row), 4)),
        np.zeros(slots),
    )


@lean_kernel
def end_power(
    near: ops.Array,
    far: ops.Array,
    cos: ops.Array,
    sin: ops.Array,
    g_own: ops.Array,
    b_own: ops.Array,
    g_mutual: ops.Array,
    b_mutual: ops.Array,
) -> tuple[ops.Array, ops.Array, ops.Array, ops.Array]:
    """The active and reactive power into a branch end, and the part of each that is mutual.

    ``S = V_near conj(Y_own V_near + Y_mutual V_far)``, from the two voltage magnitudes and the
    cosine and sine of the near angle less the far one.
    """
    square, product = near * near, near * far
    p_mutual = product * (g_mutual * cos + b_mutual * sin)
    q_mutual = product * (g_mutual * sin - b_mutual * cos)
    return p_mutual + g_own * square, q_mutual - b_own * square, p_mutual, q_mutual


@lean_kernel
def switch(admittance: np.ndarray, closed: np.ndarray, out: np.ndarray) -> None:
    """Copy the admittances, of shape (ends, 4), leaving zero for each branch that is open."""
    for e in range(len(out)):
        for k in range(4):
            out[e, k] = admittance[e, k] * closed[e >> 1]


@lean_kernel
def restart(c: Circuit, w: Work) -> None:
    """Forget the last row's state."""
    for slot in range(len(c.start)):
        w.quantities[slot] = c.start[slot]


@lean_kernel
def run(c: Circuit, w: Work, x: np.ndarray, loads: np.ndarray, factored: bool) -> bool:
    """Solve from the state in `w`, fill in every quantity, and say whether that converged.

    With `factored`, `w` holds the factors of a nearby state's Jacobian.
    """
    z, slots, per_unit = w.quantities, len(c.held), 1 / c.base_mva
    for slot in range(slots):
        w.schedule[slot] = c.schedule[slot]
    for k in range(len(loads)):
        w.schedule[c.load_slot[k]] -= loads[k] * per_unit
    for j in range(len(x)):
        if j < c.n_powers:
            w.schedule[c.slot[j]] += x[j]
        else:
            z[c.slot[j]] = x[j]
    previous = math.inf
    for _ in range(MAX_ITERATIONS):
        evaluate(c.node, c.admittance, c.shunt, w)
        mismatch = total = 0.0
        for slot in range(slots):
            w.step[slot] = 0.0 if c.held[slot] else z[slots + slot]
            mismatch += abs(w.step[slot])
            total += abs(z[slots + slot])
        if not total < 1e100:
            break
        if mismatch <= c.tolerance:
            measure_branches(c.node, w.power, z, 2 * slots)
            return True
        if not factored or mismatch > min(REUSE_BELOW, 0.03 * previous):
            linearize(c, w)
        factored, previous = True, mismatch
        block_lu.solve(c.pattern, w.factors, w.step)
        longest = MAX_STEP
        for slot in range(slots):
            longest = max(longest, abs(w.step[slot]))
        share = MAX_STEP / longest
        for slot in range(0, slots, 2):
            z[slot] -= share * w.step[slot]
            z[slot + 1] *= 1 - share * w.step[slot + 1]
    return False


@lean_kernel
def evaluate(node: np.ndarray, y: np.ndarray, shunt: np.ndarray, w: Work) -> None:
    """The power into each branch end, and ``surplus = V conj(Y V) - schedule``, at the state."""
    z, slots = w.quantities, len(shunt)
    for k in range(0, slots, 2):
        w.phasor[k], w.phasor[k + 1] = math.cos(z[k]), math.sin(z[k])
        z[slots + k] = shunt[k] * (z[k + 1] * z[k + 1]) - w.schedule[k]
        z[slots + k + 1] = -shunt[k + 1] * (z[k + 1] * z[k + 1]) - w.schedule[k + 1]
    for e in range(len(node)):
        i, j = 2 * node[e], 2 * node[e ^ 1]
        cos = w.phasor[i] * w.phasor[j] + w.phasor[i + 1] * w.phasor[j + 1]
        sin = w.phasor[i + 1] * w.phasor[j] - w.phasor[i] * w.phasor[j + 1]
        p, q, pm, qm = end_power(z[i + 1], z[j + 1], cos, sin, y[e, 0], y[e, 1], y[e, 2], y[e, 3])
        w.power[e, 0], w.power[e, 1], w.power[e, 2], w.power[e, 3] = p, q, pm, qm
        z[slots + i] += p
        z[slots + i + 1] += q


@lean_kernel
def measure_branches(node: np.ndarray, power: np.ndarray, z: np.ndarray, first: int) -> None:
    """Write the flows and the spreads into the quantities `z`, from entry `first` on."""
    ends = len(node)
    for e in range(ends):
        z[first + e] = math.sqrt(power[e, 0] * power[e, 0] + power[e, 1] * power[e, 1])
    for k in range(ends // 2):
        z[first + ends + k] = z[2 * node[2 * k]] - z[2 * node[2 * k + 1]]


@lean_kernel
def end_slopes(power: np.ndarray, e: int, of_p: float, of_q: float) -> tuple[float, float, float]:
    """The slopes of ``of_p P + of_q Q`` at an end: by the far angle, near and far voltage."""
    p, q, p_mutual, q_mutual = power[e, 0], power[e, 1], power[e, 2], power[e, 3]
    far = of_p * p_mutual + of_q * q_mutual
    return of_p * q_mutual - of_q * p_mutual, 2 * (of_p * p + of_q * q) - far, far


@lean_kernel
def linearize(c: Circuit, w: Work) -> None:
    """Factor the Jacobian at the last state evaluated."""
    m, z = w.factors, w.quantities
    for block in range(len(m)):
        m[block, 0] = m[block, 1] = m[block, 2] = m[block, 3] = 0.0
    for e in range(len(c.node)):
        i, block = c.node[e], c.block[e]
        for kind in range(2):
            if not c.held[2 * i + kind]:
                angle, near, far = end_slopes(w.power, e, 1.0 - kind, 1.0 * kind)
                m[i, 2 * kind] -= angle
                m[i, 2 * kind + 1] += near
                m[block, 2 * kind] += angle
                m[block, 2 * kind + 1] += far
    for i in range(len(c.held) // 2):
        for kind in range(2):
            if c.held[2 * i + kind]:
                m[i, 3 * kind] = 1.0
            else:
                m[i, 2 * kind + 1] += (2 - 4 * kind) * c.shunt[2 * i + kind] * z[2 * i + 1] ** 2
    block_lu.factor(c.pattern, m)


@lean_kernel
def seed(c: Circuit, w: Work, quantity: int, weight: float, out: np.ndarray, column: int) -> None:
    """Add `weight` times a quantity's slopes to a column of `out`, of shape (2 slots, any).

    The first half of the rows is by the state, the second by the schedule with the state fixed.
    """
    z, slots, ends = w.quantities, len(c.held), len(c.node)
    if quantity < slots:
        out[quantity, column] += weight * z[quantity] if quantity % 2 else weight
    elif quantity < 2 * slots:
        i, kind = divmod(quantity - slots, 2)
        out[quantity, column] -= weight
        shunt = (2 - 4 * kind) * c.shunt[2 * i + kind] * z[2 * i + 1] ** 2
        out[2 * i + 1, column] += weight * shunt
        for k in range(c.first_end[i], c.first_end[i + 1]):
            _seed_end(c, w, numba.int64(c.ends[k]), weight * (1 - kind), weight * kind, out, column)
    elif quantity < 2 * slots + ends:
        e, scale = quantity - 2 * slots, weight / max(z[quantity], 1e-12)
        _seed_end(c, w, e, scale * w.power[e, 0], scale * w.power[e, 1], out, column)
    else:
        e = 2 * (quantity - 2 * slots - ends)
        out[2 * c.node[e], column] += weight
        out[2 * c.node[e + 1], column] -= weight


@lean_kernel
def _seed_end(
    c: Circuit, w: Work, e: int, of_p: float, of_q: float, out: np.ndarray, column: int
) -> None:
    angle, near, far = end_slopes(w.power, e, of_p, of_q)
    i, j = 2 * c.node[e], 2 * c.node[e ^ 1]
    out[i, column] -= angle
    out[j, column] += angle
    out[i + 1, column] += near
    out[j + 1, column] += far


@lean_kernel
def pull_back(c: Circuit, w: Work, seeds: np.ndarray, out: np.ndarray) -> None:
    """Turn each column of `seeds` into a row of slopes by the set-points, after `linearize`.

    The second half of `seeds` becomes the slopes by the schedule.
    """
    slots = len(c.held)
    block_lu.solve_transposed(c.pattern, w.factors, seeds)
    for slot in range(slots):
        if not c.held[slot]:
            for column in range(seeds.shape[1]):
                seeds[slots + slot, column] += seeds[slot, column]
    for j in range(len(c.slot)):
        slot = numba.int64(c.slot[j])
        row, scale = slots + slot, 1.0
        if j >= c.n_powers:
            row, scale = slot, c.held[slot] / w.quantities[slot]
        for column in range(len(out)):
            out[column, j] = scale * seeds[row, column]
