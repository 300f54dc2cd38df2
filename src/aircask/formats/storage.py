"""The folders that `aircask bench --storage` has measured, and which of them to use for what."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from aircask.base.paths import IN_MEMORY
from aircask.base.words import number, series


class Pattern(NamedTuple):
    name: str
    unit: str
    meaning: str


PATTERNS = {
    "input_mb_s": Pattern("Input", "MB/s", "every rank reads its part"),
    "hourly_mb_s": Pattern("Hourly", "MB/s", "one rank writes records"),
    "restart_mb_s": Pattern("Restart", "MB/s", "all ranks write one file"),
    "opens_s": Pattern("Opens", "files/s", "every rank opens small files"),
    "read_mb_s": Pattern("Read", "MB/s", "one rank, a plain file"),
    "write_mb_s": Pattern("Write", "MB/s", "one rank, a plain file"),
}
UNITS = "in MB/s, and opens in files/s"
# The pattern that decides, and one that may speak against the choice.
USES = {"inputs": ("input_mb_s", "opens_s"), "outputs": ("hourly_mb_s", "restart_mb_s")}
MAX_FOLDERS = 12  # as many as a plot has colours
LEAST_LEAD = 1.1  # the rounds of one minute agree better than those of two days
WORTH_SAYING = 0.05  # of a file, left in a node's memory


@dataclass(frozen=True)
class Folder:
    path: str
    filesystem: str
    shared: bool  # all the nodes see the same one
    cached: float  # the largest share of a file that a node could not drop before reading it
    rounds: Mapping[str, Sequence[float]]  # by the keys of PATTERNS that were measured

    @property
    def is_memory(self) -> bool:
        return any(kind in self.filesystem for kind in IN_MEMORY)

    def rate(self, key: str) -> float | None:
        return median(self.rounds[key]) if key in self.rounds else None


def _lead(one: Folder, other: Folder, key: str) -> float | None:
    """How many times as fast it is, if that is beyond the noise."""
    mine, theirs = one.rounds.get(key), other.rounds.get(key)
    if not mine or not theirs or min(mine) <= max(theirs):
        return None
    ratio = median(mine) / median(theirs)
    return ratio if ratio >= LEAST_LEAD else None


def _ranked(folders: Sequence[Folder], key: str) -> list[Folder]:
    """Fastest first. Files in any other are lost with the job, or hidden from some nodes."""
    lasting = [folder for folder in folders if folder.shared and not folder.is_memory]
    return sorted(lasting, key=lambda folder: -(folder.rate(key) or 0))


def chosen(folders: Sequence[Folder], use: str) -> list[Folder]:
    """The fastest of those that a run can use as they are, and any within the noise of it."""
    key = USES[use][0]
    ranked = _ranked(folders, key)
    return [folder for folder in ranked if not _lead(ranked[0], folder, key)]


def advice(folders: Sequence[Folder], nodes: int) -> list[str]:
    lines = [line for use in USES for line in _advice_for(folders, use)]
    if not lines:
        lines.append("No folder here is both shared by all the nodes and on disk. Measure one too.")
    for folder in folders:
        if folder.is_memory:
            lines.append(f"{folder.path} is memory, which the model needs, and it does not last.")
        elif folder.cached >= WORTH_SAYING:
            lines.append(
                f"Up to {folder.cached:.0%} of a file in {folder.path} stayed in a node's memory, "
                "so it may read more slowly than shown."
            )
        if not folder.shared:
            lines.append(
                f"{folder.path} is not one folder for all the nodes. Each would need its own copy "
                "of the inputs, and outputs would stay on the node that wrote them. "
                "A job's `scratch` does that copying."
            )
    if nodes == 1:
        lines.append("One node cannot show whether others share a folder, or slow it down.")
    return lines


def _advice_for(folders: Sequence[Folder], use: str) -> Iterator[str]:
    key, second_key = USES[use]
    ranked, best = _ranked(folders, key), chosen(folders, use)
    if not best:
        return
    first, rates = best[0], series(number(folder.rate(key)) for folder in best)
    if len(best) > 1:
        paths = series((folder.path for folder in best), "or")
        yield f"For {use}, use {paths}: the difference is within the noise ({rates} MB/s)."
    elif len(ranked) > 1:
        times = f"{number(_lead(first, ranked[1], key), 2)} times as fast as {ranked[1].path}"
        yield f"For {use}, use {first.path}: at {rates} MB/s it is {times}."
    else:
        yield f"For {use}, use {first.path} ({rates} MB/s): no other here is shared and on disk."
    for folder in folders:
        if folder not in ranked and (lead := _lead(folder, first, key)):
            yield f"For {use}, {folder.path} is {number(lead, 2)} times as fast as {first.path}."
        elif folder in ranked and (lead := _lead(folder, first, second_key)):
            work = "opening small files" if use == "inputs" else "a restart that all ranks write"
            yield f"At {work}, {folder.path} is {number(lead, 2)} times as fast as {first.path}."


def table(folders: Sequence[Folder]) -> list[list[str]]:
    """A header, and a row for each folder. The first two columns are text."""
    header = ["Folder", "File system", *(pattern.name for pattern in PATTERNS.values())]
    rows = [
        [folder.path, kind_of(folder), *(number(folder.rate(key)) for key in PATTERNS)]
        for folder in folders
    ]
    return [header, *rows]


def kind_of(folder: Folder) -> str:
    return folder.filesystem + ", node-local" * (not folder.shared)
