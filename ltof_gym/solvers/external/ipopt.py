"""Smooth nonlinear programs, through the IPOPT that comes with casadi."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ltof_gym import ops
from ltof_gym.solvers.external.interrupts import interrupt_kept
from ltof_gym.solvers.instance import TIME_LIMIT
from ltof_gym.solvers.solution import Status

#: Maps rows of ``x`` and ``params`` to the cost, ``inequalities <= 0`` and ``equalities = 0``.
type Formula = Callable[[ops.Array, ops.Array], tuple[ops.Array, ops.Array, ops.Array]]

OPTIONS = {
    "print_level": 0,
    "sb": "yes",
    "tol": 1e-8,
    "constr_viol_tol": 1e-8,
    "acceptable_constr_viol_tol": 1e-7,
    # By default an "acceptable" point may be far from stationary.
    "acceptable_dual_inf_tol": 1.0,
    "bound_relax_factor": 0.0,
    "max_iter": 500,
    "max_wall_time": TIME_LIMIT,
}
SETTINGS = {
    "print_time": False,
    "show_eval_warnings": False,
    "calc_lam_p": False,
    "no_nlp_grad": True,
}
#: The other statuses are errors, the iteration limit, and steps too small to go on.
STATUSES: dict[str, Status] = {
    "Solve_Succeeded": "local",
    "Solved_To_Acceptable_Level": "local",
    "Feasible_Point_Found": "local",  # Only where the equalities leave no choice.
    "Infeasible_Problem_Detected": "infeasible",
    "Diverging_Iterates": "unbounded",
    "Maximum_WallTime_Exceeded": "time_limit",
}


class Attempt(NamedTuple):
    """One run. The multipliers are those of ``[inequalities, equalities]``."""

    x: np.ndarray
    status: Status
    cost: float
    multipliers: np.ndarray


class Ipopt:
    """Minimizes a formula written over `ltof_gym.ops`, to absolute tolerances.

    Parameters
    ----------
    formula : callable
    lower, upper : ndarray of shape (n_variables,)
    n_parameters : int
    options : mapping, optional
        IPOPT options, over the defaults.
    linear : (matrix, matrix), optional
        The constant Jacobians of the first inequalities and of the first equalities. Deriving a
        dense one takes casadi time that grows with the cube of the variables.
    scalable : bool, default=False
        Whether the parameters are followed by a unit for each variable, and then a factor for the
        cost and for each constraint.
    """

    def __init__(
        self,
        formula: Formula,
        lower: np.ndarray,
        upper: np.ndarray,
        n_parameters: int,
        options: Mapping[str, Any] | None = None,
        linear: tuple[Any, Any] | None = None,
        scalable: bool = False,
    ) -> None:
        import casadi

        def extra(count: int) -> Any:
            return casadi.SX.sym("scale", count) if scalable else casadi.SX.ones(count)

        x, params = casadi.SX.sym("x", len(lower)), casadi.SX.sym("p", n_parameters)
        units = extra(len(lower))
        with np.errstate(all="ignore"):
            parts = formula(ops.to_symbols(x * units), ops.to_symbols(params))
        cost, inequalities, equalities = map(ops.from_symbols, parts)
        self.n_inequalities = inequalities.numel()
        values = casadi.densify(casadi.vertcat(cost, inequalities, equalities))
        factors = extra(values.numel())
        values, settings = values * factors, dict[str, Any](SETTINGS)
        params = casadi.vertcat(params, units, factors) if scalable else params
        program = {"x": x, "p": params, "f": values[0], "g": values[1:, :]}
        if linear is not None:
            blocks = []
            for matrix, rows in zip(linear, (inequalities, equalities), strict=True):
                blocks.append(casadi.DM(sparse.csc_matrix(matrix)) @ casadi.diag(units))
                blocks.append(casadi.jacobian(rows[matrix.shape[0] :, :], x))
            outputs = [program["g"], casadi.diag(factors)[1:, 1:] @ casadi.vertcat(*blocks)]
            settings["jac_g"] = casadi.Function("jac_g", [x, params], outputs)
        settings["ipopt"] = {**OPTIONS, **(options or {})}
        self.solver = casadi.nlpsol("solver", "ipopt", program, settings)
        floor = np.repeat([-np.inf, 0.0], [inequalities.numel(), equalities.numel()])
        sides = {"lbx": lower, "ubx": upper, "lbg": floor, "ubg": np.zeros(len(floor))}
        self.sides = {side: casadi.DM(values) for side, values in sides.items()}

    def attempt(self, params: np.ndarray, start: np.ndarray, **inputs: np.ndarray) -> Attempt:
        """Run once from `start`. `inputs` are casadi's, such as ``lbx`` or ``lam_g0``."""
        with interrupt_kept():
            result = self.solver(x0=start, p=params, **(self.sides | inputs))
        status = STATUSES.get(self.solver.stats()["return_status"], "failed")
        x, multipliers = (result[key].full().ravel() for key in ("x", "lam_g"))
        return Attempt(x, status, float(result["f"]), multipliers)

    def best(self, params: np.ndarray, starts: Iterable[np.ndarray], **inputs: Any) -> Attempt:
        """The cheapest solved attempt, or else the most telling failure."""
        rank, attempts = ["unbounded", "local", "time_limit", "infeasible", "failed"].index, []
        for start in starts:
            attempts.append(self.attempt(params, start, **inputs))
            if attempts[-1].status == "time_limit":
                break
        return min(attempts, key=lambda attempt: (rank(attempt.status), attempt.cost))
