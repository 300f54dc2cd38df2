"""SHA-256 of many files at once. A large file is read once for as long as it stays untouched."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from aircask.base.errors import tolerated
from aircask.base.locks import lock
from aircask.base.paths import cache_dir
from aircask.base.signals import Flag
from aircask.base.words import rounded_size

SMALL_BYTES = 1 << 20  # quicker to read than to look up
CHUNK_BYTES = 1 << 20
WORTH_A_WORD_BYTES = 1 << 30
READERS = 16  # also on few cores, since a parallel file system serves each stream slowly
# Lustre's times are whole seconds, so a younger file could change again and keep its stamp.
SETTLED_NS = 2 * 10**9
SLOWEST_BYTES_PER_SECOND = 20e6

Stamp = tuple[int, int, int, int]


def stamp_of(status: os.stat_result) -> Stamp:
    """Without the device, whose number differs from node to node. No user can set a ctime."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_settled(stamp: Stamp) -> bool:
    """Whether any further change will show in the stamp."""
    return time.time_ns() - stamp[3] > SETTLED_NS


def remember(path: Path, stamp: Stamp, checksum: str) -> None:
    """Of a file that was settled, and has been read for another purpose."""
    with tolerated(OSError):
        if stamp[1] > SMALL_BYTES:
            (memo := _memo(path)).parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(_line(stamp, checksum))


def file_sha256(path: Path) -> str:
    """Read afresh, whatever is remembered."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(
    paths: Iterable[Path], say: Callable[[str], None], stop: Flag | None = None
) -> dict[Path, str]:
    """Leaves out what is no readable file or changes meanwhile. `stop` ends the long reads."""
    found: dict[Path, str | None] = {}
    unread: dict[Path, int] = {}
    for path in paths:
        with tolerated(OSError):
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                continue
            if status.st_size <= SMALL_BYTES:
                found[path] = _read(path, status, None)
            elif known := _recall(path, status):
                found[path] = known
            else:
                unread[path] = status.st_size
    if unread and not (stop and stop.is_set()):
        if (total := sum(unread.values())) > WORTH_A_WORD_BYTES:
            say(f"reading {rounded_size(total)} for checksums, which are then remembered")
        largest_first = sorted(unread, key=unread.__getitem__, reverse=True)
        found |= _in_parallel(largest_first, stop or Flag())
    return {path: checksum for path, checksum in found.items() if checksum}


def _in_parallel(paths: list[Path], stop: Flag) -> dict[Path, str | None]:
    from concurrent.futures import ThreadPoolExecutor  # most launches never need it

    with ThreadPoolExecutor(READERS) as pool:
        try:
            return dict(zip(paths, pool.map(lambda p: _read_once(p, stop), paths), strict=True))
        except BaseException:  # Ctrl-C must not wait for the readers
            stop.set()
            raise


def _read_once(path: Path, stop: Flag) -> str | None:
    with tolerated(OSError):
        status = path.stat()
        if not is_settled(stamp_of(status)) or stop.is_set():
            return _read(path, status, stop)
        with _turn(_memo(path), status.st_size / SLOWEST_BYTES_PER_SECOND + 10, stop) as memo:
            if known := _recall(path, status):
                return known
            checksum = _read(path, status, stop)
            if checksum and memo is not None:
                with tolerated(OSError):
                    os.pwrite(memo, _line(stamp_of(status), checksum).encode(), 0)
            return checksum
    return None


def _read(path: Path, before: os.stat_result, stop: Flag | None) -> str | None:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        # By its size, since some files of /proc never end.
        for _ in range(0, before.st_size, CHUNK_BYTES):
            if stop and stop.is_set():
                return None
            digest.update(file.read(CHUNK_BYTES))
        whole = file.tell() == before.st_size
        unchanged = stamp_of(os.fstat(file.fileno())) == stamp_of(before)
    return digest.hexdigest() if whole and unchanged else None


def _memo(path: Path) -> Path:
    name = hashlib.sha256(bytes(path.resolve())).hexdigest()
    return cache_dir() / "checksums" / name[:2] / name[2:]


def _line(stamp: Stamp, checksum: str) -> str:
    return f"{':'.join(map(str, stamp))} {checksum}\n"


def _recall(path: Path, status: os.stat_result) -> str | None:
    with tolerated(OSError, ValueError):
        line = re.match(_line(stamp_of(status), "([0-9a-f]{64})"), _memo(path).read_text())
        return line[1] if line else None
    return None


@contextmanager
def _turn(memo: Path, patience: float, stop: Flag) -> Iterator[int | None]:
    """Jobs that start together wait for each other's reading, unless that seems to be stuck."""
    try:
        memo.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(memo, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError:  # compute nodes may see the cache read-only
        yield None
        return
    try:
        deadline = time.monotonic() + patience
        while lock(descriptor) == "taken" and time.monotonic() < deadline:
            if stop.is_set():
                break
            time.sleep(0.05)
        yield descriptor
    finally:
        os.close(descriptor)
