"""Diving: solve the relaxation, round and fix what is fractional, and solve again until whole.

It suits large programs with a tight relaxation, such as unit commitment. HiGHS's dual simplex
method does the solves, starting from the optimal basis of the most similar stored row.
"""

from functools import cached_property
from typing import Any

import numpy as np

from ltof_gym._core.specification import Specification
from ltof_gym.solvers.native.dual_simplex import PRIMAL_TOLERANCE
from ltof_gym.solvers.native.parametric import Data, ParametricProgram

INTEGRALITY = 1e-7
MAX_SOLVES = 100
#: The code of a basic variable.
BASIC = 1
OPTIONS = {
    "output_flag": False,
    "presolve": "off",
    "primal_feasibility_tolerance": PRIMAL_TOLERANCE,
    "dual_feasibility_tolerance": 1e-9,
    "small_matrix_value": 1e-12,
    # Devex. Exact steepest-edge weights for a given basis cost more than the few pivots from it.
    "simplex_dual_edge_weight_strategy": 1,
}


class Relaxation:
    """One row's linear program in HiGHS, whose integers can be fixed and released."""

    def __init__(self, program: ParametricProgram, data: Data, basis: Any = None) -> None:
        import highspy

        model = self.model = highspy.Highs()
        (m, n), pattern = program.pattern.shape, program.pattern
        self.data, self.work, self.solves, self.size = data, 0.0, 0, m + n
        self.integers = np.flatnonzero(program.integer).astype(np.int32)
        for option, value in (OPTIONS | {"simplex_iteration_limit": 1_000 + 20 * (m + n)}).items():
            model.setOptionValue(option, value)
        bounds = data.lower[:n], data.upper[:n], data.lower[n:], data.upper[n:]
        matrix = pattern.indptr, pattern.indices, data.entries
        kinds = int(highspy.MatrixFormat.kRowwise), int(highspy.ObjSense.kMinimize)
        model.passModel(n, m, pattern.nnz, *kinds, 0.0, data.costs, *bounds, *matrix, np.zeros(n))
        if basis is not None:
            model.setBasis(basis)

    def solve(self) -> bool:
        """Pivot from the present basis, and say if that reached an optimum."""
        self.model.run()
        pivots = max(self.model.getInfoValue("simplex_iteration_count")[1], 0)
        self.solves += 1
        self.work += 100 + self.size / 10 + pivots * (5 + self.size / 1_000)
        return self.model.getModelStatus().name == "kOptimal"

    def point(self) -> np.ndarray:
        """The last solve's optimum."""
        return np.array(self.model.getSolution().col_value)

    def statuses(self) -> np.ndarray:
        """HiGHS's code for each column's, and then each row's, place in the basis."""
        basis = self.model.getBasis()
        return np.array([status.value for status in basis.col_status + basis.row_status], np.int8)

    def fix(self, columns: np.ndarray, values: np.ndarray) -> bool:
        """Fix these integers and solve. If that is infeasible, they are released again."""
        columns = columns.astype(np.int32)
        self.model.changeColsBounds(len(columns), columns, values, values)
        if self.solve():
            return True
        self.release(columns)
        return False

    def release(self, columns: np.ndarray) -> None:
        """Give these integers their own bounds again."""
        bounds = self.data.lower[columns], self.data.upper[columns]
        self.model.changeColsBounds(len(columns), columns, *bounds)

    def fix_leading(self, columns: np.ndarray, values: np.ndarray) -> bool:
        """Fix all of these, or else the first half, and so on. Say if any could be fixed."""
        count = len(columns)
        while count and not self.fix(columns[:count], values[:count]):
            count //= 2
        return count > 0

    def dive(self, guess: np.ndarray, upward: bool) -> np.ndarray | None:
        """A point with whole integers, from a solved relaxation. `guess` may be empty.

        Fractions go `upward`, which suits switches that allow a flow. Otherwise each goes to its
        dearer side, as a constraint keeps it from the cheaper one; or if free, towards the guess.
        """
        integers, limit = self.integers, self.solves + MAX_SOLVES
        while self.solves < limit:
            x = self.point()
            columns = integers[np.abs(x[integers] - np.rint(x[integers])) > INTEGRALITY]
            if not len(columns):
                return x
            costs, values = self.data.costs[columns], x[columns]
            rises = np.where(costs == 0, guess[columns] > values if len(guess) else True, costs > 0)
            rises |= upward
            whole = np.floor(values) + rises
            order = np.argsort(np.abs(whole - values), kind="stable")
            other = np.floor(values) + ~rises
            if not (
                self.fix_leading(columns[order], whole[order])
                or self.fix(columns[order[:1]], other[order[:1]])
            ):
                break
        return None


class Bases(Specification):
    """The optimal bases of a program's relaxation at a few rows of parameters."""

    def __init__(self, program: ParametricProgram, params: np.ndarray) -> None:
        self.program, spread = program, params.std(0)
        self.weights = np.divide(1.0, spread, out=np.zeros(len(spread)), where=spread > 0)
        solved, statuses, basis = [], [], None
        for row in params:
            relaxation = Relaxation(program, program.at(row), basis)
            solved.append(relaxation.solve())
            if solved[-1]:
                basis = relaxation.model.getBasis()
                statuses.append(relaxation.statuses())
        self.places, self.statuses = params[solved] * self.weights, np.array(statuses, np.int8)

    @cached_property
    def _built(self) -> dict[int, Any]:
        return {}

    def relaxation(self, params: np.ndarray) -> Relaxation:
        """The relaxation of one row, not yet solved, at the basis of the nearest stored row."""
        distances = np.square(self.places - params * self.weights).sum(1)
        basis = self._basis(int(distances.argmin())) if len(distances) else None
        return Relaxation(self.program, self.program.at(params), basis)

    def _basis(self, index: int) -> Any:
        import highspy

        if index not in self._built:
            basis, n = highspy.HighsBasis(), len(self.program.integer)
            kinds = np.array([highspy.HighsBasisStatus(code) for code in range(5)], object)
            statuses = kinds[self.statuses[index]].tolist()
            basis.col_status, basis.row_status = statuses[:n], statuses[n:]
            basis.valid, basis.alien = True, False
            self._built[index] = basis
        return self._built[index]
