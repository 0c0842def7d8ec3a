"""A compiled projection as one tensor operation, which a program holds as one instruction."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ltof_gym.solvers.native.projector import Projector


def projected(x: Tensor, params: Tensor | None, projector: Projector) -> Tensor:
    """The projection of each row of `x`, without a gradient. A row that fails is unchanged."""
    # Lets a tracer see the call, and not the NumPy within it.
    if torch.overrides.has_torch_function((x,)):
        result: Any = torch.overrides.handle_torch_function(projected, (x,), x, params, projector)
        return result
    rows = np.array(x.numpy(force=True), order="C")
    projector.project(rows, None if params is None else params.numpy(force=True))
    return torch.as_tensor(rows, device=x.device)
