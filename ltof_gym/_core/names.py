"""The one rule by which a table's columns are matched to names.

Columns go by name if they have all the names, whatever their case and spacing, and by position
if they have none. A mix could be a typing error and is refused, unless the names that are absent
only number their entries, as ``p3`` and ``demand[3]`` do, and the others are in place.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

#: The names that entries get when the user gives none.
DEFAULT_NAME = re.compile(r"(p|x|u|d|delta)\d+(\[\+\d+\])?")
ARRAY_ENTRY = re.compile(r"(.*)\[[\d,]+\]")


def label_names(labels: Iterable[Any]) -> list[str]:
    """A table's labels as text; none if they only count its columns from zero."""
    given = list(labels)
    return [] if given == list(range(len(given))) else [str(label) for label in given]


def column_names(table: Any) -> list[str]:
    """The `label_names` of a DataFrame's columns; none for anything else."""
    return label_names(getattr(table, "columns", ()))


def find_columns(labels: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Where each name stands among `labels`; `None` if nowhere, or in several places."""
    exact = _sole_places(labels)
    if all(name in exact for name in names):
        return [exact[name] for name in names]
    keys = list(map(_spelling, names))
    loose, distinct = _sole_places(list(map(_spelling, labels))), _sole_places(keys)
    return [
        exact.get(name, loose.get(key) if key in distinct else None)
        for name, key in zip(names, keys, strict=True)
    ]


def is_numbered(name: str) -> bool:
    """Whether a name says no more than the entry's position."""
    return bool(DEFAULT_NAME.fullmatch(name) or ARRAY_ENTRY.fullmatch(name))


def column_order(labels: list[str], names: Sequence[str], strict: bool = False) -> list[Any] | None:
    """Where each name stands among `labels`, or `None` if the columns stay as they are.

    With `strict`, labelled columns never go by position.
    """
    if not labels or labels == list(names):
        return None
    places = find_columns(labels, names)
    found, same_count = set(places) - {None}, len(labels) == len(names)
    if same_count and len(found) == len(names):
        return places
    in_place = all(
        is_numbered(name) if place is None else place == index
        for index, (name, place) in enumerate(zip(names, places, strict=True))
    )
    # Default names such as x0, x1 say nothing about a table that counts from x1.
    unrelated = not set(map(_spelling, labels)) & set(map(_spelling, names))
    by_position = unrelated or in_place or all(map(DEFAULT_NAME.fullmatch, names))
    if not strict and (by_position or not same_count):
        return None
    missing = [name for name, place in zip(names, places, strict=True) if place is None]
    unknown = [label for index, label in enumerate(labels) if index not in found]
    raise ValueError(
        f"The columns match their names {'nowhere' if unrelated else 'only in part'}. "
        f"Missing: {missing[:20]}. Unknown: {unknown[:20]}. Rename them, or pass an array."
    )


def _sole_places(labels: Sequence[str]) -> dict[str, int]:
    counts = Counter(labels)
    return {label: index for index, label in enumerate(labels) if counts[label] == 1}


def _spelling(name: str) -> str:
    """A name without case, spacing, a byte-order mark or a ColumnTransformer's prefix."""
    return re.sub(r"[\s_\ufeff]", "", name.rpartition("__")[2]).casefold()
