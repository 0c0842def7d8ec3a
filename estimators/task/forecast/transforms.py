"""Power transforms, which make the errors of skewed quantities even and their effects additive."""

import numpy as np
import torch
from torch import Tensor, nn

#: A transform is linear for values below this share of their column's mean size.
OFFSET = 0.1
NAMES = {1.0: "", 0.5: "square root", 0.0: "logarithm"}


class PowerTransform(nn.Module):
    """John and Draper's modulus transform: ``sign(y) ((1 + |y| / offset)^power - 1) / power``.

    The `power` is 1, 1/2, or 0 for the logarithm. Unlike Box and Cox's, it takes zeros and
    negative values.
    """

    offset: Tensor
    largest: Tensor

    def __init__(self, rows: np.ndarray, power: float) -> None:
        super().__init__()
        self.power, size = power, np.abs(rows).mean(0)
        self.register_buffer("offset", torch.tensor(OFFSET * np.where(size > 0, size, 1.0)))
        self.register_buffer("largest", self(torch.tensor(np.abs(rows).max(0))))

    def forward(self, y: Tensor) -> Tensor:
        if self.power == 1:
            return y / self.offset
        base = 1 + y.abs() / self.offset
        return _signed(2 * base.sqrt() - 2 if self.power else base.log(), y)

    def inverse(self, z: Tensor) -> Tensor:
        """Beyond the largest value seen it goes on in a straight line, and so can't explode."""
        if self.power == 1:
            return z * self.offset
        size = z.abs()
        within = size.minimum(self.largest)
        slope = 1 + within / 2 if self.power else within.exp()
        base = slope * slope if self.power else slope
        return _signed((base - 1 + slope * (size - within)) * self.offset, z)

    def slope(self, y: Tensor) -> Tensor:
        """The derivative of `inverse` where it gives `y`: how an error's size grows with `y`."""
        if self.power == 1:
            return self.offset.expand_as(y)
        base = self.offset + y.abs()
        return (base * self.offset).sqrt() if self.power else base


def _signed(size: Tensor, like: Tensor) -> Tensor:
    return torch.where(like < 0, -size, size)
