"""Start one set of ranks in the held containers, and see it to its end."""

import logging
import math
import os
import queue
import select
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from aircask.base import processes, signals
from aircask.base.errors import OWN_FAILURE, AircaskError, tolerated
from aircask.base.threads import in_background
from aircask.formats.topology import cpu_ranges
from aircask.host.identity import is_this_machine
from aircask.host.new_files import awaited_files
from aircask.host.node import Seen
from aircask.host.workplace import refresh_folders
from aircask.launch.agent import Agent
from aircask.launch.agents import Agents
from aircask.launch.course import Course
from aircask.launch.hosts.starting import start_on
from aircask.launch.watch import KILLED
from aircask.plan.parts import with_settings
from aircask.plan.rendering import Step, files_for_node, plan_step
from aircask.plan.run import Plan
from aircask.schedulers import without_inherited_step
from aircask.schedulers.by_host import ByHost

GRACE_SECONDS = 10
LISTEN_SECONDS = 1
LAUNCHER_ENDED = 0

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    status: int
    interrupted_by: int | None
    timed_out: bool
    seen: list[Seen]  # for each node; nothing if they were lost
    first_failure: str  # which rank it was, and how it ended
    error: AircaskError | None  # why aircask ended the step
    late: list[str]  # the nodes that the others were waiting for at its end


def run_step(agents: Agents, plan: Plan, folder: Path) -> Outcome:
    """The ranks have aircask's own standard input, output and error, and all the time they need."""
    return _Step(agents, plan, folder).run(None, math.inf)


def run_quietly(agents: Agents, plan: Plan, seconds: float) -> tuple[Outcome, str]:
    """For a program of aircask's own choosing. Also returns what it printed."""
    with tempfile.TemporaryFile() as output:
        outcome = _Step(agents, plan, agents.new_path("step")).run(output, seconds)
        if outcome.interrupted_by:
            raise signals.Interrupted(outcome.interrupted_by)
        output.seek(0)
        return outcome, output.read().decode(errors="replace")


def beginnings(plan: Plan, folder: Path) -> list[tuple[Path, dict[str, str], list[str | None]]]:
    """Each node's arguments for `Agent.begin`."""
    return [
        (folder, files_for_node(plan, node, folder), [rank.network.counter for rank in node.ranks])
        for node in plan.nodes
    ]


def quoted(lines: Iterable[str]) -> str:
    """What ranks printed, for the end of a message."""
    return "".join(f"\n  {line}" for line in lines if line.strip("- "))


class _Step:
    def __init__(self, agents: Agents, plan: Plan, folder: Path) -> None:
        self._agents, self._plan, self._folder = agents, plan, folder
        self._course = Course(plan)
        self._events: queue.SimpleQueue[int] = queue.SimpleQueue()  # signals, and LAUNCHER_ENDED
        self._deadline = math.inf
        self._interrupted_by: int | None = None

    def run(self, output: IO[bytes] | None, seconds: float) -> Outcome:
        agents, plan, folder = self._agents, self._plan, self._folder
        step = plan_step(plan, folder)
        agents.ask_each(Agent.begin, beginnings(plan, folder))

        environ = with_settings(without_inherited_step(os.environ), step.settings)
        awaited = awaited_files(with_settings(environ, plan.settings), plan.workdir)
        if awaited and len(plan.nodes) > 1:
            agents.ask_all(Agent.await_files, awaited)
        with ExitStack() as stack:
            for variable, text in step.files.items():
                file = stack.enter_context(tempfile.NamedTemporaryFile("w", prefix="aircask-"))
                print(text, end="", file=file, flush=True)
                environ[variable] = file.name
            stack.enter_context(signals.handling(self._events.put))
            launcher = self._start(step, environ, output, stack)
            stack.callback(_end, launcher)
            in_background(self._wait, launcher)
            self._deadline = time.monotonic() + seconds
            if step.relayed:
                self._carry_daemons()
            overdue = self._supervise()
            seen, late = [], self._course.late_nodes()
            try:
                if overdue:
                    stack.enter_context(agents.impatient())
                    agents.ask_all(Agent.signal_ranks, folder, signal.SIGKILL, True)
                seen = agents.ask_all(Agent.finish, folder)
            except AircaskError as error:  # a cancelled job takes the agents with it
                log.debug("the nodes told nothing of the step's end: %s", error)
                # mpirun may exit with 0 when it loses a node.
                is_the_cause = agents.hosts or (overdue and not self._course.failures)
                if is_the_cause and not self._interrupted_by:
                    self._course.error = error
            self._course.take(agents.news())
        return self._outcome(launcher.returncode, overdue, seen, late)

    def _start(
        self, step: Step, environ: dict[str, str], output: IO[bytes] | None, stack: ExitStack
    ) -> subprocess.Popen[bytes]:
        """The launcher has aircask's own streams, or else no input and `output`.

        Host by host, it runs on the first, and the rest wait for its daemons.
        """
        agents, scheduler = self._agents, self._plan.route.scheduler
        stdin = subprocess.DEVNULL if output else None
        if isinstance(scheduler, ByHost):
            first, copy = agents.hosts[0], (self._folder, step.command, step.settings)
            agents.ask(Agent.start_copy, dict.fromkeys(range(1, len(agents.hosts)), copy))
            if not is_this_machine(first):
                # Rank 0 is about to read what was prepared here, and its results are judged here.
                agents.ask_all(Agent.call, refresh_folders, environ)
                stack.callback(refresh_folders, environ)
                # A second connection, so that a slow reader of the output holds up no agent.
                (orders,) = agents.ask(Agent.leave_orders, {0: copy})
                if not output and os.isatty(0):
                    stdin = stack.enter_context(_typed_for_us())
                way = ["file", str(orders)]
                return start_on(scheduler, first, way, stdin=stdin, stdout=output, stderr=output)
            environ[scheduler.task_variable] = "0"
        return processes.start(step.command, env=environ, stdin=stdin, stdout=output, stderr=output)

    def _wait(self, launcher: subprocess.Popen[bytes]) -> None:
        launcher.wait()
        self._events.put(LAUNCHER_ENDED)

    def _carry_daemons(self) -> None:
        """Take the command lines that mpirun left with hooks/mpirun-relay to their nodes."""
        waiting = {node.hostname: index for index, node in enumerate(self._plan.nodes) if index}
        while waiting and self._events.empty() and time.monotonic() < self._deadline:
            (commands,) = self._agents.ask(Agent.relayed_commands, {0: (self._folder,)})
            hosts = commands.keys() & waiting.keys()
            ready = {waiting.pop(host): (self._folder, commands[host]) for host in hosts}
            self._agents.ask(Agent.start_daemon, ready)
            time.sleep(0.01)

    def _supervise(self) -> bool:
        """Returns whether the ranks have to be killed."""
        course, has_failed = self._course, False
        while True:
            try:
                event = self._events.get(timeout=LISTEN_SECONDS)
            except queue.Empty:
                if time.monotonic() > self._deadline:
                    return True
                course.take(self._agents.news())
                if self._agents.loss and not self._interrupted_by:
                    return True
                course.check_deadline()
                course.name_late_nodes()
                if (course.failures or course.error) and not (has_failed or self._interrupted_by):
                    has_failed, self._deadline = True, time.monotonic() + GRACE_SECONDS
                    self._send(signal.SIGTERM)
                continue
            if event == LAUNCHER_ENDED:
                return False
            if event == signal.SIGINT == self._interrupted_by:
                return True  # Ctrl-C twice
            if event in signals.ENDING and not self._interrupted_by:
                self._interrupted_by, self._deadline = event, time.monotonic() + GRACE_SECONDS
            self._send(event)

    def _send(self, number: int) -> None:
        # Straight to the ranks, because srun answers SIGTERM by killing them outright.
        with tolerated(AircaskError):
            self._agents.ask_all(Agent.signal_ranks, self._folder, number, number in signals.ENDING)

    def _outcome(
        self, returncode: int, overdue: bool, seen: list[Seen], late: list[str]
    ) -> Outcome:
        course, interrupted_by = self._course, self._interrupted_by
        status = processes.exit_status(returncode)
        first_failure = ""
        statuses = [failure.status for _, failure in course.failures]
        if course.error:
            status = OWN_FAILURE
        elif cause := course.cause(interrupted=bool(interrupted_by)):
            status, first_failure = cause
        elif interrupted_by:  # a rank's own answer to the signal stands, but not the launcher's
            status = next((answer for answer in statuses if answer < 128), 128 + interrupted_by)
        elif statuses and (overdue or status in (0, KILLED)):  # the launcher knows less than they
            status = statuses[0]
        if status and not interrupted_by:
            _require_planned_cpus(self._plan, seen)
        if interrupted_by and (overdue or status == 0):
            status = 128 + interrupted_by
        has_a_cause = interrupted_by or first_failure or course.error
        timed_out = course.has_stalled or (overdue and not has_a_cause)
        return Outcome(status, interrupted_by, timed_out, seen, first_failure, course.error, late)


def _require_planned_cpus(plan: Plan, seen: list[Seen]) -> None:
    """Said here and not by the rank, since srun may drop the words of one that fails at once."""
    for node, given in zip(plan.nodes, seen, strict=False):
        for local, cpus in sorted(given.cpus.items()):
            if cpus != (planned := cpu_ranges(node.ranks[local].place.cpus)):
                raise AircaskError(
                    f"local rank {local} on {node.name} should run on CPUs {planned}, "
                    f"and the kernel gave it {cpus}",
                    "The job step may not use all of the job's CPUs.",
                )


@contextmanager
def _typed_for_us() -> Iterator[int]:
    """ssh would read a terminal even in the background, and take what is typed for the shell."""
    theirs, ours = os.pipe()
    is_over = threading.Event()

    def copy() -> None:
        with suppress(OSError), os.fdopen(ours, "wb", buffering=0) as pipe:
            while not is_over.is_set():
                if not (select.select([0], [], [], 0.1)[0] and os.tcgetpgrp(0) == os.getpgrp()):
                    is_over.wait(0.05)
                elif not pipe.write(os.read(0, 4096)):
                    return

    in_background(copy)
    try:
        yield theirs
    finally:
        is_over.set()
        os.close(theirs)


def _end(launcher: subprocess.Popen[bytes]) -> None:
    for stop in (launcher.terminate, launcher.kill):
        try:
            launcher.wait(timeout=2)
        except subprocess.TimeoutExpired:
            stop()
    launcher.wait()
