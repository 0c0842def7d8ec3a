"""Solving a convex model, in the unit that suits each row's decision."""

import numpy as np

from ltof_gym.problems.cvxpy_model.conic_program import ConicProgram
from ltof_gym.problems.cvxpy_model.magnitudes import nearest_power
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.solvers.solution import Status
from ltof_gym.structure import row_lengths

#: Units of ``x`` are powers of this, so that few programs serve all rows.
STEP = 32.0


class ConicSolver:
    """Maps one row of parameters to the optimal ``x`` and a status."""

    def __init__(self, model: Model, tolerance: float) -> None:
        self.model, self.tolerance = model, tolerance
        self.programs: dict[float, ConicProgram] = {}
        self.linear = [model.linear_part(rows) for rows in (model.equalities, model.inequalities)]

    def __call__(self, params: np.ndarray) -> tuple[np.ndarray, Status]:
        unit = self._likely_unit(params)
        x, status = self._program(unit)(params)
        if status != "optimal" and unit != 1:
            x, status = self._program(unit := 1.0)(params)
        if status == "optimal":
            size = np.abs(x[~self.model.integrality]).max(initial=0.0)
            # Far below the unit, the answer may be a true zero.
            found = float(nearest_power(size if size > 1e-8 * unit else 1.0, STEP))
            if not 1 / STEP <= found / unit <= STEP:
                better = self._program(found)(params)
                # An answer from a program in far too small a unit can't be trusted.
                return better if better[1] == "optimal" or found > unit else (x, status)
        return x, status

    def _likely_unit(self, params: np.ndarray) -> float:
        """The size of ``x`` that the linear rows and the bounds suggest."""
        sizes = [self.model.lower, self.model.upper]
        sizes += [
            rows.right_side(params[None])[0] / row_lengths(rows.sparse_matrix)
            for rows in self.linear
        ]
        known = np.abs(np.concatenate(sizes))
        known = known[(known > 0) & (known < np.inf)]
        return float(nearest_power(np.median(known) if len(known) else 1.0, STEP))

    def _program(self, unit: float) -> ConicProgram:
        if unit not in self.programs:
            self.programs[unit] = ConicProgram(self.model, self.tolerance, unit)
        return self.programs[unit]
