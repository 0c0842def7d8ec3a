"""The shape of the forecast's errors, which may depend on whether it is high or low.

After a heat wave's peak the load can only fall, and a holiday only ever cuts a weekday's sales.
"""

import numpy as np
import torch
from torch import Tensor

#: A tail's quantile needs about this many rows. With fewer, targets borrow from one another.
TAIL_ROWS = 500
#: A row takes its shocks from this share of the training rows, or from `TAIL_ROWS` if that is more.
WINDOW = 1 / 3


class Analogs:
    """Draws each row's shock from the training rows whose forecast was about as high."""

    def __init__(
        self, shocks: np.ndarray, means: np.ndarray, axis: np.ndarray, n_rows: int
    ) -> None:
        """The arrays repeat `n_rows` different rows. A forecast's height is ``mean @ axis``."""
        heights = means @ axis
        order = np.argsort(heights, kind="stable")
        self.shocks, self.heights = torch.tensor(shocks[order]), torch.tensor(heights[order])
        self.axis = torch.tensor(axis)
        self.width = int(len(shocks) * np.clip(TAIL_ROWS / n_rows, WINDOW, 1))

    def draw(self, means: Tensor) -> Tensor:
        """A random shock for each row."""
        ranks = torch.bucketize(means.cpu().double() @ self.axis, self.heights)
        first = (ranks - self.width // 2).clamp(0, len(self.shocks) - self.width)
        return self.shocks[first + torch.randint(self.width, first.shape)].to(means)


def pooled_shocks(shocks: np.ndarray, n_rows: int) -> np.ndarray:
    """Each column with its quantiles moved towards all columns' mean, and its ranks kept."""
    order, result = shocks.argsort(0, kind="stable"), np.empty_like(shocks)
    ranked, share = np.take_along_axis(shocks, order, 0), TAIL_ROWS / (TAIL_ROWS + n_rows)
    np.put_along_axis(result, order, ranked + share * (ranked.mean(1)[:, None] - ranked), 0)
    return result
