"""The quasi-Newton update of the SQP's inverse Hessian, of shape (n, n), as compiled kernels."""

from estimators.feasibility.power_flow.sqp.subproblem import (
    GRADIENT_CHANGE,
    SCALED_CHANGE,
    STEP,
    Scratch,
    Subproblem,
)
from ltof_gym._core.compiled import lean_kernel
from ltof_gym.solvers.native.dual_qp import DualQP

#: One step may raise the curvature along it by at most this factor.
MAX_STIFFENING = 1e4


@lean_kernel
def keep_multipliers(s: Scratch, q: DualQP, rows: int, damping: float) -> None:
    """Keep the step's multipliers, and the Lagrangian's gradient where the step began."""
    n = s.jacobian.shape[1]
    for k in range(len(s.multiplier)):
        s.multiplier[k] = q.dual[k] / damping if k < n and q.side[k] != 0 else 0.0
    for row in range(n + 1, rows):
        s.multiplier[n + s.watched[row]] = q.dual[row] / damping if q.side[row] != 0 else 0.0
    for j in range(n):
        s.points[GRADIENT_CHANGE, j] = 0.0
    _add_gradient(s, rows, -1.0)


@lean_kernel
def _add_gradient(s: Scratch, rows: int, sign: float) -> None:
    n = s.jacobian.shape[1]
    for row in range(n, rows):
        weight = sign * s.multiplier[n + s.watched[row]] if row > n else sign
        for j in range(n):
            s.points[GRADIENT_CHANGE, j] += weight * s.jacobian[row, j]


@lean_kernel
def reset(m: Subproblem, s: Scratch, q: DualQP) -> None:
    """Return to the learned Hessian."""
    for i in range(len(m.lower)):
        for j in range(len(m.lower)):
            q.gram[i, j] = s.scaled[i, j] = m.inverse_hessian[i, j]


@lean_kernel
def update(s: Scratch, q: DualQP, rows: int, curvature: float) -> None:
    """The self-scaling BFGS update of ``B = inv(H)``, after `differentiate` at a step's end.

    ``B <- (I - d y' / y'd) scale B (I - y d' / y'd) + d d' / y'd``, for the step ``d`` and the
    change ``y`` in the Lagrangian's gradient. It is skipped unless ``y'd`` is plausible beside the
    `curvature` ``d' H d / 2`` that the subproblem expected.
    """
    n, v = s.jacobian.shape[1], s.points
    _add_gradient(s, rows, 1.0)
    along = across = 0.0
    for i in range(n):
        scaled = 0.0
        for j in range(n):
            scaled += s.scaled[i, j] * v[GRADIENT_CHANGE, j]
        v[SCALED_CHANGE, i] = scaled
        along += v[STEP, i] * v[GRADIENT_CHANGE, i]
        across += scaled * v[GRADIENT_CHANGE, i]
    if not 0.2 * curvature < along < MAX_STIFFENING * curvature:
        return
    # Near the grid's capacity the multipliers soar, and the curvature with them in all directions.
    scale = min(1.0, 4 * curvature / along)
    for i in range(n):
        mixed = scale * v[STEP, i] / along
        own = (v[STEP, i] + mixed * across - scale * v[SCALED_CHANGE, i]) / along
        for j in range(n):
            entry = scale * s.scaled[i, j] + own * v[STEP, j] - mixed * v[SCALED_CHANGE, j]
            q.gram[i, j] = s.scaled[i, j] = entry
