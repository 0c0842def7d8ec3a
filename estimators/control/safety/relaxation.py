"""The linear program at one node of the safety step's search."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from estimators.control.safety.limits import StepLimits
from estimators.control.safety.simplex import HUGE, minimize_hinges
from ltof_gym import ops

#: A correction keeps this share of a limit's scale from it, against rounding error.
SPARE = 1e-9
#: It keeps this far from a jump, whose side single precision must not mistake.
JUMP_SPARE = 2e-6
#: Violations that differ by less than this share of a scale count as equal.
TOLERANCE = 5e-7
#: Beside limits that weigh at most 1, these rank the terms: the inputs' own limits come first,
#: then the borders of the node's piece, and nearness to the proposal last.
INPUT_WEIGHT, BORDER_WEIGHT, NEARNESS_WEIGHT = 1e6, 1e4, 1e-10
#: Moving an integer input counts this many times as far, so it stays where the others suffice.
INTEGER_DISTANCE = 100.0


class NodeRelaxation:
    """Minimizes the weighted violation of linearized limits, then the change of the action.

    Its variables are that change, in action scales, from the point of linearization. The first
    point of each node is `proposal`.

    Attributes
    ----------
    root : Tensor of shape (rows, 2, n_modes)
        The lowest and the highest value of each mode that the equipment allows now.
    """

    class Solution(NamedTuple):
        #: The best action, whose integers may lie between their levels, and its modes.
        action: Tensor
        modes: Tensor
        #: The least violation of the limits that the program `holds`.
        violation: Tensor
        holds: Tensor
        #: Where the limits were linearized, and their violation there.
        point: Tensor
        violation_at_point: Tensor

    def __init__(self, limits: StepLimits, known: Tensor, proposal: Tensor, memory: Tensor) -> None:
        self.limits, self.known, self.proposal = limits, known, proposal
        actions, scale = limits.system.actions, limits.action_scale
        self.n_inputs, self.n_integers = actions.n_inputs, len(actions.levels)
        self.lower, self.upper = (side.expand_as(proposal) for side in actions.bounds(memory))
        off = known.new_zeros(len(known), limits.pieces.n_switches)
        sides = ((self.lower, off), (self.upper, off + 1))
        self.root = torch.stack([torch.cat([a[:, self.n_inputs :], b], 1) for a, b in sides], 1)

        faces = np.pad(actions.inputs.G, ((0, 0), (0, self.n_integers)))
        sizes, identity = np.abs(faces) @ scale, np.eye(len(scale))
        faces, ceilings = (faces / sizes[:, None]).T, actions.inputs.h / sizes
        self.faces, self.ceilings = ops.like(faces, known), ops.like(ceilings, known)
        own = np.hstack([identity, -identity, identity, faces * scale[:, None]])
        self.own_slopes = ops.like(own, known).expand(len(known), -1, -1)
        self.scale = limits.constant("action_scale", known)
        self.lengths = np.repeat([1.0, INTEGER_DISTANCE], [self.n_inputs, self.n_integers])

    def violation(self, values: Tensor) -> Tensor:
        """The weighted violation of limits with these values, of shape (rows, 1)."""
        return (values - TOLERANCE).relu() @ self.limits.constant("weights", values)[:, None]

    def distance(self, action: Tensor) -> Tensor:
        """The weighted 1-norm of the change from the proposal, of shape (rows, 1)."""
        weights = self.lengths / self.limits.action_scale
        return (action - self.proposal).abs() @ ops.like(weights[:, None], action)

    def solve(self, node: Tensor, point: Tensor, radius: Tensor) -> NodeRelaxation.Solution:
        """The program within the bounds of `node`, and within `radius` scales of `point`."""
        n, m, k = len(self.scale), len(self.limits.weights), self.n_integers
        point, lower, upper = self._box(node, point, radius)
        values, slopes = self.limits.linearize(self.known, point, node[:, 0, k:], node[:, 1, k:])
        # Where a slope is infinite, as that of a root at zero, the chain rule may give NaN.
        slopes = torch.where(slopes.abs() < HUGE, slopes, 0.0)
        needs = ops.like(self.limits.pieces.needs & ~self.limits.pieces.convex, node)
        holds = (node[:, 0] < node[:, 1]).to(node.dtype) @ needs == 0

        # A switch that is off keeps its value negative, and one that is on keeps it positive.
        sides = (1 - 2 * node[:, 0, k:]) / slopes[..., m:].abs().sum(1).clamp(min=1 / HUGE)
        units = torch.cat([torch.ones_like(values[:, :m]), sides], 1)
        spare = np.concatenate([np.full(m, SPARE), JUMP_SPARE * self.limits.pieces.jumps])
        box = (lower - point) / self.scale, (point - upper) / self.scale
        faces = point @ self.faces - self.ceilings
        residuals = [torch.zeros_like(point), *box, faces, values * units + ops.like(spare, node)]

        n_own, nearness = self.own_slopes.shape[2], NEARNESS_WEIGHT * self.lengths
        weights = np.pad(self.limits.weights, (0, sides.shape[1]), constant_values=BORDER_WEIGHT)
        weights = ops.like(weights, node) * holds
        own = np.pad(nearness, (0, n_own - n), constant_values=INPUT_WEIGHT)
        best = minimize_hinges(
            torch.cat([self.own_slopes, slopes * units[:, None]], 2),
            torch.cat(residuals, 1).clamp(-HUGE, HUGE),
            ops.like(np.pad(-nearness, (0, n_own - n + values.shape[1])), node),
            torch.cat([ops.like(own, node).expand(len(node), -1), weights], 1),
        )
        action = (point + best[:, :n] * self.scale).clamp(lower, upper)
        return self.Solution(
            action,
            torch.cat([action[:, self.n_inputs :], (best[:, n_own + m :] > 0).to(node.dtype)], 1),
            ((best[:, n_own:] - ops.like(TOLERANCE + 2 * spare, node)).relu() * weights).sum(
                1, True
            ),
            holds[:, :m],
            point,
            self.violation(values[:, :m] * holds[:, :m]),
        )

    def _box(self, node: Tensor, point: Tensor, radius: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`point` within the node, and the lowest and highest action of the program."""
        n, k = self.n_inputs, self.n_integers
        reach = (radius * self.scale)[:, :n]
        u = point[:, :n].clamp(self.lower[:, :n], self.upper[:, :n])
        lower = torch.cat([self.lower[:, :n].maximum(u - reach), node[:, 0, :k]], 1)
        upper = torch.cat([self.upper[:, :n].minimum(u + reach), node[:, 1, :k]], 1)
        return point.clamp(lower, upper), lower, upper
