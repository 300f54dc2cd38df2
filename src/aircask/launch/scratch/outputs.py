"""Folders of outputs that stand on the node's disk for one launch, and their way back.

In the container a local folder covers the real one. It begins with a link to each of that one's
files, so the program finds all that was there, and whatever is no such link afterwards is new.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from aircask.base.checksums import CHUNK_BYTES, Stamp, stamp_of
from aircask.base.errors import AircaskError
from aircask.base.paths import sync
from aircask.plan.parts import Bind, mount_point

# Where the container shows the real folders. A program that empties $TMPDIR must not get there.
BEHIND = Path("/.aircask-shared")
ON_THE_WAY = Path(".aircask/returning")  # in the real folder, and no part of any record
MOST_SUBFOLDERS = 100  # each takes a mount

Moved = Callable[[int], None]  # is told of each step's bytes, and may raise to end the work


class Folder:
    def __init__(self, name: Path, local: Path) -> None:
        self.name, self.real = name, mount_point(name)
        self.local, self._behind = local, BEHIND / local.name
        self._subfolders: list[str] = []
        self._at_first: dict[Path, Stamp] = {}

    def lay_out(self, checkpoints: Sequence[Path], moved: Moved) -> None:
        """A checkpoint is copied, since a write through a link would reach it before the rest."""
        self.clear_the_way()
        self.local.mkdir()
        for entry in self.real.iterdir():
            own = self.local / entry.name
            if entry in checkpoints:
                _copy(entry, own, moved)
            elif entry.is_symlink():
                own.symlink_to(entry.readlink())
            elif entry.is_dir():
                own.mkdir()
                self._subfolders.append(entry.name)
            else:
                own.symlink_to(self._behind / entry.name)
            self._at_first[own] = stamp_of(own.lstat())
            moved(1)
        if len(self._subfolders) > MOST_SUBFOLDERS:
            raise AircaskError(f"{self.real} has more than {MOST_SUBFOLDERS} folders in it")

    def binds(self) -> Iterator[Bind]:
        reason = "outputs on scratch"
        yield Bind(str(self.real), str(self._behind), reason)
        yield Bind(str(self.local), str(self.real), reason)
        for name in self._subfolders:
            yield Bind(str(self.real / name), str(self.real / name), reason)

    def behind_link(self, path: str) -> str:
        """Where the container has that file, if it is one of this folder's own."""
        return str(self._behind / Path(path).name) if Path(path).parent == self.real else path

    def send(self, moved: Moved) -> list[tuple[Path, Path]]:
        """Copy what is new to shared storage. Returns where each waits, and where it belongs."""
        waiting = self.real / ON_THE_WAY
        waiting.mkdir(0o700, parents=True, exist_ok=True)
        sent: list[tuple[Path, Path]] = []
        for own in sorted(self._walk(self.local)):
            name, on_the_way = own.relative_to(self.local), waiting / str(len(sent))
            if self._at_first.get(own) == stamp_of(status := own.lstat()):
                continue
            if stat.S_ISDIR(status.st_mode):
                (self.real / name).mkdir(stat.S_IMODE(status.st_mode) | 0o700, exist_ok=True)
                sync((self.real / name).parent)
                continue
            if stat.S_ISREG(status.st_mode):
                _copy_checked(own, on_the_way, moved)
            elif not stat.S_ISLNK(status.st_mode):
                continue
            elif (target := own.readlink()).parent != self._behind:
                on_the_way.symlink_to(target)
            elif target.name != str(name):  # the program has renamed an old file
                _copy_checked(self.real / target.name, on_the_way, moved)
            else:
                continue
            sent.append((on_the_way, self.real / name))
        return sent

    def _walk(self, folder: Path) -> Iterator[Path]:
        """Unlike rglob, it passes over no folder that it cannot read."""
        for entry in folder.iterdir():
            yield entry
            if entry.is_dir() and not entry.is_symlink():
                yield from self._walk(entry)

    def clear_the_way(self) -> None:
        shutil.rmtree(self.real / ON_THE_WAY, ignore_errors=True)
        if ON_THE_WAY.parts[0] not in self._subfolders:
            with suppress(OSError):
                (self.real / ON_THE_WAY).parent.rmdir()


def bring_back(folders: Sequence[Folder], checkpoints: Sequence[Path], moved: Moved) -> list[int]:
    """Returns the files' sizes. Whatever cuts this off, no checkpoint is ahead of the others."""
    try:
        sent = [pair for folder in folders for pair in folder.send(moved)]
        sizes = [waiting.lstat().st_size for waiting, _ in sent]
        sent.sort(key=lambda pair: os.path.lexists(pair[1]))  # a renamed file before its successor
        for is_checkpoint in (False, True):
            turn = [pair for pair in sent if (pair[1] in checkpoints) == is_checkpoint]
            for waiting, place in turn:
                moved(1)
                waiting.replace(place)
            for parent in {place.parent for _, place in turn}:
                sync(parent)
        return sizes
    finally:
        for folder in folders:
            folder.clear_the_way()


def _copy(source: Path, target: Path, moved: Moved) -> bytes:
    """With its time and mode, and synced. Returns the checksum of what was read."""
    digest, status = hashlib.sha256(), source.stat()
    target.touch(stat.S_IMODE(status.st_mode) | 0o600, exist_ok=False)
    with source.open("rb") as reading, target.open("wb") as writing:
        while chunk := reading.read(CHUNK_BYTES):
            digest.update(chunk)
            writing.write(chunk)
            if writing.tell() % (256 * CHUNK_BYTES) == 0:  # or one last sync could seem to hang
                os.fdatasync(writing.fileno())
            moved(len(chunk))
        writing.flush()
        os.utime(writing.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        os.fsync(writing.fileno())
    return digest.digest()


def _copy_checked(source: Path, target: Path, moved: Moved) -> None:
    expected, digest = _copy(source, target, moved), hashlib.sha256()
    with target.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # to read what the server has
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
            moved(len(chunk))
    if digest.digest() != expected:
        raise AircaskError(f"the copy of {source.name} on shared storage differs from it")
