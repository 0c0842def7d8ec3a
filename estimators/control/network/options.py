"""Integer inputs as a choice among options, each with continuous inputs of its own."""

import itertools
import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from estimators.control.network.kinks import Kinks
from estimators.control.network.units import PolicyScaling
from ltof_gym import ops
from ltof_gym.ops import Array
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.transition import MAX_TRACED_SIZE

#: Integer inputs are chosen together while they have at most this many combinations.
MAX_OPTIONS = 24
#: The units of the learned offsets: of a score, and of a continuous input in its scale.
SCORE_UNIT, INPUT_UNIT = 3.0, 0.3
#: The score of an option that a dwell time or a ramp limit rules out, and what one loses for
#: leaving a state out of bounds by one scale.
RULED_OUT, UNSAFE = -1e30, 1e7


class Situation(NamedTuple):
    """What a controller knows of one step: the state, and this step's signals and the next's."""

    x: Array
    memory: Array
    now: Array
    later: Array


class OptionHead(nn.Module):
    """Takes the best-scored admissible option, and the continuous inputs that go with it.

    An option is a combination of levels of one group of integer inputs. Most plants have one
    group; with more, each chooses by itself, so the work grows with the number of inputs.

    Untrained, an option's score falls with its distance ``(a - target)' H (a - target)`` from the
    target action, and its continuous inputs make up for that distance. A linear layer adds
    `offsets` to both. All but `forward` is written over `ops`, so that training can compile it.

    Parameters
    ----------
    system : ControlSystem
    units : PolicyScaling
    curvature : ndarray of shape (n_actions, n_actions)
        ``H``, in the plant's units.
    n_features : int
    """

    curvature: Tensor

    def __init__(
        self, system: ControlSystem, units: PolicyScaling, curvature: np.ndarray, n_features: int
    ) -> None:
        super().__init__()
        self.system, self.units, n = system, units, system.n_inputs
        self.register_buffer("curvature", torch.tensor(curvature))
        self.levels, self.members, self.ends = _options(system.integer_values)
        centre, scale = units.action_centre, units.action_scale
        places = (self.levels - centre[n:]) / scale[n:] * self.members
        inverse = np.linalg.inv(curvature * np.outer(scale, scale))
        metric = np.linalg.inv(inverse[n:, n:])
        self.compensation = metric @ inverse[n:, :n] * scale[:n] / scale[n:, None]
        # Scaled so that a score is of order one for every input, however little it costs.
        size = np.sqrt(np.diag(metric))
        self.pulls = places @ (metric / np.outer(size, size)) * self.members
        self.offsets = nn.Linear(n_features, max(1, len(self.levels) * (1 + n)))
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)
        self.base = -(self.pulls * places).sum(1) / 2
        self.kinks: Kinks | None = None
        self.guarded: list[int] = []

    def adapt(self, system: ControlSystem, safety: bool) -> None:
        """Read the plant's kinks, and with `safety` the bounds that only the integers can keep."""
        self.system, self.kinks, self.guarded = system, None, []
        if system.n_states + system.n_actions > MAX_TRACED_SIZE:
            return
        with suppress(ValueError):  # A formula without a graph has no structure to read.
            self.kinks = Kinks(system, self.units.action_scale[: system.n_inputs])
            graph, columns = system.graph("step"), system.vector_sizes.action_columns
            alone = graph.depends_on(columns) & ~graph.depends_on(columns[: system.n_inputs])
            bounded = np.isfinite(system.lower.offset) | np.isfinite(system.upper.offset)
            if safety and len(self.ends) == 1:
                self.guarded = np.flatnonzero(alone & bounded).tolist()

    def forward(self, target: Tensor, features: Tensor, known: Situation) -> Tensor:
        """The admissible action for a unit-free `target`."""
        wanted = self.wanted(target, self.offsets(features).to(target), known)
        return self.system.actions.limit(wanted, known.memory)

    def wanted(self, target: Array, offsets: Array, known: Situation) -> Array:
        """The best option's action, whose continuous inputs may be outside their limits."""
        n, count = self.system.n_inputs, len(self.levels)
        scale = ops.like(self.units.action_scale, target)
        action = ops.like(self.units.action_centre, target) + scale * target
        if count:
            chosen = self.best(self.scores(target, offsets, known))
            delta = ops.matvec(self.levels.T, chosen)
            if not n:
                return delta
            own = ops.dot(offsets[:, count:].reshape(len(offsets), n, count), chosen[:, None])
            u = action[:, :n] + own * (INPUT_UNIT * scale[:n])
            u = u + ops.matvec(self.compensation.T, delta - action[:, n:])
            action = ops.concatenate([u, delta])
        return action if self.kinks is None else self.kinks(known.x, action, known.now)

    def scores(self, target: Array, offsets: Array, known: Situation) -> Array:
        """The score of each option, of shape (rows, options)."""
        actions, n = self.system.actions, self.system.n_inputs
        scores = ops.matvec(self.pulls, target[:, n:]) + ops.like(self.base, target)
        scores = scores + SCORE_UNIT * offsets[:, : len(self.levels)]
        if self.guarded:
            scores = scores - UNSAFE * self._violations(known)
        if not (actions.has_dwell or np.isfinite(actions.ramp_limits[n:]).any()):
            return scores
        lower, upper = (bound[:, None, n:] for bound in actions.bounds(known.memory))
        levels, members = ops.like(self.levels, target), ops.like(self.members, target)
        outside = ops.amax(ops.maximum(lower - levels, levels - upper) * members)
        return ops.where(outside > 0, RULED_OUT, scores)

    def best(self, scores: Array) -> Array:
        """1 for the best option of each group and 0 for the others. The last of equals wins."""
        marks = []
        for start, end in itertools.pairwise((0, *self.ends)):
            group, ranks = scores[:, start:end], ops.like(np.arange(end - start + 0.0), scores)
            ranks = ops.where(group < ops.amax(group)[:, None], -1.0, ranks)
            marks.append(ops.relu(ranks - ops.amax(ranks)[:, None] + 1.0))
        return ops.concatenate(marks)

    def _violations(self, known: Situation) -> Array:
        """How far each option leaves the guarded states out of bounds, in their scales."""
        system, units, count = self.system, self.units, len(self.levels)
        held = np.tile(units.action_centre[: system.n_inputs], (count, 1))
        blank = ops.like(np.zeros((count, 1)), known.x)
        x, now, later = (part[:, None] + blank for part in (known.x, known.now, known.later))
        tried = ops.like(np.hstack([held, self.levels]), x) + 0.0 * x[..., :1]
        outside = system.violation(system.step(x, tried, now), later)[..., self.guarded]
        # Capped, so that no overflow in the dynamics can outweigh being ruled out.
        total = ops.dot(outside, ops.like(1 / units.state_scale[self.guarded], x))
        return ops.where(total < 1e3, total, 1e3)


def _options(levels: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Each option's levels, 1 for the inputs of its group, and the option that ends each group."""
    groups: list[list[int]] = []
    for index in range(len(levels)):
        if groups and math.prod(len(levels[i]) for i in [*groups[-1], index]) <= MAX_OPTIONS:
            groups[-1].append(index)
        else:
            groups.append([index])
    blocks = [
        [*itertools.product(*(v if i in group else [np.nan] for i, v in enumerate(levels)))]
        for group in groups
    ]
    rows = [row for block in blocks for row in block]
    table = np.reshape(rows, (len(rows), len(levels)))
    return np.nan_to_num(table), 1.0 - np.isnan(table), [*itertools.accumulate(map(len, blocks))]
