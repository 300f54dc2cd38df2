"""Write a run's record as the run goes, without ever overwriting another."""

import json
import os
import secrets
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from aircask._errors import InputError
from aircask._facts.slurm import Allocation, read_slurm_version
from aircask._facts.topology import cpu_ranges
from aircask._facts.workplace import working_directory
from aircask._image.reading import Image
from aircask._launch import signals
from aircask._paths import write_atomically
from aircask._plan.proof import FabricInUse, as_planned
from aircask._plan.request import RunRequest
from aircask._plan.run import Plan
from aircask._record import DEFAULT_NAME, FORMAT, variables
from aircask._record.credentials import Censor
from aircask._record.files import Files
from aircask._record.watch import Watch

OF_THE_BUILD = ("stack", "architecture", "glibc", "lock_sha256", "publishable", "model", "added")


class Recorder:
    """While the run lasts its record has a name of its own, so that runs can share a folder."""

    def __init__(self, request: RunRequest, say: Callable[[str], None]) -> None:
        self._path = (request.record or Path(DEFAULT_NAME)).absolute()
        self._say = say
        self._began = time.monotonic()
        self._finished = False
        self._request = request
        self._censor = Censor(os.environ)
        self._watched: tuple[Watch, Files] | None = None
        self.content: dict[str, Any] = {
            "format": FORMAT,
            "status": "incomplete",
            "exit_code": None,
            "error": None,
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "wall_seconds": None,
            "image": {"path": request.image},
            "command": list(request.command),
            "ranks": request.ranks,
            "nodes": None,
            "threads": request.threads,
            "fabric": None,
            "options": _options(request),
            **surroundings(),
        }
        if self._path.is_dir():
            raise InputError(f"the record {self._path} is a folder", "Name a file.")
        self._running = dated_name(self._path, time.time())
        self._writable = True
        try:
            self._write()
            move_aside(self._path)
        except OSError as error:
            problem = f"cannot write the record {self._path}: {error.strerror}"
            if request.record:
                raise InputError(problem) from None
            say(f"{problem}; name another place with --record")
            self._writable = False

    def add_image(self, image: Image) -> None:
        self.content["image"] = describe_image(image)

    def add_files(self) -> None:
        """Before the program can change them. A job lists its files once, for all its launches."""
        if not self._writable or str(self._path.parent.parent) == os.environ.get(
            variables.STATE_VARIABLE
        ):
            return
        began, workdir = time.monotonic(), working_directory(os.environ)
        stdin = Path("/proc/self/fd/0").resolve()
        redirected = [stdin] if os.path.isfile(stdin) else []  # noqa: PTH113
        watch = Watch(workdir, self._request.command, [*self._request.inputs, *redirected])
        files = Files(workdir, self._censor, self._say)
        self.content |= {"workdir": str(workdir), "files": files.content}
        if redirected:
            files.content["stdin"] = files.name(stdin)
        files.add_configuration(watch.configuration)
        files.add_inputs(watch.inputs)
        self._watched = watch, files
        self._began += time.monotonic() - began  # a first run must not seem slower than a second

    def add_plan(self, plan: Plan, allocation: Allocation | None) -> None:
        slurm = allocation and {"job_id": allocation.job_id, "version": read_slurm_version()}
        self.content["environment"] |= plan.chosen_components
        self.content |= {
            "ranks": plan.ranks,
            "nodes": len(plan.nodes),
            "threads": plan.threads,
            "fabric": asdict(as_planned(plan)),
            "workdir": str(plan.workdir),
            "launcher": plan.route.launcher,
            "slurm": slurm,
            "notes": list(plan.notes),
            "placement": [
                {
                    "node": node.name,
                    "cpu_model": node.cpu_model,
                    "planned_cpus": [cpu_ranges(rank.place.cpus) for rank in node.ranks],
                    "reported_cpus": None,
                }
                for node in plan.nodes
            ],
        }

    def add_start(self, fabric: FabricInUse) -> None:
        self.content["fabric"] = asdict(fabric)
        with suppress(OSError):
            self._write()

    def add_reported_cpus(self, reported: Sequence[Mapping[int, str]]) -> None:
        for node, cpus in zip(self.content["placement"], reported, strict=False):
            node["reported_cpus"] = [cpus.get(rank) for rank in range(len(node["planned_cpus"]))]

    def finish(self, exit_code: int, error: str | None = None, interrupted: bool = False) -> None:
        if self._finished or not self._writable:
            return
        self._finished = True
        self.content |= {
            "status": "incomplete" if interrupted else "failed" if exit_code else "completed",
            "exit_code": exit_code,
            "error": error,
            "wall_seconds": round(time.monotonic() - self._began, 3),
        }
        # A signal ends only the reading of large files: the program's status stands.
        with signals.handling(lambda number: self._hurry()):
            if interrupted:
                self._hurry()
            if self._watched:
                watch, files = self._watched
                files.add_changes(watch.changes(self._path))
            try:
                self._write()
                move_without_overwriting(self._running, self._path)
            except OSError as problem:  # a full disk must not hide the program's own status
                self._say(f"cannot write the record {self._path}: {problem.strerror}")

    def _hurry(self) -> None:
        if self._watched:
            self._watched[1].stop.set()

    def _write(self) -> None:
        write_atomically(self._running, record_text(self.content, self._censor))


def record_text(content: Mapping[str, Any], censor: Censor) -> str:
    return json.dumps(censor.record(content), indent=2) + "\n"


def surroundings() -> dict[str, Any]:
    return {
        "aircask": own_version(),
        "environment": variables.affecting(os.environ),
        "rerun_of": variables.rerun_of(os.environ),
    }


def own_version() -> str | None:
    # Importing importlib.metadata would take longer than all the rest of a record.
    for folder in reversed(sys.path):
        for found in Path(folder).glob("aircask-*.dist-info"):
            return found.stem.partition("-")[2]
    return None


def describe_image(image: Image) -> dict[str, Any]:
    manifest = image.manifest
    build = {key: manifest.document[key] for key in OF_THE_BUILD if key in manifest.document}
    build |= {"mpi": manifest.mpi_version, "libfabric": manifest.libfabric_version}
    return image.identity() | {"build": manifest.document.get("build", {}) | build}


def _options(request: RunRequest) -> dict[str, Any]:
    """What was asked for, by the names of a job file's keys."""
    asked = asdict(request) | asdict(request.fabric)
    others = ("image", "command", "ranks", "threads", "record")
    given = {key: value for key, value in asked.items() if value and key not in others}
    return dict(json.loads(json.dumps(given, default=str)))


def dated_name(path: Path, moment: float) -> Path:
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(moment))
    return path.with_name(f"{path.stem}.{stamp}-{secrets.token_hex(3)}{path.suffix}")


def move_aside(path: Path) -> None:
    with suppress(FileNotFoundError):
        path.rename(dated_name(path, path.lstat().st_mtime))


def move_without_overwriting(source: Path, target: Path) -> None:
    while True:
        move_aside(target)
        try:
            os.link(source, target)  # unlike a rename, fails if another run has just finished
        except FileExistsError:
            continue
        except OSError:  # a file system without hard links
            source.rename(target)
        source.unlink(missing_ok=True)
        return
