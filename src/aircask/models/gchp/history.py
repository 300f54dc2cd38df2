"""HISTORY.rc: which diagnostics a run writes, when, and under which names."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

from aircask.models.gchp.dates import DAY, month_of, read_moment
from aircask.models.gchp.rc import Rc, Script
from aircask.models.shared.numbers import duration

MAPL_FREQUENCY = timedelta(hours=6)  # where a collection gives none


class Collection:
    """The script, if it updates the diagnostics, overrules the times of those that it lists."""

    def __init__(self, name: str, rc: Rc, script: Script | None) -> None:
        is_updated = script and name in _updated_by(script)
        source, prefix = (script, "Diag_") if script and is_updated else (rc, f"{name}.")
        self.name = name
        # Of its records, and of its files.
        self.frequency = source.optional(f"{prefix}frequency", _period) or MAPL_FREQUENCY
        self.duration = source.optional(f"{prefix}duration", _period) or self.frequency
        self.monthly = source.is_on(f"{prefix}monthly")
        self.averaged = rc.text(f"{name}.mode").casefold() == "time-averaged"
        self.fields = len(rc.table(f"{name}.fields"))

    def loses_a_mean(self, start: datetime, stop: datetime) -> bool:
        """A restart file does not hold the sums of an unfinished mean."""
        if self.monthly:
            return stop != month_of(stop)
        return self.averaged and bool((stop - start) % self.frequency)

    def is_between_files(self, start: datetime, stop: datetime) -> bool:
        whole_files = self.monthly or not (stop - start) % self.duration
        return whole_files and not self.loses_a_mean(start, stop)

    def records(self, start: datetime, end: datetime) -> int:
        return (end - start) // (28 * DAY if self.monthly else self.frequency)

    def writes(self, named: datetime, start: datetime, end: datetime) -> bool:
        """A mean's file is named after a time within it, and a snapshot's after its step's end."""
        if self.monthly:
            return month_of(start) <= named < end
        return start <= named < end if self.averaged else start < named <= end


class History:
    def __init__(self, rc: Rc, script: Script | None) -> None:
        self.rc, self._script = rc, script
        self.prefix = rc.path.parent / (rc.text("EXPID") or "OutputDir/GEOSChem")
        self.names = list(dict.fromkeys(name for row in rc.table("COLLECTIONS") for name in row))

    @cached_property
    def collections(self) -> list[Collection]:
        return [Collection(name, self.rc, self._script) for name in self.names]

    def is_between_files(self, start: datetime, stop: datetime) -> bool:
        """Only from such a stop can a run go on without spoiling a mean or a file."""
        return all(one.is_between_files(start, stop) for one in self.collections)

    def files(self, start: datetime, end: datetime) -> Iterator[Path]:
        """Those that exist, of the ones that a run between these times writes."""
        by_name = {one.name: one for one in self.collections}
        form = re.compile(rf"{re.escape(self.prefix.name)}\.([^.]+)\.(\d{{8}}(?:_\d{{4}})?)")
        names = os.listdir(self.prefix.parent) if self.prefix.parent.is_dir() else ()  # noqa: PTH208
        for found in filter(None, map(form.match, sorted(names))):
            with suppress(ValueError, KeyError):
                if by_name[found[1]].writes(read_moment(found[2]), start, end):
                    yield self.prefix.parent / found.string

    def outputs(self, start: datetime, end: datetime) -> list[Path]:
        """`files`, and those whose templates name only a day, a month or no time at all."""
        found = set(self.files(start, end))
        first, last = (f"{moment:%Y%m%d%H%M%S}" for moment in (start, end))
        for one in self.collections:
            head = f"{self.prefix.name}.{one.name}."
            for path in self.prefix.parent.glob(f"{glob.escape(head)}*"):
                digits = re.sub(r"nc4|\D", "", path.name.removeprefix(head))
                if len(digits) >= len("YYYYMMDDhhmm"):
                    with suppress(ValueError):
                        moment = read_moment(f"{digits[:8]}_{digits[8:12]}")
                        found.update([path] * one.writes(moment, start, end))
                elif first[: len(digits)] <= digits <= last[: len(digits)]:
                    found.add(path)
        return sorted(found)


def _updated_by(script: Script) -> list[str]:
    if not script.is_on("AutoUpdate_Diagnostics"):
        return []
    text = re.sub(r"#.*", "", "\n".join(script.lines))
    listed = re.search(r"Diag_Collections=\(([^)]*)", text)
    return re.findall(r"\w+", listed[1]) if listed else []


def _period(text: str) -> timedelta:
    if not re.fullmatch(r"\+?[0-9]{1,10}", text):
        raise ValueError(f"{text!r:.40} is not HHMMSS, such as 240000")
    return duration(int(text))
