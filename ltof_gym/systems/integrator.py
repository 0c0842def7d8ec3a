"""One step of a plant that is written as ``dx/dt = derivative(x, u, delta, d)``."""

from functools import cached_property

import numpy as np

from ltof_gym import ops
from ltof_gym._core.specification import Frozen
from ltof_gym.ops import Array
from ltof_gym.systems.formula import Formula

#: The numbers of Runge-Kutta steps that are tried, and the most that a user may ask for.
SUBSTEPS, MAX_SUBSTEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64), 1_000
#: The error that is aimed for, and the most that is accepted, as shares of a step's change.
ACCURATE, ACCEPTABLE = 1e-3, 2e-2
#: The shares of the plant's range that are tried in turn. Its far corners may be out of reach.
SHARES = (1.0, 0.5, 0.2, 0.05, 0.0, 0.0)
#: Each of those ranges reaches at least this share of the usual value to either side of it.
NEARBY = (0.1, 0.1, 0.1, 0.05, 0.03, 0.01)
STIFF_ADVICE = "Shorten sample_time, or replace the fastest states by their steady values."


class Integrator(Frozen):
    """Integrates `derivative` over `seconds`, with the inputs and disturbances held.

    Where the state enters through a constant matrix ``A``, the step ``x + G derivative(x)`` with
    ``G = integral of exp(A t)`` is exact, however stiff the plant. Otherwise it is the classical
    Runge-Kutta method, in the fewest equal substeps that are accurate on the first set of
    `probes` on which any are. Those are rows ``[x, action, signals]``.
    """

    def __init__(
        self, derivative: Formula, seconds: float, substeps: int | None, probes: np.ndarray
    ) -> None:
        self.derivative, self.seconds, self.probes = derivative, seconds, probes
        self.given_substeps = substeps

    def __call__(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        if self._exact_gain is not None:
            return x + ops.matvec(self._exact_gain, self.derivative.on_rows(x, u, delta, d))
        return self._runge_kutta(self.substeps, x, u, delta, d)

    @cached_property
    def substeps(self) -> int:
        """The Runge-Kutta steps in one step of the plant."""
        if self.given_substeps:
            return self.given_substeps
        for rows in self.probes:
            if (error := self._error(SUBSTEPS[-1], rows)) <= ACCEPTABLE:
                aim = max(ACCURATE, error)
                return next(count for count in SUBSTEPS if self._error(count, rows) <= aim)
        raise ValueError(
            f"derivative is too stiff for steps of {self.seconds:g} s, or is not finite near the "
            f"reference: {SUBSTEPS[-1]} Runge-Kutta substeps are not accurate. {STIFF_ADVICE}"
        )

    def require_accurate(self, rows: np.ndarray) -> None:
        """Raise an error unless the step is accurate on these ``[x, action, signals]``."""
        if self._exact_gain is None and (error := self._error(self.substeps, rows)) > ACCEPTABLE:
            size = f"is off by {error:.0%} of a step's change" if error < 10 else "diverges"
            raise ValueError(
                f"The integration of derivative in {self.substeps} substeps {size}. Pass "
                f"substeps={4 * self.substeps} or more. If that fails, it is too stiff. "
                + STIFF_ADVICE
            )

    @cached_property
    def _exact_gain(self) -> np.ndarray | None:
        sizes = self.derivative.sizes
        try:
            A = sizes.graph(self.derivative, "derivative").slopes(range(sizes.states))
        except ValueError:
            return None
        return None if A is None else held_response(A, self.seconds)[1]

    def _runge_kutta(self, count: int, x: Array, *held: Array) -> Array:
        h, rate = self.seconds / count, self.derivative.on_rows
        for _ in range(count):
            k1 = rate(x, *held)
            k2 = rate(x + h / 2 * k1, *held)
            k3 = rate(x + h / 2 * k2, *held)
            k4 = rate(x + h * k3, *held)
            x = x + h / 6 * (k1 + 2 * (k2 + k3) + k4)
        return x

    def _error(self, count: int, rows: np.ndarray) -> float:
        """The worst state's root-mean-square error over its change, by step doubling."""
        sizes = self.derivative.sizes
        x, action, signals = sizes.split(rows)
        held = (*np.hsplit(action, [sizes.inputs]), signals[:, : sizes.disturbances])
        with np.errstate(all="ignore"):
            coarse, fine = (self._runge_kutta(n, x, *held) for n in (count, 2 * count))
            # A row may lie outside the formula's domain, or leave it.
            inside = np.isfinite(self.derivative.on_rows(x, *held)).all(1)
            kept = np.isfinite(fine).all(1)
            if 2 * kept.sum() <= inside.sum():
                return np.inf
            error, change = (np.linalg.norm((fine - other)[kept], axis=0) for other in (coarse, x))
            rounding = 1e-9 * np.linalg.norm(x[kept], axis=0) + np.finfo(float).tiny
            return float(np.nan_to_num(error / (change + rounding), nan=np.inf).max())


def held_response(A: np.ndarray, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """``exp(A T)`` and its integral from 0 to ``T``: the zero-order hold of ``dx/dt = A x + v``."""
    from scipy.linalg import expm, matrix_balance

    n = len(A)
    # Balanced first, so that states in very different units all keep their digits.
    balanced, (unit, _) = matrix_balance(A * seconds, permute=False, separate=True)
    held = expm(np.block([[balanced, np.eye(n)], [np.zeros((n, 2 * n))]]))[:n]
    free, forced = (part * unit[:, None] / unit for part in (held[:, :n], held[:, n:]))
    return free, seconds * forced


def probes_within(lower: np.ndarray, upper: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Sets of rows: spread between the bounds at first, and then ever nearer to `usual`."""
    center = np.clip(usual, lower, upper)
    near = np.where(center != 0, np.outer(NEARBY, np.abs(center)), 1.0)
    below, above = (
        np.minimum(gap, np.maximum(near, np.outer(SHARES, np.where(gap < np.inf, gap, 0.0))))
        for gap in (center - lower, upper - center)
    )
    places = np.random.default_rng(0).random((64, len(center)))
    return (center - below)[:, None] + (below + above)[:, None] * places
