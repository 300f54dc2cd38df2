"""A job's `scratch`: inputs go to the nodes' own disks before a launch, and outputs come back.

For each launch the job, or its script's launcher, calls `fetch`, `show` and `bring_back`. Whatever
goes wrong on a node, the run goes on from shared storage, and says so.
"""

import hashlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from aircask.base.checksums import is_settled, stamp_of
from aircask.base.errors import AircaskError, tolerated
from aircask.base.output import say
from aircask.base.processes import patience
from aircask.base.threads import in_background
from aircask.base.words import counted, number, rounded_size, some
from aircask.formats.job import Job
from aircask.launch.agent import Agent
from aircask.launch.agents import Agents
from aircask.launch.keyed import KEY_BYTES
from aircask.launch.scratch import BINDS_FILE, BINDS_VARIABLE
from aircask.launch.scratch.copies import NAME_BYTES, Original, Source
from aircask.launch.scratch.keeper import Keeper, Opened, Task
from aircask.models.interface import Segment
from aircask.models.shared.scratch import LaunchFiles, receive, send
from aircask.plan.parts import bindable_top, mount_point
from aircask.schedulers import allocation_here

# Each copy takes a mount. Apptainer lists them all in one variable, which Linux limits to 128 KiB.
MOST_FILES, MOST_BYTES_OF_NAMES = 1000, 80_000
FROM_SHARED = "shared storage is used"

Answer = TypeVar("Answer")


class Scratch:
    """Without the key, it does nothing."""

    def __init__(self, job: Job, must_stop: Callable[[], bool]) -> None:
        self._job, self._must_stop = job, must_stop
        self._agents: Agents | None = None
        self._nodes: dict[int, str] = {}  # those that have a folder, in the order of the chain
        self._is_begun = self._is_closing = self._has_outputs = False
        self._why_shared = ""  # for the rest of the job
        self._foreseen: Sequence[LaunchFiles] = ()
        self._files = LaunchFiles("")
        self._inputs: dict[str, Original] = {}  # of this launch, by their paths
        self._fetched = ""
        self._busy = threading.Lock()
        self._listener: socket.socket | None = None
        self._warned: set[str] = set()
        self._kind, self._has_most = "", False
        self.address: str | None = None
        self.file_systems: dict[str, str] = {}  # as the record has them, of the last launch
        self._notes: list[str] = []

    def begin(self, segment: Segment, launches: Callable[[], Sequence[LaunchFiles]]) -> None:
        """Before each segment, and before the record reads its inputs."""
        if self._job.scratch and not self._is_begun:
            self._is_begun = True
            self._open(self._job.scratch)
        with self._or_without():
            self._foreseen = launches() if self._agents else ()
        if segment.on_host:
            self._serve()
        elif self._foreseen:
            self.fetch(self._foreseen[0])

    def fetch(self, files: LaunchFiles) -> None:
        """Returns once the inputs are on the nodes. The next launch's then follow unasked."""
        if not self._agents:
            return
        self._files = files
        later = (after for one, after in pairwise(self._foreseen) if one.label == files.label)
        ahead = next(later, LaunchFiles(""))
        began = time.monotonic()
        with self._or_without():
            # Nobody knows how much room the outputs will take.
            room = min(self._ask(Keeper.room)) // (2 if self._takes_outputs() else 1)
            wanted = originals_of(files.inputs, only_settled=False)
            self._inputs = _fitting(wanted, {}, room)
            self._has_most = 2 * _bytes(self._inputs) > _bytes(wanted)
            if left := [one for path, one in wanted.items() if path not in self._inputs]:
                total = sum(one.size for one in left)
                what = f"{counted(len(left), 'input')} ({rounded_size(total)})"
                limit = f"at most {rounded_size(room)} and {MOST_FILES:,} files"
                self._warn(f"for {what} {FROM_SHARED}, since the copies may take {limit}")
            following = _fitting(originals_of(ahead.inputs, only_settled=True), self._inputs, room)
            now = {one.name: one for one in self._inputs.values()}
            self._ask(Keeper.keep, list((now | {o.name: o for o in following.values()}).values()))
            read = self._wait_for(list(now))
            amount = f"{rounded_size(_bytes(now))}, of which {rounded_size(read)} was read"
            self._fetched = f"{amount} from shared storage, after a wait of {_since(began)}"

    def show(self) -> dict[str, str]:
        """Returns the variables with which the launch finds them."""
        self.file_systems.clear()
        with self._or_without():
            if not self._agents or self._must_stop():
                return {}
            self._lay_out_outputs()
            shown = self._ask(Keeper.show, {path: one.name for path, one in self._inputs.items()})
            inputs = f"{counted(min(shown), 'input')} on {counted(len(shown), 'node')}"
            if min(shown) < len(self._inputs):
                inputs += f", out of {len(self._inputs):,}"
            elif self._has_most and len(shown) == len(self._agents.names):
                self.file_systems["input"] = self._kind
            if self._has_outputs:
                self.file_systems["output"] = self._kind
            self._note(f"{inputs}: {self._fetched}" if self._inputs else "no input is copied")
            return {BINDS_VARIABLE: str(self._agents.state / BINDS_FILE)}
        return {}

    def bring_back(self) -> str:
        """Returns why the launch must be made again, if it must. Raises if it cannot be saved."""
        if not self._has_outputs:
            return ""
        self._has_outputs, began, again = False, time.monotonic(), "it had to be given up"
        with self._or_without():
            if self._ask_first(Keeper.was_full):
                again = "it was full"
            else:
                self._ask_first(Keeper.bring_back)
                task, again = self._task(), ""
            self._ask_first(Keeper.drop_outputs)
        if again:
            self._why_shared = f"scratch failed them once: {again}"
            return f"its outputs on scratch are lost, since {again}"
        if task.fault:
            fix = "Make room there, or mend it, and submit the job again."
            place = some(self._files.folders)
            raise AircaskError(f"the outputs cannot be brought back to {place}: {task.fault}", fix)
        outputs = f"{counted(len(task.sizes), 'output')} ({rounded_size(sum(task.sizes))})"
        self._note(f"{outputs} came back, checked and synced, in {_since(began)}")
        return ""

    def take_notes(self) -> list[str]:
        """What has been said since the last call, for the record."""
        notes, self._notes = self._notes, []
        return notes

    def close(self) -> None:
        self._is_closing = True
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)  # which ends `accept`
        with self._busy:
            self._leave()

    def _serve(self) -> None:
        """From now on `ask_job` works for a run with our `address`."""
        if self._agents and not self._listener:
            self.address = f"aircask-{secrets.token_hex(16)}"
            self._listener = socket.socket(socket.AF_UNIX)
            self._listener.bind(f"\0{self.address}")
            self._listener.listen()
            in_background(self._answer, self._listener)

    def _answer(self, listener: socket.socket) -> None:
        with suppress(OSError), listener:
            while line := listener.accept()[0]:
                with tolerated(AircaskError, OSError), line:
                    method, arguments = receive(line)
                    try:
                        if self._must_stop() and method != "bring_back":
                            raise AircaskError("the job is ending")
                        with self._busy:
                            answer = getattr(self, method)(*arguments)
                    except AircaskError as error:
                        answer = error
                    send(line, answer)

    def _open(self, scratch: str) -> None:
        job, allocation = self._job, allocation_here(self._job.hostfile)
        # Slurm may give a step of fewer nodes any of the allocation's.
        count = (job.nodes or 1) if allocation.hosts else allocation.nodes
        self._agents = agents = Agents(allocation, count, with_pmix=False)
        opened: list[Opened] = []
        with self._or_without():
            keys = secrets.token_bytes(2 * KEY_BYTES)
            opened = agents.ask_all(Agent.on_scratch, Keeper.open, scratch, keys, count == 1)
            agents.names = agents.hosts or [one.host for one in opened]
            self._nodes = {n: agents.names[n] for n, one in enumerate(opened) if not one.fault}
            sources = {
                n: (Keeper.follow, Source((self._nodes[m], opened[m].host), opened[m].port))
                for m, n in pairwise(self._nodes)
            }
            agents.ask(Agent.on_scratch, sources)
        if not self._agents:
            return
        for fault in dict.fromkeys(one.fault for one in opened if one.fault):
            names = [agents.names[n] for n, one in enumerate(opened) if one.fault == fault]
            if not (self._nodes or any(one.is_shared for one in opened)):
                fix = "Name a folder that each node has on a disk of its own, or take scratch out."
                raise AircaskError(f"scratch cannot be used: on {some(names)}, {fault}", fix)
            self._warn(f"on {some(names)}, {fault}, so there {FROM_SHARED}")
        self._kind = opened[0].kind
        if any(one.is_memory for one in opened):
            self._warn(f"{scratch} is in memory, of which the copies take at most a quarter")
        if job.scratch_outputs is False:
            self._why_shared = "scratch_outputs is false"
        elif count != (job.nodes or 1):
            self._why_shared = "the job has only a part of its allocation"
        elif not opened[0].takes_outputs:
            state = "in memory" if opened[0].is_memory else "full"
            state = "not usable" if opened[0].fault else state
            self._why_shared = f"{scratch} on {agents.names[0]} is {state}"
        if not self._nodes:
            self._leave()

    def _takes_outputs(self) -> bool:
        return bool(self._files.folders) and not self._why_shared

    def _lay_out_outputs(self) -> None:
        files, why = self._files, self._why_shared or self._files.why_shared
        if self._takes_outputs():
            self._ask_first(Keeper.drop_outputs)  # of a launcher that was killed
            self._ask_first(Keeper.lay_out, files.folders, files.checkpoints)
            why = self._task().fault
            self._has_outputs = not why
            if why:
                self._ask_first(Keeper.drop_outputs)
        if why:
            self._warn(f"outputs go straight to shared storage, since {why}", "")

    def _wait_for(self, names: Sequence[str]) -> int:
        """Returns the bytes that were read from shared storage for them."""
        stall, answers = _Stall(), self._ask(Keeper.standing, names)
        while any(one.waiting for one, _ in answers) and not self._must_stop():
            stall.refuse(sum(one.moved for one, _ in answers))
            answers = self._ask(Keeper.standing, names)
        for node, (standing, link_fault) in zip(self._nodes.values(), answers, strict=True):
            if link_fault:
                self._warn(f"{node} reads shared storage itself, since {link_fault}")
            for fault in standing.faults:
                self._warn(f"{node} has no copy of {fault}")
        return sum(one.read for one, _ in answers)

    def _task(self) -> Task:
        stall = _Stall()
        while not (task := self._ask_first(Keeper.task)).is_over:
            stall.refuse(task.moved)
        return task

    def _ask_first(self, method: Callable[..., Answer], *arguments: object) -> Answer:
        return self._ask(method, *arguments, nodes=[0])[0]

    def _ask(
        self, method: Callable[..., Answer], *arguments: object, nodes: Sequence[int] = ()
    ) -> list[Answer]:
        if self._is_closing or not self._agents:
            raise AircaskError("the job is ending")
        asked = dict.fromkeys(nodes or self._nodes, (method, *arguments))
        return self._agents.ask(Agent.on_scratch, asked)

    @contextmanager
    def _or_without(self) -> Iterator[None]:
        try:
            yield
        except (AircaskError, OSError) as error:
            if not (self._is_closing or self._must_stop()):
                self._warn(f"from here on {FROM_SHARED}: {getattr(error, 'message', error)}")
            self._leave()

    def _leave(self) -> None:
        agents, self._agents, self._has_outputs = self._agents, None, False
        if agents:
            agents.close()

    def _note(self, words: str) -> None:
        say(f"scratch: {words}")
        self._notes.append(f"scratch: {words}")

    def _warn(self, words: str, heading: str = "warning: ") -> None:
        if words not in self._warned:
            self._warned.add(words)
            self._note(heading + words)


class _Stall:
    def __init__(self) -> None:
        self._moved, self._since = -1, time.monotonic()

    def refuse(self, moved: int) -> None:
        if moved != self._moved:
            self._moved, self._since = moved, time.monotonic()
        elif time.monotonic() > self._since + patience():
            raise AircaskError(f"the copying has stood still for {patience():g} s")


def _bytes(originals: dict[str, Original]) -> int:
    return sum(one.size for one in originals.values())


def _since(began: float) -> str:
    return f"{number(time.monotonic() - began, 2)} s"


def originals_of(paths: Iterable[str], only_settled: bool) -> dict[str, Original]:
    """Of those that are files, by their mount points. Two names of one file get one copy."""
    found: dict[str, Original] = {}
    by_version: dict[str, Original] = {}
    for path in (str(mount_point(Path(name))) for name in filter(os.path.isfile, paths)):
        with tolerated(OSError), Path(path).open("rb") as file:  # so that NFS asks its server
            status, real = os.fstat(file.fileno()), Path(path).resolve()
            is_lasting = is_settled(stamp := stamp_of(status))
            if bindable_top(real) and bindable_top(Path(path)) and (is_lasting or not only_settled):
                version = ascii((real, stamp))
                # A file so young could change again and keep its stamp, so its copy serves once.
                name = hashlib.sha256(
                    version.encode() if is_lasting else os.urandom(16)
                ).hexdigest()
                one = Original(name[:NAME_BYTES], path, stamp, status.st_mode & 0o777 | 0o400)
                found[path] = by_version.setdefault(version, one)
    return found


def _fitting(
    wanted: dict[str, Original], held: dict[str, Original], room: int
) -> dict[str, Original]:
    """The largest first, as far as they fit beside those that are `held`."""
    sizes = {one.name: one.size for one in held.values()}
    chosen: dict[str, Original] = {}
    room, letters = room - sum(sizes.values()), MOST_BYTES_OF_NAMES
    for path, one in sorted(wanted.items(), key=lambda pair: -pair[1].size):
        needed, length = one.size * (one.name not in sizes), len(os.fsencode(path)) + 1
        if needed <= max(room, 0) and length <= letters and len(chosen) < MOST_FILES:
            chosen[path], sizes[one.name] = one, one.size
            room, letters = room - needed, letters - length
    return chosen
