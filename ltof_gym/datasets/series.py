"""Reading a logged series from a CSV file."""

import csv
import io
import re
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ltof_gym._core.timestamps import text_clock
from ltof_gym.datasets.numerals import as_numbers, is_numeral

MAX_BYTES = 2**30
#: In order of preference: a comma, a bar or a space may also stand within a cell.
SEPARATORS = ";\t,| "
#: How other kinds of file begin, what they are, and what reads them.
OTHER_FORMATS = {
    b"PK\x03\x04": ("an Excel workbook (xlsx) or a zip archive", "pandas.read_excel or read_csv"),
    b"\xd0\xcf\x11\xe0": ("an Excel workbook (xls)", "pandas.read_excel"),
    b"PAR1": ("a Parquet file", "pandas.read_parquet"),
    b"LOCATION,": ("an EPW weather file", "pvlib.iotools.read_epw"),
}
#: A spreadsheet's error, such as #N/A or #DIV/0!, is a value and no comment.
_ERROR = r"(N/A|N/?[VBD]|[A-Z/0]+[!?])(\s*([,;|\t]|$)| +[-+#\d])|#+[,;|\t]"
_NO_DATA = re.compile(rf'\s*#(?!{_ERROR})|sep=.$|[\s,;|"\x1a]*$')
_EMPTY_CELLS = re.compile(r'""|[\s,;|"]*[,;|\t][\s,;|"]*')


def read_series(
    path: str | PathLike[str],
    *,
    decimal: str | None = None,
    date_format: str | None = None,
    dayfirst: bool | None = None,
    encoding: str = "utf-8-sig",
    **options: Any,
) -> pd.DataFrame:
    """A CSV file with a header and one row a step, as a DataFrame.

    Fields may be split by commas, semicolons, tabs, bars or spaces. A title, blank lines and lines
    that start with ``#`` are skipped; a row of empty cells is too, if timestamps or the end of the
    file show that it is no step. Timestamps become the index. `make_scenarios` and `simulate`
    check them for gaps, and name any value that is no number.

    Parameters
    ----------
    path : str or path
    decimal : {".", ","}, optional
        The decimal mark. Needed only where ``1,234`` could mean two things.
    date_format : str, optional
        Such as ``"%d/%m/%Y %H:%M"``.
    dayfirst : bool, optional
        Needed only where the day and the month could be confused.
    encoding : str, default="utf-8-sig"
    **options
        For ``pandas.read_csv``, such as `sep`, `skiprows`, `header`, `names` and `na_values`.

    Returns
    -------
    DataFrame
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    path = Path(path)
    lines = dict(enumerate(_text(path, encoding).splitlines(), 1))
    skipped = options.pop("skiprows", None) or 0
    for index in range(skipped) if isinstance(skipped, int) else skipped:
        lines.pop(index + 1, None)
    filled = {number: line.strip(" ") for number, line in lines.items() if not _NO_DATA.match(line)}
    if len(filled) < 2:
        raise ValueError(f"{path} needs a header and at least one row of data.")
    separator = options.pop("sep", None) or options.pop("delimiter", None) or _sniffed(filled)
    columns = _columns(path, list(filled.values()), separator, options)
    times, used = text_clock(columns, date_format, dayfirst)
    if times is None:
        first_row = list(filled)[-len(columns[0])]
        for number in range(first_row, max(filled)):
            if _EMPTY_CELLS.fullmatch(lines.get(number, "")):
                raise ValueError(
                    f"Line {number} of {path} has only empty cells. Without timestamps, that could "
                    "be a missing step or spacing. Fill it in, or delete it."
                )
    # A column of whole numbers without a name holds the row numbers that pandas writes.
    kept = [c for i, c in enumerate(columns) if i not in used and not _numbers_the_rows(c)]
    if not kept:
        raise ValueError(f"{path} has no column of values. If it should, pass its sep=.")
    # Semicolons are mostly chosen to leave the comma free for decimals.
    usual = None if separator == ";" and len(columns) > 1 else "."
    frame = pd.concat(as_numbers(kept, decimal, usual), axis=1)
    return frame if times is None else frame.set_index(times)


def _text(path: Path, encoding: str) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BYTES:,} bytes. Load it with pandas instead.")
    content = path.read_bytes()
    for start, (kind, reader) in OTHER_FORMATS.items():
        if content.startswith(start) and (b"," not in start or b"\nDATA PERIODS," in content):
            raise ValueError(f"{path} is {kind}. Read it with {reader}, and pass that table on.")
    try:
        return content.decode(encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text. Save it as UTF-8, or pass its encoding=: {error}"
        ) from error


def _sniffed(lines: dict[int, str]) -> str:
    """The separator in the last line, where no title can mislead; any, if it has one field."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    try:
        return sniffer.sniff(re.sub('"[^"]*"', "x", lines[max(lines)]), SEPARATORS).delimiter
    except csv.Error:
        return ";"


def _columns(
    path: Path, lines: list[str], separator: str, options: dict[str, Any]
) -> list[pd.Series]:
    """The cells as text, with each column under its name."""
    names_itself = "header" not in options and "names" not in options
    if names_itself and re.search(split := separator.replace("|", r"\|"), lines[-1]):
        # A title above the header fills one cell at most.
        start = next(i for i, line in enumerate(lines) if re.search(split, line.rstrip(separator)))
        lines = lines[min(start, len(lines) - 2) :]
    settings = {"sep": separator, "dtype": str, "skipinitialspace": True, "index_col": False}
    if names_itself and "usecols" not in options:
        settings["header"] = None  # pandas would rename a repeated name, and so hide it.
    try:
        cells = pd.read_csv(io.StringIO("\n".join(lines)), **settings | options)
    except pd.errors.ParserError as error:
        raise ValueError(
            f"{path} has rows of different lengths. Pass skiprows= to leave out a preamble, or "
            f"sep= if its separator is not {separator!r}: {error}"
        ) from error
    columns = [column.str.strip() for _, column in cells.dropna(axis=1, how="all").items()]
    if "header" not in settings:
        return columns
    names = [column.fillna("").iloc[0] for column in columns]
    if any(map(is_numeral, names)):
        raise ValueError(
            f"{path} needs a header of column names, but starts with {lines[0]!r}. For a file "
            "without one, pass header=None and names=[...]; with numbers as names, header=0."
        )
    return [c[1:].reset_index(drop=True).rename(n) for c, n in zip(columns, names, strict=True)]


def _numbers_the_rows(column: pd.Series) -> bool:
    return column.name == "" and bool(column.str.fullmatch(r"\d{1,8}").all())
