"""From a target action to an admissible one, through a differentiable rounding layer."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.rounding import RoundingLayer, straight_through
from ltof_gym.systems import ControlSystem

#: Sweeps go on until the error has shrunk to this share, which is left to the network.
BOX_TOLERANCE, MAX_SWEEPS = 0.15, 3


class RoundingHead(nn.Module):
    """Approximates the admissible action ``a`` with the least ``(a - target)' H (a - target)``.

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
    face_steps: Tensor
    reflection: Tensor
    compensation: Tensor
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
        face_steps = faces * unit @ inverse
        overlap = face_steps @ (faces * unit).T
        sizes = np.sqrt(np.diag(overlap))
        lipschitz = np.linalg.eigvalsh(overlap / np.outer(sizes, sizes)).max(initial=1.0)

        extremes = np.linalg.eigvalsh(H)[[0, -1]]
        penalty = np.sqrt(max(extremes[0], 0.01) * extremes[1])
        reflection = 2 * penalty * np.linalg.inv(H + penalty * identity) - identity

        rate = np.linalg.norm(reflection, 2)
        self.sweeps = sum(bool(rate**k > BOX_TOLERANCE) for k in range(1, MAX_SWEEPS + 1))

        gaps = np.diff(actions.table)
        coarseness = gaps.max(1) / (unit * np.sqrt(np.diag(inverse)))[n:]
        self.order = np.argsort(-coarseness, kind="stable").tolist()
        compensation = np.zeros_like(H)
        for done in range(1, len(self.order) + 1):
            fixed = [n + index for index in self.order[:done]]
            following = [n + self.order[done]] if done < len(self.order) else list(range(n))
            response = np.linalg.solve(inverse[np.ix_(fixed, fixed)], inverse[fixed])
            compensation[np.ix_(fixed, following)] = response[:, following]

        raw = unit / unit[:, None]
        for name, values in {
            "curvature": curvature,
            "faces": faces.T,
            "limits": actions.inputs.h,
            "face_steps": face_steps * unit / (lipschitz * sizes[:, None] ** 2),
            "reflection": reflection * raw,
            "compensation": (compensation * raw)[n:],
            "midpoints": actions.midpoints,
            "gaps": gaps,
        }.items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, target: Tensor, memory: Tensor, features: Tensor) -> Tensor:
        """The admissible action for a `target` in the plant's units."""
        lower, upper = self.actions.bounds(memory if self.actions.has_ramps else memory.detach())
        unclipped = self._split(target, lower, upper)
        relaxed = unclipped.clamp(lower, upper)
        if self.rounding is None:
            return self.actions.limit(relaxed, memory) if len(self.limits) else relaxed
        n = self.actions.n_inputs
        u, delta = unclipped[:, :n], relaxed[:, n:]
        if len(self.order) > 1:
            with torch.no_grad():
                compensated = self._compensated(
                    unclipped[:, n:], delta, lower[..., n:], upper[..., n:]
                )
            delta = straight_through(compensated, delta)
        delta = self.rounding(delta, features)
        if self.actions.has_dwell or self.actions.has_ramps:
            delta = self._within_locks(delta, memory, lower[..., n:], upper[..., n:])
        if not n:
            return delta
        u = torch.addmm(u, (delta - relaxed[:, n:]).detach(), self.compensation[:, :n])
        if self.actions.has_ramps:
            return self.actions.limit(torch.cat([u, delta], 1), memory)
        u = self.actions.inputs.retract(u.clamp(lower[..., :n], upper[..., :n]))
        return torch.cat([u, delta], 1)

    def _split(self, target: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        """A point that clips to about the relaxed optimum, by Peaceman-Rachford splitting."""
        if len(self.limits):
            excess = torch.addmm(self.limits, target, self.faces, beta=-1).relu()
            target = torch.addmm(target, excess, self.face_steps, alpha=-1)
        unclipped = target
        for _ in range(self.sweeps):
            mirrored = torch.add(unclipped + target, unclipped.clamp(lower, upper), alpha=-2)
            unclipped = torch.addmm(target, mirrored, self.reflection, alpha=-1)
        return unclipped

    def _compensated(
        self, unclipped: Tensor, relaxed: Tensor, lower: Tensor, upper: Tensor
    ) -> Tensor:
        """Each relaxed integer, moved to make up for rounding those before it."""
        compensation = self.compensation[:, self.actions.n_inputs :]
        errors = self.actions.constant("lowest", relaxed) - relaxed
        for index in self.order[:-1]:
            column = slice(index, index + 1)
            value = unclipped[:, column].clamp(lower[..., column], upper[..., column])
            rise = (value >= self.midpoints[index]).to(value) @ self.gaps[index, :, None]
            unclipped = torch.addcmul(unclipped, errors[:, column] + rise, compensation[index])
        return unclipped.clamp(lower, upper)

    def _within_locks(self, delta: Tensor, memory: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        held = delta.detach().clamp(lower.detach(), upper.detach())
        if not delta.requires_grad:
            return held
        # A locked input repeats the last decision, so that decision answers for its cost.
        previous = memory[:, self.actions.n_inputs : len(self.actions.names)]
        return straight_through(held, torch.where(lower == upper, previous, delta))
