"""Resuming: csh itself goes through the finished days again, with all their work left out.

While `replay/on` exists, the script's copy only sets its variables, and step.sh counts its
launches. So a replay changes no result, and can be killed and begun again at any moment. A first
one, the rehearsal, shows the days: for launch N, step.sh writes `N.launch` with its words and
variables, and `N.day`. The second is the job's own start. Once it has counted up to `last`, the
script goes live at the point where the earlier start left off, or at the top of the next day.
"""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from aircask.base import processes
from aircask.base.errors import InputError
from aircask.base.paths import write_atomically
from aircask.models.cmaq import evidence, progress
from aircask.models.cmaq.copies import COPY, write_copy
from aircask.models.cmaq.course import Course, cannot_resume, finished_entries, with_entries
from aircask.models.cmaq.csh.instrument import END, LEFT, TURN
from aircask.models.cmaq.day import Day
from aircask.models.cmaq.ledger import Entry, Ledger
from aircask.models.cmaq.mpirun_line import read_launch
from aircask.models.cmaq.script import MAX_LAUNCHES
from aircask.models.interface import Segment
from aircask.models.shared.endings import tail
from aircask.models.shared.run import Run

SECONDS_TO_A_LAUNCH = 300
TICK_SECONDS = 0.02
# Scripts take a day's time from the last three lines. These days take none of this start's.
OUTPUT = "aircask: in an earlier start, PROGRAM COMPLETED SUCCESSFULLY\nreal 0.00\nuser 0\nsys 0\n"
_SETS = re.compile(r"(?:^|[;&|)])\s*(?:(?:un)?set(?:env)?|@|shift|source|eval|cd|pushd|popd)\s")


def rehearsed(run: Run, segment: Segment, planned: Course) -> Course:
    """The course as csh shows it."""
    ledger, script = planned.ledger, planned.ledger.script
    folder, adopt = script.folder, script.table.adopt
    clear(folder)
    if not script.table.resume or not (ledger.completed or adopt):
        return planned
    if script.obstacle_to_resuming:  # planning has refused, if days are known to be done
        if adopt and not planned.is_done:
            raise cannot_resume(adopt, script.obstacle_to_resuming)
        return planned

    write_copy(script.text_to_run, script.path, folder / COPY, folder, replays=True)
    progress.keep_ways_out(folder)
    if adopt:
        (folder / "remembered").unlink(missing_ok=True)
    course, reason = _rehearse(run, segment, planned)
    if reason:
        last = [*planned.entries, *course.entries, *filter(None, [ledger.last_intact])]
        if (last or adopt) and not planned.is_done:
            raise cannot_resume(last[-1].label if last else str(adopt), reason)
        clear(folder)
        return planned
    course.refuse_other_launches()
    if not course.entries:
        clear(folder)

    # Reading shows further ahead. Its days count from the one at which csh goes on.
    foreseen = list(map(_identity, planned.days))
    if course.remaining and (following := _identity(course.remaining[0])) in foreseen:
        course.days = [*course.finished, *planned.days[foreseen.index(following) :]]
    course.is_done = course.has_nothing_left()
    return course


def _identity(day: Day) -> tuple[object, ...]:
    return day.span, os.path.normpath(day.cgrid or "")


def _doubt(course: Course, status: int | None) -> str:
    """Why the rehearsal's days may not be those of an unbroken run."""
    days, ledger = course.days, course.ledger
    known = {entry.key for entry in ledger.completed}
    met: set[tuple[str | None, str | None]] = set()
    for entry in map(Entry.of, days):
        if entry.key in known and entry.key in met:
            return f"it launches {entry.label} twice, with the same CGRID file"
        met.add(entry.key)
    if status is None:
        return ""
    if course.seen.days:
        is_early = not days or days[-1].span != course.seen.days[-1].span
    else:
        reached = {entry.key for entry in (ledger.last_intact, ledger.unfinished) if entry}
        is_early = not days or (met <= known and not reached <= met)
    if is_early or (status and ledger.finished_script):
        after = f"after {days[-1].label}" if days else "before its first launch"
        return f"run again without its work, it ends {after} with status {status}"
    return ""


def _other_way(course: Course) -> str:
    """Where the files that the script looks at have led the rehearsal off the run's own way."""
    foreseen = set(map(_identity, course.seen.days))
    for day in course.finished if foreseen else ():
        if _identity(day) not in foreseen:
            return f"run again without its work, it launches {day.label}, which is none of its days"
    if left := progress.missed_way_out(course.ledger.script.folder, course.finished):
        return f"at {left.label} it took an exit, break or goto whose condition no longer holds"
    name = course.finished and course.remaining and course.forgotten_variable()
    return f"its variable {name} rests on files that have changed since" if name else ""


def _rehearse(run: Run, segment: Segment, planned: Course) -> tuple[Course, str]:
    """The course that it takes, and the reason if that is not to be trusted."""
    ledger, folder = planned.ledger, planned.ledger.script.folder
    replay, log = folder / "replay", folder / "rehearsal.log"
    replay.mkdir()
    for name, text in {"count": "0\n", "output": OUTPUT, "on": ""}.items():
        (replay / name).write_text(text)
    run.save()  # for the I/O API's tools, with which some scripts work out their dates
    write_atomically(log, "", run.job.sources)
    process = replace(segment, log=log).start(run)
    days, trouble = [], ""
    status = None  # if it is stopped, having shown enough
    newest = ledger.last_intact if planned.seen.doubt else None
    try:
        # Up to the first day that never finished, unless a later one may have files to protect.
        for day, entry in with_entries(_days(process, replay), ledger):
            days.append(day)
            if newest and Entry.of(day).start in (None, newest.start):
                newest = None
            if not entry and not newest:
                break
        else:
            status = process.wait()
    except InputError as error:
        trouble = error.message
    finally:
        processes.end_group(process, TICK_SECONDS)
        _remove_outputs(replay)
    trouble = refusal(folder) or _lost_setting(replay) or trouble
    if status and not days and not trouble:
        trouble = f"it ends before its first launch:\n{evidence.error_in_output(tail(log))}"
    course = Course(ledger, planned.seen, days, finished_entries(days, ledger))
    return course, trouble or _doubt(course, status) or _other_way(course)


def _lost_setting(replay: Path) -> str:
    """The copy notes what each command that it leaves out stands for, if it is an alias."""
    with suppress(FileNotFoundError):
        for text in sorted({*(replay / "aliases").read_text(errors="replace").splitlines()}):
            if _SETS.search(text):
                return f"an alias from another file sets something: {text:.80}"
    return ""


def _days(process: subprocess.Popen[bytes], replay: Path) -> Iterator[Day]:
    for number in range(1, MAX_LAUNCHES + 2):
        file, deadline = replay / f"{number}.launch", time.monotonic() + SECONDS_TO_A_LAUNCH
        while process.poll() is None and not file.exists():
            if time.monotonic() > deadline:
                raise InputError(f"it came to no launch in {SECONDS_TO_A_LAUNCH} seconds")
            time.sleep(TICK_SECONDS)
        if not file.exists():
            return
        count, *words = os.fsdecode(file.read_bytes()).split("\0")[:-1]
        file.unlink()
        line = read_launch(words[: int(count)])
        variables = dict(word.partition("=")[::2] for word in words[int(count) :])
        cwd = str(Path(variables.get("PWD", ""), line.workdir or ""))
        if line.is_model:
            yield Day(variables | line.variables, cwd, line, number=number)
    raise InputError(f"it has more than {MAX_LAUNCHES:,} launches")


def arm(course: Course, log: Path) -> list[str]:
    """Turn the rehearsal into the job's own start. Returns notes for the user."""
    ledger, last = course.ledger, course.entries[-1]
    folder = ledger.script.folder
    replay, points = folder / "replay", [TURN]
    notes = []
    if made := progress.read(folder, last):
        lines = [*made.done, *[f"{TURN} 0"] * made.went_on]
        if not made.went_on:
            points.append(_last_point(folder, made.done) or "once")
        elif course.remaining and (point := _after_preparing(made, ledger)):
            points, lines = [point], [*lines, *made.prepared]
            steps = f"the steps that prepared {course.remaining[0].label}"
            notes.append(f"{steps} are not done again, unless you edit the script")
        progress.begin(folder, last, lines)
    elif last.adopted or ledger.entries[-1] is last:
        points.append("unknown")  # so the script's own tests decide whether there is a next day
    if not course.remaining and (not made or made.went_on):  # the run has been shortened
        points.append(END)
    count = len(course.entries)
    (replay / "heading").write_text(f"aircask passed over the finished launches: {count}\n")
    (replay / "log").symlink_to(log)
    (replay / "count").write_text("0\n")
    (replay / "last").write_text(f"{course.finished[-1].number} {' '.join(points)}\n")
    return notes


def _after_preparing(made: progress.Progress, ledger: Ledger) -> str:
    """A step that changes an input in place must not do so twice. Empty: do the steps anew."""
    stands = made.stopped_at not in (progress.FAILED, LEFT)
    if made.stopped_at == progress.LAUNCH:
        attempt = ledger.unfinished
        stands = attempt is not None and attempt.prepared == attempt.stamp()
    is_edited = ledger.script.settings_checksum != ledger.settings
    return _last_point(ledger.script.folder, made.prepared) if stands and not is_edited else ""


def _last_point(folder: Path, lines: Sequence[str]) -> str:
    """A step that has been edited out has no point any more."""
    copies = [folder / COPY, *folder.glob("copies/*")]
    text = "".join(file.read_text(errors="replace") for file in copies)
    return next((key for line in reversed(lines) if (key := line.split()[0]) in text), "")


def refusal(folder: Path) -> str:
    return tail(folder / "replay/refusal").partition("\n")[0]


def clear(folder: Path) -> None:
    _remove_outputs(folder / "replay")
    shutil.rmtree(folder / "replay", ignore_errors=True)


def _remove_outputs(replay: Path) -> None:
    """Those that step.sh made, unless a real launch has written there since."""
    with suppress(FileNotFoundError):
        for name in (replay / "made").read_bytes().splitlines():
            if tail(file := Path(os.fsdecode(name))) == OUTPUT:
                file.unlink()
