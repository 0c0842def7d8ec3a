"""How the hot loops are compiled.

A *kernel* is called by compiled code only. A *compiled* function is called from Python, and is
cached on disk with the kernels that it reaches.
"""

import gc
import hashlib
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable
from tqdm import tqdm

OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc"},
    "no_cfunc_wrapper": True,
    "_nrt": True,
}

_modules: set[str] = set()


def kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Let compiled code call `function`."""
    _modules.add(function.__module__)
    return register_jitable(**OPTIONS | options)(function)


def compiled[Function: Callable[..., Any]](
    function: Function, *signature: Any, **options: Any
) -> Function:
    """Compile `function`: now if there is a `signature`, otherwise on first use."""
    _modules.add(function.__module__)
    # numba watches only the function's own file, and would miss a change to a kernel elsewhere.
    files = (sys.modules[name].__file__ or "" for name in sorted(_reached(function.__module__)))
    digest = hashlib.sha256(b"".join(Path(file).read_bytes() for file in files))
    function.__qualname__ += "_" + digest.hexdigest()[:8]
    return cached(function, *signature, nogil=True, **OPTIONS | options)


class _FirstUse(event.Listener):
    """Says once why nothing seems to happen, when one of our kernels is not in the cache.

    It also pauses the garbage collector, whose full passes are slow once torch is loaded.
    """

    said = False
    paused_for: Any = None

    def on_start(self, compiling: event.Event) -> None:
        dispatcher = compiling.data["dispatcher"]
        if not dispatcher.py_func.__module__.startswith(("ltof_gym.", "estimators.")):
            return
        if not self.said:
            self.said = True
            tqdm.write("ltof-gym: compiling fast code, once for each installation...", sys.stderr)
        if gc.isenabled():
            self.paused_for = dispatcher
            gc.disable()

    def on_end(self, compiling: event.Event) -> None:
        if compiling.data["dispatcher"] is self.paused_for:
            self.paused_for = None
            gc.enable()


event.register("numba:compile", _FirstUse())


def cached[Function: Callable[..., Any]](
    function: Function, *signature: Any, **options: Any
) -> Function:
    """``numba.njit``, cached on disk unless the install and the home folder are both read-only."""
    try:
        numba.njit(cache=True)(function)
    except RuntimeError:
        return numba.njit(*signature, **options)(function)
    return numba.njit(*signature, cache=True, **options)(function)


#: For code that allocates nothing. It needs no reference counts, which slow every call.
lean_kernel, lean_compiled = partial(kernel, _nrt=False), partial(compiled, _nrt=False)


@lean_kernel
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """The inner product, without the cost of a call into BLAS."""
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


def _reached(module: str) -> set[str]:
    """`module`, and the modules with compiled code that it imports, directly or not."""
    found, pending = set(), {module}
    while pending:
        found.add(name := pending.pop())
        for value in vars(sys.modules[name]).values():
            owner = getattr(value, "__module__", None) or getattr(value, "__name__", None)
            pending |= (_modules & {owner}) - found
    return found
