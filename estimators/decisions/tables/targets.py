"""Reading `y`, and leaving out the rows that have no target."""

from typing import Any

import numpy as np

from estimators.decisions.tables.cells import as_cells, as_numbers
from estimators.task.folds import Fold, make_folds
from ltof_gym._core.arrays import in_column_order


def target_rows(y: Any, names: list[str], n_known: int) -> np.ndarray:
    """`y` as float64 rows in the order of `names`, with NaN where it is missing."""
    cells = as_cells(in_column_order(y, names))
    if cells.ndim < 2:
        cells = cells.reshape((-1, 1) if len(names) == 1 else (1, -1))
    if cells.shape[1:] != (len(names),):
        hint = f" The {n_known} known parameters belong in X." if n_known else ""
        raise ValueError(
            f"y must have {len(names)} columns, one row a case, but has shape {np.shape(y)}.{hint}"
        )
    rows = as_numbers(cells, "y", names, {})
    for row, index in np.argwhere(np.isinf(rows))[:1]:
        raise ValueError(f"y contains inf at row {row}, column {names[index]!r}.")
    return rows


def complete_rows(params: np.ndarray, names: list[str], weights: np.ndarray) -> np.ndarray:
    """Which rows have every parameter and some weight."""
    missing = np.isnan(params)
    kept = ~missing.any(1) & (weights > 0)
    if not kept.any():
        worst = names[missing.sum(0).argmax()]
        raise ValueError(
            f"y contains NaN in every row that counts, most often in column {worst!r}."
        )
    return kept


def folds_of_kept(cv: Any, X: np.ndarray, y: np.ndarray, kept: np.ndarray) -> list[Fold]:
    """The folds of `cv` over all the rows, renumbered for those that are `kept`."""
    place = np.cumsum(kept) - 1
    folds = [(place[a[kept[a]]], place[b[kept[b]]]) for a, b in make_folds(cv, X, y)]
    return [fold for fold in folds if all(map(len, fold))]


def require_same_order(X: Any, other: Any, name: str) -> None:
    """Refuse two tables whose indices hold the same rows in different orders."""
    if not (hasattr(X, "iloc") and hasattr(other, "iloc")) or X.index.equals(other.index):
        return
    if len(X) == len(other) and X.index.is_unique and X.index.isin(other.index).all():
        raise ValueError(
            f"X and {name} have the same index in different orders, and rows are paired by "
            f"position. Pass {name}.loc[X.index] to pair them by index, or else {name}.to_numpy()."
        )
