"""NumPy arrays of casadi symbols, on which a formula records its graph."""

from collections.abc import Callable
from typing import Any

import numpy as np


def apply_to_symbols(name: str, *arrays: Any) -> Any:
    """The casadi function `name`, entry by entry."""
    import casadi

    # casadi takes no NumPy boolean.
    operands = (a if np.asarray(a).dtype.hasobject else np.asarray(a, float) for a in arrays)
    result = np.frompyfunc(getattr(casadi, name), len(arrays), 1)(*operands)
    return result.view(Symbols) if isinstance(result, np.ndarray) else result


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: apply_to_symbols(name, *operands)


class Symbols(np.ndarray):
    """An object array whose comparisons stay symbolic. NumPy's own ask each for a truth value."""

    __array_priority__ = 1.0
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__, __abs__ = map(_operator, ("eq", "ne", "fabs"))
    __and__ = __rand__ = _operator("logic_and")
    __or__ = __ror__ = _operator("logic_or")
    __invert__ = _operator("logic_not")

    def clip(self, min: Any = None, max: Any = None) -> Any:  # type: ignore[override]
        """As on arrays and tensors, so that a formula may call it."""
        raised = self if min is None else apply_to_symbols("fmax", self, min)
        return raised if max is None else apply_to_symbols("fmin", raised, max)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(Symbols)
