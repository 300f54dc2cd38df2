"""The files of a program that we know nothing about: those that it names, and those it changes."""

import os
import re
import shutil
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from aircask._paths import cache_dir
from aircask._plan.binds import bindable_top
from aircask._record.checksums import Stamp, stamp_of

# Files are stamped by Linux's CLOCK_REALTIME_COARSE, which lags time.time() by up to a tick.
FILE_CLOCK = 5
MAX_ENTRIES = 10_000
MAX_SECONDS = 1.0
MAX_WORDS = 2000
MAX_NAMED_FOLDERS = 8
# A folder may be named for another reason than to be read whole.
MAX_FOLDER_FILES, MAX_FOLDER_BYTES = 1000, 1 << 30
SETTINGS = (".nml", ".namelist", ".rc", ".yml", ".yaml", ".toml", ".ini", ".cfg", ".conf")
NOT_THE_PROGRAMS = (
    r"\.?aircask-(run|bench)\b.*|slurm-[0-9_]+\.out|.*\.(sbatch|ipm\.xml)|\.nfs[0-9a-f]+"
)


@dataclass
class Listing:
    files: dict[str, Stamp] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    is_whole: bool = True


@dataclass
class Changes:
    outputs: list[Path] = field(default_factory=list)
    inputs: list[Path] = field(default_factory=list)  # in named folders that stayed as they were
    folders: list[Path] = field(default_factory=list)  # that the program found ready
    left_out: list[str] = field(default_factory=list)


class Watch:
    """Made just before the program starts. What changed after `since` counts as its work too."""

    def __init__(
        self,
        workdir: Path,
        command: Sequence[str],
        declared: Iterable[Path] = (),
        since: float | None = None,
    ) -> None:
        self._workdir, self._declared = workdir, set(map(plain, declared))
        self._since = since
        self._began_ns = int(since * 1e9) if since else time.clock_gettime_ns(FILE_CLOCK)
        named = dict.fromkeys([*sorted(self._declared), *_named_paths(command, workdir)])
        self._named = {path: _status(path) for path in named}
        self._ready = {path.parent for path in named if _status(path.parent)}
        files = [path for path, status in self._named.items() if _is(stat.S_IFREG, status)]
        self.configuration = [path for path in files if path.suffix.lower() in SETTINGS]
        self.inputs = [path for path in files if path.suffix.lower() not in SETTINGS]
        folders = [path for path, status in self._named.items() if _is(stat.S_IFDIR, status)]
        self._folders = [path for path in folders if not _is_shared(path, workdir)]
        watched = [workdir, *self._folders[: MAX_NAMED_FOLDERS + len(self._declared)]]
        self._before = {folder: list_folder(folder) for folder in watched}

    def changes(self, own: Path | None = None) -> Changes:
        """`own` is the record, which has other names beside it."""
        found = Changes(folders=list(self._folders))
        for folder, before in self._before.items():
            after = list_folder(folder)
            changed = [
                Path(name)
                for name, stamp in after.files.items()
                if self._is_changed(stamp, before.files.get(name), before.is_whole)
            ]
            found.outputs += changed
            parents = {path.parent for path in changed}
            found.folders += [parent for parent in parents if str(parent) in before.folders]
            if not after.is_whole:
                found.left_out.append(
                    f"all but the {len(after.files):,} files nearest the top of {folder}, "
                    "which is too large to search"
                )
            elif folder != self._workdir and not changed:
                self._add_unchanged(folder, after, found)
        unseen = (folder for folder in self._folders if folder not in self._before)
        found.left_out += [f"the files in {folder}, one of too many folders" for folder in unseen]
        for path, earlier in self._named.items():
            now = _status(path)
            was = earlier and stamp_of(earlier)
            if now and _is(stat.S_IFREG, now) and self._is_changed(stamp_of(now), was, True):
                found.outputs.append(path)
                found.folders += self._ready & {path.parent}
        found.outputs = _without_logs(found.outputs, own)
        return found

    def _is_changed(self, now: Stamp, before: Stamp | None, seen_all: bool) -> bool:
        is_recent = now[2] >= self._began_ns
        if self._since and is_recent:
            return True
        # Not by ctime, which a chmod or a new hard link changes too.
        return now[:3] != before[:3] if before else seen_all or is_recent

    def _add_unchanged(self, folder: Path, listing: Listing, found: Changes) -> None:
        size = sum(stamp[1] for stamp in listing.files.values())
        is_small = len(listing.files) <= MAX_FOLDER_FILES and size <= MAX_FOLDER_BYTES
        if is_small or folder in self._declared:
            found.inputs += map(Path, sorted(listing.files))
        else:
            found.left_out.append(
                f"the files in {folder}, which is large and not given as an input"
            )


def list_folder(top: Path) -> Listing:
    """Level by level, so that a limit cuts off the deepest. Hidden and linked folders stay shut."""
    listing, pending = Listing(), deque([str(top)])
    deadline, count, cache = time.monotonic() + MAX_SECONDS, 0, str(cache_dir())
    while pending:
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                count += 1
                if count > MAX_ENTRIES or time.monotonic() > deadline:
                    listing.is_whole = False
                    return listing
                with suppress(OSError):
                    if entry.is_file():
                        listing.files[entry.path] = stamp_of(entry.stat())
                    elif entry.is_dir():
                        listing.folders.add(entry.path)
                        if not (entry.is_symlink() or entry.name[0] == "." or entry.path == cache):
                            pending.append(entry.path)
    return listing


def lacks_outputs(sentence: str) -> bool:
    """Whether a sentence of a record's `left_out` means that its outputs may not all be there."""
    return bool(
        re.search("too large to search|too many folders|beyond the first|not printable", sentence)
    )


def is_on_the_host(path: Path) -> bool:
    """Under /usr or /etc, the program sees the image's file of that name."""
    return bindable_top(path) is not None


def _named_paths(command: Sequence[str], workdir: Path) -> Iterator[Path]:
    words = list(command)
    if words and "/" not in words[0]:
        folders = os.pathsep.join([*os.get_exec_path(), str(workdir)])
        words[0] = shutil.which(words[0], path=folders) or ""
    names = (
        name
        for word in words
        for name in (word, word.partition("=")[2], *re.split(r"""[\s=,;:<>|&()"']+""", word))
    )
    for name in islice(dict.fromkeys(filter(None, names)), MAX_WORDS):
        path = workdir / name
        with suppress(OSError, ValueError, RuntimeError):
            if is_on_the_host(path := path.resolve() if path.name == ".." else plain(path)):
                yield path


def plain(path: Path) -> Path:
    """Without `..`, which does not lead back through a link. The last name is kept."""
    return path.parent.resolve() / path.name if ".." in path.parts else path


def _is_shared(folder: Path, workdir: Path) -> bool:
    """Such as /tmp or $HOME, where much changes that is not the program's doing."""
    return workdir.resolve().is_relative_to(folder.resolve()) or len(folder.parts) <= 2


def _status(path: Path) -> os.stat_result | None:
    with suppress(OSError, ValueError):
        return path.stat()
    return None


def _is(kind: int, status: os.stat_result | None) -> bool:
    return status is not None and stat.S_IFMT(status.st_mode) == kind


def _without_logs(paths: list[Path], own: Path | None) -> list[Path]:
    streams = [status for n in (1, 2) if (status := _status(Path(f"/proc/self/fd/{n}")))]

    def is_ours(path: Path) -> bool:
        if own and path.parent == own.parent:
            dated = rf"{re.escape(own.stem)}(\.\d{{8}}T\w+-\w+)?{re.escape(own.suffix)}"
            if re.fullmatch(dated, path.name):
                return True
        status = _status(path)
        is_stream = status and any(os.path.samestat(status, stream) for stream in streams)
        return bool(is_stream or re.fullmatch(NOT_THE_PROGRAMS, path.name))

    return sorted(path for path in set(paths) if not is_ours(path))
