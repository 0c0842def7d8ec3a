"""Clarabel, an interior-point solver for continuous quadratic and conic programs."""

from typing import Any

import numpy as np
from scipy import sparse

from ltof_gym.solvers.instance import Answer, Cone, Instance, Limits
from ltof_gym.solvers.solution import Status

#: "AlmostSolved" is held to the usual accuracy below. An almost certain verdict is none.
STATUSES: dict[str, Status] = {
    "Solved": "optimal",
    "AlmostSolved": "optimal",
    "MaxTime": "time_limit",
    "PrimalInfeasible": "infeasible",
    "DualInfeasible": "unbounded",
}
#: The accuracy aimed at and the least accepted. Aiming high can stall, so there is a second try.
ACCURACIES = ((1e-11, 1e-8), (1e-8, 1e-7))


def solve(problem: Instance, limits: Limits) -> Answer:
    """The answer, in which "unbounded" may also mean infeasible."""
    import clarabel

    n = len(problem.gradient)
    rows = sparse.vstack([sparse.eye_array(n, format="csr"), problem.matrix], format="csr")
    lower, upper = map(np.concatenate, zip(problem.box, problem.sides, strict=True))
    equal = lower == upper
    parts = [np.flatnonzero(m) for m in (equal, *(np.isfinite([upper, lower]) & ~equal))]
    chosen, signs = np.concatenate(parts), np.repeat([1.0, 1.0, -1.0], [*map(len, parts)])
    sides = np.where(signs > 0, upper[chosen], lower[chosen])
    # Accuracy is measured against the largest side, so a far one is brought near.
    weights = signs / np.maximum(np.abs(sides) / 1e3, 1.0)
    matrix, offset = rows[chosen], sides * weights
    matrix.data *= np.repeat(weights, np.diff(matrix.indptr))
    cones = [
        clarabel.ZeroConeT(len(parts[0])),
        clarabel.NonnegativeConeT(len(chosen) - equal.sum()),
    ]
    if problem.conic:
        matrix = sparse.vstack([matrix, problem.conic.matrix], format="csr")
        offset = np.concatenate([offset, problem.conic.offset])
        cones += [_cone(clarabel, cone) for cone in problem.conic.cones]
    # Clarabel reads the upper triangle, from compressed columns.
    data = problem.hessian.T, problem.gradient, matrix.tocsc(), offset
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.time_limit = False, limits.seconds
    for aim, least in ACCURACIES:
        for name in ("tol_feas", "tol_gap_abs", "tol_gap_rel"):
            setattr(settings, name, aim)
            setattr(settings, f"reduced_{name}", least)
        result = clarabel.DefaultSolver(*data, cones, settings).solve()
        if (status := STATUSES.get(str(result.status), "failed")) != "failed":
            break
    if status != "optimal":
        return Answer(None, status)
    duals = np.bincount(chosen, -weights * result.z[: len(chosen)], len(lower))[n:]
    return Answer(np.array(result.x), status, work=result.iterations, duals=duals)


def _cone(clarabel: Any, cone: Cone) -> Any:
    if cone.kind == "second_order":
        return clarabel.SecondOrderConeT(cone.size)
    if cone.kind == "exponential":
        return clarabel.ExponentialConeT()
    if cone.size == 3:
        return clarabel.PowerConeT(cone.exponents[0])
    return clarabel.GenPowerConeT(list(cone.exponents), 1)
