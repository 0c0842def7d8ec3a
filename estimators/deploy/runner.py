"""Running a fitted module on NumPy rows."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from ltof_gym._specification import Specification

CHUNK_ROWS = 1024


class Runner(Specification):
    """Evaluates a module that maps a float64 tensor of rows to a tensor of rows."""

    def __init__(self, module: nn.Module, n_inputs: int) -> None:
        self.module = module.cpu().double().eval().requires_grad_(False)
        self.n_inputs = n_inputs

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The module's output for checked rows, computed in chunks."""
        with torch.no_grad():
            chunks = range(0, len(rows), CHUNK_ROWS)
            return np.vstack([self.module(torch.tensor(rows[i : i + CHUNK_ROWS])) for i in chunks])

    def step(self) -> Callable[[np.ndarray], np.ndarray]:
        """A thread-safe function from one 1-D row to one 1-D result, which checks its input."""
        return lambda row: self(np.asarray(row, dtype=np.float64)[None])[0]
