"""The course of a run: where it began, how far it has got, where it ends, and on which layout.

A kill can come between any two steps of putting a segment's files in place.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import date, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from aircask.base.aside import set_aside
from aircask.base.errors import InputError, tolerated
from aircask.base.paths import move_durably, sync, write_atomically
from aircask.formats.job import Job
from aircask.formats.log import text_blocks
from aircask.formats.validation import Table
from aircask.formats.values import Rule, name, whole_number, word
from aircask.models.gchp import log
from aircask.models.gchp.dates import DAY, month_of, packed, read_moment, read_span, shown
from aircask.models.gchp.grid import Layout
from aircask.models.gchp.rc import write_config
from aircask.models.gchp.restarts import is_readable
from aircask.models.gchp.rundir import RunDir
from aircask.models.shared.numbers import pair_or, read_pair
from aircask.models.shared.run import STATE_FOLDER

WHOLE = "whole"
MAX_SEGMENTS = 10_000
MAX_CHECKPOINTS_TRIED = 10_000
LEDGER = f"{STATE_FOLDER}/gchp.json"
PACE = f"{STATE_FOLDER}/gchp-pace.json"
# cap_restart as it was at first. With it, a copy of the configuration starts from the beginning.
FIRST_DATE = f"{STATE_FOLDER}/first_cap_restart"


def _end(value: object) -> datetime:
    return read_moment(value.isoformat() if isinstance(value, date) else name(value))


def _segment(value: object) -> str:
    if (spelling := word(value)) != WHOLE:
        read_span(spelling)
    return spelling


class GchpTable(Table):
    """The job file's [gchp] table. docs/gchp.md describes each key."""

    layout: Annotated[str, pair_or("rundir", "auto")] = "rundir"
    end: Annotated[datetime, Rule(convert=_end)] | None = None
    segment: Annotated[str, Rule(convert=_segment)] = "1 month"
    exit_seconds: Annotated[int, whole_number(86_400)] = 60
    silence_seconds: Annotated[int, whole_number(10_000_000)] = 1800


@dataclass(frozen=True)
class Ledger:
    """What cap_restart cannot tell."""

    begin: datetime
    at: datetime  # of the restart file that is in place
    aim: datetime | None = None  # the end of a segment that has started and is not put away yet
    reached: datetime | None = None  # how far that segment got, once this is decided
    starts: tuple[datetime, ...] = ()  # of all segments, which name their logs


def _saved(path: Path) -> Ledger | None:
    try:
        keys = json.loads(path.read_text())
        starts = tuple(map(read_moment, keys.pop("starts")))
        moments = {key: read_moment(text) for key, text in keys.items() if text}
        return Ledger(**moments, starts=starts)
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, AttributeError):
        fix = "Remove it. The run then counts as beginning at the date in cap_restart."
        raise InputError(f"{path} is damaged", fix) from None


@dataclass(frozen=True)
class Pace:
    seconds_to_start_and_end: float
    seconds_per_day: float

    def write(self, job: Job) -> None:
        with tolerated(OSError):  # it only saves time
            text = json.dumps({_set_up(job): asdict(self)})
            write_atomically(job.rundir / PACE, text, job.sources)


def _set_up(job: Job) -> str:
    """A pace holds for the same nodes, settings and build."""
    queue = job.slurm.get("partition") or job.pbs.get("q") or job.lsf.get("q")
    shape = (job.nodes, job.ranks_per_node, job.threads, job.instance, queue)
    digest = hashlib.sha256(repr(shape).encode())
    with tolerated(OSError):  # the size tells a debug build from another under the same name
        digest.update(b"%d" % Path(job.image).stat().st_size)
    for path in RunDir(job.rundir).configuration():
        digest.update(path.read_bytes())
    return digest.hexdigest()


class Course:
    """Each thing is found out once, when first needed. Only the last three methods write."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.table = job.table(GchpTable)
        self.rundir = RunDir(job.rundir)

    @cached_property
    def ledger(self) -> Ledger:
        """A cap_restart that somebody else has changed begins a new run."""
        first = self.rundir.path / FIRST_DATE
        saved = _saved(self.rundir.path / LEDGER)
        if saved is None and first.exists() and not self.rundir.cap_restart.exists():
            with suppress(ValueError):
                return Ledger(begin := read_moment(first.read_text()), begin)
        try:
            start = self.rundir.read_date()
        except InputError:
            if saved and saved.aim:  # the model was killed as it wrote the file
                return saved
            raise
        if saved and start in (saved.at, saved.aim, saved.reached):
            return saved
        return Ledger(start, start)

    @cached_property
    def end(self) -> datetime:
        return self.table.end or self.rundir.length.after(self.ledger.begin)

    def stops(self, after: datetime) -> Iterator[datetime]:
        """The segments' ends. They do not move when a run goes on from a checkpoint between two."""
        segment, begin, end = self.table.segment, self.ledger.begin, self.end
        if segment != WHOLE and (span := read_span(segment)).after(begin) < end:
            # Monthly means are written on the first of the month.
            moment = month_of(begin) if span.months else begin
            if end - moment > MAX_SEGMENTS * (span.after(moment) - moment):
                fault = f"the run has more than the limit of {MAX_SEGMENTS:,} segments of {segment}"
                raise InputError(fault, "Set a longer segment under [gchp].")
            while (moment := span.after(moment)) < end:
                if moment > after:
                    yield moment
        if end > after:
            yield end

    def layout(self, ranks: int) -> Layout:
        rundir, wish = self.rundir, self.table.layout
        if wish[0].isdigit():
            layout, source = Layout(*read_pair(wish)), "layout under [gchp]"
        elif wish == "rundir" and (own := rundir.own_layout):
            layout, source = own, (rundir.script or rundir.gchp).path.name
        else:
            return rundir.cube.choose_layout(ranks)
        fix = 'Correct it, or let aircask choose with layout = "auto" under [gchp].'
        if layout.ranks != ranks:
            needs = f"which needs {layout.ranks} ranks, and the job has {ranks}"
            raise InputError(f"{source} has {layout}, {needs}", fix)
        if fault := rundir.cube.fault_of(layout):
            raise InputError(f"{source} has {layout}: {fault}", fix)
        return layout

    @cached_property
    def reached(self) -> datetime:
        """The date of the newest restart from which the run can go on, in place or not."""
        rundir, start, aim = self.rundir, self.ledger.at, self.ledger.aim
        if self.ledger.reached or not aim:
            return self.ledger.reached or start
        # cap_restart is written after the last checkpoint. Neither was there as the segment began.
        final = (rundir.checkpoint, rundir.restart(aim))
        if rundir.shows_date(aim) and any(is_readable(path, rundir) for path in final):
            return aim
        # The one dated at the start is written before the restart is read, and holds zeros.
        dated = {on: path for on, path in rundir.dated_checkpoints().items() if start < on < aim}
        if not dated:
            return start
        # A checkpoint is whole once the model has taken a step after it. If another process writes
        # it, only the next checkpoint shows that.
        passed = max(dated) if rundir.writes_in_background else self._last_step(start)
        for moment in sorted(dated, reverse=True):
            suits_output = rundir.history.is_between_files(start, moment)
            if moment < passed and suits_output and is_readable(dated[moment], rundir):
                return moment
        return start

    def _last_step(self, start: datetime) -> datetime:
        output, _ = self.rundir.logs(start)
        with tolerated(InputError, ValueError):
            days = log.read(text_blocks(output)).simulated_days or 0
            return start + timedelta(minutes=round(days * 24 * 60))
        return start

    def seconds_to_checkpoint(self) -> float | None:
        """At the pace of the last segment."""
        with tolerated(OSError, ValueError, KeyError, TypeError):
            pace = Pace(**json.loads((self.job.rundir / PACE).read_text())[_set_up(self.job)])
            if days := self.days_to_checkpoint():
                return pace.seconds_to_start_and_end + pace.seconds_per_day * days
        return None

    def days_to_checkpoint(self) -> float:
        """To the first from which the run could go on. Zero if the run is finished."""
        rundir, start = self.rundir, self.reached
        aim = next(self.stops(start), start)
        if period := rundir.checkpoint_period:
            moment = month_of(start) if period.months else start
            for _ in range(MAX_CHECKPOINTS_TRIED):
                moment = min(period.after(moment), aim)
                if moment == aim or rundir.history.is_between_files(start, moment):
                    return (moment - start) / DAY
        return (aim - start) / DAY

    def put_away(self) -> list[str]:
        """Leave an ordinary run directory, whose cap_restart names a restart file that is whole."""
        rundir, start, aim = self.rundir, self.ledger.at, self.ledger.aim
        if not aim:
            return []
        reached, notes = self.reached, []
        results = (*rundir.history.files(start, reached), *rundir.checkpoints())
        for result in filter(Path.is_file, results):
            sync(result)  # before the ledger counts on it
        self.save(reached=reached)

        dated = rundir.dated_checkpoints()
        if zeros := dated.get(start):
            zeros.unlink()  # this segment's own, and as large as a restart file
        if reached == aim:
            dated[reached] = rundir.checkpoint
        for moment, path in dated.items():
            if start < moment <= reached and path.exists():
                notes += set_aside([rundir.restart(moment)], "an earlier run")
                move_durably(path, rundir.restart(moment))
        notes += set_aside(rundir.checkpoints(), "checkpoints that the run cannot go on from")
        with suppress(FileNotFoundError):
            rundir.timers.rename(rundir.logs(start)[1])
        if start < reached < aim:
            notes.append(f"the run can go on from its checkpoint of {shown(reached)}")
        self.stand_at(reached)
        return notes

    def stand_at(self, start: datetime) -> None:
        """MAPL reads cap_restart by columns, and takes another date in silence if that fails."""
        rundir = self.rundir
        write_config(rundir.cap_restart, packed(start) + "\n")
        rundir.restart_link.unlink(missing_ok=True)
        rundir.restart_link.symlink_to(rundir.restart(start).relative_to(rundir.path))
        sync(rundir.path)
        self.save(at=start, aim=None, reached=None)

    def save(self, **changes: Any) -> None:
        """The ledger, with these changes."""
        self.ledger = replace(self.ledger, **changes)
        folder = self.rundir.path
        (folder / STATE_FOLDER).mkdir(exist_ok=True)
        dates = list(filter(Path.exists, [self.rundir.cap_restart]))
        write_atomically(folder / LEDGER, json.dumps(asdict(self.ledger), default=packed), dates)
        write_atomically(folder / FIRST_DATE, packed(self.ledger.begin) + "\n", dates)
