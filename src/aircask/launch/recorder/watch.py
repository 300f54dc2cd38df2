"""The files of a program that we know nothing about: those that it names, and those it changes."""

import logging
import os
import re
import select
import shutil
import stat
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from aircask.base.checksums import Stamp, stamp_of
from aircask.base.errors import tolerated
from aircask.base.paths import cache_dir
from aircask.base.walk import Entry, walk
from aircask.plan.parts import bindable_top
from aircask.schedulers import LOG_NAMES, SCRIPT_SUFFIXES, VARIABLE_PREFIXES

NEVER_RESULTS = (".aircask", ".git", ".cache", ".apptainer", ".singularity", ".snapshot", ".zfs")
# Files are stamped by Linux's CLOCK_REALTIME_COARSE, which lags time.time() by up to a tick.
FILE_CLOCK = 5
# A launch waits for the first look. Files that it does not reach are judged by their times.
FIRST_FILES, FIRST_SECONDS = 10_000, 1.0
# The search for outputs gives up on a folder only after this many old files, and this much time.
OLD_FILES, OLD_SECONDS, SHARE_OF_THE_RUN = 50_000, 10.0, 0.01
MAX_TEXT_BYTES = 1 << 18  # of a file in which paths are looked for
MAX_TEXTS = 100
# A folder may be named for another reason than to be read whole.
MAX_FOLDER_FILES, MAX_FOLDER_BYTES = 1000, 1 << 30
SETTINGS = (".nml", ".namelist", ".rc", ".yml", ".yaml", ".toml", ".ini", ".cfg", ".conf")
NOT_THE_PROGRAMS = (
    rf"\.?aircask-(run|bench)\b.*|{LOG_NAMES}|.*\.({SCRIPT_SUFFIXES}|ipm\.xml)|\.nfs[0-9a-f]+"
)
SEPARATORS = re.compile(r"""[\s=,;:<>|&()"']+""")
VARIABLE = re.compile(r"^~(?=/)|\$\{?(\w+)\}?")
QUOTED_VARIABLE = re.compile(r'"(\$\{?\w+\}?)"(?=/)')
HIDDEN_IN_HOME = re.compile(r"(~|\$\{?HOME\}?)/\.")  # caches and the user's own settings
# Scratch, or another name in every run.
OF_ONE_JOB = re.compile(rf"TMP|TEMP\b|^({VARIABLE_PREFIXES})")

STDIN, STDOUT, STDERR = 0, 1, 2

log = logging.getLogger(__name__)


@dataclass
class Listing:
    files: dict[str, Stamp] = field(default_factory=dict)
    news: list[str] = field(default_factory=list)
    folders: set[str] = field(default_factory=set)
    # Folders that get searches of their own, so that a link to a data archive hides no results.
    linked: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)
    is_whole: bool = True


def search(
    top: Path, is_news: Callable[[str, Stamp], bool], gives_up: Callable[[int, float], bool]
) -> Listing:
    """Only files that are no news can use up the patience.

    `gives_up` is told how many those were, and how many seconds they took.
    """
    listing, cache = Listing(), str(cache_dir())

    def enters(entry: Entry) -> bool:
        listing.folders.add(entry.path)
        if entry.name in NEVER_RESULTS or entry.path == cache:
            return False
        if entry.name.startswith("."):
            listing.hidden.append(Path(entry.path))
        elif entry.is_symlink():
            listing.linked.append(Path(entry.path))
        else:
            return True
        return False

    seconds, then = 0.0, time.monotonic()
    for entry in walk(top, enters, lambda error: log.debug("not searched: %s", error)):
        now = time.monotonic()
        with tolerated(OSError):
            if entry.is_file():
                listing.files[entry.path] = stamp = stamp_of(entry.stat())
                if is_news(entry.path, stamp):
                    listing.news.append(entry.path)
                    then = now
        seconds, then = seconds + now - then, now
        if gives_up(len(listing.files) - len(listing.news), seconds):
            listing.is_whole = False
            break
    return listing


def could_be_ours(path: str) -> bool:
    """Others add to a shared archive while a run reads it."""
    with tolerated(OSError):
        return os.access(path, os.W_OK) or Path(path).stat().st_uid == os.getuid()
    return False


@dataclass
class Changes:
    outputs: list[Path] = field(default_factory=list)
    inputs: list[Path] = field(default_factory=list)  # in named folders that stayed as they were
    folders: list[Path] = field(default_factory=list)  # that the program found ready
    left_out: list[str] = field(default_factory=list)


class Watch:
    """Made just before the program starts. What changed after `since` counts as its work too.

    Without a command it looks only at what is declared, since a model lists its own files.
    `variables` are those that were set for this run, which the program may read by itself.
    """

    def __init__(
        self,
        workdir: Path,
        command: Sequence[str],
        declared: Iterable[Path] = (),
        since: float | None = None,
        variables: Iterable[str] = (),
        writable: Iterable[Path] = (),
    ) -> None:
        self._workdir, self._declared = workdir, set(map(plain, declared))
        self._since = since
        self._began_ns = int(since * 1e9) if since else time.clock_gettime_ns(FILE_CLOCK)
        named = dict.fromkeys([*sorted(self._declared), *_named_paths(command, workdir)])
        self._named = {path: _status(path) for path in named}
        files = self._named_of(stat.S_IFREG)
        self.configuration = [path for path in files if path.suffix.lower() in SETTINGS]
        self.inputs = [path for path in files if path.suffix.lower() not in SETTINGS]
        self.pipes = self._named_of(stat.S_IFIFO)
        self.pipes += (Path(word) for word in command if word.startswith("/dev/fd/"))
        folders = self._named_of(stat.S_IFDIR)
        self._shared = {folder for folder in folders if _is_shared(folder, workdir)}
        self._folders = [folder for folder in folders if folder not in self._shared]
        self._own = [*([workdir] if command else []), *self._folders]
        # A setting such as outdir=/scratch/exp1 says where to look, but names no input.
        if command:
            texts = [*command, *(f"${name}" for name in variables)]
            texts += _texts_of([*self.configuration, *self.inputs][:MAX_TEXTS])
            places = (*_mentioned_paths(texts, workdir), *_paths(map(str, writable), workdir))
            self._named |= {path: _status(path) for path in places}
        self._ready = {path.parent for path in self._named if _status(path.parent)}
        self._before: dict[Path, Listing] = {}
        for folder, linked in self._tops(self._named_of(stat.S_IFDIR), []):
            self._before[folder] = search(folder, lambda *_: False, _is_first_look_over)
            linked += self._before[folder].linked

    def changes(self, own: Path | None = None) -> Changes:
        """`own` is the record, which has other names beside it."""
        found = Changes(folders=list(self._folders))
        now = {path: _status(path) for path in self._named}
        now |= self._starting_with([path for path, status in now.items() if not status])
        folders = [path for path, status in now.items() if _is(stat.S_IFDIR, status)]
        for folder, more in self._tops(folders, found.left_out):
            after = self._search(folder, found)
            more += after.linked
            more += (one for one in after.hidden if self._is_recent(_status(one)))
        for path, status in now.items():
            if status and _is(stat.S_IFREG, status):
                earlier, is_named = self._named.get(path), path in self._named
                if self._is_changed(stamp_of(status), earlier and stamp_of(earlier), is_named):
                    found.outputs.append(path)
                    found.folders += self._ready & {path.parent}
        found.outputs = _without_logs(_under_one_name(found.outputs), own)
        return found

    def _named_of(self, kind: int) -> list[Path]:
        return [path for path, status in self._named.items() if _is(kind, status)]

    def _tops(self, named: list[Path], left_out: list[str]) -> Iterator[tuple[Path, deque[Path]]]:
        """Each folder to search, and the queue to which the folders that it leads to are added."""
        more: deque[Path] = deque()
        for folder in dict.fromkeys(self._own):
            yield folder, more
        more += named
        seen = {folder.resolve() for folder in (self._workdir, *self._own)}
        while more and self._workdir in self._own:
            if (real := (folder := more.popleft()).resolve()) in seen or not is_on_the_host(real):
                continue
            seen.add(real)
            if not _is_shared(real, self._workdir):
                yield folder, more
            elif folder.is_symlink() or folder in self._shared:
                left_out.append(f"the files in {folder}, where much else changes too")

    def _search(self, folder: Path, found: Changes) -> Listing:
        before, is_own = self._before.get(folder, Listing(is_whole=False)), folder in self._own
        ran = (time.time_ns() - self._began_ns) / 1e9

        def is_news(path: str, stamp: Stamp) -> bool:
            is_changed = self._is_changed(stamp, before.files.get(path), before.is_whole)
            return is_changed and (is_own or could_be_ours(path))

        def gives_up(files: int, seconds: float) -> bool:
            return files > OLD_FILES and seconds >= OLD_SECONDS + SHARE_OF_THE_RUN * ran

        after = search(folder, is_news, gives_up)
        found.outputs += map(Path, after.news)
        ready = {*before.folders, *([str(folder)] if folder in self._before else [])}
        found.folders += map(Path, ready.intersection(map(os.path.dirname, after.news)))
        if not after.is_whole:
            rest = f"all but the {len(after.files):,} files nearest the top of {folder}"
            may_hide_outputs = after.news or folder == self._workdir
            why = "which is too large to search" if may_hide_outputs else "where none had changed"
            found.left_out.append(f"{rest}, {why}")
        elif is_own and folder != self._workdir and not after.news:
            self._add_unchanged(folder, after, found)
        return after

    def _starting_with(self, absent: list[Path]) -> dict[Path, os.stat_result | None]:
        """A name that nothing has, such as /scratch/exp1/run, may be the start of new ones."""
        starts = defaultdict(list)
        for path in absent:
            starts[path.parent].append(path.name)
        found: dict[Path, os.stat_result | None] = {}
        for folder in starts.keys() - {self._workdir}:
            names = tuple(starts[folder])
            with tolerated(OSError, ValueError):
                found |= {p: _status(p) for p in folder.iterdir() if p.name.startswith(names)}
        return {path: status for path, status in found.items() if self._is_recent(status)}

    def _is_recent(self, status: os.stat_result | None) -> bool:
        return status is not None and status.st_mtime_ns >= self._began_ns

    def _is_changed(self, now: Stamp, before: Stamp | None, seen_all: bool) -> bool:
        if self._since and now[2] >= self._began_ns:
            return True
        if before:  # not by ctime, which a chmod or a new hard link changes too
            return now[:3] != before[:3]
        return seen_all or now[3] >= self._began_ns  # `cp -p` and `mv` keep an old mtime

    def _add_unchanged(self, folder: Path, listing: Listing, found: Changes) -> None:
        size = sum(stamp[1] for stamp in listing.files.values())
        is_small = len(listing.files) <= MAX_FOLDER_FILES and size <= MAX_FOLDER_BYTES
        if is_small or folder in self._declared:
            found.inputs += map(Path, sorted(listing.files))
        else:
            found.left_out.append(
                f"the files in {folder}, which is large and not given as an input"
            )


def _is_first_look_over(files: int, seconds: float) -> bool:
    return files > FIRST_FILES or seconds > FIRST_SECONDS


def lacks_outputs(sentence: str) -> bool:
    """Whether a sentence of a record's `left_out` means that its outputs may not all be there."""
    signs = ("too large to search", "too many folders", "beyond the first", "not printable")
    return any(sign in sentence for sign in signs)


def is_on_the_host(path: Path) -> bool:
    """Under /usr or /etc, the program sees the image's file of that name."""
    return bindable_top(path) is not None


def _named_paths(command: Sequence[str], workdir: Path) -> Iterator[Path]:
    words = list(command)
    if words and "/" not in words[0]:
        folders = os.pathsep.join([*os.get_exec_path(), str(workdir)])
        words[0] = shutil.which(words[0], path=folders) or ""
    parts = ((word, word.partition("=")[2], *SEPARATORS.split(word)) for word in words)
    return _paths((name for names in parts for name in names), workdir)


def _texts_of(files: Iterable[Path]) -> Iterator[str]:
    for file in files:
        with tolerated(OSError), file.open("rb") as stream:
            if b"\0" not in (text := stream.read(MAX_TEXT_BYTES)):
                yield os.fsdecode(text)


def _mentioned_paths(texts: Iterable[str], workdir: Path) -> Iterator[Path]:
    """Those that lead out of the working directory, which is searched anyway."""
    # In "$HOME"/exp1 the quote does not end the path.
    words = (word for text in texts for word in SEPARATORS.split(QUOTED_VARIABLE.sub(r"\1", text)))
    names = (VARIABLE.sub(_value, word) for word in words if not HIDDEN_IN_HOME.match(word))
    return _paths((name for name in names if name.startswith(("/", "../"))), workdir)


def _value(variable: re.Match[str]) -> str:
    name = variable[1] or "HOME"
    return variable[0] if OF_ONE_JOB.search(name) else os.environ.get(name, variable[0])


def _paths(names: Iterable[str], workdir: Path) -> Iterator[Path]:
    for name in dict.fromkeys(filter(None, names)):
        path = workdir / name
        with tolerated(OSError, ValueError, RuntimeError):
            if is_on_the_host(path := path.resolve() if path.name == ".." else plain(path)):
                yield path


def plain(path: Path) -> Path:
    """Without `..`, which does not lead back through a link. The last name is kept."""
    return path.parent.resolve() / path.name if ".." in path.parts else path


def _is_shared(folder: Path, workdir: Path) -> bool:
    """Such as /tmp or $HOME, where much changes that is not the program's doing."""
    holders = (Path(os.path.realpath(path)) for path in (workdir, os.environ.get("HOME") or "/"))
    return any(path.is_relative_to(folder.resolve()) for path in holders) or len(folder.parts) <= 2


def _status(path: Path) -> os.stat_result | None:
    with tolerated(OSError, ValueError):
        return path.stat()
    return None


def _is(kind: int, status: os.stat_result | None) -> bool:
    return status is not None and stat.S_IFMT(status.st_mode) == kind


def _under_one_name(paths: Iterable[Path]) -> Iterable[Path]:
    """The first, where a folder has been reached both through a link and without."""
    real, names = cache(os.path.realpath), dict[tuple[str, str], Path]()
    for path in paths:
        folder, name = os.path.split(path)
        names.setdefault((real(folder), name), path)
    return names.values()


def _without_logs(paths: Iterable[Path], own: Path | None) -> list[Path]:
    streams = [status for n in (STDOUT, STDERR) if (f := file_behind(n)) and (status := _status(f))]

    def is_ours(path: Path) -> bool:
        if own and path.parent == own.parent:
            dated = rf"{re.escape(own.stem)}(\.\d{{8}}T\w+-\w+)?{re.escape(own.suffix)}"
            if re.fullmatch(dated, path.name):
                return True
        status = streams and _status(path)
        is_stream = status and any(os.path.samestat(status, stream) for stream in streams)
        return bool(is_stream or re.fullmatch(NOT_THE_PROGRAMS, path.name))

    return sorted((path for path in paths if not is_ours(path)), key=str)


def file_behind(descriptor: int) -> Path | None:
    path = Path(f"/proc/self/fd/{descriptor}").resolve()
    return path if os.path.isfile(path) else None  # noqa: PTH113


def is_input_lost() -> bool:
    """Whether it comes from a pipe, a socket or a here-document, of which no trace is left."""
    with tolerated(OSError):
        if file_behind(STDIN) or stat.S_ISCHR(os.fstat(STDIN).st_mode):
            return False
        poller = select.poll()
        poller.register(STDIN, select.POLLIN)
        return poller.poll(0) != [(STDIN, select.POLLHUP)]  # which is empty, and stays so
    return False


def own_output_file() -> Path | None:
    """A file that will hold the program's standard output and nothing else, as after `> FILE`."""
    path = file_behind(STDOUT)
    return path if path and path != file_behind(STDERR) and not path.stat().st_size else None
