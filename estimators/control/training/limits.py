"""A plant's state bounds and constraints as training sees them."""

import numpy as np

from estimators.control.network.options import Situation
from estimators.control.network.units import PolicyScaling
from estimators.control.training.scenarios import Scenarios
from ltof_gym import ops
from ltof_gym.ops import Array
from ltof_gym.systems import ControlSystem

#: Training narrows the limits of states by this share of their scale, unless the next state is
#: uncertain. The policy must then learn its own margin, as the real safety step keeps none.
MARGIN = 0.002
#: The share for a limit that the safety step may come too late to keep, unless the user priced it.
WIDE_MARGIN = 0.03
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

        def slack(moved: np.ndarray) -> np.ndarray:
            return self.slack(x, moved, system.step(x, moved, signals), signals, signals)

        with np.errstate(all="ignore"):
            steps = 0.1 * np.diag(units.action_scale)
            rises = np.stack([slack(action + step) - slack(action - step) for step in steps], 2)
        rises = np.nan_to_num(rises / 0.2, posinf=0, neginf=0)
        self.moves = _least_moves(rises.mean(0)[:, :n], curvature, units.action_scale)

        # Constraints on the action may leave it a single value, and so have no margin to give.
        narrowed = np.array([True] * len(bounded) + [*of_states], bool) & scenarios.is_certain
        priced = np.pad(np.isfinite(system.violation_price[bounded]), (0, len(of_states)))
        wide = narrowed & ~priced & ~_can_be_kept(system, rises)
        self.onsets = np.where(wide, WIDE_MARGIN, np.where(narrowed, MARGIN, -1e-6))
        self.margins, self.aims = np.abs(self.onsets), AIM * MARGIN * (narrowed & ~wide)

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
        shifts = ops.like(self.aims, x)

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


def _least_moves(slopes: np.ndarray, curvature: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """For each limit, the least change of the continuous inputs that gains one unit of slack."""
    n = slopes.shape[1]
    ways = slopes @ np.linalg.inv((curvature * np.outer(scale, scale))[:n, :n])
    lengths = np.where(np.abs(slopes).sum(1) > 1e-6, (ways * slopes).sum(1), np.inf)
    return np.pad(ways * scale[:n] / lengths[:, None], ((0, 0), (0, len(scale) - n)))


def _can_be_kept(system: ControlSystem, slopes: np.ndarray) -> np.ndarray:
    """Which limits an input can always act on at once, by `slopes` of (rows, limits, actions)."""
    actions, acts = system.actions, np.abs(slopes) > 1e-9
    dwells = np.pad(np.maximum(actions.min_on, actions.min_off) > 1, (system.n_inputs, 0))
    free = np.isinf(actions.ramp_limits) & ~dwells
    return acts.any((0, 2)) if free.all() else (acts.all(0) & free).any(1)
