"""One node's copies of the inputs.

The nodes form a chain. The first reads shared storage, and each passes a file on to the next as
it arrives, so that any number of nodes take about as long as one. A node that the one before it
fails reads the original itself.
"""

import hashlib
import logging
import os
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from aircask.base.checksums import CHUNK_BYTES, Stamp, is_settled, remember, stamp_of
from aircask.base.errors import AircaskError
from aircask.base.processes import patience
from aircask.base.threads import in_background
from aircask.launch.keyed import Broken, Port, call, received

STREAMS = 4
NAME_BYTES = DIGEST_BYTES = 32
SECONDS_FOR_ORDERS = 10
NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

log = logging.getLogger("aircask")


class Original(NamedTuple):
    name: str  # of its copies. It differs for each version of the file.
    path: str
    stamp: Stamp
    mode: int = 0o400

    @property
    def size(self) -> int:
        return self.stamp[1]

    def is_unchanged(self, status: os.stat_result) -> bool:
        """Not by the inode, which some file systems number otherwise on each node."""
        return stamp_of(status)[1:] == self.stamp[1:]


class Source(NamedTuple):
    """The node before this one in the chain."""

    hosts: tuple[str, ...]  # its names, of which any may lead there
    port: int


class Standing(NamedTuple):
    """Of some of the copies."""

    waiting: int  # files
    moved: int  # bytes of all copies, which grow while anything happens
    read: int  # bytes of these that this node took from shared storage
    faults: tuple[str, ...]


@dataclass
class Copy:
    original: Original
    path: Path
    is_begun: bool = False
    written: int = 0
    read: int = 0  # from shared storage, and not yet told
    digest: bytes = b""  # once it is whole
    fault: str = ""

    @property
    def is_over(self) -> bool:
        return bool(self.digest or self.fault)

    @property
    def is_good(self) -> bool:
        """Sites clean their scratch folders, and so do programs."""
        return not self.fault and (not self.digest or self.path.exists())


class Copies:
    def __init__(self, folder: Path, keys: bytes, is_alone: bool) -> None:
        self._folder, self._keys = folder, keys
        self._copies: dict[str, Copy] = {}
        self._changed = threading.Condition()
        self._moved = 0
        self.source: Source | None = None
        self.link_fault = ""
        self.port = None if is_alone else Port(keys, NAME_BYTES, self._serve)
        for _ in range(STREAMS):
            in_background(self._work)

    @property
    def held(self) -> int:
        return sum(copy.written for copy in self._copies.values() if not copy.fault)

    def keep(self, originals: Sequence[Original]) -> None:
        """Have these, in this order, and no others."""
        with self._changed:
            had, self._copies = self._copies, {}
            for one in originals:
                is_good = one.name in had and had[one.name].is_good
                copy = had.pop(one.name) if is_good else Copy(one, self._folder / one.name)
                self._copies[one.name] = copy
            for copy in had.values():
                self._fail(copy, "it is no longer needed")
            self._changed.notify_all()

    def standing(self, names: Sequence[str], seconds: float) -> Standing:
        """Waits that long for them. The reading of a copy is told once, when all are over."""
        with self._changed:
            copies = [self._copies[name] for name in names]
            is_over = self._changed.wait_for(lambda: all(c.is_over for c in copies), seconds)
            read = sum(copy.read for copy in copies)
            for copy in copies if is_over else ():
                copy.read = 0
            faults = tuple(f"{c.original.path}: {c.fault}" for c in copies if c.fault)
            return Standing(sum(not c.is_over for c in copies), self._moved, read, faults[:1])

    def whole(self, name: str) -> Copy | None:
        copy = self._copies.get(name)
        return copy if copy and copy.digest and copy.is_good else None

    def close(self) -> None:
        self.keep(())
        if self.port:
            self.port.close()

    def _fail(self, copy: Copy, fault: str) -> None:
        with self._changed:
            if not copy.fault:  # or its name may be a newer copy's by now
                copy.fault = fault
                with suppress(OSError):
                    copy.path.unlink()
            self._changed.notify_all()

    def _next(self) -> Copy | None:
        return next((copy for copy in self._copies.values() if not copy.is_begun), None)

    def _work(self) -> None:
        while True:
            with self._changed:
                copy = self._changed.wait_for(self._next)
                assert copy
                copy.is_begun = True
                try:  # under the lock, so that nothing is made once it has been dropped
                    file = os.open(copy.path, NEW_FILE, copy.original.mode)
                except OSError as error:
                    self._fail(copy, error.strerror or str(error))
                    continue
            try:
                self._fill(copy, file)
            except (OSError, AircaskError) as error:
                self._fail(copy, getattr(error, "strerror", None) or str(error))
            finally:
                os.close(file)

    def _fill(self, copy: Copy, file: int) -> None:
        digest = hashlib.sha256()

        def write(chunks: Iterator[bytes]) -> None:
            for chunk in chunks:
                if copy.fault:
                    raise AircaskError(copy.fault)
                digest.update(chunk)
                with open(file, "wb", closefd=False) as stream:
                    stream.write(chunk)
                with self._changed:
                    copy.written += len(chunk)
                    self._moved += len(chunk)
                    self._changed.notify_all()

        theirs = None
        try:
            if source := self.source:
                with self._call(source, copy.original) as line:
                    write(received(line, copy.original.size))
                    theirs = b"".join(received(line, DIGEST_BYTES))
        except Broken as error:
            log.debug("%s is read from shared storage: %s", copy.original.path, error)
            if copy.written:  # what has come is unchecked, and has been passed on
                raise AircaskError(f"the node before this one broke off: {error}") from None
        if theirs is None:
            was_settled = is_settled(copy.original.stamp)
            write(_read(copy))
            if was_settled:  # so that the record need not read it again
                remember(Path(copy.original.path), copy.original.stamp, digest.hexdigest())
        elif theirs != digest.digest():
            raise AircaskError("it was damaged on the way from the node before this one")
        os.utime(file, ns=(copy.original.stamp[2], copy.original.stamp[2]))
        with self._changed:
            copy.digest = digest.digest()
            self._changed.notify_all()

    def _call(self, source: Source, original: Original) -> socket.socket:
        for host in source.hosts:
            with suppress(OSError):
                return call(host, source.port, self._keys, original.name.encode(), patience())
        self.source, self.link_fault = None, f"it cannot call {source.hosts[0]}"
        raise Broken(self.link_fault)

    def _serve(self, name: bytes, line: socket.socket) -> None:
        line.settimeout(patience())
        with self._changed:  # the caller may have had its orders first
            self._changed.wait_for(lambda: name.decode() in self._copies, SECONDS_FOR_ORDERS)
            if not (copy := self._copies.get(name.decode())):
                return
        sent = 0
        while (written := self._written_beyond(sent, copy)) > sent:
            with copy.path.open("rb") as file:
                if not (count := line.sendfile(file, sent, written - sent)):
                    return
            sent += count
        if not copy.fault:
            line.sendall(copy.digest)

    def _written_beyond(self, sent: int, copy: Copy) -> int:
        """Waits for more, unless there will be none."""
        with self._changed:
            self._changed.wait_for(lambda: copy.is_over or copy.written > sent)
            return sent if copy.fault else copy.written


def _read(copy: Copy) -> Iterator[bytes]:
    original = copy.original
    with Path(original.path).open("rb", buffering=0) as file:
        is_same = original.is_unchanged(os.fstat(file.fileno()))
        while is_same and (chunk := file.read(min(CHUNK_BYTES, original.size - copy.written))):
            copy.read += len(chunk)
            yield chunk
        is_same = is_same and original.is_unchanged(os.fstat(file.fileno()))
        if not is_same or copy.written != original.size:
            raise AircaskError("it has changed")
