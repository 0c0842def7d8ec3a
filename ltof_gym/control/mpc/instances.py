"""A plant's program at one observation, in the form that the sparse solvers take."""

import numpy as np
from scipy import sparse

from ltof_gym.control.mpc.program import LinearProgram
from ltof_gym.solvers.equilibration import cost_unit
from ltof_gym.solvers.instance import Instance


def instance(program: LinearProgram, p: np.ndarray, margin: np.ndarray | None) -> Instance:
    """The program at `p`, with its limits widened by `margin`."""
    n, gradient, drive = program.n_controls, program.gradient @ p, program.drive @ p
    scale = program.hessian.diagonal().max() or cost_unit(gradient)
    widening = 0.0 if margin is None else margin
    lower, upper = program.lower @ p - widening, program.upper @ p + widening
    free = np.full(program.size - n, np.inf)
    return Instance(
        program.hessian / scale,
        gradient / scale,
        (np.concatenate([lower[:n], -free]), np.concatenate([upper[:n], free])),
        sparse.vstack([program.matrix[n:], program.dynamics], format="csr"),
        (np.concatenate([lower[n:], drive]), np.concatenate([upper[n:], drive])),
        np.pad(program.binary, (0, len(free))),
    )


def least_violation(hard: Instance, weights: np.ndarray, integral: bool) -> Instance:
    """`hard` with two slacks on each of its first rows, whose weighted sum is the only cost."""
    n, slacks = len(hard.gradient), (0, 2 * len(weights))
    place = sparse.eye_array(hard.matrix.shape[0], len(weights))
    return Instance(
        sparse.csr_array((n + slacks[1],) * 2),
        np.concatenate([np.zeros(n), weights, weights]) / weights.max(),
        (np.pad(hard.box[0], slacks), np.pad(hard.box[1], slacks, constant_values=np.inf)),
        sparse.hstack([hard.matrix, place, -place], format="csr"),
        hard.sides,
        np.pad(hard.integrality & integral, slacks),
    )
