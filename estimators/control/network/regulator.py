"""The linear-quadratic regulator with preview, from which a policy starts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from estimators.control.network.units import PolicyScaling, lag_basis
from ltof_gym.systems import ControlSystem, is_linear
from ltof_gym.systems.linearization import FLAT, linearize

DISCOUNT = 0.9999
RIDGE = 10.0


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
        self.system, self.units = system, units
        self.previews, self.futures = (
            (signals - units.signal_centre) / units.signal_scale for signals in (previews, futures)
        )
        n, m = self.n, self.m = len(units.state_scale), system.n_actions
        size = n + m + system.n_signals + 1
        origin, self.basis = torch.zeros(size - 1, dtype=torch.float64), np.eye(size)
        self.dynamics = np.zeros((n, size))
        self.dynamics[: system.n_states] = _affine(self._next_state, origin)
        if not is_linear(system):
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
        self.off_centre = _affine(self._off_centre, origin)

    @property
    def tracks(self) -> bool:
        """Whether the cost itself holds the state to a target, as a price alone does not."""
        return bool(np.trace(self.cost[: self.n, : self.n]) > 1e-6)

    def solve(self, centring: float, effort: float, smoothing: float) -> Regulator:
        """The regulator, with extra weights on bounded states, on actions and on their changes."""
        n, m = self.n, self.m
        cost = self.cost + 1e-9 * np.diag(np.arange(len(self.cost)) < n + m)
        extras = ((centring, self.off_centre), (effort, self.basis[n : n + m]))
        for weight, rows in (*extras, (smoothing, self.moves)):
            cost = cost + weight * rows.T @ rows / max(len(rows), 1)
        P, discount = self._riccati(cost)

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

    def _riccati(self, cost: np.ndarray) -> tuple[np.ndarray, float]:
        n, m = self.n, self.m
        A, B = self.dynamics[:, :n], self.dynamics[:, n : n + m]
        Q, R, S = cost[:n, :n], cost[n : n + m, n : n + m], cost[:n, n : n + m]
        discount = DISCOUNT
        for pole in np.linalg.eigvals(A):
            if DISCOUNT * abs(pole) ** 2 < 1:
                continue
            if linalg.svdvals(np.hstack([A - pole * np.eye(n), B]))[-1] > 1e-7:
                continue
            if is_linear(self.system):
                raise ValueError(
                    f"The plant is uncontrollable: no input reaches its mode that grows by "
                    f"{abs(pole):.6g} a step, so no policy can hold it."
                )
            discount = min(discount, 0.99 / abs(pole) ** 2)
        root = np.sqrt(discount)
        P = linalg.solve_discrete_are(root * A, root * B, (Q + Q.T) / 2, (R + R.T) / 2, s=S)
        return P, discount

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
        reach = torch.tensor(self.system.scales.state)
        has_lower, has_upper = lower.isfinite(), upper.isfinite()
        lower, upper = lower.nan_to_num(0, 0, 0), upper.nan_to_num(0, 0, 0)
        narrow = has_lower & has_upper & (upper - lower < 4 * reach)
        low_side = has_lower & (~has_upper | (x[0] - lower < upper - x[0]))
        inset = torch.where(low_side, lower + reach / 2, upper - reach / 2)
        middle = torch.where(narrow, (lower + upper) / 2, inset)
        width = torch.where(narrow, (upper - lower).detach() / 2, reach).maximum(0.01 * reach)
        near = (has_lower | has_upper) & ((x[0] - middle).abs() < 4 * reach)
        return ((x[0] - middle) / width)[near]


def _affine(function: Callable[[Tensor], Tensor], origin: Tensor) -> np.ndarray:
    """The matrix that maps ``[point, 1]`` to `function` near `origin`."""
    value = function(origin).numpy()
    if not len(value):
        return np.zeros((0, len(origin) + 1))
    return np.column_stack([torch.autograd.functional.jacobian(function, origin).numpy(), value])
