"""Mehrotra's predictor-corrector interior-point method for the whole optimal power flow.

It minimizes the cost over the state and the injections, with every surplus zero and every quantity
in its range. An iteration factors `kkt`'s sparse system once and solves it twice, so its time grows
about as the grid does. Nothing in it is fitted to one topology.
"""

import math
from typing import NamedTuple

import numpy as np

from ltof_gym._core.compiled import lean_compiled, lean_kernel
from ltof_gym.problems.acopf import barrier, kkt, newton
from ltof_gym.problems.acopf.barrier import Limits
from ltof_gym.problems.acopf.kkt import Structure, System
from ltof_gym.problems.acopf.newton import Work

#: The weights of a quantity that is fixed, and of one that is free.
RIGID, LOOSE = 1e30, 1e-10
#: A step changes a voltage by at most this share, and keeps this share of each slack.
MAX_STEP, KEPT = 0.3, 0.005
#: A branch's limits join within this share of its range.
NEAR = 0.15
#: The Hessian's shift: always this many barrier parameters, and more if the inertia is wrong.
DAMPING, FIRST_SHIFT, MAX_SHIFTS = 30.0, 0.1, 12
#: Prices beyond this many typical ones mean that there is no solution nearby.
RUNAWAY = 1e6


class Terms(NamedTuple):
    """What is the same in all rows. Costs are counted in typical marginal costs."""

    admittance: np.ndarray
    priced: np.ndarray  #: the quantities that have a cost
    cost: np.ndarray  #: (priced, terms), highest power first
    softness: np.ndarray  #: (quantities, 2): how far a bound yields to a unit of its multiplier
    scale: np.ndarray  #: (quantities,): the width of a range that is open


class Instances(NamedTuple):
    """The data of each row. An array that has a single row serves all."""

    schedule: np.ndarray  #: (rows, slots)
    ranges: np.ndarray  #: (rows, quantities, 2). An angle with an empty range keeps its start
    closed: np.ndarray  #: (rows, branches)
    linear: np.ndarray  #: (rows, priced): added to the linear cost terms


class Iterates(NamedTuple):
    """A primal and dual point for each row."""

    values: np.ndarray  #: (rows, quantities)
    prices: np.ndarray  #: (rows, slots)
    duals: np.ndarray  #: (rows, quantities, 2): the multipliers of the lower and upper bounds


class Settings(NamedTuple):
    """When to stop, and how far inside the limits to start."""

    tolerance: float  #: on the duality gap, as a share of the cost
    least_gap: float  #: a gap that is always enough
    feasibility: float  #: on the sum of the mismatches, and on each limit
    max_iterations: int
    start_gap: float  #: larger for a start that is farther off
    elasticity: float  #: if positive, the cost is replaced by ``|surplus|^2 / (2 elasticity)``


class Memory(NamedTuple):
    """One row's changing values, beside those of the power flow and of the Newton system."""

    limits: Limits
    admittance: np.ndarray
    rigidity: np.ndarray  #: each quantity's weight before its limits and cost
    slope: np.ndarray  #: of each quantity's cost; of a surplus, its residual
    is_watched: np.ndarray
    watched: np.ndarray  #: lists the flows and spreads that are


def make_memory(t: Terms) -> Memory:
    """Fresh arrays, so that threads share nothing."""
    size = len(t.scale)
    by_quantity = np.zeros(size), np.zeros(size), np.zeros(size, bool), np.zeros(size, np.int64)
    return Memory(barrier.make_limits(size), np.empty_like(t.admittance), *by_quantity)


@lean_kernel
def _add_costs(
    t: Terms, linear: np.ndarray, z: np.ndarray, slope: np.ndarray, weight: np.ndarray
) -> float:
    """Write each cost's slope, add its curvature to the weight, and return the cost's size."""
    size = 0.0
    for j in range(len(t.priced)):
        q, value, first, second = t.priced[j], 0.0, 0.0, 0.0
        for term in range(t.cost.shape[1]):
            second, first = second * z[q] + 2 * first, first * z[q] + value
            value = value * z[q] + t.cost[j, term]
        slope[q] = first + linear[j]
        weight[q] += max(second, 0.0)
        size += abs(value + linear[j] * z[q])
    return size


@lean_kernel
def _watch(
    t: Terms,
    ranges: np.ndarray,
    duals: np.ndarray,
    z: np.ndarray,
    m: Memory,
    counts: tuple[int, int],
    branches: tuple[int, int],
    mu: float,
) -> tuple[int, int]:
    """Add the limits that now matter, and return the `counts` of limits and of watched branches.

    At the start those are all bounds on variables, and the branch limits that `duals` make likely.
    `branches` are the first and the last of the flows and spreads.
    """
    (count, n_watched), (first, last), is_start = counts, branches, counts[0] == 0
    for q in range(0 if is_start else first, len(z) if is_start else last):
        distance = min(z[q] - ranges[q, 0], ranges[q, 1] - z[q])
        if m.is_watched[q] or distance == math.inf:
            continue
        if first <= q < last:
            is_likely = is_start and (duals[q, 0] + duals[q, 1]) * distance > mu / 10
            if distance > NEAR * t.scale[q] and not is_likely:
                continue
            m.watched[n_watched], n_watched = q, n_watched + 1
        width, m.is_watched[q] = min(t.scale[q], ranges[q, 1] - ranges[q, 0]), True
        count = barrier.add(m.limits, count, q, z[q], ranges[q], duals[q], t.softness[q], width, mu)
    return count, n_watched


@lean_compiled
def minimize_rows(
    s: Structure,
    t: Terms,
    settings: Settings,
    instances: Instances,
    points: Iterates,
    iterations: np.ndarray,
    converged: np.ndarray,
    w: Work,
    k: System,
    m: Memory,
) -> None:
    """Move each row of `points` to a local optimum, and say how that went."""
    z, slots, size = w.quantities, len(s.shunt), len(w.quantities)
    first, price, elasticity = size - len(s.gain), k.multiplier[slots:], settings.elasticity
    for row in range(len(iterations)):
        ranges, duals = instances.ranges[row % len(instances.ranges)], points.duals[row]
        linear = instances.linear[row % len(instances.linear)]
        newton.switch(t.admittance, instances.closed[row % len(instances.closed)], m.admittance)
        for q in range(size):
            is_fixed = ranges[q, 1] - ranges[q, 0] < LOOSE
            z[q], m.slope[q] = points.values[row, q], 0.0
            m.rigidity[q], m.is_watched[q] = RIGID if is_fixed else LOOSE, is_fixed
            if q >= first or (q < slots and q & 1):
                z[q] = min(max(z[q], ranges[q, 0]), ranges[q, 1])
            elif slots <= q < 2 * slots:
                # Its price is fixed where a surplus is free.
                m.rigidity[q] = max(elasticity, LOOSE) if is_fixed else RIGID
                price[q - slots] = points.prices[row, q - slots]
            elif q >= slots:
                m.rigidity[q], m.is_watched[q] = 0.0, False
        count = n_watched = iterations[row] = 0
        mu, unreduced, shift = settings.start_gap / slots, 1.0, 0.0
        while True:
            # Evaluate.
            for slot in range(slots):
                w.schedule[slot] = instances.schedule[row, slot]
            for j in range(len(s.gain)):
                w.schedule[s.injections[j, 0]] += z[first + j]
                w.schedule[s.injections[j, 1]] += z[first + j] * s.gain[j]
            newton.evaluate(s.node, m.admittance, s.shunt, w)
            newton.measure_branches(s.node, w.power, z, 2 * slots)
            counts, branches = (count, n_watched), (2 * slots, first)
            count, n_watched = _watch(t, ranges, duals, z, m, counts, branches, mu)
            for q in range(size):
                k.weight[q] = m.rigidity[q]
            for q in range(2 * slots, size):
                k.multiplier[q] = 0.0
            gap, worst = barrier.condense(m.limits, count, z, k.weight, k.multiplier)

            # Stop? `unreduced` is the share of the first dual residual that the steps have left.
            mismatch = squares = 0.0
            for slot in range(slots):
                q, squares = slots + slot, squares + price[slot] * price[slot]
                m.slope[q] = z[q] - elasticity * price[slot] if m.rigidity[q] < RIGID else 0.0
                mismatch += abs(m.slope[q])
            cost = elasticity * squares / 2
            if not elasticity:
                cost = _add_costs(t, linear, z, m.slope, k.weight)
            enough = max(settings.tolerance * cost, settings.least_gap)
            allowed = settings.feasibility + settings.tolerance * elasticity * math.sqrt(squares)
            converged[row] = max(mismatch, worst) <= allowed and gap <= enough and unreduced < 0.01
            is_lost = not (squares < RUNAWAY * RUNAWAY and mismatch < RIGID)
            if converged[row] or is_lost or iterations[row] == settings.max_iterations:
                break
            iterations[row] += 1

            # Factor, predict, correct, and step.
            shift *= 0.3
            for _ in range(MAX_SHIFTS):
                if kkt.factor(s, w, k, m.watched[:n_watched], shift + DAMPING * gap / slots):
                    break
                shift = max(8 * shift, FIRST_SHIFT)
            primal = dual = 1.0
            for is_corrector in range(2):
                if is_corrector:
                    mu = barrier.aim(m.limits, count, gap, enough / 2, primal, dual)
                for q in range(size):
                    k.force[q] = m.slope[q]
                barrier.add_forces(m.limits, count, k.force)
                kkt.solve(s, z, k, m.watched[:n_watched])
                primal, dual = barrier.recover(m.limits, count, k.change, KEPT * is_corrector)
            for node in range(slots // 2):
                if primal * abs(k.step[node, 1]) > MAX_STEP:
                    primal = MAX_STEP / abs(k.step[node, 1])
            barrier.advance(m.limits, count, primal, dual)
            for slot in range(slots):
                z[slot] += primal * k.change[slot]
                price[slot] += dual * k.change[slots + slot]
            for q in range(first, size):
                z[q] += primal * k.change[q]
            unreduced *= 1 - min(primal, dual)

        for q in range(size):
            points.values[row, q], duals[q, 0], duals[q, 1] = z[q], 0.0, 0.0
        for slot in range(slots):
            points.prices[row, slot] = price[slot]
        barrier.write_duals(m.limits, count, duals)
