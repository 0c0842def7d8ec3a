"""A plant's slopes at one point."""

import numpy as np

from ltof_gym.systems.plant import Plant

#: An input is flat where its slope is below this share of that over half its scale.
FLAT = 0.02


def linearize(
    system: Plant, x: np.ndarray, action: np.ndarray, signals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The next state's derivatives by the state and by the action, at one point.

    Where an input is flat, as ``u**3`` is at zero, its slope is taken over a wide step.
    """
    scales = np.concatenate([system.scales.state, system.scales.action])
    return slopes_at(system, x, action, signals, scales)[:2]


def slopes_at(
    system: Plant,
    x: np.ndarray,
    action: np.ndarray,
    signals: np.ndarray,
    scales: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`linearize`, and which inputs are flat. `scales` covers both, with NaN where unknown."""
    if (linear := system.linear_dynamics) is not None:
        return linear.A, linear.B, np.zeros(len(action), bool)
    point, n = np.concatenate([x, action]), len(x)
    sizes = np.where(np.isnan(scales), abs(point) + (point == 0), scales)
    near, far = (
        _secants(system, signals, point, point - step * sizes, point + step * sizes)
        for step in (1e-5, 2e-5)
    )
    local = 2 * far - near  # A jump at the point adds half as much to `far`, so it cancels.
    actions = system.actions
    rise = np.where(actions.upper - action >= action - actions.lower, sizes[n:], -sizes[n:]) / 2
    wide = _secants(system, signals, point, point, point + np.pad(rise, (n, 0)))[:, n:]
    flat = (np.abs(local[:, n:]) <= FLAT * np.abs(wide)).all(0) & wide.any(0)
    return local[:, :n], np.where(flat, wide, local[:, n:]), flat


def _secants(
    system: Plant,
    signals: np.ndarray,
    point: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
) -> np.ndarray:
    """The next state's slope as each entry of `point` alone goes from `start` to `end`."""
    n, each = system.n_states, np.eye(len(point), dtype=bool)
    moved = np.vstack([np.where(each, end, point), np.where(each, start, point)])
    with np.errstate(all="ignore"):
        after = system.step(moved[:, :n], moved[:, n:], np.tile(signals, (len(moved), 1)))
        return (after[: len(point)] - after[len(point) :]).T / (end - start)
