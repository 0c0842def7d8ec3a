"""Solving many rows: in parallel through joblib, and each row once."""

import hashlib
import io
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle
import numpy as np
from joblib import effective_n_jobs
from scipy import sparse

from ltof_gym._core.parallel import parallel_map
from ltof_gym.solvers.solution import SOLVED, BatchSolver, RowSolver

#: The decision, status and seconds: of one row, or as arrays over rows.
type Answer = tuple[Any, ...]

CACHE_BYTES = 128 * 2**20
SOLVERS_KEPT = 8
BATCH_ROWS = 2_048


class _Answers:
    """The most recently used answers of this process, within `CACHE_BYTES`."""

    OVERHEAD = 400

    def __init__(self) -> None:
        self.entries: OrderedDict[bytes, Answer] = OrderedDict()
        self.bytes = 0
        self.lock = threading.Lock()

    def get(self, keys: Iterable[bytes]) -> dict[bytes, Answer]:
        with self.lock:
            found = {key: self.entries[key] for key in keys if key in self.entries}
            for key in found:
                self.entries.move_to_end(key)
        return found

    def put(self, answers: dict[bytes, Answer]) -> None:
        with self.lock:
            for key, answer in answers.items():
                if self.entries.setdefault(key, answer) is answer:
                    self.bytes += answer[0].nbytes + self.OVERHEAD
            while self.bytes > CACHE_BYTES:
                self.bytes -= self.entries.popitem(last=False)[1][0].nbytes + self.OVERHEAD


_answers = _Answers()
_per_thread = threading.local()


class _ContentPickler(cloudpickle.Pickler):
    """Leaves out the flags that SciPy notes on a sparse matrix as it is used."""

    def reducer_override(self, value: Any) -> Any:
        if sparse.issparse(value):
            return dict, ([item for item in vars(value).items() if "has_" not in item[0]],)
        return super().reducer_override(value)


def fingerprint(value: Any) -> bytes:
    """A digest of `value`'s content, and of its code if that lives in a script or notebook."""
    # Later protocols also record whether each array is writeable.
    _ContentPickler(buffer := io.BytesIO(), protocol=4).dump(value)
    return hashlib.sha256(buffer.getbuffer()).digest()


def solve_rows(
    build: Callable[[], RowSolver], rows: np.ndarray, n_jobs: int | None, cache: bool
) -> Answer:
    """The decisions, statuses and seconds of ``build()`` on one or more rows.

    The solver must answer a row without regard to earlier ones: it is reused between calls, and
    the rows are shared out in chunks that depend on the number of workers.
    """
    identity = fingerprint(build)
    if not cache:
        return _share_out(build, identity, rows, n_jobs)
    keys = [hashlib.sha256(identity + row.tobytes()).digest() for row in rows]
    answers = _answers.get(keys)
    if missing := {key: index for index, key in enumerate(keys) if key not in answers}:
        x, status, seconds = _share_out(build, identity, rows[list(missing.values())], n_jobs)
        # Each row is copied, or it would keep its whole batch alive.
        solved = zip(map(np.array, x), status.tolist(), seconds.tolist(), strict=True)
        new = dict(zip(missing, solved, strict=True))
        # What the clock has cut short may well be solved another time.
        _answers.put({key: answer for key, answer in new.items() if answer[1] != "time_limit"})
        answers |= new
    x, status, seconds = zip(*map(answers.__getitem__, keys), strict=True)
    return np.array(x), np.array(status, "U10"), np.array(seconds)


def _share_out(
    build: Callable[[], RowSolver], identity: bytes, rows: np.ndarray, n_jobs: int | None
) -> Answer:
    workers = effective_n_jobs(n_jobs)
    # Enough chunks to balance the workers and move the bar, few enough to cost nothing.
    count = max(1, min(len(rows) // 4, 16 * workers), len(rows) // BATCH_ROWS)
    if workers == 1 and isinstance(_solver(build, identity), BatchSolver):
        count = 1 + len(rows) // BATCH_ROWS
    if count == 1:
        return _run(build, identity, rows)
    jobs = [(build, identity, chunk) for chunk in np.array_split(rows, count)]
    return tuple(map(np.concatenate, zip(*parallel_map(_run, jobs, n_jobs, "solving"))))  # noqa: B905


def _solver(build: Callable[[], RowSolver], identity: bytes) -> RowSolver:
    solvers = vars(_per_thread).setdefault("solvers", {})
    solver = solvers[identity] = solvers.pop(identity, None) or build()
    if len(solvers) > SOLVERS_KEPT:
        del solvers[next(iter(solvers))]
    return solver


def _run(build: Callable[[], RowSolver], identity: bytes, rows: np.ndarray) -> Answer:
    solver, start = _solver(build, identity), time.perf_counter()
    if isinstance(solver, BatchSolver):
        x, status = solver.solve(rows)
        return x, status, np.full(len(rows), (time.perf_counter() - start) / len(rows))
    decisions, statuses, times = [], [], [start]
    for row in rows:
        decision, verdict = solver(row)
        decisions.append(np.array(decision) if verdict in SOLVED else [np.nan] * len(decision))
        statuses.append(verdict)
        times.append(time.perf_counter())
    return np.array(decisions, float), np.array(statuses, "U10"), np.diff(times)
