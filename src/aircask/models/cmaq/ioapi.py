"""The I/O API's files: GRIDDESC, and the header of one that holds data."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from aircask.base.errors import InputError, tolerated
from aircask.base.netcdf_header import damage_of
from aircask.base.text import read_text
from aircask.models.shared.numbers import MAX_SIDE, duration, read_number

NAME_LENGTH = 16  # the I/O API keeps no more of a name
PROJECTION_VALUES, GRID_VALUES = 6, 8

_ITEM = re.compile(r"""'[^']*'|"[^"]*"|[!#].*|[^\s,!#]+""")

Record = tuple[int, list[str]]  # a line's number, and its items
PROJECTION = ("GDTYP", "P_ALP", "P_BET", "P_GAM", "XCENT", "YCENT")
GRIDDED, BOUNDARY = 1, 2  # values of FTYPE


@dataclass(frozen=True)
class Grid:
    projection: tuple[float, ...]  # GDTYP, P_ALP, P_BET, P_GAM, XCENT, YCENT
    x_origin: float
    y_origin: float
    x_cell: float
    y_cell: float
    columns: int
    rows: int
    thickness: int = 1  # of the boundary, in cells

    def offset_in(self, outer: "Grid") -> tuple[float, float]:
        """The cells from the other's origin to its own, to the thousandth that CMAQ goes by."""
        x = round(self.x_origin / self.x_cell, 3) - round(outer.x_origin / outer.x_cell, 3)
        y = round(self.y_origin / self.y_cell, 3) - round(outer.y_origin / outer.y_cell, 3)
        return round(x, 3), round(y, 3)

    def is_inside(self, outer: "Grid") -> bool:
        """Whether CMAQ takes it for a window, and so needs no file for the boundary's weather."""
        return min(outer.x_cell, outer.y_cell) > 0 and min(self.offset_in(outer)) >= 1

    def __str__(self) -> str:
        return (
            f"{self.columns} x {self.rows} cells of {self.x_cell:.10g} x {self.y_cell:.10g} "
            f"from ({self.x_origin:.10g}, {self.y_origin:.10g})"
        )


def read_grid(path: Path, name: str) -> Grid:
    """GRIDDESC has a section of projections and one of grids, in Fortran's list-directed form."""
    records = _records(read_text(path))
    try:
        projections = _section(records, PROJECTION_VALUES)
        line, items = _entry(_section(records, GRID_VALUES), name, "grid")
        x_origin, y_origin, x_cell, y_cell, columns, rows, thickness = _numbers(line, items[1:])
        if not all(side.is_integer() and 1 <= side <= MAX_SIDE for side in (columns, rows)):
            raise ValueError(
                f"line {line}: NCOLS and NROWS are {items[5]:.20} and {items[6]:.20}, "
                f"and must be whole numbers from 1 to {MAX_SIDE:,}"
            )
        if min(x_cell, y_cell) <= 0:
            raise ValueError(f"line {line}: XCELL and YCELL must be above 0")
        projection = _numbers(*_entry(projections, _name(items[0]), "projection"))
    except ValueError as error:
        raise InputError(f"{path}: {error}", "Correct that file, or GRID_NAME.") from None
    counts = int(columns), int(rows), int(thickness)
    return Grid(tuple(projection), x_origin, y_origin, x_cell, y_cell, *counts)


def _records(text: str) -> Iterator[Record]:
    for number, line in enumerate(text.split("\n"), 1):
        items = []
        for item in _ITEM.findall(line):
            repeated = re.fullmatch(r"([1-8])\*(.+)", item)
            items += [repeated[2]] * int(repeated[1]) if repeated else [item]
        items = [item for item in items if item[0] not in "!#"]
        if items and number > 1:  # the first line is a heading, whatever it holds
            yield number, items


def _name(item: str) -> str:
    return item.strip("'\"").strip()[:NAME_LENGTH]


def _section(records: Iterator[Record], count: int) -> dict[str, Record]:
    entries: dict[str, Record] = {}
    for line, (first, *_) in records:
        if re.search("[\u2018\u2019\u201c\u201d]", first):
            raise ValueError(f"line {line} has typographic quotes, where plain ' is needed")
        if not (name := _name(first)):
            if entries:
                break
            continue
        values: list[str] = []
        while len(values) < count:
            _, more = next(records, (0, []))
            # Only a grid's first value is a name, so a later one belongs to the next entry.
            if not more or (more[0][0] in "'\"" and (values or count == PROJECTION_VALUES)):
                raise ValueError(f"line {line}: {name} has {len(values)} of its {count} values")
            values += more
        entries.setdefault(name, (line + 1, values[:count]))
    return entries


def _entry(entries: dict[str, Record], name: str, kind: str) -> Record:
    if record := entries.get(_name(name)):
        return record
    alike = [known for known in entries if known.casefold() == _name(name).casefold()]
    hint = f"{alike[0]}, and letter case counts" if alike else ", ".join(list(entries)[:12])
    raise ValueError(f"there is no {kind} {name:.40}. It has {hint or 'none'}")


def _numbers(line: int, items: list[str]) -> list[float]:
    try:
        return list(map(read_number, items))
    except ValueError as error:
        raise ValueError(f"line {line}: {error}") from None


def moment(yyyyddd: int, hhmmss: int) -> datetime:
    return datetime(yyyyddd // 1000, 1, 1) + timedelta(yyyyddd % 1000 - 1) + duration(hhmmss)


def shown(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}"


def span_of(times: Sequence[str]) -> str:
    return " to ".join(dict.fromkeys((times[0], times[-1])))


class Variable:
    def __init__(self, file: Any, name: str) -> None:
        if name not in file.variables:
            raise KeyError(f"{name}, which its VAR-LIST names")
        variable = file.variables[name]
        if "units" not in variable.ncattrs():
            raise KeyError(f"the units of {name}")
        self.units, self.type = str(variable.units).strip(), str(variable.dtype)
        self.shape: tuple[int, ...] = variable.shape[1:]  # of one record


class Header:
    def __init__(self, file: Any) -> None:
        has, self.records = file.__dict__, len(file.dimensions["TSTEP"])
        if lacking := [name for name in ("VGTYP", "GDNAM") if name not in has]:
            raise KeyError(lacking[0])
        x, y, x_cell, y_cell = (float(has[name]) for name in ("XORIG", "YORIG", "XCELL", "YCELL"))
        projection = tuple(float(has[name]) for name in PROJECTION)
        counts = int(has["NCOLS"]), int(has["NROWS"]), int(has["NTHIK"])
        self.grid = Grid(projection, x, y, x_cell, y_cell, *counts)
        self.variables = {name: Variable(file, name) for name in _listed(has)}
        flags = file.variables["TFLAG"]
        if flags.shape[::2] != (self.records, 2) or flags.shape[1] < len(self.variables):
            raise ValueError(f"TFLAG is {flags.shape}, for {len(self.variables)} variables")
        date, time, step = int(has["SDATE"]), int(has["STIME"]), int(has["TSTEP"])
        self.start = moment(date, time) if date > 1000 else None  # None if it has no real date
        self.step = duration(abs(step))  # 0 if the file holds for any time
        if self.start and self.step * self.records > datetime.max - self.start:
            raise ValueError(f"TSTEP is {step}")
        self.is_buffer = step < 0  # of two records, which are written in turn
        self.kind, self.layers = int(has["FTYPE"]), int(has["NLAYS"])
        self.top = float(has["VGTOP"])
        self.levels = tuple(map(float, getattr(has["VGLVLS"], "flat", ())))
        self.flags = flags[:]  # the date and time of each record of each variable

    @property
    def span(self) -> tuple[datetime, datetime] | None:
        if not self.start or not self.step or self.is_buffer:
            return None
        return self.start, self.start + self.step * max(0, self.records - 1)

    def covers(self, start: datetime, end: datetime) -> bool:
        return self.records > 0 and (not self.span or self.span[0] <= start <= end <= self.span[1])

    def times(self) -> str:
        if not self.records or not self.span:
            return "no times" if self.records else "no records"
        return span_of([*map(shown, self.span)])

    def unwritten(self, time: datetime) -> list[str]:
        """The variables that the I/O API would not give for that time."""
        record, stamp = 0, (0, 0)
        if self.step:
            if not self.start or time < self.start or (time - self.start) % self.step:
                return list(self.variables)
            record = (time - self.start) // self.step
            record = record % 2 if self.is_buffer else record
            stamp = int(f"{time:%Y%j}"), int(f"{time:%H%M%S}")
        if record >= self.records:
            return list(self.variables)
        flags = map(tuple, self.flags[record].tolist())
        return [name for name, flag in zip(self.variables, flags, strict=False) if flag != stamp]


def is_netcdf(path: Path) -> bool:
    with tolerated(OSError), path.open("rb") as file:
        return file.read(4).startswith((b"CDF", b"\x89HDF"))
    return False


def read_header(path: Path) -> Header:
    """Refuses what the I/O API would not open, and a file that is cut short."""
    from aircask.base.netcdf import netCDF4

    if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises on a closed folder)
        raise InputError(f"{path} is not a file")
    if damage := damage_of(str(path)):
        raise InputError(f"{path} {damage}")
    try:
        with netCDF4.Dataset(path) as file:
            file.set_auto_maskandscale(False)
            return Header(file)
    except (OSError, RuntimeError) as error:
        why = getattr(error, "strerror", error)
        raise InputError(f"{path} cannot be read as netCDF ({why})") from None
    except KeyError as error:
        raise InputError(f"{path} is not an I/O API file: it lacks {error.args[0]}") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{path} has a damaged header ({error})") from None


def _listed(has: Mapping[str, Any]) -> list[str]:
    """The I/O API sees only the variables in VAR-LIST, whatever else the file holds."""
    count = int(has["NVARS"])
    text = str(has["VAR-LIST"]) if count else ""
    names = [text[at : at + NAME_LENGTH].rstrip() for at in range(0, len(text), NAME_LENGTH)]
    if len(names := list(filter(None, names[:count]))) < count:
        raise ValueError(f"NVARS is {count}, and VAR-LIST has {len(names)} names of 16 letters")
    return names
