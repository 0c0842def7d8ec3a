"""Mehrotra's predictor-corrector interior-point method for the whole optimal power flow.

It minimizes the cost over the state and the injections, with every surplus zero and every quantity
in its range. An iteration factors `kkt`'s sparse system once and solves it twice, so its time grows
about as the grid does. Nothing in it is fitted to one topology.
"""

import math
from typing import NamedTuple

import numpy as np

from ltof_gym._core.compiled import lean_compiled, lean_kernel
from ltof_gym.problems.acopf import newton
from ltof_gym.problems.acopf.interior_point import barrier, kkt
from ltof_gym.problems.acopf.interior_point.barrier import LimitTable
from ltof_gym.problems.acopf.interior_point.data import EMPTY, Instances, Iterates, Settings, Terms
from ltof_gym.problems.acopf.interior_point.kkt import Structure, System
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


class Memory(NamedTuple):
    """One row's changing values, beside those of the power flow and of the Newton system."""

    limits: LimitTable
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


@lean_kernel
def _start(
    ranges: np.ndarray, start: np.ndarray, slots: int, first: int, z: np.ndarray, m: Memory
) -> None:
    """Move the voltages and the injections, from `first` on, into their ranges; mark the fixed."""
    for q in range(len(z)):
        is_fixed = ranges[q, 1] - ranges[q, 0] < EMPTY and not 2 * slots <= q < first
        z[q], m.slope[q], m.is_watched[q] = start[q], 0.0, is_fixed
        # Where a surplus is free, it is its price that stays.
        m.rigidity[q] = RIGID if is_fixed != (slots <= q < 2 * slots) else LOOSE
        if q >= first or (q < slots and q & 1):
            z[q] = min(max(z[q], ranges[q, 0]), ranges[q, 1])


@lean_kernel
def _evaluate(s: Structure, schedule: np.ndarray, admittance: np.ndarray, w: Work) -> None:
    """Fill in the surpluses, flows and spreads, from the state and the injections."""
    z, first = w.quantities, len(w.quantities) - len(s.gain)
    for slot in range(len(schedule)):
        w.schedule[slot] = schedule[slot]
    for j in range(len(s.gain)):
        w.schedule[s.injections[j, 0]] += z[first + j]
        w.schedule[s.injections[j, 1]] += z[first + j] * s.gain[j]
    newton.evaluate(s.node, admittance, s.shunt, w)
    newton.measure_branches(s.node, w.power, z, 2 * len(schedule))


@lean_kernel
def _balance(
    z: np.ndarray, slots: int, elasticity: float, k: System, m: Memory
) -> tuple[float, float]:
    """Reset the weights; return the sum of ``|surplus - elasticity price|``, and ``|price|^2``."""
    for q in range(len(z)):
        k.weight[q] = m.rigidity[q]
    for q in range(2 * slots, len(z)):
        k.multiplier[q] = 0.0
    mismatch = squares = 0.0
    for q in range(slots, 2 * slots):
        k.weight[q] += elasticity
        m.slope[q] = z[q] - elasticity * k.multiplier[q] if m.rigidity[q] < RIGID else 0.0
        mismatch += abs(m.slope[q])
        squares += k.multiplier[q] * k.multiplier[q]
    return mismatch, squares


@lean_kernel
def _advance(z: np.ndarray, first: int, k: System, primal: float, dual: float) -> float:
    """Step the variables and the prices, and return the primal length that was taken."""
    slots = 2 * len(k.step)
    for node in range(len(k.step)):
        if primal * abs(k.step[node, 1]) > MAX_STEP:
            primal = MAX_STEP / abs(k.step[node, 1])
    for slot in range(slots):
        z[slot] += primal * k.change[slot]
        k.multiplier[slots + slot] += dual * k.change[slots + slot]
    for q in range(first, len(z)):
        z[q] += primal * k.change[q]
    return primal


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
    z, slots, elasticity = w.quantities, len(s.shunt), settings.elasticity
    first = len(z) - len(s.gain)
    for row in range(len(iterations)):
        ranges, duals = instances.ranges[row % len(instances.ranges)], points.duals[row]
        linear = instances.linear[row % len(instances.linear)]
        newton.switch(t.admittance, instances.closed[row % len(instances.closed)], m.admittance)
        _start(ranges, points.values[row], slots, first, z, m)
        for slot in range(slots):
            k.multiplier[slots + slot] = points.prices[row, slot]
        count = n_watched = iterations[row] = 0
        # `unreduced` is the share of the first dual residual that the steps have left.
        mu, unreduced, shift = settings.start_gap / slots, 1.0, 0.0
        while True:
            _evaluate(s, instances.schedule[row], m.admittance, w)
            counts, branches = (count, n_watched), (2 * slots, first)
            count, n_watched = _watch(t, ranges, duals, z, m, counts, branches, mu)
            mismatch, squares = _balance(z, slots, elasticity, k, m)
            gap, worst = barrier.condense(m.limits, count, z, k.weight, k.multiplier)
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

            shift *= 0.3
            for _ in range(MAX_SHIFTS):
                if kkt.factor(s, w, k, m.watched[:n_watched], shift + DAMPING * gap / slots):
                    break
                shift = max(8 * shift, FIRST_SHIFT)
            primal = dual = 1.0
            for is_corrector in range(2):
                if is_corrector:
                    mu = barrier.aim(m.limits, count, gap, enough / 2, primal, dual)
                barrier.set_forces(m.limits, count, m.slope, k.force)
                kkt.solve(s, z, k, m.watched[:n_watched])
                primal, dual = barrier.recover(m.limits, count, k.change, KEPT * is_corrector)
            primal = _advance(z, first, k, primal, dual)
            barrier.advance(m.limits, count, primal, dual)
            unreduced *= 1 - min(primal, dual)

        for q in range(len(z)):
            points.values[row, q] = z[q]
        for slot in range(slots):
            points.prices[row, slot] = k.multiplier[slots + slot]
        barrier.write_duals(m.limits, count, duals)
