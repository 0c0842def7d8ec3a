"""Reading timestamps as loggers and spreadsheets write them."""

import re
import warnings

import numpy as np
import pandas as pd

_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
_DATE = re.compile(
    r"\s*(?:[A-Za-z]{3,9},? )?(?:\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}(?:\D|$)"
    r"|\d\d?\.? [A-Za-z]{3,9} \d{4}|[A-Za-z]{3,9} \d\d?,? \d{4}|\d{8}[T :]\d{4})"
)
_YEARLESS = re.compile(rf"\s*\d\d?[-/.]\d\d?\.? +{_TIME}\s*$")
_TIME_OF_DAY = re.compile(rf"\s*{_TIME}(?: ?(?:Z|[-+]\d\d(?::?\d\d)?))?(?: ?[-–] ?{_TIME})?\s*$")
_INTERVAL_END = rf"(?<=\d)(?: +(?:[-–]|to) +\d.*|/\d{{4}}-\d\d-.*|(?<=[ T]\d\d:\d\d)–{_TIME})$"


def text_clock(
    columns: list[pd.Series],
    date_format: str | None = None,
    dayfirst: bool | None = None,
    steps_only: bool = False,
) -> tuple[pd.DatetimeIndex | None, list[int]]:
    """The timestamps in the first column of dates, and the positions of the columns they took.

    A separate column with the time of day is added to the date. An interval counts as its start.
    Dates whose day and month could be confused are an error, unless the caller wants `steps_only`.
    """
    firsts = [next(iter(_as_text(column.iloc[:1])), "") for column in columns]
    used = [i for i, cell in enumerate(firsts) if _is_date(cell, date_format)][:1]
    if not used:
        return None, []
    text = _as_text(columns[used[0]])
    if ":" not in firsts[used[0]]:
        for index in [i for i, cell in enumerate(firsts) if _TIME_OF_DAY.match(cell)][:1]:
            text = (text + " " + _as_text(columns[index])).rename(text.name)
            used.append(index)
    return _parsed(text, date_format, dayfirst, steps_only), used


def time_of_day(column: pd.Series) -> pd.TimedeltaIndex | None:
    """A column of times without dates, counted on past each midnight; None for any other."""
    text = _as_text(column)
    if not len(text) or not re.fullmatch(r"\d+:\d\d(:\d\d(\.\d+)?)?", str(text.iloc[0])):
        return None
    times = pd.to_timedelta(text.where(text.str.count(":") > 1, text + ":00"), errors="coerce")
    day = pd.Timedelta(days=1)
    return pd.TimedeltaIndex(times + day * (times.diff() < -day / 2).cumsum())


def _as_text(column: pd.Series) -> pd.Series:
    # From pandas 3 on, a missing value stays missing when it is cast to text.
    return column.astype(str).fillna("nan").str.strip()


def _is_date(cell: str, date_format: str | None) -> bool:
    if _DATE.match(cell) or _YEARLESS.match(cell):
        return True
    return bool(date_format) and pd.notna(pd.to_datetime(cell, format=date_format, errors="coerce"))


def _parsed(
    given: pd.Series, date_format: str | None, dayfirst: bool | None, steps_only: bool
) -> pd.DatetimeIndex:
    text = given
    if re.search(_INTERVAL_END, given.iloc[0]):
        text = text.str.replace(_INTERVAL_END, "", regex=True)
    next_day = text.str.contains(" 24:00", regex=False, na=False)
    if next_day.any():
        text = text.str.replace(" 24:00", " 00:00", regex=False)
    first = text.iloc[0]
    yearless = date_format is None and _YEARLESS.match(first) is not None
    if yearless:
        leap = text.str.match(r"0?2\D29|29\D0?2", na=False).any()
        year = rf"\1\2\3\g<2>{2000 if leap else 2001} "
        text = text.str.replace(r"^(\d+)(\D)(\d+)\.? +", year, regex=True)
    elif date_format is None and re.match(r"\d{4}\D\d\d?\D\d\d?(?![^T ])(?!.*[Mm]$)", first):
        date_format = "ISO8601"
    if dayfirst is None and (date_format or re.match(r"\d{4}|\d+\.|.*[A-Za-z]{3} ", first)):
        # Only a date in digits with slashes or hyphens, and the year last, has two readings.
        dayfirst = date_format is None and not first[:4].isdigit()
    zoned = text.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$", na=False).any()

    def reading(day_first: bool) -> pd.Series:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            times = pd.to_datetime(text, "coerce", day_first, utc=zoned, format=date_format)
        times = times + pd.Timedelta(days=1).as_unit("s") * next_day.astype(int)
        if yearless:
            times = times + pd.Timedelta(days=365 + leap) * (times.diff().dt.days < -300).cumsum()
        return times

    if dayfirst is None:
        times, is_sure = _likelier(reading(False), reading(True))
        # Without years the dates are placeholders, and only the steps between them matter.
        if not (is_sure or steps_only or yearless):
            raise ValueError(
                f"In column {given.name!r}, {given.iloc[0]!r} could have the day or the month "
                "first. Pass dayfirst=True or False, or date_format."
            )
    else:
        times = reading(dayfirst)
    for row in np.flatnonzero(times.isna())[:1]:
        raise ValueError(
            f"Column {given.name!r} has an unreadable timestamp in row {row}: {given.iloc[row]!r}. "
            "Mend it, or pass date_format to read_series."
        )
    return pd.DatetimeIndex(times, name=given.name)


def _likelier(month_first: pd.Series, day_first: pd.Series) -> tuple[pd.Series, bool]:
    """The reading that covers more rows or has the evener steps, and whether only it is sound."""
    readings = month_first, day_first
    unread = [times.isna().sum() for times in readings]
    if any(unread) or month_first.equals(day_first):
        return readings[int(np.argmin(unread))], True
    steps = [times.diff().abs() for times in readings]
    # Calendar months differ by up to three days in 28.
    uneven = any(step.max() > step.min() * 31 / 28 for step in steps)
    longest = [step.max() for step in steps]
    return readings[int(longest[1] < longest[0])], uneven and longest[0] != longest[1]
