"""The fitted repair: the compiled steps, and what they learned from a few optima."""

import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from estimators.feasibility.power_flow import curvature, sqp
from estimators.feasibility.power_flow.linearization import Subproblem, make_scratch
from ltof_gym._core.specification import Specification
from ltof_gym.problems import ACOPF
from ltof_gym.problems.acopf import newton
from ltof_gym.problems.acopf.power_flow import make_circuit, writable

#: A step holds a few dense matrices of this many set-points squared.
MAX_SET_POINTS = 2_500
#: The relative change in cost at which `Repairer.optimize` stops, and its most steps.
CONVERGED, STEPS_TO_CONVERGE = 2e-6, 25
#: A limit that came this many of its deviations close to binding is always watched.
FAMILIAR = 0.2


class Repairer(Specification):
    """Moves set-points until their power flow keeps `problem`'s limits, at the least cost.

    Parameters
    ----------
    problem : ACOPF
    optima, loads : ndarray
        A few solved rows.
    softness : ndarray or float, default=0.0
        How far each limit yields to one unit of its multiplier.
    """

    def __init__(
        self, problem: ACOPF, optima: np.ndarray, loads: np.ndarray, softness: Any = 0.0
    ) -> None:
        self.problem, self.softness = problem, softness
        self.optima, self.totals = optima, loads.sum(1)
        cost, limits, _ = problem.evaluate(optima, loads)
        self.typical_cost = float(np.abs(cost).mean()) or 1.0
        share = curvature.sides(problem, optima, loads).mean(0)
        self.usual_side = np.sign(share) * (abs(share) > 0.5)
        self.familiar = limits[:, :-1].max(0) > -FAMILIAR * limits[:, :-1].std(0) - 1e-3
        self.inverse = curvature.inverse_curvature(problem, optima, loads, share, self.typical_cost)
        # Kept, so that a loaded model needs no solve to find it again.
        self.start = problem.circuit.start

    def aiming_at(self, tightened: ACOPF, softness: Any = 0.0) -> Self:
        """The same repair for other margins on the same grid."""
        other = copy.copy(self)
        other.problem, other.softness = tightened, softness
        return other

    def __call__(
        self,
        x: np.ndarray,
        loads: np.ndarray,
        tolerance: float,
        max_steps: int,
        minimize_cost: bool = True,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The repaired rows, and one of `sqp`'s verdicts for each."""
        circuit, model, spare = self._compiled
        if x.shape != (len(loads), len(model.lower)) or loads.shape[1] != len(circuit.load_slot):
            raise ValueError(f"Set-points {x.shape} and loads {loads.shape} don't fit this grid.")
        try:
            memory = spare.pop()
        except IndexError:
            memory = (newton.make_work(circuit), *make_scratch(circuit, model))
        x, outcomes = np.array(x, float, order="C"), np.empty(len(x), np.int8)
        work, scratch, qp = memory
        settings = float(tolerance * self.typical_cost), int(max_steps), bool(minimize_cost)
        sqp.repair_rows(circuit, model, work, scratch, qp, *settings, x, writable(loads), outcomes)
        spare.append(memory)
        return x, outcomes

    def optimize(
        self, loads: np.ndarray, x: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's optimum, and whether it is feasible, in a small part of IPOPT's time.

        Without `x`, a row starts from the known optimum of the most similar total load.
        """
        if x is None:
            x = self.optima[abs(loads.sum(1)[:, None] - self.totals).argmin(1)]
        x, outcomes = self(x, loads, CONVERGED, STEPS_TO_CONVERGE)
        return x, outcomes != sqp.INFEASIBLE

    @cached_property
    def _compiled(self) -> tuple[newton.Circuit, Subproblem, list[Any]]:
        """The kernels' arrays, and a pool of working memories, one for each call under way."""
        problem, form = self.problem, self.problem.formulation
        circuit = make_circuit(form, self.start)
        # Enough to know each limit to a small part of the tolerance, behind weak branches too.
        weakest = np.hypot(*circuit.admittance[:, 2:].T).min(initial=1.0)
        tolerance = max(circuit.tolerance, float(problem.tolerance * weakest / 20))
        model = Subproblem(
            writable(problem.lower),
            writable(problem.upper),
            writable(self.optima.mean(0)),
            writable(self.inverse),
            form.limited.astype(np.int64),
            writable(form.sign),
            writable(form.bound - problem.margins),
            self.softness + np.zeros(len(form.bound)),
            self.familiar.copy(),
            writable(self.usual_side),
            form.slack_surplus.astype(np.int64),
            form.grid.generators.cost[np.append(form.dispatched, form.grid.slack)],
            problem.tolerance / 2,
        )
        return circuit._replace(tolerance=tolerance), model, []


def check_grid(problem: object, user: str) -> ACOPF:
    """`problem`, if it is a grid that the repair can take."""
    if not isinstance(problem, ACOPF):
        raise ValueError(f"{user} needs an ACOPF problem, not a {type(problem).__name__}.")
    if problem.n_variables > MAX_SET_POINTS:
        raise ValueError(
            f"{user} takes up to {MAX_SET_POINTS:,} set-points, but this grid has "
            f"{problem.n_variables:,}. TwoStageRegressor and ACOPF.solve have no such limit."
        )
    return problem
