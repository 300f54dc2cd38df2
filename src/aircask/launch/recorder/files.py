"""The record's `files`: configuration by its text, inputs and outputs by their checksums."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from aircask.base.access import is_private
from aircask.base.checksums import checksums
from aircask.base.credentials import Censor, is_secret_file
from aircask.base.errors import tolerated
from aircask.base.signals import Flag
from aircask.formats.record.types import File, RecordedFiles
from aircask.formats.view import present_view
from aircask.host.sysfs import file_system_of, file_systems
from aircask.launch.recorder.watch import plain

KINDS = ("configuration", "inputs", "outputs")
MAX_TEXT_BYTES = 2 << 20
MAX_ALL_TEXT_BYTES = 8 << 20
# The checksum of a short file would let a reader test guesses at a password in it.
GUESSABLE_BYTES = 4096
LARGEST_FOLDERS = 100

CUT_OFF = "the checksums of some files, since the run was cut off"


class Files:
    """A file is entered as it is when it is first added. Outputs alone are entered afresh."""

    def __init__(self, workdir: Path, censor: Censor, say: Callable[[str], None]) -> None:
        self.workdir, self._real_workdir = workdir, workdir.resolve()
        self._censor, self._say = censor, say
        self.stop = Flag()  # once set, large files get only checksums that are remembered
        self.closed_as_a_whole = False  # then no mode in the working directory singles a file out
        self.content = RecordedFiles(real_workdir=censor.traces(str(self._real_workdir)))

    @property
    def sources(self) -> list[Path]:
        """The files whose text is here. Of one that is gone, the last writing has kept the mode."""
        entries = (e for e in self.content.configuration if any(v.text for v in e.versions))
        return list(filter(os.path.exists, (self.workdir / entry.path for entry in entries)))

    def file_systems(self) -> dict[str, str]:
        """The kinds that hold most of the bytes of the inputs, and of the outputs."""
        found = {}
        for work, entries in (("input", self.content.inputs), ("output", self.content.outputs)):
            folders: Counter[str] = Counter()
            for entry in entries:
                folders[(entry.real or entry.path).rpartition("/")[0]] += entry.size or 0
            kinds: Counter[str] = Counter()
            with tolerated(OSError):
                mounted = file_systems()
                for folder, size in folders.most_common(LARGEST_FOLDERS):
                    kinds[file_system_of(self.workdir / folder, mounted)] += size
            if kinds:
                found[work] = kinds.most_common(1)[0][0]
        return found

    def add_configuration(self, paths: Iterable[Path]) -> None:
        entries = self.content.configuration
        room = MAX_ALL_TEXT_BYTES - sum(len(entry.text or "") for entry in entries)
        without_text = {}
        for path, entry in self._new(paths, KINDS).items():
            entries.append(entry)
            size = entry.size or 0
            if size <= min(room, MAX_TEXT_BYTES) and self._add_text(path, entry):
                room -= size
            else:
                self.leave_out(f"the text of {entry.path}, which is large, binary or private")
                without_text[path] = entry
        self._add_checksums(without_text)
        for entry in entries:
            if entry.text is None:
                continue
            entry.text = self._censor.traces(entry.text)  # a later file may have named one
            # Of the text as it stands here, or it would give away what was withheld.
            raw = entry.text.encode(entry.encoding)
            entry.size, entry.sha256 = len(raw), hashlib.sha256(raw).hexdigest()

    def add_inputs(self, paths: Iterable[Path]) -> None:
        entries = self._new(paths, KINDS)
        self._add_checksums(entries)
        self.content.inputs += entries.values()

    def set_outputs(self, paths: Iterable[Path]) -> None:
        self.content.outputs = []
        entries = self._new(paths, ["outputs"])
        self._add_checksums(entries, are_outputs=True)
        self.content.outputs += entries.values()
        written = {entry.path for entry in entries.values()}
        for entry in self.content.inputs:
            if entry.path in written:
                entry.overwritten = True

    def add_folders(self, folders: Iterable[Path]) -> None:
        names = {*self.content.folders, *map(self.name, folders)} - {".", "/"}
        self.content.folders = sorted(filter(str.isprintable, names))

    def leave_out(self, sentence: str) -> None:
        if (sentence := self._censor.text(sentence)) not in self.content.left_out:
            self.content.left_out.append(sentence)

    def name(self, path: Path) -> str:
        for top in (self.workdir, self._real_workdir):
            if path.is_relative_to(top):
                return self._censor.traces(str(path.relative_to(top)))
        return self._censor.traces(str(path))

    def _new(self, paths: Iterable[Path], among: Iterable[str]) -> dict[Path, File]:
        known = {entry.path for kind in among for entry in getattr(self.content, kind)}
        entries: dict[Path, File] = {}
        for path in map(plain, paths):
            name = self.name(path)
            if name in known or not os.path.isfile(path):  # noqa: PTH113  (it may be closed to us)
                continue
            if not name.isprintable():
                self.leave_out(f"{name!a}, whose name is not printable text")
                continue
            known.add(name)
            with tolerated(OSError):
                status, real = path.stat(), self.name(path.resolve())
                entries[path] = File(name, status.st_size, executable=bool(status.st_mode & 0o100))
                if real != name and real.isprintable():
                    entries[path].real = real
        return entries

    def _add_text(self, path: Path, entry: File) -> bool:
        try:
            raw = path.read_bytes()
        except OSError:
            return False
        if b"\0" in raw or is_secret_file(path.name) or self._is_private(path):
            return False
        try:
            text = raw.decode()
        except UnicodeDecodeError:
            text, entry.encoding = raw.decode("latin-1"), "latin-1"
        entry.text = self._censor.text(text)
        return True

    def _add_checksums(self, entries: dict[Path, File], are_outputs: bool = False) -> None:
        wanted = []
        for path, entry in entries.items():
            # An output's mode tells nothing, since mkstemp closes every file that it makes.
            if (entry.size or 0) <= GUESSABLE_BYTES and (
                self._holds_a_secret(path) or (not are_outputs and self._is_private(path))
            ):
                self.leave_out(f"the checksum of {entry.path}, which may hold a credential")
                entry.size = None
            else:
                wanted.append(path)
        found = checksums(wanted, self._say, self.stop)
        for path, checksum in found.items():
            entries[path].sha256 = checksum
        if len(found) < len(wanted):
            unreadable = "the checksums of some files, which changed or did not open"
            self.leave_out(CUT_OFF if self.stop.is_set() else unreadable)

    def _is_private(self, path: Path) -> bool:
        if not is_private(path) or (self.closed_as_a_whole and path.is_relative_to(self.workdir)):
            return False
        view = present_view()  # a rerun's files are closed when its record is
        return not (view and path.resolve() in map(view.inside, view.whole))

    def _holds_a_secret(self, path: Path) -> bool:
        with tolerated(OSError):
            text = path.read_bytes().decode("latin-1")
            return is_secret_file(path.name) or self._censor.text(text) != text
        return False
