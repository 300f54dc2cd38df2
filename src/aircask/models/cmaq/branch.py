"""A new CMAQ_HOME that goes on from one of another run's days.

The script keeps its first date, and the days before the branch are adopted, so that its counters
and switches have the values of an unbroken run. Only what the model reads is linked: anything else
that the script names in its home is absent, and so cannot be written to.
"""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from aircask.base.errors import InputError, tolerated
from aircask.formats.job import Job
from aircask.models.cmaq import scaling
from aircask.models.cmaq.csh.statements import statements
from aircask.models.cmaq.csh.syntax import encoded, read_script, with_value
from aircask.models.cmaq.day import Day
from aircask.models.cmaq.evidence import flaw_of
from aircask.models.cmaq.ioapi import read_header, shown
from aircask.models.cmaq.ledger import Ledger
from aircask.models.cmaq.logical_names import TABLES
from aircask.models.cmaq.script import CmaqTable, Forecast, Script
from aircask.models.shared import branching
from aircask.models.shared.branching import Branched, Renaming, Wishes, share
from aircask.models.shared.new_folder import refuse_unquotable

FOLDERS = ("OUTDIR", "LOGDIR")
_SOURCE_CODE = ("*.F", "*.F90", "*.f", "*.f90")  # which fills the folder of a build


def branch(parent: Job, job: Job, wishes: Wishes) -> Branched:
    old, folder = Script(parent), job.rundir
    refuse_unquotable(folder, "CMAQ")
    own = _foreseen(old, old.text).days
    begin = next((_span(day)[0] for day in own if not old.adopts(day)), _span(own[0])[0])
    at = wishes.at or (begin if wishes.afresh else _newest_restart(old, own))
    (last_start, end), text = _span(own[-1]), old.text
    if (until := branching.end_of(wishes, at, begin, end)) != end:
        text = with_value(text, "END_DATE", f'"{(until - (end - last_start)).date()}"')[0]
    seen = _foreseen(old, text)
    if _span(seen.days[-1])[1] != until:
        fault = f"the script cannot be made to end at {shown(until)} by its END_DATE"
        raise InputError(fault, "Let it end with one of its days.")
    first = _day_at(old, seen.days, at)

    home = _Home(old, seen.days[0], folder)
    home.fill(seen, first)
    table = job.table(CmaqTable)
    job = branching.with_table(
        home.renamed.of_job(job).changed(script=home.place_of(old.path)),
        adopt=seen.days[first - 1].label[:10] if first else None,
        resume=bool(first) or table.resume,
        arguments=tuple(map(home.renamed, table.arguments)),
    )
    copy = _Copy(job, home.renamed(text))
    for name, value in wishes.settings.items():
        copy.set(name, value)
    copy.keep_outputs_inside()
    new = copy.days()
    if [day.span for day in new] != [day.span for day in seen.days]:
        raise InputError("the settings change the script's days", "Use --at and --until for that.")
    if first:
        _share_restarts(seen.days[first - 1], seen.days[first], new[first], folder)
        if obstacle := Script(job).obstacle_to_resuming:
            raise InputError(f"the script cannot pass over the days before the branch: {obstacle}")
    for text in wishes.scalings:
        copy.scale(scaling.read_scaling(text), wishes.masks)
    return Branched(job, (at, until), copy.notes)


def _span(day: Day) -> tuple[datetime, datetime]:
    assert day.span  # or the forecast would have a doubt
    return day.span


def _foreseen(script: Script, text: str) -> Forecast:
    if (seen := script.forecast(text)).doubt:
        fault = f"reading {script.path} does not show its days and their files: {seen.doubt}"
        raise InputError(fault, "Copy the run by hand, and set adopt under [cmaq].")
    return seen


def _flaw(script: Script, day: Day, following: Sequence[Day]) -> str:
    """Empty if a run can go on after that day. Some scripts move a CGRID to where it is read."""
    cut_off = Ledger.read(script).unfinished
    if cut_off and cut_off.label == day.label:
        return "that day has not completed"
    files = [day.cgrid, *(one.file("INIT_CONC_1") for one in following[:1])]
    return min(flaw_of(Path(file), _span(day)[1]) for file in files if file)


def _newest_restart(script: Script, days: Sequence[Day]) -> datetime:
    for index, day in reversed([*enumerate(days)]):
        if os.path.exists(day.cgrid or "") and not _flaw(script, day, days[index + 1 :]):  # noqa: PTH110
            return _span(day)[1]
    return _span(days[0])[0]


def _day_at(script: Script, days: Sequence[Day], at: datetime) -> int:
    starts = [_span(day)[0] for day in days]
    if at not in starts:
        fault = f"none of the script's days starts at {shown(at)}"
        raise InputError(fault, f"They run from {days[0].label} to {days[-1].label}.")
    if index := starts.index(at):
        if starts[index - 1].date() == at.date():
            raise InputError(f"{shown(at)} is not the first launch of its day", "Name that one.")
        if flaw := _flaw(script, days[index - 1], days[index:]):
            raise InputError(f"the run has no restart for {shown(at)}: {flaw}", "Change --at.")
    return index


def _written(day: Day) -> Iterator[Path]:
    """The folders."""
    names = [day.cwd, *map(day.file, FOLDERS), *map(os.path.dirname, day.outputs)]
    return (Path(os.path.normpath(name)) for name in dict.fromkeys(names) if name)


class _Home:
    """The parent's CMAQ_HOME, and its likeness in the branch."""

    def __init__(self, script: Script, day: Day, folder: Path) -> None:
        named = Path(os.path.normpath(day.file("CMAQ_HOME") or script.job.rundir))
        above = {path.resolve(): path for path in script.path.parents}
        top = above.get(named.resolve()) or above.get(script.job.rundir.resolve())
        self.top, self.folder, self._script = top or script.path.parent, folder, script.path
        self.renamed = Renaming(
            folder, self.top, *[named] * (named.resolve() == self.top.resolve())
        )

    def place_of(self, path: Path | str) -> Path:
        """Itself, if it lies outside the home."""
        return Path(self.renamed(os.path.normpath(path)))

    def _inside(self, names: Sequence[Path | str | None]) -> set[Path]:
        places = (self.place_of(name) for name in set(names) if name)
        return {one.relative_to(self.folder) for one in places if one.is_relative_to(self.folder)}

    def fill(self, seen: Forecast, first: int) -> None:
        days, day = seen.days, seen.days[first]
        outputs = self._inside([file for one in days for file in one.outputs])
        scripts = self._inside([self._script, *seen.sourced])
        tables = self._inside([day.file(name) for name in TABLES if name != "GRIDDESC"])
        inputs = self._inside([day.file("INPDIR")])
        read = self._inside(
            [
                *(file for one in days for file in (*one.tables, *map(one.file, one.reasons))),
                os.path.join(day.cwd, day.line.command[0]),  # noqa: PTH118
            ]
        )
        # The user may edit what is in these, and so they are copied.
        copied = {Path(), *(path.parent for path in scripts)}
        copied |= {path.parent for path in tables if not inputs & {*path.parents}}
        real = copied | self._inside([folder for one in days[first:] for folder in _written(one)])
        real |= {above for path in (*real, *inputs) for above in path.parents}
        for path in sorted(real):
            (self.folder / path).mkdir(parents=True, exist_ok=True)
        for path in filter(lambda path: (self.top / path).is_dir(), copied):
            but = [file for pattern in _SOURCE_CODE for file in (self.top / path).glob(pattern)]
            but += [self.top / file for file in outputs]
            branching.copy_small_files(self.top / path, self.folder / path, set(but))
        for path in scripts:
            text = self.renamed(read_script(self.top / path))
            branching.copy(self.top / path, self.folder / path)
            (self.folder / path).write_bytes(encoded(text))
        for path in {*inputs, *read, *tables} - outputs:
            entry = next((one for one in (*reversed(path.parents), path) if one not in real), None)
            if entry and os.path.lexists(self.top / entry):
                share(self.top / entry, self.folder / entry)


class _Copy:
    """The branch's script."""

    def __init__(self, job: Job, text: str) -> None:
        self._job, self._folder = job, job.rundir.resolve()
        self.notes: list[str] = []
        self._write(text)

    def _write(self, text: str) -> None:
        self._text = text
        Script(self._job).path.write_bytes(encoded(text))

    def days(self) -> list[Day]:
        return _foreseen(Script(self._job), self._text).days

    def _is_own(self, path: Path | str) -> bool:
        return Path(path).resolve().is_relative_to(self._folder)

    def set(self, name: str, value: str) -> None:
        """The value may name the script's variables, as in $INPDIR/other.nc."""
        if re.search(r'["`!\\]', value):
            raise InputError(
                f"csh would not take {value!r:.60} as text", "Edit the branch's script."
            )
        word = value if re.fullmatch(r"[\w./+-]+", value) else f'"{value}"'
        text, count = with_value(self._text, re.escape(name), word)
        if not count:
            fix = f"Letter case counts. For a new variable, give env.{name}."
            raise InputError(f"the script does not set {name}, and no job has such a key", fix)
        self._write(text)

    def keep_outputs_inside(self) -> None:
        """Stock scripts delete a day's outputs before they run it."""
        for name, place in zip(FOLDERS, ("output", "output/LOGS"), strict=True):
            if (named := self.days()[0].file(name)) and not self._is_own(named):
                self._write(with_value(self._text, name, str(self._job.rundir / place))[0])
                self.notes.append(f"{name} is {self._job.rundir / place}, in place of {named}")
        for folder in {folder for day in self.days() for folder in _written(day)}:
            if not self._is_own(folder):
                raise InputError(
                    f"the branch would write in {folder}, as its parent does",
                    "Give the variable that names it a folder inside the branch, with --set.",
                )
            folder.mkdir(parents=True, exist_ok=True)

    def scale(self, rule: scaling.Scaling, masks: Path | None) -> None:
        day = self.days()[-1]
        names = [scaling.OF_5_3] if day.is_of_5_3 else [scaling.RULES, scaling.REGIONS]
        for name in names:
            if (file := day.file(name)) and os.path.isfile(file) and not self._is_own(file):  # noqa: PTH113
                branching.copy(Path(file), own := self._job.rundir / "namelists" / Path(file).name)
                self.set(name, str(own))
        days = self.days()
        for name in names:
            files = {one.file(name) for one in days}
            is_made = any(one.maker_of(one.file(name) or "") for one in days)
            if len(files) > 1 or is_made or not self._is_own(files.pop() or "/"):
                raise InputError(f"the script changes {name} as it runs", "Add the rule by hand.")
        logical = scaling.MASKS
        if not scaling.is_defined(rule.region, days[-1]):
            logical = self._masks_with(rule.region, masks)
        scaling.apply_scaling(rule, days[-1], logical)

    def _masks_with(self, region: str, given: Path | None) -> str:
        """The logical name of a file that has this region."""
        day, benchmark = self.days()[-1], Script(self._job).benchmark
        named = day.file(scaling.MASKS)
        if given and named and named != str(given):
            raise InputError(f"the run has its regions in {named} already", "Leave --masks out.")
        if given:
            refuse_unquotable(given, "CMAQ")
            read_header(given)
        if not named and (file := given or (benchmark and benchmark.masks)):
            # Every script sets that variable for each day, once its inputs are named.
            settings = (one for one in statements(self._text) if one.words[0] in ("set", "setenv"))
            place = max((one.line for one in settings if "CTM_STDATE" in one.assigns), default=1)
            lines = self._text.split("\n")
            lines.insert(place, f"setenv {scaling.MASKS} {file}")
            self._write("\n".join(lines))
            day = self.days()[-1]
        name = scaling.MASKS if day.file(scaling.MASKS) else "CMAQ_MASKS"
        has_it = name == scaling.MASKS  # a benchmark's file may not have been fetched yet
        with tolerated(InputError):
            has_it = region in map(str.upper, read_header(Path(day.file(name) or "")).variables)
        if not has_it:
            raise InputError(
                f"the run has no region {region}, nor has {day.file(name) or name}",
                f"Give --masks an I/O API file with the variable {region}.",
            )
        return name


def _share_restarts(before: Day, old: Day, new: Day, folder: Path) -> None:
    """What the first day reads of the day before. Only `new` is a day of the branch."""
    for name in new.environment:
        source, link = old.file(name), new.file(name)
        if source and link and link not in new.outputs and os.path.isfile(source):  # noqa: PTH113
            is_own = Path(link).resolve().is_relative_to(folder.resolve())
            if is_own and (name in new.reasons or source in before.outputs):
                share(Path(source), Path(link))
