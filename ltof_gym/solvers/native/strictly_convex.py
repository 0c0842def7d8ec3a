"""A strictly convex quadratic program, solved as a projection in the metric of its Hessian.

With ``basis' hessian basis = I`` along the equalities, the optimum is the point of the faces that
is nearest, in ``basis``, to the optimum under the equalities alone.
"""

import numpy as np
from scipy import linalg, sparse

from ltof_gym._core.compiled import compiled, dot
from ltof_gym.solvers.native.active_set import MAX_FACES, Faces, project_onto_faces
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.solvers.solution import BatchSolver, RowSolver
from ltof_gym.structure import QuadraticCost, row_lengths

#: Past this ratio of curvatures, a projection loses too many digits.
MAX_CONDITION = 1e7
#: Maps from the parameters are held dense up to this many entries.
MAX_MAP_ENTRIES = 10_000_000
FEASIBILITY = 1e-8


def projecting_solver(
    region: Polyhedron, cost: QuadraticCost, fallback: RowSolver
) -> BatchSolver | None:
    """A solver of whole batches, or `None` if the program is too flat or too large for one.

    It projects the optimum under the equalities alone onto the faces. A row that this leaves
    infeasible goes to `fallback`.
    """
    assert cost.hessian is not None
    (n, width), equalities = cost.slope.shape, region.equalities
    if region.n_faces > MAX_FACES or (n + region.n_faces) * width > MAX_MAP_ENTRIES:
        return None
    hessian = cost.dense_hessian / (size := np.abs(cost.dense_hessian).max())
    scale = 1 / np.sqrt(np.where(np.diag(hessian) > 0, np.diag(hessian), 1.0))
    basis = scale[:, None] * equalities.null_space(scale)
    curvatures, axes = linalg.eigh(basis.T @ hessian @ basis)
    if not len(curvatures) or curvatures[0] <= max(curvatures[-1], 1.0) / MAX_CONDITION:
        return None
    basis = basis @ axes / np.sqrt(curvatures)
    faces = Faces(region, basis)

    # Each column is the response to one entry of [params, 1].
    equal, at_most = (
        np.column_stack([rows.dense_slope(width), rows.offset])
        for rows in (equalities, region.inequalities)
    )
    lengths = row_lengths(equalities.dense_matrix * scale)[:, None]
    inverse = np.linalg.pinv(equalities.dense_matrix * scale / lengths, rcond=1e-10)
    free = scale[:, None] * inverse @ (equal / lengths)
    linear = np.column_stack([sparse.csr_array(cost.slope).toarray(), cost.offset]) / size
    free -= basis @ (basis.T @ (linear + hessian @ free))
    sides = np.column_stack(
        [np.pad(faces.slope.T, ((0, 0), (0, width - len(faces.slope)))), faces.offset]
    )
    responses = np.vstack([free, sides, equal, -equal, at_most])
    varying = np.flatnonzero(responses[:, :-1].any(1))
    rows = np.vstack(
        [equalities.dense_matrix, -equalities.dense_matrix, region.inequalities.dense_matrix]
    )
    parts = (responses[:, -1], varying, responses[varying, :-1], rows, [region.lower, region.upper])
    tables = tuple(np.array(part, order="C") for part in (*parts, *faces.tables()))

    def solve(params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, status = np.empty((len(params), n)), np.full(len(params), "optimal", "U10")
        for row in _solve_rows(np.array(params, float, order="C"), x, *tables).tolist():
            x[row], status[row] = fallback(params[row])
        return x, status

    return BatchSolver(solve)


@compiled
def _solve_rows(
    params: np.ndarray, x: np.ndarray, constant: np.ndarray, varying: np.ndarray,
    slope: np.ndarray, rows: np.ndarray, bounds: np.ndarray,
    matrix: np.ndarray, gram: np.ndarray, moves: np.ndarray, settings: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Fill in `x`, and return the rows that are not feasible."""
    n, end = len(matrix), len(matrix) + len(gram)
    values, steps = np.empty(len(constant)), np.empty(1, np.int64)
    failed, count = np.empty(len(x), np.int64), 0
    for row in range(len(x)):
        for i in range(len(values)):
            values[i] = constant[i]
        for i in range(len(varying)):
            values[varying[i]] += dot(slope[i], params[row])
        point, sides = values[:n].reshape(1, n), values[n:end].reshape(1, end - n)
        project_onto_faces(point, sides, matrix, gram, moves, settings, steps)
        feasible = steps[0] >= 0
        for j in range(n):
            x[row, j] = min(max(values[j], bounds[0, j]), bounds[1, j])
            feasible &= abs(x[row, j] - values[j]) <= 2 * FEASIBILITY
        for i in range(len(rows)):
            feasible &= dot(rows[i], x[row]) - values[end + i] <= 2 * FEASIBILITY
        failed[count] = row
        count += not feasible
    return failed[:count]
