"""A job's one record: that of its latest launch, with the job's own keys over it.

It is also the job's memory. A requeued job reads it, and goes on writing it.
"""

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from datetime import datetime
from pathlib import Path

from aircask._errors import AircaskError, InputError
from aircask._image.reading import Image
from aircask._job.job import Job
from aircask._job.lock import Owner
from aircask._job.run import Run
from aircask._models import find_model
from aircask._models.interface import Ending, RunFiles, Segment, Verdict
from aircask._paths import write_atomically
from aircask._plan.collectives import COMPONENTS
from aircask._record import DEFAULT_NAME
from aircask._record.credentials import Censor
from aircask._record.files import Files
from aircask._record.reader import read_record
from aircask._record.types import (
    Conclusion,
    Launch,
    Record,
    SegmentRun,
    Slurm,
    Start,
    Status,
    as_document,
)
from aircask._record.watch import Changes, Watch
from aircask._record.writer import (
    describe_image,
    move_aside,
    new_record,
    now,
    record_text,
)

REFRESH_SECONDS = 15
# The job knows these better than its latest launch does. All other keys are that launch's.
OF_THE_JOB = """
    format status exit_code error started wall_seconds image options environment files rerun_of logs
    workdir model job instance layout simulated_days verdict stages segments attempts study
""".split()  # noqa: SIM905


class JobRecord:
    def __init__(self, job: Job, me: Owner, say: Callable[[str], None]) -> None:
        self._job, self._model = job, find_model(job.model)
        self._path = job.rundir / DEFAULT_NAME
        self._began = self._written = time.monotonic()
        self.earlier = earlier = _read(self._path)
        self.resumed = bool(me.restarts and earlier and earlier.job and earlier.job_id == me.job_id)
        self._is_ours = self.resumed
        self.content = record = earlier if earlier and self.resumed else _new_record(job, me)
        record.status = "incomplete"
        record.exit_code = record.error = record.verdict = None
        record.job = job.document()
        self._censor = Censor(os.environ)
        self._censor.record(as_document(record))
        self._files = Files(job.rundir, self._censor, say, record.files)
        self._watch: Watch | None = None

    @property
    def segments(self) -> list[SegmentRun]:
        return self.content.segments

    def add_attempt(self, progress: str | None) -> int:
        """Returns how many earlier starts in a row have left the run where it stands."""
        attempts = self.content.attempts
        fruitless = 0
        while fruitless < len(attempts) and attempts[-1 - fruitless].progress == progress:
            fruitless += 1
        attempts.append(Start(now(), progress))
        return fruitless

    def add_image(self, image: Image) -> None:
        self.content.image = describe_image(image)

    def add_files(self) -> None:
        """Before the first segment changes them, since a rerun starts from these."""
        job, files = self._job, self._files
        command = job.command if "command" in self._model.needs else ()
        since = datetime.fromisoformat(self.content.started or now()).timestamp()
        self._watch = watch = Watch(job.rundir, command, job.inputs, since * self.resumed or None)
        if self.resumed:  # what it finds now is its own work
            return
        files.add_configuration(watch.configuration)
        files.add_inputs(watch.inputs)
        with suppress(AircaskError, OSError):  # the model will say what is wrong
            listed = self._model.files(job)
            files.add_configuration(listed.configuration)
            files.add_inputs(listed.inputs)
            needed = self._model.paths_to_bind(job)
            files.add_folders(p for p in needed if p.parent == job.rundir and p.is_dir())

    def hurry(self) -> None:
        """Stop reading large files, since the job is about to end."""
        self._files.stop.set()

    def add_instance(self, name: str) -> None:
        self.content.instance = name

    def begin_segment(self, segment: Segment, layout: Mapping[str, int]) -> None:
        self._began = time.monotonic()
        self.content.layout = dict(layout) or self.content.layout
        self.segments.append(
            SegmentRun(
                segment.label,
                "incomplete",
                attempt=len(self.content.attempts),
                detail="it was not seen to end",
                started=now(),
                wall_seconds=0.0,
                days_before=self._model.simulated_days(self._job),
                notes=list(segment.notes),
            )
        )
        self.write()

    @property
    def is_stale(self) -> bool:
        return time.monotonic() > self._written + REFRESH_SECONDS

    def add_launches(self, launches: Sequence[Record]) -> None:
        """Also while the segment runs, so that a job that is killed has left something."""
        self.segments[-1].wall_seconds = round(time.monotonic() - self._began, 3)
        for launch in launches:
            if launch.fabric:  # one that failed early knows less than we do
                for key in fields(Record):
                    if key.name not in OF_THE_JOB:
                        setattr(self.content, key.name, getattr(launch, key.name))
                if components := launch.environment.get(COMPONENTS):
                    self.content.environment[COMPONENTS] = components
                self.add_logs([Run(self._job).launches / log for log in launch.logs])
        with suppress(OSError):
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
        with suppress(OSError):
            self.write()

    def add_logs(self, logs: Sequence[Path]) -> None:
        # Between real folders, since ".." does not lead back through a link.
        here = self._job.rundir
        names = (
            str(log.relative_to(here))
            if log.is_relative_to(here)
            else os.path.relpath(log.resolve(), here.resolve())
            for log in logs
        )
        self.content.logs = list(dict.fromkeys([*self.content.logs, *names]))

    def finish(self, status: Status, detail: str, exit_code: int) -> None:
        listed = RunFiles()
        with suppress(AircaskError, OSError):  # what failed the job may fail this too
            listed = self._model.files(self._job)
        self.add_logs(listed.logs)
        record = self.content
        record.status, record.exit_code = status, exit_code
        record.error = None if status == "completed" else detail
        record.verdict = Conclusion(status, detail)
        self.write()  # first without checksums, for the job may be killed while they are made
        if self._watch:
            if status == "incomplete":
                self.hurry()
            self._add_last_files(self._watch, listed)
            self.write()

    def _add_last_files(self, watch: Watch, listed: RunFiles) -> None:
        changes, files = watch.changes(), self._files
        if "command" in self._model.needs:
            logs = {self._job.rundir / log for log in self.content.logs}
            changes.outputs = [path for path in changes.outputs if path not in logs]
            changes.outputs += listed.outputs
        else:
            changes = Changes(list(listed.outputs), changes.inputs)
        files.add_changes(changes)
        files.add_configuration(listed.configuration)
        files.add_inputs(listed.inputs)

    def write(self) -> None:
        self._written = time.monotonic()
        self.content.wall_seconds = round(sum(s.wall_seconds or 0 for s in self.segments), 3)
        with suppress(AircaskError, OSError):
            self.content.simulated_days = self._simulated_days()
        if not self._is_ours:
            move_aside(self._path)
            self._is_ours = True
        write_atomically(self._path, record_text(self.content, self._censor))

    def _simulated_days(self) -> float | None:
        """By this job alone, so that it goes with wall_seconds."""
        before = self.segments[0].days_before if self.segments else None
        if before is not None and (after := self._model.simulated_days(self._job)) is not None:
            return max(0.0, after - before)
        days = [s.simulated_days for s in self.segments if s.simulated_days is not None]
        return sum(days) if days else None


def _new_record(job: Job, me: Owner) -> Record:
    return new_record(job.image, job.command).changed(
        ranks=job.ranks,
        nodes=job.nodes,
        threads=job.threads,
        workdir=str(job.rundir),
        slurm=Slurm(me.job_id) if me.job_id else None,
        model=job.model,
        instance=job.instance,
        study=job.study,
    )


def _read(path: Path) -> Record | None:
    try:
        return read_record(path)
    except InputError as error:
        logging.getLogger(__name__).debug("no earlier record: %s", error)
        return None
