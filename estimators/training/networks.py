"""The network and the scaling that the estimators share."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

#: A linear map from input to output grows with their product, so a wide network goes without.
MAX_SKIP_WEIGHTS = 2**22


def spread(rows: np.ndarray) -> np.ndarray:
    """Each column's standard deviation; 1 for a column that is constant up to rounding."""
    deviation = rows.std(0)
    return np.where(deviation > 1e-12 * np.abs(rows).max(0, initial=0.0), deviation, 1.0)


class Standardize(nn.Module):
    """``(x - centre) / scale``, held in float64 so that large offsets lose no digits.

    The result is capped, so that no finite input can overflow the layers after it.
    """

    LIMIT = 1e6
    centre: Tensor
    scale: Tensor

    def __init__(self, centre: np.ndarray, scale: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("centre", torch.tensor(centre, dtype=torch.float64))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float64))

    @classmethod
    def of(cls, rows: np.ndarray) -> Standardize:
        """The scaling that gives each column of `rows` mean 0 and deviation 1."""
        return cls(rows.mean(0), spread(rows))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.centre) / self.scale).clamp(-self.LIMIT, self.LIMIT)

    def inverse(self, z: Tensor) -> Tensor:
        """Back to the original units."""
        return z * self.scale + self.centre


class MLP(nn.Module):
    """A perceptron beside a linear map from its input to its output."""

    def __init__(
        self,
        n_inputs: int,
        n_outputs: int,
        hidden: Sequence[int],
        activation: Callable[[], nn.Module] = nn.ReLU,
    ) -> None:
        super().__init__()
        widths = [n_inputs, *hidden]
        layers: list[nn.Module] = []
        for width_in, width_out in pairwise(widths):
            layers += [nn.Linear(width_in, width_out), activation()]
        self.body = nn.Sequential(*layers)
        self.head = nn.Linear(widths[-1], n_outputs)
        self.skip: nn.Linear | None = None
        if n_inputs * n_outputs <= MAX_SKIP_WEIGHTS:
            self.skip = nn.Linear(n_inputs, n_outputs, bias=False)
            nn.init.zeros_(self.skip.weight)

    def forward(self, x: Tensor) -> Tensor:
        result = self.head(self.body(x))
        return result if self.skip is None else result + self.skip(x)
