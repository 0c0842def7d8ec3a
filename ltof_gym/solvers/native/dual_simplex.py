"""The dual simplex method on a small dense tableau, with bounds on every variable.

It minimizes ``costs @ x`` with ``lower <= [x, matrix @ x] <= upper``. The variables are the n
columns followed by the m rows' activities. The tableau, of shape (m, n), gives the basic ones as a
linear function of the others, and the ratio test flips bounds (Fourer's long step). A pivot takes
about a microsecond, where one call into a general solver takes hundreds.
"""

from typing import NamedTuple

import numpy as np

from ltof_gym._core.compiled import dot, kernel, lean_kernel

OPTIMAL, INFEASIBLE, STOPPED = 0, 1, 2
PRIMAL_TOLERANCE, DUAL_TOLERANCE, SMALLEST_PIVOT = 1e-9, 1e-11, 1e-7


class Basis(NamedTuple):
    """``basic_values = tableau @ values``, at the cost ``reduced_costs @ values``."""

    tableau: np.ndarray
    basic: np.ndarray
    nonbasic: np.ndarray
    basic_values: np.ndarray
    values: np.ndarray
    reduced_costs: np.ndarray
    #: Stands for an infinite bound.
    far: float


@kernel
def empty_basis(m: int, n: int, far: float) -> Basis:
    """Work space for `m` rows and `n` columns."""
    basic, nonbasic = np.empty(m, np.int64), np.empty(n, np.int64)
    return Basis(np.empty((m, n)), basic, nonbasic, np.empty(m), np.empty(n), np.empty(n), far)


@lean_kernel
def load(basis: Basis, tableau: np.ndarray, order: np.ndarray, costs: np.ndarray) -> None:
    """Start from `tableau`, whose nonbasic and then basic variables are listed in `order`."""
    m, n = tableau.shape
    for j in range(n):
        basis.nonbasic[j], basis.values[j] = order[j], 0.0
        basis.reduced_costs[j] = costs[order[j]] if order[j] < n else 0.0
    for i in range(m):
        basis.basic[i], basis.basic_values[i] = order[n + i], 0.0
        weight = costs[order[n + i]] if order[n + i] < n else 0.0
        source, target = tableau[i], basis.tableau[i]
        for j in range(n):
            target[j] = source[j]
            basis.reduced_costs[j] += weight * source[j]


@lean_kernel
def _move(basis: Basis, column: int, value: float) -> None:
    change = value - basis.values[column]
    if change != 0.0:
        basis.values[column] = value
        for i in range(len(basis.basic)):
            basis.basic_values[i] += basis.tableau[i, column] * change


@lean_kernel
def _rest_on_bounds(basis: Basis, lower: np.ndarray, upper: np.ndarray) -> None:
    """Put each nonbasic variable on its cheaper bound, which makes any basis dual feasible."""
    for j in range(len(basis.nonbasic)):
        low, high, value = lower[basis.nonbasic[j]], upper[basis.nonbasic[j]], basis.values[j]
        if basis.reduced_costs[j] > 10 * DUAL_TOLERANCE:
            value = low if low > -np.inf else min(high, 0.0) - basis.far
        elif basis.reduced_costs[j] < -10 * DUAL_TOLERANCE:
            value = high if high < np.inf else max(low, 0.0) + basis.far
        elif value != high:
            value = low if low > -np.inf else min(high, 0.0)
        _move(basis, j, value)


@lean_kernel
def _pivot(basis: Basis, row: int, column: int, value: float) -> None:
    """Exchange a basic variable, which comes to rest at `value`, for a nonbasic one."""
    tableau, costs = basis.tableau, basis.reduced_costs
    pivot = tableau[row, column]
    _move(basis, column, basis.values[column] + (value - basis.basic_values[row]) / pivot)
    basis.basic_values[row], basis.values[column] = basis.values[column], value
    basis.basic[row], basis.nonbasic[column] = basis.nonbasic[column], basis.basic[row]
    source = tableau[row]
    source[column] = -1.0
    for j in range(len(source)):
        source[j] *= -1 / pivot
    for i in range(len(tableau) + 1):
        target = tableau[i] if i < len(tableau) else costs
        weight = target[column]
        if i != row and weight != 0.0:
            target[column] = 0.0
            if abs(weight) > 1e-15:
                for j in range(len(source)):
                    target[j] += weight * source[j]


@lean_kernel
def _entering(
    basis: Basis, lower: np.ndarray, upper: np.ndarray, row: int, value: float, ratios: np.ndarray
) -> int:
    """The column that brings `row` to `value`, or -1. Cheaper ones that fall short change bound."""
    entries = basis.tableau[row]
    sign = 1.0 if value > basis.basic_values[row] else -1.0
    for j in range(len(entries)):
        ratios[j] = np.inf
        if abs(entries[j]) > SMALLEST_PIVOT:
            low, high, level = lower[basis.nonbasic[j]], upper[basis.nonbasic[j]], basis.values[j]
            rises = sign * entries[j] > 0
            outwards = low < level < high and level != 0.0 and rises == (level > 0)
            if level != (high if rises else low) and not outwards:
                # The tolerance favours large pivots among near ties.
                ratios[j] = (abs(basis.reduced_costs[j]) + DUAL_TOLERANCE) / abs(entries[j])
    while True:
        column, least = -1, np.inf
        for j in range(len(entries)):
            if ratios[j] < least:
                column, least = j, ratios[j]
        if column < 0:
            return column
        limit = (upper if sign * entries[column] > 0 else lower)[basis.nonbasic[column]]
        reach = abs(entries[column] * (limit - basis.values[column]))
        if reach >= abs(value - basis.basic_values[row]) - PRIMAL_TOLERANCE:
            return column
        _move(basis, column, limit)
        ratios[column] = np.inf


@lean_kernel
def optimize(
    basis: Basis, lower: np.ndarray, upper: np.ndarray, cutoff: float, ratios: np.ndarray
) -> tuple[int, int]:
    """Pivot to the optimum within these bounds; return the verdict and the count of pivots.

    A program whose cost must reach `cutoff` counts as infeasible. `ratios` is work space.
    """
    _rest_on_bounds(basis, lower, upper)
    limit = 100 + 10 * len(lower)
    for pivots in range(limit):
        if dot(basis.reduced_costs, basis.values) >= cutoff:
            return INFEASIBLE, pivots
        row, worst, value = -1, PRIMAL_TOLERANCE, 0.0
        for i in range(len(basis.basic)):
            level = basis.basic_values[i]
            nearest = min(max(level, lower[basis.basic[i]]), upper[basis.basic[i]])
            if abs(level - nearest) > worst:
                row, worst, value = i, abs(level - nearest), nearest
        if row < 0:
            return OPTIMAL, pivots
        column = _entering(basis, lower, upper, row, value, ratios)
        if column < 0:
            return INFEASIBLE, pivots
        _pivot(basis, row, column, value)
    return STOPPED, limit


@lean_kernel
def read_solution(basis: Basis, lower: np.ndarray, upper: np.ndarray, x: np.ndarray) -> bool:
    """Write the first variables into `x`, unless the optimum leans on an infinite bound."""
    for j, variable in enumerate(basis.nonbasic):
        if lower[variable] < basis.values[j] < upper[variable] and basis.values[j] != 0.0:
            return False
    for j, variable in enumerate(basis.nonbasic):
        if variable < len(x):
            x[variable] = basis.values[j]
    for i, variable in enumerate(basis.basic):
        if variable < len(x):
            x[variable] = dot(basis.tableau[i], basis.values)
    return True
