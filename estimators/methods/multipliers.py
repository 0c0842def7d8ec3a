"""The size of the Lagrange multipliers, which sets the scale of penalties and dual steps."""

import numpy as np
import torch
from scipy import sparse

from estimators.task.derivatives import row_gradient, row_jacobian
from estimators.task.stationarity import least_squares_multipliers
from estimators.task.task import Task
from ltof_gym.structure import as_sparse

#: A constraint within this many natural units of its limit counts as active.
ACTIVE = 1e-4


def optimal_multipliers(task: Task) -> np.ndarray:
    """For each of the few solved rows, the multiplier of each constraint of `Task.evaluate`."""
    problem, units, places = task.problem, task.units, task.constraint_places
    x = torch.tensor(units.optima, requires_grad=True)
    cost, inequalities, equalities = task.evaluate(x, torch.tensor(units.params))
    values = torch.cat([inequalities, equalities], 1)
    active = (values.abs() < ACTIVE).numpy()
    slopes = row_gradient(cost, x).nan_to_num(0.0, 0.0, 0.0).numpy() * units.scale

    # Linear rows bring their own gradients; only the others need differentiating.
    parts, first = (problem.linear_inequalities, problem.linear_equalities), inequalities.shape[1]
    linear = np.r_[: len(parts[0]), first : first + len(parts[1])]
    matrix = sparse.vstack([part.sparse_matrix for part in parts], format="csr")
    matrix = sparse.diags_array(1 / task.constraint_lengths[linear]) @ matrix
    curved = np.setdiff1d(places[active[:, places].any(0)], linear)
    jacobians = row_jacobian(values[:, curved], x).nan_to_num(0.0, 0.0, 0.0).numpy()
    columns, scale = np.append(linear, curved), sparse.diags_array(units.scale)

    slack = np.minimum(units.optima - problem.lower, problem.upper - units.optima)
    multipliers = np.zeros(values.shape)
    for row, free in enumerate(slack >= ACTIVE * units.scale):
        used = active[row, columns]
        normals = sparse.vstack([matrix, as_sparse(jacobians[row])], format="csr")[used] @ scale
        fitted = least_squares_multipliers(slopes[row, free], normals[:, free])
        multipliers[row, columns[used]] = fitted
        slopes[row] += fitted @ normals
    # The bounds take up the slope that is left.
    residuals = np.hstack(
        [slopes[:, np.isfinite(problem.lower)], -slopes[:, np.isfinite(problem.upper)]]
    )
    bounds = slice(len(units.inequalities), inequalities.shape[1])
    multipliers[:, bounds] = residuals * active[:, bounds]
    multipliers[:, : bounds.stop] = np.maximum(multipliers[:, : bounds.stop], 0.0)
    return multipliers


def penalty_weights(task: Task, margin: float) -> np.ndarray:
    """A weight on each violation that makes it not pay: `margin` times a usual multiplier.

    A constraint that holds unknown parameters gets the price that regret charges for it.
    """
    sizes = np.abs(optimal_multipliers(task))
    usual = sizes.sum(0) / np.maximum((sizes > 0).sum(0), 1)
    # A constraint that was never seen active may bind on other rows.
    floor = np.median(usual[usual > 0]) / 2 if usual.any() else 1.0
    weights = margin * np.maximum(usual, max(floor, 0.05))

    places, restorable = task.constraint_places, np.concatenate(task.restorable)
    if not restorable.all():
        prices = task.prices[: len(places)] * task.constraint_lengths[places] / task.units.cost
        weights[places[~restorable]] = prices[~restorable]
    return weights
