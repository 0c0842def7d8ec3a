"""Spreading work through joblib, with a progress bar on a terminal."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from joblib import Parallel, delayed, effective_n_jobs
from tqdm import tqdm


def progress(items: Iterable[Any] | None, label: str, total: int | None = None) -> tqdm:
    """A bar that appears only on a terminal, and only once the work has lasted a second."""
    return tqdm(items, desc=label, total=total, disable=None, delay=1.0, leave=False)


def parallel_map[Result](
    function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], n_jobs: int | None, label: str
) -> list[Result]:
    """``function(*job)`` for each job, in order, on joblib's active backend."""
    if len(jobs) < 2 or effective_n_jobs(n_jobs) == 1:
        return [function(*job) for job in (progress(jobs, label) if len(jobs) > 1 else jobs)]

    def run(index: int, job: tuple[Any, ...]) -> tuple[int, Result]:
        return index, function(*job)

    # Unordered is the only streaming mode that every backend, Dask included, offers.
    finished = Parallel(n_jobs, return_as="generator_unordered")(
        delayed(run)(index, job) for index, job in enumerate(jobs)
    )
    results = dict(progress(finished, label, len(jobs)))
    return [results[index] for index in range(len(jobs))]
