"""DAQP, a dense dual active-set solver for quadratic programs."""

import daqp
import numpy as np

#: DAQP's marks for a constraint. A "binary" one sits at one of its two bounds.
AT_LOWER_BOUND, EQUALITY, BINARY = 3, 5, 16
INFINITY = 1e30
#: DAQP factors dense matrices, which stops paying at about this many variables.
MAX_VARIABLES = 1_000


def finite(sides: np.ndarray) -> np.ndarray:
    """`sides` with DAQP's stand-in for infinity."""
    return np.minimum(np.maximum(sides, -INFINITY), INFINITY)


def workspace(tolerance: float) -> daqp.Model:
    """A model that keeps its factors between solves. It points into the arrays it is given."""
    model = daqp.Model()
    model.settings = {"primal_tol": tolerance}
    return model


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
    x, _, flag, _ = daqp.solve(hessian, gradient, matrix, *sides, primal_tol=tolerance)
    return x if flag >= 1 and np.isfinite(x).all() else None
