"""A rerun in stages. The files that changed between two of them wait in the rerun's folder."""

import json
import os
from pathlib import Path

from aircask.base.errors import AircaskError
from aircask.base.paths import write_atomically
from aircask.formats.record.reader import read_record, record_in

WAITING, REPLACED = ".aircask/stages", ".aircask/replaced"
BEGUN = ".aircask/stage"  # the number of the latest that has begun, from 1


def waiting_place(top: Path, place: Path, stage: int) -> Path:
    """`stage` counts from 0, as in the record."""
    return top / WAITING / str(stage + 1) / place.relative_to(top) if stage else place


def job_file(top: Path, number: int) -> Path:
    return top / ("job.toml" if number == 1 else f"job-{number}.toml")


def latest_begun(top: Path) -> int:
    return int((top / BEGUN).read_text()) if (top / BEGUN).exists() else 1


def begin(top: Path, number: int) -> None:
    """Put its files in place, if the run has reached the point at which they changed."""
    if number == latest_begun(top):
        return
    waiting = top / WAITING / str(number)
    beginning = json.loads(waiting.with_suffix(".json").read_bytes())
    start = beginning["start"]
    record = read_record(top) if record_in(top) else None
    reached = record.stages[-1].end if record and record.stages else None
    is_there = record and record.status == "completed" and (reached == start or start is None)
    if number != latest_begun(top) + 1 or not is_there:
        raise AircaskError(
            f"stage {number} of the rerun begins after {start or 'the one before'}, and the run "
            f"has got to {reached or 'no checkpoint'}",
            f"Submit {job_file(top, latest_begun(top))}, and see that it completes.",
        )
    if result := beginning.get("result"):
        _take_away(top, Path(result), number)
    for file in [path for path in waiting.rglob("*") if not path.is_dir()]:
        name = file.relative_to(waiting)
        _take_away(top, name, number)
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        file.rename(top / name)
    write_atomically(top / BEGUN, f"{number}\n")


def _take_away(top: Path, name: Path, number: int) -> None:
    if not (top / name).parent.resolve().is_relative_to(top):
        raise AircaskError(f"{top / name} lies behind a link that leads out of the rerun")
    if os.path.lexists(top / name):
        (earlier := top / REPLACED / str(number) / name).parent.mkdir(0o700, True, True)
        (top / name).rename(earlier)
