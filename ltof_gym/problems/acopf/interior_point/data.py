"""What the interior-point method is given, in the forms that compiled code takes."""

from typing import NamedTuple

import numpy as np

#: A range that is narrower than this fixes its quantity.
EMPTY = 1e-10


class Terms(NamedTuple):
    """What is the same in all rows. Costs are counted in typical marginal costs."""

    admittance: np.ndarray
    priced: np.ndarray  #: the quantities that have a cost
    cost: np.ndarray  #: (priced, terms), highest power first
    softness: np.ndarray  #: (quantities, 2): how far a bound yields to a unit of its multiplier
    scale: np.ndarray  #: (quantities,): the width of a range that is open


class Instances(NamedTuple):
    """The data of each row. An array that has a single row serves all."""

    schedule: np.ndarray  #: (rows, slots)
    ranges: np.ndarray  #: (rows, quantities, 2). An angle with an empty range keeps its start
    closed: np.ndarray  #: (rows, branches)
    linear: np.ndarray  #: (rows, priced): added to the linear cost terms


class Iterates(NamedTuple):
    """A primal and dual point for each row."""

    values: np.ndarray  #: (rows, quantities)
    prices: np.ndarray  #: (rows, slots)
    duals: np.ndarray  #: (rows, quantities, 2): the multipliers of the lower and upper bounds


class Settings(NamedTuple):
    """When to stop, and how far inside the limits to start."""

    tolerance: float  #: on the duality gap, as a share of the cost
    least_gap: float  #: a gap that is always enough
    feasibility: float  #: on the sum of the mismatches, and on each limit
    max_iterations: int
    start_gap: float  #: larger for a start that is farther off
    elasticity: float  #: if positive, the cost is replaced by ``|surplus|^2 / (2 elasticity)``


def take[Arrays: (Instances, Iterates)](arrays: Arrays, rows: np.ndarray) -> Arrays:
    """Those rows of each array, but for one with a single row, which serves all."""
    return type(arrays)(*(array[rows] if len(array) > 1 else array for array in arrays))


def repeated(start: Iterates, count: int) -> Iterates:
    """A copy of `start` with that many rows."""
    return Iterates(*(array.repeat(count // len(array), 0) for array in start))
