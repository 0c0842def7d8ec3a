"""What training's stand-in for the safety step needs."""

import numpy as np
import torch
from torch import Tensor, nn

from ltof_gym.systems import ControlSystem
from ltof_gym.systems.observation import LARGEST


class Room(nn.Module):
    """How far an action leaves the next state inside each bound, in state scales."""

    sides: Tensor
    offsets: Tensor
    from_signals: Tensor

    def __init__(self, system: ControlSystem, horizon: int) -> None:
        super().__init__()
        self.system, self.layout = system, system.layout(horizon)
        scale = np.tile(system.scales.state, 2)[:, None]
        offsets = np.concatenate([-system.lower.offset, system.upper.offset])
        bounded = np.isfinite(offsets)
        self.varies = bool(system.lower.varies.any() or system.upper.varies.any())
        identity = np.eye(system.n_states)
        for name, values in {
            "sides": np.vstack([identity, -identity]),
            "offsets": offsets[:, None],
            "from_signals": np.vstack([-system.lower.selector, system.upper.selector]),
        }.items():
            self.register_buffer(name, torch.tensor((values / scale)[bounded].T))

    def forward(self, rows: Tensor, action: Tensor) -> Tensor:
        x, preview, _ = self.layout.split(rows)
        return self.after(
            x.clamp(-LARGEST, LARGEST), action, preview[:, :2].clamp(-LARGEST, LARGEST)
        )

    def after(self, x: Tensor, action: Tensor, preview: Tensor) -> Tensor:
        """The room that the preview promises after `action`."""
        following = preview[:, min(1, self.layout.horizon - 1)]
        return self.at(self.system.step(x, action, preview[:, 0]), following)

    def at(self, x: Tensor, signals: Tensor) -> Tensor:
        """The room of the state `x` under one step's signals."""
        room = x @ self.sides + self.offsets
        return room + signals @ self.from_signals if self.varies else room


def retreats(matrix: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """For each row ``m``, the change ``e`` with ``m e = 1`` and the least ``e' curvature e``."""
    ways = matrix @ np.linalg.inv(curvature)
    lengths = (ways * matrix).sum(1, keepdims=True)
    return ways / np.where(lengths > 1e-20 * lengths.max(initial=0), lengths, np.inf)
