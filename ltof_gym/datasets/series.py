"""Reading a logged series from a CSV file."""

import csv
import io
import re
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

MAX_BYTES, SAMPLED_ROWS = 2**30, 1_000
SEPARATORS = (";", "\t", "|", ",", " ")


def read_series(
    path: str | PathLike[str],
    *,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str = "utf-8-sig",
) -> "pd.DataFrame":
    """A CSV file with a header and one row a step, as a DataFrame.

    Fields may be split by commas, semicolons, tabs, bars or spaces. Blank lines and lines that
    start with ``#`` are skipped; a row of empty cells is too, if timestamps or the end of the file
    show that it is no step. A column of timestamps becomes the index, so that
    `make_scenarios` and `simulate` check it for gaps. They also name any value that is no number.

    Parameters
    ----------
    path : str or path
    decimal : {".", ","}, optional
        The decimal mark. Needed only where ``1,234`` could mean two things.
    date_format : str, optional
        Such as ``"%d/%m/%Y %H:%M"``. Needed only where the day and the month could be confused.
    encoding : str, default="utf-8-sig"

    Returns
    -------
    DataFrame
    """
    import pandas as pd

    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BYTES:,} bytes. Load it with pandas instead.")
    try:
        text = path.read_text(encoding=encoding)
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} text. Save it as UTF-8: {error}") from error
    every = [line.strip(" ") for line in text.splitlines()]
    filled = [index for index, line in enumerate(every) if not _NO_DATA.match(line)]
    lines = [every[index] for index in filled]
    if len(lines) < 2:
        raise ValueError(f"{path} needs a header and at least one row of data.")
    last = re.sub(r'"[^"]*"', "", lines[-1])
    separator = next((mark for mark in SEPARATORS if mark in last), ";")
    width = len(next(csv.reader(lines[-1:], delimiter=separator, skipinitialspace=True)))
    # A title above the header fills one cell at most.
    while width > 1 and len(lines) > 2 and separator not in lines[0].rstrip(separator):
        del lines[0], filled[0]
    try:
        table = io.StringIO("\n".join(lines))
        cells = pd.read_csv(table, sep=separator, header=None, dtype=str, skipinitialspace=True)
    except pd.errors.ParserError as error:
        raise ValueError(f"{path} has rows of different lengths: {error}") from error
    cells = cells.dropna(axis=1, how="all").apply(lambda column: column.str.strip())
    header = cells.iloc[0].fillna("")
    if any(map(_NUMBER.fullmatch, header)):
        raise ValueError(f"{path} needs a header of column names, but starts with {lines[0]!r}.")
    frame = cells.iloc[1:].reset_index(drop=True)
    times, decimal = None, decimal or _proven_mark(frame[:SAMPLED_ROWS])
    for key, column in list(frame.items()):
        if times is None and column.iloc[:1].str.match(_DATE, na=False).all():
            times = _as_times(frame.pop(key).rename(header[key]), date_format)
        elif not header[key] and column.str.isdigit().all():
            del frame[key]  # The row numbers that pandas writes.
        else:
            frame[key] = _as_numbers(column.rename(header[key]), decimal)
    between = range(filled[1], filled[-1]) if times is None else ()
    for index in (index for index in between if _EMPTY_CELLS.fullmatch(every[index])):
        raise ValueError(
            f"Line {index + 1} of {path} has only empty cells. Without timestamps, that could be a "
            "missing step or spacing. Fill it in, or delete it."
        )
    frame.columns = header[frame.columns].tolist()
    return frame if times is None else frame.set_index(times)


#: A spreadsheet's error, such as #N/A or #DIV/0!, is a value and no comment.
_ERROR = r"(N/A|N/?[VBD]|[A-Z/0]+[!?])(\s*([,;|\t]|$)| +[-+#\d])|#+[,;|\t]"
_NO_DATA = re.compile(rf'\s*#(?!{_ERROR})|sep=.$|[\s,;|"\x1a]*$')
_EMPTY_CELLS = re.compile(r'""|[\s,;|"]*[,;|\t][\s,;|"]*')
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED = r"[-+]?[1-9]\d{0,2},\d{3}"
_DATE = r"\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}(\D|$)|\d\d? [A-Za-z]{3,9} \d{4}"


def _proven_mark(cells: "pd.DataFrame") -> str | None:
    """The comma, if a number such as 0,5 shows it to be the decimal mark and none has a point."""
    values = cells.stack()
    numbers = values[values.str.fullmatch(_NUMBER, na=False)]
    proves = numbers.str.contains(",") & ~numbers.str.fullmatch(_GROUPED)
    return "," if proves.any() and not numbers.str.contains(".", regex=False).any() else None


def _as_numbers(column: "pd.Series", decimal: str | None) -> "pd.Series":
    """Numbers where they can be read, and the text where they can't."""
    import pandas as pd

    text = column.str.replace("\N{MINUS SIGN}", "-")
    commas = text[text.str.contains(",", na=False) & text.str.fullmatch(_NUMBER, na=False)]
    for mark, grouped in ((".", r"\d,\d{3}\.\d"), (",", r"\d\.\d{3},\d")):
        if decimal is None and text.str.contains(grouped, na=False).any():
            decimal = mark
    if decimal is None and len(commas):
        if commas.str.fullmatch(_GROUPED).all():
            raise ValueError(
                f"In column {column.name!r}, row {commas.index[0]}, the comma of "
                f"{commas.iloc[0]!r} could mark decimals or thousands. Pass decimal=',' or '.'."
            )
        decimal = ","
    if decimal is not None:
        thousands = re.escape("." if decimal == "," else ",")
        text = text.str.replace(rf"(?<=\d){thousands}(?=\d{{3}}(\D|$))", "", regex=True)
        text = text.str.replace(decimal, ".")
    numbers = pd.to_numeric(text, errors="coerce")
    unread = numbers.isna() & column.notna()
    if unread.any():
        return numbers.astype(object).mask(unread, column)
    return text.astype(float)  # Unlike to_numeric, exact to the last digit.


def _as_times(column: "pd.Series", date_format: str | None) -> "pd.DatetimeIndex":
    """The timestamps, in the one order of day and month that makes the steps even."""
    import warnings

    import pandas as pd

    if date_format is None and column.iloc[0][:4].isdigit():
        date_format = "ISO8601"
    zoned = column.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[-+]\d\d:?\d\d)$", na=False).any()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        options = {"format": date_format, "utc": zoned, "errors": "coerce"}
        readings = [pd.to_datetime(column, dayfirst=first, **options) for first in (False, True)]
    # Only the steps between rows matter, so two readings with the same steps are as good.
    times = min(readings, key=lambda found: (found.isna().sum(), found.diff().abs().max()))
    for row in times.index[times.isna()][:1]:
        raise ValueError(
            f"Column {column.name!r} has an unreadable timestamp in row {row}: {column[row]!r}. "
            "Mend it, or pass date_format."
        )
    return pd.DatetimeIndex(times)
