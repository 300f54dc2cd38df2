"""Which of a script's days are finished, and whether each is still the launch that ran."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from aircask.base.errors import InputError
from aircask.base.words import counted
from aircask.models.cmaq import progress
from aircask.models.cmaq.csh.instrument import KEPT
from aircask.models.cmaq.day import Day
from aircask.models.cmaq.ledger import Entry, Ledger
from aircask.models.cmaq.script import Forecast, Script

PACKED = ("gz", "bz2", "xz", "zst")
BY_HAND = (
    "To go on, set START_DATE to the next day and NEW_START to FALSE yourself, and set "
    "resume = false under [cmaq]. That key alone starts from the top."
)


@dataclass
class Course:
    """A run's days: first as reading shows them, and for a job that resumes then as csh does."""

    ledger: Ledger
    seen: Forecast  # of the whole run
    days: Sequence[Day]  # none if they cannot be foreseen
    entries: Sequence[Entry] = ()  # of the first days, which are finished
    is_done: bool = False

    @property
    def finished(self) -> Sequence[Day]:
        return self.days[: len(self.entries)]

    @property
    def remaining(self) -> Sequence[Day]:
        return self.days[len(self.entries) :]

    @property
    def foreseen(self) -> list[str]:
        """The labels of the days that must be launched."""
        return [] if self.seen.doubt else [day.label for day in self.remaining]

    def has_nothing_left(self) -> bool:
        """No day, and as far as is known nothing of what the script does after the last."""
        if self.remaining or not self.entries:
            return False
        folder = self.ledger.script.folder
        return bool(self.ledger.finished_script) or not progress.read(folder, self.entries[-1])

    def changed_unseen(self) -> str:
        """A warning, for days of which format 1 of the ledger kept no variables to compare."""
        settings = self.ledger.script.settings_checksum
        for last in self.entries[-1:]:
            if last.variables is None and not last.adopted and last.settings != settings:
                kept = "the finished days are kept"
                return f"the script has changed since {last.label} ran, and {kept}"
        return ""

    def run_again(self) -> str:
        """A warning, if days that once finished are among those that are left."""
        done = {entry.key for entry in self.ledger.completed}
        days = [day for day in self.remaining if Entry.of(day).key in done]
        resumes = self.ledger.script.table.resume
        if not days or not resumes or Path(days[-1].cgrid or "").exists():
            return ""
        return (
            f"{counted(len(days), 'finished day')} will run again, from {days[0].label}, "
            f"because there is no {days[-1].cgrid}"
        )

    def refuse_other_launches(self, on_paper: bool = False) -> None:
        """On paper, only the variables that reading has shown can be compared."""
        for day, entry in zip(self.finished, self.entries, strict=True):
            if (then := entry.variables) is None or self.ledger.script.adopts(day):
                continue
            changed = self.ledger.checked(self._changed_variables(day, then))
            if on_paper:
                changed = [name for name in changed if name in then and _is_shown(name, day)]
            if changed:
                first, last = changed[0], self.finished[-1].label[:10]
                others = f", and {len(changed) - 1} more differ" * (len(changed) > 1)
                setting = f"{first.removeprefix(KEPT)} is {day.value(first) or 'not set':.200}"
                raise InputError(
                    f"{day.label} is finished, and the script now gives it other settings than it "
                    f"ran with: {setting}{others}",
                    f'To keep the finished days all the same, set adopt = "{last}" under [cmaq]. '
                    "To run them again, set resume = false.",
                )

    def forgotten_variable(self) -> str:
        """One with which the last attempt began the next day, and which is now otherwise."""
        attempt, day = self.ledger.unfinished, self.remaining[0]
        if not attempt or attempt.variables is None or self.ledger.script.table.adopt:
            return ""
        if _keys(attempt)[-1] != _keys(Entry.of(day))[-1]:
            return ""
        changed = self._changed_variables(day, attempt.variables)
        return next((name.removeprefix(KEPT) for name in changed if name.startswith(KEPT)), "")

    def _changed_variables(self, day: Day, then: dict[str, str]) -> list[str]:
        now = self.ledger.checksums(day)
        return sorted(name for name in {*then, *now} if then.get(name) != now.get(name))

    def entries_to_keep(self) -> list[Entry]:
        """The ledger's, once the days that `adopt` covers are among them as they now are."""
        if not any(map(self.ledger.script.adopts, self.finished)):
            return self.ledger.entries
        moved = set(map(id, self.entries))
        return [entry for entry in self.ledger.entries if id(entry) not in moved] + [
            replace(entry, variables=self.ledger.checksums(day))
            for day, entry in zip(self.finished, self.entries, strict=True)
        ]


def plan_course(ledger: Ledger) -> Course:
    """As far as reading shows. replay.py has csh itself name the days."""
    script = ledger.script
    seen = script.forecast(script.text_to_run)
    ledger.refuse_originals(seen.known_days)
    course = Course(ledger, seen, seen.days, finished_entries(seen.days, ledger))
    if seen.doubt:
        last = ledger.last_intact
        course.is_done = bool(last) and ledger.finished_script == script.run_checksum
    else:
        last = course.entries[-1] if course.entries else None
        course.is_done = course.has_nothing_left()
    if last and not course.is_done and script.obstacle_to_resuming:
        raise cannot_resume(last.label, script.obstacle_to_resuming)
    return course


def own_ledger(script: Script) -> Ledger:
    """A copied directory keeps only the days from which its own run goes on."""
    ledger = Ledger.read(script)
    if ledger.is_inherited:
        course = plan_course(ledger)
        if not (course.seen.doubt and ledger.last_intact):
            ledger.entries = [entry for entry in course.entries if not entry.adopted]
        ledger.logs = ledger.logs if ledger.entries else []
    return ledger


def cannot_resume(label: str, reason: str) -> InputError:
    fault = f"{label} is finished, and the script cannot be resumed after it: {reason}"
    return InputError(fault, BY_HAND)


def with_entries(days: Iterable[Day], ledger: Ledger) -> Iterator[tuple[Day, Entry | None]]:
    """Each day in turn with its entry, or with None if it never finished."""
    completed = ledger.completed if ledger.script.table.resume else []
    places = {key: place for place, entry in enumerate(completed) for key in _keys(entry)}
    last_place = -1
    for day in days:
        new = Entry.of(day)
        place = next((places[key] for key in _keys(new) if key in places), -1)
        # A day that ran before its predecessor did belongs to an earlier pass.
        if place > last_place:
            last_place = place
            yield day, completed[place]
        elif ledger.script.adopts(day):
            yield day, replace(new, status="completed", adopted=True, restart_bytes=-1)
        else:
            yield day, None


def _is_shown(variable: str, day: Day) -> bool:
    """Whether reading the script gives it a value of the script's own."""
    return day.value(variable) not in ("", os.environ.get(variable, "").strip())


def _keys(entry: Entry) -> list[tuple[str | None, ...]]:
    """The name alone serves for a run directory that has been moved."""
    files = entry.restart, Path(entry.restart or "").name
    return [(entry.start, entry.end, file) for file in files]


def finished_entries(days: Sequence[Day], ledger: Ledger) -> list[Entry]:
    """Up to the last day whose CGRID is still there. People remove earlier ones to save space."""
    entries = []
    for _, entry in with_entries(days, ledger):
        if not entry:
            break
        entries.append(entry)
    while entries and not _can_go_on(days, len(entries), entries[-1]):
        entries.pop()
    following = days[len(entries)] if len(entries) < len(days) else None
    if following and ledger.script.adopts(following):
        raise InputError(
            f"adopt is {ledger.script.table.adopt}, and neither {following.label} nor a later day "
            f"up to that one has a whole CGRID file for its end, such as {following.cgrid}",
            "Name the last day that has one, or take adopt out.",
        )
    return entries


def _can_go_on(days: Sequence[Day], count: int, entry: Entry) -> bool:
    """After the first `count` days, of which the last has that entry."""
    day, *following = days[count - 1 : count + 1]
    # Some scripts move each CGRID to where the next day reads it.
    moved = {one.file("INIT_CONC_1") for one in following} - {days[0].file("INIT_CONC_1")}
    if entry.is_intact(day.cgrid) or any(map(entry.is_whole, moved)):
        return True
    if not day.cgrid or Path(day.cgrid).exists():
        return False
    packed = list(filter(os.path.isfile, (f"{day.cgrid}.{end}" for end in PACKED)))
    if packed and following:
        raise InputError(
            f"{day.label} is finished, and its CGRID file has been packed into {packed[0]}",
            "Unpack it, with the other files that the next day reads. To run the finished days "
            "again, set resume = false under [cmaq].",
        )
    return bool(packed)
