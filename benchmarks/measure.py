"""Timing, memory and verdicts, shared by the benchmarks.

Times are this process's CPU time. On one thread that is its wall time on an idle machine, and
other work on the machine does not add to it.
"""

import resource
import time
import timeit
from collections.abc import Callable
from typing import Any


def timed[Result](
    work: Callable[[], Result], clock: Callable[[], float] = time.process_time
) -> tuple[Result, float]:
    """The result of one call and its seconds. Work in other processes needs a wall `clock`."""
    start = clock()
    result = work()
    return result, clock() - start


def seconds_per_call(work: Callable[[], Any], budget: float = 0.5) -> float:
    """The best of five rounds that together last about `budget` seconds, after a warm-up."""
    work()
    number = max(1, int(budget / 5 / max(timed(work)[1], 1e-7)))
    return min(timeit.repeat(work, timer=time.process_time, number=number, repeat=5)) / number


def peak_megabytes() -> float:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def report(
    label: str, value: float, *, at_most: float | None = None, at_least: float | None = None
) -> None:
    """Print a figure beside its target."""
    met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
    target = f"at most {at_most:g}" if at_most is not None else f"at least {at_least:g}"
    print(f"{'met   ' if met else 'MISSED'} {label}: {value:.6g} ({target})", flush=True)
