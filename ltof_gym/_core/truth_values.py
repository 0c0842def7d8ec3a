"""Arithmetic on torch's truth values, as NumPy and a solver's symbols allow it."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

ARITHMETIC = {"add", "sub", "rsub", "neg", "mul", "div", "pow", "abs", "relu", "clamp", "matmul"}


class TruthAsNumbers(TorchFunctionMode):
    """Within it, a comparison's result enters arithmetic as 0 or 1 of the type `dtype`."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").strip("_") in ARITHMETIC:
            args = [
                a.to(self.dtype) if getattr(a, "dtype", None) == torch.bool else a for a in args
            ]
        return func(*args, **(kwargs or {}))
