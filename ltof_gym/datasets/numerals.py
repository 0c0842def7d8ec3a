"""Reading numbers whose decimal mark may be a point or a comma."""

import re
from functools import cache
from itertools import compress

import numpy as np
import pandas as pd

OTHER = {".": ",", ",": "."}
SPACED_THOUSANDS = re.compile("[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}](?<=\\d.)(?=\\d{3})")
INFINITIES = [sign + word for sign in ("", "+", "-") for word in ("inf", "Inf", "INF", "Infinity")]


def _numeral(decimal: str) -> str:
    """The pattern of a number with this decimal mark, and perhaps the other between thousands."""
    mark, thousands = re.escape(decimal), re.escape(OTHER[decimal])
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+)"
    return rf"[-+]?(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?"


def is_numeral(text: str) -> bool:
    """Whether `text` is a number under either decimal mark."""
    return any(re.fullmatch(_numeral(mark), text) for mark in OTHER)


def as_numbers(
    columns: list[pd.Series], decimal: str | None, usual: str | None = "."
) -> list[pd.Series]:
    """Each column of text as numbers, with the text kept in a cell that is none.

    ``1.250`` and ``1,250`` have two readings. Without `decimal`, the column's other cells settle
    it, or else the other columns do, or else it has the `usual` mark.
    """
    read = [_Cells(column) for column in columns]
    proven = [cells.proven_marks() for cells in read]
    results = []
    for cells, own in zip(read, proven, strict=True):
        marks = {decimal} if decimal else own or set().union(*proven)
        doubtful = [] if len(marks) == 1 else cells.doubtful()
        if not marks and usual and not any(OTHER[usual] in cell for cell in doubtful):
            marks, doubtful = {usual}, []
        for cell in doubtful[:1]:
            raise ValueError(
                f"In column {cells.column.name!r}, row {cells.texts.index(cell)}, the mark in "
                f"{cell!r} could stand before decimals or thousands. Pass decimal=',' or '.'."
            )
        results.append(cells.converted(max(marks or ".", key=lambda m: cells.fit(m).sum())))
    return results


class _Cells:
    """A column's text, and which cells are numerals under each mark."""

    def __init__(self, column: pd.Series) -> None:
        # One pass over the joined cells is many times faster than a pass for each.
        joined = "\0".join(column.fillna("")).replace("\N{MINUS SIGN}", "-")
        self.column, self.joined = column, SPACED_THOUSANDS.sub("", joined)
        self.texts = self.joined.split("\0")
        self.fit = cache(self._fit)

    def _fit(self, mark: str) -> np.ndarray:
        return np.fromiter(map(bool, map(re.compile(_numeral(mark)).fullmatch, self.texts)), bool)

    def proven_marks(self) -> set[str]:
        """The marks that some cell has and that can only be its decimal mark."""
        present = [mark for mark in OTHER if mark in self.joined]
        fits = {mark: self.fit(mark) for mark in OTHER} if present else {}
        return {mark for mark in fits if (fits[mark] & ~fits[OTHER[mark]]).any()}

    def doubtful(self) -> list[str]:
        """The cells with two readings."""
        both = compress(self.texts, self.fit(".") & self.fit(","))
        return [cell for cell in both if "." in cell or "," in cell]

    def converted(self, mark: str) -> pd.Series:
        plain = self.joined.replace(OTHER[mark], "").replace(mark, ".").split("\0")
        readable = self.fit(mark) | self.column.isin(INFINITIES).to_numpy()
        numbers = pd.Series(np.nan, self.column.index, name=self.column.name)
        numbers[readable] = list(map(float, compress(plain, readable)))
        unread = ~readable & self.column.notna()
        return numbers.astype(object).mask(unread, self.column) if unread.any() else numbers
