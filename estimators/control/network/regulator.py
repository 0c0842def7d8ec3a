"""The linear-quadratic regulator with preview, from which a policy starts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from estimators.control.network.units import PolicyScaling, lag_basis
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.controllability import unreachable_mode
from ltof_gym.systems.linearization import FLAT, linearize

DISCOUNT = 0.9999
RIDGE = 10.0
#: Each doubling takes the Riccati recursion twice as many steps further.
MAX_DOUBLINGS = 40


class Weights(NamedTuple):
    """The weights of the plant's cost, and of bounded states, actions and their changes."""

    own: float
    centring: float
    effort: float
    smoothing: float


@dataclass(frozen=True)
class Regulator:
    """The unconstrained optimum of a `QuadraticModel`, in unit-free coordinates.

    Attributes
    ----------
    action, costate : ndarray
        Map the row ``[state, flat preview, 1]`` to the best action, and to the gradient of the
        cost to go by the state.
    curvature : ndarray of shape (n_actions, n_actions)
        Leaving the best action by ``e`` costs ``e' curvature e`` in the long run.
    """

    action: np.ndarray
    costate: np.ndarray
    curvature: np.ndarray


class QuadraticModel:
    """A plant's dynamics to first order and cost to second, in ``[state, action, signals, 1]``.

    It is exact for a linear plant, apart from bounds, switching costs and integers. `solve`
    stands in for those with extra quadratic costs.
    """

    def __init__(
        self, system: ControlSystem, units: PolicyScaling, previews: np.ndarray, futures: np.ndarray
    ) -> None:
        self.system, self.units, self.previews, self.futures = system, units, previews, futures
        n, m = self.n, self.m = len(units.state_scale), system.n_actions
        size = n + m + system.n_signals + 1
        origin, self.basis = torch.zeros(size - 1, dtype=torch.float64), np.eye(size)
        self.dynamics = np.zeros((n, size))
        self.dynamics[: system.n_states] = _affine(self._next_state, origin)
        if system.linear_dynamics is None:
            self._steepen_flat_inputs()
        self.moves = np.zeros((0, size))
        if system.n_memory:
            previous = slice(system.n_states, system.n_states + m)
            self.dynamics[previous] = self.basis[n : n + m]
            self.moves = self.basis[n : n + m] - self.basis[previous]

        self.cost = np.zeros((size, size))
        self.cost[:-1, :-1] = torch.autograd.functional.hessian(self._cost, origin).numpy() / 2
        self.cost[-1, :-1] = self.cost[:-1, -1] = _affine(self._cost, origin)[0, :-1] / 2
        if not (np.isfinite(self.cost).all() and np.isfinite(self.dynamics).all()):
            raise ValueError(
                "The plant's dynamics or cost have no finite gradient at its steady state. "
                "Run check_system(system)."
            )
        # A nonlinear cost may curve downward here, and then has no regulator.
        values, vectors = np.linalg.eigh(self.cost[: n + m, : n + m])
        self.cost[: n + m, : n + m] = vectors * np.maximum(values, 0) @ vectors.T
        signals = units.signal_centre + units.signal_scale * futures[:, 0]
        self.reach = torch.tensor(system.scales.given(signals).state)
        self.off_centre = _affine(self._off_centre, origin)
        self.discount = self._discount()

    @property
    def tracks(self) -> bool:
        """Whether the cost itself holds the state to a target, as a price alone does not."""
        return bool(np.trace(self.cost[: self.n, : self.n]) > 1e-6)

    def solve(self, weights: Weights) -> Regulator:
        """The regulator under these weights."""
        n, m, discount = self.n, self.m, self.discount
        cost = weights.own * self.cost + 1e-9 * np.diag(np.arange(len(self.cost)) < n + m)
        extras = self.off_centre, self.basis[n : n + m], self.moves
        for weight, rows in zip(weights[1:], extras, strict=True):
            cost = cost + weight * rows.T @ rows / max(len(rows), 1)
        P = _riccati(np.sqrt(discount) * self.dynamics[:, : n + m], cost[: n + m, : n + m])

        # The cost to go is s' P s + 2 s' p, where p gathers the signals still to come.
        F = self.dynamics
        total = cost + discount * F.T @ P @ F
        curvature = total[n : n + m, n : n + m]
        gain = -np.linalg.solve(curvature, total[n : n + m])
        steer = -discount * np.linalg.solve(curvature, F[:, n : n + m].T)
        closed = discount * (F[:, :n] + F[:, n : n + m] @ gain[:, :n]).T
        drive = total[:n, n + m :] + total[:n, n : n + m] @ gain[:, n + m :]
        next_p = self._forecast(closed, drive)

        now = np.zeros((drive.shape[1], next_p.shape[1]))
        now[:-1, : self.system.n_signals], now[-1, -1] = np.eye(self.system.n_signals), 1.0
        action = np.hstack([gain[:, :n], gain[:, n + m :] @ now + steer @ next_p])
        costate = 2 * np.hstack([P, drive @ now + closed @ next_p])
        return Regulator(action.T, costate.T, (curvature + curvature.T) / 2)

    def _steepen_flat_inputs(self) -> None:
        """Use `linearize`'s slope for an input that has next to none at the steady state."""
        units, n = self.units, self.system.n_states
        point = units.state_centre[:n], units.action_centre, units.signal_centre
        slopes = linearize(self.system, *point)[1]
        slopes = slopes * units.action_scale / units.state_scale[:n, None]
        own = self.dynamics[:n, self.n : self.n + self.m]
        flat = np.abs(own).max(0) <= FLAT * np.abs(slopes).max(0)
        own[:, flat] = slopes[:, flat]

    def _discount(self) -> float:
        """The discount under which the cost is finite, though a mode be out of reach here."""
        n, m = self.n, self.m
        mode = unreachable_mode(self.dynamics[:, :n], self.dynamics[:, n : n + m])
        if mode is None or DISCOUNT * mode[0] ** 2 < 1:
            return DISCOUNT
        if self.system.linear_dynamics is not None:
            raise ValueError(
                f"The plant is uncontrollable: no input reaches its mode that grows by "
                f"{mode[0]:.6g} a step, so no policy can hold it."
            )
        return 0.99 / mode[0] ** 2

    def _forecast(self, closed: np.ndarray, drive: np.ndarray) -> np.ndarray:
        """The map from ``[flat preview, 1]`` to the expected `p` of the next step."""
        n_rows, horizon, n_signals = self.previews.shape
        weights = [0 * drive[:, :-1], drive[:, :-1]]
        while len(weights) < self.futures.shape[1]:
            weights.append(closed @ weights[-1])
        every = np.hstack(weights)
        seen = every[:, : horizon * n_signals]
        constant = np.linalg.solve(np.eye(self.n) - closed, drive[:, -1])

        # What lies past the preview, and what the preview gets wrong, is estimated from it.
        previews, basis = self.previews.reshape(n_rows, -1), lag_basis(horizon, n_signals)
        rest = self.futures.reshape(n_rows, -1) @ every.T - previews @ seen.T
        summary = previews @ basis
        gram = summary.T @ summary + (RIDGE + 0.01 * n_rows) * np.eye(basis.shape[1])
        estimate = basis @ np.linalg.solve(gram, summary.T @ rest)
        return np.column_stack([seen + estimate.T, constant])

    def _raw(self, point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        units = self.units
        centre = np.concatenate([units.state_centre, units.action_centre, units.signal_centre])
        scale = np.concatenate([units.state_scale, units.action_scale, units.signal_scale])
        raw = (torch.tensor(centre) + torch.tensor(scale) * point)[None]
        action = slice(self.n, self.n + self.m)
        return raw[:, : self.system.n_states], raw[:, action], raw[:, action.stop :]

    def _next_state(self, point: Tensor) -> Tensor:
        n = self.system.n_states
        centre, scale = self.units.state_centre[:n], self.units.state_scale[:n]
        return (self.system.step(*self._raw(point))[0] - torch.tensor(centre)) / torch.tensor(scale)

    def _cost(self, point: Tensor) -> Tensor:
        return self.system.stage_cost(*self._raw(point)) / self.units.cost

    def _off_centre(self, point: Tensor) -> Tensor:
        """How far each bounded state is from the middle of its band, in half widths."""
        x, _, signals = self._raw(point)
        lower, upper = self.system.lower(signals).flatten(), self.system.upper(signals).flatten()
        reach = self.reach
        has_lower, has_upper = lower.isfinite(), upper.isfinite()
        lower, upper = lower.nan_to_num(0, 0, 0), upper.nan_to_num(0, 0, 0)
        narrow = has_lower & has_upper & (upper - lower < 4 * reach)
        low_side = has_lower & (~has_upper | (x[0] - lower < upper - x[0]))
        inset = torch.where(low_side, lower + reach / 2, upper - reach / 2)
        middle = torch.where(narrow, (lower + upper) / 2, inset)
        width = torch.where(narrow, (upper - lower).detach() / 2, reach).maximum(0.01 * reach)
        near = (has_lower | has_upper) & ((x[0] - middle).abs() < 4 * reach)
        return ((x[0] - middle) / width)[near]


def _riccati(dynamics: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """``P = Q + A'PA - (A'PB + S)(R + B'PB)^-1 (B'PA + S')``, by structure-preserving doubling.

    `dynamics` is ``[A, B]`` and `cost` is ``[[Q, S], [S', R]]``. It takes only products and solves
    of the size of ``A``, which makes it far quicker than the QZ method on large plants.
    """
    n = len(dynamics)
    A, B, cross = dynamics[:, :n], dynamics[:, n:], np.linalg.solve(cost[n:, n:], cost[n:, :n])
    A, P = A - B @ cross, cost[:n, :n] - cost[:n, n:] @ cross
    G = B @ np.linalg.solve(cost[n:, n:], B.T)
    for _ in range(MAX_DOUBLINGS):
        closed, spread = np.hsplit(np.linalg.solve(np.eye(n) + G @ P, np.hstack([A, G])), 2)
        rise = A.T @ P @ closed
        A, G, P = A @ closed, G + A @ spread @ A.T, P + (rise + rise.T) / 2
        if np.abs(A).max() < 1e-6:
            break
    return P


def _affine(function: Callable[[Tensor], Tensor], origin: Tensor) -> np.ndarray:
    """The matrix that maps ``[point, 1]`` to `function` near `origin`."""
    value = function(origin).numpy()
    if not len(value):
        return np.zeros((0, len(origin) + 1))
    return np.column_stack([torch.autograd.functional.jacobian(function, origin).numpy(), value])
