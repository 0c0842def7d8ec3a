"""The safety steps that saved files of version 0.1 hold, kept so that they predict as they did.

Nothing builds these classes. Loading fills in their attributes.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from estimators.runtime.runner import Runner
from ltof_gym.solvers.external import daqp
from ltof_gym.systems.observation import LARGEST

SPARE, LINEARIZATIONS = 1e-9, 6


def released_runner(runner: Runner, repair: Any) -> Runner:
    """One runner for what a policy's ``runner_`` and ``repair_`` did together."""
    if isinstance(repair, SolvedSafety):
        return Runner(SolverSafeguarded(runner, repair), runner.n_inputs)
    return runner if repair is None else repair


class _Saved:
    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class StateSlack(_Saved, nn.Module):
    """How far an action leaves the next state inside each bound, in state scales."""

    def forward(self, rows: Tensor, action: Tensor) -> Tensor:
        x, preview, _ = self.layout.split(rows)
        x, preview = x.clamp(-LARGEST, LARGEST), preview[:, :2].clamp(-LARGEST, LARGEST)
        slack = self.system.step(x, action, preview[:, 0]) @ self.sides + self.offsets
        return slack + preview[:, -1] @ self.from_signals if self.varies else slack


class Flagged(_Saved, nn.Module):
    """A policy's action, its slack to each state bound, and the sum of the negative ones."""

    def forward(self, rows: Tensor) -> Tensor:
        action = self.policy(rows)
        slack = self.room(rows, action)
        return torch.cat([action, slack, slack.clamp(max=0).sum(1, keepdim=True)], 1)


class Tabulated(_Saved, nn.Module):
    """The step for a small linear plant, from tables of a Fourier-Motzkin elimination."""

    def forward(self, rows: Tensor) -> Tensor:
        actions, n = self.room.system.actions, self.room.system.n_inputs
        action, memory = self.policy(rows), rows[:, self.room.layout.memory_columns]
        margin, (lower, upper) = self.room(rows, action), actions.bounds(memory)
        u, delta = action[:, :n], action[:, n:]
        faces = actions.inputs.constant("h", u) - u @ actions.inputs.constant("G", u).T
        inside = [(action - lower)[:, self.limited[0]], (upper - action)[:, self.limited[1]], faces]
        # The slack of every inequality at these continuous inputs, with the integers at zero.
        slack = torch.cat([margin - SPARE, torch.cat(inside, 1) / self.limit_scale], 1)
        slack = slack + delta @ self.effect

        worst = ((slack @ self.checks)[:, None] - self.thresholds).amin(2)
        allowed = worst >= 0
        if actions.levels and (actions.has_dwell or actions.has_ramps):
            low, high = lower[:, None, n:], upper[:, None, n:]
            allowed = allowed & ((self.combinations >= low) & (self.combinations <= high)).all(2)
        nearness = torch.where(allowed, delta @ self.distance[:-1] + self.distance[-1], -np.inf)
        choice = nearness.argmax(1)[:, None, None].expand(-1, 1, delta.shape[1])
        delta = self.combinations.expand(len(rows), -1, -1).gather(1, choice)[:, 0]
        if n:
            u = u + self._move(slack - delta @ self.effect) * self.input_scale
        safe = actions.limit(torch.cat([u, delta], 1), memory)
        replace = (margin.amin(1) < 0) & (nearness.amax(1) > -np.inf)
        return torch.where(replace[:, None], safe, action)

    def _move(self, slack: Tensor) -> Tensor:
        """A change of the continuous inputs that leaves no slack negative."""
        start, moves = slack.clamp(max=0) @ self.retreat, []
        for index in range(start.shape[1]):
            move = start[:, index : index + 1]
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


class SolvedSafety(_Saved):
    """The step for other plants: the nearest safe action, as a one-step MIQP."""

    def __call__(self, row: np.ndarray, action: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """A safe action for this observation, or else `action`, which leaves `margin`."""
        memory = row[None, self.room.layout.memory_columns]
        if self.push is not None:
            found = self._solve(action, action, margin - 10 * SPARE, self.push, memory)
            return action if found is None else found
        point = action
        for attempt in range(LINEARIZATIONS + 1):
            moved = point + 1e-6 * np.vstack([0 * point, np.diag(self.scale)])
            with torch.no_grad():
                margins = self.room(torch.tensor(row).expand(len(moved), -1), torch.tensor(moved))
            margin, *beside = margins.numpy()
            if margin.min() >= 0:
                return point
            push = (np.array(beside) - margin).T / (1e-6 * self.scale)
            found = self._solve(action, point, margin - 1e-7 * 4**attempt, push, memory)
            if found is None:
                break
            point = found
        return action

    def _solve(
        self,
        action: np.ndarray,
        point: np.ndarray,
        margin: np.ndarray,
        push: np.ndarray,
        memory: np.ndarray,
    ) -> np.ndarray | None:
        """The action nearest `action` with ``margin + push @ (a - point) >= 0``, if any."""
        actions, n = self.room.system.actions, self.room.system.n_inputs
        lower, upper = (bound.ravel() for bound in actions.bounds(memory))
        origin = np.concatenate([action[:n], actions.lowest])
        margin = margin + push @ (origin - point)
        if not (np.isfinite(push).all() and margin.min() > -1e15):
            return None
        low, high = (
            np.concatenate([(b - origin)[:n] / self.scale[:n], self.reached <= b[self.owner]])
            for b in (lower, upper)
        )
        faces = (actions.inputs.h - actions.inputs.G @ action[:n]) / self.face_sizes
        rows = np.vstack([-push @ self.decoder, self.fixed_rows])
        limits = np.concatenate([margin, faces, np.zeros(len(self.fixed_rows) - len(faces))])
        # b² - b is zero at binaries, and makes the Hessian definite.
        convex = 1e-3 * self.is_binary
        weighted = self.decoder.T @ self.curvature
        sense = np.pad(daqp.BINARY * (self.is_binary & (low < high)), (0, len(rows)))
        variables = daqp.solve_once(
            weighted @ self.decoder + np.diag(convex),
            weighted @ (origin - action) - convex / 2,
            rows,
            np.concatenate([low, np.full(len(rows), -np.inf)]),
            np.concatenate([high, limits]),
            sense,
            SPARE,
        )
        if variables is None:
            return None
        return actions.admissible((origin + self.decoder @ variables)[None], memory)[0]


class SolverSafeguarded(nn.Module):
    """Sends the rows that a `Flagged` runner finds unsafe to `SolvedSafety`."""

    def __init__(self, flagged: Runner, solver: SolvedSafety) -> None:
        super().__init__()
        self.flagged, self.solver = flagged, solver

    def forward(self, rows: Tensor) -> Tensor:
        observations, n = rows.numpy(), self.solver.room.system.n_actions
        results = self.flagged(observations)
        for index in np.flatnonzero(results[:, -1] < 0):
            action, margins = np.split(results[index, :-1], [n])
            results[index, :n] = self.solver(observations[index], action, margins)
        return torch.from_numpy(results[:, :n])
