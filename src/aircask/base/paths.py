"""Where aircask keeps things, and how it writes them."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TextIO

from aircask.base.access import create
from aircask.base.errors import InputError, tolerated

IN_MEMORY = ("tmpfs", "ramfs")  # kinds of file system


def shipped(folder: Literal["containers", "hooks", "recipes", "runscripts"]) -> Path:
    """One of the project's data folders: inside an installed wheel, or at a checkout's top."""
    package = Path(__file__).resolve().parents[1]
    installed = package / "_data" / folder
    return installed if installed.is_dir() else package.parents[1] / folder


def cache_dir() -> Path:
    """Home of everything that can be made again. Not created here."""
    if chosen := os.environ.get("AIRCASK_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aircask"


def site_dirs(kind: str) -> list[Path]:
    """Folders with a site's or user's own files of one kind, most important first."""
    if chosen := os.environ.get("AIRCASK_CONFIG"):
        roots = [Path(root).expanduser().absolute() for root in chosen.split(":") if root]
    else:
        user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        roots = [user / "aircask", Path("/etc/aircask")]
    return [root / kind for root in roots]


def sync(path: Path) -> None:
    """Put a file's content, or a folder's names, on disk. A lost node takes the rest with it."""
    # Some file systems cannot sync a folder, and a folder need not be readable.
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if not (error.errno in (errno.EINVAL, errno.EACCES) and path.is_dir()):
            raise


def move_durably(source: Path, target: Path) -> None:
    """After a crash, `target` is what it was or all of `source`; after this returns, the latter."""
    sync(source)
    source.replace(target)
    sync(target.parent)


def is_stream(path: Path) -> bool:
    """A device, pipe or socket, or a name such as /dev/stdout. None may be moved or replaced."""
    with tolerated(OSError, RuntimeError):
        if stat.S_IFMT(path.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            return True
        while path.is_symlink():
            if path.parent.resolve().match("/proc/*/fd"):
                return True
            path = path.parent / path.readlink()
    return False


def open_stream(path: Path) -> TextIO:
    if path.is_block_device():
        raise InputError(f"{path} is a disk", "Name a file.")
    try:  # without waiting for ever
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:
        is_unread = error.errno == errno.ENXIO and path.is_fifo()
        reason = "nothing reads that pipe" if is_unread else error.strerror
        raise InputError(f"cannot write to {path}: {reason}") from None
    os.set_blocking(descriptor, True)
    return os.fdopen(descriptor, "w", encoding="utf-8")


def check_output(output: Path, kind: str, mark: bytes) -> None:
    """For the option -o. Only an earlier output, known by `mark` near its start, may give way."""
    if output.exists() and not output.is_file():
        raise InputError(f"{output} is not a file", "Give -o a file's name.")
    if not output.parent.is_dir():
        raise InputError(f"there is no folder {output.parent}", "Make it, or change -o.")
    if not os.access(output.parent, os.W_OK | os.X_OK):
        raise InputError(f"cannot write in {output.parent}", "Change -o.")
    if output.exists() and output.stat().st_size and not is_marked(output, mark):
        raise InputError(f"{output} exists and is not {kind}", "Move it, or change -o.")


def is_marked(path: Path, mark: bytes) -> bool:
    with path.open("rb") as file:
        return mark in file.read(256)


@contextmanager
def replacing(path: Path, made_from: Iterable[Path] = (), mode: int = 0o666) -> Iterator[Path]:
    """Yield an empty scratch file that becomes `path` only if the block succeeds.

    It has the mode and group of the file that it replaces, and no more readers than its sources.
    """
    if is_stream(path):
        raise InputError(f"{path} is a device, pipe or socket", "Name an ordinary file.")
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    earlier = path if path.is_file() else None
    try:
        create(scratch, made_from, mode, like=earlier)
        yield scratch
        with tolerated(OSError):
            if earlier and not earlier.stat().st_mode & stat.S_IWUSR:
                scratch.chmod(scratch.stat().st_mode & ~stat.S_IWUSR)
        move_durably(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, text: str, made_from: Iterable[Path] = ()) -> None:
    """A pipe or a device is written to as it is."""
    if is_stream(path):
        with open_stream(path) as stream:
            stream.write(text)
        return
    with replacing(path, made_from) as scratch:
        scratch.write_text(text, encoding="utf-8")


@dataclass
class Disk:
    folder: Path
    free: int
    needed: int = 0


def too_small(sizes: Iterable[tuple[Path, int]]) -> Disk | None:
    """The first without room for its share of these files, whose folders may lead to several."""
    disks: dict[int, Disk] = {}
    for file, size in sizes:
        folder = next(filter(os.path.isdir, file.parents))
        if (device := folder.stat().st_dev) not in disks:
            disks[device] = Disk(folder, shutil.disk_usage(folder).free)
        disks[device].needed += size
    return next((disk for disk in disks.values() if disk.needed > disk.free), None)
