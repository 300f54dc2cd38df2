"""A log of any kind: its text, however it was saved, and what that says."""

import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from io import BufferedIOBase
from pathlib import Path
from typing import Literal, TypeVar

import webencodings

from aircask.base.errors import InputError, UnknownFileError
from aircask.formats.storage import Folder

Status = Literal["completed", "failed", "incomplete"]
T = TypeVar("T")

BLOCK_BYTES = 1 << 17
# Bounded, so that no digits in a log can overflow a sum.
NUMBER = r"(\d{1,12}(?:\.\d{0,20})?|\.\d{1,20})(?![\d.])"

_NOT_TEXT = bytes([*range(9), 11, 12, *range(14, 32), *range(127, 256)])
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,20}[A-Za-z]")
# As srun --label, Open MPI's --output tag and Intel MPI's -prepend-rank write them.
_RANK_PREFIX = re.compile(r"^ *(?:\d+:|\[[^]\n]{1,99}\] ?<std(?:out|err)>:|\[\d+\])")
_NOT_LOGS = {
    (0, b"BZh9"): "compressed with bzip2: unpack it, or use gzip",
    (0, b"\xfd7zXZ"): "compressed with xz: unpack it, or use gzip",
    (0, b"\x28\xb5\x2f\xfd"): "compressed with zstd: unpack it, or use gzip",
    (0, b"\x1f\x8b"): "compressed twice: unpack it once",
    (0, b"PK\x03\x04"): "a zip archive: unpack it",
    (257, b"ustar"): "a tar archive: unpack it",
    (0, b"\x7fELF"): "a program, not a log",
    (0, b"\x89HDF"): "a netCDF or HDF5 file, not a log",
}


@dataclass(frozen=True)
class Profile:
    """An MPI profile. Times by call and by size are means over the ranks."""

    rank_wall_seconds: tuple[float, ...]
    rank_mpi_seconds: tuple[float, ...]
    seconds_by_call: Mapping[str, float]
    seconds_by_size: Mapping[int, float]  # by the next power of two in bytes; 0 is no data
    sizes_are_means: bool  # a terse profile has only each call's mean size

    @property
    def mpi_share(self) -> float:
        wall = sum(self.rank_wall_seconds)
        return sum(self.rank_mpi_seconds) / wall if wall else 0.0

    @property
    def rank_compute_seconds(self) -> list[float]:
        pairs = zip(self.rank_wall_seconds, self.rank_mpi_seconds, strict=True)
        return [max(wall - mpi, 0.0) for wall, mpi in pairs]

    @property
    def imbalance(self) -> float:
        """How much longer the busiest rank computes than the mean rank: 0.25 is a quarter."""
        compute = self.rank_compute_seconds
        return max(compute) * len(compute) / sum(compute) - 1 if sum(compute) else 0.0


@dataclass(frozen=True)
class Sweep:
    """One benchmark's results by message size in bytes."""

    name: str
    unit: Literal["us", "MB/s"]
    by_size: Mapping[int, float] = field(default_factory=dict)
    mpi: str = ""  # whose, where one file sets several side by side


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    mpi: str = ""  # as a sweep's


@dataclass(frozen=True)
class Log:
    model: str
    status: Status
    note: str = ""  # why it did not complete, or what was odd although it did
    version: str | None = None
    grid: str | None = None
    cpu_model: str | None = None
    ranks: int | None = None
    nodes: int | None = None
    wall_seconds: float | None = None
    simulated_days: float | None = None  # as far as the run got
    components: Mapping[str, float] = field(default_factory=dict)
    output_filesystem: str | None = None
    timers_only: bool = False  # it goes with another log, which lacks them
    profile: Profile | None = None
    sweeps: tuple[Sweep, ...] = ()
    figures: tuple[Figure, ...] = ()
    storage: tuple[Folder, ...] = ()


@dataclass(frozen=True)
class Position:
    """Where the end of a log shows its model to be."""

    time: datetime
    days_per_day: float | None = None
    is_average: bool = False  # over the whole segment, and not only over the steps in that text
    seconds_left: float | None = None  # of the segment, by the model's own estimate


@dataclass(frozen=True)
class Traits:
    """What `report` and `compare` know of a model besides its logs: `TRAITS` in its log.py."""

    repeats: tuple[str, ...] = ()  # how the names begin of files that repeat its main log
    links: tuple[str, ...] = ()  # in its run directory, and never to results
    input_and_output: Mapping[str, str] = field(default_factory=dict)  # of its components
    caveats: Mapping[str, str] = field(default_factory=dict)  # by how a version begins


def combine(logs: Sequence[Log]) -> Log:
    """The logs of one run's consecutive segments, as one."""
    if len(logs) == 1:
        return logs[0]
    timers = [log for log in logs if log.timers_only]
    segments = [log for log in logs if not log.timers_only] or timers
    # Timers for only some of the segments would pass the others off as unaccounted time.
    timed = timers if len(timers) == len(segments) else segments
    worst = min(segments, key=lambda log: ("failed", "incomplete", "completed").index(log.status))
    return replace(
        worst,
        version=_first(log.version for log in logs),
        grid=_first(log.grid for log in logs),
        cpu_model=_first(log.cpu_model for log in logs),
        ranks=only_rank_count(log.ranks for log in logs),
        wall_seconds=_total([log.wall_seconds for log in timed]),
        simulated_days=_total([log.simulated_days for log in segments]),
        components=add_up(log.components for log in timed),
        output_filesystem=_first(log.output_filesystem for log in logs),
        timers_only=segments is timers,
    )


def only_rank_count(counts: Iterable[int | None]) -> int | None:
    different = sorted({count for count in counts if count})
    if len(different) > 1:
        raise ValueError(
            f"it holds runs on {different[0]} and on {different[1]} ranks. Give each its own log."
        )
    return _first(different)


def _first(values: Iterable[T | None]) -> T | None:
    return next(filter(None, values), None)


def _total(values: Sequence[float | None]) -> float | None:
    return None if None in values else sum(filter(None, values), 0.0)


def combine_profiles(profiles: Sequence[Profile]) -> Profile | None:
    """Consecutive launches as one. Only those with as many ranks as the first can be added."""
    alike = [p for p in profiles if len(p.rank_mpi_seconds) == len(profiles[0].rank_mpi_seconds)]
    if not alike:
        return None
    calls = add_up(profile.seconds_by_call for profile in alike)
    return Profile(
        tuple(map(sum, zip(*(profile.rank_wall_seconds for profile in alike), strict=True))),
        tuple(map(sum, zip(*(profile.rank_mpi_seconds for profile in alike), strict=True))),
        dict(sorted(calls.items(), key=lambda call: -call[1])),
        dict(sorted(add_up(profile.seconds_by_size for profile in alike).items())),
        any(profile.sizes_are_means for profile in alike),
    )


def add_up(parts: Iterable[Mapping[T, float]]) -> dict[T, float]:
    total: dict[T, float] = defaultdict(float)
    for part in parts:
        for key, seconds in part.items():
            total[key] += seconds
    return dict(total)


def text_blocks(path: Path) -> Iterator[str]:
    """Whole lines, in constant memory. Printable ASCII only, which is all that programs write."""
    rest = b""
    chunks, _ = webencodings.iter_decode(_chunks(path), "utf-8")  # PowerShell saves UTF-16
    for chunk in map(str.encode, chunks):
        lines, newline, rest = (rest + chunk).replace(b"\r", b"\n").rpartition(b"\n")
        if newline:
            yield _text(lines + newline)
        elif len(rest) > BLOCK_BYTES:
            # No real line is this long, but one may follow a hole of zeros that a crash left.
            yield _text(rest[:-1024])
            rest = rest[-1024:]
    yield _text(rest)


def _text(raw: bytes) -> str:
    if b"\x1b" in raw:
        raw = _COLOUR.sub(b"", raw)
    return raw.replace(b"\t", b" ").translate(None, _NOT_TEXT).decode("ascii")


def _chunks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            zipped = file.peek(2).startswith(b"\x1f\x8b")
            source: BufferedIOBase = gzip.GzipFile(fileobj=file) if zipped else file
            chunk = source.read1(BLOCK_BYTES)
            for (offset, magic), what in _NOT_LOGS.items():
                if chunk.startswith(magic, offset):
                    raise UnknownFileError(f"{path} is {what}")
            while chunk:
                yield chunk
                chunk = source.read1(BLOCK_BYTES)
    except EOFError:
        return  # a gzip file that was cut off holds a log that was cut off
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file: {error}", "Copy it again.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def lines_of(blocks: Iterable[str]) -> Iterator[str]:
    """Each line without its rank prefix or margins."""
    for block in blocks:
        for line in block.splitlines():
            yield _RANK_PREFIX.sub("", line).strip()


def patterns(**sources: str) -> dict[str, re.Pattern[str]]:
    """None is anchored, so prefixes do no harm. Each starts with a literal, which is fast."""
    return {name: re.compile(source) for name, source in sources.items()}


def events(block: str, wanted: Mapping[str, re.Pattern[str]]) -> list[tuple[str, re.Match[str]]]:
    """Every match of every pattern, in the order of the text."""
    found = [(name, match) for name, pattern in wanted.items() for match in pattern.finditer(block)]
    return sorted(found, key=lambda event: event[1].start())
