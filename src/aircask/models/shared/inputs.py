"""The input files of a job: which it needs, which are there, and how to tell the user.

Paths are absolute, plain strings: a year names thousands.
"""

import os
import posixpath
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import TYPE_CHECKING, Literal

from aircask.base.errors import Check
from aircask.base.groups import grouped
from aircask.base.netcdf_header import damage_of
from aircask.base.words import columns, counted, rounded_size

if TYPE_CHECKING:
    from aircask.models.shared.buckets import Buckets, Remote

# The names in a folder. None are in a folder that does not exist.
NamesIn = Callable[[str], Collection[str]]
MOST_NAMED = 10
HEADINGS = ["present", "size", "missing", "to fetch"]


@dataclass(frozen=True, slots=True)
class Input:
    path: str
    group: str  # the files of one group share a line of the listing
    optional: bool = False  # the run may read it, and can do without
    # The file that the model would read, without a word, if this one were absent.
    substitute: Callable[[NamesIn], str | None] | None = None
    exact: bool = False  # a substitute would spoil the run, so it does not count
    instead: str = "another year's"  # what the substitute is
    names_more: bool = False  # once it is there, the list may grow


@dataclass(frozen=True)
class Store:
    """A folder that mirrors part of public buckets. Nothing is fetched to any other place."""

    urls: Sequence[str]  # s3://BUCKET/PREFIX/; a file comes from the first that has it
    folder: str

    def urls_of(self, path: str) -> tuple[str, ...]:
        return tuple(url + path[len(self.folder) + 1 :] for url in self.urls)


@dataclass(frozen=True)
class Needs:
    files: Sequence[Input] = ()
    stores: Sequence[Store] = ()
    # Folders of which only the bucket can name the files, each with the patterns of those wanted.
    folders: Mapping[str, Sequence[str]] = field(default_factory=dict)
    notes: Sequence[str] = ()  # what the list may lack

    def store_of(self, path: str) -> Store | None:
        holding = (store for store in self.stores if f"{path}/".startswith(f"{store.folder}/"))
        return max(holding, key=lambda store: len(store.folder), default=None)


@dataclass(slots=True)
class Entry:
    input: Input
    store: Store | None
    size: int | None  # None if the file is not there
    remote: "Remote | None" = None
    substitute: str | None = None
    damage: str = ""  # such as "is empty"

    @property
    def path(self) -> str:
        return self.input.path

    @property
    def source(self) -> str | None:
        """Where the file is, or else where it would be looked for first."""
        if self.remote:
            return str(self.remote)
        return self.store.urls_of(self.path)[0] if self.store else None

    @property
    def can_be_fetched(self) -> bool:
        return (self.size is None or bool(self.damage)) and self.remote is not None

    @property
    def status(self) -> Literal["present", "damaged", "missing", "substituted", "optional"]:
        if self.size is not None:
            return "damaged" if self.damage else "present"
        if self.input.optional:
            return "optional"
        stands_in = self.substitute and not self.input.exact and not self.remote
        return "substituted" if stands_in else "missing"

    def document(self) -> dict[str, object]:
        return {
            "path": self.path,
            "status": self.status,
            "bytes": self.remote.size if self.remote and self.size is None else self.size,
            "source": self.source,
            "substitute": self.substitute,
            "damage": self.damage or None,
        }


@dataclass
class Survey:
    entries: list[Entry]
    notes: list[str]

    def having(self, status: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.status == status]

    def damaged(self, is_optional: bool) -> list[Entry]:
        return [entry for entry in self.having("damaged") if entry.input.optional == is_optional]


def survey(needs: Needs, buckets: "Buckets | None" = None, opens: bool = True) -> Survey:
    """Without `buckets`, it looks at this machine's files only. Damage shows if it `opens` them."""
    notes = list(needs.notes)
    store_of, names_here = cache(needs.store_of), cache(_names_here)
    named = _files_of_folders(needs, buckets, notes) if buckets else {}

    @cache
    def in_buckets(folder: str) -> Mapping[str, "Remote | None"]:
        store = store_of(folder)
        return buckets.listing(store.urls_of(f"{folder}/")) if buckets and store else {}

    @cache
    def names_anywhere(folder: str) -> Collection[str]:
        return {*names_here(folder), *in_buckets(folder)}

    def entry_of(file: Input) -> Entry:
        folder, name = posixpath.split(file.path)
        remote, size = named.get(file.path) or in_buckets(folder).get(name), _size(file.path)
        is_meant_to_be_empty = remote is not None and remote.size == size == 0
        damage = damage_of(file.path) if opens and not is_meant_to_be_empty else ""
        return Entry(file, store_of(folder), size, remote, damage=damage)

    files = {file.path: file for file in needs.files}
    for path in named:
        files.setdefault(path, Input(path, posixpath.dirname(path)))
    if buckets:  # ahead, and side by side
        with ThreadPoolExecutor(buckets.parallel) as pool:
            list(pool.map(in_buckets, {posixpath.dirname(path) for path in files.keys() - named}))
    entries = {path: entry_of(file) for path, file in files.items()}

    for entry in list(entries.values()):
        file = entry.input
        if entry.status != "missing" or entry.remote or not file.substitute:
            continue
        other = entry.substitute = file.substitute(names_here if file.exact else names_anywhere)
        if other and not file.exact and (other not in entries or entries[other].input.optional):
            entries[other] = entry_of(Input(other, file.group))
    return Survey(list(entries.values()), notes)


def _files_of_folders(needs: Needs, buckets: "Buckets", notes: list[str]) -> dict[str, "Remote"]:
    files = {}
    for folder, patterns in needs.folders.items():
        if not (store := needs.store_of(folder)):
            continue
        for name, remote in buckets.listing(store.urls_of(f"{folder}/"), any_depth=True).items():
            # A key is any text, and the bucket is somebody else's.
            if not name.isprintable() or {"", ".", ".."} & {*name.split("/")}:
                url = str(remote).removesuffix(name)
                notes.append(f"{url} holds {name!r:.200}, which is no name for a file in {folder}")
            elif remote and any(fnmatchcase(name, pattern) for pattern in patterns):
                files[f"{folder}/{name}"] = remote
    return files


def _size(path: str) -> int | None:
    try:
        facts = os.stat(path)  # noqa: PTH116  (a Path for each would double the time)
    except (OSError, ValueError):
        return None
    return facts.st_size if stat.S_ISREG(facts.st_mode) else None


def _names_here(folder: str) -> Collection[str]:
    try:
        return frozenset(os.listdir(folder))  # noqa: PTH208
    except (OSError, ValueError):
        return ()


def _by_group(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    return grouped(entries, lambda entry: entry.input.group)


def amount(entries: Sequence[Entry]) -> str:
    total = sum(entry.size or 0 for entry in entries)
    return f"{counted(len(entries), 'file')}, {rounded_size(total)}"


def bytes_to_fetch(entries: Sequence[Entry]) -> int:
    return sum(entry.remote.size for entry in entries if entry.remote and entry.can_be_fetched)


def listing(found: Survey, asked_buckets: bool) -> str:
    def row(entries: Sequence[Entry]) -> list[str]:
        sizes = [entry.size or 0 for entry in entries if entry.status == "present"]
        missing = sum(entry.status in ("missing", "damaged") for entry in entries)
        unasked = "?" if missing else "-"
        to_fetch = rounded_size(bytes_to_fetch(entries)) if asked_buckets else unasked
        return [f"{len(sizes):,}", rounded_size(sum(sizes)), f"{missing:,}", to_fetch]

    groups = _by_group(found.entries)
    rows = [HEADINGS, *map(row, groups.values()), row(found.entries)]
    lines = zip(columns(rows, left=0).split("\n"), ["", *groups, "in all"], strict=True)
    return "\n".join(f"{numbers}  {group}".rstrip() for numbers, group in lines)


def alike(entries: Sequence[Entry]) -> str:
    more = f" and {len(entries) - 1:,} more like it" if len(entries) > 1 else ""
    return f"{entries[0].path}{more}"


def _substitutions(found: Survey) -> Iterator[str]:
    for entries in _by_group(entry for entry in found.entries if entry.substitute).values():
        yield (
            f"in place of {alike(entries)}, the model would read {entries[0].input.instead} "
            f"without a word: {entries[0].substitute}"
        )


def damages(entries: Sequence[Entry]) -> list[str]:
    named = [f"{entry.path} {entry.damage}" for entry in entries[:MOST_NAMED]]
    more = len(entries) - MOST_NAMED
    return named + [f"{more:,} more inputs are damaged"] * (more > 0)


def warnings(found: Survey) -> Iterator[str]:
    yield from found.notes
    yield from _substitutions(found)
    for entry in found.entries:
        if entry.status == "present" and entry.remote and entry.size != entry.remote.size:
            yield (
                f"{entry.path} has {entry.size:,} bytes, and the bucket's has "
                f"{entry.remote.size:,}. Unless you changed it, move it away and fetch again"
            )


def unobtainable(found: Survey) -> Iterator[str]:
    for entries in _by_group(e for e in found.having("missing") if not e.remote).values():
        store, path = entries[0].store, entries[0].path
        asked = " and ".join(store.urls_of(path)) if store else ""
        why = f"the bucket lacks {asked}" if asked else "no bucket has it"
        yield f"there is no {alike(entries)}, and {why}. Correct the dates or the path, or bring it"


def findings(found: Survey) -> Iterator[Check]:
    fetch = "Run `aircask data --fetch` on the job file."
    for is_optional in (False, True):
        entries = found.damaged(is_optional)
        can_be_fetched = all(entry.store for entry in entries)
        fix = f"{fetch} It sets the bad one aside." if can_be_fetched else "Bring a sound copy."
        for detail in damages(entries):
            yield Check("inputs", "warn" if is_optional else "fail", detail, fix)
    # First those that fetching cannot mend.
    groups = sorted(_by_group(found.having("missing")).values(), key=lambda g: bool(g[0].store))
    for entries in groups[:MOST_NAMED]:
        fix = fetch if entries[0].store else "Correct the path, or bring the file there."
        yield Check("inputs", "fail", f"there is no {alike(entries)}", fix)
    if more := sum(map(len, groups[MOST_NAMED:])):
        yield Check("inputs", "fail", f"{more:,} more inputs are missing", fetch)
    others = list(_substitutions(found))
    for detail in others[:MOST_NAMED]:
        yield Check("inputs", "warn", detail, f"Unless that is meant: {fetch}")
    if more := len(others[MOST_NAMED:]):
        detail = f"{more:,} more kinds of file would be replaced by others"
        yield Check("inputs", "warn", detail, "`aircask data` on the job file lists them.")
    if not groups and not found.having("damaged") and (present := found.having("present")):
        yield Check("inputs", "ok", amount(present))
