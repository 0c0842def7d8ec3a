"""What a table's cells hold: numbers, labels or dates."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from math import nan
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

Kind = Literal["number", "label", "date"]
#: Numbers with separators or a unit sign, and dates in an order that differs by country.
LOCAL_FORMAT = re.compile(r"[-+$€£]? ?\d[\d.,' ]*[%$€£]?|\d+[-/.]\d+[-/.]\d+.*")


def as_cells(table: Any) -> np.ndarray:
    """An array of numbers, or else of objects. A missing cell is NaN."""
    if isinstance(table, np.ma.MaskedArray):
        table = np.where(table.mask, nan, table.data)
    cells = np.asarray(table)
    if cells.dtype.kind in "biufc":
        return cells
    if cells.dtype.kind in "mM":
        # NumPy would turn nanoseconds into plain integers.
        cells = pd.Series(cells.ravel()).to_numpy(object).reshape(cells.shape)
    return np.where(pd.isna(cells), nan, cells.astype(object, copy=False))


def kind_of(column: np.ndarray) -> Kind:
    """What a column of objects holds. Text may spell numbers, or dates as in ISO 8601."""
    if pd.api.types.infer_dtype(column) in ("floating", "integer", "mixed-integer-float"):
        return "number"
    if any(isinstance(cell, date | pd.Period) for cell in column):
        return "date"
    if not any(isinstance(cell, str) for cell in column):
        return "number"
    texts = [text for text in dict.fromkeys(map(as_label, column)) if text]
    odd = [text for text in texts if not _reads(as_number, text)]
    if not odd:
        return "number"
    if all(_reads(as_seconds, text) for text in texts):
        return "date"
    if 2 * sum(not LOCAL_FORMAT.fullmatch(text) for text in odd) < len(texts):
        raise ValueError(
            f"it looks like numbers or dates, but holds {odd[0]!r}. Convert it with pd.to_numeric "
            "or pd.to_datetime, or, if these are labels, with astype('category')"
        )
    return "label"


def as_number(cell: Any) -> float:
    """A cell as a number; NaN if it is blank."""
    return nan if _is_blank(cell) else float(cell)


def as_label(cell: Any) -> str:
    """A cell as text, in which 3 and 3.0 are one label; "" if it is blank."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, Real) and not isinstance(cell, bool):
        return "" if _is_blank(cell) else f"{cell:.15g}"
    return str(cell)


def as_seconds(cell: Any) -> float:
    """A date's wall-clock time in seconds since 1970; NaN if it is blank."""
    if _is_blank(cell):
        return nan
    if isinstance(cell, str):
        cell = datetime.fromisoformat(cell.strip())
    elif isinstance(cell, pd.Period):
        cell = cell.start_time
    if not isinstance(cell, date):
        raise ValueError(f"{cell!r} is not a date")
    return datetime(*cell.timetuple()[:6], tzinfo=UTC).timestamp()


def as_numbers(
    cells: np.ndarray,
    name: str,
    columns: Sequence[str] | None,
    readers: dict[int, Callable[[Any], float]],
) -> np.ndarray:
    """Rows of cells as float64, with those columns that have one of `readers` read by it."""
    if cells.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if not (readers or cells.dtype.hasobject):
        return np.ascontiguousarray(cells, float)
    values = np.empty(cells.shape)
    try:
        plain = [index for index in range(cells.shape[1]) if index not in readers]
        values[:, plain] = cells[:, plain]
    except TypeError, ValueError:
        # Blank text is missing, and any other fault is named with its column.
        readers = dict.fromkeys(range(cells.shape[1]), as_number) | readers
    for index, read in readers.items():
        try:
            values[:, index] = list(map(read, cells[:, index]))
        except (TypeError, ValueError) as error:
            raise unreadable(name, columns, index, error) from error
    return values


def column_label(columns: Sequence[str] | None, index: Any) -> str:
    """A column as a message names it."""
    return repr(columns[index]) if columns else str(index)


def unreadable(name: str, columns: Sequence[str] | None, index: int, error: Exception) -> Exception:
    """`error` again, with the column that caused it."""
    kind = TypeError if isinstance(error, TypeError) else ValueError
    return kind(f"Column {column_label(columns, index)} of {name} can't be read: {error}.")


def _is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else isinstance(cell, float) and cell != cell


def _reads(read: Callable[[str], float], text: str) -> bool:
    try:
        read(text)
    except ValueError:
        return False
    return True
