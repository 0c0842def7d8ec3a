"""The compiled repair: for each row a few quadratic steps, each checked by the power flow.

A step is corrected, with the slopes it began with, for what the power flow shows. One step with
one correction is the usual case, since the network starts near the optimum.
"""

import math

import numpy as np

from estimators.feasibility.power_flow import linearization as lin
from estimators.feasibility.power_flow.linearization import (
    BASE,
    BEST,
    NEAREST,
    STEP,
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
#: A row's verdict. An unsettled row is feasible, but was still moving at its last step.
UNCHANGED, MOVED, UNSETTLED, INFEASIBLE = range(4)


@lean_kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@lean_kernel
def _visit(
    c: Circuit, m: Subproblem, w: Work, s: Scratch, x: np.ndarray, loads: np.ndarray, factored: bool
) -> tuple[float, float]:
    """The cost and worst violation at `x`, which retreats until its power flow converges."""
    for halving in range(MAX_HALVINGS + 1):
        if not factored:
            newton.restart(c, w)
        if newton.run(c, w, x, loads, factored):
            return lin.measure(w, m, s, x)
        factored, share = False, 0.5 if halving < MAX_HALVINGS - 1 else 0.0
        for j in range(len(x)):
            x[j] = s.points[BASE, j] + share * (x[j] - s.points[BASE, j])
    return math.inf, math.inf


@lean_compiled
def repair_rows(
    c: Circuit,
    m: Subproblem,
    w: Work,
    s: Scratch,
    q: DualQP,
    settled: float,
    max_steps: int,
    minimize_cost: bool,
    decisions: np.ndarray,
    all_loads: np.ndarray,
    verdicts: np.ndarray,
) -> None:
    """Move each row to the cheapest feasible point met, or else to the least violating one.

    A feasible step whose curvature term is below `settled` is the last.
    """
    n, steps = len(m.lower), max_steps + 2
    for row in range(len(decisions)):
        x, loads, points = decisions[row], all_loads[row], s.points
        if steps > 1:
            lin.reset_curvature(m, s, q)
        for k in range(len(s.allowance)):
            s.allowance[k] = 0.0
        _copy(m.usual_side, s.price)
        _copy(m.centre, points[BASE])
        for j in range(n):
            points[NEAREST, j] = x[j]
            x[j] = min(max(x[j], m.lower[j]), m.upper[j])
        cost, worst = _visit(c, m, w, s, x, loads, False)
        _copy(x, points[BEST])
        # Points rank by their violation, and feasible ones by their cost.
        least, cheapest, moved = max(worst, m.accepted), cost, False
        for j in range(n):
            moved |= x[j] != points[NEAREST, j]
        done, steps, pace, bend = worst <= m.accepted and not minimize_cost, 0, 1.0, 0.0
        while not done and steps < max_steps and worst < math.inf:
            for j in range(n):
                points[STEP, j], points[BASE, j] = x[j] - points[BASE, j], x[j]
            newton.linearize(c, w)
            rows = lin.watch(m, s, n)
            lin.differentiate(c, w, m, s, n, rows)
            if steps > 0 and minimize_cost:
                lin.update_curvature(s, q, rows, bend)
            lin.extend(m, s, q, n, rows, pace)
            size = lin.activate_likely(m, s, q, rows)
            steps += 1
            cost_before, worst_before, nearest = cost, worst, math.inf
            for _ in range(MAX_CORRECTIONS):
                size, trial_bend = lin.propose(m, s, q, x, size, rows, pace, pace * minimize_cost)
                cost, worst = _visit(c, m, w, s, x, loads, True)
                if worst >= nearest:
                    _copy(points[NEAREST], x)
                    cost, worst = _visit(c, m, w, s, x, loads, True)
                    break
                bend = trial_bend
                lin.remember(s, q, rows, pace)
                if worst < least or (worst <= m.accepted and cost < cheapest):
                    least, cheapest, moved = max(worst, m.accepted), cost, True
                    _copy(x, points[BEST])
                is_last = bend <= pace**2 * settled or not minimize_cost
                done = is_last and worst <= m.accepted
                if worst <= (m.accepted if is_last else max(ROUGH, 0.1 * worst_before)):
                    break
                first, rows = rows, lin.watch(m, s, rows)
                if rows > first:
                    lin.differentiate(c, w, m, s, first, rows)
                    lin.extend(m, s, q, first, rows, pace)
                elif worst > 0.5 * nearest:
                    break
                nearest = worst
                _copy(x, points[NEAREST])
            # The cost's weight falls while steps fail to improve, and so do their lengths.
            improved = worst < worst_before or (worst <= ROUGH and cost < cost_before)
            pace = min(1.0, 2 * pace) if improved else pace / 2
        _copy(points[BEST], x)
        if steps > 1 and least <= m.accepted:
            # A long path could have led to a solution that a fresh power flow does not find.
            _copy(x, points[BASE])
            for k in range(len(s.allowance)):
                s.allowance[k] = UNBOUNDED if m.softness[k] > 0 else 0.0
            if _visit(c, m, w, s, x, loads, False)[1] > 1.5 * m.accepted:
                least = math.inf
        verdict = UNSETTLED if not done else MOVED if moved else UNCHANGED
        verdicts[row] = verdict if least <= m.accepted else INFEASIBLE
