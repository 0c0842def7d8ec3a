"""One numeric program, the limits on solving it, and the answer: what every solver shares."""

import time
from typing import Any, Literal, NamedTuple

import numpy as np

from ltof_gym.solvers.solution import Status

type Box = tuple[np.ndarray, np.ndarray]
#: The seconds that one solve may take, unless its caller says otherwise.
TIME_LIMIT = 600.0


class Cone(NamedTuple):
    """`size` consecutive rows that lie in a cone. A power cone has `exponents`."""

    kind: Literal["second_order", "exponential", "power"]
    size: int
    exponents: tuple[float, ...] = ()


class Cones(NamedTuple):
    """``offset - matrix @ x`` lies in the product of `cones`."""

    matrix: Any
    offset: np.ndarray
    cones: list[Cone]


class Instance(NamedTuple):
    """Minimize ``x' hessian x / 2 + gradient' x + constant``.

    `box` bounds ``x``, and `sides` bound ``matrix @ x``. The matrices are in compressed rows.
    """

    hessian: Any
    gradient: np.ndarray
    box: Box
    matrix: Any
    sides: Box
    integrality: np.ndarray
    conic: Cones | None = None
    constant: float = 0.0

    def cost(self, x: np.ndarray) -> float:
        """The objective at `x`."""
        return float(x @ (self.hessian @ x / 2 + self.gradient)) + self.constant

    def snapped(self, x: np.ndarray) -> np.ndarray:
        """`x` without the rounding noise that a solver leaves on bounds and integers."""
        x = np.minimum(np.maximum(x, self.box[0]), self.box[1])
        return np.where(self.integrality, np.rint(x), x) + 0.0

    def with_integers_at(self, x: np.ndarray) -> Instance:
        """The continuous program that is left once the integers take their values in `x`."""
        lower, upper = (np.where(self.integrality, np.rint(x), side) for side in self.box)
        return self._replace(box=(lower, upper), integrality=np.zeros(len(x), bool))


class Limits(NamedTuple):
    """When a solve ends: after `seconds` or `nodes` nodes, or within either gap."""

    seconds: float = TIME_LIMIT
    gap: float = 1e-7
    nodes: int = 2**31 - 1
    absolute_gap: float = 0.0

    def verdict(self, answer: Answer) -> Status:
        """The status for a user. A point at which a chosen node limit stopped is "local"."""
        stopped = answer.status == "time_limit" and answer.x is not None
        return "local" if stopped and self.nodes < DEFAULT_LIMITS.nodes else answer.status

    def since(self, start: float) -> Limits:
        """What remains of limits that began at `start`, on ``time.perf_counter``."""
        return self._replace(seconds=max(self.seconds - (time.perf_counter() - start), 1e-3))


DEFAULT_LIMITS = Limits()


class Answer(NamedTuple):
    """The best point found, if there is one, and the status. Either limit gives "time_limit".

    Attributes
    ----------
    bound : float
        After a search over integers, a cost that no point can beat.
    work : int
        The solver's iterations, which unlike seconds do not depend on the machine.
    duals : ndarray, optional
        For a continuous program, the slope of the optimal cost in each row's active side.
    """

    x: np.ndarray | None
    status: Status
    bound: float = -np.inf
    work: int = 0
    duals: np.ndarray | None = None
