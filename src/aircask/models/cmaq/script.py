"""A job's run script, and the days that it will launch, as far as reading it can tell."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated

from aircask.base.errors import InputError
from aircask.formats.job import Job
from aircask.formats.validation import Table
from aircask.formats.values import Flag, Rule, Text, choose, listed
from aircask.models.cmaq.benchmarks import Benchmark, load_benchmarks
from aircask.models.cmaq.csh.instrument import instrumented
from aircask.models.cmaq.csh.reader import Launch, launches
from aircask.models.cmaq.csh.syntax import Unreadable, checksum, read_script, with_value
from aircask.models.cmaq.csh.values import UNKNOWN
from aircask.models.cmaq.day import Day
from aircask.models.cmaq.layout import Layout, choose_layout
from aircask.models.cmaq.mpirun_line import RANKS, MpirunLine, read_launch
from aircask.models.shared.numbers import pair_or, read_pair
from aircask.models.shared.run import Run

MAX_LAUNCHES = 4000


def _benchmark(value: object) -> str:
    return choose(value, [name.casefold() for name in load_benchmarks()]).upper()


def _arguments(value: object) -> object:
    """A date needs no quotes. One text is taken as it would be typed, with spaces between."""
    items = value.split() if isinstance(value, str) else listed(value)
    assert isinstance(items, list | tuple)
    return [str(item) if type(item) is date else item for item in items]


def _day(value: object) -> str:
    try:
        return date.fromisoformat(str(value).strip()).isoformat()
    except ValueError:
        raise ValueError(f"{value!r:.60} is not a day, such as 2018-07-02") from None


class CmaqTable(Table):
    """The job file's [cmaq] table. docs/cmaq.md describes each key."""

    layout: Annotated[str, pair_or("script", "auto")] = "script"
    arguments: Annotated[tuple[Text, ...], Rule(convert=_arguments)] = ()
    resume: Flag = True
    adopt: Annotated[str, Rule(convert=_day)] | None = None
    check_headers: Flag = True
    benchmark: Annotated[str, Rule(convert=_benchmark)] | None = None


@dataclass
class Forecast:
    first: Day | None = None  # even if only some of it is known
    days: list[Day] = field(default_factory=list)  # all of them, or none if there is a doubt
    doubt: str = ""
    per_rank: Launch | None = None  # the first that starts a script on every rank
    sourced: tuple[str, ...] = ()

    @property
    def known_days(self) -> list[Day]:
        return self.days or list(filter(None, [self.first]))


class Script:
    def __init__(self, job: Job) -> None:
        if job.script is None:
            raise InputError("the job names no script")
        self.job, self.path = job, job.script
        self.table = job.table(CmaqTable)
        # Of aircask's own files. Each script has one, since people keep many in one folder.
        self.folder = Run(job).state / "cmaq" / job.script.name

    @cached_property
    def text(self) -> str:
        return read_script(self.path)

    @property
    def run_checksum(self) -> str:
        return checksum("\0".join([self.text, *self.table.arguments]))

    @property
    def settings_checksum(self) -> str:
        """Stays the same when a run is lengthened, or moved to other ranks."""
        return checksum(with_value(self.text, "START_DATE|END_DATE|NEW_START|NPCOL|NPROW", "")[0])

    @property
    def benchmark(self) -> Benchmark | None:
        return load_benchmarks().get(self.table.benchmark or "")

    @cached_property
    def obstacle_to_resuming(self) -> str:
        """Empty if a run that is cut off can go on."""
        try:
            instrumented(self.text, replays=True)
        except Unreadable as reason:
            return str(reason)
        return ""

    def adopts(self, day: Day) -> bool:
        last = self.table.resume and self.table.adopt
        return bool(last and day.span and day.label[:10] <= last)

    def give_ranks(self, line: MpirunLine) -> None:
        """The job's own layout also overrules a count that the script spells out, as in -n64."""
        if self.table.layout != "script":
            line.ranks = self.job.ranks

    def forecast(self, text: str = "", most_days: int | None = None) -> Forecast:
        """Of its own text, unless another is given."""
        environ = os.environ | self.job.env
        arguments = self.table.arguments
        seen = forecast_script(text or self.text, self.path, environ, most_days, arguments)
        for day in seen.known_days:
            self.give_ranks(day.line)
        return seen

    @property
    def first_day(self) -> Day | None:
        environment = tuple((os.environ | self.job.env).items())
        return _first_day(self.text, self.path, environment, self.table.arguments)

    def layout_for(self, ranks: int) -> Layout | None:
        """None if only the running script will show it. It may be for another count of ranks."""
        choice, day = self.table.layout, self.first_day
        if choice == "script":
            return day.layout() if day else None
        if choice != "auto":
            return Layout(*read_pair(choice))
        if day and (size := day.size()):
            return choose_layout(*size, ranks)
        if self.benchmark:  # before its GRIDDESC has been fetched
            return choose_layout(self.benchmark.columns, self.benchmark.rows, ranks)
        lack = "no grid in a GRIDDESC" if day else "no launch of CCTM"
        fix = "Mend GRIDDESC and GRID_NAME" if day else "See that the script has one"
        raise InputError(
            f'layout is "auto", and reading the script leads to {lack}',
            f'{fix}, or give the layout, such as "16x12".',
        )

    @cached_property
    def text_to_run(self) -> str:
        """It differs only where the job file asks for another layout. No date is ever rewritten."""
        ranks = self.job.ranks
        layout = self.layout_for(ranks) if ranks and self.table.layout != "script" else None
        if not layout:
            return self.text
        text, columns = with_value(self.text, "NPCOL", str(layout.npcol))
        text, rows = with_value(text, "NPROW", str(layout.nprow))
        day = self.forecast(text, most_days=1).first
        if not (columns and rows) or (day and day.layout() not in (None, layout)):
            raise InputError(
                f"the layout {layout} cannot be applied: {self.path} does not make NPCOL_NPROW "
                "from its own NPCOL and NPROW",
                "Set the layout in the script, and leave layout out of [cmaq].",
            )
        return text


@lru_cache(maxsize=1)  # it is asked once for every count of ranks that a node could take
def _first_day(
    text: str, script: Path, environment: tuple[tuple[str, str], ...], arguments: tuple[str, ...]
) -> Day | None:
    return forecast_script(text, script, dict(environment), 1, arguments).first


def forecast_script(
    text: str,
    script: Path,
    environment: Mapping[str, str],
    most_days: int | None = None,
    arguments: Sequence[str] = (),
) -> Forecast:
    seen = Forecast()
    try:
        for count, launch in enumerate(launches(text, script, environment, arguments)):
            if count >= MAX_LAUNCHES:
                raise Unreadable(f"it has more than {MAX_LAUNCHES:,} launches")
            _add(seen, launch, script)
            if len(seen.days) == most_days:
                break
    except Unreadable as reason:
        seen.doubt = seen.doubt or str(reason)
    if not seen.days:
        seen.doubt = seen.doubt or "no launch of CCTM is reached"
    if seen.doubt:
        seen.days = []
    return seen


def _add(seen: Forecast, launch: Launch, script: Path) -> None:
    line = _line(launch, script)
    seen.sourced = launch.sourced
    if line.is_script:
        seen.per_rank = seen.per_rank or launch
        return
    if not line.is_model and UNKNOWN not in line.command:
        return
    cwd = posixpath.join(launch.cwd, line.workdir or "").rstrip("/")
    variables = {**launch.environment, **line.variables}
    day = Day(variables, cwd, line, launch.tables, launch.maker_of, launch.overrun)
    seen.first = seen.first or day
    seen.days.append(day)
    if not launch.certain:
        raise Unreadable(f"whether or how often line {launch.line} is reached shows only in a run")
    if not day.span or not day.cgrid:
        unknown = "S_CGRID" if day.span else "CTM_STDATE, CTM_STTIME or CTM_RUNLEN"
        raise Unreadable(f"{unknown} at line {launch.line} shows only in a run")


def _line(launch: Launch, script: Path) -> MpirunLine:
    program, *words = launch.argv
    for index in reversed(range(1, len(words))):
        if words[index] == UNKNOWN and words[index - 1].lstrip("-") in (*RANKS, "ntasks"):
            del words[index - 1 : index + 1]
            break
    try:
        return read_launch([program, *words])
    except InputError as error:
        raise InputError(f"{script}, line {launch.line}: {error.message}", error.fix) from None
