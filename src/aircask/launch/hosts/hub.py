"""One process that holds a line to the agent of every host, and joins them to aircask's pipes.

When aircask ends, however that comes, or when one line drops, it hangs up on all, and each agent
clears its node. A line that only falls silent counts as dropped at both ends. The hub is a process
of its own so that it keeps the lines alive while aircask is stopped by Ctrl-Z.
"""

import os
import resource
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from aircask.base import processes, signals
from aircask.base.errors import AircaskError
from aircask.base.threads import in_background
from aircask.base.words import one_line, some
from aircask.host.identity import is_this_machine
from aircask.launch import wire
from aircask.launch.hosts import arrival
from aircask.launch.hosts.arrival import Orders
from aircask.launch.hosts.calls import Calls
from aircask.launch.hosts.starting import NOT_INSTALLED, SHARE_IT, start_on
from aircask.schedulers.by_host import ByHost

SECONDS_TO_CLEAR_UP = 35
SECONDS_FOR_OTHER_FAILURES = 0.5
BY_STATUS = {
    arrival.NO_KEYS: (
        "it cannot read a key in the working directory",
        "Work in a folder that all nodes share.",
    ),
    arrival.NO_ANSWER: (
        "it cannot call this machine back",
        "Ask your administrator whether a firewall keeps the nodes of a job apart.",
    ),
}

_speaking = threading.Lock()


def _tell_aircask(line: bytes) -> None:
    with _speaking, suppress(BrokenPipeError):
        os.write(1, line)


class Line:
    """To one host's agent."""

    def __init__(self, host: str, orders: Orders, on_drop: Callable[["Line"], None]) -> None:
        self.host, self._orders, self._on_drop = host, orders, on_drop
        self.outbox: SimpleQueue[bytes | None] = SimpleQueue()  # None hangs up
        self.has_answered = self.is_silent = False
        self.dropped = threading.Event()
        self.starter: subprocess.Popen[bytes] | None = None
        self._failure: AircaskError | None = None
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._unanswered = 0
        self._is_connected = False

    def open(self, scheduler: ByHost, call: Sequence[str] = ()) -> None:
        """With `call` it is connected later, and otherwise by the starter's own streams."""
        start = partial(start_on, scheduler, self.host, call, stderr=self._errors)
        try:
            if call:
                self.starter = start(stdin=subprocess.DEVNULL, stdout=self._errors)
                self.starter.wait()
            else:
                ours, theirs = socket.socketpair()
                with theirs:
                    self.starter = start(stdin=theirs, stdout=theirs)
                self.connect(ours)
        except AircaskError as error:
            self._failure = error
        if not self._is_connected:
            self._drop()

    def connect(self, agent: socket.socket) -> None:
        self._is_connected = True
        in_background(self._send, agent)
        with suppress(OSError), agent.makefile("rb") as lines:
            for line in lines:
                self._unanswered = 0
                if wire.MARK in line and line.endswith(b"\n"):
                    self.has_answered = True
                    _tell_aircask(line)
        self._drop()

    def _send(self, agent: socket.socket) -> None:
        # Beats are counted and not timed, since a scheduler may suspend a whole job.
        message: bytes | None = self._orders.packed()
        with suppress(OSError):
            while message and not self.is_silent:
                agent.sendall(message)
                try:
                    message = self.outbox.get(timeout=processes.patience() / wire.BEATS)
                except Empty:
                    message = wire.BEAT
                    self._unanswered += 1
                    # Later than the agent gives up, so that its ranks have gone when we say so.
                    self.is_silent = self._unanswered > wire.BEATS + 2
            agent.shutdown(socket.SHUT_RDWR if self.is_silent else socket.SHUT_WR)

    def _drop(self) -> None:
        self.dropped.set()
        self._on_drop(self)

    def why_dropped(self, scheduler: ByHost) -> AircaskError:
        if self._failure:
            return self._failure
        if self.is_silent:
            fix = "See whether it is up. If its network only pauses, raise AIRCASK_TIMEOUT."
            return AircaskError(f"it has not answered for {processes.patience():g} s", fix)
        status = None
        with suppress(subprocess.TimeoutExpired):
            status = self.starter.wait(1) if self.starter else None
        if status in BY_STATUS:
            return AircaskError(*BY_STATUS[status])
        said = os.pread(self._errors.fileno(), 1 << 20, 0).decode(errors="replace")
        words = one_line(" / ".join(said.strip().splitlines()[-2:]), 400)
        fix = scheduler.remedy(self.host, said)
        if not (fix or self.has_answered) and (NOT_INSTALLED.search(said) or not words):
            fix = SHARE_IT
        if not words:
            words = "aircask's process there has ended" + (f" with {status}" if status else "")
        return AircaskError(words, fix)


def _open_all(scheduler: ByHost, lines: Sequence[Line]) -> Calls | None:
    if scheduler.carries_streams:
        for line in lines:
            in_background(line.open, scheduler)
        return None
    own = {line.host for line in lines if is_this_machine(line.host)}
    others = {index for index, line in enumerate(lines) if line.host not in own}
    calls = Calls(others, lambda index, agent: lines[index].connect(agent)) if others else None
    own_name = min(own - {"localhost"}, default=socket.gethostname())
    for index, line in enumerate(lines):
        call = calls.details(own_name, index) if calls and index in others else ()
        in_background(line.open, scheduler, call)
    return calls


def _loss(scheduler: ByHost, lines: Sequence[Line]) -> AircaskError:
    """Hosts that cannot be reached mostly fail together, and for one reason."""
    first, *others = lines
    why = first.why_dropped(scheduler)
    what = "lost the connection to" if first.has_answered else "cannot start on"
    also = f" (nor on {some([line.host for line in others])})" if others else ""
    return AircaskError(f"{what} {first.host}{also}: {why.message}", why.fix)


def _hang_up(lines: Sequence[Line]) -> None:
    """Returns when the agents that could be reached have cleared their nodes."""
    for line in lines:
        line.outbox.put(None)
    deadline = time.monotonic() + min(processes.patience(), SECONDS_TO_CLEAR_UP)
    for line in lines:
        if line.has_answered and not line.is_silent:
            line.dropped.wait(max(0, deadline - time.monotonic()))
    deadline = time.monotonic() + 1
    for line in lines:
        if line.starter:
            try:
                line.starter.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                if not is_this_machine(line.host):  # an agent ends by itself, and must clear up
                    line.starter.terminate()


def main() -> None:
    for number in (*signals.ENDING, *signals.PASSED_ON):  # a job's signals are for its ranks
        signal.signal(number, lambda *_: None)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    requests = open(0, "rb")  # noqa: SIM115  (sys.stdin would be locked as Python ends)
    scheduler, hosts, command = wire.decode(requests.readline())
    events: SimpleQueue[Line | None] = SimpleQueue()  # one that has dropped, or aircask's end

    lines = []
    for index, host in enumerate(hosts):
        environ = {**os.environ, scheduler.task_variable: str(index), scheduler.node_variable: host}
        surroundings = (environ, os.getcwd(), arrival.present_umask(), scheduler.own_variables)  # noqa: PTH109
        lines.append(Line(host, Orders(command, *surroundings), events.put))

    def pass_on() -> None:
        for request in requests:
            index, _, message = request.partition(b" ")
            if message.endswith(b"\n"):
                lines[int(index)].outbox.put(message)
        events.put(None)

    calls = loss = None
    try:
        calls = _open_all(scheduler, lines)
        in_background(pass_on)
        if first := events.get():
            others = []
            if not first.has_answered:
                time.sleep(SECONDS_FOR_OTHER_FAILURES)
                others = [one for one in lines if one is not first and one.dropped.is_set()]
            loss = _loss(scheduler, [first, *others])
    except AircaskError as error:
        loss = error
    finally:
        if calls:
            calls.close()
        if loss:
            for piece in wire.reply_lines(len(hosts), (None, loss, [])):
                _tell_aircask(piece)
        _hang_up(lines)


if __name__ == "__main__":
    main()
    os._exit(0)  # its threads may still be reading
