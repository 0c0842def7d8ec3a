"""DAQP, a dense dual active-set solver for quadratic programs."""

from collections.abc import Callable

import daqp
import numpy as np

from ltof_gym.solvers.instance import TIME_LIMIT, Box, Instance
from ltof_gym.solvers.solution import Status

#: DAQP's marks for a constraint. A "binary" one sits at one of its two bounds.
AT_LOWER_BOUND, EQUALITY, BINARY = 3, 5, 16
INFINITY = 1e30
#: Exit flags. The others are an inexact optimum (4), cycling, the iteration limit and errors; and
#: "unbounded", which proximal steps only suspect.
OPTIMAL, UNPROVEN, INFEASIBLE, OUT_OF_TIME = 1, 5, -1, -7
#: DAQP factors dense matrices, which stops paying at about this many variables.
MAX_VARIABLES = 1_000


def finite(sides: np.ndarray) -> np.ndarray:
    """`sides` with DAQP's stand-in for infinity."""
    return np.minimum(np.maximum(sides, -INFINITY), INFINITY)


def status(flag: int, is_late: bool) -> Status:
    """What an exit flag means. A search leaves its best point unproven when a node cycles, too."""
    if flag == OUT_OF_TIME or (flag == UNPROVEN and is_late):
        return "time_limit"
    return "optimal" if flag == OPTIMAL else "infeasible" if flag == INFEASIBLE else "failed"


def workspace(tolerance: float, seconds: float) -> daqp.Model:
    """A model that keeps its factors between solves. It points into the arrays it is given."""
    model = daqp.Model()
    model.settings = {"primal_tol": tolerance, "time_limit": seconds}
    return model


def checked_solver(
    problem: Instance, seconds: float
) -> Callable[[Box], tuple[np.ndarray | None, Status]]:
    """Solves a well-scaled convex QP within any box. Only "optimal" is checked, by its KKT rows."""
    hessian, gradient, matrix = (
        problem.hessian.toarray(),
        problem.gradient,
        problem.matrix.toarray(),
    )
    n, settings = len(gradient), {"primal_tol": 1e-9, "eta_prox": 1e-9, "time_limit": seconds}

    def solve(box: Box) -> tuple[np.ndarray | None, Status]:
        lower, upper = (
            finite(np.concatenate(pair)) for pair in zip(box, problem.sides, strict=True)
        )
        sense = (EQUALITY * (lower == upper)).astype(np.intc)
        x, _, flag, info = daqp.solve(hessian, gradient, matrix, upper, lower, sense, **settings)
        if flag != OPTIMAL:
            return None, status(flag, False)
        values, duals = np.concatenate([x, matrix @ x]), info["lam"]
        slopes = hessian @ x + gradient + duals[:n] + duals[n:] @ matrix
        gap = duals @ (np.where(duals > 0, upper, lower) - values)
        outside = np.maximum(lower - values, values - upper).max()
        fits = outside < 1e-8 and np.abs(slopes) @ (1 + np.abs(x)) + abs(gap) < 1e-7
        return (x, "optimal") if fits else (None, "failed")

    return solve


def solve_once(
    hessian: np.ndarray,
    gradient: np.ndarray,
    matrix: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    sense: np.ndarray,
    tolerance: float,
) -> np.ndarray | None:
    """The optimum between `lower` and `upper` on ``[x, matrix @ x]``, if one is found."""
    sides = finite(upper), finite(lower), sense.astype(np.intc)
    settings = {"primal_tol": tolerance, "time_limit": TIME_LIMIT}
    x, _, flag, _ = daqp.solve(hessian, gradient, matrix, *sides, **settings)
    return x if flag == OPTIMAL and np.isfinite(x).all() else None
