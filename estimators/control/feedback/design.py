"""The matrices of an offset-free observer (Pannocchia and Rawlings, 2003).

The plant is augmented by one constant disturbance for each sensor, so that the estimate meets the
readings in a steady state whatever is wrong with the model. The design works in units of each
state's and input's scale.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from ltof_gym.systems import ControlSystem
from ltof_gym.systems.linearization import linearize

#: The disturbance estimate should take up all but this share of a constant error in so many steps.
LEFT_OVER, SETTLING_STEPS = 0.1, 30


class Design(NamedTuple):
    """An observer in the plant's units, for n states, p sensors and p disturbances ``w``.

    Attributes
    ----------
    point : ndarray
        The usual ``[x, signals]``.
    start, start_gain : ndarray of shape (n,) and (n, p + n_signals)
        The steady state at the usual readings and signals, and its slope by them.
    gain : ndarray of shape (n + p, p)
        From innovations to ``[x, w]``.
    on_inputs, on_states : ndarray of shape (n_actions, p) and (n, p)
        Where ``w`` acts. `B` carries the first on to the states.
    compensation : ndarray of shape (n + n_actions + n_signals, p)
        From ``w`` to the shifts of the state, the action and the signals that undo it.
    reach, jump, drift : ndarray of shape (p,)
        A reading is implausible if it is `reach` from the usual one, or if it is
        ``jump + drift * sqrt(steps since the last)`` from the predicted one.
    """

    point: np.ndarray
    start: np.ndarray
    start_gain: np.ndarray
    gain: np.ndarray
    on_inputs: np.ndarray
    on_states: np.ndarray
    B: np.ndarray
    compensation: np.ndarray
    reach: np.ndarray
    jump: np.ndarray
    drift: np.ndarray


def kalman_gain(
    A: np.ndarray, C: np.ndarray, Q: np.ndarray, R: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The steady-state gain from innovations to the state, and the innovations' covariance.

    `Q` is the covariance of the process noise, and `R` holds the variance of each reading. The
    Riccati equation is solved by doubling, which also copes with a `Q` near zero.
    """
    # A touch of decay keeps it solvable where no sensor sees an integrating state.
    power, information, P = (1 - 1e-7) * A.T, C.T / R @ C, Q
    for _ in range(30):
        inverse = np.linalg.inv(np.eye(len(A)) + information @ P)
        information = information + power @ inverse @ information @ power.T
        P, power = P + power.T @ P @ inverse @ power, power @ inverse @ power
    covariance = C @ P @ C.T + np.diag(R)
    return np.linalg.solve(covariance, C @ P).T, covariance


def design(
    system: ControlSystem,
    x: np.ndarray,
    signals: np.ndarray,
    process_covariance: np.ndarray | None,
    measurement_noise: np.ndarray | None,
) -> Design:
    """The observer around the state `x` and these `signals`. A noise of None has a default."""
    n, sensors, scales = system.n_states, system.measured_states, system.scales
    unit, action = scales.state, scales.action_center
    spans = np.nan_to_num(np.diff(system.signal_ranges)[:, 0] / 2)
    signal_unit = np.where(spans > 0, spans, np.abs(signals) + (signals == 0))
    moved = signals + 1e-6 * np.vstack([0 * signals, np.diag(signal_unit)])
    after = system.step(np.tile(x, (len(moved), 1)), np.tile(action, (len(moved), 1)), moved) / unit
    A, B = linearize(system, x, action, signals)
    if not all(np.isfinite(part).all() for part in (A, B, after)):
        raise ValueError(f"The dynamics are not finite at {x.tolist()}. Give signal_ranges.")
    given_B, C, E = B, np.eye(n)[sensors], (after[1:] - after[0]).T / 1e-6
    A, B = A * unit / unit[:, None], B * scales.action / unit[:, None]

    # By default a sensor is trusted more than the model, whose inputs are uncertain by a tenth.
    Q = 0.1**2 * B @ B.T + np.diag(np.where(C.any(0), 1e-2, 1e-3) ** 2)
    if process_covariance is not None:
        Q = process_covariance / np.outer(unit, unit) + 1e-12 * np.eye(n)
    noise = 2e-3 if measurement_noise is None else measurement_noise / unit[sensors]
    R = np.full(len(C), np.maximum(noise, 1e-6) ** 2)
    channels = _channels(A, B[:, : system.n_inputs], C)
    on_inputs = np.pad(channels[: system.n_inputs], ((0, system.n_integers), (0, 0)))
    on_states = channels[system.n_inputs :]
    W = B @ on_inputs + on_states
    gain, deviations = _augmented_gain(A, C, W, Q, R)

    start, start_gain = _steady_state(A, B, E, C, after[0] - x / unit)
    stride = np.abs(C @ (np.eye(n) + A) @ B).sum(1) / 2
    # A bounded state may jump across its range. Any other's scale is how far it can get at all.
    boxed = np.isfinite(system.upper.fixed - system.lower.fixed) & ~scales.loose
    jump = np.where(boxed, 2.0, 0.3)[sensors]
    reach = np.clip(5 * np.abs(C @ _step_response(A) @ np.hstack([B, E])).sum(1), 10 * jump, 100)
    units = np.concatenate([unit, scales.action, signal_unit])[:, None]
    return Design(
        np.append(x, signals),
        x + unit * start,
        unit[:, None] * start_gain / np.append(unit[sensors], signal_unit),
        np.append(unit, np.ones(len(C)))[:, None] * gain / unit[sensors],
        scales.action[:, None] * on_inputs,
        unit[:, None] * on_states,
        given_B,
        units * _compensation(system, A, B, E, W),
        np.maximum(reach * unit[sensors], np.abs(x[sensors])),
        jump * unit[sensors],
        (4 * stride + 8 * deviations + 0.1) * unit[sensors],
    )


def _channels(A: np.ndarray, B: np.ndarray, C: np.ndarray) -> np.ndarray:
    """For each sensor, the input or else the state that a disturbance acts on, as a unit column.

    The readings must tell them apart in a steady state.
    """
    n, candidates = len(A), np.hstack([B, np.eye(len(A))])
    unexplained = np.linalg.svd(np.vstack([np.eye(n) - A, C]))[0][:n, n:]
    seen = unexplained.T @ candidates
    sizes = np.linalg.norm(seen, axis=0) + 1e-6 * np.linalg.norm(candidates, axis=0) + 1e-300
    preference = np.append(np.ones(B.shape[1]), np.where(C.any(0), 0.3, 0.1))
    order = linalg.qr(seen / sizes * preference, mode="r", pivoting=True)[1]
    return np.eye(candidates.shape[1])[:, order[: len(C)]]


def _augmented_gain(
    A: np.ndarray, C: np.ndarray, W: np.ndarray, Q: np.ndarray, R: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gain for ``[x, w]``, and the innovations' deviations.

    `w` is a random walk, and the slowest one that settles in time, since a faster one only adds
    noise. Where the plant's zeros forbid that, it settles nearly as fast as it can. Only the
    direction that the readings show best must be in time: loads that they barely tell apart have
    nearly the same effect.
    """
    (p, n), (gain, covariance) = C.shape, kalman_gain(A, C, Q, R)
    innovations = C @ np.linalg.lstsq(np.eye(n) - A + A @ gain @ C, W)[0]
    information = (innovations * np.linalg.solve(covariance, innovations)).sum(0)
    drift = 1 / np.maximum(information, 1e-12) / SETTLING_STEPS**2
    A, C = np.block([[A, W], [np.zeros((p, n)), np.eye(p)]]), np.pad(C, ((0, 0), (0, p)))
    tried = []
    for factor in 4.0 ** np.arange(12):
        gain, covariance = kalman_gain(A, C, linalg.block_diag(Q, np.diag(factor * drift)), R)
        errors = np.linalg.matrix_power(A - A @ gain @ C, SETTLING_STEPS)[n:, n:]
        tried.append((np.abs(np.linalg.eigvals(errors)).min(), gain, np.sqrt(np.diag(covariance))))
        if tried[-1][0] <= LEFT_OVER:
            break
    enough = max(LEFT_OVER, 1.5 * min(left for left, *_ in tried))
    return next((gain, deviations) for left, gain, deviations in tried if left <= enough)


def _compensation(
    system: ControlSystem, A: np.ndarray, B: np.ndarray, E: np.ndarray, W: np.ndarray
) -> np.ndarray:
    """The target calculation: ``(I - A) dx - B du + E dd = W w``, at the least shifts.

    With ``du`` added to its action, a policy that is shown ``x - dx`` and ``signals + dd`` sees the
    plant that it was made for. A state that the cost or a limit reads is never shifted, nor is an
    input that `constraints` read.
    """
    n, reads = len(A), np.zeros(len(A) + B.shape[1] + E.shape[1], bool)
    if system.n_constraints or system.has_own_cost:
        limited, priced = (system.graph(name) for name in ("constraint_values", "formula_cost"))
        for column in range(len(reads)):
            reads[column] = limited.depends_on([column]).any() or (
                column not in system.vector_sizes.action_columns
                and priced.depends_on([column]).any()
            )
    tracked, signals = np.diag(system.Q) > 0, np.zeros(system.n_signals)
    bounded = np.isfinite(system.lower(signals)) | np.isfinite(system.upper(signals))
    reads[:n] |= tracked | bounded
    reads[n + system.n_inputs : n + system.n_actions] = True
    # Inputs are preferred to signals, which could leave the range that a network was trained on.
    ease = (
        np.concatenate([np.full(n, 0.1), np.ones(B.shape[1]), np.full(E.shape[1], 0.01)]) * ~reads
    )
    weights = np.where(tracked, 100.0, 1.0)[:, None]
    matrix = weights * np.hstack([np.eye(n) - A, -B, E]) * ease
    return ease[:, None] * np.linalg.lstsq(matrix, weights * W, rcond=1e-7)[0]


def _steady_state(
    A: np.ndarray, B: np.ndarray, E: np.ndarray, C: np.ndarray, drift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The offset and the slope, by readings and signals, of the state that some input holds."""
    n, hidden = len(A), np.eye(len(A))[:, ~C.any(0)]
    free = np.hstack([(np.eye(n) - A) @ hidden, -B])
    given = np.column_stack([drift, (A - np.eye(n)) @ C.T, E])
    sizes = np.linalg.norm(np.hstack([np.eye(n) - A, B]), axis=1, keepdims=True) + 1e-12
    free, given = free / sizes, given / sizes
    solved = np.linalg.solve(free.T @ free + 1e-4 * np.eye(free.shape[1]), free.T @ given)
    state = hidden @ solved[: hidden.shape[1]]
    return state[:, 0], state[:, 1:] + np.pad(C.T, ((0, 0), (0, E.shape[1])))


def _step_response(A: np.ndarray) -> np.ndarray:
    """``I + A + A² + ...`` over 4,096 steps, with any instability taken out."""
    power, total = A / max(1.0, np.abs(np.linalg.eigvals(A)).max()), np.eye(len(A))
    for _ in range(12):
        total, power = total + power @ total, power @ power
    return total
