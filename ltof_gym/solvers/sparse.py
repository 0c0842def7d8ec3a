"""HiGHS, SCIP and Clarabel behind one form of program and one set of statuses."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from ltof_gym.solvers.solution import Status

#: The best point found, if there is one, and the status.
Answer: TypeAlias = tuple[np.ndarray | None, Status]


class Instance(NamedTuple):
    """Minimize ``x' hessian x / 2 + gradient' x``, with `box` on ``x`` and `sides` on the rows.

    The tolerances are absolute, so the cost should be of order one.
    """

    hessian: Any
    gradient: np.ndarray
    box: tuple[np.ndarray, np.ndarray]
    matrix: Any
    sides: tuple[np.ndarray, np.ndarray]
    integrality: np.ndarray
    #: The gap at which a search over the integers counts as finished.
    gap: float


def solve(problem: Instance, seconds: float = np.inf) -> Answer:
    """The answer of the solver that suits the structure."""
    if not problem.hessian.count_nonzero():
        return Highs(problem).solve(problem.gradient, seconds=seconds)
    return (solve_by_scip if problem.integrality.any() else solve_by_clarabel)(problem, seconds)


class Highs:
    """An LP, MILP or QP that is built once, and solved for many gradients and sides."""

    def __init__(self, problem: Instance) -> None:
        import highspy

        model = self.model = highspy.Highs()
        n, rows = len(problem.gradient), problem.matrix
        # Presolve costs more than it saves on a small LP.
        presolves = problem.integrality.any() or rows.nnz >= 20_000
        for option, value in {
            "output_flag": False,
            "presolve": "choose" if presolves else "off",
            "mip_rel_gap": problem.gap,
            "mip_abs_gap": problem.gap / 100,
            # This heuristic alone takes longer than solving a small MILP.
            "mip_heuristic_run_feasibility_jump": False,
            "mip_feasibility_tolerance": 1e-8,
            "primal_feasibility_tolerance": 1e-8,
        }.items():
            model.setOptionValue(option, value)
        self.columns, self.rows = (np.arange(k, dtype=np.int32) for k in (n, rows.shape[0]))
        entries = rows.nnz, rows.indptr, rows.indices, rows.data
        built = (
            model.addVars(n, *problem.box),
            model.addRows(len(self.rows), *problem.sides, *entries),
        )
        # HiGHS refuses numbers past its range, and would then solve what is left.
        self.refused = highspy.HighsStatus.kError
        self.is_built = self.refused not in built
        if problem.integrality.any():
            model.changeColsIntegrality(n, self.columns, problem.integrality.astype(np.uint8))
        if problem.hessian.count_nonzero():
            half = sparse.tril(problem.hessian, format="csc")
            form = highspy.HessianFormat.kTriangular
            model.passHessian(n, half.nnz, form, half.indptr, half.indices, half.data)

    def solve(
        self,
        gradient: np.ndarray,
        sides: tuple[np.ndarray, np.ndarray] | None = None,
        seconds: float = np.inf,
    ) -> Answer:
        """Solve from scratch, so that no answer depends on the one before."""
        model, accepted = self.model, self.is_built
        if sides is not None:
            accepted &= model.changeRowsBounds(len(self.rows), self.rows, *sides) != self.refused
        if not accepted:
            return None, "failed"
        model.setOptionValue("time_limit", float(seconds))
        verdict = self._run(gradient)
        if verdict == "kUnboundedOrInfeasible":
            verdict = "kUnbounded" if self._run(0 * gradient) == "kOptimal" else "kInfeasible"
        statuses: dict[str, Status] = {
            "kOptimal": "optimal",
            "kTimeLimit": "time_limit",
            "kInfeasible": "infeasible",
            "kUnbounded": "unbounded",
        }
        status = statuses.get(verdict, "failed")
        found = status == "optimal" or (
            status == "time_limit" and model.getInfo().primal_solution_status == 2
        )
        return np.array(model.getSolution().col_value) if found else None, status

    def _run(self, gradient: np.ndarray) -> str:
        if self.model.changeColsCost(len(gradient), self.columns, gradient) == self.refused:
            return "refused"
        self.model.clearSolver()
        self.model.run()
        return self.model.getModelStatus().name


def solve_by_scip(problem: Instance, seconds: float = np.inf) -> Answer:
    """SCIP, for a quadratic cost with integers."""
    from pyscipopt import ExprCons, Model, quicksum

    model = Model()
    model.hideOutput()
    limits = {"limits/time": min(seconds, 1e20), "limits/absgap": problem.gap}
    model.setParams({**limits, "numerics/feastol": 1e-7})
    x = [
        model.addVar(lb=lower, ub=upper, vtype="I" if integer else "C")
        for lower, upper, integer in zip(*problem.box, problem.integrality, strict=True)
    ]
    rows = problem.matrix.tolil()
    for columns, weights, *sides in zip(rows.rows, rows.data, *problem.sides, strict=True):
        total = quicksum(weight * x[j] for j, weight in zip(columns, weights, strict=True))
        model.addCons(ExprCons(total, *sides))
    # SCIP's objective is linear. A bound on each independent block gives it far tighter cuts.
    objective = quicksum(slope * entry for slope, entry in zip(problem.gradient, x, strict=True))
    terms, blocks = problem.hessian.tocoo(), sparse.csgraph.connected_components(problem.hessian)[1]
    for block in np.unique(blocks[terms.row]):
        inside, bound = blocks[terms.row] == block, model.addVar(lb=0)
        entries = zip(terms.row[inside], terms.col[inside], terms.data[inside], strict=True)
        model.addCons(quicksum(h / 2 * x[i] * x[j] for i, j, h in entries) <= bound)
        objective += bound
    model.setObjective(objective)
    model.optimize()
    statuses: dict[str, Status] = {
        "optimal": "optimal",
        "gaplimit": "optimal",
        "timelimit": "time_limit",
        "infeasible": "infeasible",
        "inforunbd": "infeasible",
        "unbounded": "unbounded",
    }
    status = statuses.get(model.getStatus(), "failed")
    found = status in ("optimal", "time_limit") and model.getNSols()
    return np.array([model.getVal(entry) for entry in x]) if found else None, status


def solve_by_clarabel(problem: Instance, seconds: float = np.inf) -> Answer:
    """Clarabel, for a quadratic cost without integers."""
    import clarabel

    rows = sparse.vstack([sparse.eye_array(len(problem.gradient)), problem.matrix], format="csr")
    lower, upper = map(np.concatenate, zip(problem.box, problem.sides, strict=True))
    equal = lower == upper
    above, below = (np.isfinite(side) & ~equal for side in (upper, lower))
    matrix = sparse.vstack([rows[equal], rows[above], -rows[below]], format="csc")
    limits = np.concatenate([upper[equal], upper[above], -lower[below]])
    cones = [clarabel.ZeroConeT(equal.sum()), clarabel.NonnegativeConeT(len(limits) - equal.sum())]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.time_limit = False, seconds
    cost = sparse.triu(problem.hessian, format="csc"), problem.gradient
    result = clarabel.DefaultSolver(*cost, matrix, limits, cones, settings).solve()
    statuses: dict[str, Status] = {
        "Solved": "optimal",
        "MaxTime": "time_limit",
        "PrimalInfeasible": "infeasible",
        "AlmostPrimalInfeasible": "infeasible",
        "DualInfeasible": "unbounded",
    }
    status = statuses.get(str(result.status), "failed")
    return np.array(result.x) if status == "optimal" else None, status
