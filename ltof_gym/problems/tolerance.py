"""Feasibility that does not depend on units.

A constraint is met if changing each entry of the decision by `tolerance` times its own size could
mend it. For a linear row that is the backward error of Oettli and Prager:
``a @ x - b <= tolerance * abs(a) @ abs(x)``.
"""

import numpy as np

from ltof_gym import ops
from ltof_gym.problems.statement import Evaluation, Statement

#: An entry near zero, which may be a solver's noise, counts as this share of its likely size.
FLOOR = 0.01
#: The steps, in fixed directions, that measure the terms of a nonlinear constraint.
N_STEPS = 3


def violations(
    problem: Statement, x: np.ndarray, params: np.ndarray, evaluation: Evaluation
) -> np.ndarray:
    """How far each inequality, equality and variable's domain is missed; 0 if it is met."""
    _, inequalities, equalities = evaluation
    domain = np.maximum(problem.lower - x, x - problem.upper)
    if problem.integrality.any():
        domain = np.maximum(domain, np.abs(x - np.rint(x)) * problem.integrality)
    missed = np.maximum(np.concatenate([inequalities, np.abs(equalities), domain], 1), 0.0)
    if not problem.has_absolute_tolerance:
        # Most that is missed is rounding in linear rows, which their terms alone excuse.
        start = inequalities.shape[1]
        for first, rows in ((0, problem.linear_inequalities), (start, problem.linear_equalities)):
            if (own := missed[:, first : first + len(rows)]).any():
                own[own <= problem.tolerance * rows.term_sizes(x)] = 0.0
    if len(doubtful := np.flatnonzero(missed.any(1))):
        left = missed[doubtful]
        with np.errstate(all="ignore"):
            allowed = _allowances(problem, x[doubtful], params[doubtful], left)
        # A constraint that is undefined at x is not met.
        missed[doubtful] = np.where(left <= allowed, 0.0, np.where(np.isnan(left), np.inf, left))
    return missed


def _allowances(
    problem: Statement, x: np.ndarray, params: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """The largest violation that counts as met, of shape (rows, constraints + variables).

    Nonlinear constraints are measured only in rows where one of them is nonzero in `wanted`.
    """
    counts = [len(mask) for mask in problem.uncertain_constraints]
    width = sum(counts)
    if problem.has_absolute_tolerance:
        return np.full((len(x), width + problem.n_variables), problem.tolerance)
    limits = _limits(problem, params)
    largest = np.abs(x * ~problem.integrality).max(1, keepdims=True)
    floors = FLOOR * np.minimum(limits, largest) * ~problem.integrality
    sizes = np.maximum(np.abs(x), floors)
    terms, nonlinear = np.zeros((len(x), width)), np.ones(width, bool)
    for first, rows in ((0, problem.linear_inequalities), (counts[0], problem.linear_equalities)):
        terms[:, first : first + len(rows)] = rows.term_sizes(sizes)
        nonlinear[first : first + len(rows)] = False
    chosen = np.flatnonzero(wanted[:, :width][:, nonlinear].any(1))
    if len(chosen):
        # Where nothing limits a variable, its unit may be far below that of the largest one.
        steps = problem.tolerance * np.where(np.isfinite(limits), sizes, np.abs(x))
        changes = _changes(problem, x[chosen], params[chosen], steps[chosen])
        terms[np.ix_(chosen, nonlinear)] = changes[:, nonlinear] / problem.tolerance
    return problem.tolerance * np.hstack([terms, np.where(problem.integrality, 1.0, sizes)])


def _limits(problem: Statement, params: np.ndarray) -> np.ndarray:
    """About the least size that a bound or a linear row's right side gives each variable."""
    bound = np.abs(np.nan_to_num([problem.lower, problem.upper], posinf=0.0, neginf=0.0)).max(0)
    # A harmonic sum is near the least of its terms, and is one matrix product.
    inverse = _reciprocal(bound)[None]
    for rows in (problem.linear_inequalities, problem.linear_equalities):
        if len(rows):
            sides = _reciprocal(np.abs(rows.right_side(params)))
            inverse = inverse + ops.matvec(abs(rows.sparse_matrix).T, sides)
    return np.where(inverse > 0, _reciprocal(inverse), np.inf)


def _reciprocal(values: np.ndarray) -> np.ndarray:
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 1e-300)


def _changes(
    problem: Statement, x: np.ndarray, params: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """The most that each constraint moves when `x` moves by about `steps`."""
    rng, shape = np.random.default_rng(0), (N_STEPS, 1, problem.n_variables)
    directions = rng.uniform(0.5, 1.5, shape) * rng.choice([-1.0, 1.0], shape)
    directions[0] = np.abs(directions[0])
    points = np.concatenate([x, *(x + directions * steps)])
    values = np.hstack(problem.evaluate(points, np.tile(params, (N_STEPS + 1, 1)))[1:])
    values = values.reshape(N_STEPS + 1, len(x), -1)
    return np.nan_to_num(np.abs(values[1:] - values[0]), posinf=0.0).max(0)
