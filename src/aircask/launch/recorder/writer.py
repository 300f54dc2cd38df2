"""Write a run's record as the run goes, without ever overwriting another."""

import json
import os
import secrets
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from aircask.base import signals
from aircask.base.aside import dated_name, move_aside, move_without_overwriting
from aircask.base.credentials import Censor
from aircask.base.errors import InputError, tolerated
from aircask.base.output import say
from aircask.base.paths import is_stream, open_stream, write_atomically
from aircask.formats.options import JOB_OPTIONS, RunRequest
from aircask.formats.record import (
    DEFAULT_NAME,
    FORMAT,
    MAX_BYTES,
    MAX_VALUES,
    count_values,
    variables,
)
from aircask.formats.record.seen import FabricInUse
from aircask.formats.record.types import ImageUsed, Placement, Quoted, Record, as_document
from aircask.formats.topology import cpu_ranges
from aircask.formats.view import present_view
from aircask.host.node import Seen
from aircask.host.workplace import working_directory
from aircask.image.reading import Image
from aircask.launch.recorder.files import Files
from aircask.launch.recorder.watch import STDIN, Watch, file_behind, is_input_lost, own_output_file
from aircask.plan import proof
from aircask.plan.run import Plan
from aircask.schedulers.interface import Allocation

OF_THE_BUILD = (
    *("stack", "architecture", "glibc", "lock_sha256", "publishable"),
    *("model", "added", "compiled"),
)


class Recorder:
    """While the run lasts its record has a name of its own, so that runs can share a folder."""

    def __init__(self, request: RunRequest) -> None:
        self._request, self._censor = request, Censor(os.environ)
        self._path = (request.record or Path(DEFAULT_NAME)).absolute()
        if self._path.is_dir():
            raise InputError(f"the record {self._path} is a folder", "Name a file.")
        self._running = dated_name(self._path, time.time())
        self._stream = open_stream(self._path) if is_stream(self._path) else None
        self._began = time.monotonic()
        self._watched: tuple[Watch, Files] | None = None
        self._stdout: Path | None = None
        self._is_open = True
        self.content = new_record(request.image, request.command)
        self.content.ranks, self.content.threads = request.ranks, request.threads
        self.content.options = _options(request)
        try:
            self._write()
            move_aside(self._path)
        except OSError as error:
            if request.record:
                raise InputError(self._cannot_write(error)) from None
            say(f"{self._cannot_write(error)}; name another place with --record")
            self._is_open = False

    def add_image(self, image: Image) -> None:
        self.content.image = describe_image(image)

    def add_files(self) -> None:
        """Before the program can change them. A job lists its files once, for all its launches."""
        is_in_a_job = str(self._path.parent.parent) == os.environ.get(variables.STATE_VARIABLE)
        if is_in_a_job or not self._is_open:
            return
        began, workdir = time.monotonic(), working_directory(os.environ)
        stdin = file_behind(STDIN)
        redirected = [stdin] if stdin else []
        request = self._request
        declared = [*request.inputs, *redirected]
        watch = Watch(workdir, request.command, declared, writable=request.writable)
        files = Files(workdir, self._censor, say)
        self.content.workdir, self.content.files = str(workdir), files.content
        files.content.stdin = files.name(stdin) if stdin else None
        files.content.pipes = ["standard input"] * is_input_lost()
        files.content.pipes += map(files.name, watch.pipes)
        for name in files.content.pipes:
            files.leave_out(f"what came through a pipe as {name}")
        self._stdout = own_output_file()
        files.add_configuration(watch.configuration)
        files.add_inputs(watch.inputs)
        self._watched = watch, files
        self._began += time.monotonic() - began  # a first run must not seem slower than a second

    def add_plan(self, plan: Plan, allocation: Allocation, seconds_waited: float) -> None:
        self._began += seconds_waited  # the wall time is there to be compared with other runs'
        record = self.content
        record.environment |= plan.chosen_components
        record.ranks, record.nodes, record.threads = plan.ranks, len(plan.nodes), plan.threads
        record.fabric = FabricInUse(plan.fabric.name, proved=False)  # until more has been seen
        record.launcher = plan.route.launcher
        record.workdir, record.notes = str(plan.workdir), list(plan.notes)
        if allocation.job_id:
            scheduler = allocation.scheduler
            record.set_job(scheduler.name.lower(), allocation.job_id, scheduler.version())
        record.placement = [
            Placement(
                node.name, node.machine.cpu_model, [cpu_ranges(r.place.cpus) for r in node.ranks]
            )
            for node in plan.nodes
        ]

    def add_start(self, fabric: FabricInUse) -> None:
        self.content.fabric = fabric
        with tolerated(OSError):
            self._write()

    def add_seen(self, plan: Plan, in_use: FabricInUse, nodes: Sequence[Seen]) -> None:
        record = self.content
        for node, seen in zip(record.placement, nodes, strict=False):
            node.reported_cpus = [seen.cpus.get(rank) for rank in range(len(node.planned_cpus))]
        record.mpi = proof.mpi_seen(plan, nodes)
        record.program = proof.program_seen(plan, nodes)
        if nodes and record.program.unseen:
            say(record.program.unseen)
        record.fabric = proof.corrected(in_use, record.program)
        if record.fabric != in_use:
            say(f"{record.fabric.doubt}, so the proof does not hold for it")

    def finish(self, exit_code: int, error: str | None = None, interrupted: bool = False) -> None:
        if not self._is_open:
            return
        self._is_open = False
        record = self.content
        record.status = "incomplete" if interrupted else "failed" if exit_code else "completed"
        record.exit_code, record.error = exit_code, error
        record.wall_seconds = round(time.monotonic() - self._began, 3)
        try:
            # A signal ends only the reading of large files: the program's status stands.
            with signals.handling(lambda number: self._hurry()):
                if interrupted:
                    self._hurry()
                if self._watched:
                    self._add_changes(*self._watched)
                if not self._stream:
                    self._write()
                    move_without_overwriting(self._running, self._path)
            if self._stream:  # here a signal ends the wait for a slow reader
                with self._stream:
                    self._stream.write(record_text(record, self._censor))
        except OSError as problem:  # a full disk must not hide the program's own status
            say(self._cannot_write(problem))

    def _add_changes(self, watch: Watch, files: Files) -> None:
        changes = watch.changes(self._path)
        if self._stdout and files.name(self._stdout).isprintable():
            changes.outputs.append(self._stdout)
            files.content.stdout = files.name(self._stdout)
        files.set_outputs(changes.outputs)
        files.add_inputs(changes.inputs)
        files.add_folders(changes.folders)
        self.content.filesystems = files.file_systems()
        for sentence in changes.left_out:
            files.leave_out(sentence)

    def _cannot_write(self, problem: OSError) -> str:
        return f"cannot write the record {self._path}: {problem.strerror}"

    def _hurry(self) -> None:
        if self._watched:
            self._watched[1].stop.set()

    def _write(self) -> None:
        if self._stream:  # it gets the last version alone
            return
        sources = self._watched[1].sources if self._watched else []
        if state := os.environ.get(variables.STATE_VARIABLE):
            sources.append(Path(state, variables.SAVED_JOB))
        write_atomically(self._running, record_text(self.content, self._censor), sources)


def record_text(record: Record, censor: Censor) -> str:
    """A record that nothing could open would be worse than one that says what it lacks."""
    document, counts = censor.record(as_document(record)), {}
    while True:
        text = json.dumps(document, indent=2) + "\n"
        excess = max(len(text) / MAX_BYTES, count_values(text) / MAX_VALUES)
        files = document.get("files", {})
        kind = max(("inputs", "outputs", "folders"), key=lambda key: len(files.get(key, ())))
        if excess <= 1 or not files.get(kind):
            return text
        counts[kind] = int(len(files[kind]) / excess * 0.9)
        del files[kind][counts[kind] :]
        said = (f"the {key} beyond the first {count:,}" for key, count in counts.items())
        files["left_out"] = [*said, *record.files.left_out]


def new_record(image: str, command: Sequence[str]) -> Record:
    view = present_view()
    return Record(
        FORMAT,
        "incomplete",
        ImageUsed(image),
        list(command),
        aircask=own_version(),
        run_id=secrets.token_hex(8),
        started=now(),
        environment=variables.affecting(os.environ),
        rerun_of=variables.rerun_of(os.environ),
        kept_in={str(name): str(own) for name, own in view.folders.items()} if view else {},
    )


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def own_version() -> str | None:
    # Importing importlib.metadata would take longer than all the rest of a record.
    for folder in reversed(sys.path):
        for found in Path(folder).glob("aircask-*.dist-info"):
            return found.stem.partition("-")[2]
    return None


def describe_image(image: Image) -> ImageUsed:
    manifest = image.manifest
    build = {key: manifest.document[key] for key in OF_THE_BUILD if key in manifest.document}
    build |= {"mpi": manifest.mpi_version, "libfabric": manifest.libfabric_version}
    return ImageUsed(**image.identity(), build=manifest.document.get("build", {}) | build)


def _options(request: RunRequest) -> Quoted:
    """What was asked for, by the names of a job file's keys."""
    given = {name: value for name in JOB_OPTIONS if (value := getattr(request, name))}
    given.pop("threads", None)  # the record has a key for it
    return dict(json.loads(json.dumps(given, default=str)))
