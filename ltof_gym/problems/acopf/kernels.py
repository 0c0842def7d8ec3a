"""How the power flow and the repair are compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counts, which would slow every call.
OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc"},
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
_sources: set[str] = set()


def kernel(function: Function) -> Function:
    """Let compiled code call `function`."""
    _sources.add(function.__code__.co_filename)
    return register_jitable(**OPTIONS)(function)


def compiled(function: Function) -> Function:
    """Compile `function` and the kernels that it calls on first use, and cache it on disk."""
    # numba would keep using its cache after a change to a kernel in another file.
    text = b"".join(Path(name).read_bytes() for name in sorted(_sources))
    function.__qualname__ += "_" + hashlib.sha256(text).hexdigest()[:8]
    return numba.njit(cache=True, nogil=True, **OPTIONS)(function)
