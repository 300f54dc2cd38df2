"""Compare two records, folders or files, and say what the verdict does not cover."""

import hashlib
import os
import stat
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from aircask.analysis.compare.dataset import first_bytes, is_netcdf, refuse_damaged
from aircask.analysis.compare.files import compare_files, only_in
from aircask.analysis.compare.pairing import Side, is_one_file, pair_files
from aircask.analysis.compare.result import (
    Comparison,
    FileResult,
    Options,
    Verdict,
    matches,
    passed_over,
    unreadable_is_bad_input,
    worst,
)
from aircask.base.checksums import checksums
from aircask.base.errors import InputError, failed, tolerated
from aircask.base.netcdf_header import NETCDF_NAME
from aircask.base.output import say
from aircask.formats.record.differences import with_unknowns

MOST_NAMED = 5
RUNS = {"record", "folder"}

Remark = tuple[Verdict, str]  # a sentence, with the best verdict that it allows

EMPTY_SHA256 = hashlib.sha256().hexdigest()


@unreadable_is_bad_input()
def compare(a: Path, b: Path, options: Options) -> Comparison:
    kinds = _kind(a), _kind(b)
    # Two names would mislead, and a run has nothing but shared files to compare with itself.
    if a.samefile(b) and (a != b or kinds[0] in RUNS):
        raise InputError(f"{a} and {b} are one and the same {kinds[0]}", "Name two.")
    if RUNS.issuperset(kinds):
        comparison = _compare_runs(Side("A", a), Side("B", b), options)
    elif kinds[0] == kinds[1]:
        name = a.name if a.name == b.name else f"{a.name} and {b.name}"
        files = [compare_files(name, a, b, options)]
        comparison = Comparison(*_judged(files, []), files)
    else:
        raise InputError(
            f"{a} is a {kinds[0]}, and {b} is a {kinds[1]}",
            "Name two files of one kind, or two records or folders.",
        )
    _refuse_idle_patterns(comparison, options)
    return comparison


def _kind(path: Path) -> str:
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        return "folder"
    if not stat.S_ISREG(mode):
        raise InputError(f"{path} is not a netCDF file, nor any other file or a folder")
    refuse_damaged(path)
    if is_netcdf(path):
        return "netCDF file"
    start = first_bytes(path, 4096)
    with suppress(zlib.error):  # it is not gzipped
        start = zlib.decompressobj(wbits=31).decompress(start, 4096)
    if start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{"):
        return "record"
    if path.suffix in (".gz", ".zip", ".tar"):
        raise InputError(f"{path} is packed", "Unpack it first.")
    return "plain file"


def _compare_runs(a: Side, b: Side, options: Options) -> Comparison:
    names, others = pair_files(a, b, options)
    passed = {reason: sorted(others[reason]) for reason in sorted(others)}
    remarks = list(_remarks(a, b))
    if not names:
        found = f"there are only {passed_over(passed)}" if passed else "neither has a file"
        raise InputError(
            f"there is nothing to compare: {found}",
            " ".join(sentence for _, sentence in remarks),
        )
    files = [_compare_output(name, a, b, options) for name in names]
    setup = None
    if a.record and b.record:
        setup = [
            {"name": one.name, "a": one.before, "b": one.after, "effect": one.effect}
            for one in with_unknowns(a.record, b.record)
        ]
    return Comparison(*_judged(files, remarks), files, setup, passed)


def _judged(files: Sequence[FileResult], remarks: list[Remark]) -> tuple[Verdict, list[str]]:
    if all(file.empty for file in files):
        remarks = [*remarks, ("unknown", "No file holds any results.")]
    verdicts = [*(file.verdict for file in files), *(verdict for verdict, _ in remarks)]
    return worst(verdicts), [sentence for _, sentence in remarks]


def _remarks(a: Side, b: Side) -> Iterator[Remark]:
    if a.record and b.record and a.record.sha256 == b.record.sha256:
        is_checked = a.folder or b.folder  # a folder against its record, or against its copy
        yield "identical" if is_checked else "unknown", "A and B have one and the same record."
    for side, other in ((a, b), (b, a)):
        if not (record := side.record):
            continue
        if record.status != "completed":
            # One that is cut off may still be running, and go on to the same results.
            other_completed = other.record and other.record.status == "completed"
            has_parted = record.status == "failed" and other_completed
            sentence = f"The status of run {side.letter} is {record.status}."
            yield "different" if has_parted else "unknown", sentence
        if not (side.is_whole or side.folder):
            yield "unknown", f"The record of {side.letter} may lack outputs: compare the folders."
        for sentence in record.files.left_out[:MOST_NAMED]:
            yield "identical", f"The record of {side.letter} leaves out {sentence}."
        if more := record.files.left_out[MOST_NAMED:]:
            yield "identical", f"The record of {side.letter} leaves out {len(more):,} more."


def _refuse_idle_patterns(comparison: Comparison, options: Options) -> None:
    """A misspelt name must not pass for agreement."""
    files = comparison.files
    if all(file.compared_by != "values" and file.verdict != "identical" for file in files):
        return  # it may be in a file that could not be opened
    names = {variable.name for file in files for variable in file.variables}
    for pattern in options.variables:
        if not any(matches(name, [pattern]) for name in names):
            raise InputError(
                f"--variable: no variable matches {pattern!r:.99}",
                "Letter case counts. `ncdump -h` lists the names.",
            )
    if options.exclude and not names and all(file.compared_by == "values" for file in files):
        raise InputError("--exclude leaves no variable to compare")


class Output:
    """One side's file of some name. It may be gone, or have changed since its record."""

    def __init__(self, side: Side, name: str) -> None:
        self.side, self.name = side, name
        self.listed = side.outputs.get(name)
        self.sha256 = self.listed.sha256 if self.listed else None  # of what the run wrote
        places = side.places(name)
        self.is_known = bool(self.listed) or any(map(os.path.lexists, places))
        self.present = list(filter(os.path.isfile, places))

    def find(self, at_a_glance: bool) -> Path | None:
        """For a record, what the run wrote: a later run may have written a file of that name."""
        may_glance = at_a_glance or not self.sha256
        for path in self.present:
            if self.side.folder or (may_glance and self._seems_untouched(path)):
                return path
            if self.sha256 and checksums([path], say).get(path) == self.sha256:
                return path
        return None

    def _seems_untouched(self, path: Path) -> bool:
        assert self.side.record and self.listed
        with tolerated(OSError):
            status = path.stat()
            is_older = status.st_mtime_ns <= self.side.record.source.stat().st_mtime_ns
            return is_older and self.listed.size in (None, status.st_size)
        return False

    def fate(self) -> str:
        """Of a file that was not found."""
        what = "has changed since its run" if self.present else "is gone"
        return f"the file of {self.side.letter} {what}"


def _compare_output(name: str, a: Side, b: Side, options: Options) -> FileResult:
    one, other = Output(a, name), Output(b, name)
    if not (one.is_known and other.is_known):
        return _without_a_partner(one, other)
    try:
        result = _compare_pair(one, other, options)
    except (InputError, OSError) as error:
        return FileResult(name, "unknown", "name", note=failed(name, error).detail)
    unsure = [f.side.letter for f in (one, other) if not (f.side.folder or f.sha256)]
    if unsure and not result.note:
        result.note = f"it has no checksum in {' or '.join(unsure)}, and was compared as it is now"
    for side, partner in ((a, b), (b, a)):
        is_stale = side.is_whole and name in partner.outputs and name not in side.outputs
        if is_stale and result.verdict != "different":
            result.note = f"run {side.letter} did not write it: it was there before, or came later"
            result.verdict = "unknown"
    return result


def _without_a_partner(a: Output, b: Output) -> FileResult:
    side, partner = (a.side, b.side) if a.is_known else (b.side, a.side)
    listed, again, first = side.outputs.get(a.name), side.record, partner.record
    # Outside its directory, a rerun's search may reach further than the original's did.
    is_rerun = again and first and again.rerun_of == first.sha256
    if is_rerun and listed and listed.path.startswith("/") and os.path.isfile(listed.path):  # noqa: PTH113
        note = f"the record of {partner.letter} does not list {listed.path}: compare the two files"
        return FileResult(a.name, "unknown", "name", note=note)
    return FileResult(a.name, "different", "name", note=only_in(a.is_known))


def _compare_pair(a: Output, b: Output, options: Options) -> FileResult:
    agree = bool(a.sha256 and a.sha256 == b.sha256)
    need_reading = a.side.folder or b.side.folder or options.variables or options.wants_map
    at_a_glance = agree and not need_reading
    first, second = a.find(at_a_glance), b.find(at_a_glance)
    if first and second and not at_a_glance:
        if not agree and is_one_file(first, second):
            raise InputError(f"A and B both lead to {first}, which only one run can have written")
        return compare_files(a.name, first, second, options)

    lost = [file for file, path in ((a, first), (b, second)) if not path]
    fate = " and ".join(file.fate() for file in lost)
    if any(file.side.folder for file in lost):
        if not (first or second):
            raise InputError(fate + ": name the two records to compare their checksums" * agree)
        return FileResult(a.name, "different", "name", first, second, fate)
    for path in filter(None, (first, second)):
        refuse_damaged(path)
    one, other = (
        checksums([path], say).get(path) if path and not at_a_glance else file.sha256
        for file, path in ((a, first), (b, second))
    )
    if not (one and other):
        raise InputError(f"{fate}, and its record has no checksum")
    if one != other:
        note = f"the checksums differ, and {fate}, so round-off or a time stamp cannot be ruled out"
        return FileResult(a.name, "different", "checksum", first, second, note)
    if len(lost) == 2 and any(file.present for file in lost):
        raise InputError(f"the records' checksums agree, but {fate}")
    is_empty = one == EMPTY_SHA256
    if is_empty and NETCDF_NAME.match(a.name):
        raise InputError("both runs left it empty")
    return FileResult(a.name, "identical", "checksum", note=fate, empty=is_empty)
