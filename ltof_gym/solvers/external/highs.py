"""HiGHS, for linear programs with or without integers."""

import time
from typing import Any

import numpy as np

from ltof_gym.solvers.external.interrupts import finishes
from ltof_gym.solvers.instance import Answer, Instance, Limits
from ltof_gym.solvers.solution import Status

#: The other statuses are errors, or limits that are never set here.
STATUSES: dict[str, Status] = {
    "kOptimal": "optimal",
    "kTimeLimit": "time_limit",
    "kSolutionLimit": "time_limit",  # Also what the node limit gives.
    "kInfeasible": "infeasible",
    "kUnbounded": "unbounded",
    "kUnboundedOrInfeasible": "unbounded",
}
#: HiGHS drops entries of 1e-9 and less. Told to keep them, it can crash.
OPTIONS = {
    "output_flag": False,
    # This heuristic alone takes longer than solving a small MILP.
    "mip_heuristic_run_feasibility_jump": False,
    "primal_feasibility_tolerance": 1e-8,
}
#: An LP with fewer entries ends in moments, and presolve would cost more than it saves.
SMALL_LP = 20_000


class Highs:
    """Solves programs that share a matrix, each from scratch, so that none affects the next.

    `options` are HiGHS's own, over the defaults.
    """

    def __init__(self, **options: Any) -> None:
        self.options = options
        self.model: Any = None
        self.loaded: Instance | None = None

    def __call__(
        self, problem: Instance, limits: Limits, start: np.ndarray | None = None
    ) -> Answer:
        """The answer, in which "unbounded" may also mean infeasible. `start` may hold NaN."""
        began = time.perf_counter()
        # An integer within the tolerance of 0 can still open a big-M row, which a rerun may mend.
        for tolerance in (1e-8, 1e-10):
            if not self._load(problem):
                break
            answer = self._run(problem, limits, start, tolerance)
            if answer.x is None or _survives_rounding(problem, answer.x):
                return answer
            limits = limits.since(began)
        return Answer(None, "failed")

    def _load(self, problem: Instance) -> bool:
        """Pass on what differs from the last program; false if HiGHS refuses a number."""
        import highspy

        old, self.loaded, (m, n) = self.loaded, None, problem.matrix.shape
        columns, rows = np.arange(n, dtype=np.int32), problem.matrix
        if old is None or old.matrix is not rows or old.integrality is not problem.integrality:
            model = self.model = highspy.Highs()
            self.is_search = bool(problem.integrality.any())
            self.is_long = self.is_search or rows.nnz >= SMALL_LP
            # Each thread that runs HiGHS starts a pool of its own, and rows are shared out already.
            own = {"threads": 1} if self.is_long else {"presolve": "off"}
            for option, value in (OPTIONS | own | self.options).items():
                model.setOptionValue(option, value)
            entries = rows.nnz, rows.indptr, rows.indices, rows.data
            steps = [model.addVars(n, *problem.box), model.addRows(m, *problem.sides, *entries)]
            if self.is_search:
                model.changeColsIntegrality(n, columns, problem.integrality.astype(np.uint8))
        else:
            model, steps = self.model, []
            if old.box is not problem.box:
                steps.append(model.changeColsBounds(n, columns, *problem.box))
            if old.sides is not problem.sides:
                steps.append(model.changeRowsBounds(m, np.arange(m, dtype="i"), *problem.sides))
        steps.append(model.changeColsCost(n, columns, problem.gradient))
        model.changeObjectiveOffset(problem.constant)
        return highspy.HighsStatus.kError not in steps

    def _run(
        self, problem: Instance, limits: Limits, start: np.ndarray | None, tolerance: float
    ) -> Answer:
        model = self.model
        model.clearSolver()
        # The limit on an LP counts the model's earlier runs too.
        spent = 0.0 if self.is_search else model.getRunTime()
        model.setOptionValue("time_limit", spent + limits.seconds)
        if self.is_search:
            model.setOptionValue("mip_feasibility_tolerance", tolerance)
            model.setOptionValue("mip_rel_gap", float(limits.gap))
            model.setOptionValue("mip_abs_gap", max(float(limits.absolute_gap), 1e-9))
            model.setOptionValue("mip_max_nodes", int(limits.nodes))
            if start is not None:
                given = np.flatnonzero(~np.isnan(start)).astype(np.int32)
                model.setSolution(len(given), given, start[given])
        if not self.is_long:
            model.run()
        elif not finishes(
            model.run, lambda: model.setOptionValue("time_limit", 0.0), limits.seconds
        ):
            return Answer(None, "time_limit")
        self.loaded = problem
        status = STATUSES.get(model.getModelStatus().name, "failed")
        work = model.getInfoValue("simplex_iteration_count")[1]
        stopped = status == "time_limit" and model.getInfo().primal_solution_status == 2
        if status != "optimal" and not stopped:
            return Answer(None, status, work=work)
        solution = model.getSolution()
        x = np.array(solution.col_value)
        if self.is_search:
            return Answer(x, status, model.getInfo().mip_dual_bound, work)
        return Answer(x, status, work=work, duals=np.array(solution.row_dual))


def _survives_rounding(problem: Instance, x: np.ndarray) -> bool:
    """Whether the rows still hold once the integers in `x` are exactly whole."""
    if not ((x - np.rint(x)) * problem.integrality).any():
        return True
    x = problem.snapped(x)
    (lower, upper), rows = problem.sides, problem.matrix @ x
    allowed = 1e-7 + 1e-9 * (abs(problem.matrix) @ np.abs(x))
    return bool((np.maximum(lower - rows, rows - upper) <= allowed).all())
