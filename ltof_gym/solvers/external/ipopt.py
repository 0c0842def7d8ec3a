"""Smooth nonlinear programs, through the IPOPT that comes with casadi."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, redirect_stdout
from io import StringIO
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ltof_gym import ops
from ltof_gym.solvers.solution import Status

OPTIONS = {
    "print_level": 0,
    "sb": "yes",
    "tol": 1e-8,
    "constr_viol_tol": 1e-8,
    "acceptable_constr_viol_tol": 1e-7,
    "bound_relax_factor": 0.0,
    "max_iter": 500,
}
STATUSES: dict[str, Status] = {
    "Solve_Succeeded": "local",
    "Solved_To_Acceptable_Level": "local",
    "SUCCESS": "local",
    "Infeasible_Problem_Detected": "infeasible",
    "INFEASIBLE": "infeasible",
    "Diverging_Iterates": "unbounded",
}


class Attempt(NamedTuple):
    """One run. The multipliers are those of ``[inequalities, equalities]`` and of the bounds."""

    x: np.ndarray
    status: Status
    cost: float
    multipliers: np.ndarray
    bound_multipliers: np.ndarray


class Ipopt:
    """Minimizes a formula written over `ltof_gym.ops`; Bonmin branches on any integers.

    Parameters
    ----------
    formula : callable
        Maps one row each of ``x`` and ``params`` to the cost, ``inequalities <= 0`` and
        ``equalities = 0``.
    lower, upper : ndarray of shape (n_variables,)
    n_parameters : int
    integrality : ndarray of bool, optional
    options : mapping, optional
        IPOPT options, over the defaults.
    linear : (ndarray, ndarray), optional
        The constant Jacobians of the first inequalities and of the first equalities. Deriving a
        dense one takes casadi time that grows with the cube of the variables.
    """

    def __init__(
        self,
        formula: Callable[[ops.Array, ops.Array], tuple[ops.Array, ops.Array, ops.Array]],
        lower: np.ndarray,
        upper: np.ndarray,
        n_parameters: int,
        integrality: np.ndarray | None = None,
        options: Mapping[str, Any] | None = None,
        linear: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        import casadi

        x, params = casadi.SX.sym("x", len(lower)), casadi.SX.sym("p", n_parameters)
        with np.errstate(all="ignore"):
            parts = formula(ops.to_symbols(x), ops.to_symbols(params))
        cost, inequalities, equalities = map(ops.from_symbols, parts)
        constraints = casadi.densify(casadi.vertcat(inequalities, equalities))
        program = {"x": x, "p": params, "f": casadi.densify(cost), "g": constraints}
        settings: dict[str, Any] = {
            "print_time": False,
            "show_eval_warnings": False,
            "calc_lam_p": False,
            "no_nlp_grad": True,
        }
        self.integrality = np.zeros(len(lower), bool) if integrality is None else integrality
        name, tuning = "ipopt", {**OPTIONS, **(options or {})}
        if self.integrality.any():
            name, settings["discrete"] = "bonmin", self.integrality.tolist()
        elif linear is not None:
            blocks = []
            for matrix, rows in zip(linear, (inequalities, equalities), strict=True):
                blocks.append(casadi.DM(sparse.csc_matrix(matrix)))
                blocks.append(casadi.jacobian(rows[matrix.shape[0] :, :], x))
            outputs = [constraints, casadi.vertcat(*blocks)]
            settings["jac_g"] = casadi.Function("jac_g", [x, params], outputs)
        self.solver = casadi.nlpsol("solver", name, program, {**settings, name: tuning})
        floor = np.repeat([-np.inf, 0.0], [inequalities.numel(), equalities.numel()])
        sides = {"lbx": lower, "ubx": upper, "lbg": floor, "ubg": np.zeros(len(floor))}
        self.sides = {side: casadi.DM(values) for side, values in sides.items()}

    def attempt(self, params: np.ndarray, start: np.ndarray, **warm: np.ndarray) -> Attempt:
        """Run once from `start`. `warm` may give casadi's ``lam_g0`` and ``lam_x0``."""
        # Bonmin prints a line for each node whatever its options say.
        with redirect_stdout(StringIO()) if self.integrality.any() else nullcontext():
            result = self.solver(x0=start, p=params, **self.sides, **warm)
        status = STATUSES.get(self.solver.stats()["return_status"], "failed")
        x, multipliers, bounds = (result[key].full().ravel() for key in ("x", "lam_g", "lam_x"))
        x = np.where(self.integrality, np.round(x), x)
        return Attempt(x, status, float(result["f"]), multipliers, bounds)

    def best(self, params: np.ndarray, starts: Iterable[np.ndarray]) -> Attempt:
        """The cheapest solved attempt, or else the most telling failure."""
        rank = ["unbounded", "local", "infeasible", "failed"].index
        attempts = [self.attempt(params, start) for start in starts]
        return min(attempts, key=lambda attempt: (rank(attempt.status), attempt.cost))
