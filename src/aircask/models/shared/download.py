"""Fetch files side by side. Each gets its name only once it is whole, checked and on disk.

boto3's transfers neither resume nor check an ETag, so only botocore's requests are used.
"""

import filecmp
import hashlib
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import BinaryIO

from botocore.exceptions import BotoCoreError
from urllib3.exceptions import HTTPError

from aircask.base.aside import move_aside
from aircask.base.errors import AircaskError, tolerated
from aircask.base.groups import grouped
from aircask.base.netcdf_header import damage_of
from aircask.base.output import say, transfer
from aircask.base.paths import too_small
from aircask.base.words import counted, rounded_size
from aircask.models.shared import inputs
from aircask.models.shared.buckets import TRIES, Buckets, explained
from aircask.models.shared.inputs import Entry, Survey

CHUNK = 1 << 20
PIECE = 8 << 20  # of one request. Each connection may hold one in memory.
SECONDS_BETWEEN_UPDATES = 0.2
_ETAG = re.compile(r"([0-9a-f]{32})(?:-([0-9]{1,5}))?")


class _Helpers:
    """The connections that no file is left for. They fetch the pieces ahead in large files."""

    def __init__(self, most: int) -> None:
        self.pool, self.idle = ThreadPoolExecutor(most), threading.Semaphore(0)
        self.stop = threading.Event()
        self._most, self._count = most, 0

    def grow(self, files_left: int) -> None:
        if (more := self._most - files_left - self._count) > 0:
            self._count += more
            self.idle.release(more)


def fetch(found: Survey, buckets: Buckets) -> tuple[list[Entry], list[str]]:
    """Returns what came, and the failures. One file's failure does not stop the others."""
    helpers = _Helpers(buckets.parallel)
    downloads, failures, real = [], [], cache(os.path.realpath)
    for entry in (entry for entry in found.entries if entry.can_be_fetched):
        try:
            downloads.append(_Download(entry, buckets, helpers, real))
        except AircaskError as error:
            failures.append(str(error))
    if disk := too_small((one.target, one.remote.size - one.done) for one in downloads):
        needed, free = rounded_size(disk.needed), rounded_size(disk.free)
        fix = "Make room, shorten the run, or keep the data elsewhere."
        raise AircaskError(f"the files need {needed}, and {disk.folder} has {free} free", fix)
    downloads.sort(key=lambda one: -one.remote.size)  # or the largest could end alone

    total = sum(one.remote.size for one in downloads)
    pool = ThreadPoolExecutor(buckets.parallel)
    helpers.grow(len(downloads))
    try:
        with transfer(f"fetching {counted(len(downloads), 'file')}", total) as show:
            pending = {pool.submit(download.run) for download in downloads}
            while pending:
                ended, pending = wait(pending, SECONDS_BETWEEN_UPDATES)
                failures += filter(None, (future.result() for future in ended))
                helpers.grow(len(pending))
                show(sum(one.done for one in downloads))
    finally:
        helpers.stop.set()
        pool.shutdown(cancel_futures=True)
        helpers.pool.shutdown()
        _remove_leftovers(one.partial for one in downloads if one.has_come)

    came = [one.entry for one in downloads if one.has_come]
    say(f"fetched {inputs.amount(came)}")
    for path in filter(None, (one.aside for one in downloads)):
        say(f"the damaged file is now {path}")
    if failures:
        say("what came is kept, and the same command goes on from there")
    if unchecked := [one.entry for one in downloads if one.has_come and not one.is_checked]:
        found.notes.append(f"the server has no checksum of {inputs.alike(unchecked)}, only a size")
    return came, sorted(failures)


def _remove_leftovers(partials: Iterable[Path]) -> None:
    """Of any version of these files. Each folder is listed once, since it may hold thousands."""
    for folder, ours in grouped(partials, lambda partial: partial.parent).items():
        wanted = {partial.name.rsplit(".", 2)[0] for partial in ours}
        with tolerated(OSError):
            for stale in folder.glob(".*.partial"):
                if stale.name.rsplit(".", 2)[0] in wanted:
                    stale.unlink(missing_ok=True)


class _Sums:
    """The MD5 of each part of a file, from its bytes in order."""

    def __init__(self, sizes: Iterable[int]) -> None:
        self._sizes = iter(sizes)
        self._parts = [hashlib.md5(usedforsecurity=False)]
        self._left = next(self._sizes)

    def add(self, chunk: bytes) -> None:
        rest = memoryview(chunk)
        while len(rest) > self._left and (size := next(self._sizes, 0)):
            self._parts[-1].update(rest[: self._left])
            self._parts.append(hashlib.md5(usedforsecurity=False))
            rest, self._left = rest[self._left :], size
        self._parts[-1].update(rest)
        self._left -= len(rest)

    def match(self, etag: str) -> bool:
        """An ETag is the file's MD5, or for an upload in parts, that of the parts' MD5s."""
        digest, in_parts, _ = etag.partition("-")
        joined = b"".join(part.digest() for part in self._parts)
        whole = hashlib.md5(joined, usedforsecurity=False).digest() if in_parts else joined
        return whole.hex() == digest


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


class _Download:
    """Two commands can share a partial file: both write the same bytes at the same places."""

    def __init__(
        self, entry: Entry, buckets: Buckets, helpers: _Helpers, real: Callable[[str], str]
    ) -> None:
        assert entry.remote and entry.store
        self.entry, self.remote = entry, entry.remote
        self._buckets, self._helpers = buckets, helpers
        named, root = Path(entry.path), real(entry.store.folder)
        self.target = Path(folder := real(str(named.parent)), named.name)
        if not f"{folder}/".startswith(f"{root.rstrip('/')}/"):
            raise AircaskError(
                f"{named} is not fetched: a link leads from {root} out to {self.target.parent}",
                "Bring the file there yourself, or replace the link with a folder.",
            )
        if os.path.lexists(self.target) and not os.path.isfile(self.target):  # noqa: PTH113
            fix = "Move that away."
            raise AircaskError(f"{named} is not fetched: a folder or a link has its name", fix)
        # The start of one version of a file must never get the end of another.
        name, version = (_short_hash(text) for text in (named.name, self.remote.etag))
        self.partial = self.target.with_name(f".{named.name:.50}.{name}.{version}.partial")
        self.aside: Path | None = None  # where a damaged file has gone
        self.has_come = self.is_checked = self._has_ranges = False
        self.done = 0
        with suppress(OSError):
            self.done = self.partial.stat().st_size

    def run(self) -> str | None:
        """Returns what went wrong, if anything."""
        try:
            self.target.parent.mkdir(parents=True, exist_ok=True)
            # Twice, since the fault may lie in what an earlier command left.
            self.has_come = self._try() or self._try()
        except AircaskError as error:
            return str(error)
        except OSError as error:
            return f"cannot write {self.entry.path}: {error.strerror}"
        if not self.has_come:
            return f"{self.remote} came twice with another checksum than the bucket states"
        self.entry.size = self.remote.size
        self.entry.damage = damage_of(self.entry.path) if self.remote.size else ""
        return None

    def _try(self) -> bool:
        descriptor = os.open(self.partial, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        with os.fdopen(descriptor, "r+b") as file, explained(f"cannot fetch {self.remote}"):
            sums = self._new_sums()
            self.done = self._read(file, sums)
            self._receive(file, sums)
            if self.done == self.remote.size and (not sums or self._matches(file, sums)):
                self.is_checked = bool(sums)
                self._settle(file)
                return True
        self.partial.unlink(missing_ok=True)
        return False

    def _receive(self, file: BinaryIO, sums: _Sums | None) -> None:
        """In order, whoever fetched the piece, so that the partial file's length tells all."""
        helpers, size, asked = self._helpers, self.remote.size, self.done
        ahead: deque[Future[list[bytes]]] = deque()
        try:
            while (start := self.done) < size:
                if is_helped := bool(ahead):
                    chunks: Iterable[bytes] = ahead[0].result()
                else:
                    chunks = self._piece(asked := start)
                    asked += PIECE
                for chunk in chunks:
                    while asked < size and self._has_ranges and helpers.idle.acquire(False):
                        ahead.append(helpers.pool.submit(list, self._piece(asked)))
                        asked += PIECE
                    summed = helpers.pool.submit(sums.add, chunk) if sums and is_helped else None
                    self.done += file.write(chunk)
                    if summed:  # beside the writing, since one file's MD5 sets its pace
                        summed.result()
                    elif sums:
                        sums.add(chunk)
                if is_helped:
                    ahead.popleft()
                    helpers.idle.release()
                if self.done < size:  # this starts the writing that fsync would wait for
                    os.posix_fadvise(file.fileno(), start, PIECE, os.POSIX_FADV_DONTNEED)
        finally:
            for piece in ahead:
                piece.add_done_callback(lambda _: helpers.idle.release())
        file.flush()

    def _piece(self, at: int) -> Iterator[bytes]:
        """From a server that knows no ranges, all the rest."""
        size, fruitless = self.remote.size, 0
        end = min(at + PIECE, size)
        while (before := at) < end:
            span = f"bytes={at}-{end - 1 if end < size else ''}"
            body, self._has_ranges = self._buckets.open(self.remote, span)
            skip, end = (0, end) if self._has_ranges else (at, size)
            try:
                while at < end and (chunk := body.read(min(skip or end - at, CHUNK))):
                    self._stop_if_told()
                    if skip:
                        skip -= len(chunk)
                    else:
                        at += len(chunk)
                        yield chunk
            except (BotoCoreError, HTTPError):
                pass  # the next request goes on from here
            finally:
                body.close()
            fruitless = 0 if at > before else fruitless + 1
            if fruitless == TRIES:
                raise AircaskError(f"cannot fetch {self.remote}: the connection keeps breaking")

    def _stop_if_told(self) -> None:
        if self._helpers.stop.is_set():
            raise AircaskError("interrupted")

    def _new_sums(self) -> _Sums | None:
        """None if the server's ETag is no checksum that can be checked."""
        if not (etag := _ETAG.fullmatch(self.remote.etag)):
            return None
        if not etag[2]:
            return _Sums([self.remote.size])
        first, parts = self._size_of_part(1), int(etag[2])
        if not parts or (first == self.remote.size and parts > 1):  # it does not tell of parts
            return None
        # Nearly all uploaders make parts of one size, which saves a request for each.
        return _Sums(repeat(first, parts))

    def _matches(self, file: BinaryIO, sums: _Sums) -> bool:
        etag = self.remote.etag
        if not sums.match(etag) and (parts := etag.partition("-")[2]):
            sums = _Sums(map(self._size_of_part, range(1, int(parts) + 1)))
            self._read(file, sums)
        return sums.match(etag)

    def _size_of_part(self, number: int) -> int:
        part = self._buckets.client.head_object(**self.remote.request, PartNumber=number)
        return int(part["ContentLength"])

    def _read(self, file: BinaryIO, sums: _Sums | None) -> int:
        """Returns how much the file holds, and leaves it at that place."""
        file.seek(0, os.SEEK_SET if sums else os.SEEK_END)
        while sums and (chunk := file.read(CHUNK)):
            self._stop_if_told()
            sums.add(chunk)
        return file.tell()

    def _settle(self, file: BinaryIO) -> None:
        os.fsync(file.fileno())  # or a crash could leave the name without the content
        with suppress(FileNotFoundError):  # another command was quicker
            is_ours = os.path.samestat(os.fstat(file.fileno()), self.partial.lstat())
            # Only now, so that a failed download changes nothing. The bucket's may be no better.
            is_damaged = is_ours and self.entry.damage and damage_of(str(self.target))
            if is_damaged and not filecmp.cmp(self.target, self.partial, shallow=False):
                self.aside = move_aside(self.target)
            if is_ours and not os.path.lexists(self.target):
                self.partial.rename(self.target)
        if not self.target.exists():
            raise AircaskError(f"another command is fetching {self.entry.path} anew")
