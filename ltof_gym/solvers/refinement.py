"""Solving again, in the units of the last answer, until an answer passes its checks.

No first guess of the units suits every model: a bound of 1e9 may be reached, or stand for none.
A poor guess therefore costs a further solve, and never a wrong "optimal".
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ltof_gym.solvers.equilibration import Scaling
from ltof_gym.solvers.instance import Answer, Box, Instance, Limits

ROUNDS = 5
#: A cost below this share of the answer's size is rounding error.
ROUNDING = 1e-14
#: The sizes of a scaled answer, and of its cost, that absolute tolerances resolve.
SMALLEST, LARGEST = 1e-4, 1e6
#: Units that change by less than this factor would give the same answer.
SETTLED = 1e3
#: A scaled variable this near a bound, or zero, is there but for an interior-point method's noise.
NOISE = 1e-9


class Trial(NamedTuple):
    """An answer in the model's units.

    Attributes
    ----------
    feasible : bool
        It meets each constraint to a small share of that constraint's own terms.
    tolerable : bool
        It is feasible, or as near as can be asked if the units are right.
    resolved : bool
        Its size and its cost's are far above the solver's tolerances, and far below infinity.
    """

    answer: Answer
    feasible: bool = False
    tolerable: bool = False
    resolved: bool = False


def refine(
    scaling: Scaling,
    rescale: Callable[[np.ndarray], Scaling],
    attempt: Callable[[Scaling, Limits], Trial],
    box: Box,
    limits: Limits,
) -> Answer:
    """The first answer that can be trusted, starting with `scaling`; otherwise "failed"."""
    began, kept, verdict = time.perf_counter(), None, None
    for _ in range(ROUNDS):
        answer, feasible, tolerable, resolved = attempt(scaling, limits.since(began))
        if feasible and resolved:
            return answer
        if answer.status == "time_limit":
            return answer if tolerable else answer._replace(x=None)
        if answer.x is not None:
            following = rescale(answer.x)
        elif verdict is None:
            # The units may have been too small for any answer, so try the largest.
            verdict, reach = answer, np.abs(box).max(0)
            following = rescale(np.clip(np.where(reach < np.inf, reach, 1.0), *box))
        else:
            verdict = verdict if answer.status == "failed" else answer
            break
        settled = np.abs(np.log(following.units / scaling.units)).max() < np.log(SETTLED)
        # An answer that outgrows every unit is on its way to infinity.
        if answer.x is not None and np.abs(answer.x / scaling.units).max() < LARGEST:
            kept = answer if feasible or (tolerable and settled) else kept
        if settled:
            break
        scaling = following
    return kept or verdict or Answer(None, "failed")


def denoised(z: np.ndarray, box: Box) -> np.ndarray:
    """`z` with each entry that is within `NOISE` of zero or of a bound put there."""
    for mark in (0.0, *box):
        z = np.where(np.abs(z - mark) < NOISE, mark, z)
    return np.minimum(np.maximum(z, box[0]), box[1])


def is_resolved(scaled: Instance, z: np.ndarray) -> bool:
    """Whether a scaled program's answer and costs are of a size that its solver resolves."""
    sizes, slopes = np.abs(z), np.abs(scaled.gradient)
    if scaled.hessian.nnz:
        slopes = slopes + scaled.hessian.diagonal() * sizes
    elif slopes.min(where=slopes > 0, initial=1.0) < SMALLEST / 100:
        return False
    largest, cost = sizes.max(), slopes @ sizes
    return not (0 < largest < SMALLEST or largest > LARGEST or ROUNDING * largest < cost < SMALLEST)


def meets_rows(values: Any, sides: Any, terms: np.ndarray, floor: Any) -> np.ndarray:
    """Whether all `values` are within their sides, up to a share of their `terms` or a `floor`."""
    excess = np.maximum(sides[0] - values, values - sides[1])
    return (excess <= 5e-7 * terms + floor).all(-1)
