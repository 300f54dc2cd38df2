"""A new run directory with another's settings, which starts from one of its restart files."""

import os
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from aircask.base.errors import InputError
from aircask.base.words import some
from aircask.formats.job import Job
from aircask.formats.record.reader import record_in
from aircask.models.gchp import script
from aircask.models.gchp.course import Course, GchpTable
from aircask.models.gchp.dates import packed, shown
from aircask.models.gchp.rc import read_config, write_config
from aircask.models.gchp.restarts import starting_header
from aircask.models.gchp.rundir import SCRIPT, RunDir
from aircask.models.shared import branching
from aircask.models.shared.branching import Branched, Renaming, Wishes, share
from aircask.models.shared.new_folder import refuse_unquotable

SET_BY_THE_JOB = ("total_cores", "num_nodes", "num_cores_per_node", "run_duration", "job_sgmt")
STOCK_ENTRIES = ("ChemDir", "HcoDir", "MetDir", "CodeDir", "CreateRunDirLogs", "runScriptSamples")
# Each gives a key and its value, without the comment.
_OF_THE_SCRIPT = re.compile(r"(?m)^(?P<key>\w+)=(?P<value>\"[^\"\n]*\"|[^\s#(]*)(?!\()")
_OF_OTHERS = re.compile(
    r"(?m)^(?P<indent>[ \t]*)(?:--> *|(?P<extension>\d+ +))?(?P<key>[^\s:#][^:#\n]*?)[ \t]*:[ \t]*"
    r"(?P<value>(?(extension)\w+|[^#\n]*?(?=[ \t,]*(?:#|$))))"
)


class Place(NamedTuple):
    file: str
    key: str
    value: re.Match[str]


def branch(parent: Job, job: Job, wishes: Wishes) -> Branched:
    course, folder = Course(parent), job.rundir
    old, ledger = course.rundir, course.ledger
    refuse_unquotable(folder, "GCHP")
    at = wishes.at or (ledger.begin if wishes.afresh else ledger.at)
    if wishes.at and not os.path.lexists(old.restart(at)):
        dates = [path.name.split(".")[2] for path in old.restarts_between(datetime.min, at)[-1:]]
        dates += [path.name.split(".")[2] for path in old.restarts_between(at, datetime.max)[:1]]
        nearest = f" The nearest: {' and '.join(dates)}." if dates else ""
        raise InputError(f"the run has no restart for {shown(at)}", f"Change --at.{nearest}")
    starting_header(old, at)
    until = branching.end_of(wishes, at, ledger.begin, job.table(GchpTable).end or course.end)

    own = [old.restart_link, old.cap_restart, *old.path.glob("*_checkpoint*")]
    written = (old.history.prefix.parent, old.checkpoint.parent, old.restart(at).parent)
    if old.path in written:
        own += [*old.path.glob(f"{old.history.prefix.name}.*")]
    branching.copy_small_files(old.path, folder, but=own)
    renamed = Renaming(folder, old.path)
    for path in RunDir(folder).configuration():
        if (text := renamed(read_config(path))) != read_config(path):
            write_config(path, text)
    # Only what the model reads: through any other link, a step would write into the parent.
    texts = [*map(read_config, RunDir(folder).configuration()), *wishes.settings.values()]
    said = "\n".join([*texts, *map(renamed, map(str, job.inputs))]).replace(f"{folder}/", "./")
    for path in sorted(old.path.iterdir()):
        if not (path.name in STOCK_ENTRIES or branching.names(said, path.name)):
            continue
        is_own = path in own or branching.LEFT_BY_A_RUN.fullmatch(path.name)
        is_written = any(one.resolve().is_relative_to(path.resolve()) for one in written)
        is_a_run = os.path.isfile(path / "job.toml") or record_in(path)  # noqa: PTH113
        if not (is_own or is_written or is_a_run or folder.is_relative_to(path)):
            share(path, folder / path.name)
    write_config(folder / "cap_restart", packed(at) + "\n")
    for key, value in wishes.settings.items():
        _set(folder, key, value)

    if (new := RunDir(folder)).grid != old.grid:
        fix = "Edit the branch afterwards. `aircask check` then shows how to regrid the restart."
        raise InputError("the parent's restart file does not suit another grid", fix)
    for place in (new.history.prefix.parent, new.checkpoint.parent):
        if not place.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"the branch would write in {place.resolve()}, which is not its own",
                "Give it a folder inside it, as with --set EXPID=OutputDir/GEOSChem.",
            )
        place.mkdir(parents=True, exist_ok=True)
    share(old.restart(at), new.restart(at))
    new.restart_link.symlink_to(new.restart(at).relative_to(folder))
    job = branching.with_table(renamed.of_job(job), end=until)
    notes = _refuse_undone(job, wishes) if wishes.settings else []
    if new.history.collections and not new.history.is_between_files(ledger.begin, at):
        notes.append(
            f"{shown(at)} lies within an output file of the parent, so the means will differ"
        )
    return Branched(job, (at, until), notes)


def _places(name: str, text: str) -> Iterator[Place]:
    above: list[tuple[int, str]] = []
    for match in (_OF_THE_SCRIPT if name == SCRIPT else _OF_OTHERS).finditer(text):
        key = match["key"]
        if name.endswith((".yml", ".yaml")):
            depth = len(match["indent"])
            above = [*(one for one in above if one[0] < depth), (depth, key)]
            key = ".".join(part for _, part in above)
        yield Place(name, key, match)


def _find(rundir: RunDir, setting: str) -> Place:
    """`setting` is KEY or FILE:KEY. A nested key may be given by its end."""
    file, _, key = setting.rpartition(":")
    names = [path.name for path in rundir.configuration() if file in ("", path.name)]
    ending = f".{key.casefold()}"
    found = [
        place
        for name in names
        for place in _places(name, rundir.text(name))
        if f".{place.key.casefold()}".endswith(ending)
    ]
    # The script overwrites the other files, and of its own lines the last counts.
    found = [place for place in found if place.file == SCRIPT][-1:] or found
    if not found:
        raise InputError(f"{file or 'no file of the run'} has {'no' if file else 'the'} key {key}")
    if len(found) > 1:
        places = some([f"{place.file}:{place.key}" for place in found])
        raise InputError(f"{key} could be {places}", "Name one, or edit the branch's file.")
    return found[0]


def _set(folder: Path, setting: str, value: str) -> None:
    file, key, match = _find(RunDir(folder), setting)
    if key.casefold() in SET_BY_THE_JOB:
        raise InputError(f"the job sets {key} itself", "Use --until, nodes or ranks_per_node.")
    if match["value"] in ("true", "false"):  # spreadsheets write them in capitals
        value = value.lower() if value.lower() in ("true", "false") else value
    if file == SCRIPT and not re.fullmatch(r"[\w./+-]*", value):
        if re.search(r"[\"$`\\]", value):
            raise InputError(f"{SCRIPT} would run part of {value!r:.60}", "Edit the branch's file.")
        value = f'"{value}"'
    start, end = match.span("value")
    gap = " " * (file != SCRIPT and match.string[start - 1] == ":")
    write_config(folder / file, match.string[:start] + gap + value + match.string[end:])


def _refuse_undone(job: Job, wishes: Wishes) -> list[str]:
    """The script would set such a key back, and the case would equal its base."""
    seen = script.preview(Course(job))
    for setting in wishes.settings:
        place = _find(RunDir(job.rundir), setting)
        later = _find(seen.rundir, f"{place.file}:{place.key}").value["value"]
        if later != place.value["value"]:
            fault = f"{SCRIPT} sets {place.key} in {place.file} back to {later}"
            raise InputError(fault, "Set that script's own variable instead.")
    return list(seen.notes)
