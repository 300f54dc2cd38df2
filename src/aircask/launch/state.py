"""A run's private folder on a node. It lives in memory, and never outlives the run for long."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path
from typing import IO

from aircask.base.errors import AircaskError, tolerated
from aircask.base.locks import lock
from aircask.base.paths import shipped

PARENT = Path("/dev/shm")
PREFIX = "aircask-"
LOCK = "lock"
HOOKS = (
    *("rank", "mpirun-input", "mpirun-node", "mpirun-relay"),
    *("inherited.sh", "inherited/variables.sh", "inherited/openmpi.sh", "inherited/mpich.sh"),
)


def new_state_path() -> Path:
    return PARENT / f"{PREFIX}{secrets.token_hex(6)}"


class State:
    def __init__(self, path: Path) -> None:
        remove_abandoned(PARENT, LOCK)
        self.path = path
        try:
            path.mkdir(mode=0o700)
        except OSError as error:
            raise AircaskError(
                f"cannot write in {PARENT}: {error.strerror}",
                "MPI needs it too. Ask your administrator to mount a tmpfs there with mode 1777.",
            ) from None
        self._lock = hold(path / LOCK)
        for hook in HOOKS:
            (path / hook).parent.mkdir(exist_ok=True)
            shutil.copyfile(shipped("hooks") / hook, path / hook)

    def folder_on_disk(self, parent: Path | None) -> Path:
        """A new folder for what is too large for memory. It is removed with this one."""
        folder = Path(tempfile.mkdtemp(prefix=f"{self.path.name}-", dir=parent))
        remove_with(self.path, folder)
        return folder

    def claim(self, job: str, cpus: Set[int]) -> frozenset[int]:
        """Take these CPUs in place of any earlier ones. Returns those of the job's other runs."""
        (self.path / "claiming").write_text(" ".join(map(str, cpus)))
        (self.path / "claiming").rename(self.path / f"cpus.{job}")
        remove_abandoned(PARENT, LOCK)
        taken: set[int] = set()
        for other in _own_folders(PARENT):
            # One without a lock could not be told from what a killed run has left.
            if other != self.path and (other / LOCK).exists():
                with suppress(FileNotFoundError):
                    taken.update(map(int, (other / f"cpus.{job}").read_text().split()))
        return frozenset(taken)

    def remove(self) -> None:
        _remove(self.path)
        self._lock.close()


def remove_with(state: Path, folder: Path) -> None:
    """Have a folder removed with the run's own, whose name must begin this one's."""
    (state / f"disk.{folder.name}").symlink_to(folder)


def write_shell(path: Path, text: str) -> None:
    # Arguments and variables need not be valid UTF-8.
    path.write_bytes(os.fsencode(text))


def _remove(path: Path) -> None:
    for link in path.glob("disk.*"):
        folder = link.readlink()
        if folder.name.startswith(path.name):
            shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(path, ignore_errors=True)


def _own_folders(parent: Path) -> Iterator[Path]:
    for path in parent.glob(f"{PREFIX}*"):
        with tolerated(OSError):
            if path.lstat().st_uid == os.geteuid() and not path.is_symlink():
                yield path


def hold(lock_file: Path) -> IO[str]:
    """Its folder is in use until this is closed. Without locks, it is never taken for abandoned."""
    # Named only once it is held, so that no other run can take the folder for abandoned.
    file = lock_file.with_name("locking").open("w")
    if lock(file) == "ours":
        lock_file.with_name("locking").rename(lock_file)
    return file


def remove_abandoned(parent: Path, lock_name: str) -> None:
    """Clear up after this user's runs that were killed outright, or went down with the node."""
    for path in _own_folders(parent):
        with tolerated(OSError), (path / lock_name).open() as held:
            if lock(held) == "ours":
                _remove(path)
