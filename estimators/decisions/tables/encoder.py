"""Reading `X` in `predict` as it was read in `fit`."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from estimators.decisions.tables.cells import (
    as_cells,
    as_label,
    as_numbers,
    as_seconds,
    column_label,
)
from estimators.decisions.tables.features import Expansion
from ltof_gym._core.names import column_names, column_order, find_columns, is_numbered, label_names
from ltof_gym._core.specification import Specification

#: A label that is blank, or that `fit` saw at most once, counts as missing and gets this index.
OTHER = -1
NEW_LABEL = "a label that fit never saw, or a blank. It counts as none of the known labels."
NEW_GAP = "a missing value, though it had none in fit. Its median stands in."


@dataclass(eq=False)
class TableEncoder(Specification):
    """The columns of `X`, and how they become finite features with the known parameters last.

    Attributes
    ----------
    names : list of str or None
        The columns, if `fit` had a labelled table.
    known_names : list of str
    labels : dict of int to list of str
        The labels of each column that holds some.
    dates : list of int
    incomplete : ndarray of bool
        The columns in which a missing cell is no surprise.
    expansion : Expansion
    n_item_features : int
        The last axis of a 3-D `X`, which is flattened; otherwise 0.
    """

    names: list[str] | None
    known_names: list[str]
    labels: dict[int, list[str]]
    dates: list[int]
    incomplete: np.ndarray
    expansion: Expansion
    n_item_features: int = 0

    @classmethod
    def plain(cls, width: int, names: list[str] | None, known_names: list[str]) -> TableEncoder:
        """The encoder of `width` columns of numbers, none of which may be missing."""
        none, no_pairs = np.zeros(0, int), np.zeros((2, 0), int)
        fill, numbers = np.full(width, np.nan), np.arange(width)
        expansion = Expansion(fill, numbers, none, no_pairs, no_pairs, no_pairs, none)
        return cls(names, known_names, {}, [], np.zeros(width, bool), expansion)

    @cached_property
    def n_columns(self) -> int:
        """The width of `X`, flattened."""
        return len(self.incomplete)

    @cached_property
    def n_outputs(self) -> int:
        """The width of the encoded rows."""
        return len(self.expansion.sources)

    @cached_property
    def is_plain(self) -> bool:
        """Whether a complete row of numbers is its own encoding."""
        in_order = np.array_equal(self.expansion.sources, np.arange(self.n_columns))
        return in_order and not (self.labels or self.dates)

    @cached_property
    def output_names(self) -> list[str] | None:
        """The names of the encoded columns, if `fit` had a labelled table."""
        return self.expansion.names(self.names, self.labels) if self.names else None

    def table(self, X: Any, owner: str) -> Any:
        """The cells of `X` in the columns of `fit`, as an array or in compressed sparse rows."""
        if type(X) is np.ndarray and X.dtype == np.float64 and X.shape[1:] == (self.n_columns,):
            # scikit-learn's checks cost several times a whole prediction.
            return X if len(X) else as_table(X)
        order, cells = self._order(column_names(X)), as_table(X)
        if cells.ndim == 3 and cells.shape[2] == self.n_item_features:
            cells = cells.reshape(len(cells), -1)
        if cells.shape[1:] != (self.n_columns,):
            count = " by ".join(map(str, cells.shape[1:]))
            raise ValueError(
                f"X has {count} features, but {owner} is expecting {self.n_columns} features as "
                "input."
            )
        return cells if order is None else cells[:, order]

    def encode(self, cells: Any, first_row: int = 0) -> np.ndarray:
        """Finite float64 features from some rows of `table`, which start at `first_row`."""
        values = self.values(cells)
        if isfinite(np.vdot(values, values)):
            return values if self.is_plain else self.expansion(values)
        missing, columns = np.isnan(values), self.names or self._all_known_names
        refused = np.isinf(values) | (missing & np.isnan(self.expansion.fill))
        for row, index in np.argwhere(refused)[:1]:
            raise ValueError(
                f"X contains {'NaN' if missing[row, index] else 'inf'} at row {first_row + row}, "
                f"column {column_label(columns, index)}."
            )
        for index in np.flatnonzero(missing.any(0) & ~self.incomplete)[:1]:
            warnings.warn(
                f"Column {column_label(columns, index)} of X has "
                + (NEW_LABEL if index in self.labels else NEW_GAP),
                stacklevel=2,
            )
        return self.expansion(values)

    def encode_row(self, row: Any) -> np.ndarray:
        """The features of one row: a sequence, a Series, a mapping, or the items' features."""
        labels: list[str] = []
        if isinstance(row, Mapping):
            labels, row = label_names(row), list(row.values())
        elif hasattr(row, "iloc") and row.ndim == 1:
            labels, row = label_names(row.index.tolist()), row.to_numpy()
        elif sparse.issparse(row):
            row = row.toarray().ravel()
        order = self._order(labels)
        cells = as_cells(np.array(row, object) if isinstance(row, list | tuple) else row)
        if cells.ndim == 2 and cells.shape[1] == self.n_item_features:
            cells = cells.ravel()
        if cells.shape != (self.n_columns,):
            raise ValueError(
                f"The row must have shape ({self.n_columns}), but has shape {cells.shape}."
            )
        return self.encode((cells if order is None else cells[order])[None])[0]

    def values(self, cells: Any) -> np.ndarray:
        """One number for each cell, as an exported file takes them."""
        dense = cells.toarray() if sparse.issparse(cells) else cells
        return as_numbers(dense, "X", self.names, self._readers)

    def legend(self) -> list[str]:
        """What `values` gives for each column, in words; "" for a plain number."""
        legend = np.where(self.incomplete, "NaN if missing", "").tolist()
        for index in self.dates:
            legend[index] = f"local time in seconds since 1970; {legend[index]}".rstrip("; ")
        for index, labels in self.labels.items():
            codes = [f"{code} for {label}" for code, label in enumerate(labels)]
            legend[index] = ", ".join([*codes, f"{OTHER} for any other"])
        return legend

    @cached_property
    def _readers(self) -> dict[int, Callable[[Any], float]]:
        readers = {index: _label_reader(labels) for index, labels in self.labels.items()}
        return readers | dict.fromkeys(self.dates, as_seconds)

    @property
    def _all_known_names(self) -> list[str] | None:
        return self.known_names if len(self.known_names) == self.n_columns else None

    def _order(self, labels: list[str]) -> list[int] | None:
        """Where the columns of `fit` stand among `labels`; `None` if in their order."""
        if names := self.names or self._all_known_names:
            return column_order(labels, names, strict=self.names is not None)
        if not (labels and self.known_names):
            return None
        known = known_columns(labels, self.known_names, len(labels))
        return [index for index in range(len(labels)) if index not in known] + known


def as_table(X: Any) -> Any:
    """`X` as two or three axes of cells, none of them empty."""
    cells = X if sparse.issparse(X) else as_cells(X)
    options = {"accept_sparse": "csr", "ensure_all_finite": False, "allow_nd": True}
    return check_array(cells, dtype=None, input_name="X", **options)


def known_columns(labels: list[str], known_names: list[str], width: int) -> list[Any]:
    """Where the known parameters stand: under their names, or else last if they only number."""
    last = list(range(width - len(known_names), width))
    if width < len(known_names):
        raise ValueError(
            f"X must end with the {len(last)} known parameters, but has {width} columns."
        )
    if not labels:
        return last
    places = find_columns(labels, known_names)
    if None not in places:
        return places
    triples = zip(known_names, places, last, strict=True)
    if all(is_numbered(name) if place is None else place == end for name, place, end in triples):
        return last
    missing = [name for name, place in zip(known_names, places, strict=True) if place is None]
    raise ValueError(
        f"X has no column for the known parameters {missing[:20]}. Name them so, or pass an array "
        "that has the known parameters last."
    )


def _label_reader(labels: list[str]) -> Callable[[Any], float]:
    codes = {label: code for code, label in enumerate(labels)}
    return lambda cell: codes.get(as_label(cell), np.nan)


class EncodedStep:
    """A compiled step of encoded rows, for rows as they come."""

    def __init__(self, encoder: TableEncoder, step: Callable[[np.ndarray], np.ndarray]) -> None:
        self.encoder, self.step = encoder, step
        self.passed = np.ndarray if encoder.is_plain else None

    def decide(self, row: Any) -> np.ndarray:
        """The decision for one row."""
        if type(row) is self.passed:
            # The step checks its row anyway, so a clean one is not checked twice.
            try:
                return self.step(row)
            except ValueError:
                pass
        return self.step(self.encoder.encode_row(row))
