"""The admissible action that violates least and is nearest to a proposal, by branch and bound.

The search is depth first, over the modes of `FormulaPieces`. A node bounds each mode. Its linear
program holds the limits that are affine or convex by then, relaxes the integers, and leaves the
rest out. So the result is exact for piecewise-linear limits. A curved limit is linearized again at
each new point, within a trust region, which finds a local optimum.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from estimators.control.safety.limits import StepLimits
from estimators.control.safety.relaxation import SPARE, TOLERANCE, NodeRelaxation
from estimators.control.safety.simplex import HUGE, NEGLIGIBLE, first_largest
from estimators.runtime.control_flow import while_loop
from ltof_gym import ops

#: The most nodes of a search, and those after which a mere gain in nearness is not pursued.
MAX_NODES, NEARNESS_NODES = 10_000, 32
#: The most linearizations of one node, and the most open branches for each mode.
MAX_PASSES, MAX_DEPTH = 12, 8


class Correction(NamedTuple):
    """An action, its weighted violation, and its distance from the proposal."""

    action: Tensor
    violation: Tensor
    distance: Tensor

    def beats(self, other: Correction, margin: Tensor | float = 0.0) -> Tensor:
        """Whether it violates less, or as little and is nearer by `margin`."""
        ties = self.violation <= other.violation * (1 + TOLERANCE)
        less = self.violation < other.violation * (1 - TOLERANCE)
        return less | (ties & (self.distance + margin < other.distance))


class State(NamedTuple):
    """The best candidate so far, and the nodes that are left."""

    action: Tensor
    violation: Tensor
    distance: Tensor
    #: Of shape (rows, depth, 2, n_modes): the bounds of each node, the current one first.
    stack: Tensor
    size: Tensor
    visits: Tensor
    #: Where the current node is linearized, within what radius, and for which time.
    point: Tensor
    radius: Tensor
    passes: Tensor


class ModeSearch:
    """One search for each row. `known` is as in `StepLimits`."""

    def __init__(self, limits: StepLimits, known: Tensor, proposal: Tensor, memory: Tensor) -> None:
        self.limits, self.known, self.proposal, self.memory = limits, known, proposal, memory
        self.actions, self.pieces = limits.system.actions, limits.pieces
        self.relaxation = NodeRelaxation(limits, known, proposal, memory)
        switches = np.ones((self.pieces.n_switches, self.actions.table.shape[1]))
        switches[:, 0] = 0.0
        self.levels = ops.like(np.vstack([self.actions.table, switches]), known)

    def run(self, values: Tensor) -> Tensor:
        """The best action, given the limits' `values` at the proposal."""
        counts = [len(levels) - 1 for levels in self.actions.levels]
        depth = 1 + sum(min(count, MAX_DEPTH) for count in counts) + self.pieces.n_switches
        stack, zero = (
            self.relaxation.root[:, None].expand(-1, depth, -1, -1),
            torch.zeros_like(values[:, :1]),
        )
        first = self._rated(self.proposal, values)
        start = State(*first, stack, zero + 1, zero, self.proposal, zero + HUGE, zero)
        return while_loop(
            lambda *state: State(*state).size[:, 0] > 0,
            lambda *state: self._visit(State(*state)),
            start,
            MAX_NODES,
        )[0]

    def _rated(self, action: Tensor, values: Tensor) -> Correction:
        violation = self.relaxation.violation(values)
        # What the tolerance forgives counts as distance, so that an action without any wins.
        distance = self.relaxation.distance(action) + 1e5 * values.clamp(0, TOLERANCE).sum(1, True)
        finite = distance + values.abs().sum(1, True) < torch.inf
        return Correction(action, torch.where(finite, violation, torch.inf), distance)

    def _visit(self, state: State) -> State:
        """Solve the current node, and then linearize it again, split it or drop it."""
        node, best = state.stack[:, 0], Correction(*state[:3])
        solved = self.relaxation.solve(node, state.point, state.radius)
        action = self.actions.admissible(solved.action, self.memory)
        values = self.limits(self.known, action)
        found = self._rated(action, values)
        better = found.beats(best)
        best = Correction(*(torch.where(better, *pair) for pair in zip(found, best, strict=True)))
        bound = Correction(action, solved.violation, self.relaxation.distance(solved.action))
        promising = bound.beats(best, torch.where(state.visits < NEARNESS_NODES, 1e-3, HUGE))
        state = state._replace(**best._asdict(), visits=state.visits + 1)

        stack, split = state.stack.roll(-1, 1), torch.zeros_like(promising)
        if len(self.levels):
            unsettled = self._unsettled(node, solved.action, action, values > 0)
            split = promising & (unsettled.amax(1, True) > 0)
            children = self._children(node, solved.modes, first_largest(unsettled))
            deeper = torch.cat([children, state.stack[:, 1:]], 1)[:, :-1]
            stack = torch.where(split[..., None, None], deeper, stack)
        size = (state.size + torch.where(split, 1.0, -1.0)).clamp(max=stack.shape[1])
        zero = torch.zeros_like(size)
        following = State(*best, stack, size, state.visits, self.proposal, zero + HUGE, zero)
        if not self.pieces.curved.any():
            return following
        again, retry = self._retried(state, solved, found, values)
        again = again & ~split & (promising | better | (best.violation > 0))
        return State(
            *(
                torch.where(again.view(-1, *[1] * (new.ndim - 1)), new, old)
                for new, old in zip(retry, following, strict=True)
            )
        )

    def _unsettled(self, node: Tensor, relaxed: Tensor, action: Tensor, broken: Tensor) -> Tensor:
        """1 for each open mode that is fractional, or that a broken limit needs."""
        needs = ops.like(self.pieces.needs[:, : broken.shape[1]].T, node)
        moved = (relaxed - action).abs() / self.limits.constant("action_scale", node)
        switches = node.new_zeros(len(node), self.pieces.n_switches)
        fractional = torch.cat([moved[:, self.actions.n_inputs :], switches], 1) > NEGLIGIBLE
        wanted = fractional | (broken.to(node.dtype) @ needs > 0)
        return (wanted & (node[:, 0] < node[:, 1])).to(node.dtype)

    def _children(self, node: Tensor, modes: Tensor, chosen: Tensor) -> Tensor:
        """The node's two parts on either side of the `chosen` mode's value, the nearer first."""
        low, high, levels = node[:, 0], node[:, 1], self.levels
        passed = (levels <= modes[..., None]) & (levels < high[..., None])
        below = torch.where(passed, levels, -HUGE).amax(2).maximum(low)
        above = torch.where(levels > below[..., None], levels, HUGE).amin(2)
        down = torch.stack([low, torch.where(chosen > 0, below, high)], 1)
        up = torch.stack([torch.where(chosen > 0, above, low), high], 1)
        rises = (chosen * (2 * modes > below + above)).amax(1, True)[..., None] > 0
        return torch.stack([torch.where(rises, up, down), torch.where(rises, down, up)], 1)

    def _retried(
        self, state: State, solved: NodeRelaxation.Solution, found: Correction, values: Tensor
    ) -> tuple[Tensor, State]:
        """Whether a curved limit calls for another linearization of the node, and its state."""
        scale = self.limits.constant("action_scale", values)
        curved = ops.like(self.pieces.curved, values) * solved.holds
        broken = (torch.where(values <= 0, 0.0, curved)).amax(1, True) > 0
        step = ((found.action - solved.point).abs() / scale).amax(1, True)
        stalls = step <= SPARE
        # Where a limit is flat at the proposal, the search starts anew from off the centre.
        restarts = stalls & (state.passes == 0)
        elsewhere = self.limits.constant("restart", values)
        advances = self.relaxation.violation(values * solved.holds) <= solved.violation_at_point
        point = torch.where(restarts, elsewhere, torch.where(advances, found.action, solved.point))
        radius = torch.where(advances | restarts, state.radius, step / 2)
        again = broken & (restarts | ~stalls) & (state.passes < MAX_PASSES)
        return again, state._replace(point=point, radius=radius, passes=state.passes + 1)
