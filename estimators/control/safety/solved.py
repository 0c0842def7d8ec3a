"""The safety step by a solver, for plants that are too large to tabulate, or nonlinear."""

import numpy as np
import torch
from scipy.linalg import block_diag

from estimators.control.safety.tabulated import SPARE, Room
from ltof_gym.solvers.external import daqp
from ltof_gym.systems import is_linear

#: A nonlinear plant is linearised up to this many times.
LINEARISATIONS = 6


class SolvedSafety:
    """Finds the safe admissible action nearest to an unsafe one, as a one-step MIQP.

    An integer input is its lowest level plus ordered binary increments.
    """

    def __init__(self, room: Room, curvature: np.ndarray) -> None:
        self.room, system = room, room.system
        n, self.scale = system.n_inputs, system.scales.action
        gaps = [np.diff(levels)[None] for levels in system.actions.levels]
        self.decoder = block_diag(np.diag(self.scale[:n]), *gaps).reshape(system.n_actions, -1)
        order = block_diag(np.zeros((0, n)), *(np.diff(np.eye(g.size), axis=0) for g in gaps))
        faces = system.actions.inputs.G @ self.decoder[:n]
        self.face_sizes = np.linalg.norm(faces, axis=1)
        self.fixed_rows = np.vstack([faces / self.face_sizes[:, None], order])
        self.curvature = curvature / np.mean(np.diag(curvature) * self.scale**2)
        self.is_binary = np.arange(self.decoder.shape[1]) >= n
        self.owner = np.repeat(np.arange(n, system.n_actions), [g.size for g in gaps])
        self.reached = np.concatenate([[], *(levels[1:] for levels in system.actions.levels)])
        self.push = None
        if is_linear(system):
            self.push = room.sides.numpy().T @ system.B  # type: ignore[attr-defined]

    def __call__(self, row: np.ndarray, action: np.ndarray, room: np.ndarray) -> np.ndarray:
        """A safe action for this observation, or else `action`, which leaves `room`."""
        memory = row[None, self.room.layout.memory_columns]
        if self.push is not None:
            found = self._solve(action, action, room - 10 * SPARE, self.push, memory)
            return action if found is None else found
        point = action
        for attempt in range(LINEARISATIONS + 1):
            moved = point + 1e-6 * np.vstack([0 * point, np.diag(self.scale)])
            with torch.no_grad():
                rooms = self.room(torch.tensor(row).expand(len(moved), -1), torch.tensor(moved))
            room, *beside = rooms.numpy()
            if room.min() >= 0:
                return point
            push = (np.array(beside) - room).T / (1e-6 * self.scale)
            found = self._solve(action, point, room - 1e-7 * 4**attempt, push, memory)
            if found is None:
                break
            point = found
        return action

    def _solve(
        self,
        action: np.ndarray,
        point: np.ndarray,
        room: np.ndarray,
        push: np.ndarray,
        memory: np.ndarray,
    ) -> np.ndarray | None:
        """The action nearest `action` with ``room + push @ (a - point) >= 0``, if any."""
        actions, n = self.room.system.actions, self.room.system.n_inputs
        lower, upper = (bound.ravel() for bound in actions.bounds(memory))
        origin = np.concatenate([action[:n], actions.lowest])
        room = room + push @ (origin - point)
        if not (np.isfinite(push).all() and room.min() > -1e15):
            return None
        low, high = (
            np.concatenate([(b - origin)[:n] / self.scale[:n], self.reached <= b[self.owner]])
            for b in (lower, upper)
        )
        faces = (actions.inputs.h - actions.inputs.G @ action[:n]) / self.face_sizes
        rows = np.vstack([-push @ self.decoder, self.fixed_rows])
        limits = np.concatenate([room, faces, np.zeros(len(self.fixed_rows) - len(faces))])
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
