"""A mixed-integer program whose every number follows from a row of parameters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ltof_gym._core.compiled import kernel, lean_compiled
from ltof_gym._core.specification import Specification
from ltof_gym.solvers.instance import Instance
from ltof_gym.solvers.native.dual_simplex import PRIMAL_TOLERANCE
from ltof_gym.structure import as_sparse

#: Beside larger costs, rounding in a simplex method would exceed its tolerances.
MAX_COST = 1e4


class Data(NamedTuple):
    """One row's numbers, scaled. The user's cost is `cost_unit` times ``costs @ x``."""

    costs: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    entries: np.ndarray
    cost_unit: float

    def fixing(self, columns: np.ndarray, values: np.ndarray) -> Data:
        """The same with these integers fixed."""
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[columns] = upper[columns] = values
        return self._replace(lower=lower, upper=upper)


class Found(NamedTuple):
    """For each row: the best point (or NaN), whether it is proven optimal, and the work done.

    Work is counted from iterations and sizes, so the machine's load does not change it. Its
    unit is about a microsecond.
    """

    x: np.ndarray
    proven: np.ndarray
    work: np.ndarray


@dataclass(eq=False)
class ParametricProgram(Specification):
    """Minimize ``x' hessian x / 2 + costs @ x`` with ``lower <= [x, matrix @ x] <= upper``.

    The vector ``[params, spreads, costs, prices, lower, upper, matrix.data]`` equals
    ``constant + slope @ [params, spreads]``. A spread is an affine function of the parameters
    that is held above a floor. The prices are the model's own costs, before penalties were added;
    they only help to choose the cost's unit.

    Attributes
    ----------
    pattern : sparse array of shape (n_rows, n_columns)
        Where the matrix has entries.
    integer : ndarray of bool, of shape (n_columns,)
    constant : ndarray
    slope : sparse array of shape (len(constant), n_parameters + n_spreads)
    floors : ndarray of shape (n_spreads,)
    hessian : sparse array or None
    units : ndarray of shape (n_columns + n_rows,)
        What 1 stands for in each variable, and in each row.
    n_constraints : int
        How many of the first rows are the model's. The others only shape the cost.
    tolerance : float
        The share of its terms by which one of those may be missed.
    """

    pattern: sparse.csr_array
    integer: np.ndarray
    constant: np.ndarray
    slope: sparse.csr_array
    floors: np.ndarray
    hessian: Any
    units: np.ndarray
    n_constraints: int
    tolerance: float

    @property
    def sizes(self) -> np.ndarray:
        """The variables' units."""
        return self.units[: len(self.integer)]

    @property
    def matrix_varies(self) -> bool:
        """Whether parameters stand among the coefficients."""
        return bool(self.slope[len(self.constant) - self.pattern.nnz :].nnz)

    @cached_property
    def tables(self) -> tuple[np.ndarray, ...]:
        """What `evaluate` reads."""
        targets = np.flatnonzero(np.diff(self.slope.indptr))
        moving, first = self.slope[targets], self.slope.shape[1] - len(self.floors)
        floors = np.full(len(self.constant), -np.inf)
        floors[first : self.slope.shape[1]] = self.floors
        places = np.concatenate([[self.slope.shape[1]], targets, moving.indptr, moving.indices])
        numbers = self.constant, floors[targets], moving.data
        return np.array(places, np.int64), *(np.array(part, float) for part in numbers)

    @cached_property
    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each row starts among the entries, and each entry's column."""
        return np.array(self.pattern.indptr, np.int64), np.array(self.pattern.indices, np.int64)

    def at(self, params: np.ndarray) -> Data:
        """The numbers for one row of parameters."""
        (m, n), values = self.pattern.shape, self.tables[1].copy()
        unit = evaluate(np.array(params, float), self.tables, n, values)
        costs, lower, upper, entries = split(values, self.slope.shape[1], n, m)
        return Data(costs, lower, upper, entries, unit)

    def matrix(self, data: Data) -> sparse.csr_array:
        """The scaled matrix of one row."""
        pattern = self.pattern
        return sparse.csr_array((data.entries, pattern.indices, pattern.indptr), pattern.shape)

    def instance(self, data: Data) -> Instance:
        """One row's scaled program, for a general solver."""
        n, lower, upper = len(self.integer), data.lower, data.upper
        hessian = as_sparse((n, n) if self.hessian is None else self.hessian / data.cost_unit)
        rows = as_sparse(self.matrix(data)), (lower[n:], upper[n:])
        return Instance(hessian, data.costs, (lower[:n], upper[:n]), *rows, self.integer)

    def cost(self, x: np.ndarray, params: np.ndarray) -> np.ndarray:
        """The cost of each row of decisions, in the user's units."""
        x = x / self.sizes
        rows = map(self.at, params)
        cost = np.array([d.cost_unit * (d.costs @ own) for d, own in zip(rows, x, strict=True)])
        return cost if self.hessian is None else cost + (x * (self.hessian @ x.T).T).sum(1) / 2

    def decision(self, x: np.ndarray, data: Data) -> np.ndarray:
        """A scaled point in the user's units, without its noise; NaN if it misses a row."""
        x, numbers = np.array(x, float), (data.lower, data.upper, data.entries)
        checks = np.array(self.integer), self.n_constraints, self.tolerance
        feasible = settle(x, *numbers, self.rows, *checks)
        return x * self.sizes if feasible else np.full(len(x), np.nan)

    def scaled(self, units: np.ndarray) -> ParametricProgram:
        """The same program, counted in these multiples of its present units."""
        sizes, lengths = np.split(units, [len(self.integer)])
        entries = sizes[self.pattern.indices] / np.repeat(lengths, np.diff(self.pattern.indptr))
        factors = [np.ones(self.slope.shape[1]), sizes, sizes, 1 / units, 1 / units, entries]
        factor, columns = np.concatenate(factors), sparse.diags_array(sizes)
        return replace(
            self,
            constant=self.constant * factor,
            slope=sparse.csr_array(sparse.diags_array(factor) @ self.slope),
            hessian=None if self.hessian is None else (columns @ self.hessian @ columns).tocsr(),
            units=self.units * units,
        )


@lean_compiled
def evaluate(params: np.ndarray, tables: tuple, n: int, values: np.ndarray) -> float:
    """Update `values`, which began as a copy of the constants, and return the cost's unit."""
    places, constant, floors, weights = tables
    start, count = places[0], len(floors)
    targets, pointers, sources = places[1:], places[1 + count :], places[2 + 2 * count :]
    for i in range(len(params)):
        values[i] = params[i]
    for i in range(start, start + n):
        values[i] = constant[i]
    for i in range(count):
        total = constant[targets[i]]
        for k in range(pointers[i], pointers[i + 1]):
            total += weights[k] * values[sources[k]]
        values[targets[i]] = max(total, floors[i])
    # The unit is the largest cost, unless ordinary prices would vanish beside a large penalty.
    largest, least = 0.0, np.inf
    for i in range(start, start + 2 * n):
        if values[i] != 0.0:
            largest, least = max(largest, abs(values[i])), min(least, abs(values[i]))
    unit = min(max(100 * least, largest / MAX_COST), largest) if largest else 1.0
    for i in range(start, start + n):
        values[i] /= unit
    return unit


@kernel
def split(values: np.ndarray, start: int, n: int, m: int) -> tuple[np.ndarray, ...]:
    """Views of the costs, the lower and upper bounds, and the matrix's entries."""
    low, high, end = start + 2 * n, start + 3 * n + m, start + 4 * n + 2 * m
    return values[start : start + n], values[low:high], values[high:end], values[end:]


@lean_compiled
def settle(
    x: np.ndarray, lower: np.ndarray, upper: np.ndarray, entries: np.ndarray,
    rows: tuple, integer: np.ndarray, count: int, tolerance: float,
) -> bool:  # fmt: skip
    """Move `x` onto the integers and bounds that it is meant to be on; say if `count` rows hold."""
    (pointers, columns), n = rows, len(x)
    for j in range(n):
        value = np.rint(x[j]) + 0.0 if integer[j] else x[j]
        if abs(value) < PRIMAL_TOLERANCE:
            value = 0.0
        x[j] = min(max(value, lower[j]), upper[j])
    for i in range(count):
        level = terms = 0.0
        for k in range(pointers[i], pointers[i + 1]):
            level += entries[k] * x[columns[k]]
            terms += abs(entries[k] * x[columns[k]])
        if not max(lower[n + i] - level, level - upper[n + i]) <= tolerance * terms + 1e-15:
            return False
    return True
