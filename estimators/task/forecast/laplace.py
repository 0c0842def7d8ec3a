"""The forecast that older saved models hold. No fit makes one."""

import torch
from torch import Tensor, nn

from estimators.task.networks import ScaledNetwork


class LaplaceForecast(nn.Module):
    """Maps features to ``[mean, mean absolute error]`` of the parameters, by two networks."""

    mean: ScaledNetwork
    log_deviation: ScaledNetwork

    def forward(self, rows: Tensor) -> Tensor:
        relative = self.log_deviation.scaled(rows).clamp(-8.0, 8.0).to(rows.dtype)
        return torch.cat([self.mean(rows), self.log_deviation.outputs.inverse(relative).exp()], 1)
