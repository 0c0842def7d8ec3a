"""The checked data of a fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_consistent_length

from estimators._validation import refuse_standardized
from estimators.decisions.tables.encoder import TableEncoder
from estimators.decisions.tables.fitting import fit_encoder
from estimators.decisions.tables.targets import (
    complete_rows,
    folds_of_kept,
    require_same_order,
    target_rows,
)
from ltof_gym._core.arrays import as_weights, in_column_order
from ltof_gym._core.missing_codes import refuse_missing_codes
from ltof_gym._core.names import column_names, find_columns
from ltof_gym.problems import Problem


class TrainingSet(NamedTuple):
    """The rows that count, as a `Task` holds them, and how they were read."""

    X: np.ndarray
    y: np.ndarray
    sample_weight: np.ndarray | None
    cv: Any
    encoder: TableEncoder
    target_names: list[str]
    n_incomplete: int


def read_training_set(
    problem: Problem,
    X: Any,
    y: Any,
    sample_weight: Any,
    cv: Any,
    real_values: Sequence[float],
    encoder: TableEncoder | None,
) -> TrainingSet:
    """Check and encode the arguments of `fit`. A warm start passes the last fit's `encoder`."""
    n_unknown = 0 if y is None else problem.n_unknown
    known_names = problem.parameter_names[n_unknown:]
    if y is not None and not n_unknown:
        raise ValueError("Every parameter of this problem is known, so call fit(X) without y.")
    require_same_order(X, y, "y")
    require_same_order(X, sample_weight, "sample_weight")
    if encoder is None:
        X = in_column_order(X, known_names) if y is None else X
        encoder = fit_encoder(X, known_names, n_unknown)
    if y is None and encoder.n_columns != problem.n_parameters:
        raise ValueError(
            f"Without y, X must hold the problem's {problem.n_parameters} parameters, but it "
            f"has {encoder.n_columns} columns. To learn from features, call fit(X, y)."
        )
    cells = encoder.table(X, "the last fit")
    rows, values = encoder.encode(cells), encoder.values(cells)
    names = _target_names(X if y is None else y, problem.parameter_names[: n_unknown or None])
    coded = [*encoder.labels, *encoder.dates]
    numbers = np.where(np.isin(range(values.shape[1]), coded), np.nan, values) if coded else values
    refuse_missing_codes(numbers, "X", names if y is None else encoder.names, real_values)
    params = whole_parameters(rows, y, names, len(known_names))
    refuse_missing_codes(params[:, :n_unknown], "y", names, real_values)
    refuse_standardized(params[:, n_unknown:], "the known parameters")

    weights = as_weights(sample_weight, len(rows))
    kept, n_incomplete = complete_rows(params, names, weights), np.isnan(params).any(1).sum()
    cv = None if cv is None else folds_of_kept(cv, rows, params, kept)
    if not kept.all():
        rows, params, weights = rows[kept], params[kept], weights[kept]
    uneven = weights if np.ptp(weights) else None
    return TrainingSet(rows, params, uneven, cv, encoder, names, int(n_incomplete))


def whole_parameters(rows: np.ndarray, y: Any, names: list[str], n_known: int) -> np.ndarray:
    """The columns `names` of `y`, then the known parameters from the end of the encoded `rows`."""
    if y is None:
        return rows
    targets = target_rows(y, names, n_known)
    check_consistent_length(rows, targets)
    return np.hstack([targets, rows[:, -n_known:]]) if n_known else targets


def _target_names(table: Any, names: list[str]) -> list[str]:
    """The problem's `names`, or the table's own labels where those go by position."""
    labels = column_names(table)
    if getattr(table, "ndim", 2) == 1 and isinstance(getattr(table, "name", None), str):
        labels = [table.name]
    if len(labels) != len(names) or None not in find_columns(labels, names):
        return list(names)
    # A match in part is refused.
    in_column_order(table, names)
    return labels
