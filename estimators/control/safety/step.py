"""A policy followed by the safety step."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.control.safety.limits import StepLimits
from estimators.control.safety.search import ModeSearch
from estimators.runtime.control_flow import while_loop
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.observation import LARGEST


def safeguarded(policy: nn.Module, system: ControlSystem, horizon: int, X: np.ndarray) -> nn.Module:
    """`policy` with the safety step, or as it is if no action can break a limit in one step.

    The observations `X` give the sample of the signals from which default prices follow.
    """
    signals = system.layout(horizon).split(X)[1][:, 0]
    limits = StepLimits(
        system,
        np.concatenate([system.scales.state, system.constraint_scales]),
        np.concatenate([system.violation_prices(signals), system.constraint_prices(signals)]),
        system.scales.action,
    )
    return Safeguarded(policy, limits, horizon) if len(limits.weights) else policy


class Safeguarded(nn.Module):
    """Applies a policy's action unless it breaks a limit, and otherwise that of `ModeSearch`."""

    def __init__(self, policy: nn.Module, limits: StepLimits, horizon: int) -> None:
        super().__init__()
        self.policy, self.limits, self.layout = policy, limits, limits.system.layout(horizon)

    def forward(self, rows: Tensor) -> Tensor:
        x, preview, memory = self.layout.split(rows)
        following = preview[:, min(1, self.layout.horizon - 1)]
        known = torch.cat([x, preview[:, 0], following], 1).clamp(-LARGEST, LARGEST)
        proposal = self.policy(rows)
        values = self.limits(known, proposal)
        # A loop of at most one pass, so that a safe action costs nothing more.
        return while_loop(
            lambda _: values.amax(1) > 0,
            lambda _: (ModeSearch(self.limits, known, proposal, memory).run(values),),
            (proposal,),
            1,
        )[0]
