"""Branch and bound around any continuous solver: Clarabel for cones, IPOPT for formulas."""

import heapq
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ltof_gym.solvers.instance import Answer, Box, Limits
from ltof_gym.solvers.solution import SOLVED, Status

#: Maps a box, and the answer in the box around it, to the point, status and cost without integers.
type Relaxation = Callable[[Box, np.ndarray | None], tuple[np.ndarray | None, Status, float]]

#: A value this near an integer is tried as that integer.
NEARLY_WHOLE = 1e-5


class _Branch(NamedTuple):
    """A box that cuts `parent` off, by moving `variable` down (side 0) or up by `distance`."""

    box: Box
    parent: np.ndarray | None = None
    side: int = 0
    variable: int = 0
    distance: float = 0.0


def branch_and_bound(
    relax: Relaxation, box: Box, integrality: np.ndarray, limits: Limits
) -> Answer:
    """The best point with whole numbers, diving from the best open bound, by pseudo-costs.

    It is optimal if every relaxation is. One that the solver can't settle is split all the same,
    and if that is not possible the search has "failed".
    """
    began, count = time.perf_counter(), 0
    best, least, kind, unsettled = None, np.inf, SOLVED[0], np.inf
    lower, upper = (
        np.where(integrality, whole(side), side)
        for whole, side in zip((np.ceil, np.floor), box, strict=True)
    )
    # How much the cost has risen for each unit that a variable was moved down or up.
    rises, trials = np.zeros((2, 2, len(lower)))
    queue = [(-np.inf, 0, _Branch((lower, upper)))] if (lower <= upper).all() else []
    cutoff, dive = np.inf, None
    while dive or (queue and queue[0][0] < cutoff):
        if count >= limits.nodes or time.perf_counter() - began > limits.seconds:
            bounds = [least, unsettled, *(entry[0] for entry in [*queue[:1], dive] if entry)]
            return Answer(best, "time_limit", min(bounds), count)
        (bound, _, branch), dive = dive or heapq.heappop(queue), None
        (lower, upper), count = branch.box, count + 1
        x, status, cost = relax(branch.box, branch.parent)
        free = integrality & (lower < upper)
        if status == "unbounded":
            return Answer(None, status)
        if status == "infeasible":
            continue
        if x is None or status not in SOLVED:
            if branch.parent is None or not free.any():
                unsettled = min(unsettled, bound)
                continue
            x, cost = branch.parent.clip(lower, upper), bound
        elif branch.distance > NEARLY_WHOLE:
            rises[branch.side, branch.variable] += max(cost - bound, 0.0) / branch.distance
            trials[branch.side, branch.variable] += 1
        if status in SOLVED and cost < cutoff and (abs(x - np.rint(x))[free] < NEARLY_WHOLE).all():
            fixed = np.where(free, np.rint(x), lower), np.where(free, np.rint(x), upper)
            point, verdict, value = relax(fixed, x) if free.any() else (x, status, cost)
            if verdict in SOLVED and value < least:
                best, least, kind = point, value, verdict
                cutoff = least - max(limits.gap * abs(least), limits.absolute_gap, 1e-8)
        if cost < cutoff and free.any():
            usual = rises.sum() / trials.sum() if rises.any() else 1.0
            slopes = np.where(trials > 0, rises / np.maximum(trials, 1), usual) + 1e-6 * usual
            near, far = _split(branch.box, x, free, slopes)
            heapq.heappush(queue, (cost, count, far))
            dive = cost, count, near
    # A local search proves nothing anyway, so there an unsettled box spoils no answer.
    if unsettled < cutoff and kind == "optimal":
        return Answer(None, "failed")
    if best is None:
        return Answer(None, "infeasible")
    return Answer(best, kind, min([least, *(entry[0] for entry in queue[:1])]), count)


def _split(box: Box, x: np.ndarray, free: np.ndarray, slopes: np.ndarray) -> list[_Branch]:
    """The two halves that promise the largest product of rises, the nearer one first."""
    lower, upper = box
    below = np.minimum(np.maximum(np.floor(x), lower), upper - 1)
    distances = np.abs([x - below, below + 1 - x])
    j = int(np.where(free, (slopes * distances).prod(0), -1.0).argmax())
    chosen = np.arange(len(x)) == j
    halves = (lower, np.where(chosen, below, upper)), (np.where(chosen, below + 1, lower), upper)
    branches = [_Branch(halves[side], x, side, j, distances[side, j]) for side in (0, 1)]
    return sorted(branches, key=lambda branch: branch.distance)
