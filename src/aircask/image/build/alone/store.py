"""Finished steps and images, kept as a few plain files in one folder, which may be on NFS.

Nothing is locked. A layer is named by its checksum, a note is replaced in one move, and a step is
known by the very layers under it. So builds at once may do a step twice, but cannot mix results.
"""

import errno
import hashlib
import io
import json
import os
import platform
import secrets
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

from aircask.base.checksums import CHUNK_BYTES, file_sha256
from aircask.base.errors import AircaskError, tolerated
from aircask.base.paths import cache_dir, move_durably, write_atomically
from aircask.image.registry import oci

# Homes have quotas on both.
MOST_BYTES = 8 * 10**9
MOST_FILES = 500
ABANDONED_SECONDS = 3600  # for a file that a killed build was writing


class LayerLost(AircaskError):
    """Another build has made room, or the file was damaged."""


@dataclass(frozen=True)
class Image:
    layers: tuple[str, ...]
    environment: dict[str, str] = field(default_factory=dict)
    start: dict[str, list[str]] = field(default_factory=dict)

    def configuration(self) -> bytes:
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        return oci.encode(
            {
                "architecture": oci.ARCHITECTURES[platform.machine()],
                "os": "linux",
                "config": {"Env": variables, **self.start},
                "rootfs": {"type": "layers", "diff_ids": [f"sha256:{x}" for x in self.layers]},
            }
        )

    @property
    def id(self) -> str:
        return hashlib.sha256(self.configuration()).hexdigest()


def own_store() -> "Store":
    """One for each user, since colleagues may share a cache, and layers hold private code."""
    return Store(cache_dir() / "layers" / str(os.geteuid()))


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._used: set[Path] = set()

    def create(self) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)

    def recall(self, question: object) -> Any:
        """What was noted, or None."""
        with tolerated(OSError, ValueError):
            answer = json.loads(self._note(question).read_text())
            self._use(self._note(question))
            return answer
        return None

    def remember(self, question: object, answer: object) -> None:
        write_atomically(self._note(question), json.dumps(answer))
        self._used.add(self._note(question))

    def _note(self, question: object) -> Path:
        return self.folder / f"{hashlib.sha256(oci.encode([1, question])).hexdigest()}.json"

    def image(self, name: str) -> Image | None:
        """By its tag or id, if all of it is still here."""
        found = self.recall(["image", name])
        if not (found and all(map(self.has_layer, found["layers"]))):
            return None
        return Image(tuple(found["layers"]), found["environment"], found["start"])

    def needed(self, name: str) -> Image:
        if image := self.image(name):
            return image
        raise AircaskError(f"the image {name} is no longer in {self.folder}", "Build again.")

    def name(self, image: Image, tag: str) -> None:
        for name in (image.id, tag):
            self.remember(["image", name], asdict(image))

    def has_layer(self, layer: str) -> bool:
        return self._use(self._file(layer))

    def _use(self, file: Path) -> bool:
        """What was used last is dropped last."""
        with tolerated(OSError):
            os.utime(file)
            self._used.add(file)
            return True
        return False

    def _file(self, layer: str) -> Path:
        return self.folder / f"{layer}.tar"

    def add_layer(self, write: Callable[[IO[bytes]], None]) -> str:
        partial = self.folder / f".{secrets.token_hex(8)}.partial"
        try:
            with partial.open("xb", buffering=CHUNK_BYTES) as file:
                write(file)
            layer = file_sha256(partial)
            if not self.has_layer(layer):  # on NFS, replacing it would fail its readers
                move_durably(partial, self._file(layer))
        except OSError as error:
            raise AircaskError(
                f"cannot keep a finished step in {self.folder}: {error}",
                "Make room there, or point AIRCASK_CACHE at a larger disk.",
            ) from None
        finally:
            partial.unlink(missing_ok=True)
        self._used.add(self._file(layer))
        self.make_room()
        return layer

    @contextmanager
    def reading(self, layer: str) -> Iterator[IO[bytes]]:
        path = self._file(layer)
        lost = LayerLost(f"{path} is gone or was damaged", "Build again.")
        try:
            if file_sha256(path) != layer:
                path.unlink()
                raise lost
            with path.open("rb", buffering=CHUNK_BYTES) as file:
                yield file
        except OSError as error:
            # On NFS, a file that another node deletes is gone for those who have it open too.
            if error.errno == errno.ESTALE or not path.exists():
                raise lost from None
            raise

    def make_room(self) -> None:
        """Drop what has been unused for longest, but nothing that this build rests on."""
        found = {}
        for path in self.folder.iterdir():
            with suppress(OSError):  # another build was quicker
                found[path] = path.stat()
        size, count = sum(status.st_size for status in found.values()), len(found)
        for path in sorted(found.keys() - self._used, key=lambda path: found[path].st_mtime_ns):
            if path.suffix == ".partial":
                is_spare = time.time() - found[path].st_mtime > ABANDONED_SECONDS
            else:
                is_spare = count > MOST_FILES or (size > MOST_BYTES and path.suffix == ".tar")
            if is_spare:
                with tolerated(OSError):
                    path.unlink()
                size, count = size - found[path].st_size, count - 1

    def export(self, image: Image, archive: Path) -> None:
        """As `docker save` would."""
        files = [f"{layer}.tar" for layer in image.layers]
        contents = [{"Config": f"{image.id}.json", "RepoTags": [], "Layers": files}]
        with tarfile.open(archive, "w") as tar:
            _add(tar, "manifest.json", io.BytesIO(oci.encode(contents)))
            _add(tar, f"{image.id}.json", io.BytesIO(image.configuration()))
            for layer in dict.fromkeys(image.layers):
                with self.reading(layer) as file:
                    _add(tar, f"{layer}.tar", file)


def _add(tar: tarfile.TarFile, name: str, content: IO[bytes]) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = content.seek(0, os.SEEK_END)
    content.seek(0)
    tar.addfile(entry, content)
