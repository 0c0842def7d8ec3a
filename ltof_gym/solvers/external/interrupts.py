"""Letting Ctrl-C reach the caller while a solver's compiled code runs."""

import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any

#: How long a solver may overrun its own time limit before it counts as stuck, in seconds.
OVERRUN = 10.0

_per_thread = threading.local()


class _Worker:
    """A thread that runs jobs for as long as this object lives. A new one costs a small solve."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self.errors: SimpleQueue[Exception | None] = SimpleQueue()
        self.thread = threading.Thread(target=_serve, args=(self.jobs, self.errors), daemon=True)
        self.thread.start()
        weakref.finalize(self, self.jobs.put, None).atexit = False


def _serve(jobs: SimpleQueue, errors: SimpleQueue) -> None:
    for job in iter(jobs.get, None):
        try:
            job()
            errors.put(None)
        except Exception as error:
            errors.put(error)


def finishes(work: Callable[[], Any], stop: Callable[[], Any], seconds: float) -> bool:
    """Run `work`, which releases the GIL, on a thread; false if it is stuck past its `seconds`.

    Python handles signals only between its own instructions, so the caller just waits. After
    Ctrl-C, or if `work` is stuck, `stop` asks it to end, and its solver must not be used again.
    """
    worker = vars(_per_thread).pop("worker", None)
    if worker is None or not worker.thread.is_alive():  # A forked process has lost its threads.
        worker = _Worker()
    try:
        worker.jobs.put(work)
        error = worker.errors.get(timeout=min(2 * seconds + OVERRUN, 1e6))
    except BaseException as cause:
        stop()
        worker.jobs.put(None)
        worker.thread.join(1.0)
        if isinstance(cause, Empty):
            return False
        raise
    _per_thread.worker = worker
    if error:
        raise error
    return True


@contextmanager
def interrupt_kept() -> Iterator[None]:
    """Raise again what the Ctrl-C handler raised in this block. casadi stops, but swallows it."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    raised: list[BaseException] = []

    def remember(*arguments: Any) -> None:
        try:
            handler(*arguments)
        except BaseException as error:
            raised.append(error)
            raise

    signal.signal(signal.SIGINT, remember)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if raised:
            raise raised[0] from None
