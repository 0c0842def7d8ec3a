"""Sizes and steady states that follow from a plant's structure, whatever its units."""

from typing import TYPE_CHECKING

import numpy as np

from ltof_gym.systems.linearization import slopes_at

if TYPE_CHECKING:
    from ltof_gym.systems.base import ControlSystem

#: A violation of one state scale costs this many times a step with every term at full scale.
VIOLATION_FACTOR = 10.0
#: A range this many times what is ever needed stands for no bound.
LOOSE_INPUT, LOOSE_STATE = 30.0, 1e3
#: Where only a reference or the other bound says what is needed, the suspect bound must be as large
#: as people write for "none", and the witness larger than they write for "nearly zero".
HUGE, TINY = 1e5, 0.1


class Scales:
    """The usual size of a change in each state and input.

    A scale is half the range between fixed bounds. Where there is no such range, it follows from
    the weights and from how far the inputs move the states. Each scale changes with its unit.

    Attributes
    ----------
    state, state_center : ndarray of shape (n_states,)
    action, action_center : ndarray of shape (n_actions,)
    has_flat_input : bool
        Whether some input has next to no slope at its centre.
    loose : ndarray of bool, of shape (n_states,)
        The states whose bounds are too wide to say anything about their size.
    """

    def __init__(self, system: "ControlSystem") -> None:
        signals, actions = np.nan_to_num(system.signal_ranges.mean(1)), system.actions
        self.loose = np.zeros(system.n_states, bool)
        self.state_center = target_states(system, signals[None], self.loose)[0][0]
        middles = (actions.lowest + actions.highest) / 2
        self.action_center = np.concatenate([actions.inputs.center, middles])
        state = _known((system.upper.fixed - system.lower.fixed) / 2)
        action = _known((actions.upper - actions.lower) / 2)
        q, r = np.diag(system.Q), np.diag(system.action_weight)
        point = self.state_center, self.action_center, signals
        A, B, flat = slopes_at(system, *point, np.concatenate([state, action]))
        A, B, self.has_flat_input = np.nan_to_num(A), np.nan_to_num(B), bool(flat.any())
        with np.errstate(divide="ignore", invalid="ignore"):
            self.loose, unused, needed = _loose_bounds(system, A, B, state, action)
            action[unused] = np.nan
            self.action_center[unused] = np.clip(0.0, actions.lower, actions.upper)[unused]
            self.loose |= state > 100 * _known(_reach(A, B * np.nan_to_num(action, nan=np.inf)))
            state[self.loose] = np.nan
            cost = np.nansum(q * state**2) + np.nansum(r * action**2) or 1.0
            sizes = np.where(unused, needed[:, None], state[:, None])
            by_effect = np.fmin.reduce(_known(sizes / np.abs(B)), axis=0)
            guess = _first(action, np.fmin(_known(np.sqrt(cost / r)), by_effect), 1.0)
            self.action = np.fmin(guess, _known((actions.upper - actions.lower) / 2))
            reach = _known(_reach(A, B * self.action))
            self.state = _first(state, np.fmin(_known(np.sqrt(cost / q)), reach), 1.0)
        self.state_center = target_states(system, signals[None], self.loose)[0][0]


def target_states(
    system: "ControlSystem", signals: np.ndarray, loose: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where the cost or the bounds want each state, and for which states they say so."""
    shape = (len(signals), system.n_states)
    lower, upper = (np.broadcast_to(side(signals), shape) for side in (system.lower, system.upper))
    tracked, boxed = np.diag(system.Q) > 0, np.isfinite(upper[0] - lower[0]) & ~loose
    target = np.clip(system.reference(signals), lower, upper)
    middle = boxed & ~tracked
    target[:, middle] = (lower[:, middle] + upper[:, middle]) / 2
    return target, tracked | boxed


def steady_state(system: "ControlSystem", signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A state near its target, and a relaxed action that holds it, under one step's `signals`."""
    from scipy.optimize import least_squares

    scales, n = system.scales, system.n_states
    target, wanted = (
        part.reshape(n) for part in target_states(system, signals[None], scales.loose)
    )
    # A priced input is used only as far as the targets and bounds need it.
    slope = system.linear_cost + signals @ system.price_selector.T @ system.consumption
    cheapest = np.where(slope > 0, system.actions.lower, system.actions.upper)
    priced = (slope != 0) & np.isfinite(cheapest)
    center = np.concatenate([target, np.where(priced, cheapest, scales.action_center)])
    margin = 0.1 * np.fmin(scales.state, (system.upper(signals) - system.lower(signals)) / 2)
    unit = np.concatenate([scales.state, scales.action])
    pull = np.concatenate([np.where(wanted, 1.0, 1e-4), np.full(system.n_actions, 0.03)])
    lower = (np.concatenate([np.full(n, -np.inf), system.actions.lower]) - center) / unit
    upper = (np.concatenate([np.full(n, np.inf), system.actions.upper]) - center) / unit

    def residual(z: np.ndarray) -> np.ndarray:
        point = (center + unit * z)[None]
        drift = system.step(point[:, :n], point[:, n:], signals[None]) - point[:, :n]
        outside = sum(system.violation(point[0, :n] + side, signals) for side in (margin, -margin))
        return np.concatenate([1e3 * drift[0] / scales.state, outside / scales.state, pull * z])

    start = np.zeros(len(unit))
    if not np.isfinite(residual(start)).all():
        raise ValueError(
            f"The dynamics are not finite at the state {target.tolist()}. "
            "Give a reference or state_bounds within their domain."
        )
    found = least_squares(residual, start, bounds=(lower - 1e-3, upper + 1e-3), max_nfev=50)
    point = center + unit * found.x
    return point[:n], point[n:]


def cost_scale(system: "ControlSystem", signals: np.ndarray | None = None) -> float:
    """The size of a stage cost with each term at full scale. Prices need a sample of `signals`."""
    scales = system.scales
    slope = np.abs(system.linear_cost) + system.actions.switching_cost
    total = np.diag(system.Q) @ scales.state**2 + np.diag(system.action_weight) @ scales.action**2
    total += 2 * slope @ scales.action
    if system.price_names and signals is not None:
        rows = signals.reshape(-1, system.n_signals)
        x = target_states(system, rows.mean(0)[None], scales.loose)[0].repeat(
            system.n_actions + 1, 0
        )
        actions = scales.action_center + np.vstack([0 * scales.action, np.diag(scales.action)])
        power = system._on_rows(system.power, x, actions, np.tile(rows.mean(0), (len(x), 1)))
        prices = np.abs(rows @ system.price_selector.T).mean(0)
        total += 2 * prices @ np.abs(power[1:] - power[0]).sum(0)
    return float(total) or 1.0


def violation_prices(system: "ControlSystem", signals: np.ndarray) -> np.ndarray:
    """The user's price for each state's violation, or one that outweighs what it could save."""
    scales = system.scales
    rows = signals.reshape(int(np.prod(signals.shape[:-1])), system.n_signals)
    band = np.atleast_2d(system.upper(rows) - system.lower(rows)).mean(0) / 2
    default = VIOLATION_FACTOR * cost_scale(system, rows) / np.fmin(scales.state, _known(band))
    return np.where(np.isfinite(system.violation_price), system.violation_price, default)


def _loose_bounds(
    system: "ControlSystem", A: np.ndarray, B: np.ndarray, state: np.ndarray, action: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which half ranges of states, and of inputs, stand for none; and each state's real size."""
    witness = _witnessed_size(system, A, B * action)
    loose = (state >= HUGE / 2) & (state > LOOSE_STATE * witness)
    bounded = ~loose & ~np.isnan(state)
    needed = np.where(bounded, state, witness)
    excessive = np.abs(B) * action > LOOSE_INPUT * needed[:, None]
    unused = (excessive & (bounded[:, None] | (action >= HUGE / 2))).any(0)
    unused[system.n_inputs :] = False
    return loose, unused, needed


def _witnessed_size(system: "ControlSystem", A: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """How large each state gets, by its reference, its nearer bound and the integer inputs."""
    sides = np.abs([system.lower.fixed, system.upper.fixed]).min(0)
    targets = system.reference(np.nan_to_num(system.signal_ranges.T))
    sizes = [
        np.abs(np.atleast_2d(targets)).max(0),
        np.where(sides < HUGE, sides, 0.0),
        _reach(A, np.nan_to_num(effects[:, system.n_inputs :])),
    ]
    size = np.max(sizes, 0)
    return np.where(size >= TINY, size, np.nan)


def _reach(A: np.ndarray, B: np.ndarray, n_steps: int = 20) -> np.ndarray:
    """How far unit inputs move each state in `n_steps`, with any instability taken out."""
    A = A / max(1.0, np.abs(np.linalg.eigvals(A)).max())
    response, total = B, np.zeros(len(A))
    for _ in range(max(n_steps, len(A))):
        total, response = total + np.abs(response).sum(1), A @ response
    return total


def _known(values: np.ndarray) -> np.ndarray:
    """`values`, with NaN for each that is not a positive number."""
    return np.where(np.isfinite(values) & (values > 0), values, np.nan)


def _first(best: np.ndarray, second: np.ndarray, last: float) -> np.ndarray:
    """`best`, with each NaN filled from `second`, or else with `last`."""
    return np.nan_to_num(np.where(np.isnan(best), second, best), nan=last)
