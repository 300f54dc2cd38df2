"""What a step changed in a tree of files, as an OCI layer: a tar file that also names deletions."""

import hashlib
import os
import shutil
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from aircask.base.checksums import CHUNK_BYTES, Stamp, file_sha256, stamp_of
from aircask.base.errors import AircaskError

DELETED = ".wh."  # before the name

Listing = Mapping[str, Stamp]


def walk(root: Path, folder: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Each folder before what it holds, and in an order that no file system decides."""
    for entry in sorted(os.scandir(root / folder), key=lambda entry: entry.name):
        name, status = folder + entry.name, entry.stat(follow_symlinks=False)
        yield name, status
        if stat.S_ISDIR(status.st_mode):
            yield from walk(root, f"{name}/")


def listing(root: Path) -> Listing:
    """Returns only when any further change would show, which on Lustre can take a second."""
    found = {name: stamp_of(status) for name, status in walk(root)}
    first = _clock(root.parent)
    deadline = time.monotonic() + 3
    while _clock(root.parent) == first and time.monotonic() < deadline:
        time.sleep(0.005)
    return found


def _clock(folder: Path) -> int:
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.fstat(file.fileno()).st_ctime_ns


def content_sha256(path: Path) -> str:
    """Of a file or a tree: names, modes and contents, but no dates."""
    digest = hashlib.sha256()
    for name, status in walk(path) if path.is_dir() else [("", path.stat())]:
        content = ""
        if stat.S_ISREG(status.st_mode):
            content = file_sha256(path / name)
        elif stat.S_ISLNK(status.st_mode):
            content = str((path / name).readlink())
        digest.update(os.fsencode(f"{name}\0{status.st_mode}\0{content}\0"))
    return digest.hexdigest()


def pack_changes(root: Path, before: Listing, output: IO[bytes]) -> None:
    """Every file becomes root's, since there was no other owner to give it to."""
    now = dict(walk(root))
    changed = {name for name, status in now.items() if before.get(name) != stamp_of(status)}
    if misread := [name for name in changed if _split(name)[1].startswith(DELETED)]:
        raise AircaskError(f"an image cannot hold /{misread[0]}: its name marks a deletion")
    folders = {"", *(name for name, status in now.items() if stat.S_ISDIR(status.st_mode))}
    gone = [(folder, own) for folder, own in map(_split, before - now.keys()) if folder in folders]
    deletions = {f"{folder}/{DELETED}{own}".lstrip("/") for folder, own in gone}
    names = changed | deletions
    for name in list(names):
        while (name := _split(name)[0]) and name not in names:
            names.add(name)

    with tarfile.open(fileobj=output, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name in sorted(names):
            if name in deletions:
                tar.addfile(tarfile.TarInfo(name))
            else:
                tar.add(root / name, name, recursive=False, filter=_as_roots)


def _split(name: str) -> tuple[str, str]:
    folder, _, own = name.rpartition("/")
    return folder, own


def _as_roots(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Sockets and pipes, which only a running program has a use for, are left out."""
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return None if entry.isdev() else entry


def apply(layer: IO[bytes], root: Path) -> None:
    """An archive must name a folder before what it holds, so no link can lead out of `root`."""
    folders: dict[Path, tarfile.TarInfo | None] = {root: None}
    files: set[Path] = set()
    with tarfile.open(fileobj=layer) as tar:
        for entry in tar:
            if (path := _place(root, entry.name)) == root:
                continue
            deleted = path.name.removeprefix(DELETED)
            if (
                path.parent not in folders
                or path in folders
                or path in files
                or deleted in ("", ".", "..")
                or (entry.islnk() and _place(root, entry.linkname) not in files)
            ):
                raise AircaskError(f"an archive has {entry.name!r} out of its place")
            if deleted != path.name:
                if path.with_name(deleted) not in folders:
                    _remove(path.with_name(deleted))
                    files.discard(path.with_name(deleted))
            elif entry.isdir():
                if path.is_symlink() or not path.is_dir():
                    _remove(path)
                    path.mkdir()
                folders[path] = entry
            elif entry.issym():
                _remove(path)
                path.symlink_to(entry.linkname)
            elif entry.islnk():
                _remove(path)
                path.hardlink_to(_place(root, entry.linkname))
            elif entry.isreg():
                _remove(path)
                _write(tar, entry, path)
                files.add(path)
    for path, folder in reversed(folders.items()):
        if folder:
            _finish(path, folder)


def _place(root: Path, name: str) -> Path:
    return root / name.lstrip("/")


def _remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except IsADirectoryError:
        shutil.rmtree(path)


def _write(tar: tarfile.TarFile, entry: tarfile.TarInfo, path: Path) -> None:
    content = tar.extractfile(entry)
    assert content
    with path.open("xb") as file:
        shutil.copyfileobj(content, file, CHUNK_BYTES)
    _finish(path, entry)


def _finish(path: Path, entry: tarfile.TarInfo) -> None:
    path.chmod(entry.mode)
    os.utime(path, (entry.mtime, entry.mtime))
