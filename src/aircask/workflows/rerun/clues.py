"""Where else a run may write, going by the paths in its texts and the times of files here.

A record lists only the outputs that aircask saw. No safety rests on these guesses: a folder that
is missed stays read-only, and one too many is shown with all that it holds.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path

from aircask.base.errors import tolerated
from aircask.formats.record.types import Record, SegmentRun

MAX_ENTRIES = 20_000
SECONDS_OF_SETUP = 3600  # for which setup lines may have run before the start
SECONDS_OF_SLACK = 60  # for clocks that differ, and checksums before the start


class Period:
    """When the run ran. Its start is known only to the second."""

    def __init__(self, record: Record) -> None:
        runs: list[Record | SegmentRun] = [record, *record.segments]
        spans = [
            (datetime.fromisoformat(one.started).timestamp(), one.wall_seconds or 0)
            for one in runs
            if one.started
        ] or [(float("inf"), 0)]
        self.start, self.end = min(spans)[0], max(map(sum, spans)) + SECONDS_OF_SLACK
        self.lead = SECONDS_OF_SETUP if (record.job or {}).get("setup") else 0

    def saw_written(self, path: Path) -> bool:
        return self.start + 1 <= changed_at(path) <= self.end

    def precedes(self, path: Path) -> bool:
        """This run or a later one may have written it."""
        return self.start - self.lead <= changed_at(path)


def folders_written(
    tops: Iterable[Path], period: Period, skipped: Iterable[Path]
) -> Iterator[Path]:
    """Level by level, so that the limit cuts off the deepest."""
    pending, room = deque(tops), MAX_ENTRIES
    seen = set(skipped)
    while pending and room > 0:
        if (folder := pending.popleft()) in seen:
            continue
        seen.add(folder)
        with tolerated(OSError), os.scandir(folder) as listing:
            entries = [entry for entry in islice(listing, room) if entry.name[0] != "."]
            room -= len(entries)
            pending += (Path(one) for one in entries if one.is_dir(follow_symlinks=False))
            files = (Path(one) for one in entries if one.is_file(follow_symlinks=False))
            if any(period.start <= changed_at(file) <= period.end for file in files):
                yield folder


def changed_at(path: Path) -> float:
    with tolerated(OSError):
        return path.lstat().st_mtime
    return 0
