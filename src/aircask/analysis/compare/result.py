"""What a comparison is asked, and what it finds. The results' fields are the keys of its JSON."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from aircask.base.errors import InputError
from aircask.base.words import columns, counted, printable, some

# "unknown": no difference was found, but something that could hold one could not be looked at.
Verdict = Literal["identical", "roundoff", "unknown", "different"]
VERDICTS: tuple[Verdict, ...] = ("identical", "roundoff", "unknown", "different")

MOST_ATTRIBUTES = 10
EFFECTS = {
    "none": "cannot change the numbers",
    "roundoff": "can change the last bits",
    "any": "can change the numbers",
}


@dataclass(frozen=True)
class Options:
    """Two values agree if |a - b| <= atol + rtol * max(|a|, |b|)."""

    rtol: float | None = None  # None: by the variable's precision
    atol: float = 0.0
    variables: Sequence[str] = ()  # patterns; none means all
    exclude: Sequence[str] = ()  # patterns of files, variables and attributes
    wants_map: bool = False  # so files must be opened even if their checksums agree

    def takes_variable(self, name: str) -> bool:
        return self.takes(name) and (not self.variables or matches(name, self.variables))

    def takes(self, name: str) -> bool:
        return not matches(name, self.exclude)


def matches(name: str, patterns: Sequence[str]) -> bool:
    """With or without its folder or group."""
    spellings = (name, name.rpartition("/")[2])
    return any(one == p or fnmatchcase(one, p) for one in spellings for p in patterns)


@contextmanager
def unreadable_is_bad_input() -> Iterator[None]:
    """The status of any other error, 1, would say that the runs are different."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=VERDICTS.index, default="identical")


@dataclass
class Spot:
    """One cell. A value is None if it is missing, and text if JSON has no number for it."""

    index: tuple[int, ...]  # from 0
    where: str
    a: float | str | None
    b: float | str | None


@dataclass
class VariableResult:
    name: str
    verdict: Verdict
    note: str = ""  # why its values were not compared
    dimensions: tuple[str, ...] = ()
    units: str = ""
    values: int = 0
    differing: int = 0
    max_abs_difference: float | None = None
    max_rel_difference: float | None = None
    largest: Spot | None = None
    unmatched: int = 0  # of those differing, the cells that cannot be subtracted
    first_unmatched: Spot | None = None


@dataclass(frozen=True)
class AttributeChange:
    """Also of a group, dimension or type, named such as `GROUP:(dimension x)`."""

    name: str
    a: str | None
    b: str | None
    matters: bool  # it changes what the values mean


@dataclass
class FileResult:
    name: str
    verdict: Verdict
    compared_by: Literal["values", "bytes", "checksum", "name"]
    a: Path | None = None
    b: Path | None = None
    note: str = ""
    variables: list[VariableResult] = field(default_factory=list)
    attributes: list[AttributeChange] = field(default_factory=list)
    empty: bool = False  # it has no bytes, or no records


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    notes: Sequence[str]
    files: Sequence[FileResult]
    setup: Sequence[Mapping[str, str]] | None = None  # None without two records
    not_compared: Mapping[str, Sequence[str]] = field(default_factory=dict)  # names, by the reason


def as_text(comparison: Comparison) -> str:
    """For the terminal. Its last line starts with the verdict."""
    parts = [list(_file(file)) for file in comparison.files]
    if comparison.setup is not None:
        changes = [
            f"  {one['name']}: {one['a']} in A, {one['b']} in B ({EFFECTS[one['effect']]})"
            for one in comparison.setup
        ]
        is_sure = any(one["a"] != one["b"] for one in comparison.setup)
        heading = "The set-up differs:" if is_sure else "The set-up may differ:"
        parts.append([heading, *changes] if changes else ["The set-up is the same."])
    passed = [
        f"Not compared: {passed_over({reason: names})} ({some(names)})."
        for reason, names in comparison.not_compared.items()
    ]
    parts += [[*comparison.notes, *passed], [summary(comparison)]]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in parts if lines)


def _file(file: FileResult) -> Iterator[str]:
    if file.verdict != "identical" or file.attributes or file.note:
        yield f"{file.name}: {file.verdict}{f': {file.note}' if file.note else ''}"
    changed = [one for one in file.variables if one.verdict != "identical"]
    changed.sort(key=lambda one: -VERDICTS.index(one.verdict))
    rows = [row for one in changed if not one.note for row in _rows(one)]
    if rows:
        header = ["variable", "verdict", "cells", "largest", "relative", "A", "B", "at"]
        yield from columns([header, *rows], indent="  ").split("\n")
    yield from (f"  {one.name}: {one.note}" for one in changed if one.note)
    attributes = sorted(file.attributes, key=lambda change: not change.matters)
    for change in attributes[:MOST_ATTRIBUTES]:
        one, other = ("absent" if text is None else f'"{text}"' for text in (change.a, change.b))
        weight = "it may change what the values mean" if change.matters else "not judged"
        yield f"  attribute {change.name}: {one} in A, {other} in B ({weight})"
    if more := attributes[MOST_ATTRIBUTES:]:
        yield f"  and {counted(len(more), 'more attribute')}; --json has them all"


def _rows(variable: VariableResult) -> Iterator[list[str]]:
    """One for the cells that can be subtracted, and one for those that cannot."""
    units = "" if variable.units == "1" else variable.units
    absolute = f"{variable.max_abs_difference or 0:.3g} {units}".strip()
    relative = f"{variable.max_rel_difference or 0:.2g}"
    for spot, count, *gaps in (
        (variable.largest, variable.differing - variable.unmatched, absolute, relative),
        (variable.first_unmatched, variable.unmatched, "unmatched", "-"),
    ):
        if spot:
            values = ["missing" if value is None else str(value)[:24] for value in (spot.a, spot.b)]
            cells = f"{count:,} of {variable.values:,}"
            row = [variable.name, variable.verdict, cells, *gaps, *values, spot.where]
            yield list(map(printable, row))


def summary(comparison: Comparison) -> str:
    """The verdict, with what it covers and what it does not."""
    files = comparison.files
    parts = [_counts([file.verdict for file in files], "file")]
    if variables := [variable.verdict for file in files for variable in file.variables]:
        parts.append(_counts(variables, "variable"))
    if by_checksum := sum(file.compared_by == "checksum" for file in files):
        parts.append(f"{counted(by_checksum, 'file')} by the records' checksums")
    if empty := sum(file.empty for file in files):
        parts.append(f"{counted(empty, 'file')} without results")
    if unjudged := sum(not one.matters for file in files for one in file.attributes):
        parts.append(f"{counted(unjudged, 'changed attribute')} not judged")
    if comparison.not_compared:
        parts.append(f"not compared: {passed_over(comparison.not_compared)}")
    return f"{comparison.verdict}: {'; '.join(parts)}"


def passed_over(not_compared: Mapping[str, Sequence[str]]) -> str:
    return ", ".join(counted(len(names), reason) for reason, names in not_compared.items())


def _counts(verdicts: Sequence[str], noun: str) -> str:
    tally = Counter(verdicts)
    each = ", ".join(f"{tally[verdict]:,} {verdict}" for verdict in VERDICTS if tally[verdict])
    return counted(len(verdicts), noun) + (f" ({each})" if len(tally) > 1 else "")
