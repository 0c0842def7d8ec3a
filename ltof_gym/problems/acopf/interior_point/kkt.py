"""The Newton system of the whole optimal power flow, as compiled kernels.

With ``J`` the Jacobian of the surpluses by the state, and ``A`` the matrix that adds the
injections to their slots, a step ``(dx, dp, dprice)`` solves::

    [H + G' W G   0    J'] [dx    ]     [J' price + G' force]
    [0            W   -A'] [dp    ] = - [-A' price + force  ]
    [J           -A   -W ] [dprice]     [force              ]

``H`` is the Hessian of the Lagrangian and ``G`` the Jacobian of the limited quantities. The caller
gives each quantity a weight ``W`` and a ``force``; those of the surpluses make the last row. The
injections are eliminated, which leaves one 4 x 4 block a node: angle, relative voltage and two
prices. Quantities are numbered as in `formulation`, with the injections in place of the outputs.
"""

from typing import NamedTuple

import numpy as np

from ltof_gym._core.compiled import lean_kernel
from ltof_gym.problems.acopf.block_lu import Pattern
from ltof_gym.problems.acopf.interior_point import block_ldl
from ltof_gym.problems.acopf.newton import Work, end_slopes


class Structure(NamedTuple):
    """Where each term goes. Branch k has the ends 2k and 2k + 1."""

    pattern: Pattern
    node: np.ndarray  #: of each end
    shunt: np.ndarray
    branches: np.ndarray  #: (branches, 4): its end at the lower node, both nodes, its block
    injections: np.ndarray  #: (injections, 4): two slots, and the block and entry that tie them
    gain: np.ndarray  #: what an injection adds to its second slot


class System(NamedTuple):
    """One row's changing values. The first four have an entry a quantity."""

    multiplier: np.ndarray  #: of a surplus, its price
    weight: np.ndarray
    force: np.ndarray
    change: np.ndarray  #: the solution; of a surplus, the change in its price
    slopes: np.ndarray  #: (watched, 3): by the angle difference and the two voltages
    gradient: np.ndarray  #: (nodes, 2): ``J' price``
    blocks: np.ndarray
    step: np.ndarray  #: (nodes, 4)


def make_system(s: Structure) -> System:
    """Fresh arrays, so that threads share nothing."""
    nodes, limited = len(s.shunt) // 2, 3 * len(s.branches)
    multiplier, weight, force, change = np.zeros((4, 4 * nodes + limited + len(s.gain)))
    # Vector instructions are fastest on blocks that start a cache line.
    memory = np.zeros(16 * (nodes + len(s.pattern.row) + 2) + 8)
    blocks = memory[-memory.ctypes.data % 64 // 8 :][: len(memory) - 8].reshape(-1, 16)
    by_node = np.zeros((nodes, 2)), blocks, np.zeros((nodes, 4))
    return System(multiplier, weight, force, change, np.zeros((limited, 3)), *by_node)


@lean_kernel
def _add_hessian(m: np.ndarray, branch: np.ndarray, h: tuple[float, ...]) -> None:
    """Add the upper triangle `h` of a Hessian by a branch's angle difference and voltages."""
    i, j, across = m[branch[1]], m[branch[2]], m[branch[3]]
    i[0], i[1], i[5] = i[0] + h[0], i[1] + h[1], i[5] + h[3]
    j[0], j[1], j[5] = j[0] + h[0], j[1] - h[2], j[5] + h[5]
    across[0], across[1] = across[0] - h[0], across[1] + h[2]
    across[4], across[5] = across[4] - h[1], across[5] + h[4]


@lean_kernel
def _add_branches(branches: np.ndarray, power: np.ndarray, price: np.ndarray, k: System) -> None:
    """Add each branch's part of ``H``, ``J`` and ``J' price``."""
    m, gradient = k.blocks, k.gradient
    for b in range(len(branches)):
        e, i, j, across = branches[b, 0], branches[b, 1], branches[b, 2], branches[b, 3]
        angle = by_i = by_j = mutual = 0.0
        for kind in range(2):
            angle_i, near_i, far_i = end_slopes(power, e, 1.0 - kind, 1.0 * kind)
            angle_j, near_j, far_j = end_slopes(power, e ^ 1, 1.0 - kind, 1.0 * kind)
            m[i, 2 + kind] -= angle_i
            m[i, 6 + kind] += near_i
            m[j, 2 + kind] -= angle_j
            m[j, 6 + kind] += near_j
            m[across, 8 + 4 * kind] += angle_i
            m[across, 9 + 4 * kind] += far_i
            m[across, 2 + kind] += angle_j
            m[across, 6 + kind] += far_j
            at_i, at_j = price[2 * i + kind], price[2 * j + kind]
            angle += at_j * angle_j - at_i * angle_i
            by_i += at_i * near_i + at_j * far_j
            by_j += at_i * far_i + at_j * near_j
            mutual += at_i * far_i + at_j * far_j
        gradient[i, 0], gradient[i, 1] = gradient[i, 0] + angle, gradient[i, 1] + by_i
        gradient[j, 0], gradient[j, 1] = gradient[j, 0] - angle, gradient[j, 1] + by_j
        _add_hessian(m, branches[b], (-mutual, angle, angle, by_i - mutual, mutual, by_j - mutual))


@lean_kernel
def _branch_of(quantity: int, slots: int, n_branches: int) -> int:
    index = quantity - 2 * slots
    return index >> 1 if index < 2 * n_branches else index - 2 * n_branches


@lean_kernel
def _add_limits(branches: np.ndarray, w: Work, k: System, watched: np.ndarray) -> None:
    """Add ``G' W G`` and the flows' part of ``H``, and keep the rows of ``G`` in `slopes`."""
    slots = len(w.schedule)
    for row in range(len(watched)):
        quantity = watched[row]
        e, branch = quantity - 2 * slots, branches[_branch_of(quantity, slots, len(branches))]
        d, i, j = 1.0 - 2.0 * (branch[0] & 1), 0.0, 0.0
        if e < 2 * len(branches):
            z, size = k.multiplier[quantity], max(w.quantities[quantity], 1e-9)
            cos, sin = w.power[e, 0] / size, w.power[e, 1] / size
            d, i, j = end_slopes(w.power, e, cos, sin)
            # The flow also curves across its own direction in the plane of P and Q.
            td, ti, tj = end_slopes(w.power, e, -sin, cos)
            mutual, turn = j, z / size
            if e == branch[0]:
                d, td = -d, -td
            else:
                i, j, ti, tj = j, i, tj, ti
            hd = turn * td * td - z * mutual, turn * td * ti + z * d, turn * td * tj + z * d
            hi = turn * ti * ti + z * (i - mutual), turn * ti * tj + z * mutual
            _add_hessian(k.blocks, branch, (*hd, *hi, turn * tj * tj + z * (j - mutual)))
        k.slopes[row, 0], k.slopes[row, 1], k.slopes[row, 2] = d, i, j
        wd, wi, wj = k.weight[quantity] * d, k.weight[quantity] * i, k.weight[quantity] * j
        _add_hessian(k.blocks, branch, (wd * d, wd * i, wd * j, wi * i, wi * j, wj * j))


@lean_kernel
def factor(s: Structure, w: Work, k: System, watched: np.ndarray, shift: float) -> bool:
    """Assemble and factor, with `shift` added to the diagonal of ``H``, after `newton.evaluate`.

    `watched` lists the flows and spreads that have a weight. Returns whether the inertia is right,
    so that the step leads to a minimum.
    """
    m, slots, first = k.blocks, len(s.shunt), len(k.weight) - len(s.gain)
    price = k.multiplier[slots : 2 * slots]
    for block in range(len(m)):
        for entry in range(16):
            m[block, entry] = 0.0
    for i in range(slots // 2):
        square = w.quantities[2 * i + 1] * w.quantities[2 * i + 1]
        m[i, 6], m[i, 7] = 2 * s.shunt[2 * i] * square, -2 * s.shunt[2 * i + 1] * square
        k.gradient[i, 0], k.gradient[i, 1] = (
            0.0,
            price[2 * i] * m[i, 6] + price[2 * i + 1] * m[i, 7],
        )
        m[i, 0] = k.weight[2 * i] + shift
        m[i, 5] = k.weight[2 * i + 1] * square + k.gradient[i, 1] + shift
        m[i, 10], m[i, 15] = -k.weight[slots + 2 * i], -k.weight[slots + 2 * i + 1]
    _add_branches(s.branches, w.power, price, k)
    _add_limits(s.branches, w, k, watched)
    for j in range(len(s.gain)):
        place, compliance = s.injections[j], 1 / k.weight[first + j]
        m[place[0] >> 1, 10 + 5 * (place[0] & 1)] -= compliance
        m[place[1] >> 1, 10 + 5 * (place[1] & 1)] -= compliance * s.gain[j] * s.gain[j]
        m[place[2], place[3]] -= compliance * s.gain[j]
    return block_ldl.factor(s.pattern, m) <= slots


@lean_kernel
def solve(s: Structure, z: np.ndarray, k: System, watched: np.ndarray) -> None:
    """Turn `force` into `change`, at the quantities `z` where the system was factored."""
    b, slots, first = k.step, len(s.shunt), len(k.weight) - len(s.gain)
    for i in range(slots // 2):
        b[i, 0], b[i, 1] = -k.gradient[i, 0], -k.gradient[i, 1] - k.force[2 * i + 1] * z[2 * i + 1]
        b[i, 2], b[i, 3] = -k.force[slots + 2 * i], -k.force[slots + 2 * i + 1]
    for row in range(len(watched)):
        branch = s.branches[_branch_of(watched[row], slots, len(s.branches))]
        i, j, force = branch[1], branch[2], k.force[watched[row]]
        b[i, 0], b[i, 1] = b[i, 0] - force * k.slopes[row, 0], b[i, 1] - force * k.slopes[row, 1]
        b[j, 0], b[j, 1] = b[j, 0] + force * k.slopes[row, 0], b[j, 1] - force * k.slopes[row, 2]
    for j in range(len(s.gain)):
        near, far = s.injections[j, 0], s.injections[j, 1]
        price = k.multiplier[slots + near] + s.gain[j] * k.multiplier[slots + far]
        k.change[first + j] = change = (price - k.force[first + j]) / k.weight[first + j]
        b[near >> 1, 2 + (near & 1)] += change
        b[far >> 1, 2 + (far & 1)] += s.gain[j] * change
    block_ldl.solve(s.pattern, k.blocks, b)
    for i in range(slots // 2):
        k.change[2 * i], k.change[2 * i + 1] = b[i, 0], b[i, 1] * z[2 * i + 1]
        k.change[slots + 2 * i], k.change[slots + 2 * i + 1] = b[i, 2], b[i, 3]
    for row in range(len(watched)):
        branch = s.branches[_branch_of(watched[row], slots, len(s.branches))]
        i, j, slopes = b[branch[1]], b[branch[2]], k.slopes[row]
        k.change[watched[row]] = slopes[0] * (i[0] - j[0]) + slopes[1] * i[1] + slopes[2] * j[1]
    for j in range(len(s.gain)):
        near, far = s.injections[j, 0], s.injections[j, 1]
        price = k.change[slots + near] + s.gain[j] * k.change[slots + far]
        k.change[first + j] += price / k.weight[first + j]
