"""SCIP, for integers beside a quadratic cost or second-order cones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from ltof_gym.solvers.external.interrupts import finishes
from ltof_gym.solvers.instance import Answer, Instance, Limits
from ltof_gym.solvers.solution import Status

#: The other statuses are "unknown", a lack of memory, or limits that are never set here.
STATUSES: dict[str, Status] = {
    "optimal": "optimal",
    "gaplimit": "optimal",
    "timelimit": "time_limit",
    "totalnodelimit": "time_limit",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "inforunbd": "unbounded",
}
#: Up to here, the costly heuristics and cuts take several times as long as they save.
FEW_VARIABLES = 500
SETTINGS = {"numerics/feastol": 1e-7, "misc/catchctrlc": False}


def solve(problem: Instance, limits: Limits, start: np.ndarray | None = None) -> Answer:
    """The answer, in which "unbounded" may also mean infeasible. `start` may hold NaN."""
    model, x = _model(problem)
    own = {"time": min(limits.seconds, 1e20), "gap": limits.gap, "totalnodes": limits.nodes}
    own["absgap"] = max(limits.absolute_gap, 1e-7)
    model.setParams(SETTINGS | {f"limits/{name}": value for name, value in own.items()})
    if problem.hessian.nnz and len(x) <= FEW_VARIABLES:
        from pyscipopt import SCIP_PARAMSETTING

        model.setHeuristics(SCIP_PARAMSETTING.FAST)
        model.setSeparating(SCIP_PARAMSETTING.FAST)
    if start is not None:
        partial = model.createPartialSol()
        for index in np.flatnonzero(~np.isnan(start)):
            model.setSolVal(partial, x[index], start[index])
        model.addSol(partial)
    try:
        if not finishes(model.optimizeNogil, model.interruptSolve, limits.seconds):
            return Answer(None, "time_limit")
    except Exception:  # PySCIPOpt raises this bare class for numerical trouble in an LP.
        return Answer(None, "failed")
    status = STATUSES.get(model.getStatus(), "failed")
    if status not in ("optimal", "time_limit") or not model.getNSols():
        return Answer(None, status)
    values = np.array([model.getVal(entry) for entry in x])
    return Answer(values, status, model.getDualbound(), model.getNLPIterations())


def _model(problem: Instance) -> tuple[Any, list[Any]]:
    from pyscipopt import ExprCons, Model, quicksum

    model = Model()
    model.hideOutput()
    x = [
        model.addVar(lb=lower, ub=upper, vtype="I" if integer else "C", obj=slope)
        for lower, upper, integer, slope in zip(
            *problem.box, problem.integrality, problem.gradient, strict=True
        )
    ]
    model.addObjoffset(problem.constant)

    def totals(matrix: Any) -> Iterator[Any]:
        rows = matrix.tolil()
        for columns, weights in zip(rows.rows, rows.data, strict=True):
            yield quicksum(weight * x[j] for j, weight in zip(columns, weights, strict=True))

    for total, *sides in zip(totals(problem.matrix), *problem.sides, strict=True):
        model.addCons(ExprCons(total, *sides))
    if problem.conic:
        entries = zip(totals(problem.conic.matrix), problem.conic.offset, strict=True)
        for cone in problem.conic.cones:
            parts = [model.addVar(lb=None if index else 0) for index in range(cone.size)]
            for part, (total, offset) in zip(parts, entries, strict=False):
                model.addCons(part + total == offset)
            model.addCons(quicksum(part * part for part in parts[1:]) <= parts[0] * parts[0])
    # SCIP's objective is linear. A bound on each independent block gives it far tighter cuts.
    terms, blocks = problem.hessian.tocoo(), sparse.csgraph.connected_components(problem.hessian)[1]
    for block in np.unique(blocks[terms.row]):
        inside, bound = blocks[terms.row] == block, model.addVar(lb=0, obj=1.0)
        products = zip(terms.row[inside], terms.col[inside], terms.data[inside], strict=True)
        model.addCons(quicksum(h / 2 * x[i] * x[j] for i, j, h in products) <= bound)
    return model, x
