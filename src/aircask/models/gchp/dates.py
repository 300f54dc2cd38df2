"""Moments and lengths of time, as GCHP writes them: YYYYMMDD HHMMSS."""

import calendar
import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from aircask.models.shared.numbers import duration

DAY = timedelta(days=1)
YEARS = range(1000, 3001)
_MOMENT = re.compile(
    r"(\d{4})[-/]?(\d\d)[-/]?(\d\d)(?:[\s_T,]+(?:(\d\d):?(\d\d)(?::?(\d\d))?|0)(?:z|\+00:00)?)?",
    re.ASCII | re.IGNORECASE,
)


def read_moment(text: str) -> datetime:
    """Such as 20190701 000000, 20190701_0000z or 2019-07-01."""
    match = _MOMENT.fullmatch(text.strip())
    if not match or int(match[1]) not in YEARS:
        raise ValueError(f"{text.strip()!r:.40} is not a date such as 20190701 000000")
    year, month, day, hour, minute, second = map(int, match.groups("0"))
    try:
        return datetime(year, month, day, hour, minute, second)
    except ValueError as error:
        raise ValueError(f"{text.strip()!r} is not a date: {error}") from None


def packed(moment: datetime) -> str:
    return f"{moment:%Y%m%d %H%M%S}"


def stamp(moment: datetime) -> str:
    """As in the names of files."""
    return f"{moment:%Y%m%d_%H%M}z"


def shown(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def month_of(moment: datetime) -> datetime:
    return datetime(moment.year, moment.month, 1)


@dataclass(frozen=True)
class Length:
    months: int = 0
    rest: timedelta = timedelta()

    def after(self, start: datetime) -> datetime:
        year, month = divmod(start.year * 12 + start.month - 1 + self.months, 12)
        day = min(start.day, calendar.monthrange(year, month + 1)[1])
        return start.replace(year=year, month=month + 1, day=day) + self.rest

    @classmethod
    def between(cls, start: datetime, end: datetime) -> "Length":
        """In days where the format's two digits hold them, since months differ in length."""
        if end - start < 100 * DAY:
            return cls(0, end - start)
        months = (end.year - start.year) * 12 + end.month - start.month
        months -= cls(months).after(start) > end
        return cls(months, end - cls(months).after(start))

    def packed(self) -> str:
        years, months = divmod(self.months, 12)
        return f"{years:04}{months:02}{self.rest.days:02} {datetime.min + self.rest:%H%M%S}"


def read_length(text: str) -> Length:
    """Such as 00000100 000000, a month. Fortran reads two integers, so zeros may be missing."""
    match = re.fullmatch(r"\s*\+?0?([0-9]{1,7})(?:[\s,]+\+?([0-9]{1,6}))?\s*", text)
    if not match or (match[2] is None and len(text.strip()) != len("YYYYMMDD")):
        raise ValueError(f"{text!r:.40} is not YYYYMMDD HHMMSS, such as 00000100 000000 (a month)")
    date, time = map(int, match.groups("0"))
    if not date and not time:
        raise ValueError("the length is zero")
    return Length(date // 10000 * 12 + date // 100 % 100, date % 100 * DAY + duration(time))


def read_span(text: str) -> Length:
    """Such as 1 month or 10 days."""
    match = re.fullmatch(r"([0-9]{1,3})\s*(hour|day|week|month|year)s?", text.strip().casefold())
    if not match or not int(match[1]):
        raise ValueError(f'{text!r:.40} is not a length such as "1 month", "10 days" or "6 hours"')
    count, unit = int(match[1]), match[2]
    if unit in ("month", "year"):
        return Length(count * 12 if unit == "year" else count)
    return Length(0, timedelta(**{f"{unit}s": count}))
