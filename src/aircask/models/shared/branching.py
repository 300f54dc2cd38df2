"""What the models share when they make one run directory from another."""

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

from aircask.base.aside import DATED
from aircask.base.errors import InputError, tolerated
from aircask.formats.job import Job
from aircask.formats.record.reader import read_record
from aircask.models.shared.new_folder import UNQUOTABLE, refuse_unquotable
from aircask.schedulers import LOG_NAMES, SCRIPT_SUFFIXES

COPIED_BYTES = 8 << 20  # a larger file is data, and is shared
PATH_BEGINS = r"(?<![\w/.}-])"
LEFT_BY_A_RUN = re.compile(
    rf"\..*|job\.toml|aircask-run\..*|{DATED}|{LOG_NAMES}|CTM_LOG_.*"
    rf"|.*\.(log|out|err|o|mod|{SCRIPT_SUFFIXES})(\.gz)?"
)


@dataclass(frozen=True)
class Wishes:
    at: datetime | None = None  # None: the newest restart
    until: datetime | None = None
    settings: Mapping[str, str] = field(default_factory=dict)  # the model's own
    scalings: Sequence[str] = ()
    masks: Path | None = None
    with_after: bool = False
    afresh: bool = False  # from the parent's own start, and so without a command's checkpoint
    length: timedelta | None = None  # the most, without `until`


@dataclass(frozen=True)
class Branched:
    job: Job
    span: tuple[datetime, datetime] | None = None
    notes: Sequence[str] = ()


def end_of(wishes: Wishes, at: datetime, begin: datetime, end: datetime) -> datetime:
    """The parent's. A branch from that very end runs for as long again."""
    until = wishes.until or (end if end > at else at + (end - begin))
    if wishes.length:
        until = min(until, at + wishes.length)
    if until <= at:
        fault = f"the branch would start at {at:%Y-%m-%d %H:%M}, and end at {until:%Y-%m-%d %H:%M}"
        raise InputError(fault, "Give --until a later date.")
    return until


def copy_small_files(source: Path, target: Path, but: Collection[Path] = ()) -> None:
    """Copies, since a link would let an edit or a script write into the parent."""
    target.mkdir(parents=True, exist_ok=True)
    for path in sorted(source.iterdir()):
        is_wanted = path.is_file() and not LEFT_BY_A_RUN.fullmatch(path.name) and path not in but
        if is_wanted and path.stat().st_size <= COPIED_BYTES and os.access(path, os.R_OK):
            copy(path, target / path.name)


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    shutil.copy(source, target)
    target.chmod(target.stat().st_mode | 0o200)


def share(source: Path, link: Path) -> None:
    """To where the parent's own link leads, so that the branch outlives the parent's folder."""
    if not os.path.lexists(link):
        link.parent.mkdir(parents=True, exist_ok=True)
        is_link = source.is_symlink()
        link.symlink_to(source.parent.resolve() / source.readlink() if is_link else source)


class Renaming:
    """Puts the branch's folder wherever a text names the parent's, also through a link."""

    def __init__(self, folder: Path, *spellings: Path) -> None:
        self._folder = folder
        self._real = {os.path.realpath(path) for path in spellings}
        self._names = self._real | set(map(str, spellings))
        self._resolved = cache(os.path.realpath)

    def __call__(self, text: str) -> str:
        return self._pattern_for(text).sub(self._in_place_of, text)

    def of_path(self, path: Path) -> Path:
        return Path(self._pattern_for(str(path)).sub(lambda _: str(self._folder), str(path)))

    def _in_place_of(self, name: re.Match[str]) -> str:
        if not UNQUOTABLE.search(name[0]):  # or the text has had to quote it already
            refuse_unquotable(self._folder, "the run")
        return str(self._folder)

    def _pattern_for(self, text: str) -> re.Pattern[str]:
        linked = map(self._parent_in, set(re.findall(rf"{PATH_BEGINS}/[\w./+@-]+", text)))
        names = sorted(self._names.union(filter(None, linked)), key=len, reverse=True)
        return re.compile(rf"{PATH_BEGINS}(?:{'|'.join(map(re.escape, names))})(?![\w.+-])")

    def _parent_in(self, path: str) -> str | None:
        """The shortest start of it that leads to the parent's folder."""
        for part in re.finditer(r"[^/]+", path):
            if self._resolved(start := path[: part.end()]) in self._real:
                return start
            if not os.path.isdir(start):  # noqa: PTH112
                break
        return None

    def of_job(self, job: Job) -> Job:
        """A line of `setup` keeps the names of files, which it can only be reading."""

        def in_line(word: re.Match[str]) -> str:
            return word[0] if os.path.isfile(word[0]) else self(word[0])  # noqa: PTH113

        return job.changed(
            command=tuple(map(self, job.command)),
            after=tuple(map(self, job.after)),
            env={name: self(value) for name, value in job.env.items()},
            setup=tuple(re.sub(r"[^\s=:;'\"]+", in_line, line) for line in job.setup),
        )


def renaming_of(top: Path, folder: Path) -> Renaming:
    """Also of the name that the parent had when it ran, before it was moved or copied."""
    with tolerated(InputError):
        record = read_record(top)
        then = filter(None, (record.workdir, record.files.real_workdir))
        return Renaming(folder, top, *map(Path, then))
    return Renaming(folder, top)


def names(text: str, name: str) -> bool:
    """Whether settings or a script use that entry of their own folder. A key does not count."""
    code = re.sub(r"(?m)(?:^|(?<=\s))#.*", "", text)
    path = rf"(?<![\w.+/-])(?:\./|\$\{{?PWD\}}?/)?{re.escape(name)}(?![\w.+-]|[ \t]*:(?!\S))"
    return bool(re.search(path, code))


def equip_steps(parent: Job, job: Job) -> None:
    """With the scripts that they and `setup` name, and with empty folders to write in."""
    top, folder = parent.rundir, job.rundir
    steps, setup = ("\n".join(one).replace(f"{folder}/", "./") for one in (job.after, job.setup))
    of_steps = files_named(steps, top)
    for file in (*of_steps, *files_named(setup, top)):
        place = folder / file.parent.relative_to(top)
        if is_installed(file, top):
            share(file.parents[1], place.parent)
        elif text_of(file) and not os.path.lexists(place):  # a model fills its own folders
            for one in filter(text_of, file.parent.iterdir()):
                copy(one, place / one.name)
    renamed = renaming_of(top, folder)
    for file in of_steps:
        own, text = folder / file.relative_to(top), text_of(file)
        if text and text_of(own) == text and own.resolve().is_relative_to(folder.resolve()):
            own.write_bytes(renamed(text).encode(errors="surrogateescape"))
    said = "\n".join([steps, setup, *map(text_of, of_steps)]).replace(f"{top}/", "./")
    for path in top.iterdir():
        if path.is_dir() and not os.path.lexists(folder / path.name) and names(said, path.name):
            (folder / path.name).mkdir()


def is_installed(file: Path, top: Path) -> bool:
    """In the `bin` of an installation in that folder, such as a virtual environment."""
    return file.parent.name == "bin" and file.parents[1] not in (top, top.parent)


def files_named(lines: str, top: Path) -> list[Path]:
    """Those in that folder, without the targets of redirections."""
    words = re.findall(r"[^\s=;&|<>()'\"]+", re.sub(r">\s*\S+", "", lines))
    names = dict.fromkeys(word.removeprefix("$PWD/") for word in words)
    paths = (Path(os.path.normpath(top / name)) for name in names)
    return [path for path in paths if path.is_relative_to(top) and os.path.isfile(path)]  # noqa: PTH113


def text_of(file: Path) -> str:
    """Empty unless it is a small file of text."""
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= COPIED_BYTES:
            content = file.read_bytes()
            return "" if b"\0" in content else content.decode(errors="surrogateescape")
    return ""


def with_table(job: Job, **keys: object) -> Job:
    """With these values in the model's own table."""
    tables = {name: table.model_copy(update=keys) for name, table in job.tables.items()}
    return job.changed(tables=tables)
