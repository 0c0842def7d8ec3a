"""The SQP iteration, compiled: a feasible-path method whose power flow is solved at every point.

1. Linearize the cost and the watched limits, and update the Hessian (`bfgs`).
2. Solve the quadratic `subproblem`, and run the power flow at the trial point.
3. While limits are violated there, make second-order corrections with the same Jacobian.
4. Halve the `damping`, which acts as a trust region, if neither the cost nor the violation fell.

The network starts near the optimum, so one iteration with one correction is the usual case.
"""

import math

import numpy as np

from estimators.feasibility.power_flow.repairer import MOVED, UNCHANGED, UNSETTLED, VIOLATED
from estimators.feasibility.power_flow.sqp import bfgs, subproblem
from estimators.feasibility.power_flow.sqp.subproblem import (
    BEST,
    ITERATE,
    STEP,
    TRIAL,
    Scratch,
    Subproblem,
)
from ltof_gym._core.compiled import lean_compiled, lean_kernel
from ltof_gym.problems.acopf import newton
from ltof_gym.problems.acopf.newton import Circuit, Work
from ltof_gym.solvers.native.dual_qp import DualQP

MAX_CORRECTIONS = 6
MAX_HALVINGS = 6
#: A step that is not the last is corrected only until this much violation is left.
ROUGH = 2e-3
UNBOUNDED = 1e9


@lean_kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@lean_kernel
def _evaluate(
    c: Circuit, m: Subproblem, w: Work, s: Scratch, x: np.ndarray, loads: np.ndarray, factored: bool
) -> tuple[float, float]:
    """The cost and worst violation at `x`, which retreats until its power flow converges."""
    for halving in range(MAX_HALVINGS + 1):
        if not factored:
            newton.restart(c, w)
        if newton.run(c, w, x, loads, factored):
            return subproblem.measure(w.quantities, m, s, x)
        factored, share = False, 0.5 if halving < MAX_HALVINGS - 1 else 0.0
        for j in range(len(x)):
            x[j] = s.points[ITERATE, j] + share * (x[j] - s.points[ITERATE, j])
    return math.inf, math.inf


@lean_compiled
def repair_rows(
    c: Circuit,
    m: Subproblem,
    w: Work,
    s: Scratch,
    q: DualQP,
    centre: np.ndarray,
    usual_side: np.ndarray,
    settled: float,
    max_steps: int,
    minimize_cost: bool,
    decisions: np.ndarray,
    all_loads: np.ndarray,
    verdicts: np.ndarray,
) -> None:
    """Move each row to the cheapest feasible point met, or else to the least violating one.

    A feasible step with ``d' H d / 2`` below `settled` is the last. The first active set is
    `usual_side`, and a start whose power flow diverges retreats towards `centre`.
    """
    n, steps = len(m.lower), max_steps + 2
    for row in range(len(decisions)):
        x, loads, points = decisions[row], all_loads[row], s.points
        if steps > 1:
            bfgs.reset(m, s, q)
        for k in range(len(s.relaxation)):
            s.relaxation[k] = 0.0
        _copy(usual_side, s.multiplier)
        _copy(centre, points[ITERATE])
        for j in range(n):
            points[TRIAL, j] = x[j]
            x[j] = min(max(x[j], m.lower[j]), m.upper[j])
        cost, worst = _evaluate(c, m, w, s, x, loads, False)
        _copy(x, points[BEST])
        # Points rank by their violation, and feasible ones by their cost.
        least, cheapest, moved = max(worst, m.accepted), cost, False
        for j in range(n):
            moved |= x[j] != points[TRIAL, j]
        done, steps, damping, curvature = worst <= m.accepted and not minimize_cost, 0, 1.0, 0.0
        while not done and steps < max_steps and worst < math.inf:
            for j in range(n):
                points[STEP, j], points[ITERATE, j] = x[j] - points[ITERATE, j], x[j]
            newton.linearize(c, w)
            rows = subproblem.watch(m, s, n)
            subproblem.differentiate(c, w, m, s, n, rows)
            if steps > 0 and minimize_cost:
                bfgs.update(s, q, rows, curvature)
            subproblem.extend(m, s, q, n, rows, damping)
            size = subproblem.warm_start(m, s, q, rows)
            steps += 1
            cost_before, worst_before, last_worst = cost, worst, math.inf
            for _ in range(MAX_CORRECTIONS):
                size, trial_curvature = subproblem.solve(
                    m, s, q, x, size, rows, damping, damping * minimize_cost
                )
                cost, worst = _evaluate(c, m, w, s, x, loads, True)
                if worst >= last_worst:
                    _copy(points[TRIAL], x)
                    cost, worst = _evaluate(c, m, w, s, x, loads, True)
                    break
                curvature = trial_curvature
                bfgs.keep_multipliers(s, q, rows, damping)
                if worst < least or (worst <= m.accepted and cost < cheapest):
                    least, cheapest, moved = max(worst, m.accepted), cost, True
                    _copy(x, points[BEST])
                is_last = curvature <= damping**2 * settled or not minimize_cost
                done = is_last and worst <= m.accepted
                if worst <= (m.accepted if is_last else max(ROUGH, 0.1 * worst_before)):
                    break
                first, rows = rows, subproblem.watch(m, s, rows)
                if rows > first:
                    subproblem.differentiate(c, w, m, s, first, rows)
                    subproblem.extend(m, s, q, first, rows, damping)
                elif worst > 0.5 * last_worst:
                    break
                last_worst = worst
                _copy(x, points[TRIAL])
            improved = worst < worst_before or (worst <= ROUGH and cost < cost_before)
            damping = min(1.0, 2 * damping) if improved else damping / 2
        _copy(points[BEST], x)
        if steps > 1 and least <= m.accepted:
            # A long path could have led to a solution that a fresh power flow does not find.
            _copy(x, points[ITERATE])
            for k in range(len(s.relaxation)):
                s.relaxation[k] = UNBOUNDED if m.softness[k] > 0 else 0.0
            if _evaluate(c, m, w, s, x, loads, False)[1] > 1.5 * m.accepted:
                least = math.inf
        verdict = UNSETTLED if not done else MOVED if moved else UNCHANGED
        verdicts[row] = verdict if least <= m.accepted else VIOLATED
