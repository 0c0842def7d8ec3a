"""Sparse matrices give what dense ones do, and stay sparse where they are large."""

import numpy as np
import pytest
import torch
from scipy import sparse

from estimators.task.stationarity import least_squares_multipliers
from ltof_gym.structure import LinearConstraints, QuadraticCost, independent_rows


def test_large_matrices_are_evaluated_without_being_expanded():
    n, rng = 20_000, np.random.default_rng(0)
    x, params = rng.normal(size=(2, 3, n))
    steps = sparse.eye_array(n - 1, n, k=1) - sparse.eye_array(n - 1, n)
    rows = LinearConstraints(steps, np.ones(n - 1))
    cost = QuadraticCost(2 * sparse.eye_array(n), np.zeros(n), -2 * sparse.eye_array(n))
    for kind in (np.asarray, torch.tensor):
        np.testing.assert_allclose(rows.residual(kind(x), kind(params)), np.diff(x) - 1)
        np.testing.assert_allclose(cost.gradient(kind(x), kind(params)), 2 * (x - params))
    with pytest.raises(ValueError, match="dense matrix of 19,999 by 20,000"):
        _ = rows.dense_matrix


def test_independent_rows_span_the_matrix():
    matrix = np.random.default_rng(0).normal(size=(3, 6))
    matrix = np.vstack([matrix, matrix[0] - matrix[2], np.zeros(6)])
    kept = independent_rows(sparse.csr_array(matrix))
    assert len(kept) == np.linalg.matrix_rank(matrix[kept]) == 3


@pytest.mark.parametrize("count", [5, 1_000])
def test_multipliers_are_recovered_from_rows_in_any_units(count):
    rng = np.random.default_rng(0)
    units, weights = 10.0 ** rng.integers(-9, 10, count), rng.uniform(1, 2, count)
    pairs = sparse.eye_array(count, count + 1) + sparse.eye_array(count, count + 1, k=1) / 2
    normals = sparse.csr_array(sparse.diags_array(units) @ pairs)
    found = least_squares_multipliers(-weights @ pairs, normals)
    np.testing.assert_allclose(found * units, weights, rtol=1e-6)
