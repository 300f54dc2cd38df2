"""What a job asks of each node's scratch. Long work goes on in threads, so it answers at once."""

import os
import pickle
import shutil
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aircask.base.errors import AircaskError, tolerated
from aircask.base.threads import in_background
from aircask.launch.scratch import BINDS_FILE, Shown
from aircask.launch.scratch.copies import Copies, Copy, Original, Source, Standing
from aircask.launch.scratch.disk import Disk, NotLocal, expanded
from aircask.launch.scratch.outputs import Folder, bring_back
from aircask.launch.state import State
from aircask.plan.parts import Bind, mount_point

WAIT_SECONDS = 0.5
LOOK_SECONDS = 0.2
SECONDS_TO_STOP = 5
PROGRAMS = (b"\x7fE", b"#!")


class Opened(NamedTuple):
    host: str
    fault: str = ""
    is_shared: bool = False
    port: int = 0
    is_memory: bool = False
    takes_outputs: bool = False
    kind: str = ""  # of file system


class Task(NamedTuple):
    """How far the work on the outputs is."""

    is_over: bool
    moved: int
    fault: str
    sizes: Sequence[int]  # of the files that are back


class Keeper:
    def __init__(self, state: State) -> None:
        self._state, self._is_open = state, False
        self._folders: list[Folder] = []
        self._checkpoints: Sequence[Path] = ()
        self._thread = threading.Thread()
        self._task = Task(True, 0, "", ())
        self._was_full = False
        self._outputs_end = threading.Event()

    def open(self, scratch: str, keys: bytes, is_alone: bool) -> Opened:
        host = socket.gethostname()
        try:
            self._disk = disk = Disk(expanded(scratch, os.environ), self._state)
        except AircaskError as error:
            return Opened(host, error.message, isinstance(error, NotLocal))
        self._copies, self._is_open = Copies(disk.folder, keys, is_alone), True
        port = self._copies.port.number if self._copies.port else 0
        return Opened(host, "", False, port, disk.memory is not None, disk.takes_outputs, disk.kind)

    def follow(self, source: Source) -> None:
        self._copies.source = source

    def room(self) -> int:
        return self._disk.room(self._copies.held)

    def keep(self, originals: Sequence[Original]) -> None:
        self._copies.keep(originals)

    def standing(self, names: Sequence[str]) -> tuple[Standing, str]:
        return self._copies.standing(names, WAIT_SECONDS), self._copies.link_fault

    def show(self, names: Mapping[str, str]) -> int:
        """To the next launch: the outputs' folders, and at each path the copy of that name.

        Returns how many copies those are.
        """
        copies = {path: self._copies.whole(name) for path, name in names.items()}
        inputs = [
            Bind(str(copy.path), self._behind_links(path), "an input on scratch", read_only=True)
            for path, copy in copies.items()
            if copy and self._can_stand_for(copy, path)
        ]
        outputs = [bind for folder in self._folders for bind in folder.binds()]
        shown = Shown([*outputs, *inputs], [(one.name, one.local) for one in self._folders])
        (self._state.path / BINDS_FILE).write_bytes(pickle.dumps(shown))
        return len(inputs)

    def _behind_links(self, path: str) -> str:
        for folder in self._folders:
            path = folder.behind_link(path)
        return path

    def _can_stand_for(self, copy: Copy, path: str) -> bool:
        with tolerated(OSError), copy.path.open("rb") as file:
            can_run = self._disk.runs_programs or file.read(2) not in PROGRAMS
            return can_run and copy.original.is_unchanged(Path(path).stat())
        return False

    def lay_out(self, folders: Sequence[Path], checkpoints: Sequence[Path]) -> None:
        disk, self._checkpoints = self._disk, [mount_point(c.parent) / c.name for c in checkpoints]
        self._folders = [Folder(name, disk.folder / f"out{n}") for n, name in enumerate(folders)]
        self._was_full, self._outputs_end = False, threading.Event()

        def work() -> Sequence[int]:
            for folder in self._folders:
                folder.lay_out(self._checkpoints, self._moved)
            return ()

        def watch(end: threading.Event) -> None:  # a library may remove what it could not write
            with suppress(OSError):
                while not end.wait(LOOK_SECONDS):
                    self._was_full = self._was_full or disk.is_full()

        self._start(work)
        in_background(watch, self._outputs_end)

    def was_full(self) -> bool:
        """Then no output can be trusted, since not every program notices a failed write."""
        return self._was_full or self._disk.is_full() or self._disk.refuses_writes()

    def bring_back(self) -> None:
        self._start(lambda: bring_back(self._folders, self._checkpoints, self._moved))

    def task(self) -> Task:
        self._thread.join(WAIT_SECONDS)
        return self._task

    def drop_outputs(self) -> None:
        self._outputs_end.set()
        for folder in self._folders:
            shutil.rmtree(folder.local, ignore_errors=True)
        self._folders = []

    def close(self) -> None:
        if self._is_open:
            self._outputs_end.set()
            if self._thread.is_alive():
                self._thread.join(SECONDS_TO_STOP)
            self._copies.close()
            self._disk.close()

    def _moved(self, count: int) -> None:
        if self._outputs_end.is_set():
            raise AircaskError("the job is ending")
        self._task = self._task._replace(moved=self._task.moved + count)

    def _start(self, work: Callable[[], Sequence[int]]) -> None:
        def run() -> None:
            try:
                self._task = Task(True, 0, "", work())
            except (AircaskError, OSError) as error:
                self._task = Task(True, 0, getattr(error, "strerror", None) or str(error), ())

        self._task = Task(False, 0, "", ())
        self._thread = in_background(run)
