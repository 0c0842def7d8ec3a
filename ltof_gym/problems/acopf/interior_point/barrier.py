"""The inequalities of the interior-point method, as compiled kernels.

Limit k bounds one quantity q, and has a slack s and a multiplier z::

    sign q - bound + s - softness z = 0,    s z = target,    s > 0,    z > 0

Eliminating the changes in s and z leaves q with the weight ``1 / (s / z + softness)`` and a force,
which are what `kkt` takes. A branch's limits join only once they come near.
"""

import math
from typing import NamedTuple

import numpy as np

from ltof_gym._core.compiled import lean_kernel

#: A start is moved inside a limit by at most this share of the quantity's range.
PUSH = 0.3


class LimitTable(NamedTuple):
    """One row's limits, each a column of `table`, whose rows are named below."""

    quantity: np.ndarray
    table: np.ndarray


SIGN, BOUND, SOFTNESS, SLACK, DUAL, RESIDUAL, WEIGHT, TARGET, SLACK_STEP, DUAL_STEP = range(10)


def make_limits(n_quantities: int) -> LimitTable:
    """Fresh arrays, so that threads share nothing."""
    return LimitTable(np.zeros(2 * n_quantities, np.uint32), np.zeros((10, 2 * n_quantities)))


@lean_kernel
def add(
    limits: LimitTable,
    count: int,
    quantity: int,
    value: float,
    bounds: np.ndarray,
    duals: np.ndarray,
    softness: np.ndarray,
    width: float,
    mu: float,
) -> int:
    """Append a quantity's finite `bounds`, with ``s z >= mu``, and return the new count.

    A slack starts from its true value or, if that is small, from a part of the range's `width`.
    """
    t = limits.table
    for side in range(2):
        if abs(bounds[side]) < math.inf:
            sign, dual = 2.0 * side - 1, max(duals[side], 1e-300)
            gap = sign * (bounds[side] - value) + softness[side] * dual
            slack = max(gap, min(PUSH * width, mu / dual))
            limits.quantity[count] = quantity
            t[SIGN, count], t[BOUND, count] = sign, sign * bounds[side]
            t[SOFTNESS, count], t[SLACK, count] = softness[side], slack
            t[DUAL, count] = max(dual, mu / slack)
            count += 1
    return count


@lean_kernel
def condense(
    limits: LimitTable, count: int, values: np.ndarray, weight: np.ndarray, multiplier: np.ndarray
) -> tuple[float, float]:
    """Add to each quantity's weight and multiplier; return ``s' z`` and the worst violation."""
    t, gap, worst = limits.table, 0.0, 0.0
    for k in range(count):
        q, slack, dual = limits.quantity[k], t[SLACK, k], t[DUAL, k]
        excess = t[SIGN, k] * values[q] - t[BOUND, k] - t[SOFTNESS, k] * dual
        t[RESIDUAL, k], t[TARGET, k] = excess + slack, 0.0
        t[WEIGHT, k] = dual / (slack + t[SOFTNESS, k] * dual)
        weight[q] += t[WEIGHT, k]
        multiplier[q] += t[SIGN, k] * dual
        gap += slack * dual
        worst = max(worst, excess)
    return gap, worst


@lean_kernel
def set_forces(limits: LimitTable, count: int, slope: np.ndarray, force: np.ndarray) -> None:
    """Each quantity's `slope`, plus its limits' multipliers after a step that leaves it still."""
    t = limits.table
    for q in range(len(force)):
        force[q] = slope[q]
    for k in range(count):
        t[DUAL_STEP, k] = step = t[WEIGHT, k] * (t[RESIDUAL, k] + t[TARGET, k] - t[SLACK, k])
        force[limits.quantity[k]] += t[SIGN, k] * (t[DUAL, k] + step)


@lean_kernel
def recover(limits: LimitTable, count: int, change: np.ndarray, keep: float) -> tuple[float, float]:
    """Work out the steps of s and z, and the longest lengths that `keep` a share of each."""
    t, primal, dual = limits.table, 1 - keep, 1 - keep
    for k in range(count):
        moved = t[SIGN, k] * change[limits.quantity[k]]
        t[DUAL_STEP, k] = step = t[DUAL_STEP, k] + t[WEIGHT, k] * moved
        t[SLACK_STEP, k] = shift = t[SOFTNESS, k] * step - t[RESIDUAL, k] - moved
        if -shift > primal * t[SLACK, k]:
            primal = -shift / t[SLACK, k]
        if -step > dual * t[DUAL, k]:
            dual = -step / t[DUAL, k]
    return (1 - keep) / primal, (1 - keep) / dual


@lean_kernel
def aim(
    limits: LimitTable, count: int, gap: float, least: float, primal: float, dual: float
) -> float:
    """Set Mehrotra's targets from a predictor with those step lengths, and return their mean.

    The gap aimed at is ``gap (predicted / gap)^3``, or `least` if that is more.
    """
    t, predicted = limits.table, 0.0
    for k in range(count):
        slack = t[SLACK, k] + primal * t[SLACK_STEP, k]
        predicted += slack * (t[DUAL, k] + dual * t[DUAL_STEP, k])
    ratio = min(predicted / gap, 1.0)
    mu = max(gap * ratio * ratio * ratio, least) / max(count, 1)
    # The second-order term of a predictor that was cut short would overshoot.
    trust = min(1.0, 2 * math.sqrt(primal * dual))
    for k in range(count):
        t[TARGET, k] = (mu - trust * t[SLACK_STEP, k] * t[DUAL_STEP, k]) / t[DUAL, k]
    return mu


@lean_kernel
def advance(limits: LimitTable, count: int, primal: float, dual: float) -> None:
    """Take the step."""
    t = limits.table
    for k in range(count):
        t[SLACK, k] += primal * t[SLACK_STEP, k]
        t[DUAL, k] += dual * t[DUAL_STEP, k]


@lean_kernel
def write_duals(limits: LimitTable, count: int, duals: np.ndarray) -> None:
    """Put the multipliers into `duals`, of shape (quantities, 2)."""
    for q in range(len(duals)):
        duals[q, 0] = duals[q, 1] = 0.0
    for k in range(count):
        duals[limits.quantity[k], int(limits.table[SIGN, k] > 0)] = limits.table[DUAL, k]
