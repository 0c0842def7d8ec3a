"""Branch and bound within a budget of pivots, starting from a guess of the integers.

It branches by Driebeck and Tomlin's penalties, dives to a leaf, and then takes up the open node
of least bound.
"""

import heapq

import numpy as np

from ltof_gym._core.compiled import dot, kernel, lean_kernel
from ltof_gym.solvers.native.dual_simplex import (
    OPTIMAL,
    SMALLEST_PIVOT,
    STOPPED,
    Basis,
    optimize,
    read_solution,
)
from ltof_gym.solvers.native.exchange import improve

FAILED, FEASIBLE, PROVEN = 0, 1, 2
INTEGRALITY = 1e-8
#: A branch must promise this relative gain, so that ties are not explored.
GAIN = 1e-6
CLOSED = (np.inf, 0)


@lean_kernel
def _penalties(basis: Basis, lower: np.ndarray, upper: np.ndarray, row: int) -> tuple[float, float]:
    """The least that lowering, and raising, a basic variable costs for each unit."""
    down = up = np.inf
    for j, entry in enumerate(basis.tableau[row]):
        if abs(entry) > SMALLEST_PIVOT:
            ratio = abs(basis.reduced_costs[j] / entry)
            rises = basis.values[j] < upper[basis.nonbasic[j]]
            falls = basis.values[j] > lower[basis.nonbasic[j]]
            if rises if entry > 0 else falls:
                up = min(up, ratio)
            if falls if entry > 0 else rises:
                down = min(down, ratio)
    return down, up


@lean_kernel
def _branching_row(
    basis: Basis, lower: np.ndarray, upper: np.ndarray, integer: np.ndarray
) -> tuple[int, float, float]:
    """The fractional variable that is dearest to round, and the cost of each direction."""
    best, most = (-1, 0.0, 0.0), -1.0
    for i, variable in enumerate(basis.basic):
        if variable < len(integer) and integer[variable]:
            fraction = basis.basic_values[i] - np.floor(basis.basic_values[i])
            if INTEGRALITY < fraction < 1 - INTEGRALITY:
                down, up = _penalties(basis, lower, upper, i)
                score = (down + 1e-3) * fraction * (up + 1e-3) * (1 - fraction)
                if score > most:
                    best, most = (i, down * fraction, up * (1 - fraction)), score
    return best


@kernel
def _box_wide_integers(
    basis: Basis, lower: np.ndarray, upper: np.ndarray, integer: np.ndarray, nodes: list
) -> bool:
    """Add a chain of nodes that holds wide-ranging integers near their values, if there are any.

    A dive could otherwise creep along an edge, one unit at a time.
    """
    for i, variable in enumerate(basis.basic):
        if variable < len(integer) and integer[variable] and upper[variable] - lower[variable] > 4:
            below = np.floor(basis.basic_values[i])
            nodes.append((len(nodes) - 1, variable, below - 1, below + 2))
    return len(nodes) > 1


@kernel
def branch_and_bound(
    basis: Basis,
    matrix: np.ndarray,
    costs: np.ndarray,
    floor: np.ndarray,
    ceiling: np.ndarray,
    integer: np.ndarray,
    guess: np.ndarray,
    budget: int,
    patience: int,
    x: np.ndarray,
) -> tuple[int, int, bool]:
    """Write the best point into `x`. `guess` may be empty.

    With no feasible point yet, it goes `patience` pivots past the budget. Returns the verdict,
    the count of pivots, and whether local search moved the integers after the last linear solve.
    """
    lower, upper, ratios = floor.copy(), ceiling.copy(), np.empty(len(basis.values))
    # A node is its parent, the variable branched on, and that variable's bounds. 0 is the root.
    nodes = [(0, 0, floor[0], ceiling[0])]
    # An open node is a bound on its cost, and its number. The last one's sibling is kept apart.
    waiting, sibling = [CLOSED], CLOSED
    node, spent, cutoff, complete, guessed = 0, 0, np.inf, True, len(guess) == 0
    moved = False
    while True:
        verdict, pivots = optimize(basis, lower, upper, cutoff, ratios)
        spent += 1 + pivots
        complete &= verdict != STOPPED
        following, sibling = sibling, CLOSED
        if verdict == OPTIMAL:
            cost = dot(basis.reduced_costs, basis.values)
            row, down, up = _branching_row(basis, lower, upper, integer)
            if row < 0:
                if not read_solution(basis, lower, upper, x):
                    return FAILED, spent, moved
                # The first solve, if whole, is optimal already.
                if spent > 1 + pivots:
                    moved = improve(matrix, costs, floor, ceiling, integer, x)
                    cost = dot(costs, x)
                cutoff = cost - GAIN * abs(cost) - 1e-9
            elif not guessed:
                guessed, sibling = True, (cost, 0)
                for j in range(len(guess)):
                    if integer[j]:
                        lower[j] = upper[j] = min(max(guess[j], floor[j]), ceiling[j])
                continue
            elif len(nodes) == 1 and _box_wide_integers(basis, lower, upper, integer, nodes):
                heapq.heappush(waiting, (cost, 0))
                following = (cost, len(nodes) - 1)
            else:
                if following[0] < cutoff:
                    heapq.heappush(waiting, following)
                variable, below = basis.basic[row], np.floor(basis.basic_values[row])
                following, sibling = (cost + down, len(nodes)), (cost + up, len(nodes) + 1)
                nodes.append((node, variable, lower[variable], below))
                nodes.append((node, variable, below + 1, upper[variable]))
                if up < down:
                    following, sibling = sibling, following
        if following[0] >= cutoff:
            following, sibling = sibling, CLOSED
        if following[0] >= cutoff:
            if waiting[0][0] >= cutoff:
                verdict = PROVEN if complete else FEASIBLE
                return (FAILED if cutoff == np.inf else verdict), spent, moved
            following = heapq.heappop(waiting)
        if spent > budget + (patience if cutoff == np.inf else 0):
            return (FAILED if cutoff == np.inf else FEASIBLE), spent, moved
        node = ancestor = following[1]
        for j in range(len(integer)):
            lower[j], upper[j] = floor[j], ceiling[j]
        while ancestor:
            ancestor, variable, low, high = nodes[ancestor]
            lower[variable], upper[variable] = max(lower[variable], low), min(upper[variable], high)
