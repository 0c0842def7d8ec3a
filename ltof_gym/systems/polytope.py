"""The set of continuous inputs, ``lower <= u <= upper`` and ``G u <= h``, and maps onto it."""

from typing import Any

import numpy as np

from ltof_gym import ops
from ltof_gym._core.arrays import as_array, as_floats
from ltof_gym.ops import Array
from ltof_gym.systems._constants import HasConstants

DYKSTRA_SWEEPS = 30


class InputPolytope(HasConstants):
    """A box cut by linear inequalities.

    Attributes
    ----------
    lower, upper : ndarray of shape (n_inputs,)
        The tightest box, so with what the inequalities imply.
    G, h : ndarray
        The inequalities, with no rows if there are none.
    center : ndarray of shape (n_inputs,)
        A point of the box that is strictly inside the inequalities.
    """

    def __init__(self, lower: np.ndarray, upper: np.ndarray, constraints: Any) -> None:
        self.G, self.h = _inequalities(constraints, len(lower))
        self.lower, self.upper = lower.copy(), upper.copy()
        finite = np.isfinite(lower) & np.isfinite(upper)
        self.center = np.clip(0.0, lower, upper)
        self.center[finite] = (lower[finite] + upper[finite]) / 2
        if len(self.h):
            self._tighten_and_center()
        self.center_slack = self.h - self.G @ self.center

    def retract(self, u: Array, anchor: Array = None) -> Array:
        """Pull `u` straight toward `anchor` (default: the centre) until the inequalities hold."""
        if not len(self.h):
            return u
        G = self.constant("G", u)
        if anchor is None:
            anchor, slack = self.constant("center", u), self.constant("center_slack", u)
        else:
            slack = self.constant("h", u) - ops.matvec(G, anchor)
            slack = ops.maximum(slack, 1e-12 * self.constant("center_slack", u))
        move = u - anchor
        load = ops.matvec(G, move) / slack
        excess = ops.relu((load if len(self.h) == 1 else ops.amax(load)[..., None]) - 1.0)
        # Written as a correction, so that an admissible `u` comes back bit for bit.
        return u - move * (excess / (1.0 + excess))

    def project(self, u: Array, lower: Array, upper: Array) -> Array:
        """The nearest point within `lower`, `upper` and the inequalities.

        Exact where no input is in two inequalities. Otherwise it is Dykstra's approximation,
        which `retract` makes admissible.
        """
        if not len(self.h):
            return ops.clip(u, lower, upper)
        if ((self.G != 0).sum(0) <= 1).all():
            for row in range(len(self.h)):
                u = self._shift_into(row, u, lower, upper)
            return ops.clip(u, lower, upper)
        corrections = [0.0 * u] * len(self.h)
        for row in list(range(len(self.h))) * DYKSTRA_SWEEPS:
            target = u + corrections[row]
            u = ops.clip(self._shift_into(row, target, lower, upper), lower, upper)
            corrections[row] = target - u
        return u

    def _shift_into(self, row: int, u: Array, lower: Array, upper: Array) -> Array:
        """``u - t g``, for the least ``t >= 0`` at which its clipped value meets one inequality."""
        used = np.flatnonzero(self.G[row]).tolist()
        g = self.constant("G", u)[row]
        # The load g . clip(u - t g) is piecewise linear and falling in t. Between the points where
        # inputs leave their starting bound it is convex, so Newton's method is exact in n steps
        # from the last such point that still breaks the inequality.
        rising = ops.greater(g, 0.0)
        start, stop = ops.where(rising, upper, lower), ops.where(rising, lower, upper)

        def excess(t: Array) -> Array:
            return ops.dot(ops.clip(u - t * g, lower, upper), g)[..., None] - self.h[row]

        frees = [ops.relu((u - start)[..., [i]] / self.G[row, i]) for i in used]
        stops = [(u - stop)[..., [i]] / self.G[row, i] for i in used]
        t = 0.0 * u[..., :1]
        for free in frees:
            t = ops.where(ops.greater(excess(free), 0.0), ops.maximum(t, free), t)
        flat = float((self.G[row, used] ** 2).min())
        for _ in used:
            slope = sum(
                ops.where(ops.greater(free, t), 0.0, ops.greater(end, t) * self.G[row, i] ** 2)
                for i, free, end in zip(used, frees, stops, strict=True)
            )
            t = t + ops.relu(excess(t)) / ops.maximum(slope, flat)
        return u - t * g

    def _tighten_and_center(self) -> None:
        from scipy.optimize import linprog

        # Solved in units in which every input and every inequality is of order one.
        with np.errstate(divide="ignore", invalid="ignore"):
            sizes = np.abs(np.vstack([self.lower, self.upper, self.h[:, None] / self.G]))
        unit = np.where(np.isfinite(sizes) & (sizes > 0), sizes, np.inf).min(0)
        unit[np.isinf(unit)] = 1.0
        norms = np.linalg.norm(self.G * unit, axis=1)
        G, h = self.G * unit / norms[:, None], self.h / norms
        n, box = len(unit), np.column_stack([self.lower, self.upper]) / unit[:, None]
        if linprog(np.zeros(n), G, h, bounds=box).status == 2:
            raise ValueError("No input meets both input_bounds and input_constraints.")
        for index in np.flatnonzero(G.any(0)):
            for side, sign, bound in ((0, 1.0, self.lower), (1, -1.0, self.upper)):
                found = linprog(sign * np.eye(n)[index], G, h, bounds=box)
                if found.status == 0 and sign * (found.x[index] - box[index, side]) > 1e-9:
                    bound[index] = found.x[index] * unit[index]
        free = np.eye(n)[G.any(0) & (self.upper > self.lower)]
        faces = np.vstack([G, -free, free])
        limits = np.concatenate([h, -box[free.argmax(1), 0], box[free.argmax(1), 1]])
        kept = np.isfinite(limits)
        ball = np.column_stack([faces, np.ones(len(faces))])[kept]
        found = linprog(-np.eye(n + 1)[n], ball, limits[kept], bounds=[*box, (0, 1)])
        if found.status != 0 or found.x[n] < 1e-9:
            raise ValueError(
                "input_constraints leave no room inside, as an equality does. "
                "Use the equality to eliminate an input."
            )
        self.center = np.where(G.any(0), found.x[:n] * unit, self.center)


def _inequalities(constraints: Any, n_inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """``(G, h)`` without the rows that always hold."""
    if constraints is None:
        return np.zeros((0, n_inputs)), np.zeros(0)
    if len(constraints) != 2:
        raise ValueError("input_constraints must be a pair (G, h), meaning G u <= h.")
    G = np.atleast_2d(as_floats(constraints[0], "G of input_constraints"))
    G = as_array(G, "G of input_constraints", (None, n_inputs))
    h = as_floats(constraints[1], "h of input_constraints").ravel()
    if len(h) != len(G) or not (h > -np.inf).all():
        raise ValueError(f"h of input_constraints needs {len(G)} numbers, but is {h}.")
    if (h[~G.any(1)] < 0).any():
        raise ValueError("No input meets input_constraints: a zero row of G has a negative h.")
    kept = G.any(1) & np.isfinite(h)
    return G[kept], h[kept]
