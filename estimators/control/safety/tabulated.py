"""The safety step, in tensor code: keep the next state in bounds if any admissible action can."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor, nn

from estimators.control.safety.elimination import eliminate
from ltof_gym.systems import ControlSystem, is_linear
from ltof_gym.systems.observation import LARGEST

#: A replacement keeps this share of a state's scale from the bound, against rounding error.
SPARE = 1e-9
#: The most inequalities times integer combinations that are tabulated.
MAX_TABLE = 20_000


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


class Flagged(nn.Module):
    """A policy's action, the room that it leaves to each state bound, and the total lack."""

    def __init__(self, policy: nn.Module, room: Room) -> None:
        super().__init__()
        self.policy, self.room = policy, room

    def forward(self, rows: Tensor) -> Tensor:
        action = self.policy(rows)
        room = self.room(rows, action)
        return torch.cat([action, room, room.clamp(max=0).sum(1, keepdim=True)], 1)


class Tabulated(nn.Module):
    """A policy with an exact safety step for a small linear plant. Build it with `tabulate`.

    With the continuous inputs eliminated beforehand, one matrix product tells which integer
    combinations leave a safe action. The nearest is taken, and each continuous input is then
    clipped to the interval that the earlier ones leave it.
    """

    matrix: Tensor
    limit_scale: Tensor
    input_scale: Tensor
    combinations: Tensor
    effect: Tensor
    checks: Tensor
    thresholds: Tensor
    distance: Tensor
    retreat: Tensor

    def __init__(
        self, policy: nn.Module, room: Room, limited: list[list[int]], tables: dict[str, np.ndarray]
    ) -> None:
        super().__init__()
        self.policy, self.room, self.limited = policy, room, limited
        for name, values in tables.items():
            self.register_buffer(name, torch.tensor(np.ascontiguousarray(values)))

    def forward(self, rows: Tensor) -> Tensor:
        actions, n = self.room.system.actions, self.room.system.n_inputs
        action, memory = self.policy(rows), rows[:, self.room.layout.memory_columns]
        room, (lower, upper) = self.room(rows, action), actions.bounds(memory)
        u, delta = action[:, :n], action[:, n:]
        faces = actions.inputs.constant("h", u) - u @ actions.inputs.constant("G", u).T
        inside = [(action - lower)[:, self.limited[0]], (upper - action)[:, self.limited[1]], faces]
        # The slack of every inequality at these continuous inputs, with the integers at zero.
        slack = torch.cat([room - SPARE, torch.cat(inside, 1) / self.limit_scale], 1)
        slack = slack + delta @ self.effect

        worst = ((slack @ self.checks)[:, None] - self.thresholds).amin(2)
        allowed = worst >= 0
        if actions.levels and (actions.has_dwell or actions.has_ramps):
            low, high = lower[:, None, n:], upper[:, None, n:]
            allowed = allowed & ((self.combinations >= low) & (self.combinations <= high)).all(2)
        nearness = torch.where(allowed, delta @ self.distance[:-1] + self.distance[-1], -math.inf)
        choice = nearness.argmax(1)[:, None, None].expand(-1, 1, delta.shape[1])
        delta = self.combinations.expand(len(rows), -1, -1).gather(1, choice)[:, 0]
        if n:
            u = u + self._move(slack - delta @ self.effect) * self.input_scale
        safe = actions.limit(torch.cat([u, delta], 1), memory)
        replace = (room.amin(1) < 0) & (nearness.amax(1) > -math.inf)
        return torch.where(replace[:, None], safe, action)

    def _move(self, slack: Tensor) -> Tensor:
        """A change of the continuous inputs that leaves no slack negative."""
        wish, moves = slack.clamp(max=0) @ self.retreat, []
        for index in range(wish.shape[1]):
            move = wish[:, index : index + 1]
            floors, ceilings = (
                self.get_buffer(f"{side}{index}") for side in ("floors", "ceilings")
            )
            if floors.shape[1]:
                move = move.maximum((slack @ floors).amax(1, keepdim=True))
            if ceilings.shape[1]:
                move = move.minimum((slack @ ceilings).amin(1, keepdim=True))
            slack = slack - move * self.matrix[index]
            moves.append(move)
        return torch.cat(moves, 1)


def retreats(matrix: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """For each row ``m``, the change ``e`` with ``m e = 1`` and the least ``e' curvature e``."""
    ways = matrix @ np.linalg.inv(curvature)
    lengths = (ways * matrix).sum(1, keepdims=True)
    return ways / np.where(lengths > 1e-20 * lengths.max(initial=0), lengths, np.inf)


def tabulate(policy: nn.Module, room: Room, curvature: np.ndarray) -> Tabulated | None:
    """`policy` with a tabulated safety step, or None if the plant is nonlinear or too large."""
    system = room.system
    actions, n, scale = system.actions, system.n_inputs, system.scales.action
    n_combinations = math.prod(map(len, actions.levels))
    if not is_linear(system) or n_combinations > MAX_TABLE:
        return None
    ramped = np.isfinite(actions.ramp_limits[:n])
    limited = [np.flatnonzero(np.isfinite(b[:n]) | ramped) for b in (actions.lower, actions.upper)]
    limits = np.vstack([-np.eye(n)[limited[0]], np.eye(n)[limited[1]], actions.inputs.G])
    limit_scale = np.linalg.norm(limits * scale[:n], axis=1)
    push = -room.sides.numpy().T @ system.B  # type: ignore[attr-defined]
    matrix = np.vstack([push[:, :n], limits / limit_scale[:, None]]) * scale[:n]
    eliminated = eliminate(matrix)
    if eliminated is None or len(eliminated[0]) * n_combinations > MAX_TABLE:
        return None
    # A row of zeros always holds, and keeps the table from being empty.
    checks = eliminated[0] if len(eliminated[0]) else np.zeros((1, len(matrix)))
    effect = np.pad(push[:, n:], ((0, len(limits)), (0, 0))).T
    combinations = np.array(list(itertools.product(*actions.levels)))
    weighted = combinations @ np.linalg.inv(np.linalg.inv(curvature)[n:, n:])

    tables = {
        "matrix": matrix.T,
        "limit_scale": limit_scale,
        "input_scale": scale[:n],
        "combinations": combinations,
        "effect": effect,
        "checks": checks.T,
        "thresholds": combinations @ effect @ checks.T - 1e-4 * SPARE,
        "distance": np.vstack([2 * weighted.T, -(weighted * combinations).sum(1)]),
        "retreat": retreats(matrix, curvature[:n, :n] * np.outer(scale[:n], scale[:n])),
    }
    for index, step in enumerate(eliminated[1]):
        rising = step @ matrix[:, index] > 0
        tables[f"floors{index}"], tables[f"ceilings{index}"] = -step[~rising].T, step[rising].T
    return Tabulated(policy, room, [indices.tolist() for indices in limited], tables)
