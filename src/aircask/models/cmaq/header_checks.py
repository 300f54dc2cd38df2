"""The headers of the days' inputs, against GRIDDESC, the days' times and each other."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache, partial
from pathlib import Path

from aircask.base.errors import Check, InputError, failed
from aircask.base.netcdf_header import damage_of
from aircask.base.words import counted, some
from aircask.models.cmaq import ioapi
from aircask.models.cmaq import logical_names as files
from aircask.models.cmaq.day import Day
from aircask.models.cmaq.ioapi import BOUNDARY, GRIDDED, Grid, Header, shown, span_of
from aircask.models.cmaq.presence import AT_THE_LAUNCH, WHOLE_FILE, most_named
from aircask.models.shared.numbers import duration

FIRST_DAYS = 31  # and the last. Opening a year's files would take minutes
KEPT_HEADERS = 256
TOLERANCE = 0.001  # of a cell's size, of a degree and of a level
OF_A_CELL = 0.01  # for the files whose place the model takes on trust
PRESSURE_UNITS = ("pascal", "pa", "millibar", "mb", "centibar", "cb")
RIGHT_FILE = "Name the right file in the script, or make it again for this run."
_some = partial(some, most=8)  # variables


def check_headers(days: Sequence[Day]) -> Iterator[Check]:
    """Of the files that are there and whole. `check_presence` names the others."""
    read = lru_cache(KEPT_HEADERS)(ioapi.read_header)
    found: dict[Check, None] = {}
    written: set[str] = set()
    for number, day in enumerate(days, 1):
        if number <= FIRST_DAYS or number == len(days):
            headers = {}
            for name, file in day.inputs.items():
                if name not in files.TABLES and file not in written and _is_ready(file, day):
                    try:
                        headers[name] = read(Path(file))
                    except InputError as error:
                        if not damage_of(file):
                            check = Check("inputs", "fail", f"{name}: {error}", WHOLE_FILE)
                            found[_unless_remade(check, file, day)] = None
            found |= dict.fromkeys(_check_day(day, headers))
        written.update(day.outputs)
    yield from most_named(list(found), "faults are in the inputs' headers")
    if (left := len(days) - FIRST_DAYS - 1) > 0:
        detail = f"the headers of {counted(left, 'day')} are left for their launches"
        yield Check("headers", "ok", detail)


def _is_ready(file: str, day: Day) -> bool:
    maker = day.maker_of(file)
    return os.access(file, os.R_OK) and os.path.isfile(file) and not (maker and maker.is_sure)  # noqa: PTH113


def _unless_remade(check: Check, file: str, day: Day) -> Check:
    if not (maker := day.maker_of(file)):
        return check
    fix = f"{maker.program} at line {maker.line} may replace the inputs. {AT_THE_LAUNCH}"
    return replace(check, status="warn", fix=fix)


def _check_day(day: Day, headers: dict[str, Header]) -> Iterator[Check]:
    grid, griddesc = None, day.inputs.get("GRIDDESC", "")
    try:
        grid = day.grid() if _is_ready(griddesc, day) else None
    except InputError as error:
        yield _unless_remade(failed("grid", error), griddesc, day)
    if grid and "MET_CRO_3D" in headers and grid.is_inside(headers["MET_CRO_3D"].grid):
        headers.pop("MET_BDY_3D", None)  # which is then not opened
    for name in headers:
        file = day.inputs[name]
        for check in _Input(name, headers, day).checks(grid):
            detail = f"{name} ({file}) {check.detail}"
            yield _unless_remade(replace(check, detail=detail), file, day)


def _of_grid(detail: str, is_fatal: bool = True) -> Check:
    return Check("grid", "fail" if is_fatal else "warn", detail, RIGHT_FILE)


class _Input:
    """One of a day's files. The words of its checks go on from the file's name."""

    def __init__(self, name: str, headers: dict[str, Header], day: Day) -> None:
        self.name, self.headers, self.day = name, headers, day
        self.kind = re.sub(r"_\d{3}$", "", name)  # without a stream's number
        self.header = headers[name]
        self.masks = day.regions.get(name, [])
        self.wanted = self._wanted_variables()

    def checks(self, grid: Grid | None) -> Iterator[Check]:
        yield from self._check_place(grid) if grid else ()
        yield from self._check_shape()
        yield from self._check_layers()
        yield from self._check_variables()
        if self.day.span and (fault := self._fault_of_times(*self.day.span)):
            is_read = self.name != "INIT_MEDC_1"  # which only STAGE and mercury look into
            fix = f"Correct the dates. Or: {RIGHT_FILE}"
            yield Check("times", "fail" if is_read else "warn", fault, fix)

    def _check_place(self, grid: Grid) -> Iterator[Check]:
        name, found = self.name, self.header.grid
        ours = f"GRIDDESC's {self.day.value('GRID_NAME')}"
        is_points = name.startswith("STK_")
        pairs = list(zip(found.projection, grid.projection, strict=True))
        if not is_points and (misfit := _misfit(name, found, grid, self.day)):
            detail = f"has {found}, and {ours} has {grid}{misfit.rstrip('.')}"
            yield Check("grid", "fail", detail, f"Correct GRID_NAME. Or: {RIGHT_FILE}")
        elif name in files.BOUNDARIES and found.thickness != grid.thickness:
            yield _of_grid(f"is {found.thickness} cells thick (NTHIK), and {ours} {grid.thickness}")
        elif self.kind != "STK_EMIS" and any(abs(a - b) > TOLERANCE for a, b in pairs):
            has, needs = (" ".join(f"{n:g}" for n in one.projection) for one in (found, grid))
            aborts = any(abs(a - b) > TOLERANCE * abs(a + b + TOLERANCE) for a, b in pairs[-2:])
            is_cut_out = not is_points and name not in files.READ_WHOLE
            is_fatal = name in files.METEOROLOGY or (aborts and is_cut_out)
            yield _of_grid(f"has the projection {has}, and {ours} has {needs}", is_fatal)

    def _check_shape(self) -> Iterator[Check]:
        """A tool that knows nothing of the I/O API changes a file's sizes, not its attributes."""
        header, grid = self.header, self.header.grid
        kind = BOUNDARY if self.name in files.BOUNDARIES else GRIDDED
        if header.kind != kind:
            needs = "a boundary file" if kind == BOUNDARY else "a gridded file"
            yield _of_grid(f"has FTYPE {header.kind}, and CMAQ needs {needs}, which has {kind}")
            return
        around = 2 * abs(grid.thickness) * (grid.columns + grid.rows + 2 * grid.thickness)
        layer = (around,) if kind == BOUNDARY else (grid.rows, grid.columns)
        for variable, has in header.variables.items():
            if has.shape[1:] != layer or has.shape[0] < header.layers:
                sizes = (" x ".join(map(str, one)) for one in (has.shape, (header.layers, *layer)))
                yield _of_grid("has {} as {}, and its attributes say {}".format(variable, *sizes))
                return

    def _check_layers(self) -> Iterator[Check]:
        header, kind = self.header, self.kind
        group = self.name.replace("EMIS", "GRPS")
        weather = self.headers.get("MET_CRO_3D")
        if kind == "STK_EMIS" and group in self.headers:
            has, needs = header.grid.rows, self.headers[group].grid.rows
            if has != needs:
                yield _of_grid(f"has {has:,} sources, and {group} has {needs:,}", has < needs)
        elif weather and kind in (*files.ALL_LAYERS, "GR_EMIS"):
            has, needs = header.layers, weather.layers
            if has > needs or (has < needs and kind != "GR_EMIS"):
                yield _of_grid(f"has {has} layers, and MET_CRO_3D has {needs}")
            elif kind != "GR_EMIS" and (levels := _levels(header, weather)):
                detail = f"has {levels}, and MET_CRO_3D has {_levels(weather, header)}"
                yield _of_grid(detail, self.name in files.METEOROLOGY)

    def _wanted_variables(self) -> list[list[str]]:
        """Of each group, one is enough."""
        day, by_condition = self.day, files.VARIABLES.get(self.kind, {})
        wanted = []
        for condition, text in by_condition.items():
            if day.meets(condition):
                wanted += text.split()
        if self.name == "OCEAN_1" and not day.is_of_5_3:
            mechanism = day.value("CSQY_DATA").rpartition("CSQY_DATA_")[2]
            wanted += files.OCEAN_OF_MECHANISM.get(mechanism, [])
        return [word.split("|") for word in dict.fromkeys(wanted)]

    def _read(self) -> list[str]:
        """The variables that the model is sure to read."""
        is_whole = self.kind in (*files.THROUGH_THE_RUN, *files.AT_THE_START)
        if (is_whole and self.name != "MET_BDY_3D") or "ALL" in self.masks:
            return list(self.header.variables)
        wanted = set(self.masks).union(*self.wanted)
        return [variable for variable in self.header.variables if variable in wanted]

    def _check_variables(self) -> Iterator[Check]:
        has = self.header.variables
        if lacking := [" or ".join(names) for names in self.wanted if not has.keys() & names]:
            yield Check("inputs", "fail", f"lacks {_some(lacking)}", RIGHT_FILE)
        if lacking := [mask for mask in self.masks if mask not in (*has, "ALL")]:
            detail = f"lacks {_some(lacking)}, so CMAQ would take that region for empty"
            yield Check("inputs", "warn", detail, f"Correct the namelist. Or: {RIGHT_FILE}")
        if doubles := [name for name in self._read() if has[name].type == "float64"]:
            detail = f"has {_some(doubles)} in double precision, which CMAQ reads as single"
            yield Check("inputs", "fail", detail, "Write them as 32-bit floats.")
        pressure = has.get("PRES") if self.name == "MET_CRO_3D" else None
        if pressure and pressure.units.lower() not in PRESSURE_UNITS:
            detail = f"has PRES in {pressure.units!r}, and CMAQ takes Pa, mb or cb"
            yield Check("inputs", "fail", detail, RIGHT_FILE)

    def _fault_of_times(self, start: datetime, end: datetime) -> str:
        name, kind, header, day = self.name, self.kind, self.header, self.day
        if kind in files.TIMELESS or self.masks:
            if header.step and header.start:
                needs = "a file without a time step (TSTEP = 0)"
                return f"holds {header.times()}, and CMAQ needs {needs}"
            if header.step:  # of the year 0, which is where the model looks
                return ""
        elif kind in files.SOIL:
            if header.start != start:
                has = shown(header.start) if header.start else "no date"
                return f"is for {has}, and the run needs {shown(start)}"
        elif kind in files.EMISSIONS and (is_symbolic := day.has_symbolic_dates(name)) is not False:
            if not is_symbolic or not header.start:
                return ""
            # The file's first date stands for the run's. Of a longer run, only a day is sure.
            length = min(end - start, timedelta(1))
            start = datetime.combine(header.start.date(), start.time())
            end = start + length
        elif name in ("E2C_CHEM", "INIT_MEDC_1"):
            start = start.replace(hour=0, minute=0, second=0)
        elif kind not in (*files.THROUGH_THE_RUN, *files.AT_THE_START):
            return ""
        return self._fault_of_records(start, end)

    def _fault_of_records(self, start: datetime, end: datetime) -> str:
        header, step = self.header, self.header.step
        if self.name in files.METEOROLOGY:
            asked = duration(self.day.count("MET_TSTEP") or 0)
            step = asked or self.headers.get("MET_CRO_3D", header).step or step
        steps = -((start - end) // step) if step and self.kind in files.THROUGH_THE_RUN else 0
        end = start + steps * step
        if not header.covers(start, end):
            needs = span_of([shown(start), shown(end)])
            return f"holds {header.times()}, and the run needs {needs}"
        read = set(self._read())
        for time in (start + number * step for number in range(steps + 1 if header.step else 1)):
            if header.step and header.start and (time - header.start) % header.step:
                has = f"a record every {header.step} from {shown(header.start)}"
                return f"has {has}, and CMAQ asks for one at {shown(time)}"
            if lacking := [variable for variable in header.unwritten(time) if variable in read]:
                if not header.step:
                    return f"has no time step, so the TFLAG of {_some(lacking)} must be 0, 0"
                return f"has no TFLAG of {_some(lacking)} for {shown(time)}"
        return ""


def _misfit(name: str, found: Grid, grid: Grid, day: Day) -> str:
    """Empty if the model can read its grid from the file. Else a full stop, or more words."""
    if "_DOT_" in name:  # its points are the corners of the cells
        x, y = found.x_origin + found.x_cell / 2, found.y_origin + found.y_cell / 2
        columns, rows = found.columns - 1, found.rows - 1
        found = replace(found, x_origin=x, y_origin=y, columns=columns, rows=rows)
    cells = (found.x_cell, grid.x_cell), (found.y_cell, grid.y_cell)
    if not all(math.isclose(a, b, rel_tol=TOLERANCE) for a, b in cells):
        return "."
    offsets = grid.offset_in(found)
    spare = found.columns - grid.columns, found.rows - grid.rows
    is_same = spare == (0, 0) and all(abs(offset) < OF_A_CELL for offset in offsets)
    if name in files.READ_WHOLE:
        return "" if is_same else "."
    for offset, room in zip(offsets, spare, strict=True):
        if not (offset.is_integer() and 0 <= offset <= room):
            return "."
        if name == "MET_CRO_3D" and grid.is_inside(found) and offset == room:
            return ". A window needs one more cell of this file on every side"
    if not is_same and name in files.COMPARED and day.meets("FL_ERR_STOP"):
        return ". CMAQ cuts a window out of it only if FL_ERR_STOP is N"
    return ""


def _levels(header: Header, other: Header) -> str:
    """The first part of its vertical grid that differs. The model does not interpolate."""
    for number, (level, others) in enumerate(zip(header.levels, other.levels, strict=False)):
        if abs(level - others) > TOLERANCE:
            return f"level {number} at {level:g} (VGLVLS)"
    return "" if math.isclose(header.top, other.top, abs_tol=1) else f"its top at {header.top:g}"
