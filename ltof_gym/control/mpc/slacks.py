"""Letting a program pass some of its limits, at a price."""

import numpy as np
from scipy import sparse

from ltof_gym.solvers.instance import Instance


def with_slacks(hard: Instance, rows: np.ndarray, weights: np.ndarray) -> Instance:
    """`hard` with two free slacks on each of `rows`, and a last row that is their weighted sum."""
    count, (height, width) = len(rows), hard.matrix.shape
    place = sparse.csr_array((np.ones(count), (rows, np.arange(count))), (height, count))
    total = sparse.csr_array(weights[None] / weights.max())
    hessian, extra = hard.hessian.copy(), (0, 2 * count)
    hessian.resize(width + 2 * count, width + 2 * count)
    return hard._replace(
        hessian=hessian,
        gradient=np.pad(hard.gradient, extra),
        box=(np.pad(hard.box[0], extra), np.pad(hard.box[1], extra, constant_values=np.inf)),
        matrix=sparse.block_array(
            [[hard.matrix, place, -place], [None, total, total]], format="csr"
        ),
        sides=(np.append(hard.sides[0], -np.inf), np.append(hard.sides[1], np.inf)),
        integrality=np.pad(hard.integrality, extra),
    )


def least_violation(soft: Instance) -> Instance:
    """The result of `with_slacks`, with the weighted sum as its only cost."""
    flat = sparse.csr_array(soft.hessian.shape)
    return soft._replace(hessian=flat, gradient=soft.matrix[[-1]].toarray()[0], constant=0.0)
