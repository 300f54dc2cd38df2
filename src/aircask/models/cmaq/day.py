"""One launch of CCTM, usually a day: its times and files, from its variables and namelists."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path

from aircask.base.errors import InputError, tolerated
from aircask.base.text import read_text
from aircask.formats.job import Job
from aircask.models.cmaq import logical_names as names
from aircask.models.cmaq.csh.made import Maker
from aircask.models.cmaq.csh.values import UNKNOWN
from aircask.models.cmaq.ioapi import Grid, Header, moment, read_grid, read_header, shown
from aircask.models.cmaq.layout import Layout
from aircask.models.cmaq.mpirun_line import MpirunLine
from aircask.models.shared.numbers import duration, read_pair
from aircask.models.shared.scratch import LaunchFiles, are_apart

MAX_STREAMS = 999
# With any other value, a switch keeps its default.
SPELLINGS = dict.fromkeys(("Y", "T", "YES", "TRUE", ".TRUE."), True)
SPELLINGS |= dict.fromkeys(("N", "F", "NO", "FALSE", ".FALSE."), False)
_ITEM = re.compile(r"""!.*|'[^'\n]*'|"[^"\n]*"|&\w+|[/%]""")
_REGION_GROUPS = ("&DESID_REGIONDEF", "&REGIONSREGISTRY")  # the second is that of 5.3


@dataclass(frozen=True)
class Day:
    """Before the script runs, any variable may be unknown. It then counts as not set.

    Files are plain strings here, because a year names tens of thousands.
    """

    environment: Mapping[str, str]
    cwd: str
    line: MpirunLine
    tables: tuple[str, ...] = ()  # that the script itself reads on its way to this launch
    maker_of: Callable[[str], Maker | None] = lambda file: None  # what puts it in place before
    overrun: str = ""  # where the script takes a word that a list lacks, on that way
    number: int = 0  # among all the script's launches, if a replay has counted them

    def value(self, name: str) -> str:
        value = self.environment.get(name, "")
        return "" if UNKNOWN in value else value.strip()

    def is_unknown(self, name: str) -> bool:
        return UNKNOWN in self.environment.get(name, "")

    def is_on(self, name: str) -> bool:
        if name.startswith("CTM_BIOGEMIS") and (name == "CTM_BIOGEMIS") != self.is_of_5_3:
            return False  # a switch of the other releases
        return SPELLINGS.get(self.value(name).upper(), name in names.ON_BY_DEFAULT)

    def meets(self, condition: str) -> bool | None:
        """None if that depends on an unknown switch."""
        wanted = {word.lstrip("!"): word[0] != "!" for word in condition.split()}
        if any(self.is_on(s) != on for s, on in wanted.items() if not self.is_unknown(s)):
            return False
        return None if any(map(self.is_unknown, wanted)) else True

    def count(self, name: str) -> int | None:
        value = self.value(name)
        return int(value) if value.isdecimal() and len(value) < 10 else None

    def file(self, name: str) -> str | None:
        value = self.value(name).removesuffix(" -v").removeprefix("MPI:").strip()
        if value.startswith(("LIST:", "BIN:")):  # the I/O API's sets of files, and its own format
            return None
        if value and value[0] != "/":
            return None if UNKNOWN in self.cwd else f"{self.cwd}/{value}"
        return value or None

    @property
    def cgrid(self) -> str | None:
        return self.file("S_CGRID")

    @cached_property
    def span(self) -> tuple[datetime, datetime] | None:
        date, time, length = map(self.count, ("CTM_STDATE", "CTM_STTIME", "CTM_RUNLEN"))
        if date is None or time is None or length is None:
            return None
        try:
            return moment(date, time), moment(date, time) + duration(length)
        except (ValueError, OverflowError):
            return None

    @property
    def label(self) -> str:
        if self.span is None:
            return self.value("CTM_APPL") or "a launch without CTM_STDATE"
        return shown(self.span[0]).removesuffix(" 00:00")

    @property
    def is_of_5_3(self) -> bool:
        return "EMISSCTRL_NML" in self.environment and "DESID_CTRL_NML" not in self.environment

    def grid(self) -> Grid | None:
        file, name = self.file("GRIDDESC"), self.value("GRID_NAME")
        return read_grid(Path(file), name) if file and name and os.path.isfile(file) else None  # noqa: PTH113

    def size(self) -> tuple[int, int] | None:
        with tolerated(InputError):  # which the check of the headers reports
            if grid := self.grid():
                return grid.columns, grid.rows
        return None

    def layout(self) -> Layout | None:
        try:
            return Layout(*read_pair(text)) if (text := self.value("NPCOL_NPROW")) else None
        except ValueError as error:
            raise InputError(f"NPCOL_NPROW: {error}", "Correct NPCOL and NPROW.") from None

    @cached_property
    def regions(self) -> dict[str, list[str]]:
        file = self.file("EMISSCTRL_NML" if self.is_of_5_3 else "DESID_CTRL_NML")
        maker = self.maker_of(file) if file else None
        return _regions_of(file) if file and not (maker and maker.is_sure) else {}

    @cached_property
    def reasons(self) -> dict[str, str | None]:
        """The variable of each input, with what asks for it. None if that is unknown."""
        reasons: dict[str, str | None] = {}
        for name, reason in self._reasons():
            if reasons.get(name) is None and not self._can_do_without(name):
                reasons[name] = reason
        return reasons

    def _reasons(self) -> Iterator[tuple[str, str | None]]:
        read_if = names.READ_IN_5_3_IF if self.is_of_5_3 else names.READ_FROM_5_4_IF
        for condition, group in read_if.items():
            if (met := self.meets(condition)) is not False:
                yield from ((name, condition.partition(" ")[0] if met else None) for name in group)
        for counter, kinds in names.STREAMS.items():
            if self.is_unknown(counter):
                yield counter, None
            for stream in range(1, min(self.count(counter) or 0, MAX_STREAMS) + 1):
                yield from ((f"{kind}_{stream:03}", counter) for kind in kinds)
        for stream in range(1, min(self.count("N_EMIS_TR") or 0, MAX_STREAMS) + 1):
            spellings = f"TR_EMIS_{stream:02}", f"TR_EMIS_{stream:03}"
            yield from ((name, "N_EMIS_TR") for name in spellings if name in self.environment)
        yield from ((name, "a region of the emissions' namelist") for name in self.regions)

    def _can_do_without(self, name: str) -> bool:
        match name:
            case "LTNGNO":
                return self.environment.get(name, "").casefold() in ("", "inline")
            case "DUST_LU_1" | "DUST_LU_2":
                return self.value("CTM_WBDUST_BELD") != "BELD3"
            case "STAGECTRL_NML":
                return not self._has_stage
            case "E2C_CHEM_YEST":
                is_read = self._has_stage and not self._can_do_without("INIT_MEDC_1")
                chemistry = self._header("E2C_CHEM") if is_read else None
                return not chemistry or "GMN" in chemistry.variables
            case "INIT_MEDC_1":  # without it the soil's ammonia starts anew, and mercury stops
                species = self.file("gc_matrix_nml") if self.is_on("CTM_HGBIDI") else None
                if species and any(item[1:-1].strip() == "HG" for item in _items(species)):
                    return False
                is_declined = self.environment.get(name, "").strip() in ("", "notused")
                return is_declined or self.meets("CTM_ABFLUX") is False
            case "LUFRAC_CRO" if not self._is_there(name):  # before MCIP 5 it had no file
                surface = self._header("GRID_CRO_2D")
                return surface is not None and "LUFRAC_01" in surface.variables
            case "MET_BDY_3D" if not self._is_there(name):
                with tolerated(InputError):
                    weather, grid = self._header("MET_CRO_3D"), self.grid()
                    return bool(weather and grid and grid.is_inside(weather.grid))
        return name in names.READ_ONLY_IF_SET and name not in self.environment

    @property
    def _has_stage(self) -> bool:
        """From 5.5 on, the folder of a build is named for its deposition."""
        return "_stage" in Path(*self.line.command[:1]).parent.name.lower()

    def _is_there(self, name: str) -> bool:
        return os.path.lexists(self.file(name) or "")

    def _header(self, name: str) -> Header | None:
        with tolerated(InputError):  # which the checks of that file report
            return read_header(Path(file)) if (file := self.file(name)) else None
        return None

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The files that the model is sure to read, by their variables."""
        sure = (name for name, reason in self.reasons.items() if reason is not None)
        return {name: file for name in sure if (file := self.file(name) or self._namesake(name))}

    def _namesake(self, name: str) -> str | None:
        """The I/O API takes a logical name that is not set for the file's own."""
        file = f"{self.cwd}/{name}"
        return file if name not in self.environment and os.path.exists(file) else None  # noqa: PTH110

    @property
    def unknown_inputs(self) -> list[str]:
        """Only a run shows which files these are, or whether they are read."""
        return [
            name
            for name, reason in self.reasons.items()
            if name not in self.inputs
            and (reason is None or self.environment.get(name, "").strip())
        ]

    @property
    def unset_inputs(self) -> list[str]:
        named = {*self.inputs, *self.unknown_inputs}
        return [name for name in self.reasons if name not in named]

    @cached_property
    def outputs(self) -> list[str]:
        """All that it may write."""
        files = (self.file(name) for name in names.OUTPUTS if name in self.environment)
        read = set(self.inputs.values())
        return [file for file in files if file and file not in read and file != os.devnull]

    @property
    def restarts(self) -> dict[str, str]:
        """The outputs that it must leave for a next day, by their variables."""
        files = {name: self.file(name) for name, when in names.RESTARTS.items() if self.meets(when)}
        return {name: file for name, file in files.items() if file and file != os.devnull}

    def has_symbolic_dates(self, name: str) -> bool | None:
        """Whether an emission file stands for another day than its own."""
        own = name.replace("EMIS", "EM_SYM_DATE")
        is_set = self.is_unknown(own) or self.value(own).upper() in SPELLINGS
        return self.meets(own if is_set else "EMIS_SYM_DATE")

    def named_files(self) -> list[Path]:
        """Any variable can be a logical name: the namelists can define more."""
        named = filter(None, map(self.file, self.environment))
        files = list(map(Path, filter(os.path.isfile, named)))
        if folder := self.file("OUTDIR"):
            files.append(Path(folder))
        return files

    def for_scratch(self, job: Job) -> LaunchFiles:
        """Which of its files may be there."""
        written = set(map(self.file, names.OUTPUTS))
        files = LaunchFiles(self.label, [one for one in self.inputs.values() if one not in written])
        if job.nodes != 1:  # rank 0 writes them; the others open CONC and more for their headers
            return replace(files, why_shared="CMAQ's ranks on every node open them")
        cwd, folder = Path(self.cwd), Path(self.cgrid or self.cwd).parent
        if not (self.cgrid and folder.is_dir() and are_apart([folder], [cwd, job.rundir])):
            return replace(files, why_shared="CGRID has no folder apart from the run's logs")
        return replace(files, folders=[folder], checkpoints=[Path(self.cgrid)])


def _regions_of(path: str) -> dict[str, list[str]]:
    """The logical names of the files of masks, each with the variables that are taken from it."""
    items = _items(path)
    start = next((i + 1 for i, item in enumerate(items) if item in _REGION_GROUPS), len(items))
    end = next((i for i in range(start, len(items)) if items[i][0] in "/&"), len(items))
    if "%" in items[start:end]:  # set field by field, so the order says nothing
        return {}
    words = [item[1:-1].strip() for item in items[start:end]]
    regions: dict[str, list[str]] = {}
    for label, file, variable in zip(words[::3], words[1::3], words[2::3], strict=False):
        if not label:
            break
        if file != "N/A":
            regions.setdefault(file, []).append(variable)
    return regions


def _items(path: str) -> list[str]:
    """Of a namelist. In capitals, as the model takes them. A file that cannot be read has none."""
    try:
        facts = os.stat(path)  # noqa: PTH116
        return _read(path, facts.st_mtime_ns, facts.st_size)
    except (OSError, ValueError, InputError):
        return []


@lru_cache(maxsize=8)
def _read(path: str, *stamp: int) -> list[str]:
    text = read_text(Path(path), errors="replace") if Path(path).is_file() else ""
    return [item.upper() for item in _ITEM.findall(text) if item[0] != "!"]
