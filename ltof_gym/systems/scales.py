"""Sizes and steady states that follow from a plant's terms and signals, whatever its units."""

import numpy as np

from ltof_gym.systems.linearization import slopes_at
from ltof_gym.systems.plant import Plant

#: A violation of one state scale costs this many times a step with every term at full scale.
VIOLATION_FACTOR = 10.0
#: A range stands for no bound if it is this many times what the plant needs or can reach. Where
#: unknown signals or a trade on prices might need far more, it takes the second ratio.
SLACK, SURELY_SLACK = 100.0, 1e4
#: So does the range of an input that could cross a state's whole range this often in one step.
CROSSINGS = 30.0
#: A weighted state that little can move still has this share of the size at which it would matter.
LEAST_SHARE = 0.03
#: Responses are summed over one step for each state, within these limits.
RESPONSE_STEPS = (20, 200)


class Scales:
    """The usual size of a change in each state and input.

    A scale is half the range between fixed bounds, unless those are far beyond what the plant can
    reach. Otherwise it follows from the weights, and from how far the signals and the inputs move
    the states. Each scale changes with its unit, and slack bounds change none.

    Parameters
    ----------
    system : Plant
    ranges : ndarray of shape (n_signals, 2), optional
        The usual range of each signal, in place of the plant's `signal_ranges`.

    Attributes
    ----------
    state, state_center : ndarray of shape (n_states,)
    action, action_center : ndarray of shape (n_actions,)
    has_flat_input : bool
        Whether some input has next to no slope at its centre.
    loose, loose_actions : ndarray of bool, of shape (n_states,) and (n_actions,)
        Those whose bounds are too wide to say anything about their size.
    """

    def __init__(self, system: Plant, ranges: np.ndarray | None = None) -> None:
        self.system, actions = system, system.actions
        self.ranges = system.signal_ranges if ranges is None else ranges
        signals = np.nan_to_num(self.ranges.mean(1))
        self.loose = np.zeros(system.n_states, bool)
        middles = (actions.lowest + actions.highest) / 2
        self.action_center = np.concatenate([actions.inputs.center, middles])
        state = _known((system.upper.fixed - system.lower.fixed) / 2)
        action = _known((actions.upper - actions.lower) / 2)
        point = self.targets(signals[None])[0][0], self.action_center, signals
        A, B, flat = slopes_at(system, *point, np.concatenate([state, action]))
        A, B, self.has_flat_input = np.nan_to_num(A), np.nan_to_num(B), bool(flat.any())
        with np.errstate(all="ignore"):
            self._measure(A, B, state, action)
        rest = np.clip(0.0, actions.lower, actions.upper)
        self.action_center = np.where(self.loose_actions, rest, self.action_center)
        self.state_center = self.targets(signals[None])[0][0]

    def given(self, signals: np.ndarray) -> Scales:
        """The scales once a sample of the signals fills in the ranges that are not declared."""
        if not (np.isnan(self.ranges).any() and signals.size):
            return self
        seen = np.quantile(signals.reshape(-1, len(self.ranges)), [0.01, 0.99], axis=0).T
        return Scales(self.system, np.where(np.isnan(self.ranges), seen, self.ranges))

    def targets(self, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the cost or the bounds want each state, and for which states they say so."""
        system, shape = self.system, (len(signals), self.system.n_states)
        lower, upper = (np.broadcast_to(b(signals), shape) for b in (system.lower, system.upper))
        tracked, boxed = np.diag(system.Q) > 0, np.isfinite(upper[0] - lower[0]) & ~self.loose
        target = np.clip(system.reference(signals), lower, upper)
        middle = boxed & ~tracked
        target[:, middle] = (lower[:, middle] + upper[:, middle]) / 2
        return target, tracked | boxed

    def _measure(self, A: np.ndarray, B: np.ndarray, state: np.ndarray, action: np.ndarray) -> None:
        """Set the scales from the slopes, and from the half ranges, which are NaN if absent."""
        system, n = self.system, self.system.n_inputs
        q, r = np.diag(system.Q), np.diag(system.action_weight)
        reach, drift = np.hsplit(_responses(A, np.hstack([B, self._pushes()])), [len(action)])
        # How far the states go whatever the continuous inputs do, and what would undo that.
        driven = drift.sum(1) + reach[:, n:] @ np.nan_to_num(action[n:])
        driven += system.reference.selector @ np.nan_to_num(np.ptp(self.ranges, axis=1)) / 2
        weight = q if q.any() else np.nan_to_num(_known(driven) ** -2.0)
        needed = _known(np.sqrt((weight * driven**2) @ (reach > 0) / (weight @ reach**2)))
        trades = not q.any() and (system.price_names or system.has_own_cost)
        ratio = SURELY_SLACK if trades or np.isnan(self.ranges).any() else SLACK

        crosses = (np.abs(B) * action > CROSSINGS * state[:, None]).any(0)
        self.loose_actions = (np.arange(len(action)) < n) & (crosses | (action > ratio * needed))
        bounded = np.where(self.loose_actions, np.nan, action)
        size = driven + reach[:, :n] @ np.nan_to_num(bounded[:n])
        least = np.nan_to_num(LEAST_SHARE * _known(np.sqrt(q @ size**2 / q)))
        unlimited = reach[:, np.isnan(bounded)].any(1)
        self.loose = state > np.where(unlimited, ratio, SLACK) * _known(np.maximum(size, least))
        state = np.where(self.loose, np.nan, state)

        cost = q @ _first(state, size) ** 2 + np.nansum(r * bounded**2) or 1.0
        by_effect = np.fmin.reduce(_known(state[:, None] / np.abs(B)), axis=0)
        guess = np.fmin(_known(np.sqrt(cost / r)), _first(by_effect, needed))
        self.action = np.fmin(_first(bounded, guess, 1.0), action)
        matters = _known(np.sqrt(cost / q))
        size = _known(driven + reach[:, :n] @ self.action[:n])
        self.state = _first(state, np.fmax(np.fmin(size, matters), LEAST_SHARE * matters), 1.0)

    def _pushes(self) -> np.ndarray:
        """A column for a step's drift from the target at rest, and one for each signal's swing."""
        system, actions = self.system, self.system.actions
        mean, swing = np.nan_to_num([self.ranges.mean(1), np.ptp(self.ranges, axis=1) / 2])
        signals = mean + np.vstack([0 * swing, np.diag(swing)])
        x = np.clip(system.reference(mean), system.lower(mean), system.upper(mean))
        rest = np.clip(0.0, actions.lower, actions.upper)
        after = system.step(
            np.tile(x, (len(signals), 1)), np.tile(rest, (len(signals), 1)), signals
        )
        return np.nan_to_num(np.vstack([after[:1] - x, after[1:] - after[0]]).T, posinf=0, neginf=0)


def steady_state(
    system: Plant, signals: np.ndarray, scales: Scales | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A state near its target, and a relaxed action that holds it, under one step's `signals`."""
    from scipy.optimize import least_squares

    scales, n, actions = scales or system.scales.given(signals), system.n_states, system.actions
    target, wanted = (part.reshape(n) for part in scales.targets(signals[None]))
    # A priced input is used only as far as the targets and bounds need it.
    slope = system.linear_cost + signals @ system.price_selector.T @ system.consumption
    cheapest = np.where(slope > 0, actions.lower, actions.upper)
    priced = (slope != 0) & np.isfinite(cheapest) & ~scales.loose_actions
    center = np.concatenate([target, np.where(priced, cheapest, scales.action_center)])
    margin = 0.1 * np.fmin(scales.state, (system.upper(signals) - system.lower(signals)) / 2)
    unit = np.concatenate([scales.state, scales.action])
    pull = np.concatenate([np.where(wanted, 1.0, 1e-4), np.full(system.n_actions, 0.03)])
    lower = (np.concatenate([np.full(n, -np.inf), actions.lower]) - center) / unit
    upper = (np.concatenate([np.full(n, np.inf), actions.upper]) - center) / unit

    def residuals(z: np.ndarray) -> np.ndarray:
        point, held = center + unit * z, np.tile(signals, (len(z), 1))
        x = point[:, :n]
        drift = system.step(x, point[:, n:], held) - x
        outside = sum(system.violation(x + side, held) for side in (margin, -margin))
        return np.hstack([1e3 * drift / scales.state, outside / scales.state, pull * z])

    def jacobian(z: np.ndarray) -> np.ndarray:
        found = residuals(z + 1e-7 * np.eye(len(z) + 1, len(z), -1))
        return (found[1:] - found[0]).T / 1e-7

    start = np.zeros(len(unit))
    if not np.isfinite(residuals(start[None])).all():
        raise ValueError(
            f"The dynamics are not finite at the state {target.tolist()}. "
            "Give a reference or state_bounds within their domain."
        )
    bounds = lower - 1e-3, upper + 1e-3
    found = least_squares(lambda z: residuals(z[None])[0], start, jacobian, bounds, max_nfev=50)
    point = center + unit * found.x
    return point[:n], point[n:]


def cost_scale(system: Plant, signals: np.ndarray | None = None) -> float:
    """The size of a stage cost with each term at full scale. Prices need a sample of `signals`."""
    return _cost_scale(system.scales if signals is None else system.scales.given(signals), signals)


def violation_prices(system: Plant, signals: np.ndarray) -> np.ndarray:
    """The user's price for each state's violation, or one that outweighs what it could save."""
    rows = signals.reshape(int(np.prod(signals.shape[:-1])), system.n_signals)
    scales = system.scales.given(rows)
    band = np.atleast_2d(system.upper(rows) - system.lower(rows)).mean(0) / 2
    default = VIOLATION_FACTOR * _cost_scale(scales, rows) / np.fmin(scales.state, _known(band))
    return np.where(np.isfinite(system.violation_price), system.violation_price, default)


def _cost_scale(scales: Scales, signals: np.ndarray | None) -> float:
    system, actions = scales.system, scales.system.actions
    total = np.diag(system.Q) @ scales.state**2 + np.diag(system.action_weight) @ scales.action**2
    total += 2 * (np.abs(system.linear_cost) + actions.switching_cost) @ scales.action
    total += np.maximum(actions.start_cost, actions.stop_cost).sum()
    if system.price_names or system.has_own_cost:
        known = signals is not None and signals.size
        rows = signals if known else np.nan_to_num(scales.ranges.mean(1))[None]
        total += _formula_swing(scales, np.asarray(rows))
    return float(total) or 1.0


def _formula_swing(scales: Scales, signals: np.ndarray) -> float:
    """How much the priced and the plant's own cost change as each variable covers its scale."""
    system, n = scales.system, scales.system.n_states
    rows = signals.reshape(int(np.prod(signals.shape[:-1])), system.n_signals)
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), 16)).astype(int)]
    steps = np.diag(np.concatenate([scales.state, scales.action]))
    moves = np.vstack([0 * steps[:1], steps, -steps])
    x = scales.targets(rows)[0] + moves[:, None, :n]
    action = np.repeat(scales.action_center + moves[:, None, n:], len(rows), 1)
    with np.errstate(all="ignore"):
        costs = system.formula_cost(x, action, np.repeat(rows[None], len(moves), 0))
        swings = np.nan_to_num(np.abs(costs[1:] - costs[0]), posinf=0).mean(1).reshape(2, -1)
    return float(swings[:, :n].mean(0).sum() + swings[:, n:].sum())


def _responses(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """``sum_k |A^k B|``: how far each column moves each state, with any instability taken out."""
    A = A / max(1.0, np.abs(np.linalg.eigvals(A)).max())
    total = np.zeros_like(B)
    for _ in range(np.clip(len(A), *RESPONSE_STEPS)):
        total, B = total + np.abs(B), A @ B
    return total


def _known(values: np.ndarray) -> np.ndarray:
    """`values`, with NaN for each that is not a positive number."""
    return np.where(np.isfinite(values) & (values > 0), values, np.nan)


def _first(values: np.ndarray, *fallbacks: np.ndarray | float) -> np.ndarray:
    """`values`, with each NaN filled from the first of `fallbacks` that has a number."""
    for fallback in fallbacks:
        values = np.where(np.isnan(values), fallback, values)
    return values
