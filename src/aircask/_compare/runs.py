"""Pair the files that two records, folders or netCDF files stand for, and compare each pair."""

import os
import re
import stat
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from aircask._compare.dataset import is_netcdf
from aircask._compare.files import Options, compare_files, matches, only_in
from aircask._compare.result import Comparison, FileResult, worst
from aircask._errors import InputError
from aircask._record.checksums import checksums
from aircask._report.words import counted

if TYPE_CHECKING:
    from aircask._record.types import Record

# These hold timings, so two runs never write them alike.
LOG = re.compile(r"CTM_LOG_|buff_CMAQ|slurm-|aircask-|nohup|.*\.(log|stdout|err|sbatch|ipm\.xml)$")
NETCDF_NAME = re.compile(r".*\.(nc[34f]?|cdf)$", re.IGNORECASE)
MOST_NAMED = 5

Say = Callable[[str], None]


@dataclass(frozen=True)
class Output:
    places: tuple[Path, ...]  # where it may be
    sha256: str | None = None  # of what the run wrote
    is_doubtful: bool = False  # a record lists it without a checksum


@dataclass(frozen=True)
class Side:
    files: Mapping[str, Output]
    record: "Record | None"
    folder: Path | None  # whose files count as they are now, whatever a record says of them


def compare(a: Path, b: Path, options: Options, say: Say) -> Comparison:
    try:
        kinds = _kind(a), _kind(b)
        if kinds == ("netCDF file", "netCDF file"):
            name = a.name if a.name == b.name else f"{a.name} and {b.name}"
            file = compare_files(name, a, b, options)
            comparison = Comparison(file.verdict, [file])
        elif "netCDF file" in kinds:
            raise InputError(
                f"{a} is a {kinds[0]}, and {b} is a {kinds[1]}",
                "Name two netCDF files, or two records or folders.",
            )
        else:
            comparison = _compare_runs(_side(a), _side(b), options, say)
    except OSError as error:  # status 1 would say that they are different
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    _refuse_idle_patterns(comparison, options)
    return comparison


def _kind(path: Path) -> str:
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        return "folder"
    if is_netcdf(path):
        return "netCDF file"
    if stat.S_ISREG(mode):
        with path.open("rb") as file:
            start = file.read(4096)
        with suppress(zlib.error):  # it is not gzipped
            start = zlib.decompressobj(wbits=31).decompress(start, 4096)
        if start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{"):
            return "record"
    fix = "Unpack it first." if path.suffix in (".gz", ".zip", ".tar") else ""
    raise InputError(f"{path} is not a netCDF file, a run's record or a folder", fix)


def _side(path: Path) -> Side:
    folder = path if path.is_dir() else None
    from aircask._record.reader import read_record, record_in

    if folder and not record_in(folder):
        return Side(_files_under(folder), None, folder)
    record = read_record(path)
    files = {
        file.name_in_run: Output(tuple(record.places_of(file)), file.sha256, not file.sha256)
        for file in record.files.outputs
    }
    return Side(files, record, folder)


def _files_under(top: Path) -> dict[str, Output]:
    """Links to folders are not followed: in a run directory they lead to the input data."""

    def fail(error: OSError) -> None:
        raise error

    files: dict[str, Output] = {}
    for folder, subfolders, names in os.walk(top, onerror=fail):
        subfolders[:] = (name for name in subfolders if not name.startswith("."))
        paths = (Path(folder, name) for name in names if not name.startswith("."))
        files |= {str(path.relative_to(top)): Output((path,)) for path in paths if path.is_file()}
    return files


def _compare_runs(a: Side, b: Side, options: Options, say: Say) -> Comparison:
    ones, others = dict(a.files), dict(b.files)
    if a.folder and b.folder:
        # An earlier run in the same folders may have left results that the records do not list.
        here, there = _files_under(a.folder), _files_under(b.folder)
        if not (a.record and b.record):
            ones, others = here, there
        for name in here.keys() & there.keys():
            if name in ones | others or _is_result(name, here[name], a, b):
                ones[name], others[name] = here[name], there[name]

    listed = sorted(filter(options.takes_file, ones | others))
    names = [name for name in listed if not LOG.match(name.rpartition("/")[2])]
    if not (a.record and b.record):  # nothing tells results from scripts and settings
        both = ones | others
        names = [name for name in names if _is_netcdf(name, both[name])] or names
    if not names:
        raise InputError(
            "there is nothing to compare: "
            + ("only logs were found" if listed else "neither has an output file"),
            " ".join(_notes(a, b)),
        )

    files = [_compare_pair(name, ones.get(name), others.get(name), options, say) for name in names]
    notes = list(_notes(a, b))
    if rest := sorted({*listed} - {*names}):
        more = ", ..." * (len(rest) > MOST_NAMED)
        named = ", ".join(rest[:MOST_NAMED])
        notes.append(f"Not compared: {counted(len(rest), 'other file')} ({named}{more}).")
    return Comparison(worst(file.verdict for file in files), files, _setup(a, b), notes)


def _is_result(name: str, file: Output, *sides: Side) -> bool:
    inputs = (one.name_in_run for side in sides if side.record for one in side.record.files.inputs)
    return _is_netcdf(name, file) and name not in inputs


def _is_netcdf(name: str, file: Output) -> bool:
    """By its name too, so that an empty or damaged one is not passed over."""
    return bool(NETCDF_NAME.match(name)) or any(map(is_netcdf, file.places))


def _compare_pair(
    name: str, a: Output | None, b: Output | None, options: Options, say: Say
) -> FileResult:
    if a is None or b is None:
        return FileResult(name, "different", "name", note=only_in(b is None))
    if a.sha256 and a.sha256 == b.sha256 and not (options.variables or options.wants_map):
        return FileResult(name, "identical", "checksum")
    first, second = _find(a, say), _find(b, say)
    if first and second:
        if (a.is_doubtful or b.is_doubtful) and first.samefile(second):
            raise InputError(
                f"A and B both lead to {first}, and no checksum tells which run wrote it",
                "Put each run's own file beside its record.",
            )
        return compare_files(name, first, second, options)

    one, other = (
        file.sha256 or (path and checksums([path], say).get(path))
        for file, path in ((a, first), (b, second))
    )
    if one and one == other:
        return FileResult(name, "identical", "checksum")
    lost = " and ".join(side for side, path in (("A", first), ("B", second)) if not path)
    if not (one and other):
        raise InputError(
            f"{name} of {lost} is gone, and its record has no checksum",
            "Put it beside the record, or leave it out with --exclude.",
        )
    note = (
        f"the checksums differ, and the file of {lost} is gone or has changed since the run, "
        "so round-off or a time stamp cannot be ruled out"
    )
    return FileResult(name, "different", "checksum", first, second, note)


def _find(file: Output, say: Say) -> Path | None:
    """A later run may have written another file of that name."""
    present = filter(os.path.isfile, file.places)
    if file.sha256 is None:
        return next(present, None)
    return next((p for p in present if checksums([p], say).get(p) == file.sha256), None)


def _setup(a: Side, b: Side) -> list[dict[str, str]] | None:
    if not (a.record and b.record):
        return None
    from aircask._record.differences import differences

    return [
        {"name": one.name, "a": one.before, "b": one.after, "effect": one.effect}
        for one in differences(a.record, b.record)
    ]


def _notes(a: Side, b: Side) -> Iterator[str]:
    for letter, record in (("A", a.record), ("B", b.record)):
        if record and record.status != "completed":
            yield f"The status of run {letter} is {record.status}."
        for sentence in record.files.left_out[:MOST_NAMED] if record else ():
            yield f"The record of {letter} leaves out {sentence}."


def _refuse_idle_patterns(comparison: Comparison, options: Options) -> None:
    """A misspelt name must not pass for agreement."""
    opened = [file for file in comparison.files if file.compared_by == "values"]
    names = {variable.name for file in opened for variable in file.variables}
    for pattern in options.variables:
        if opened and not any(matches(name, [pattern]) for name in names):
            raise InputError(
                f"--variable: no variable matches {pattern!r:.99}",
                "Letter case counts. `ncdump -h` lists the names.",
            )
    if options.exclude and len(opened) == len(comparison.files) and not names:
        raise InputError("--exclude leaves no variable to compare")
