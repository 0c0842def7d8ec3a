"""Further variables and rows for a program: slacks on its limits, and counts of its binaries."""

from typing import Any

import numpy as np
from scipy import sparse

from ltof_gym.solvers.instance import Instance


def with_slacks(hard: Instance, rows: np.ndarray, weights: np.ndarray) -> Instance:
    """`hard` with two free slacks on each of `rows`, and a last row that is their weighted sum."""
    count, height = len(rows), hard.matrix.shape[0]
    place = sparse.csr_array((np.ones(count), (rows, np.arange(count))), (height, count))
    total = sparse.csr_array(weights[None] / weights.max())
    blocks = [[hard.matrix, place, -place], [None, total, total]]
    return _extended(hard, blocks, np.full(2 * count, np.inf), ([-np.inf], [np.inf]), False)


def with_counts(problem: Instance, steps: sparse.csr_array, n_inputs: int) -> Instance:
    """`problem` with an integer for how many binaries of each input are on up to each step.

    A row of `steps` sums one input's binaries at one step. A store feels how long equipment has
    run far more than when, so branching on a count cuts off much more than on a binary.
    """
    count = steps.shape[0]
    growth = sparse.eye_array(count, k=-n_inputs) - sparse.eye_array(count)
    most = steps.sum(1).reshape(-1, n_inputs).cumsum(0).ravel()
    blocks = [[problem.matrix, None], [steps, growth]]
    return _extended(problem, blocks, most, (np.zeros(count),) * 2, True)


def least_violation(soft: Instance) -> Instance:
    """The result of `with_slacks`, with the weighted sum as its only cost."""
    flat = sparse.csr_array(soft.hessian.shape)
    return soft._replace(hessian=flat, gradient=soft.matrix[[-1]].toarray()[0], constant=0.0)


def _extended(
    problem: Instance, blocks: list, upper: np.ndarray, sides: Any, whole: bool
) -> Instance:
    """`problem` with the matrix `blocks`, whose new variables cost nothing and start at zero."""
    hessian, extra = problem.hessian.copy(), (0, len(upper))
    hessian.resize(*(size + len(upper) for size in hessian.shape))
    return problem._replace(
        hessian=hessian,
        gradient=np.pad(problem.gradient, extra),
        box=(np.pad(problem.box[0], extra), np.append(problem.box[1], upper)),
        matrix=sparse.block_array(blocks, format="csr"),
        sides=(np.append(problem.sides[0], sides[0]), np.append(problem.sides[1], sides[1])),
        integrality=np.pad(problem.integrality, extra, constant_values=whole),
    )
