"""From the action that a network would like to one that is admissible."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.rounding import RoundingLayer, straight_through
from ltof_gym.systems import ControlSystem

#: Sweeps go on until the error has shrunk to this share, which is left to the network.
BOX_TOLERANCE, MAX_SWEEPS = 0.15, 3


class ActionHead(nn.Module):
    """Approximates the admissible action ``a`` with the least ``(a - wish)' H (a - wish)``.

    It first finds the relaxed optimum. It then rounds the integers one by one, coarsest first,
    and each later input, the continuous ones last, makes up for the errors so far. So the work
    grows with the number of inputs and not with that of their combinations.

    Parameters
    ----------
    system : ControlSystem
    curvature : ndarray of shape (n_actions, n_actions)
        ``H``, in the plant's units.
    rounding : RoundingLayer, or None for a plant without integer inputs
    """

    curvature: Tensor
    faces: Tensor
    limits: Tensor
    retreat: Tensor
    reflection: Tensor
    amends: Tensor
    midpoints: Tensor
    gaps: Tensor

    def __init__(
        self, system: ControlSystem, curvature: np.ndarray, rounding: RoundingLayer | None
    ) -> None:
        super().__init__()
        actions = self.actions = system.actions
        self.rounding, n = rounding, system.n_inputs
        unit = 1 / np.sqrt(np.diag(curvature))
        H, identity = curvature * np.outer(unit, unit), np.eye(len(unit))
        inverse = np.linalg.inv(H)

        faces = np.pad(actions.inputs.G, ((0, 0), (0, system.n_integers)))
        retreat = faces * unit @ inverse
        overlap = retreat @ (faces * unit).T
        sizes = np.sqrt(np.diag(overlap))
        crowding = np.linalg.eigvalsh(overlap / np.outer(sizes, sizes)).max(initial=1.0)

        extremes = np.linalg.eigvalsh(H)[[0, -1]]
        stiffness = np.sqrt(max(extremes[0], 0.01) * extremes[1])
        reflection = 2 * stiffness * np.linalg.inv(H + stiffness * identity) - identity

        rate = np.linalg.norm(reflection, 2)
        self.sweeps = sum(bool(rate**k > BOX_TOLERANCE) for k in range(1, MAX_SWEEPS + 1))

        gaps = np.diff(actions.table)
        coarseness = gaps.max(1) / (unit * np.sqrt(np.diag(inverse)))[n:]
        self.order = np.argsort(-coarseness, kind="stable").tolist()
        amends = np.zeros_like(H)
        for done in range(1, len(self.order) + 1):
            fixed = [n + index for index in self.order[:done]]
            following = [n + self.order[done]] if done < len(self.order) else list(range(n))
            response = np.linalg.solve(inverse[np.ix_(fixed, fixed)], inverse[fixed])
            amends[np.ix_(fixed, following)] = response[:, following]

        raw = unit / unit[:, None]
        for name, values in {
            "curvature": curvature,
            "faces": faces.T,
            "limits": actions.inputs.h,
            "retreat": retreat * unit / (crowding * sizes[:, None] ** 2),
            "reflection": reflection * raw,
            "amends": (amends * raw)[n:],
            "midpoints": actions.midpoints,
            "gaps": gaps,
        }.items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, wish: Tensor, memory: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """The admissible action, and the relaxed one from which it was rounded."""
        lower, upper = self.actions.bounds(memory if self.actions.has_ramps else memory.detach())
        pressed = self._press(wish, lower, upper)
        relaxed = pressed.clamp(lower, upper)
        if self.rounding is None:
            action = self._within_faces(relaxed, memory)
            return action, action
        n = self.actions.n_inputs
        u, delta = pressed[:, :n], relaxed[:, n:]
        if len(self.order) > 1:
            with torch.no_grad():
                amended = self._amended(pressed[:, n:], delta, lower[..., n:], upper[..., n:])
            delta = straight_through(amended, delta)
        delta = self.rounding(delta, features)
        if self.actions.has_dwell or self.actions.has_ramps:
            delta = self._within_locks(delta, memory, lower[..., n:], upper[..., n:])
        if not n:
            return delta, relaxed
        u = torch.addmm(u, (delta - relaxed[:, n:]).detach(), self.amends[:, :n])
        if self.actions.has_ramps:
            return self.actions.limit(torch.cat([u, delta], 1), memory), relaxed
        u = self.actions.inputs.retract(u.clamp(lower[..., :n], upper[..., :n]))
        return torch.cat([u, delta], 1), relaxed

    def _press(self, wish: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        """A point that clips to about the relaxed optimum, by Peaceman-Rachford splitting."""
        if len(self.limits):
            excess = torch.addmm(self.limits, wish, self.faces, beta=-1).relu()
            wish = torch.addmm(wish, excess, self.retreat, alpha=-1)
        pressed = wish
        for _ in range(self.sweeps):
            mirrored = torch.add(pressed + wish, pressed.clamp(lower, upper), alpha=-2)
            pressed = torch.addmm(wish, mirrored, self.reflection, alpha=-1)
        return pressed

    def _amended(self, pressed: Tensor, relaxed: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        """Each relaxed integer, moved to make up for rounding those before it."""
        amends = self.amends[:, self.actions.n_inputs :]
        errors = self.actions.constant("lowest", relaxed) - relaxed
        for index in self.order[:-1]:
            column = slice(index, index + 1)
            value = pressed[:, column].clamp(lower[..., column], upper[..., column])
            rise = (value >= self.midpoints[index]).to(value) @ self.gaps[index, :, None]
            pressed = torch.addcmul(pressed, errors[:, column] + rise, amends[index])
        return pressed.clamp(lower, upper)

    def _within_locks(self, delta: Tensor, memory: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        held = delta.detach().clamp(lower.detach(), upper.detach())
        if not delta.requires_grad:
            return held
        # A locked input repeats the last decision, so that decision answers for its cost.
        previous = memory[:, self.actions.n_inputs : len(self.actions.names)]
        return straight_through(held, torch.where(lower == upper, previous, delta))

    def _within_faces(self, action: Tensor, memory: Tensor) -> Tensor:
        return self.actions.limit(action, memory) if len(self.limits) else action
