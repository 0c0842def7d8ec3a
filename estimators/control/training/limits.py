"""A plant's state bounds and constraints as training sees them."""

import numpy as np

from estimators.control.network.options import Situation
from estimators.control.network.units import PolicyScaling
from estimators.control.training.scenarios import Scenarios
from ltof_gym import ops
from ltof_gym.ops import Array

#: Training narrows the limits of states by this share of their scale, unless the next state is
#: uncertain. The policy must then learn its own margin, as the real safety step keeps none.
MARGIN = 0.002
#: A state's scale counts as at most this many times the spread of the states that are reached.
WIDEST = 4.0
SAMPLE_ROWS = 256
#: Past this share, a deeper violation costs ever less extra. Deep ones are mostly unavoidable, and
#: at the full price their gradient drowns all else.
DEEP = 0.1
#: The stand-in for the safety step aims this many margins inside, to stay clear of the penalty.
AIM = 1.3
#: It goes at most this many times as far as the mean slopes say.
MOST_STRETCH = 4.0


class PricedLimits:
    """The unit-free slack that a step leaves to each limit, its price, and a way to regain it.

    Limits of states are checked on the next state, which is the one that an action decides.

    Parameters
    ----------
    scenarios : Scenarios
    units : PolicyScaling
    curvature : ndarray of shape (n_actions, n_actions)
        The metric in which `shield` moves the action least.
    """

    def __init__(self, scenarios: Scenarios, units: PolicyScaling, curvature: np.ndarray) -> None:
        system = self.system = scenarios.system
        n, (x, action, signals) = system.n_inputs, scenarios.sample(SAMPLE_ROWS)
        sides = (system.lower, system.upper)
        self.low, self.high = (np.flatnonzero(np.isfinite(b.offset)).tolist() for b in sides)
        bounded, of_states = self.low + self.high, np.zeros(0, bool)
        sizes = np.minimum(
            system.scales.given(signals).state, WIDEST * units.state_scale[: x.shape[1]]
        )
        scales, prices = sizes[bounded], units.violation_prices[bounded]
        if system.n_constraints:
            of_states = system.state_only_constraints
            scales = np.concatenate([scales, system.constraint_scales])
            prices = np.concatenate([prices, system.constraint_prices(signals)])
        self.of_states, self.scales, self.prices = of_states, scales, prices * scales / units.cost
        # Constraints on the action may leave it a single value, and so have no margin to give.
        narrowed = np.array([True] * len(bounded) + [*of_states], bool) & scenarios.is_certain
        self.margins, self.onsets = np.where(narrowed, [[MARGIN], [MARGIN]], [[1e-6], [-1e-6]])

        def slack(moved: np.ndarray) -> np.ndarray:
            return self.slack(x, moved, system.step(x, moved, signals), signals, signals)

        scale, slopes = units.action_scale[:n], np.zeros((len(scales), n))
        with np.errstate(all="ignore"):
            for index, step in enumerate(0.1 * np.eye(n, system.n_actions) * units.action_scale):
                rise = slack(action + step) - slack(action - step)
                slopes[:, index] = np.nan_to_num(rise, posinf=0, neginf=0).mean(0) / 0.2
        ways = slopes @ np.linalg.inv(curvature[:n, :n] * np.outer(scale, scale))
        lengths = (ways * slopes).sum(1, keepdims=True)
        moves = (
            ways * scale / np.where(np.abs(slopes).sum(1, keepdims=True) > 1e-6, lengths, np.inf)
        )
        #: For each limit, the least change of the action that gains one unit of its slack.
        self.moves = np.pad(moves, ((0, 0), (0, system.n_integers)))

    def slack(self, x: Array, action: Array, after: Array, now: Array, later: Array) -> Array:
        """The slack of each limit in a step from `x` to `after`, under its two steps' signals."""
        system = self.system
        parts = [
            (after - system.lower(later))[:, self.low],
            (system.upper(later) - after)[:, self.high],
        ]
        if system.n_constraints:
            values = system.constraint_values(x, action, now)
            if self.of_states.any():
                values = ops.where(
                    self.of_states, system.constraint_values(after, action, later), values
                )
            parts.append(-values)
        return ops.concatenate(parts) / ops.like(self.scales, x)

    def price(self, slack: Array) -> Array:
        """What the violations cost."""
        return ops.dot(ops.relu(-slack), ops.like(self.prices, slack))

    def penalty(self, slack: Array) -> Array:
        """`price` for training. It sets in smoothly over the margin, so a near miss teaches too."""
        margins = ops.like(self.margins, slack)
        depth = ops.relu(ops.like(self.onsets, slack) - slack)
        eased = ops.minimum(depth, margins)
        excess = depth - eased
        shaped = 2 * DEEP * (ops.sqrt(1 + excess / DEEP) - 1) + eased * eased / (2 * margins)
        return ops.dot(shaped, ops.like(self.prices, slack))

    def shield(self, action: Array, known: Situation) -> Array:
        """A differentiable stand-in for the safety step, which moves the continuous inputs only.

        It steps along the broken limits' mean slopes, and finds the length by the secant method.
        Without it, a policy would pay to keep clear of limits that it can safely ride.
        """
        system, (x, memory, now, later) = self.system, known
        shifts = ops.like(AIM * self.onsets.clip(0), x)

        def slack(tried: Array) -> Array:
            return self.slack(x, tried, system.step(x, tried, now), now, later) - shifts

        before = slack(action)
        lack = ops.relu(-before)
        move = system.actions.limit(action + ops.matvec(self.moves.T, lack), memory) - action
        needed, gained = ops.dot(lack, lack), ops.dot(lack, slack(action + move) - before)
        length = needed / (ops.maximum(gained, needed / MOST_STRETCH) + 1e-30)
        return system.actions.limit(
            action + ops.where(gained > 0, length, 0.0)[:, None] * move, memory
        )
