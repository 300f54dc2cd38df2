"""Where each of a run's files goes in the new directory, and the same for paths in its texts."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from aircask._errors import InputError
from aircask._record.types import OUTSIDE, File, Record

# Not inside a name, after a variable or in a URL.
START_OF_A_PATH = re.compile(r"(?<![\w./~})+@%*?-])(?:\.\./|/(?!/))")
ENDS_A_NAME = re.compile(r"[^\w.+@~-]|\Z")
# A name that a variable, a date's token or a wild card completes.
PATTERN = re.compile(r"/[\w.+@~-]*[$%{*?`]")
LONGEST_NAME = 255
NEEDS_QUOTES = re.compile(r"[^\w/.+@%,=:-]")


class Move:
    """What lay in the run directory keeps its name. Any other /a/b becomes outside/a/b."""

    def __init__(self, record: Record, directory: Path) -> None:
        files = record.files
        self.directory = directory
        self._workdir = files.real_workdir or record.workdir or "/"
        self._trees = {record.workdir or "/", self._workdir} - {"/"}
        names = [file.path for file in (*files.configuration, *files.inputs, *files.outputs)]
        elsewhere = [name for name in (*names, *files.folders) if name.startswith("/")]
        self._known = _with_parents([*elsewhere, *self._trees])
        self._of_files = _with_parents(elsewhere)
        self._linked: set[str] = set()
        # A script that climbs out with `cd ../..` must find its surroundings there again.
        climbs = any(map(_climbs_out, files.configuration))
        nested = climbs and any(file.path.startswith("/") for file in files.configuration)
        self.rundir = self._outside(self._workdir) if nested else directory

    def place(self, name: str) -> Path:
        """Of a path that the reader has found free of `..`."""
        for tree in self._trees:
            if Path(name).is_relative_to(tree):
                return self.rundir / Path(name).relative_to(tree)
        return self._outside(name) if name.startswith("/") else self.rundir / name

    def add_linked(self, places: Iterable[Path]) -> None:
        """Folders that are there in whole, with files that the record does not name."""
        top = self.directory / OUTSIDE
        self._linked |= {f"/{p.relative_to(top)}" for p in places if p.is_relative_to(top)}

    def command(self, words: Iterable[str]) -> list[str]:
        """Its relative paths start at the run directory, which cannot be said of a script's."""
        return [self.text(word, relative=True) for word in words]

    def text(self, text: str, relative: bool = False) -> str:
        pieces, done = [], 0
        for start in (found.start() for found in START_OF_A_PATH.finditer(text)):
            if start < done or (text[start] == "." and not relative):
                continue
            if path := self._path_at(text, start):
                pieces += [text[done:start], str(self.place(path[0]))]
                done = path[1]
        is_code = re.search(r"\s", "".join([*pieces[::2], text[done:]]))
        if pieces and is_code and (odd := NEEDS_QUOTES.search(str(self.directory))):
            raise InputError(
                f"{self.directory} holds {odd[0]!r}, and the run's scripts may not quote its path",
                "Give --into another name.",
            )
        return "".join([*pieces, text[done:]])

    def _path_at(self, text: str, start: int) -> tuple[str, int] | None:
        """The longest known path that starts here, and its end, if it is one that moves."""
        found, folder_end = None, start
        for stop in ENDS_A_NAME.finditer(text, start + 1):
            end = stop.start()
            if end > folder_end + LONGEST_NAME + 1:
                break
            path = text[start:end]
            if path.startswith(".."):
                if path.endswith(("/..", "/")) or path == "..":
                    folder_end = end
                    if stop[0] == "/" and end < start + LONGEST_NAME:
                        continue
                path = os.path.normpath(f"{self._workdir}/{path}")
            if path in self._trees or path in self._linked:
                return path, end
            if path in self._known:
                found, folder_end = (path, end), end
            if stop[0] in ("", "\n") or (stop[0] == "/" and path not in self._known):
                break
        if found is None or found[0] not in self._of_files:
            return None
        goes_on = re.match(r"/[\w.+@~-]", text[found[1] : found[1] + 2])
        return None if goes_on and not PATTERN.match(text, found[1]) else found

    def _outside(self, name: str) -> Path:
        return self.directory / OUTSIDE / name.lstrip("/")


def _climbs_out(file: File) -> bool:
    one_too_many = "/".join([".."] * (file.path.count("/") + 1))
    pattern = rf"(?<![\w.]){re.escape(one_too_many)}(?![\w.])"
    return not file.path.startswith("/") and bool(re.search(pattern, file.text or ""))


def _with_parents(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found
