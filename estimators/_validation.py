"""Checking an estimator's input rows."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from ltof_gym._arrays import in_column_order


def fitting_rows(estimator: BaseEstimator, X: Any) -> np.ndarray:
    """`X` as finite float64 rows; records its width and column names on the estimator."""
    return validate_data(estimator, X, dtype=np.float64)


def prediction_rows(estimator: BaseEstimator, X: Any, *, chunked: bool = False) -> np.ndarray:
    """`X` as finite float64 rows, with a DataFrame's columns in the order seen in `fit`.

    A caller that converts one chunk at a time says `chunked`, and may get another numeric dtype.
    """
    fitted = vars(estimator)
    names = fitted.get("feature_names_in_")
    # scikit-learn's checks cost several times a whole prediction, so clean input skips them.
    if (
        type(X) is np.ndarray
        and names is None
        and "runner_" in fitted
        and X.dtype == np.float64
        and X.shape[1:] == (fitted["n_features_in_"],)
        and 0 < X.size < 100_000
        and np.isfinite(X).all()
    ):
        return X
    check_is_fitted(estimator)
    dtype = (np.float64, np.float32, np.int64, np.int32) if chunked else np.float64
    return validate_data(estimator, in_column_order(X, names), dtype=dtype, reset=False)
