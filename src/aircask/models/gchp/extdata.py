"""ExtData.rc: the files that MAPL opens between two dates, and those it would take instead."""

import calendar
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import lru_cache, partial

from aircask.base.errors import InputError
from aircask.models.gchp.dates import DAY, Length
from aircask.models.shared.inputs import NamesIn
from aircask.models.shared.numbers import duration

MAX_FILES = 2_000_000  # twenty years of hourly weather files
COLUMNS = 9
TRIES = 11  # how many files ExtData2G tries, to find one that describes a collection
MONTH, YEAR = 31 * DAY, 366 * DAY
# As str.format fields of a time {0}, its year of the century {1} and its month's name {2}.
TOKENS = {
    "y4": "{0.year:04}", "y2": "{1:02}", "m2": "{0.month:02}", "m1": "{0.month}", "mc": "{2}",
    "d2": "{0.day:02}", "d1": "{0.day}", "h2": "{0.hour:02}", "h1": "{0.hour}",
    "n2": "{0.minute:02}",
}  # fmt: skip
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
SPANS = {"n": timedelta(minutes=1), "h": timedelta(hours=1), "d": DAY, "m": MONTH, "y": YEAR}
FIELDS = ("year", "month", "day", "hour", "minute")

_WORD = re.compile(r"""'[^']*'|"[^"]*"|#.*|[^\s#]+""")
_EXTRAPOLATES = re.compile(r"^[ \t]*Ext_AllowExtrap[ \t]*:[ \t]*\.?([ty])?", re.I | re.M)
_REFRESH = re.compile(r"(%y4|\d{4})-(%m2|\d\d?)-(%d2|\d\d?)t(%h2|\d\d?):(%n2|\d\d?)")
_OFFSET = re.compile(r"(?:;|^f?0:)(-?)(\d{1,8})$")
_SERIES = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)T(\d\d?):(\d\d?)(?::\d\d?)?"
    r"P(?:(\d{1,4})-(\d\d?)-(\d{1,3})T)?(\d{1,4}):(\d\d?)(?::\d\d?)?",
    re.I,
)


@dataclass(frozen=True)
class Series:
    """The times at which one file gives way to the next."""

    origin: datetime
    months: int
    span: timedelta  # the step if `months` is 0, and otherwise at least as long as a step

    @classmethod
    def plain(cls, span: timedelta) -> "Series":
        """A file for every minute, hour, day, month or year."""
        return cls(datetime(2000, 1, 1), {MONTH: 1, YEAR: 12}.get(span, 0), span)

    def index(self, time: datetime) -> int:
        if not self.months:
            return (time - self.origin) // self.span
        apart = (time.year - self.origin.year) * 12 + time.month - self.origin.month
        index = apart // self.months
        return index - (self.time(index) > time)

    def time(self, index: int) -> datetime:
        if not self.months:
            return self.origin + index * self.span
        return Length(index * self.months).after(self.origin)


@dataclass(frozen=True)
class Row:
    """What decides a variable's files. Many variables share it."""

    template: str
    series: Series | None = None  # None if there is one file for all times
    fixed: tuple[tuple[str, int], ...] = ()  # parts of the date that do not follow the model's
    offset: timedelta = timedelta()
    once: bool = False
    interpolated: bool = False
    refresh: timedelta | None = None  # None: at every step
    monthly_climatology: bool = False
    # Only extdata.yaml has these.
    valid: tuple[datetime, datetime] | None = None  # outside these times, the nearer one stands in
    cycles: bool = False  # with its whole year
    during: tuple[datetime, datetime] = (datetime.min, datetime.max)  # the row holds for these
    optional: bool = False
    begins: datetime | None = None  # the start of the collection's valid_range

    def file_times(self, start: datetime, end: datetime) -> Iterator[tuple[datetime, bool]]:
        """The time of each file, and whether it is only a neighbour. One can come several times.

        MAPL also reads the records before and after a time. Which files hold those shows only
        inside them, so the neighbours of the run's own files are named wherever they might.
        """
        start, end = max(start, self.during[0]), min(end, self.during[1])
        if start >= end:
            return
        if not (series := self.series):
            yield start, False
            return

        def file_of(time: datetime) -> datetime:
            return series.time(series.index(self._data_time(time)))

        first, last = start + self.offset, (start if self.once else end) + self.offset
        if self.refresh and last > first:  # the step that would refresh at the end is not taken
            last -= timedelta(seconds=1)
        for index in range(series.index(first), series.index(last) + 1):
            yield file_of(max(first, series.time(index))), False

        if self.monthly_climatology:  # MAPL learns its year from January's file
            yield datetime(2000, 1, 1), False

        reach = min(series.span, MONTH if self.interpolated else DAY)
        ahead = max(reach, min(series.span, self.refresh or reach))
        fixed = dict(self.fixed)
        first, last = (_with(time, **fixed) for time in (first, last))
        # No further than the next file, for MONTH can step over a short one.
        before = max(first - reach, series.time(series.index(first) - 1))
        for time in (before, min(last + ahead, series.time(series.index(last) + 1))):
            if self.monthly_climatology or time.year == fixed.get("year", time.year):
                yield (file_of(time) if self.valid else series.time(series.index(time))), True

    def describing_times(self) -> list[datetime]:
        """ExtData2G learns a collection's grid from the first of these files that is there.

        It does so whatever the run's dates, even for a rule that holds at other times.
        """
        if not self.begins:
            return []
        if not self.series:
            return [self.begins]
        return list(map(replace(self.series, origin=self.begins).time, range(TRIES)))

    def most_files(self, start: datetime, end: datetime) -> int:
        """Quick, so that an absurd run is refused before its files are named."""
        if not self.series or self.once:
            return 1
        return self.series.index(end) - self.series.index(start) + 1

    def _data_time(self, time: datetime) -> datetime:
        if self.valid and (nearest := min(max(time, self.valid[0]), self.valid[1])) != time:
            return _with(time, year=nearest.year) if self.cycles else nearest
        return _with(time, **dict(self.fixed)) if self.fixed else time


@dataclass(frozen=True)
class Export:
    template: str
    rows: Callable[[], Sequence[Row]]  # a mistake in them matters only if the export is read


@dataclass(frozen=True)
class ExtData:
    exports: Mapping[str, Export]
    derived: Mapping[str, str]  # each one's formula
    extrapolates: bool = False
    includes: Sequence[str] = ()


@lru_cache(maxsize=1)  # one command asks several times
def parse_extdata(text: str, name: str) -> ExtData:
    """Of two rows with one name, MAPL takes the first."""
    exports: dict[str, Export] = {}
    derived: dict[str, str] = {}
    table, has_table = "", False
    for number, line in enumerate(text.split("\n"), 1):
        words = [word.strip("'\"") for word in _WORD.findall(line) if word[0] != "#"]
        if words and words[0].endswith("%%"):
            table = words[0].casefold()
            has_table |= table == "primaryexports%%"
        elif words and table == "derivedexports%%":
            derived.setdefault(words[0], "".join(words[1:2]))
        elif words and table == "primaryexports%%":
            place = f"{name}, line {number}"
            if len(words) < COLUMNS:
                fault = f"{place}: {words[0]:.60} has {len(words)} of its {COLUMNS} columns"
                raise InputError(fault, "Correct that line.")
            for component in words[0].split(";"):
                exports.setdefault(component, Export(words[8], partial(_rows, words, place)))
    if not has_table:
        raise InputError(f"{name} has no table PrimaryExports%%", "Restore it from the template.")
    allowed = _EXTRAPOLATES.search(text)
    return ExtData(exports, derived, bool(allowed and allowed[1]))


def _rows(words: Sequence[str], place: str) -> list[Row]:
    if words[8].startswith("/dev/null"):
        return []
    try:
        return [_row(words[2], words[4].casefold(), *words[8:10])]
    except ValueError as error:
        raise InputError(f"{place}: {error}", "Correct that line.") from None


def finest_span(template: str) -> timedelta | None:
    """Of the template's tokens. None if it has none."""
    tokens = re.findall(r"%(.{0,2})", template)
    if unknown := [token for token in tokens if token not in TOKENS]:
        raise ValueError(f"%{unknown[0]} is not one of %{', %'.join(TOKENS)}")
    if not template or not template.isprintable():
        raise ValueError(f"{template!r:.60} is not the name of a file")
    return min((SPANS[token[0]] for token in tokens), default=None)


@lru_cache(maxsize=4096)
def _row(climatology: str, refresh: str, template: str, series: str = "") -> Row:
    if not (span := finest_span(template)):
        return Row(template)

    fixed, step, offset = {}, None, timedelta()
    # With a period after it, the date is only where the refreshing is counted from.
    if dated := "p" not in refresh and _REFRESH.search(refresh):
        parts = dict(zip(FIELDS, dated.groups(), strict=True))
        fixed = {field: int(part) for field, part in parts.items() if part[0] != "%"}
        step = min((SPANS[part[1]] for part in parts.values() if part[0] == "%"), default=None)
    if re.fullmatch(r"\d{4}", climatology):
        fixed["year"] = int(climatology)
    _with(datetime(2000, 1, 1), **fixed)  # raises for a 13th month and the like
    if shifted := _OFFSET.search(refresh):
        offset = duration(int(shifted[2])) * (-1 if shifted[1] else 1)
    once = refresh == "-" or bool(dated and not step)
    interpolated = refresh != "-" and not refresh.startswith("f")
    times = _series(series) if series[:1].isdigit() else Series.plain(span)
    is_usual = climatology.casefold() == "y"
    return Row(template, times, tuple(fixed.items()), offset, once, interpolated, step, is_usual)


def _series(written: str) -> Series:
    if match := _SERIES.fullmatch(written):
        year, month, day, hour, minute, *period = map(int, match.groups("0"))
        months = period[0] * 12 + period[1]
        span = months * MONTH or timedelta(period[2], hours=period[3], minutes=period[4])
        if span:
            return Series(datetime(year, month, day, hour, minute), months, span)
    raise ValueError(f"{written:.60} is not a time and a period, like 2000-01-01T01:30:00P03:00")


def _with(time: datetime, **parts: int) -> datetime:
    """29 February becomes the 28th in a year that lacks it."""
    days = calendar.monthrange(parts.get("year", time.year), parts.get("month", time.month))[1]
    parts["day"] = min(parts.get("day", time.day), days)
    return time.replace(**parts)  # type: ignore[arg-type]


@lru_cache(maxsize=4096)
def _form(template: str) -> str:
    plain = template.replace("{", "{{").replace("}", "}}")
    return re.sub(r"%(%|..)", lambda token: TOKENS.get(token[1], "%"), plain)


def filled(template: str, time: datetime) -> str:
    """%% stands for a plain %."""
    return _form(template).format(time, time.year % 100, MONTHS[time.month - 1])


def other_year(template: str, time: datetime, names_in: NamesIn) -> str | None:
    """What MAPL reads for an absent file: the nearest earlier year's, or else the first later."""
    head, year, rest = template.partition("%y4")
    if not year:
        return None
    folder, before = posixpath.split(head)
    entry = f"{before}{year}{rest.partition('/')[0]}"
    years = _years(entry, filled(folder, time), names_in)
    earlier = sorted((year for year in years if year < time.year), reverse=True)
    for other in [*earlier, *sorted(year for year in years if year > time.year)]:
        path = filled(template, _with(time, year=other))
        if posixpath.basename(path) in names_in(posixpath.dirname(path)):
            return path
    return None


@lru_cache(maxsize=64)
def _years(entry: str, folder: str, names_in: NamesIn) -> set[int]:
    """Of the names in a folder that fit the template `entry`."""
    pattern = re.sub(r"%..", r"\\w{1,4}?", re.escape(entry).replace("%y4", "([1-9][0-9]{3})", 1))
    fitting = (re.fullmatch(pattern, name) for name in names_in(folder))
    return {int(found[1]) for found in fitting if found}
