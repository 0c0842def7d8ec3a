"""HiGHS, SCIP and Clarabel behind one form of program and one set of statuses."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from ltof_gym.solvers.solution import Status

#: The best point found, if there is one, and the status.
Answer: TypeAlias = tuple[np.ndarray | None, Status]

#: It aims high, and "almost solved" then means its usual accuracy.
CLARABEL_TOLERANCES = {
    f"{stage}tol_{name}": value
    for stage, value in (("", 1e-11), ("reduced_", 1e-8))
    for name in ("feas", "gap_abs", "gap_rel")
}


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


def cost_unit(costs: np.ndarray, most: float = 1e7) -> np.ndarray:
    """What to divide each row of linear costs by, for a solver with absolute tolerances.

    That is the largest cost, unless ordinary prices would then vanish beside a large penalty.
    The largest becomes at most `most`.
    """
    sizes = np.abs(costs)
    largest, least = sizes.max(-1), sizes.min(-1, where=sizes > 0, initial=np.inf)
    return np.minimum(np.maximum(100 * least, largest / most), largest + (largest == 0))


def solve(problem: Instance, seconds: float = np.inf) -> Answer:
    """The answer of the solver that suits the structure."""
    if not problem.hessian.count_nonzero():
        return Highs(problem).solve(problem.gradient, seconds=seconds)
    solver = solve_by_scip if problem.integrality.any() else solve_by_clarabel
    unit = _variable_units(problem)
    if (unit == 1).all():
        return solver(problem, seconds)
    scaling = sparse.diags_array(unit)
    scaled = problem._replace(
        hessian=scaling @ problem.hessian @ scaling,
        gradient=problem.gradient * unit,
        box=(problem.box[0] / unit, problem.box[1] / unit),
        matrix=problem.matrix @ scaling,
    )
    x, status = solver(scaled, seconds)
    return None if x is None else x * unit, status


def _variable_units(problem: Instance) -> np.ndarray:
    """Ones, but for a variable that runs to millions: a solver would take its cost for zero."""
    reach = np.abs(problem.box).max(0)
    cost = np.abs(problem.gradient) + np.sqrt(problem.hessian.diagonal().clip(0))
    large = ~problem.integrality & (reach > 1e4) & (reach < np.inf) & (cost > 0) & (cost < 1e-4)
    unit = np.ones(len(large))
    unit[large] = np.minimum(reach[large], 1 / cost[large])
    return unit


def survives_rounding(problem: Instance, x: np.ndarray, sides: Any = None) -> bool:
    """Whether the rows still hold once the integers in `x` are exactly whole."""
    change = (np.rint(x) - x) * problem.integrality
    if not change.any():
        return True
    (lower, upper), rows = sides or problem.sides, problem.matrix @ (x + change)
    allowed = 1e-6 + 1e-9 * (abs(problem.matrix) @ np.abs(x + change))
    return bool((np.maximum(lower - rows, rows - upper) <= allowed).all())


class Highs:
    """An LP or MILP that is built once, and solved for many gradients and sides."""

    def __init__(self, problem: Instance) -> None:
        import highspy

        model = self.model = highspy.Highs()
        self.problem, n, rows = problem, len(problem.gradient), problem.matrix
        # Presolve costs more than it saves on a small LP.
        presolves = problem.integrality.any() or rows.nnz >= 20_000
        for option, value in {
            "output_flag": False,
            "presolve": "choose" if presolves else "off",
            "mip_rel_gap": problem.gap,
            "mip_abs_gap": problem.gap / 100,
            # This heuristic alone takes longer than solving a small MILP.
            "mip_heuristic_run_feasibility_jump": False,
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
        # An integer within the tolerance of 0 can still open a big-M row, which a rerun may mend.
        for tolerance in (1e-8, 1e-10):
            model.setOptionValue("mip_feasibility_tolerance", tolerance)
            x, status = self._answer(gradient)
            if x is None or survives_rounding(self.problem, x, sides):
                return x, status
        return None, "failed"

    def _answer(self, gradient: np.ndarray) -> Answer:
        model = self.model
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
    if not found:
        return None, status
    values = np.array([model.getVal(entry) for entry in x])
    return (values, status) if survives_rounding(problem, values) else (None, "failed")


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
    for name, value in CLARABEL_TOLERANCES.items():
        setattr(settings, name, value)
    cost = sparse.triu(problem.hessian, format="csc"), problem.gradient
    result = clarabel.DefaultSolver(*cost, matrix, limits, cones, settings).solve()
    statuses: dict[str, Status] = {
        "Solved": "optimal",
        "AlmostSolved": "optimal",
        "MaxTime": "time_limit",
        "PrimalInfeasible": "infeasible",
        "AlmostPrimalInfeasible": "infeasible",
        "DualInfeasible": "unbounded",
    }
    status = statuses.get(str(result.status), "failed")
    return np.array(result.x) if status == "optimal" else None, status
