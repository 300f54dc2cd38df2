"""CMAQ behind the models' interface. The script is one segment."""

import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from aircask.base.aside import dated_name, set_aside
from aircask.base.errors import AircaskError, Check, tolerated
from aircask.base.words import counted
from aircask.formats.job import Job
from aircask.image.reading import Image
from aircask.models.cmaq import branch, checks, evidence, host, launcher, presence, progress, replay
from aircask.models.cmaq.copies import COPY, write_copy
from aircask.models.cmaq.course import BY_HAND, Course, own_ledger, plan_course
from aircask.models.cmaq.csh.flow import of_the_moment
from aircask.models.cmaq.csh.syntax import Unreadable, with_value
from aircask.models.cmaq.day import Day
from aircask.models.cmaq.ioapi import span_of
from aircask.models.cmaq.ledger import Ledger
from aircask.models.cmaq.log import simulated_days
from aircask.models.cmaq.script import CmaqTable, Script
from aircask.models.interface import (
    Announce,
    Ending,
    Model,
    Progress,
    Promises,
    RunFiles,
    Segment,
    Span,
    Stretch,
    Verdict,
)
from aircask.models.shared.branching import Branched, Wishes
from aircask.models.shared.endings import tail
from aircask.models.shared.inputs import Needs
from aircask.models.shared.run import Run
from aircask.models.shared.scratch import LaunchFiles

EARLIER = "an earlier attempt"
PLAIN_LAUNCH = "Start it from a csh script, as with `mpirun -np $NPROCS $BLD/$EXEC`."


class Expected(NamedTuple):
    script: Script  # with its text as it was
    course: Course
    rank_logs: set[tuple[Path, int]]  # those that were there before


class Cmaq(Model):
    table_name = "cmaq"
    table = CmaqTable
    needs = ("script",)
    can_scale = True
    promises = Promises(1e-2, length=timedelta(days=2), unit=timedelta(days=1))

    def lay_out(self, job: Job, ranks: int) -> Mapping[str, int]:
        script = Script(job)
        if layout := script.layout_for(ranks):
            checks.refuse_other_ranks(layout, ranks, script.first_day)
        return asdict(layout) if layout else {}

    def check(self, job: Job, image: Image | None) -> Iterable[Check]:
        return checks.check_job(job, image)

    def has_threads(self, job: Job, image: Image) -> bool:
        return False

    def paths_to_bind(self, job: Job) -> Iterable[Path]:
        """Each launch adds what its own variables name."""
        script = Script(job)
        day = script.first_day
        files = [*day.inputs.values(), *day.outputs] if day else []
        return [script.path.parent, *map(Path, files)]

    def inputs(self, job: Job) -> Needs:
        return presence.needs_of(Script(job))

    def progress(self, job: Job) -> Progress:
        completed = own_ledger(Script(job)).completed
        checkpoint = f"{completed[-1].label} (number {len(completed)})" if completed else None
        return Progress(checkpoint, sum(entry.days for entry in completed))

    def finished(self, job: Job) -> Sequence[Stretch]:
        return [
            Stretch(
                f"{one.label} {one.ended_ns}",
                one.label,
                (datetime.fromisoformat(one.start), datetime.fromisoformat(one.end)),
                Path(one.restart) if one.restart else None,
                partial(_existing, one.outputs),
            )
            for one in own_ledger(Script(job)).completed
            if one.start and one.end and not one.adopted
        ]

    def can_resume(self, job: Job) -> bool:
        with tolerated(AircaskError, OSError):
            return job.table(CmaqTable).resume and not Script(job).obstacle_to_resuming
        return False

    def branch(self, parent: Job, job: Job, wishes: Wishes) -> Branched:
        return branch.branch(parent, job, wishes)

    def ending_at(
        self, progress: str, keys: dict[str, Any], script: str
    ) -> tuple[dict[str, Any], str] | None:
        if not re.fullmatch(r"\d{4}-\d\d-\d\d", day := progress.partition(" (")[0]):
            return None
        script, changes = with_value(script, "END_DATE", day)
        return (keys, script) if changes else None

    def prepare_segment(self, run: Run) -> Segment | None:
        script = Script(run.job)
        folder, ledger = script.folder, own_ledger(script)
        course = plan_course(ledger)
        if course.is_done and not course.seen.doubt:
            return None
        ledger.unchecked = sorted({*ledger.unchecked, *_unchecked_variables(script.text_to_run)})
        segment = host.set_up(run, script)
        # A script that looks for finished days itself must not take half a CGRID for one.
        adopt = script.table.adopt or ""
        cut_off = [e for e in ledger.entries[-1:] if e.status == "started" and e.label[:10] > adopt]
        notes = set_aside([Path(one.restart) for one in cut_off if one.restart], EARLIER)
        course = replay.rehearsed(run, segment, course)
        if course.is_done:
            return None

        if script.text_to_run != script.text:
            notes.append(f"NPCOL x NPROW is set to {script.layout_for(run.job.ranks or 0)}")
        notes += filter(None, [course.changed_unseen(), course.run_again()])
        notes += set_aside(evidence.find_leftovers(course.remaining, course.finished), EARLIER)
        log = dated_name(run.job.rundir / f"{script.path.stem}.log", time.time())
        finished = [day.label for day in course.finished]
        write_copy(script.text_to_run, script.path, folder / COPY, folder, replays=bool(finished))
        progress.clear_steps(folder)
        if finished:
            notes.append(f"{span_of(finished)} is finished, and is passed over")
            notes += replay.arm(course, log)
        else:
            progress.begin(folder, None)
        notes.append(f"the script's output goes to {log}")

        entries = course.entries_to_keep()
        Ledger(
            script,
            entries,
            [*ledger.logs, str(log)] if finished else [str(log)],
            unchecked=ledger.unchecked,
            not_found=ledger.not_found if finished else [],
            originals=ledger.originals,
            first_entry=len(entries),
            settings=script.settings_checksum,
        ).write()
        return replace(
            segment,
            label=span_of(course.foreseen) if course.foreseen else segment.label,
            log=log,
            notes=(*notes, *segment.notes),
            expected=Expected(script, course, _rank_logs(script)),
            span=None if course.seen.doubt else _span(course.remaining),
            period=None
            if course.seen.doubt
            else _span([day for day in course.days if not script.adopts(day)]),
        )

    def launch_files(self, job: Job, segment: Segment) -> Sequence[LaunchFiles]:
        return [day.for_scratch(job) for day in segment.expected.course.remaining]

    def launch_for_script(self, run: Run, argv: Sequence[str], announce: Announce) -> int:
        return launcher.main(run, argv, announce)

    def judge(self, run: Run, segment: Segment, ending: Ending) -> Verdict:
        """The script ends with a timing report and status 0 after a failed day too."""
        script = Script(run.job)
        ledger = Ledger.read(script)
        entries = ledger.of_this_segment
        days = sum(entry.days for entry in entries)
        layout = entries[-1].layout if entries else None
        fault = _fault(ledger, segment, ending, days)
        replay.clear(script.folder)
        notes = (*ledger.notes, *progress.tool_notes(script.folder))
        if fault:
            return Verdict("failed", fault, days, notes, layout)

        detail = "the script ran to its end, and had no day to launch"
        if entries:
            proof = "each day exited with 0, said that it had completed, and wrote its CGRID"
            detail = f"{span_of([entry.label for entry in entries])}: {proof}"
        now = evidence.commands_not_found([Path(ledger.logs[-1]), script.folder / "not-found"])
        before = evidence.commands_not_found(map(Path, ledger.logs[:-1]))
        missed = [*now, *(name for name in before if name not in ledger.not_found)]
        asked_for = re.findall(r"\bwhich +([\w.+-]+)", script.text)
        missed = [name for name in missed if name not in asked_for]  # `which` has the same words
        ledger.not_found = list(dict.fromkeys([*ledger.not_found, *missed]))
        ledger.finished_script = "" if missed else segment.expected.script.run_checksum
        ledger.write()
        if ledger.not_found:
            steps = ", ".join(ledger.not_found)
            detail += f"; but the script's steps with {steps:.300} were not done"
        if missed:
            detail += (
                ": Command not found. Put the program on the nodes' PATH, or take the step out. "
                "It will not be made up for on the finished days."
            )
        return Verdict("failed" if missed else "completed", detail, days, notes, layout)

    def read_logs(self, run: Run, segment: Segment) -> str:
        ledger = Ledger.read(Script(run.job))
        errors = [entry.first_error for entry in ledger.of_this_segment if entry.first_error]
        if errors or ledger.refusal:
            return "".join(errors[:1])
        words = evidence.error_in_output(_output(segment))
        return words and f"{segment.log}:\n{words}"

    def files(self, job: Job) -> RunFiles:
        script = Script(job)
        ledger, sourced = own_ledger(script), script.forecast(most_days=1).sourced
        own = [file for file in sourced if not file.startswith(("/etc/", "/usr/"))]
        outputs = {file: None for entry in ledger.completed for file in entry.outputs}
        tables = [file for entry in ledger.completed for file in entry.configuration]
        inputs = [file for one in ledger.completed for file in one.inputs if file not in outputs]
        configuration = [str(script.path), *own, *tables]
        files = RunFiles(*map(_existing, (configuration, inputs, outputs, ledger.logs)))
        gone = "outputs that were moved or removed after their days"
        return replace(files, left_out=(gone,) * (len(files.outputs) < len(outputs)))


def _span(days: Sequence[Day]) -> Span | None:
    spans = [day.span for day in days if day.span]
    return (spans[0][0], spans[-1][1]) if spans else None


def _existing(files: Iterable[str]) -> tuple[Path, ...]:
    return tuple(filter(Path.exists, dict.fromkeys(map(Path, files))))


def _unchecked_variables(text: str) -> set[str]:
    own = {*re.findall(r"\bsetenv\s+(\w+)", text)}
    names = {name for name in os.environ if name not in own and not name.startswith("CTM_")}
    with suppress(Unreadable):
        names |= of_the_moment(text)
    return names


def _rank_logs(script: Script) -> set[tuple[Path, int]]:
    groups = evidence.labelled_files(str(script.path.parent)).values()
    return {(file, file.lstat().st_mtime_ns) for files in groups for file in files}


def _fault(ledger: Ledger, segment: Segment, ending: Ending, days: float) -> str:
    expected: Expected = segment.expected
    entries, script, folder = ledger.of_this_segment, ledger.script, ledger.script.folder
    passed_over = "".join(day.label for day in expected.course.finished[-1:])
    ended = f"the script ended with status {ending.exit_code}"
    if progress.is_replaying(folder):
        reason = replay.refusal(folder) or f"{ended} while it passed over the finished days"
        return f"the run cannot go on after {passed_over}: {reason}. {BY_HAND}"
    for entry in entries:
        if entry.status != "completed":
            return f"{entry.label} failed: {entry.detail or 'its launch was not seen to end'}"
    if fault := ledger.refusal or progress.failed_tool(folder):
        return fault
    stray_logs = not entries and _rank_logs(script) - expected.rank_logs
    logged_days = simulated_days(segment.log) if segment.log else 0
    if stray_logs or round(logged_days - days, 6) > 0:
        return f"the script started CCTM past aircask, and so outside the image. {PLAIN_LAUNCH}"
    last = entries[-1].label if entries else passed_over
    # A script may hold nothing but tools, as run_combine.csh does.
    has_days = "CTM_STDATE" in script.text
    if not last and (has_days or not progress.tool_notes(folder)):
        return (
            f"{ended}, and no launch of CCTM reached aircask: it stopped early, or bypassed "
            f"aircask. {PLAIN_LAUNCH} The executable's name must hold CCTM or CMAQ."
        )
    launched = {entry.label for entry in entries}
    if absent := [label for label in expected.course.foreseen if label not in launched]:
        return f"{ended}, with {counted(len(absent), 'day')} not launched, from {absent[0]}"
    if ending.exit_code or ending.interrupted or "Runscript Detected" in _output(segment):
        return f"{ended} after {last}, which completed" if last else ended
    return ""


def _output(segment: Segment) -> str:
    return tail(segment.log) if segment.log else ""


MODEL = Cmaq()
