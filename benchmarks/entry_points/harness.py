"""Measuring one entry point beside its peer, and printing it as a row of a table."""

import ctypes
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium

from benchmarks.control_envs import stepper
from benchmarks.measure import seconds_per_call, timed

#: No default was chosen on data from this seed.
SEED = 901
HEADER = (
    "| Task | Size | Entry point | Time | Peak MB | Peer | Peer's time | Peer / ours |\n"
    "|---|---|---|---|---|---|---|---|"
)


def _megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024


def with_peak(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, the seconds, and how far the process's memory rose, in megabytes. Needs glibc."""
    # Memory that was freed but kept by the allocator would hide the rise.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _megabytes("VmRSS")
    result, seconds = timed(work)
    return result, seconds, max(0.0, _megabytes("VmHWM") - before)


def duration(seconds: float) -> str:
    """Three digits and a unit."""
    unit, scale = next(
        (u, s)
        for u, s in (("s", 1), ("ms", 1e3), ("µs", 1e6), ("ns", 1e9))
        if seconds * s >= 0.9995 or u == "ns"
    )
    return f"{seconds * scale:.3g} {unit}"


def pendulum() -> tuple[str, Callable[[], Any]]:
    """The baseline of an environment's step."""
    return "Pendulum-v1", stepper(gymnasium.make("Pendulum-v1"))


@dataclass
class Case:
    """One task at one size."""

    task: str
    size: str

    def record(
        self,
        entry: str,
        work: Callable[[], Any],
        *,
        rows: int = 1,
        peer: tuple[str, Callable[[], Any] | float] | None = None,
        once: bool = False,
    ) -> Any:
        """Print the time of `work` for each of its `rows`, and return its result.

        `peer` is a name, with a function that does the same work or with its seconds for a row.
        Unless `once`, a call that is quick is repeated and its best time counts.
        """
        result, seconds, peak = with_peak(work)
        if not once and seconds < 3:
            seconds = seconds_per_call(work, 0.1) if seconds < 0.05 else timed(work)[1]
        cells = [self.task, self.size, entry, duration(seconds / rows), f"{peak:.0f}", "", "", ""]
        if peer is not None:
            name, theirs = peer
            if callable(theirs):
                theirs = (timed(theirs)[1] if once else seconds_per_call(theirs, 0.1)) / rows
            cells[5:] = name, duration(theirs), f"{theirs * rows / seconds:.3g}"
        print("| " + " | ".join(cells) + " |", flush=True)
        return result

    def record_storage(self, estimator: Any) -> None:
        """`save` and `load`, beside pickling the same estimator to a file."""
        import joblib

        from estimators import load, save

        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
            dump = ("joblib.dump", lambda: joblib.dump(estimator, theirs))
            self.record("save", lambda: save(estimator, ours), peer=dump)
            self.record(
                "load", lambda: load(ours), peer=("joblib.load", lambda: joblib.load(theirs))
            )
