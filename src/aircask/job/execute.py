"""A job's life in its allocation: segment after segment, then a verdict or another start."""

import math
import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from aircask.base import processes, signals
from aircask.base.debug_log import debug_log
from aircask.base.errors import AircaskError, tolerated
from aircask.base.output import say
from aircask.base.processes import ask
from aircask.base.threads import in_background
from aircask.formats.instance import recognise
from aircask.formats.job import Job
from aircask.formats.record.types import Status
from aircask.formats.time_limit import (
    MORE_TIME,
    can_never_fit,
    is_likely_to_fit,
    seconds_of,
    spoken,
    warning_seconds,
)
from aircask.formats.view import opened_as, present_view
from aircask.host.cpus import read_this_machine
from aircask.image.reading import Image, open_image
from aircask.job.after import Steps
from aircask.job.checks import check_threads
from aircask.job.lock import Lock, Owner
from aircask.job.milestones import Milestones
from aircask.job.record import JobRecord, read_launches
from aircask.job.scratch import Scratch
from aircask.job.submit import pinned
from aircask.launch.agents import on_nodes
from aircask.launch.recorder.writer import describe_image
from aircask.models import find_model
from aircask.models.interface import Ending, Segment
from aircask.models.shared.run import Run, binds_for
from aircask.schedulers import allocation_here, queue_here, without_inherited_step
from aircask.schedulers.by_host import ByHost
from aircask.schedulers.interface import RUNNING

# Nodes can be lost several times running through no fault of the job.
MAX_FRUITLESS_STARTS = 5
TIME_LIMIT = signal.SIGUSR1  # what the script's directives ask for
TERMINATED = 128 + signal.SIGTERM

TICK_SECONDS = 0.1
ASK_SECONDS = 1
# More than `aircask run` gives its ranks, and less than Slurm's default KillWait of 30 s.
SECONDS_TO_STOP = 20


@dataclass(frozen=True)
class Outcome:
    status: Status
    detail: str
    exit_code: int = 1
    requeue: bool = False
    again: bool = False  # the segment is to be repeated at once


def execute(job: Job, image_sha256: str | None = None, here: bool = False, script: str = "") -> int:
    """Returns the status for the batch script, and so decides the job's state in the queue.

    With `here`, any batch job around this is the user's own, and not ours to requeue.
    """
    lock = Lock(job.rundir, os.environ)
    lock.take()
    attempt = Attempt(job, lock.me, image_sha256)
    with signals.handling(attempt.on_signal):
        outcome = attempt.run()
        say(f"{outcome.status}: {outcome.detail}")
        attempt.finish_steps(outcome, here)
        if here and outcome.status == "incomplete" and find_model(job.model).can_resume(job):
            say("submit it again, and it goes on from its last checkpoint")
        elif outcome.requeue and lock.me.job_id:
            say("requeueing, to go on from the last checkpoint")
            requeued = queue_here().requeue(lock.me.job_id, script)
            if requeued.job_id != lock.me.job_id:
                lock.hand_over(requeued.job_id)
                say(f"it goes on as job {requeued.job_id}")
            return requeued.exit_code
        # A job that was cut off may come back, and the scheduler knows whether it will.
        if here or outcome.status != "incomplete":
            lock.release()
    is_misleading = outcome.exit_code == queue_here().requeue_status and not here
    return 1 if is_misleading else outcome.exit_code


class Attempt:
    """One start of the batch script."""

    def __init__(self, job: Job, me: Owner, image_sha256: str | None) -> None:
        self._job, self._job_id, self._image_sha256 = job, me.job_id, image_sha256
        self._model, self._queue = find_model(job.model), queue_here()
        self._record = JobRecord(job, me)
        if self._record.resumed and not image_sha256:  # a script that names no checksum
            self._job, self._image_sha256 = pinned(job, self._record.content.image)
        self._steps = Steps(self._job)
        self._signal: int | None = None
        self._scratch = Scratch(self._job, self._must_stop)
        self._record.on_scratch = self._scratch.file_systems
        self._first_checkpoint: str | None = None

    def on_signal(self, number: int) -> None:
        if self._job_id and number == self._queue.limit_signal:
            number = TIME_LIMIT
        if number in (TIME_LIMIT, *signals.ENDING):
            self._signal = self._signal or number
            self._record.history.files.stop.set()  # no time is left to read large files

    def _must_stop(self) -> bool:
        return self._signal is not None

    def _watch_the_clock(self, job_id: str) -> None:
        """It asks again at the end, since the limit may have been raised."""
        began, asked = time.monotonic(), seconds_of(self._job.time)
        while True:
            guess = asked and (asked - (time.monotonic() - began), asked)
            left, limit = self._queue.time_of(job_id) or guess or (0, 0)
            if not limit:
                return None
            if (wait := left - warning_seconds(limit)) < ASK_SECONDS:
                return self.on_signal(TIME_LIMIT)
            time.sleep(wait)

    def run(self) -> Outcome:
        record = self._record
        if self._job_id and not self._queue.warns_of_limit and self._model.can_resume(self._job):
            in_background(self._watch_the_clock, self._job_id)
        try:
            with closing(self._scratch):
                outcome = self._run_segments()
        except AircaskError as error:
            outcome = Outcome("failed", str(error))
        except OSError as error:
            outcome = Outcome("failed", f"{error.filename or 'error'}: {error.strerror}")
        was_done = record.was_completed and outcome.status == "completed"
        if record.segments or not was_done:  # or the record of the real work keeps its name
            try:
                record.finish(outcome.status, outcome.detail, outcome.exit_code)
            except OSError as error:  # a full disk must not hide the verdict
                say(f"cannot write the record: {error.strerror}")
        return outcome

    def finish_steps(self, outcome: Outcome, here: bool) -> None:
        """Once the record has the last segment's checksums. A job that was cut off leaves them."""
        job, steps = self._job, self._steps
        if not steps.is_loaded:
            return
        steps.catch_up()
        if outcome.status != "incomplete":
            may_hand_over = (job.nodes or 1) > 1 and not (here or present_view())
            steps.finish(self._must_stop, self._job_id if may_hand_over else None)
        steps.close()

    def _run_segments(self) -> Outcome:
        job, record = self._job, self._record
        self._first_checkpoint = self._checkpoint()
        if record.add_attempt(self._first_checkpoint) >= MAX_FRUITLESS_STARTS:
            raise AircaskError(
                f"the job has started {MAX_FRUITLESS_STARTS} times without reaching a checkpoint",
                "Write checkpoints more often, or use nodes that are not taken away.",
            )
        image = open_image(job.image)
        image.refuse_unless(self._image_sha256)
        self._job, self._image_sha256 = pinned(job, image)
        record.content.image = describe_image(image)
        self._steps = Steps(self._job)
        self._steps.load(retry=not record.resumed)
        if not job.instance and (instance := recognise(read_this_machine())):
            record.content.instance = instance.name
        for check in check_threads(job, image):
            raise AircaskError(check.detail, check.fix)

        detail, stuck = "the run was finished already", False
        while not (late := self._lack_of_time()) and (segment := self._prepare_segment(image)):
            if stuck:
                raise AircaskError(
                    "a segment ended well, but the run is neither finished nor any further",
                    "See that the program writes its checkpoint, and at the end its result.",
                )
            before = self._checkpoint()
            self._scratch.begin(segment, partial(self._model.launch_files, self._job, segment))
            if self._signal:
                return self._cut_off(self._name_of_signal())
            outcome = self._run_segment(segment)
            if outcome.again:
                say(f"{outcome.detail}, so the segment is run again")
                continue
            if outcome.status != "completed" or segment.last:
                return outcome
            detail, stuck = outcome.detail, self._checkpoint() == before
        return late or Outcome("completed", detail, 0)

    def _checkpoint(self) -> str | None:
        return self._model.progress(self._job).checkpoint

    def _prepare_segment(self, image: Image) -> Segment | None:
        image.refuse_if_changed(in_place_only=True)
        self._record.history.look()
        if segment := self._model.prepare_segment(Run(self._job)):
            open_image(self._job.image).refuse_unless(self._image_sha256)
        return segment

    def _lack_of_time(self) -> Outcome | None:
        """Work that the time limit would throw away is not started."""
        needed = self._model.seconds_to_checkpoint(self._job)
        if not (needed and self._job_id and (times := self._queue.time_of(self._job_id))):
            return None
        left, limit = times
        needs = f"at its last pace the next segment needs {spoken(needed)} to reach a checkpoint"
        if can_never_fit(needed, limit):
            raise AircaskError(f"{needs}, and the time limit is {spoken(limit)}", MORE_TIME)
        is_fresh = self._checkpoint() == self._first_checkpoint
        if is_fresh or is_likely_to_fit(needed, left, limit):
            return None
        return self._cut_off(f"{needs}, and {spoken(left)} are left")

    def _run_segment(self, segment: Segment) -> Outcome:
        job, model, record, scratch = self._job, self._model, self._record, self._scratch
        binds = binds_for([job.rundir, *model.paths_to_bind(job)])
        run = Run(job, binds, self._image_sha256, scratch.address)
        if segment.log:
            record.add_logs([segment.log])
        elif (own_output := Path("/proc/self/fd/1")).is_file():
            record.add_logs([opened_as(own_output.readlink())])
        record.begin_segment(segment, model.lay_out(job, job.ranks or 1))
        say(f"segment {len(record.segments)}: {segment.label}")
        for note in segment.notes:
            say(note)

        milestones, steps = Milestones(job, segment), self._steps
        steps.catch_up()

        def each_second() -> None:
            if milestones.look_if_due():
                steps.catch_up()
            if not self._signal:
                steps.tick()
            record.content.after = steps.runs
            record.keep_fresh()

        if not segment.on_host:
            segment = replace(segment, env={**segment.env, **scratch.show()})
        ending = run_segment(run, segment, self._must_stop, each_second)
        record.add_launches(ending.launches)
        lost = "" if segment.on_host else scratch.bring_back()
        if lost:
            ending = replace(ending, exit_code=ending.exit_code or 1)
        verdict = model.judge(run, segment, ending)
        for note in verdict.notes:
            say(note)
        verdict = replace(verdict, notes=(*scratch.take_notes(), *verdict.notes))
        milestones.look()
        steps.catch_up()
        if verdict.status == "completed":
            outcome = Outcome("completed", verdict.detail, 0)
        elif cause := self._cause_from_outside(ending):
            outcome = self._cut_off(cause)
        elif lost:
            outcome = Outcome("incomplete", lost, again=True)
        else:
            errors = [launch.error for launch in ending.launches if launch.error]
            is_the_cause = errors and not ending.stuck  # or it says only that we ended it
            first_error = errors[0] if is_the_cause else model.read_logs(run, segment)
            detail = "\n".join(filter(None, (verdict.detail, first_error)))
            outcome = Outcome("failed", detail, ending.exit_code or 1)
        if not segment.log and any(launch.exit_code for launch in ending.launches):
            debug_log.forget()
        record.end_segment(ending, replace(verdict, detail=outcome.detail), outcome.status)
        return outcome

    def _cause_from_outside(self, ending: Ending) -> str | None:
        if self._signal:
            return self._name_of_signal()
        if not self._job_id:
            return None
        # Our own signal may be on its way: a job's steps are ended first.
        if self._queue.state_of(self._job_id) not in (RUNNING, None):
            return f"{self._queue.name} ended the job"
        if ending.exit_code == TERMINATED and not (ending.hung or ending.stuck):
            return "the ranks were told to end, as when a node shuts down"
        if self._job.nodes != 1 and not nodes_answer(self._job):
            return "a node no longer answers"
        return None

    def _name_of_signal(self) -> str:
        if self._signal == TIME_LIMIT:
            return "the time limit is near"
        return f"stopped by {signal.Signals(self._signal or 0).name}"

    def _cut_off(self, cause: str) -> Outcome:
        job, job_id = self._job, self._job_id
        if not self._model.can_resume(job):
            return Outcome("incomplete", cause)
        if self._signal == TIME_LIMIT and self._checkpoint() == self._first_checkpoint:
            detail = f"{cause}, and no checkpoint was reached, so another start would do no better"
            return Outcome("failed", f"{detail}. Ask for more time, or checkpoint more often.")
        # After a cancellation, a pre-emption or a node's failure, the scheduler decides.
        is_running = bool(job_id and self._queue.state_of(job_id) == RUNNING)
        by_hand = (signal.SIGINT,) if self._queue.shows_cancelling else signals.ENDING
        return Outcome("incomplete", cause, requeue=is_running and self._signal not in by_hand)


def nodes_answer(job: Job) -> bool:
    with tolerated(AircaskError, OSError):
        if isinstance(queue := queue_here(), ByHost):
            return bool(on_nodes(allocation_here(job.hostfile), job.nodes or 1, os.getpid))
        command = [*queue.for_agents(job.nodes or 1, with_pmix=False), "/bin/true"]
        return ask(command, env=without_inherited_step(os.environ)).returncode == 0
    return False


def run_segment(
    run: Run, segment: Segment, must_stop: Callable[[], bool], each_second: Callable[[], None]
) -> Ending:
    run.save()
    for stale in run.launches.iterdir():
        stale.unlink()
    process, hung, stuck = segment.start(run), False, ""
    exit_by = math.inf  # until its work is done
    try:
        # Without a scheduler nobody else would end it, and the lock would be free while it ran.
        with processes.ending_with_us(-process.pid):
            while not (hung or stuck) and _runs_for_a_second(process, must_stop):
                each_second()
                if exit_by < math.inf:
                    hung = time.monotonic() > exit_by and process.poll() is None
                elif segment.work_is_done and segment.work_is_done():
                    exit_by = time.monotonic() + segment.seconds_to_exit
                elif segment.why_stuck:
                    stuck = segment.why_stuck()
    finally:
        if process.poll() is None or must_stop():
            # `aircask run` ends its ranks tidily, where srun would kill its step outright.
            launcher = queue_here().launcher
            processes.end_group(
                process, SECONDS_TO_STOP, lambda name: name == launcher or not segment.on_host
            )
    code = processes.exit_status(process.returncode)
    return Ending(code, hung, must_stop(), tuple(read_launches(run)), stuck)


def _runs_for_a_second(process: subprocess.Popen[bytes], must_stop: Callable[[], bool]) -> bool:
    until = time.monotonic() + ASK_SECONDS
    while process.poll() is None and not must_stop():
        if time.monotonic() > until:
            return True
        time.sleep(TICK_SECONDS)
    return False
