"""How far two runs' files are apart, and whether that keeps a promise."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Literal

import numpy as np

from aircask.analysis.compare.dataset import opened, variables_of
from aircask.analysis.compare.files import compare_files
from aircask.analysis.compare.result import FileResult, Options
from aircask.base.errors import InputError
from aircask.base.words import counted

VALUES_AT_ONCE = 4_000_000

Pairs = Mapping[str, tuple[Path, Path]]  # of files, by their name


@dataclass
class Finding:
    """`detail` may name the user's files. The other fields name none."""

    name: str
    status: Literal["passed", "failed", "not checked"]
    detail: str
    tolerance: float = 0
    difference: float | None = None  # None if it has no measure
    files: int = 0
    ranks: int | None = None
    nodes: int | None = None


def agreement(name: str, pairs: Pairs, tolerance: float) -> Finding:
    """A tolerance of zero asks for the same bits."""
    finding = Finding(name, "failed", "", tolerance, files=len(pairs))
    try:
        results = [_compared(file, *pair) for file, pair in pairs.items()]
    except InputError as error:
        return replace(finding, detail=error.message)
    if all(result.empty for result in results):
        return Finding(name, "not checked", "the runs left no results to compare", tolerance)
    differing = (result for result in results if result.verdict != "identical")
    worst, where = max(map(_largest, differing), default=(0.0, ""))
    finding.difference = worst
    finding.status = "passed" if not where or 0 < tolerance >= worst else "failed"
    finding.detail = f"{worst:.1e} in {where}" if where else f"{counted(len(pairs), 'file')} alike"
    return finding


def _compared(file: str, ours: Path, theirs: Path) -> FileResult:
    """Raises InputError for a difference that has no measure."""
    if not (ours.is_file() and theirs.is_file()):
        raise InputError(f"only one of the runs has {file}")
    result = compare_files(file, ours, theirs, Options(rtol=0))
    if result.verdict != "identical" and (fault := _without_a_measure(result)):
        raise InputError(f"{file} differs: {fault}")
    return result


def _without_a_measure(result: FileResult) -> str:
    for change in result.attributes:
        if change.matters:
            return f"in the attribute {change.name}"
    changed = [one for one in result.variables if one.verdict != "identical"]
    for one in changed:
        if one.note or one.unmatched:
            return f"{one.name}: {one.note or 'other cells are missing or infinite'}"
    return "" if changed else result.note or result.verdict


def _largest(result: FileResult) -> tuple[float, str]:
    """The root mean square of a variable's difference, as a share of that of its values.

    A cell's own relative difference says little, since chemistry leaves many that are nearly zero.
    """
    assert result.a and result.b
    found = []
    with opened(result.a) as first, opened(result.b) as second, np.errstate(all="ignore"):
        ours, theirs = variables_of(first), variables_of(second)
        for name in (one.name for one in result.variables if one.verdict != "identical"):
            a, b = ours[name], theirs[name]
            outer = next(n for n in count() if math.prod(a.shape[n:]) <= VALUES_AT_ONCE)
            gap = size = 0.0
            for index in np.ndindex(*a.shape[:outer]):
                one, other = a.numbers(*index), b.numbers(*index)
                known = np.isfinite(one - other)
                gap += float(np.square((one - other)[known]).sum())
                size += float(np.square(np.maximum(abs(one), abs(other))[known]).sum())
            share = math.sqrt(gap / size) if 0 < size < math.inf else 1.0
            found.append((share, f"{name} of {result.name}"))
    return max(found)
