"""Cost curves: a polynomial, plus a jump in slope at each knot of a piecewise linear one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ltof_gym import ops

#: A slope may fall by this share of the steepest one, as rounded breakpoints make it.
ROUNDING = 1e-3


class Curve(NamedTuple):
    """``polyval(polynomial, p) + jumps @ max(p - knots, 0)``, with ``p`` in MW or MVAr."""

    polynomial: np.ndarray
    knots: np.ndarray = np.empty(0)
    jumps: np.ndarray = np.empty(0)

    @classmethod
    def through(cls, power: np.ndarray, cost: np.ndarray, name: str) -> Self:
        """The piecewise linear curve through these points, extended at both ends."""
        if len(power) < 2 or not (np.diff(power) > 0).all():
            raise ValueError(f"{name}: a piecewise linear cost needs two or more rising powers.")
        slopes = np.diff(cost) / np.diff(power)
        rising = np.maximum.accumulate(slopes)
        if (rising - slopes).max() > ROUNDING * abs(slopes).max():
            raise ValueError(f"{name}: the slopes of a piecewise linear cost must not fall.")
        line = np.array([slopes[0], cost[0] - slopes[0] * power[0]])
        jumps = np.diff(rising)
        return cls(line, power[1:-1][jumps > 0], jumps[jumps > 0])

    def mirrored(self) -> Self:
        """The same cost as a function of ``-p``: of generation, where it was of consumption."""
        polynomial = self.polynomial * (-1.0) ** np.arange(len(self.polynomial))[::-1]
        line = -np.array([self.jumps.sum(), self.jumps @ self.knots])
        return type(self)(np.polyadd(polynomial, line), -self.knots[::-1], self.jumps[::-1])


@dataclass(frozen=True, eq=False)
class Costs:
    """The curves of all outputs, in per unit and padded to one width."""

    polynomial: np.ndarray  #: (outputs, terms), highest power first
    knots: np.ndarray  #: (outputs, knots), rising; the padding has no jump
    jumps: np.ndarray

    @classmethod
    def of(cls, curves: Mapping[int, Curve], n_outputs: int, base_mva: float) -> Self:
        """The table of `curves`, which are keyed by output. The other outputs are free."""
        terms = max([2, *(len(curve.polynomial) for curve in curves.values())])
        width = max([0, *(len(curve.knots) for curve in curves.values())])
        polynomial, (knots, jumps) = np.zeros((n_outputs, terms)), np.zeros((2, n_outputs, width))
        for output, curve in curves.items():
            count = len(curve.knots)
            polynomial[output, terms - len(curve.polynomial) :] = curve.polynomial
            knots[output, :count], jumps[output, :count] = curve.knots, curve.jumps
        polynomial *= base_mva ** np.arange(terms)[::-1]
        return cls(polynomial, knots / base_mva, jumps * base_mva)

    @property
    def is_flat(self) -> np.ndarray:
        """Which outputs cost the same whatever their value."""
        return np.count_nonzero(np.hstack([self.polynomial[:, :-1], self.jumps]), axis=1) == 0

    def __call__(self, outputs: ops.Array) -> ops.Array:
        """The cost of each of `outputs`, of shape (rows, outputs)."""
        cost = polyval(ops.like(self.polynomial, outputs), outputs)
        if not self.knots.size:
            return cost
        beyond = ops.relu(outputs[..., None] - ops.like(self.knots, outputs))
        return cost + (beyond * ops.like(self.jumps, outputs)).sum(-1)

    def slopes(self, outputs: np.ndarray) -> np.ndarray:
        """The marginal cost of each output at one value of it."""
        degrees = np.arange(self.polynomial.shape[1] - 1, 0, -1)
        passed = outputs[:, None] > self.knots
        return polyval(self.polynomial[:, :-1] * degrees, outputs) + (self.jumps * passed).sum(1)


def polyval(coefficients: ops.Array, values: ops.Array) -> ops.Array:
    """Polynomial k, a row of `coefficients`, at entry k of the last axis of `values`."""
    total = 0 * values + coefficients[:, 0]
    for term in range(1, coefficients.shape[1]):
        total = total * values + coefficients[:, term]
    return total
