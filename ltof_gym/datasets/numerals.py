"""Reading numbers whose decimal mark may be a point or a comma."""

import re

import pandas as pd

OTHER = {".": ",", ",": "."}
SPACED_THOUSANDS = "(\\d)[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}](\\d{3})"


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
    texts = [column.str.replace("\N{MINUS SIGN}", "-") for column in columns]
    texts = [text.str.replace(SPACED_THOUSANDS, r"\1\2", regex=True) for text in texts]
    marked = [pd.Series(text.dropna().unique(), dtype=str) for text in texts]
    fits = [{mark: cells.str.fullmatch(_numeral(mark)) for mark in OTHER} for cells in marked]
    proven = [{mark for mark in OTHER if (fit[mark] & ~fit[OTHER[mark]]).any()} for fit in fits]
    results = []
    for column, text, cells, fit, own in zip(columns, texts, marked, fits, proven, strict=True):
        marks = {decimal} if decimal else own or set().union(*proven)
        doubtful = cells[fit["."] & fit[","] & cells.str.contains("[.,]")]
        if not marks and usual and not doubtful.str.contains(OTHER[usual], regex=False).any():
            marks = {usual}
        for cell in doubtful[:1] if len(marks) != 1 else ():
            raise ValueError(
                f"In column {column.name!r}, row {(text == cell).argmax()}, the mark in {cell!r} "
                "could stand before decimals or thousands. Pass decimal=',' or '.'."
            )
        mark = max(marks or ".", key=lambda mark: fit[mark].sum())
        results.append(_converted(column, text, mark, cells[fit[mark]]))
    return results


def _converted(column: pd.Series, text: pd.Series, mark: str, numerals: pd.Series) -> pd.Series:
    readable = text.isin(numerals) | text.str.lower().isin(["inf", "-inf", "+inf"])
    plain = text.where(readable).str.replace(OTHER[mark], "").str.replace(mark, ".")
    numbers = plain.astype(float)  # Unlike to_numeric, exact to the last digit.
    unread = ~readable & column.notna()
    return numbers.astype(object).mask(unread, column) if unread.any() else numbers
