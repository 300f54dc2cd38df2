"""A job's private folder under `scratch` on one node, and how much it may hold."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from aircask.base.errors import AircaskError
from aircask.base.paths import IN_MEMORY
from aircask.host import sysfs
from aircask.launch.state import State, hold, remove_abandoned

SHARED = re.compile(
    r"nfs4?|lustre|gpfs|beegfs|panfs|ceph|cifs|smb3|wekafs|9p|virtiofs|dvs|fuse\.(?!fuse-overlay).+"
)
SHARE_OF_MEMORY = 4  # a quarter
SHARE_LEFT_FREE = 10  # a tenth
NEARLY_FULL_BYTES = 64 << 20
LOCK = "scratch.lock"
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})", re.ASCII)


class NotLocal(AircaskError):
    pass


def expanded(text: str, environ: Mapping[str, str]) -> Path:
    def value(found: re.Match[str]) -> str:
        if not environ.get(name := found[1] or found[2]):
            raise AircaskError(f"${name} is not set")
        return environ[name]

    if not (path := Path(_VARIABLE.sub(value, text))).is_absolute():
        raise AircaskError(f"{text} is {path}, which is not a whole path")
    return path


class Disk:
    def __init__(self, top: Path, state: State) -> None:
        self.top = top
        self._made = list(takewhile(lambda one: not one.exists(), (top, *top.parents)))
        self.kind = sysfs.file_system_of(top)
        if SHARED.fullmatch(self.kind):
            raise NotLocal(f"{top} is on {self.kind}, and not on a disk of the node's own")
        if self._made and len(self._made[-1].parts) == 2:  # a disk that is not mounted
            raise AircaskError(f"there is no {self._made[-1]}")
        try:
            top.mkdir(parents=True, exist_ok=True)
            remove_abandoned(top, LOCK)
            self.folder = state.folder_on_disk(top)
            self._lock = hold(self.folder / LOCK)
        except OSError as error:
            raise AircaskError(f"cannot write in {top}: {error.strerror}") from None
        self.runs_programs = not os.statvfs(top).f_flag & os.ST_NOEXEC
        self.memory = _usable_memory() // SHARE_OF_MEMORY if self.kind in IN_MEMORY else None

    def room(self, held: int) -> int:
        """For copies, with those that are `held` already."""
        usage = shutil.disk_usage(self.folder)
        room = usage.free + held
        room -= room // SHARE_LEFT_FREE
        return room if self.memory is None else min(room, self.memory)

    @property
    def takes_outputs(self) -> bool:
        """Nobody knows their size, so they must not be able to take the model's memory."""
        is_bounded = self.memory is None or 0 < shutil.disk_usage(self.folder).total <= self.memory
        return is_bounded and not self.is_full()

    def is_full(self) -> bool:
        usage = shutil.disk_usage(self.folder)
        return usage.free <= min(NEARLY_FULL_BYTES, usage.total // 50)

    def refuses_writes(self) -> bool:
        """As at the end of a quota, which the free space does not show."""
        try:
            with (probe := self.folder / "probe").open("wb") as file:
                file.write(os.urandom(1 << 14))
                file.flush()
                os.fsync(file.fileno())
            probe.unlink()
        except OSError:
            return True
        return False

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self._lock.close()
        with suppress(OSError):  # another job is using it
            for folder in self._made:
                folder.rmdir()


def _usable_memory() -> int:
    """Files in memory count against the limit of the job's control group."""
    limits = [int(sysfs.entry(Path("/proc/meminfo"), "MemAvailable").split()[0]) << 10]
    for line in sysfs.text(Path("/proc/self/cgroup")).splitlines():
        _, controllers, name = line.split(":", 2)
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        for group in (Path(name), *Path(name).parents):
            limits += filter(
                None, [sysfs.number(Path(f"/sys/fs/cgroup/{controllers}{group}", file))]
            )
    return min(limits)
