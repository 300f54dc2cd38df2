"""A node's watch over its ranks: which MPI they start, whether that hangs, and how they end.

Each rank has a pipe, to which hooks/rank and the image's witness (containers/witness) write.
"""

import logging
import os
import re
import resource
import selectors
import signal
import socket
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from aircask.host.node import Seen
from aircask.host.sysfs import number
from aircask.launch.container import environment_of

KILLED = 128 + signal.SIGKILL

log = logging.getLogger(__name__)


class Failure(NamedTuple):
    local_rank: int
    status: int
    # A rank that was stopped had been told to end. One that was killed may have been the first
    # to go, or have been cleared away by the launcher.
    how: Literal["own", "stopped", "killed"]


class Abort(NamedTuple):
    """MPI is about to ask the launcher to kill every rank."""

    local_rank: int


class OtherMpi(NamedTuple):
    local_rank: int
    program: str
    library: str
    name: str


class OwnJob(NamedTuple):
    """The rank has started MPI outside the run's job, as under an mpirun of its own."""

    local_rank: int


class RanMpirun(NamedTuple):
    """No fault in itself, since a script may only ask for its version."""

    local_rank: int


class Standstill(NamedTuple):
    """The local ranks in MPI_Init, and those that have ended. Both are empty while any works."""

    starting: tuple[int, ...] = ()
    ended: tuple[int, ...] = ()


News = Failure | Abort | OtherMpi | OwnJob | RanMpirun | Standstill


class Report(NamedTuple):
    """What hooks/rank leaves: where a rank runs."""

    shell: int  # the process that the launcher started, which waits for the program
    program: int
    cpus: str
    ended: bool


def read_reports(step: Path) -> dict[int, Report]:
    """By local rank."""
    words = {int(path.suffix[1:]): path.read_text().split() for path in step.glob("report.*")}
    return {
        rank: Report(int(own[0]), int(own[1]), own[2], ended=len(own) > 3)
        for rank, own in words.items()
        if len(own) >= 3
    }


class Watch(threading.Thread):
    """Sleeps while the ranks work, so that it takes no time from them."""

    def __init__(
        self, step: Path, counters: Sequence[str | None], tell: Callable[[News], None]
    ) -> None:
        """`counters` has one entry for each rank."""
        super().__init__(daemon=True)
        self._step, self._ranks, self._tell = step, len(counters), tell
        self._counts = {counter: number(Path(counter)) for counter in set(counters) if counter}
        self._starting: dict[str, int] = {}  # by process id, its rank
        self._aborting: dict[int, int] = {}
        self._aborted_unasked: set[int] = set()  # before they were told to end
        self._ended: set[int] = set()
        self._loaded: dict[tuple[str, str], set[int]] = defaultdict(set)
        self._mpis: set[tuple[str, str]] = set()
        self._watched = True
        self._closing = False

        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._opened = ExitStack()
        self._selector = self._opened.enter_context(selectors.DefaultSelector())
        for rank in range(self._ranks):
            os.mkfifo(step / f"events.{rank}")
            pipe = os.open(step / f"events.{rank}", os.O_RDONLY | os.O_NONBLOCK)
            self._listen(pipe, partial(self._read, pipe, rank))
        bell, self._ring = os.pipe()
        self._listen(bell, partial(self._selector.unregister, bell))
        self._door = self._opened.enter_context(closing(Door()))
        (step / "pmi").write_text(f"{self._door.address}\n")
        self._selector.register(self._door.listener, selectors.EVENT_READ, self._answer_door)
        self.start()

    def _listen(self, pipe: int, action: Callable[[], object]) -> None:
        self._opened.callback(os.close, pipe)
        self._selector.register(pipe, selectors.EVENT_READ, action)

    def run(self) -> None:
        told = Standstill()
        while True:
            # A process that is killed in MPI_Init does not say so, and its script may go on.
            is_last = self._closing
            ready = self._selector.select(0 if is_last else 1 if self._starting else None)
            for key, _ in ready:
                key.data()
            if not ready:
                if is_last:
                    return
                self._starting = {
                    pid: rank for pid, rank in self._starting.items() if Path("/proc", pid).exists()
                }
            if (now := self._standstill()) != told:
                self._tell(told := now)

    def _standstill(self) -> Standstill:
        starting = set(self._starting.values()) - self._ended
        if len(starting) + len(self._ended) < self._ranks:
            return Standstill()
        return Standstill(tuple(sorted(starting)), tuple(sorted(self._ended)))

    def _read(self, pipe: int, rank: int) -> None:
        try:
            received = os.read(pipe, 1 << 20)  # all that it holds, so that no line is cut
        except BlockingIOError:  # it was closed, and opened again
            return
        for line in os.fsdecode(received).split("\n")[:-1]:
            self._hear(rank, line)
        if not received:
            self._selector.unregister(pipe)
            if aborted := self._aborting.get(rank):
                self._end(rank, aborted, "own")
            else:
                self._end(rank, KILLED, "stopped")

    def _hear(self, rank: int, line: str) -> None:
        match line.split("\t"):
            case ["starting", pid, *_]:
                self._starting[pid] = rank
            case ["started", pid, *paths]:
                self._starting.pop(pid, None)
                for kind, path in zip(("mpi", "libfabric", "ucx"), paths, strict=False):
                    if path:
                        self._loaded[kind, path].add(rank)
            case ["is", _, path, description, *_]:
                self._mpis.add((path, description))
            case ["mpirun", *_]:
                self._tell(RanMpirun(rank))
            case ["apart", *_]:
                self._tell(OwnJob(rank))
            case ["other", _, program, library, name]:
                self._tell(OtherMpi(rank, program, library, " ".join(name.split())))
            case ["other", *_]:  # with a tab or a line break in a path
                self._tell(OtherMpi(rank, "the program", repr(line), ""))
            case ["aborting", _, status, *_]:
                self._aborting[rank] = int(status) or 1  # MAPL gives 0, which is no success
                if not (self._step / "stop").exists():
                    self._aborted_unasked.add(rank)
                self._tell(Abort(rank))
            case ["ended", status, how] if int(status) in (0, KILLED) and rank in self._aborting:
                self._end(rank, self._aborting[rank], how)
            case ["ended", status, how]:
                self._end(rank, int(status), how)
            case ["unwatched"]:
                self._watched = False
            case _:
                log.debug("local rank %d wrote %r", rank, line)

    def _end(self, rank: int, status: int, how: str) -> None:
        if rank in self._ended:
            return
        self._ended.add(rank)
        if status == 0:
            return
        if (self._step / "stop").exists() and rank not in self._aborted_unasked:
            self._tell(Failure(rank, status, "stopped"))
        elif how == "own":
            self._tell(Failure(rank, status, "own"))
        else:
            self._tell(Failure(rank, status, "killed" if status == KILLED else "stopped"))

    def _answer_door(self) -> None:
        if caller := self._door.caller():
            self._tell(caller)

    def close(self) -> Seen:
        """Returns when all news so far has been told."""
        self._closing = True
        os.close(self._ring)
        self.join()
        for rank, status in self._aborting.items():  # Hydra ends before the ranks that it kills
            self._end(rank, status, "own")
        self._opened.close()
        carried = {
            counter: after - before
            for counter, before in self._counts.items()
            if before is not None and (after := number(Path(counter)) or 0) >= before
        }
        cpus = {rank: report.cpus for rank, report in read_reports(self._step).items()}
        return Seen(cpus, dict(self._loaded), carried, self._watched, frozenset(self._mpis))


class Door:
    """Catches an MPI of the MPICH family that the witness cannot see, such as a static one.

    MPICH, Intel MPI and MVAPICH look for a PMI server in MPI_Init, and run alone if they find none.
    So they are given an address, and whoever calls there has started one of them.
    """

    def __init__(self) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._port = self.listener.getsockname()[1]
        self.address = f"127.0.0.1:{self._port}"
        self._first: socket.socket | None = None

    def close(self) -> None:
        self.listener.close()
        if self._first:
            self._first.close()

    def caller(self) -> OtherMpi | None:
        """The first of our processes to call.

        Anyone on the node can call, so only a process that was given the address counts.
        """
        connection, (_, port) = self.listener.accept()
        for process in () if self._first else self._owners(port):
            try:
                environ = environment_of(process.name)
                if environ.get("PMI_PORT") == self.address:
                    found = _other_mpi(int(environ["PMI_ID"]), process)
                    self._first = connection  # it waits for an answer until the run is ended
                    return found
            except (OSError, KeyError, ValueError) as error:
                log.debug("cannot tell who %s is: %r", process, error)
        connection.close()
        return None

    def _owners(self, port: int) -> Iterator[Path]:
        """The processes at the other end, of those that this user may look into."""
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        ends = (f":{port:04X}", f":{self._port:04X}")
        sockets = {f"socket:[{row[9]}]" for row in rows if (row[1][-5:], row[2][-5:]) == ends}
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if sockets & {str(link.readlink()) for link in (process / "fd").iterdir()}:
                    yield process
            except OSError:  # another user's, or one that has ended
                continue


def _other_mpi(rank: int, process: Path) -> OtherMpi:
    program = str((process / "exe").readlink())
    maps = os.fsdecode((process / "maps").read_bytes())
    library = re.search(r"(?m) (/.*/libmpi(ch|_abi)?([-.][^/\n]*)?\.so[^/\n]*)$", maps)
    return OtherMpi(rank, program, library[1] if library else program, "an MPI of the MPICH family")
