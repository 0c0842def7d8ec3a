"""What a unit of violation costs, where the user does not say."""

import numpy as np

from ltof_gym.problems.base import Problem

#: A unit of violation costs this many times what it could save.
PRICE_MARGIN = 10.0
PRICING_ROWS, PROBED_VARIABLES = 8, 256


def violation_prices(problem: Problem, params: np.ndarray) -> np.ndarray:
    """The cost of a unit of violation in each column of `Problem.cost_and_violations`.

    This is the problem's `violation_price` if it has one. Otherwise it is ten times the steepest
    slope of the cost over the slope of the constraint, at the optima of a few rows of `params`,
    so it follows the units of both.

    Parameters
    ----------
    problem : Problem
    params : ndarray of shape (rows, n_parameters)

    Returns
    -------
    ndarray of shape (n_constraints + n_variables,)
    """
    n = problem.n_variables
    if problem.violation_price is not None:
        width = sum(map(len, problem.uncertain_constraints)) + n
        return np.full(width, float(problem.violation_price))
    # Spread over the rows' sizes, so that their order does not matter.
    order = np.argsort(params.sum(1), kind="stable")
    sample = params[order[np.linspace(0, len(order) - 1, PRICING_ROWS).astype(int)]]
    solution = problem.solve(sample)
    if not solution.solved.any():
        solution.require_solved("Pricing violations")
    optima, sample = solution.x[solution.solved], sample[solution.solved]
    size = np.abs(optima).max(0)
    size[size < 1e-9 * size.max()] = size.max()
    size[size == 0] = 1.0
    # Steps of a tenth of each variable's size also see a cost that is flat at its optimum.
    changes = np.zeros(1 + sum(map(len, problem.uncertain_constraints)))
    for first in range(0, n, PROBED_VARIABLES):
        steps = np.eye(min(PROBED_VARIABLES, n - first), n, first) * size / 10
        for x, row in zip(optima, sample, strict=True):
            points = np.vstack([x, x + steps, x - steps])
            with np.errstate(all="ignore"):
                values = np.column_stack(problem.evaluate(points, np.tile(row, (len(points), 1))))
                change = np.nan_to_num(np.abs(values[1:] - values[0]), posinf=0.0)
            changes = np.maximum(changes, change.max(0))
    reach = np.concatenate([changes[1:], size / 10])
    return PRICE_MARGIN * (changes[0] or 1.0) / np.where(reach > 0, reach, 1.0)
