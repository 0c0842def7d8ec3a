"""Planning for a linear plant, with a least-violating plan where the bounds can't be met."""

import time

import numpy as np

from ltof_gym.control.mpc.dense import Answer, Condensed, Daqp
from ltof_gym.control.mpc.instances import instance, least_violation
from ltof_gym.control.mpc.program import LinearProgram
from ltof_gym.solvers import dispatch
from ltof_gym.solvers.external import daqp
from ltof_gym.solvers.instance import Instance, Limits

#: The most inputs and states over a horizon whose dynamics are eliminated with dense matrices.
MAX_DENSE_VARIABLES = 4_000
#: A violation below this share of a state's scale is rounding error.
NEGLIGIBLE = 1e-6


def condense(program: LinearProgram) -> Condensed | None:
    """The dense form, where DAQP is the fastest exact solver."""
    small = program.n_controls <= daqp.MAX_VARIABLES and program.size <= MAX_DENSE_VARIABLES
    curved = program.hessian.count_nonzero() and program.n_controls
    return Condensed(program) if small and curved else None


class LinearPlanner:
    """Maps the program's parameters to its input variables and a status, on one thread."""

    def __init__(self, program: LinearProgram, condensed: Condensed | None, seconds: float) -> None:
        self.program, self.seconds = program, seconds
        self.daqp = Daqp(condensed) if condensed else None

    def forget(self) -> None:
        """Make the next solve independent of the earlier ones."""
        if self.daqp:
            self.daqp.is_warm = False

    def __call__(self, p: np.ndarray) -> Answer:
        self.start = time.perf_counter()
        plan, status = self._solve(p, None, self.seconds)
        if status == "infeasible" and len(self.program.bounded):
            return self._least_violating(p)
        return plan, status

    def _solve(self, p: np.ndarray, margin: np.ndarray | None, seconds: float) -> Answer:
        if self.daqp:
            answer = self.daqp(p, margin, seconds)
            if answer[1] != "failed":
                return answer
        return dispatch.solve(instance(self.program, p, margin), Limits(self._left(), 1e-7))[:2]

    def _least_violating(self, p: np.ndarray) -> Answer:
        """Find the least violation, widen the bounds by it, and take the cheapest plan within."""
        program, system = self.program, self.program.system
        preview = program.layout.split(p[: program.layout.size])[1]
        weights = (system.violation_prices(preview) * system.scales.state)[program.bounded]
        weights = np.maximum(weights, 1e-6 * weights.max() or 1.0)
        # The relaxation is much quicker, and its violation is the least if integers can match it.
        for integral in (False, True) if program.binary.any() else (False,):
            problem = least_violation(self._limits(p), weights, integral)
            safest, verdict = dispatch.solve(problem, Limits(self._left(), 1e-6))[:2]
            if safest is None:
                return None, "time_limit" if verdict == "time_limit" else "failed"
            violation = safest[-2 * len(weights) :].reshape(2, -1).sum(0)
            margin = np.zeros(program.matrix.shape[0])
            margin[program.state_rows] = violation + NEGLIGIBLE / 10
            plan, status = self._solve(p, margin, self._left())
            if plan is not None or status != "infeasible":
                break
        violated = violation.max() > NEGLIGIBLE
        if plan is None and not violated and status == "infeasible":
            # The bounds can be met, so the verdict was numerical, or hid an unbounded cost.
            plan, status = dispatch.solve(instance(program, p, margin), Limits(self._left(), 1e-7))[
                :2
            ]
        if "time_limit" in (verdict, status):
            return safest if plan is None else plan, "time_limit"
        if plan is None:
            status = "failed" if status == "infeasible" else status
            return safest, "infeasible" if violated else status
        return plan, "infeasible" if violated else status

    def _limits(self, p: np.ndarray) -> Instance:
        """The constraints in their smaller form, which for many states is the one without them."""
        if (
            self.daqp
            and self.daqp.problem.is_plain
            and self.daqp.problem.matrix.size < self.program.dynamics.nnz
        ):
            return self.daqp.limits(p)
        return instance(self.program, p, None)

    def _left(self) -> float:
        """The seconds that remain."""
        return max(self.seconds - (time.perf_counter() - self.start), 1e-3)
