"""A job's one record: that of its latest launch, with the job's own keys over it.

A requeued job reads it, and goes on writing it. Its stages and files are the history's.
"""

import json
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from itertools import takewhile
from pathlib import Path

from aircask.base.aside import move_aside
from aircask.base.credentials import Censor
from aircask.base.errors import AircaskError, InputError, tolerated
from aircask.base.paths import write_atomically
from aircask.formats.job import Job
from aircask.formats.record import DEFAULT_NAME, variables
from aircask.formats.record.reader import read_record
from aircask.formats.record.types import (
    Conclusion,
    Launch,
    Parent,
    Period,
    Record,
    SegmentRun,
    Stage,
    Start,
    Status,
    as_document,
)
from aircask.formats.validation import checked_json
from aircask.job.history import REFRESH_SECONDS, History
from aircask.job.lock import Owner
from aircask.job.versions import stage_of
from aircask.launch.recorder.writer import new_record, now, record_text
from aircask.models import find_model
from aircask.models.interface import Ending, Segment, Span, Verdict
from aircask.models.shared.run import PARENT_FILE, Run
from aircask.plan.mpi import MPIS

# The job knows these better than its latest launch does. All other keys are that launch's.
OF_THE_JOB = """
    format status exit_code error started wall_seconds image options environment files rerun_of logs
    workdir model job instance layout simulated_days verdict stages segments attempts study
    run_id period parent after filesystems
""".split()  # noqa: SIM905


class JobRecord:
    def __init__(self, job: Job, me: Owner) -> None:
        self._job, self._model = job, find_model(job.model)
        self._path = job.rundir / DEFAULT_NAME
        self._began = self._written = time.monotonic()
        earlier = None
        with tolerated(InputError):
            earlier = read_record(self._path)
        self.was_completed = bool(earlier and earlier.status == "completed")
        is_this_jobs = earlier and earlier.job and earlier.job_id in (me.job_id, me.follows)
        self.resumed = bool(me.restarts and is_this_jobs)
        self._is_ours = self.resumed
        self.content = record = earlier if earlier and self.resumed else _new_record(job)
        if me.job_id and me.job_id != record.job_id:
            record.set_job(me.scheduler, me.job_id)
        self.segments = record.segments
        record.status = "incomplete"
        record.exit_code = record.error = record.verdict = None
        record.job = job.document()
        with tolerated(OSError, ValueError, InputError):
            origin = job.rundir / PARENT_FILE
            record.parent = checked_json(Parent, json.loads(origin.read_bytes()), origin)
        self._censor = Censor(os.environ)
        self._censor.record(as_document(record))
        self._environment = variables.affecting(os.environ)
        record.environment = dict(self._environment)
        self.history = History(job, self._censor)
        self.on_scratch: dict[str, str] = {}  # the file systems that the model really used

    def add_attempt(self, progress: str | None) -> int:
        """Returns how many earlier starts in a row have left the run where it stands."""
        attempts = self.content.attempts
        fruitless = list(takewhile(lambda start: start.progress == progress, reversed(attempts)))
        attempts.append(Start(now(), progress))
        return len(fruitless)

    def begin_segment(self, segment: Segment, layout: Mapping[str, int]) -> None:
        self.content.layout = dict(layout) or self.content.layout
        is_new = self.history.begin(self._setup())
        stages = self.history.stages
        for earlier in self.segments:  # the history drops a stage that has left no result
            if earlier.stage not in range(len(stages) - is_new):
                earlier.stage = None
        self._began = time.monotonic()
        self.content.period = _period(segment.period)
        self.segments.append(
            SegmentRun(
                segment.label,
                "incomplete",
                attempt=len(self.content.attempts),
                stage=len(stages) - 1,
                detail="it was not seen to end",
                started=now(),
                wall_seconds=0.0,
                days_before=self._model.progress(self._job).days,
                notes=list(segment.notes),
                period=_period(segment.span),
                log=self._name_of(segment.log) if segment.log else None,
            )
        )
        self.write()

    def keep_fresh(self) -> None:
        """While a segment runs, so that a job that is killed has left something."""
        if time.monotonic() > self._written + REFRESH_SECONDS:
            self.add_launches(read_launches(Run(self._job), newest=1))

    def add_launches(self, launches: Sequence[Record]) -> None:
        self.segments[-1].wall_seconds = round(time.monotonic() - self._began, 3)
        self.history.load()  # the segment's launches may have added to it
        self.history.show_life()
        for launch in launches:
            if launch.fabric:  # one that failed early knows less than we do
                for key in fields(Record):
                    if key.name not in OF_THE_JOB:
                        setattr(self.content, key.name, getattr(launch, key.name))
                for name in (mpi.collectives_variable for mpi in MPIS.values()):
                    if components := launch.environment.get(name):
                        self.content.environment[name] = components
                self.add_logs([Run(self._job).launches / log for log in launch.logs])
        with tolerated(OSError):
            self.write()

    def end_segment(self, ending: Ending, verdict: Verdict, status: Status) -> None:
        self.content.layout = dict(verdict.layout or self.content.layout)
        segment = self.segments[-1]
        segment.status, segment.detail, segment.exit_code = status, verdict.detail, ending.exit_code
        segment.simulated_days = verdict.simulated_days
        segment.notes += verdict.notes
        segment.launches = [
            Launch(**{key.name: getattr(one, key.name) for key in fields(Launch)})
            for one in ending.launches
        ]
        with tolerated(OSError):
            self.write()

    def add_logs(self, logs: Sequence[Path]) -> None:
        self.content.logs = list(dict.fromkeys([*self.content.logs, *map(self._name_of, logs)]))

    def _name_of(self, log: Path) -> str:
        if log.is_relative_to(here := self._job.rundir):
            return str(log.relative_to(here))
        # Between real folders, since ".." does not lead back through a link.
        return os.path.relpath(log.resolve(), here.resolve())

    def finish(self, status: Status, detail: str, exit_code: int) -> None:
        with tolerated(AircaskError, OSError):  # what failed the job may fail this too
            self.add_logs(self._model.files(self._job).logs)
        record = self.content
        record.status, record.exit_code = status, exit_code
        record.error = None if status == "completed" else detail
        record.verdict = Conclusion(status, detail)
        self.write()  # first without checksums, for the job may be killed while they are made
        if status == "incomplete":
            self.history.files.stop.set()
        self.history.end(self._setup(), status, [self._job.rundir / log for log in record.logs])
        record.filesystems = self.history.files.file_systems() | self.on_scratch
        self.write()

    def _setup(self) -> Stage:
        stage = stage_of(self._job, self.content.image, self._environment, self._censor)
        return replace(stage, layout=self.content.layout)

    def write(self) -> None:
        self._written = time.monotonic()
        self.content.wall_seconds = round(sum(s.wall_seconds or 0 for s in self.segments), 3)
        with tolerated(AircaskError, OSError):
            self.content.simulated_days = self._simulated_days()
        self.content.stages, self.content.files = self.history.stages, self.history.files.content
        if not self._is_ours:
            move_aside(self._path)
            self._is_ours = True
        write_atomically(self._path, record_text(self.content, self._censor), self.history.sources)

    def _simulated_days(self) -> float | None:
        """By this job alone, so that it goes with wall_seconds."""
        before = self.segments[0].days_before if self.segments else None
        if before is not None and (after := self._model.progress(self._job).days) is not None:
            return max(0.0, after - before)
        days = [s.simulated_days for s in self.segments if s.simulated_days is not None]
        return sum(days) if days else None


def read_launches(run: Run, newest: int = 0) -> list[Record]:
    """All of them, or only the `newest` few."""
    launches = []
    for path in sorted(run.launches.glob("[0-9]*.json"))[-newest:]:
        with tolerated(InputError):  # a running launch renames its record as it ends
            launches.append(read_record(path))
    return launches


def _period(span: Span | None) -> Period | None:
    return Period(span[0].isoformat(), span[1].isoformat()) if span else None


def _new_record(job: Job) -> Record:
    return new_record(job.image, job.command).changed(
        ranks=job.ranks,
        nodes=job.nodes,
        threads=job.threads,
        workdir=str(job.rundir),
        model=job.model,
        instance=job.instance,
        study=job.study,
    )
