"""Learning from the training table what its columns hold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from estimators.decisions.tables.cells import Kind, as_label, column_label, kind_of, unreadable
from estimators.decisions.tables.encoder import OTHER, TableEncoder, as_table, known_columns
from estimators.decisions.tables.features import Expansion, calendar
from ltof_gym._core.names import column_names

#: A column keeps this many of its commonest labels, of those that occur more than once.
MAX_LABELS = 256
#: The most numbers that the encoded training table may hold: 4 GB.
MAX_VALUES = 2**29
#: The rows that the medians are taken over.
MEDIAN_ROWS = 2048


def fit_encoder(X: Any, known_names: list[str], n_unknown: int) -> TableEncoder:
    """The encoder of `X`, which holds these known parameters. Without unknown ones, only them."""
    names, cells = column_names(X) or None, as_table(X)
    n_item_features = _item_features(cells.shape, len(known_names), n_unknown)
    cells = cells.reshape(len(cells), -1) if n_item_features else cells
    width = cells.shape[1]
    _require_size(cells.shape[0], width)
    encoder = replace(
        TableEncoder.plain(width, names, known_names), n_item_features=n_item_features
    )
    if not n_unknown:
        return encoder

    known = np.array(known_columns(names or [], known_names, width), int)
    kinds = _kinds(X, cells, names) | dict.fromkeys(known.tolist(), "number")
    labels = {i: _common_labels(cells[:, i]) for i, kind in kinds.items() if kind == "label"}
    dates = [index for index, kind in kinds.items() if kind == "date"]
    values = replace(encoder, labels=labels, dates=dates).values(cells)
    incomplete = np.isnan(values).any(0)
    incomplete[known] = False
    flagged = incomplete & ~np.isin(range(width), list(labels))
    fill = _medians(values, n_item_features)
    fill[list(labels)], fill[known] = OTHER, np.nan
    cycles = {index: calendar(values[:, index]) for index in dates}
    expansion = Expansion(
        fill,
        np.setdiff1d(range(width), [*labels, *dates, *known]),
        # Flags would break the layout that every item shares.
        np.flatnonzero(flagged & (not n_item_features)),
        _pairs({index: range(len(found)) for index, found in labels.items()}),
        _pairs({index: weekdays for index, (weekdays, _) in cycles.items()}),
        _pairs({index: waves for index, (_, waves) in cycles.items()}),
        known,
    )
    if not len(expansion.sources):
        raise ValueError(
            f"X has nothing to learn from: column {column_label(names, 0)} and any others hold "
            "only labels that never recur, or dates within one cycle."
        )
    _require_size(len(values), len(expansion.sources))
    return replace(encoder, labels=labels, dates=dates, incomplete=incomplete, expansion=expansion)


def _item_features(shape: tuple[int, ...], n_known: int, n_unknown: int) -> int:
    if len(shape) == 2:
        return 0
    if not n_unknown:
        raise ValueError(f"Without y, X must hold rows of parameters, but has shape {shape}.")
    if len(shape) > 3 or shape[1] != n_unknown or not shape[2]:
        raise ValueError(
            f"X must have shape (rows, n_features), or (rows, {n_unknown}, n_features) with "
            f"features for each unknown parameter, but has shape {shape}."
        )
    if n_known:
        raise ValueError(
            "An X with three axes has no place for known parameters. Flatten it, and append them."
        )
    return shape[2]


def _require_size(n_rows: int, width: int) -> None:
    if n_rows * width > MAX_VALUES:
        raise ValueError(
            f"X has {n_rows:,} rows of {width:,} features, and training holds at most "
            f"{MAX_VALUES:,} numbers, zeros included. Reduce it first, as with TruncatedSVD."
        )


def _kinds(X: Any, cells: Any, names: list[str] | None) -> dict[int, Kind]:
    """What each column holds, where that may be something other than numbers."""
    dtypes = X.dtypes if isinstance(X, pd.DataFrame) else ()
    kinds: dict[int, Kind] = {
        index: "label"
        for index, dtype in enumerate(dtypes)
        if isinstance(dtype, pd.CategoricalDtype)
    }
    for index in range(cells.shape[1] if cells.dtype.hasobject else 0):
        try:
            kinds[index] = kinds.get(index) or kind_of(cells[:, index])
        except ValueError as error:
            raise unreadable("X", names, index, error) from error
    return dict(sorted(kinds.items()))


def _common_labels(column: np.ndarray) -> list[str]:
    encoder = OneHotEncoder(min_frequency=2, max_categories=MAX_LABELS + 1)
    encoder.fit(np.array([as_label(cell) for cell in column], object)[:, None])
    rare = encoder.infrequent_categories_[0]
    return sorted(set(encoder.categories_[0]) - {"", *(() if rare is None else rare)})


def _medians(values: np.ndarray, n_item_features: int) -> np.ndarray:
    """Each column's median; over all the items, where they share their features."""
    rows = values.reshape(-1, n_item_features or values.shape[1])
    sample = rows[np.linspace(0, len(rows) - 1, min(len(rows), MEDIAN_ROWS)).astype(int)]
    imputer = SimpleImputer(strategy="median", keep_empty_features=True)
    medians = imputer.fit(np.where(np.isinf(sample), np.nan, sample)).statistics_
    return np.tile(medians, values.shape[1] // len(medians))


def _pairs(entries: dict[int, Sequence[int]]) -> np.ndarray:
    pairs = [(column, entry) for column, found in entries.items() for entry in found]
    return np.array(pairs, int).reshape(-1, 2).T.copy()
