"""Solving many rows: in parallel through joblib, and each row once."""

import hashlib
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeAlias

import cloudpickle
import numpy as np
from joblib import effective_n_jobs

from ltof_gym._parallel import parallel_map
from ltof_gym.solvers.solution import SOLVED, RowSolver, Status

Answer: TypeAlias = tuple[np.ndarray, Status, float]

CACHE_BYTES = 128 * 2**20
SOLVERS_KEPT = 8


class _Answers:
    """The most recently used answers of this process, within `CACHE_BYTES`."""

    OVERHEAD = 400

    def __init__(self) -> None:
        self.entries: OrderedDict[bytes, Answer] = OrderedDict()
        self.bytes = 0
        self.lock = threading.Lock()

    def get(self, key: bytes) -> Answer | None:
        with self.lock:
            if key in self.entries:
                self.entries.move_to_end(key)
            return self.entries.get(key)

    def put(self, key: bytes, answer: Answer) -> None:
        with self.lock:
            if key not in self.entries:
                self.entries[key] = answer
                self.bytes += answer[0].nbytes + self.OVERHEAD
            while self.bytes > CACHE_BYTES:
                self.bytes -= self.entries.popitem(last=False)[1][0].nbytes + self.OVERHEAD


_answers = _Answers()
_per_thread = threading.local()


def fingerprint(value: Any) -> bytes:
    """A digest of `value`'s content, and of its code if that lives in a script or notebook."""
    return hashlib.sha256(cloudpickle.dumps(value)).digest()


def solve_rows(
    build: Callable[[], RowSolver], rows: np.ndarray, n_jobs: int | None, cache: bool
) -> list[Answer]:
    """The decision, status and seconds of ``build()`` on each row.

    The solver must answer a row without regard to earlier ones: it is reused between calls, and
    the rows are shared out in chunks that depend on the number of workers.
    """
    identity = fingerprint(build)
    keys: list[Any] = list(range(len(rows)))
    answers: dict[Any, Answer] = {}
    if cache:
        keys = [hashlib.sha256(identity + row.tobytes()).digest() for row in rows]
        answers = {key: answer for key in keys if (answer := _answers.get(key))}
    missing = np.array(list({key: i for i, key in enumerate(keys) if key not in answers}.values()))
    if len(missing):
        # Enough chunks to balance the workers and move the bar, few enough to cost nothing.
        count = max(1, min(len(missing) // 4, 16 * effective_n_jobs(n_jobs)))
        chunks = np.array_split(missing, count)
        jobs = [(build, identity, rows[chunk]) for chunk in chunks]
        for chunk, solved in zip(chunks, parallel_map(_run, jobs, n_jobs, "solving"), strict=True):
            for index, answer in zip(chunk, solved, strict=True):
                answers[keys[index]] = answer
                if cache:
                    _answers.put(keys[index], answer)
    return [answers[key] for key in keys]


def _run(build: Callable[[], RowSolver], identity: bytes, rows: np.ndarray) -> list[Answer]:
    solvers = vars(_per_thread).setdefault("solvers", {})
    solver = solvers[identity] = solvers.pop(identity, None) or build()
    if len(solvers) > SOLVERS_KEPT:
        del solvers[next(iter(solvers))]
    answers = []
    for row in rows:
        start = time.perf_counter()
        x, status = solver(row)
        x = np.array(x) if status in SOLVED else np.full(len(x), np.nan)
        answers.append((x, status, time.perf_counter() - start))
    return answers
