"""HiGHS, SCIP and Clarabel on a program that keeps its states as variables."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ltof_gym.mpc.program import LinearProgram

Answer = tuple[np.ndarray | None, str]
GAP = 1e-6


class Instance(NamedTuple):
    """Minimize ``z' hessian z / 2 + gradient' z`` with ``lower <= matrix z <= upper``.

    The first rows of `matrix` bound the first variables, as many as `binary` has entries.
    """

    hessian: sparse.csr_matrix
    gradient: np.ndarray
    matrix: sparse.csr_matrix
    lower: np.ndarray
    upper: np.ndarray
    binary: np.ndarray

    def box(self) -> tuple[np.ndarray, np.ndarray]:
        n, free = len(self.binary), np.full(len(self.gradient) - len(self.binary), np.inf)
        return np.concatenate([self.lower[:n], -free]), np.concatenate([self.upper[:n], free])


def instance(program: LinearProgram, p: np.ndarray, margin: np.ndarray | None) -> Instance:
    """The program at `p`, with its limits widened by `margin`."""
    gradient, drive, widen = (
        program.gradient @ p,
        program.drive @ p,
        0 if margin is None else margin,
    )
    scale = program.hessian.diagonal().max() or np.abs(gradient).max() or 1.0
    lower = np.concatenate([program.lower @ p - widen, drive])
    upper = np.concatenate([program.upper @ p + widen, drive])
    matrix = sparse.vstack([program.matrix, program.dynamics], format="csr")
    return Instance(program.hessian / scale, gradient / scale, matrix, lower, upper, program.binary)


def least_violation(
    program: LinearProgram, p: np.ndarray, weights: np.ndarray, integral: bool
) -> Instance:
    """The program with two slacks on each state's bounds, whose weighted sum is the only cost."""
    hard, n = instance(program, p, None), 2 * len(weights)
    place = sparse.eye(len(hard.lower), len(weights), -program.state_rows.start)
    matrix = sparse.bmat([[hard.matrix, sparse.hstack([place, -place])], [None, sparse.eye(n)]])
    gradient = np.concatenate([np.zeros(program.size), weights, weights]) / weights.max()
    sides = np.pad(hard.lower, (0, n)), np.pad(hard.upper, (0, n), constant_values=np.inf)
    nothing = sparse.csr_matrix((len(gradient),) * 2)
    return Instance(nothing, gradient, matrix.tocsr(), *sides, program.binary & integral)


def solve(problem: Instance, seconds: float) -> Answer:
    """The variables and a status, from the solver that suits the structure. 0 s is no limit."""
    if not problem.hessian.count_nonzero():
        return _highs(problem, seconds or np.inf)
    if problem.binary.any():
        return _scip(problem, seconds or 1e20)
    return _clarabel(problem, seconds or np.inf)


def _highs(problem: Instance, seconds: float) -> Answer:
    import highspy

    model, n, size = highspy.Highs(), len(problem.binary), len(problem.gradient)
    options = {"output_flag": False, "time_limit": seconds, "mip_rel_gap": GAP, "mip_abs_gap": GAP}
    for option, value in {**options, "mip_feasibility_tolerance": 1e-8}.items():
        model.setOptionValue(option, value)
    rows, columns = problem.matrix[n:], np.arange(size, dtype=np.int32)
    sides = problem.lower[n:], problem.upper[n:]
    built = [
        model.addVars(size, *problem.box()),
        model.addRows(rows.shape[0], *sides, rows.nnz, rows.indptr, rows.indices, rows.data),
        model.changeColsCost(size, columns, problem.gradient),
    ]
    if highspy.HighsStatus.kError in built:
        return None, "failed"
    if problem.binary.any():
        model.changeColsIntegrality(n, columns[:n], problem.binary.astype(np.uint8))
    model.run()
    statuses = {
        "kOptimal": "optimal",
        "kTimeLimit": "time_limit",
        "kInfeasible": "infeasible",
        "kUnboundedOrInfeasible": "infeasible",
        "kUnbounded": "unbounded",
    }
    status = statuses.get(model.getModelStatus().name, "failed")
    found = status in ("optimal", "time_limit") and model.getInfo().primal_solution_status == 2
    return np.array(model.getSolution().col_value) if found else None, status


def _scip(problem: Instance, seconds: float) -> Answer:
    from pyscipopt import ExprCons, Model, quicksum

    model, n = Model(), len(problem.binary)
    model.hideOutput()
    model.setParams({"limits/time": seconds, "limits/absgap": GAP, "numerics/feastol": 1e-7})
    kinds = np.where(np.pad(problem.binary, (0, len(problem.gradient) - n)), "I", "C")
    z = [
        model.addVar(lb=lower, ub=upper, vtype=str(kind))
        for lower, upper, kind in zip(*problem.box(), kinds, strict=True)
    ]
    rows = problem.matrix.tolil()
    for index in range(n, rows.shape[0]):
        total = quicksum(a * z[j] for j, a in zip(rows.rows[index], rows.data[index], strict=True))
        model.addCons(ExprCons(total, problem.lower[index], problem.upper[index]))
    # SCIP's objective is linear. A bound on each independent block gives it far tighter cuts.
    objective = quicksum(slope * entry for slope, entry in zip(problem.gradient, z, strict=True))
    terms, blocks = problem.hessian.tocoo(), sparse.csgraph.connected_components(problem.hessian)[1]
    for block in np.unique(blocks[terms.row]):
        inside, bound = blocks[terms.row] == block, model.addVar(lb=0)
        entries = zip(terms.row[inside], terms.col[inside], terms.data[inside], strict=True)
        model.addCons(quicksum(h / 2 * z[i] * z[j] for i, j, h in entries) <= bound)
        objective += bound
    model.setObjective(objective)
    model.optimize()
    statuses = {"gaplimit": "optimal", "timelimit": "time_limit", "inforunbd": "infeasible"}
    status = statuses.get(model.getStatus(), model.getStatus())
    if status in ("optimal", "time_limit"):
        return np.array([model.getVal(entry) for entry in z]) if model.getNSols() else None, status
    return None, status if status in ("infeasible", "unbounded") else "failed"


def _clarabel(problem: Instance, seconds: float) -> Answer:
    import clarabel

    equal = problem.lower == problem.upper
    above, below = (np.isfinite(side) & ~equal for side in (problem.upper, problem.lower))
    matrix = sparse.vstack([problem.matrix[equal], problem.matrix[above], -problem.matrix[below]])
    limits = np.concatenate([problem.upper[equal], problem.upper[above], -problem.lower[below]])
    cones = [clarabel.ZeroConeT(equal.sum()), clarabel.NonnegativeConeT(len(limits) - equal.sum())]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.time_limit = False, seconds
    cost = sparse.triu(problem.hessian, format="csc"), problem.gradient
    result = clarabel.DefaultSolver(*cost, matrix.tocsc(), limits, cones, settings).solve()
    statuses = {
        "Solved": "optimal",
        "MaxTime": "time_limit",
        "PrimalInfeasible": "infeasible",
        "AlmostPrimalInfeasible": "infeasible",
        "DualInfeasible": "unbounded",
    }
    status = statuses.get(str(result.status), "failed")
    return np.array(result.x) if status == "optimal" else None, status
