"""Any MPI program. With a [resume] table, one that goes on from a restart file of its own."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from pydantic import model_validator

from aircask.base.aside import move_aside
from aircask.base.errors import Check
from aircask.base.paths import write_atomically
from aircask.base.walk import walk
from aircask.formats.job import Job
from aircask.formats.validation import Table
from aircask.formats.values import Name
from aircask.image.reading import Image
from aircask.models.command import branch
from aircask.models.interface import Ending, Model, Progress, RunFiles, Segment, Stretch, Verdict
from aircask.models.shared.branching import Branched, Wishes
from aircask.models.shared.run import Run
from aircask.models.shared.scratch import LaunchFiles

UNFINISHED = "unfinished"  # there from a segment's start until it has ended well
ENDED = "ended"  # holds the time at which one last did so
NOT_KNOWN = "aircask does not know which ranks use them: see scratch_outputs"


class Resume(Table):
    """Names in the run directory."""

    checkpoint: Name | None = None  # the program replaces it as it gets further
    result: Name | None = None  # the program writes it last; it is started again until then

    @model_validator(mode="after")
    def _result_needs_checkpoint(self) -> Self:
        if self.result and not self.checkpoint:
            raise ValueError("result needs checkpoint, which shows that a segment got further")
        return self


class Command(Model):
    table_name = "resume"
    table = Resume
    needs = ("command",)

    def check(self, job: Job, image: Image | None) -> Iterator[Check]:
        # Any other program may be the image's, which only a running container can tell.
        program = job.rundir / job.command[0]
        if "/" in job.command[0] and program.is_relative_to(job.rundir):
            if not program.is_file():
                yield Check("program", "fail", f"there is no {program}", "Correct command.")
            elif not os.access(program, os.X_OK):
                yield Check("program", "fail", f"{program} is not executable", "Run chmod +x.")
            else:
                yield Check("program", "ok", str(program))
        if job.scratch and job.scratch_outputs and not _checkpoint(job):
            detail = "scratch_outputs is about the checkpoint's folder, and there is no checkpoint"
            yield Check("scratch", "fail", detail, "Name it under [resume], or take the key out.")
        elif job.scratch and not (job.inputs or job.scratch_outputs):
            detail = "nothing would go to scratch, since the job lists no inputs"
            yield Check("scratch", "warn", detail, "Name what the program only reads in inputs.")
        if _is_finished(job):
            detail = f"{_result(job)} exists, so the run counts as finished"
            fix = "To go on, move it away. To start anew, move the checkpoint away too."
            yield Check("result", "warn", detail, fix)

    def paths_to_bind(self, job: Job) -> Iterable[Path]:
        return filter(None, (_checkpoint(job), _result(job)))

    def checkpoint_file(self, job: Job) -> Path | None:
        return _checkpoint(job)

    def can_resume(self, job: Job) -> bool:
        return _checkpoint(job) is not None

    def branch(self, parent: Job, job: Job, wishes: Wishes) -> Branched:
        return branch.branch(parent, job, wishes, _checkpoint(parent), _result(parent))

    def progress(self, job: Job) -> Progress:
        checkpoint = _checkpoint(job)
        if checkpoint is None or not checkpoint.exists():
            return Progress()
        return Progress(f"{checkpoint.name} of {checkpoint.stat().st_mtime_ns}")

    def finished(self, job: Job) -> Sequence[Stretch]:
        """Only the last, since each replaces the files of the one before."""
        if not (ended := Run(job).state / ENDED).exists():
            return ()
        label, outputs = Path(job.command[0]).name, self.files(job).outputs
        return [Stretch(ended.read_text(), label, None, _checkpoint(job), lambda: outputs)]

    def prepare_segment(self, run: Run) -> Segment | None:
        result = _result(run.job)
        label = Path(run.job.command[0]).name
        if result is None:
            return Segment(label, run.job.command, last=True)
        notes = []
        if _is_finished(run.job):
            return None
        if result.exists() and (aside := move_aside(result)):
            notes.append(f"{result.name} may be half-written, and is now {aside.name}")
        run.state.mkdir(exist_ok=True)
        (run.state / UNFINISHED).touch()
        return Segment(label, run.job.command, notes=tuple(notes))

    def launch_files(self, job: Job, segment: Segment) -> Sequence[LaunchFiles]:
        """Only the user knows what the program merely reads, and which ranks write."""
        checkpoint = _checkpoint(job)
        written = {path.resolve() for path in self.paths_to_bind(job)}
        inputs = [str(path) for path in _declared_inputs(job) if path.resolve() not in written]
        if not (job.scratch_outputs and checkpoint and checkpoint.parent.is_dir()):
            why = "the checkpoint has no folder" if job.scratch_outputs else NOT_KNOWN
            return [LaunchFiles(segment.label, inputs, why_shared=why)]
        return [LaunchFiles(segment.label, inputs, [checkpoint.parent], [checkpoint])]

    def judge(self, run: Run, segment: Segment, ending: Ending) -> Verdict:
        status = f"{segment.label} exited with status {ending.exit_code}"
        if ending.exit_code:
            hint = "if it met a read-only file system, see read_only and writable in the job file"
            return Verdict("failed", status, notes=(hint,) if run.job.read_only else ())
        write_atomically(run.state / ENDED, str(time.time_ns()))
        (run.state / UNFINISHED).unlink(missing_ok=True)
        return Verdict("completed", status)

    def files(self, job: Job) -> RunFiles:
        result = _result(job)
        return RunFiles(outputs=(result,) if result and result.exists() else ())


def _declared_inputs(job: Job) -> Iterator[Path]:
    """Not those of a folder that holds the run directory, in which the program writes."""
    for path in job.inputs:
        if not path.is_dir():
            yield path
        elif not job.rundir.resolve().is_relative_to(path.resolve()):
            yield from map(Path, walk(path, lambda _: True, lambda _: None))


def _is_finished(job: Job) -> bool:
    result = _result(job)
    return result is not None and result.exists() and not (Run(job).state / UNFINISHED).exists()


def _checkpoint(job: Job) -> Path | None:
    name = job.table(Resume).checkpoint
    return job.rundir / name if name else None


def _result(job: Job) -> Path | None:
    name = job.table(Resume).result
    return job.rundir / name if name else None


MODEL = Command()
