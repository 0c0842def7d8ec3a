"""One step of a controller as tensor code, so that Python and C run the same program."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.control.feedback.design import Design
from ltof_gym.systems import ControlSystem

#: A sensor counts as silent for this many steps before its first reading, which may be anything.
NEVER_READ = 1e7
#: Compensation fades out this steeply toward an input's bound, so that off stays off.
FADE = 4.0
STATE = {
    "prediction": "the plant's state that the next readings are expected to show",
    "disturbance": "the constant load that the model lacks",
    "memory": "the last action, and the steps for which each unit must stay on or off",
    "silence": "the steps since each sensor's last usable reading",
}


class _Half(nn.Module):
    def __init__(self, system: ControlSystem, horizon: int, design: Design) -> None:
        super().__init__()
        self.system, self.layout = system, system.layout(horizon)
        self.design = Design(*(torch.tensor(np.array(part)) for part in design))  # type: ignore[arg-type]
        p = len(system.measured)
        self.state_sizes = [system.n_states, p, system.n_memory, p]


class Observe(_Half):
    """Maps ``[state, measurements, preview]`` to ``[observation, handover]``.

    The handover is the corrected state, each reading's code, the action's shift and this step's
    signals.
    """

    def __init__(self, system: ControlSystem, horizon: int, design: Design) -> None:
        super().__init__(system, horizon, design)
        first = sum(self.state_sizes)
        self.may_be_missing = range(first, first + len(system.measured))
        self.n_inputs = self.may_be_missing.stop + horizon * system.n_signals

    def forward(self, rows: Tensor) -> Tensor:
        system, design, n = self.system, self.design, self.system.n_states
        sensors, horizon = system.measured_states.tolist(), self.layout.horizon
        sizes = [*self.state_sizes, len(sensors), horizon * system.n_signals]
        x, w, memory, silence, readings, preview = rows.split(sizes, 1)
        preview = preview.reshape(len(rows), horizon, system.n_signals)

        unusual, innovations = readings - design.point[sensors], readings - x[:, sensors]
        gate = design.jump + design.drift * (silence + 1).sqrt()
        used = (unusual.abs() <= design.reach) & (innovations.abs() <= gate)
        codes = torch.where(used, 0.0, 1.0 + (readings == readings).to(rows))
        corrected = torch.cat([x, w], 1) + torch.where(used, innovations, 0.0) @ design.gain.T
        known = torch.cat([torch.where(used, unusual, 0.0), preview[:, 0] - design.point[n:]], 1)
        steady = torch.cat([design.start + known @ design.start_gain.T, w], 1)
        corrected = torch.where(silence.amin(1, True) < NEVER_READ, corrected, steady)
        silence = torch.where(used, 0.0, (silence + 1).clamp(max=NEVER_READ))

        shifts = corrected[:, n:] @ design.compensation.T
        dx, du, dd = shifts.split([n, system.n_actions, system.n_signals], 1)
        # The policy's own last action is the applied one less its shift.
        shown = memory - nn.functional.pad(du, (0, system.n_memory - system.n_actions))
        if design.compensation[n + system.n_actions :].any():
            observation = self.layout.join(corrected[:, :n] - dx, preview + dd[:, None], shown)
        else:
            observation = self.layout.join(corrected[:, :n] - dx, preview, shown)
        return torch.cat([observation, corrected, memory, silence, codes, du, preview[:, 0]], 1)


class Actuate(_Half):
    """Maps ``[handover, the policy's action]`` to ``[next state, action, codes]``."""

    def __init__(self, system: ControlSystem, horizon: int, design: Design) -> None:
        super().__init__(system, horizon, design)
        m = system.n_actions
        self.sizes = [*self.state_sizes, len(system.measured), m, system.n_signals, m]
        self.n_inputs = sum(self.sizes)

    def forward(self, rows: Tensor) -> Tensor:
        system, design, actions = self.system, self.design, self.system.actions
        x, w, memory, silence, codes, shift, signals, action = rows.split(self.sizes, 1)
        lower, upper = (actions.constant(side, rows) for side in ("lower", "upper"))
        n = system.n_inputs
        if n:
            shift = shift.clamp(FADE * (action - upper), FADE * (action - lower))
            shifted = actions.limit(action + shift, memory if system.n_memory else None)
            action = torch.cat([shifted[:, :n], action[:, n:]], 1)
        effective, load = action + w @ design.on_inputs.T, w @ design.on_states.T
        if system.linear_dynamics is None:
            # The formulas may be undefined beyond the bounds, so there their slope stands in.
            within = effective.clamp(lower, upper)
            effective, load = within, load + (effective - within) @ design.B.T
        following = system.step(x, effective, signals) + load
        memory = actions.next_memory(memory, action)
        return torch.cat([following, w, memory, silence, action, codes], 1)


class WholeStep(nn.Module):
    """`Observe`, a policy's module and `Actuate` in a row."""

    def __init__(self, observe: Observe, policy: nn.Module, actuate: Actuate) -> None:
        super().__init__()
        self.observe, self.policy, self.actuate = observe, policy, actuate
        self.may_be_missing = observe.may_be_missing

    def forward(self, rows: Tensor) -> Tensor:
        observed, size = self.observe(rows), self.observe.layout.size
        return self.actuate(torch.cat([observed[:, size:], self.policy(observed[:, :size])], 1))
