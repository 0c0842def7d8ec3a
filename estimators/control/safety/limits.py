"""The limits that one action can keep or break, and their slopes."""

from functools import cached_property

import numpy as np
from torch import Tensor

from estimators.control.safety.pieces import FormulaPieces
from ltof_gym import ops
from ltof_gym._core.graph import Graph
from ltof_gym.ops import Array
from ltof_gym.systems import ControlSystem
from ltof_gym.systems._constants import HasConstants

#: The least weight of a limit, as a share of the largest. Even a limit with no price is kept.
LEAST_WEIGHT = 1e-4


class StepLimits(HasConstants):
    """The next state's bounds and the plant's constraints, each at most zero and of order one.

    A constraint that no action enters is taken at the next state. A limit that the action can't
    move in one step is left out. `known` is the state, this step's signals and the next step's.

    Parameters
    ----------
    system : ControlSystem
    scales, prices : ndarray of shape (n_states + n_constraints,)
        The usual size of each state and constraint, and the price of a unit of its violation.
    action_scale : ndarray of shape (n_actions,)
    """

    def __init__(
        self,
        system: ControlSystem,
        scales: np.ndarray,
        prices: np.ndarray,
        action_scale: np.ndarray,
    ) -> None:
        self.system, self.scales, self.prices = system, scales, prices
        self.action_scale = action_scale

    def __call__(self, known: Array, action: Array) -> Array:
        """The value of each limit, of shape (rows, len(weights))."""
        values = ops.matvec(self.constant("_matrix", known), self._quantities(known, action))
        return values + self.constant("_offset", known)

    def linearize(
        self, known: Tensor, action: Tensor, low: Tensor, high: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The limits followed by the switches of `pieces`, and their slopes in action scales.

        `low` and `high` bound each switch, as in `FormulaPieces.linearize`. The slopes have the
        shape (rows, n_actions, values).
        """
        if self._constant_slopes is None:
            values, slopes = self.pieces.linearize(ops.concatenate([action, known]), low, high)
        else:
            values = self(known, action)
            slopes = self.constant("_steering", known).expand(len(known), -1, -1)
        return values, slopes * self.constant("action_scale", known)[:, None]

    @cached_property
    def weights(self) -> np.ndarray:
        """The price of each limit's violation, as a share of the largest."""
        prices = (self.prices * self.scales)[self._all_limits[2][self._steerable]]
        return np.maximum(prices / (prices.max(initial=0.0) or 1.0), LEAST_WEIGHT)

    @cached_property
    def restart(self) -> np.ndarray:
        """An admissible action off the centre, where a limit is unlikely to be flat."""
        actions = self.system.actions
        center = np.concatenate([actions.inputs.center, (actions.lowest + actions.highest) / 2])
        return actions.admissible((center + 0.4 * self.action_scale)[None])[0]

    @cached_property
    def pieces(self) -> FormulaPieces:
        """Where the limits are linear in the action."""
        system = self.system
        if self._constant_slopes is not None:
            return FormulaPieces.affine(system.n_integers, len(self.weights))
        return FormulaPieces.read(self._graph(self), system.n_inputs, system.n_integers)

    def _quantities(self, known: Array, action: Array) -> Array:
        """The next state, the next signals, the constraints, and those taken at the next state."""
        system, n = self.system, self.system.n_states
        middle = n + system.n_signals
        x, now, following = known[:, :n], known[:, n:middle], known[:, middle:]
        after = system.step(x, action, now)
        parts = [after, following, system.constraint_values(x, action, now)]
        if system.state_only_constraints.any():
            parts.append(system.constraint_values(after, action, following))
        return ops.concatenate(parts)

    @cached_property
    def _all_limits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The limits as ``matrix @ quantities + offset``, and the entry of `scales` of each."""
        system, n, m = self.system, self.system.n_states, self.system.n_constraints
        ahead = system.state_only_constraints
        own = np.hstack([np.diag(~ahead), np.diag(ahead)])[:, : 2 * m if ahead.any() else m]
        parts = [(np.zeros((m, n + system.n_signals)), np.zeros(m), n + np.arange(m))]
        for sign, bound in ((1.0, system.upper), (-1.0, system.lower)):
            states = np.flatnonzero(np.isfinite(bound.offset))
            rows = np.hstack([states[:, None] == np.arange(n), -bound.selector[states]])
            parts.insert(0, (sign * rows, -sign * bound.offset[states], states))
        matrix, offset, owners = map(np.concatenate, zip(*parts, strict=True))
        matrix = np.hstack([matrix, np.pad(own * 1.0, ((len(matrix) - m, 0), (0, 0)))])
        return matrix / self.scales[owners, None], offset / self.scales[owners], owners

    @cached_property
    def _constant_slopes(self) -> np.ndarray | None:
        """The slopes of all limits by the action, if the plant's matrices give them."""
        dynamics, own = self.system.linear_dynamics, self.system.linear_constraints
        if dynamics is None or own is None:
            return None
        signals = np.zeros((self.system.n_signals, self.system.n_actions))
        matrix, slopes = self._all_limits[0], [dynamics.B, signals, own.B, own.A @ dynamics.B]
        return matrix @ np.vstack(slopes)[: matrix.shape[1]]

    @cached_property
    def _steerable(self) -> np.ndarray:
        if self._constant_slopes is not None:
            return np.count_nonzero(self._constant_slopes, 1) > 0
        matrix = self._all_limits[0]
        if not len(matrix):
            return np.zeros(0, bool)
        self.system.graph("step")  # Its error names the formula.
        moved = self._graph(self._quantities).depends_on(range(self.system.n_actions))
        return np.count_nonzero(matrix[:, moved], 1) > 0

    _matrix = property(lambda self: self._all_limits[0][self._steerable])
    _offset = property(lambda self: self._all_limits[1][self._steerable])
    _steering = property(lambda self: self._constant_slopes[self._steerable].T)

    def _graph(self, function: Array) -> Graph:
        """The graph of ``function(known, action)`` over ``[action, known]``."""
        system, n = self.system, self.system.n_actions
        width = n + system.n_states + 2 * system.n_signals
        return Graph.of(lambda rows: function(rows[:, n:], rows[:, :n]), width)
