"""`aircask bench --storage`. docs/storage.md describes the method and the keys."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from aircask.base.errors import InputError
from aircask.base.output import say
from aircask.base.words import counted, number, series
from aircask.formats.storage import MAX_FOLDERS, PATTERNS, USES, Folder, chosen
from aircask.launch.agent import Agent
from aircask.workflows.bench.folders import PROGRAM, prepare, private_folder
from aircask.workflows.bench.rig import ROUNDS, Failed, Rig, Row, in_turns, rounded

FIELD_BYTES = 4 * 459 * 299 * 35  # one variable and hour of the program's grid
MAX_FIELDS = 208  # 4 GB
MAX_VARIABLES = 8
FEWEST_FILES, MOST_FILES = 10, 100
SHARE_OF_TIME_FOR_OPENS = 0.2
SHARE_OF_FREE_SPACE = 0.25
SECONDS_FOR_A_TRIAL = 60
NO_ROOM = re.compile("Disk quota exceeded|No space left on device|File too large")
# The program's names for the patterns.
KEYS = {key.partition("_")[0]: key for key in PATTERNS}


class _Candidate:
    def __init__(self, rig: Rig, path: Path, place: int) -> None:
        state = rig.agents.state
        self.rig, self.path, self._private = rig, path, private_folder(state, path, place)
        seen = rig.agents.ask_all(Agent.call, prepare, state, self._private)
        self.ways = dict.fromkeys((way for node in seen for way in node.ways), f"leads to {path}")
        self.filesystem = series(dict.fromkeys(node.filesystem for node in seen))
        free = min(node.free_bytes for node in seen)
        self.room = int(free * SHARE_OF_FREE_SPACE / FIELD_BYTES)
        if not self.room:
            raise InputError(
                f"{path} has {free / 1e6:,.0f} MB free, and measuring it needs "
                f"{FIELD_BYTES / SHARE_OF_FREE_SPACE / 1e6:.0f} MB"
            )
        self.restart_error: str | None = None
        self.rounds: list[Row] = []

    def costs(self) -> tuple[float, float]:
        """The seconds for one field, and for one small file, in a trial."""
        try:
            trial = self.run(1, 1, FEWEST_FILES)
        except Failed as failure:  # MPI-IO needs more of a file system than the models' defaults do
            self.restart_error = failure.message
            trial = self.run(1, 1, FEWEST_FILES)
            say(f"the restart file is left out for {self.path}, since {failure.message}")
        seconds = {name: trial[name]["seconds"] for name in KEYS if name in trial}
        for_a_file = seconds.pop("opens") / FEWEST_FILES
        return sum(seconds.values()), for_a_file

    def run(self, variables: int, hours: int, files: int, seconds: float = 0) -> Row:
        report = self.rig.agents.new_path("measured")
        command = [PROGRAM, f"--variables={variables}", f"--hours={hours}", f"--files={files}"]
        command += ["--no-restart"] * bool(self.restart_error)
        command += [f"--output={report}", str(self._private)]
        self.rig.run(self.rig.plan, command, seconds + SECONDS_FOR_A_TRIAL)
        return dict(json.loads("".join(self.rig.agents.ask_all(Agent.read, report))))

    def folder(self) -> Folder:
        first = self.rounds[0]
        rates = {
            key: [_rate(one[name], key) for one in self.rounds]
            for name, key in KEYS.items()
            if name in first
        }
        cached = max(one[name]["cached"] for one in self.rounds for name in ("read", "input"))
        return Folder(str(self.path), self.filesystem, first["shared"], cached, rates)


def _rate(measured: Row, key: str) -> float:
    per = 1e6 if PATTERNS[key].unit == "MB/s" else 1
    return rounded(measured["amount"] / per / measured["seconds"])


def _measure(candidates: Sequence[_Candidate], fields: int, files: int, seconds: float) -> float:
    """All get the same work. Returns the files' size in MB."""
    variables = min(fields, MAX_VARIABLES)
    hours = fields // variables
    file_mb = rounded(variables * hours * FIELD_BYTES / 1e6)
    for one in candidates:
        one.rounds.clear()
    for one in in_turns(candidates, f", with files of {number(file_mb)} MB"):
        one.rounds.append(one.run(variables, hours, files, seconds))
    return file_mb


def measure_storage(rig: Rig, paths: Sequence[Path], seconds: float) -> dict[str, Any]:
    """Returns the keys that the result of `bench` gains."""
    if len(paths := list(dict.fromkeys(paths))) > MAX_FOLDERS:
        raise InputError(f"--storage names {len(paths)} folders, and {MAX_FOLDERS} is the most")
    if not rig.agents.has_program(f"/opt/aircask/bin/{PROGRAM}"):
        raise InputError(
            f"{rig.plan.image.path} is too old for --storage, since it has no {PROGRAM}",
            "Build the image again. `aircask build mpi --stack debian` is the quickest.",
        )
    candidates = [_Candidate(rig, path, at) for at, path in enumerate(paths, 1)]
    rig.show({way: why for one in candidates for way, why in one.ways.items()})
    count = counted(len(candidates), "folder")
    say(f"measuring {count} for about {seconds:g} s each, apart from starting the ranks")
    a_field, a_file = map(sum, zip(*(one.costs() for one in candidates), strict=True))
    a_round = seconds * len(candidates) / ROUNDS
    files = max(FEWEST_FILES, min(int(SHARE_OF_TIME_FOR_OPENS * a_round / a_file), MOST_FILES))
    affordable = int((a_round - files * a_file) / a_field)
    fields = max(1, min(affordable, MAX_FIELDS, *(one.room for one in candidates)))
    while True:
        try:
            file_mb = _measure(candidates, fields, files, fields * a_field + files * a_file)
            break
        except Failed as failure:  # free space says nothing of a quota
            if fields == 1 or not (cause := NO_ROOM.search(failure.message)):
                raise
            say(f"{cause[0]}, so the rounds begin again with smaller files")
            fields = max(1, fields // 4)
    folders = [one.folder() for one in candidates]
    return {
        "storage": [
            asdict(folder)
            | {key: folder.rate(key) for key in PATTERNS}
            | {"file_mb": file_mb, "restart_error": one.restart_error}
            for one, folder in zip(candidates, folders, strict=True)
        ],
        "use_for": {use: [folder.path for folder in chosen(folders, use)] for use in USES},
    }
