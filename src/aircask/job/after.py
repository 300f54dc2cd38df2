"""The job file's `after`: commands for each finished stretch, one at a time, beside the model.

Each stretch has a folder, with its files' names and each step's log and outcome. So a job can be
killed at any point, and any later one, or `aircask after`, goes on with what is left.
"""

import hashlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from aircask.base import processes, signals
from aircask.base.access import make_folder
from aircask.base.credentials import Censor
from aircask.base.errors import AircaskError, InputError, tolerated
from aircask.base.output import say
from aircask.base.paths import write_atomically
from aircask.base.toml import toml_text
from aircask.base.words import counted, one_line
from aircask.formats.job import Job
from aircask.formats.record.reader import read_record
from aircask.formats.record.types import StepRun
from aircask.job.lock import Lock
from aircask.job.script import ONLY_IN_CONTAINER, write_script
from aircask.launch.recorder.writer import record_text
from aircask.models import find_model
from aircask.models.interface import Stretch
from aircask.models.shared.endings import tail
from aircask.models.shared.run import Run
from aircask.schedulers import queue_for

JOB_VARIABLE = "AIRCASK_AFTER_JOB"
STRETCH = "stretch.json"
TICK_SECONDS = 0.05
# For which several nodes may idle after the last segment. Another job would take longer to start.
SECONDS_FOR_STEPS = 20
# The step marks its own success, since the job may be killed before it has seen that.
SHELL = 'mark=$0 step=$1; shift; nice -n 19 bash -e -o pipefail -c "$step" after "$@" && : >"$mark"'


@dataclass
class Step:
    folder: Path  # of its stretch
    run: StepRun

    def file(self, suffix: str) -> Path:
        return self.folder / f"{_short(self.run.command)}.{suffix}"


class Steps:
    """Only the holder of the run directory's lock makes one."""

    def __init__(self, job: Job) -> None:
        self._job, self._top = job, Run(job).state / "after"
        self._steps: list[Step] = []
        self._running: tuple[Step, subprocess.Popen[bytes]] | None = None
        self._watcher = ExitStack()
        self._cut_off: set[Path] = set()
        self.is_loaded = False

    @property
    def runs(self) -> list[StepRun]:
        return [step.run for step in self._steps]

    @property
    def left(self) -> int:
        return sum(run.status == "waiting" for run in self.runs)

    def load(self, retry: bool) -> None:
        """With `retry`, the steps that failed are to run again."""
        try:
            if self._job.after:
                self._load(retry)
                self.is_loaded = True
        except (OSError, ValueError, KeyError) as error:  # the model must run all the same
            say(f"warning: no step will run, since {self._top} cannot be used: {error}")
            self._steps.clear()
        self.catch_up()

    def _load(self, retry: bool) -> None:
        job = self._job
        make_folder(self._top, job.sources)  # a step may print anything
        write_atomically(self._top / "job.toml", toml_text(job.document()), job.sources)
        (self._top / "bin").mkdir(exist_ok=True)
        program = shlex.join([*processes.PYTHON, "aircask.job.in_image"])
        write_atomically(shim := self._top / "bin/in-image", f'#!/bin/sh\nexec {program} "$@"\n')
        shim.chmod(0o755)
        current = {_short(stretch.key) for stretch in find_model(job.model).finished(job)}
        for file in sorted(self._top.glob(f"*/{STRETCH}")):
            name, keys = file.parent.name.partition("-")[2], json.loads(file.read_bytes())
            if keys["start"] and name not in current:  # the run has begun anew
                shutil.rmtree(file.parent)
            else:
                self._enter(file.parent, keys["label"], retry)

    def catch_up(self) -> None:
        """With the stretches that the model has finished. What fails is made up for next time."""
        with tolerated(AircaskError, OSError):
            if self.is_loaded:
                known = {step.folder.name.partition("-")[2] for step in self._steps}
                for stretch in find_model(self._job.model).finished(self._job):
                    if _short(stretch.key) not in known:
                        self._add(stretch)

    def _add(self, stretch: Stretch) -> None:
        start, end = map(_date, stretch.span) if stretch.span else ("", "")
        restart = [stretch.restart] if stretch.restart and stretch.restart.exists() else []
        files = list(map(self._kept_as, dict.fromkeys([*stretch.outputs(), *restart])))
        keys = {"label": stretch.label, "start": start, "end": end, "files": files}
        keys["restart"] = "".join(map(self._kept_as, restart))
        numbers = (int(one.name.partition("-")[0]) for one in self._top.glob("[0-9]*-*"))
        (folder := self._top / f"{max(numbers, default=0) + 1:05}-{_short(stretch.key)}").mkdir()
        write_atomically(folder / STRETCH, json.dumps(keys))
        self._enter(folder, stretch.label, retry=False)

    def _kept_as(self, file: Path) -> str:
        """Relative, or a copied run's steps would work on the original's files."""
        tops = filter(file.is_relative_to, (self._job.rundir, self._job.rundir.resolve()))
        return str(next(map(file.relative_to, tops), file))

    def _enter(self, folder: Path, label: str, retry: bool) -> None:
        steps = [Step(folder, StepRun(label, command)) for command in self._job.after]
        self._steps += steps
        for step in steps:
            if retry:
                step.file("failed").unlink(missing_ok=True)
            if step.file("done").exists():
                self._settle(step, 0)
            elif step.file("failed").exists():
                self._settle(step, int(step.file("failed").read_text()))

    def _settle(self, step: Step, code: int) -> None:
        """A later step may remove what this one was to save, so it does not run after a failure."""
        run = step.run
        run.status, run.exit_code = "failed" if code else "completed", code
        run.log = str(step.file("log").relative_to(self._job.rundir))
        if code:
            run.error = one_line(tail(step.file("log")).strip().rpartition("\n")[2])
            for later in self._waiting():
                if later.folder == step.folder:
                    later.run.status = "skipped"

    def tick(self) -> bool:
        """Waits for nothing. Returns whether a step is running."""
        if self._running and self._running[1].poll() is not None:
            self._reap()
        if not self._running and (step := next(self._waiting(), None)):
            try:
                self._start(step)
            except OSError as error:  # as on a full disk, which must not end the model
                say(f"a step after {step.run.label} cannot be started: {error.strerror}")
                self._cut_off.add(step.folder)
        return bool(self._running)

    def _waiting(self) -> Iterator[Step]:
        waiting = (step for step in self._steps if step.run.status == "waiting")
        return (step for step in waiting if step.folder not in self._cut_off)

    def _start(self, step: Step) -> None:
        keys, rundir = json.loads((step.folder / STRETCH).read_bytes()), self._job.rundir
        variables = {
            "AIRCASK_START": keys["start"],
            "AIRCASK_END": keys["end"],
            "AIRCASK_RESTART": keys["restart"] and str(rundir / keys["restart"]),
            "AIRCASK_RUN_NAME": rundir.name,
            JOB_VARIABLE: str(self._top / "job.toml"),
            "PATH": f"{self._top / 'bin'}:{os.environ.get('PATH', os.defpath)}",
            "PWD": str(rundir),
        }
        files = [rundir / file for file in keys["files"]]
        with step.file("log").open("ab") as log:
            process = processes.start(
                ["sh", "-c", SHELL, step.file("done"), step.run.command, *files],
                cwd=rundir,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self._running = step, process
        self._watcher.enter_context(processes.ending_with_us(-process.pid))

    def _reap(self, is_stopped: bool = False) -> None:
        assert self._running
        (step, process), self._running = self._running, None
        processes.end_group(process)
        self._watcher.close()
        code = 0 if step.file("done").exists() else processes.exit_status(process.returncode) or 1
        # A scheduler tells all of a job's processes to end, and we may hear of it last.
        if code and (is_stopped or code == 128 + signal.SIGTERM):
            self._cut_off |= set() if is_stopped else {step.folder}
            return
        self._settle(step, code)
        if code:
            with tolerated(OSError):
                write_atomically(step.file("failed"), str(code))
            say(f"{step.run.failure}. Its output is in {step.file('log')}")

    def work(self, must_stop: Callable[[], bool]) -> None:
        """Until none is left."""
        while not must_stop() and self.tick():
            time.sleep(TICK_SECONDS)
        self._stop()

    def finish(self, must_stop: Callable[[], bool], job_id: str | None) -> None:
        """After the last segment. The job `job_id` may leave the slow ones to another."""
        if job_id:
            deadline = time.monotonic() + SECONDS_FOR_STEPS
            self.work(lambda: must_stop() or time.monotonic() > deadline)
            if self.left and not must_stop() and self._hand_over(job_id):
                return
        self.work(must_stop)
        if self.left:
            say(f"{counted(self.left, 'step')} still to run: use `aircask after`")

    def _stop(self) -> None:
        if self._running:
            self._reap(is_stopped=self._running[1].poll() is None)

    def close(self) -> None:
        """The record gets the outcomes."""
        self._stop()
        with tolerated(InputError, OSError):  # there may be none
            record = read_record(self._job.rundir)
            if record.job and record.after != self.runs:
                record.after = self.runs
                write_atomically(record.source, record_text(record, Censor(os.environ)))

    def _hand_over(self, job_id: str) -> bool:
        """To a job on one node, which waits for this one. False if the queue has none to give."""
        job, queue = self._job, queue_for(self._job)
        small = job.changed(nodes=1, ranks_per_node=1, threads=1)
        small = queue.after(small, job_id, only_if_ok=False)
        script = self._top / f"job.{queue.script_suffix}"
        with tolerated(AircaskError, OSError):
            if all(check.status == "ok" for check in queue.check_job(small)):
                words = ["after", str(self._top / "job.toml"), "--no-retry"]
                write_atomically(script, write_script(small, instead=words), job.sources)
                heir = queue.submit(script, os.environ)
                say(f"job {heir}, on one node, takes the {counted(self.left, 'step')} still to run")
                return True
        return False


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _date(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M}".removesuffix("T00:00")


def run_what_is_left(job: Job, retry: bool) -> list[StepRun]:
    """Outside the run's own job."""
    if not job.after:
        raise InputError("the job has no `after`")
    lock, steps, endings = Lock(job.rundir, os.environ), Steps(job), list[int]()
    lock.take()
    for name, value in job.env.items():  # as the batch script does
        whole = f"{value}:{os.environ.get(name, os.defpath)}" if name == "PATH" else value
        os.environ["APPTAINERENV_" * (name in ONLY_IN_CONTAINER) + name] = whole
    try:
        with signals.handling(endings.append):
            steps.load(retry)
            steps.work(lambda: bool(endings))
        steps.close()
    finally:
        lock.release()
    if not steps.is_loaded:
        raise AircaskError("no step has run")
    return steps.runs
