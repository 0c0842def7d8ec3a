"""Units for variables, rows and cost, in which a solver's absolute tolerances are relative ones.

A variable's unit is its likely size. That follows from the sides of the rows and from the bounds,
or better from an earlier answer, so it changes with the units that a model is written in.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ltof_gym.solvers.instance import Answer, Instance

#: Sizes are passed along this many rows before bounds are believed, and along this many after.
#: Bounds come second because they are often far from tight, but long chains of rows drift.
LINKS_BEFORE_BOUNDS, LINKS_AFTER_BOUNDS = 2, 16
#: The largest scaled entry of a row.
MAX_ENTRY = 2.0**15
#: The largest scaled cost for the simplex method, and for solvers that follow a curve.
MAX_COST, MAX_CURVED_COST = 1e7, 1e3


class Scaling(NamedTuple):
    """``x = units * z``, and each row is divided by its entry of `rows`. All are powers of two."""

    units: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, problem: Instance, x: np.ndarray | None = None) -> Scaling:
        """The scaling that the program suggests, or its approximate answer `x`."""
        sizes = row_sizes(problem.matrix, problem.sides, problem.integrality, x)
        units = variable_units(problem, sizes, x)
        return cls(units, row_units(problem.matrix, units))

    def apply(self, problem: Instance) -> Instance:
        """The program over ``z``. Its cost keeps its unit."""
        units, conic = self.units, problem.conic
        return problem._replace(
            hessian=rescaled(problem.hessian, units, units),
            gradient=problem.gradient * units,
            box=(problem.box[0] / units, problem.box[1] / units),
            matrix=rescaled(problem.matrix, 1 / self.rows, units),
            sides=(problem.sides[0] / self.rows, problem.sides[1] / self.rows),
            conic=conic and conic._replace(matrix=rescaled(conic.matrix, 1.0, units)),
        )

    def restore(self, answer: Answer, cost: float) -> Answer:
        """An answer to the scaled program, with its cost divided by `cost`, in the first units."""
        x, status, bound, work, duals = answer
        x = None if x is None else x * self.units
        duals = None if duals is None else duals * (cost / self.rows)
        return Answer(x, status, bound * cost, work, duals)


def row_sizes(matrix: Any, sides: Any, integrality: np.ndarray, x: np.ndarray | None) -> np.ndarray:
    """The largest term of each row at `x`; without `x`, its sides and its integers' entries."""
    if x is None:
        sides = np.abs(sides)
        return np.maximum(
            largest_terms(matrix, integrality), sides.max(0, where=sides < np.inf, initial=0)
        )
    # A side counts only as far as the row reaches it, or has to.
    return np.maximum(largest_terms(matrix, np.abs(x)), np.abs(np.clip(matrix @ x, *sides)))


def variable_units(problem: Instance, sizes: np.ndarray, x: np.ndarray | None) -> np.ndarray:
    """For each variable, the median of the values at which it would fill one of its rows."""
    matrix, (lower, upper) = problem.matrix, problem.box
    reach = np.maximum(np.abs(lower), np.abs(upper))
    least = np.abs(np.clip(0.0, lower, upper) if x is None else x)
    units, owner = np.zeros(len(reach)), _owners(matrix)

    def spread(links: int) -> None:
        for _ in range(links):
            known = np.maximum(sizes, largest_terms(matrix, units * ~problem.integrality))[owner]
            new = (known > 0) & (units[matrix.indices] == 0) & (matrix.data != 0)
            if not new.any():
                break
            votes = _medians(known[new] / np.abs(matrix.data[new]), matrix.indices[new], len(units))
            units[:] += np.minimum(votes, reach)

    affordable = _affordable(problem, x)
    spread(LINKS_BEFORE_BOUNDS)
    guess = np.minimum(reach, affordable)
    units += np.where((units == 0) & (guess < np.inf), guess, 0.0)
    spread(LINKS_AFTER_BOUNDS)
    units = np.maximum(units if x is None else np.minimum(units, affordable), least)
    return np.where(problem.integrality, 1.0, power_of_two(units))


def row_units(matrix: Any, units: np.ndarray) -> np.ndarray:
    """Each row's median term. The largest would hide the others behind a big-M."""
    terms = np.abs(matrix.data) * units[matrix.indices]
    medians = _medians(terms[terms > 0], _owners(matrix)[terms > 0], matrix.shape[0])
    return power_of_two(np.maximum(medians, largest_terms(matrix, units) / MAX_ENTRY))


def cost_unit(terms: np.ndarray, most: float = MAX_COST) -> np.ndarray:
    """What to divide each row of cost `terms` by.

    That is the largest term, unless ordinary prices would then vanish beside a large penalty.
    The largest becomes at most `most`.
    """
    sizes = np.abs(terms)
    largest, least = sizes.max(-1), sizes.min(-1, where=sizes > 0, initial=np.inf)
    return np.minimum(np.maximum(100 * least, largest / most), largest + (largest == 0))


def with_unit_cost(problem: Instance) -> tuple[Instance, float]:
    """`problem` with its cost divided by `cost_unit`, and that unit."""
    terms, hessian = np.abs(problem.gradient), problem.hessian
    if hessian.nnz or problem.conic:
        unit = float(cost_unit(terms + hessian.diagonal(), MAX_CURVED_COST))
        hessian = hessian / unit
    else:
        unit = float(cost_unit(terms))
    gradient, constant = problem.gradient / unit, problem.constant / unit
    return problem._replace(hessian=hessian, gradient=gradient, constant=constant), unit


def power_of_two(sizes: Any) -> np.ndarray:
    """The nearest powers of two, which scale without rounding; 1 for a size of 0."""
    return np.exp2(np.rint(np.log2(np.where(sizes > 0, sizes, 1.0))))


def rescaled(matrix: Any, rows: Any, columns: np.ndarray) -> sparse.csr_array:
    """``diag(rows) @ matrix @ diag(columns)``."""
    factors = np.broadcast_to(rows, matrix.shape[0])[_owners(matrix)] * columns[matrix.indices]
    return sparse.csr_array((matrix.data * factors, matrix.indices, matrix.indptr), matrix.shape)


def _affordable(problem: Instance, x: np.ndarray | None) -> np.ndarray:
    """The value at which each variable alone costs as much as the answer, or a guess of it."""
    slope, curvature = np.abs(problem.gradient), problem.hessian.diagonal()
    if x is None:
        cost = (slope[curvature > 0] ** 2 / curvature[curvature > 0]).max(initial=0.0)
    else:
        cost = slope @ np.abs(x) + curvature @ x**2
    with np.errstate(divide="ignore"):
        return np.minimum((cost or np.inf) / slope, np.sqrt((cost or np.inf) / np.abs(curvature)))


def _owners(matrix: Any) -> np.ndarray:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def largest_terms(matrix: Any, units: np.ndarray) -> np.ndarray:
    largest = np.zeros(matrix.shape[0])
    np.maximum.at(largest, _owners(matrix), np.abs(matrix.data) * units[matrix.indices])
    return largest


def _medians(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """The median of each group's positive `values` on a log scale; 0 for an empty group."""
    # No float's exponent reaches half of this, so one sort orders by group and then by value.
    span, sizes = 4096.0, np.bincount(groups, minlength=count)
    ordered, filled = np.sort(span * groups + np.log2(values)), np.flatnonzero(sizes)
    middle = 2 * np.cumsum(sizes)[filled] - sizes[filled]
    medians = np.zeros(count)
    medians[filled] = np.exp2(
        (ordered[(middle - 1) // 2] + ordered[middle // 2]) / 2 - span * filled
    )
    return medians
