"""Lagrange multipliers at a known optimum, from the condition of stationarity."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsmr

from ltof_gym.structure import as_operator, row_lengths


def least_squares_multipliers(gradient: np.ndarray, normals: Any) -> np.ndarray:
    """The multipliers that bring ``gradient + multipliers @ normals`` nearest to zero.

    Parameters
    ----------
    gradient : ndarray of shape (n_free,)
        The cost's gradient in the variables that are off their bounds.
    normals : ndarray or sparse array of shape (n_active, n_free)
        The active constraints' gradients. Dependent ones share their multiplier.
    """
    lengths = row_lengths(normals)
    columns = as_operator(normals.T * (1 / lengths))
    if sparse.issparse(columns):
        return lsmr(columns, -gradient, atol=1e-10, btol=1e-10)[0] / lengths
    return np.linalg.lstsq(columns, -gradient, 1e-8)[0] / lengths
