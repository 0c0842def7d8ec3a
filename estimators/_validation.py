"""Checking a policy's input rows, and keeping a failed fit from spoiling it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from ltof_gym._core.arrays import as_floats, in_column_order
from ltof_gym._core.names import column_names


@contextmanager
def all_or_nothing(estimator: BaseEstimator) -> Iterator[None]:
    """Time a fit. One that fails leaves the estimator as it was."""
    before, started = dict(vars(estimator)), time.perf_counter()
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise
    estimator.fit_seconds_ = time.perf_counter() - started


def interruptible[Fit: Callable[..., Any]](fit: Fit) -> Fit:
    """Let Ctrl-C during training reach the caller of `fit`, once the best model is in place."""

    @wraps(fit)
    def wrapper(estimator: Any, *data: Any, **options: Any) -> Any:
        fit(estimator, *data, **options)
        if estimator.history_.interrupted:
            raise KeyboardInterrupt
        return estimator

    return cast(Fit, wrapper)


def fitting_rows(estimator: BaseEstimator, X: Any) -> np.ndarray:
    """`X` as finite float64 rows; records its width and column names on the estimator."""
    rows = as_floats(validate_data(estimator, _unmasked(X), dtype=np.float64), "X")
    # scikit-learn keeps only labels that are text.
    vars(estimator).pop("_labels", None)
    if not hasattr(estimator, "feature_names_in_") and (labels := column_names(X)):
        estimator._labels = labels
    return rows


def refuse_standardized(rows: np.ndarray, meaning: str) -> None:
    """Refuse rows from a scaler, where their values have a `meaning` in the user's own units."""
    if len(rows) < 3 or (np.abs(rows.mean(0)) > 1e-6).any():
        return
    deviations = rows.std(0)
    varying = deviations[deviations > 0]
    if len(varying) and np.allclose(varying, 1.0, 1e-6, 0) and (rows % 1).any():
        raise ValueError(
            f"X must hold {meaning} in their own units, but each has mean 0 and deviation 1, as "
            "after a StandardScaler. Remove the scaler: fit scales its inputs itself."
        )


def _unmasked(X: Any) -> Any:
    return as_floats(X, "X") if isinstance(X, np.ma.MaskedArray) else X


def input_names(estimator: Any) -> Sequence[str] | None:
    """The names of a row's entries: those seen in `fit`, or else the problem's or plant's own."""
    seen = vars(estimator).get("feature_names_in_")
    if seen is not None:
        return seen.tolist()
    return vars(estimator).get("_labels") or estimator._own_input_names()


def prediction_rows(estimator: BaseEstimator, X: Any, *, chunked: bool = False) -> np.ndarray:
    """`X` as finite float64 rows, with a DataFrame's columns in the order of `input_names`.

    A caller that converts one chunk at a time says `chunked`, and may get another numeric dtype.
    """
    fitted = vars(estimator)
    # scikit-learn's checks cost several times a whole prediction, so clean input skips them.
    if (
        type(X) is np.ndarray
        and "feature_names_in_" not in fitted
        and "runner_" in fitted
        and X.dtype == np.float64
        and X.shape[1:] == (fitted["n_features_in_"],)
        and 0 < X.size < 100_000
        and np.isfinite(X).all()
    ):
        return X
    check_is_fitted(estimator)
    if hasattr(X, "columns"):
        X = in_column_order(X, names := input_names(estimator))
        if "feature_names_in_" not in fitted and list(X.columns) == names:
            X = X.to_numpy()
    dtype = (np.float64, np.float32, np.int64, np.int32) if chunked else np.float64
    return validate_data(estimator, _unmasked(X), dtype=dtype, reset=False)
