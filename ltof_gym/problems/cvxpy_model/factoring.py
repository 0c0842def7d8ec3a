"""Symmetric matrices as weighted sums of squares, which stay sparse if the matrix is."""

from contextlib import suppress

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ltof_gym.problems.cvxpy_model.tape import Form
from ltof_gym.structure import as_dense

#: Up to this size, or past this share of entries, a dense factorization is the faster one.
DENSE_SIZE, DENSE_SHARE = 500, 0.05
#: An eigenvalue below this share of the diagonal is rounding.
ROUNDING = 1e-10


def factorize(matrix: Form) -> tuple[np.ndarray, Form]:
    """`weights` and `factor` with ``matrix = factor' diag(weights) factor``."""
    diagonal = matrix.diagonal()
    if matrix.count_nonzero() == np.count_nonzero(diagonal):
        return diagonal, Form(sparse.eye_array(len(diagonal)))
    sign = -1.0 if diagonal.max() <= 0 else 1.0
    if found := _cholesky(sign * matrix, 0.0 if _is_dense(matrix) else ROUNDING / 100):
        return sign * found[0], found[1]
    # With a unit diagonal, entries in different units all keep their digits.
    units = np.sqrt(np.abs(diagonal)) + (diagonal == 0)
    weights, directions = np.linalg.eigh(as_dense(matrix) / np.outer(units, units))
    weights[np.abs(weights) < ROUNDING * np.abs(weights).max()] = 0.0
    return weights, Form(directions.T * units)


def is_semidefinite(matrix: Form) -> bool:
    """Whether a symmetric matrix is positive semidefinite, but for rounding."""
    return not matrix.nnz or _cholesky(matrix, 100 * ROUNDING) is not None


def _is_dense(matrix: Form) -> bool:
    return matrix.shape[0] <= DENSE_SIZE or matrix.nnz > DENSE_SHARE * matrix.shape[0] ** 2


def _cholesky(matrix: Form, shift: float) -> tuple[np.ndarray, Form] | None:
    """`factorize`, if the matrix is positive definite once its diagonal grows by this share."""
    shifted = matrix + sparse.diags_array(shift * (np.abs(matrix.diagonal()) + 1e-150))
    with suppress(np.linalg.LinAlgError, RuntimeError):
        if _is_dense(matrix):
            return np.ones(matrix.shape[0]), Form(np.linalg.cholesky(shifted.toarray()).T)
        # Without pivoting, the LU decomposition of a symmetric matrix is L D L'.
        lu = splu(shifted.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        if (lu.perm_r == lu.perm_c).all() and lu.U.diagonal().min() > 0:
            return lu.U.diagonal(), Form(lu.L.T)[:, lu.perm_c]
    return None
