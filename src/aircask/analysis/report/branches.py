"""The branches among a report's runs, each against its base case."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from aircask.formats.record import DEFAULT_NAME
from aircask.formats.record.types import Record


def bases_and_cases(contents: Mapping[Path, object]) -> Iterator[tuple[Path, list[Path]]]:
    """Of records. The base is a branch from the same restart without changes, or the parent."""
    records = {
        path: one
        for path, one in contents.items()
        if isinstance(one, Record)
        and path.name.startswith(DEFAULT_NAME)
        and one.status == "completed"
    }
    siblings: dict[tuple[str, str | None], dict[Path, list[str]]] = defaultdict(dict)
    for path, record in records.items():
        if parent := record.parent:
            siblings[parent.path, parent.at][path] = parent.changes
    by_folder = {os.path.realpath(one.workdir or "/"): path for path, one in records.items()}
    for (folder, _), changes in siblings.items():
        # What all have in common, such as other nodes, makes none of them a case.
        common = set.intersection(*map(set, changes.values())) if len(changes) > 1 else set()
        unchanged = (path for path, own in changes.items() if not set(own) - common)
        base = next(unchanged, None) or by_folder.get(os.path.realpath(folder))
        if base and (cases := [path for path in changes if path != base]):
            yield base, cases
