"""All that a rerun will do, worked out without writing or running anything of the record's."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from aircask.base.checksums import file_sha256
from aircask.base.credentials import WITHHELD
from aircask.base.errors import AircaskError, Check, InputError, failed
from aircask.base.processes import AIRCASK
from aircask.base.text import read_text
from aircask.base.toml import toml_text
from aircask.formats import hostfile
from aircask.formats.instance import find_instance
from aircask.formats.job import Job
from aircask.formats.record import variables
from aircask.formats.record.differences import Difference, differences
from aircask.formats.record.seen import FabricInUse, MpiSeen
from aircask.formats.record.types import Placement, Record, as_document
from aircask.formats.view import SCRATCH, VIEW_FILE, View
from aircask.host.cpus import read_this_machine
from aircask.host.mpi import library_in
from aircask.job.confined import as_seen_inside, entering_line
from aircask.job.script import export_line
from aircask.launch.recorder.writer import own_version
from aircask.launch.view.enter import require_namespaces
from aircask.launch.view.stages import WAITING, job_file
from aircask.models.command.model import Resume
from aircask.models.shared.new_folder import refuse_used
from aircask.models.shared.run import binds_for
from aircask.plan.parts import bindable_top
from aircask.schedulers import allocation_here, queue_here
from aircask.workflows.rerun import stages
from aircask.workflows.rerun.contents import Contents
from aircask.workflows.rerun.finding import choose_images, find_inputs
from aircask.workflows.rerun.settings import Settings, Wishes
from aircask.workflows.rerun.tree import Link, Places, Text, Tree

LOCAL_SCRIPT, TUNING_FILE = "rerun.sh", "tuning.json"
HOSTFILE = ".aircask/hostfile"  # a copy, since the view may hide the user's own
MOST_NAMED = 10


@dataclass(frozen=True)
class Rerun:
    record: Record
    starts: Mapping[Path, Settings]  # by each stage's job file, or the script of a bare run
    tree: Tree
    view: View
    checks: Sequence[Check]
    differences: Sequence[Difference]
    is_queued: bool

    @property
    def start(self) -> Path:
        return next(iter(self.starts))

    @property
    def is_local(self) -> bool:
        return self.start.name == LOCAL_SCRIPT

    @property
    def start_line(self) -> str:
        file = shlex.quote(str(self.start))
        if self.is_local:
            return f"sh {file}"
        return f"aircask submit {file}{'' if self.is_queued else ' --here'}"

    @property
    def texts(self) -> dict[Path, str]:
        leaves = self.tree.leaves.items()
        texts = ((place, leaf) for place, leaf in leaves if isinstance(leaf, Text))
        return {place: text.content.decode(errors="backslashreplace") for place, text in texts}


def plan_rerun(record: Record, into: Path | None, wishes: Wishes) -> Rerun:
    top = (into or _free_name()).resolve()
    refuse_used(top)
    local, wishes = _here_or_queued(record, wishes)
    staged = stages.under_the_last_set_up if wishes.last_set_up else stages.repeatable
    record, checks = staged(record)
    known = [n for n, stage in enumerate(record.stages) if stage.job and not stage.unknown]
    set_ups = [record.at_stage(number) for number in known] or [record]
    images, image_checks = choose_images(set_ups, wishes.images)
    found, input_checks = find_inputs(record, wishes.roots)

    contents = Contents(record, top, found, wishes.writable)
    tree, surroundings = contents.tree, contents.surroundings
    settings = [
        Settings(set_up, wishes, contents, image, local)
        for set_up, image in zip(set_ups, images, strict=True)
    ]
    jobs = [one.job for one in settings]
    surroundings.add_software(jobs)
    surroundings.show(path for job in jobs for path in (*job.binds, *job.inputs))
    input_checks += surroundings.add_unlisted()
    view = surroundings.view()

    own_files, starts = _add_own_files(record, wishes, tree), {}
    for number, one in enumerate(settings, 1):
        job = one.job.changed(rerun=number, binds=_binds(one.job, view, contents), **own_files)
        file = top / LOCAL_SCRIPT if local else job_file(top, number)
        tree.add(file, _start_text(one, job, view, local))
        if number > 1:
            begins = _beginning(record.stages[known[number - 1]].start, job, contents.places)
            tree.add(top / WAITING / f"{number}.json", Text(json.dumps(begins).encode()))
        starts[file] = one
    texts = {place: leaf for place, leaf in tree.leaves.items() if isinstance(leaf, Text)}
    unfilled = [place for place, text in texts.items() if WITHHELD.encode() in text.content]
    view = replace(view, unfilled=unfilled, whole=sorted(texts.keys() - unfilled))
    tree.add(top / VIEW_FILE, Text(view.text().encode()))
    tree.refuse_clashes()

    checks = [*image_checks, *input_checks, *checks, *(c for one in settings for c in one.checks)]
    checks = list(dict.fromkeys([*checks, *_doubts(record, view), _confinement()]))
    expected = _expected(settings[-1], on_this_machine=wishes.here and not wishes.hostfile)
    changes = differences(set_ups[-1], expected)
    return Rerun(record, starts, tree, view, checks, changes, is_queued=not wishes.here)


def _beginning(start: str | None, job: Job, places: Places) -> dict[str, str | None]:
    """What `launch/view/stages.py` needs to begin a later stage."""
    if not isinstance(resume := job.tables.get("resume"), Resume):
        return {"start": start}
    # A command's checkpoint is known by its time, which a rerun cannot have. The stage before has
    # completed, so this one ran only since its result had been taken away.
    result = resume.result and places.place(places.name(resume.result)).relative_to(places.top)
    return {"start": None, "result": str(result) if result else None}


def _free_name() -> Path:
    names = (Path("rerun" if number == 1 else f"rerun-{number}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _here_or_queued(record: Record, wishes: Wishes) -> tuple[bool, Wishes]:
    """True for a bare run that starts here. The nodes at hand limit whatever runs here."""
    is_bare = record.job is None
    wishes = replace(wishes, here=True) if wishes.hostfile else wishes
    if not (is_bare or wishes.here):
        return False, wishes
    allocation = allocation_here(wishes.hostfile)
    if not (allocation.job_id or wishes.here) and _needs_queue(record, wishes):
        return False, wishes
    if any(wishes.options.values()) or (is_bare and wishes.setup):
        raise InputError("--setup and a scheduler's options are for a run that goes to the queue")
    if is_bare and record.stages:
        raise InputError(f"{record.source} has stages, and no job")
    here = allocation.nodes
    if (wishes.nodes or 1) > here:
        raise InputError(f"--nodes is {wishes.nodes}, and this allocation has {here}")
    nodes = wishes.nodes or min(here, record.nodes or 1)
    # A model's layout needs its count of ranks, and the same count gives the same numbers.
    ranks = wishes.ranks or (None if is_bare or wishes.nodes else record.ranks)
    return is_bare, replace(wishes, here=True, nodes=nodes, ranks=ranks)


def _needs_queue(record: Record, wishes: Wishes) -> bool:
    """For a bare run: it had an allocation and a queue is here, or it cannot do without one."""
    asked = (wishes.nodes or record.nodes or 1) > 1 or any(wishes.options.values())
    return asked or bool(record.job_id and queue_here().is_installed())


def _add_own_files(record: Record, wishes: Wishes, tree: Tree) -> dict[str, object]:
    """Returns the keys by which the jobs name them."""
    hosts, tuning = wishes.hostfile and tree.top / HOSTFILE, tree.top / TUNING_FILE
    if wishes.hostfile:
        tree.add(tree.top / HOSTFILE, Text(read_text(wishes.hostfile, hostfile.MAX_BYTES).encode()))
    if record.tuning and tuning not in tree.leaves:
        tree.add(tuning, Text(json.dumps(as_document(record.tuning), indent=1).encode()))
    return {"hostfile": hosts, "tuning": str(tuning) if record.tuning else "off"}


def _binds(job: Job, view: View, contents: Contents) -> tuple[Path, ...]:
    """The container must show the new folders, and where the links lead."""
    tree, found = contents.tree, contents.found
    links = (leaf for leaf in tree.leaves.values() if isinstance(leaf, Link) and not leaf.target)
    sources = binds_for([*(link.source for link in links), *(one.source for one in found)])
    hidden = (*view.folders, *SCRATCH)
    seen = (path for path in sources if not any(map(path.is_relative_to, hidden)))
    own = (name for name, place in view.folders.items() if place != view.top and bindable_top(name))
    return tuple(dict.fromkeys([*job.binds, *own, *seen]))


def _start_text(settings: Settings, job: Job, view: View, local: bool) -> Text:
    record, stdin = settings.record, settings.record.files.stdin
    if stdin and not local:
        fix = "Rerun it inside an allocation, such as an interactive job gives."
        raise InputError(f"the run read {stdin} as standard input, and no job can", fix)
    text = _script(settings, job, view) if local else toml_text(job.document())
    try:
        return Text(os.fsencode(text), executable=local)
    except UnicodeEncodeError:
        raise InputError(f"{record.source} has a command that is not text") from None


def _script(settings: Settings, job: Job, view: View) -> str:
    job, files, top = as_seen_inside(job, view), settings.record.files, view.top
    options = [f"--ranks={settings.ranks}"] if settings.ranks else []
    options += job.arguments()
    lines = ["#!/bin/sh", "set -e", entering_line(top, "sh"), f"cd {shlex.quote(str(job.rundir))}"]
    lines += [export_line(name, value) for name, value in job.env.items()]
    lines += [f"exec <{shlex.quote(files.stdin)}"] if files.stdin else []
    lines += [f"exec >{shlex.quote(files.stdout)}"] if files.stdout else []
    words = [f"exec {shlex.join(AIRCASK)} run {shlex.quote(job.image)}", shlex.join(options)]
    return "\n".join([*lines, " \\\n    ".join([*words, shlex.join(["--", *job.command])]), ""])


def _doubts(record: Record, view: View) -> Iterator[Check]:
    if record.status != "completed":
        yield Check("record", "warn", f"the run's status was {record.status}")
    for sentence in record.files.left_out[:MOST_NAMED]:
        yield Check("record", "warn", f"it leaves out {sentence}")
    for place in view.unfilled:
        is_start = place.parent == view.top and place.name in (LOCAL_SCRIPT, "job.toml")
        what = "the command" if is_start else place.relative_to(view.top)
        own_copy = "Name the folder that holds your own copy with --data-root, or use"
        fix = f"{'Use' if is_start else own_copy} --no-start, and fill it in."
        yield Check("credential", "fail", f"{what} has {WITHHELD} in place of one", fix)


def _confinement() -> Check:
    try:
        require_namespaces()
    except AircaskError as error:
        return failed("originals", error)
    return Check("originals", "ok", "all but the new directory will be read-only")


def _expected(settings: Settings, on_this_machine: bool) -> Record:
    """The record as far as it can be foreseen. What is left unknown counts as no difference."""
    record, job = settings.record, settings.job
    cpu = read_this_machine().cpu_model if on_this_machine else None
    fabric = job.fabric
    if fabric == "auto" and job.nodes == 1:
        fabric = "shm"
    elif fabric == "auto" and job.instance:
        fabric = find_instance(job.instance).fabric
    return record.changed(
        aircask=own_version(),
        ranks=settings.ranks,
        nodes=job.nodes,
        instance=job.instance,
        placement=[Placement(node="", cpu_model=cpu)],
        fabric=None if fabric == "auto" else FabricInUse(fabric),
        mpi=_expected_mpi(record, job),
        environment=variables.affecting(os.environ) | _as_recorded(record, job),
        job=None,
    )


def _expected_mpi(record: Record, job: Job) -> MpiSeen | None:
    """The host's is known by its checksum alone, since to ask for its name would run it."""
    then = record.mpi
    if not job.host_mpi:
        return MpiSeen("mpich", "", "image") if then and then.source == "host" else then
    if not (library := library_in(job.host_mpi)):
        return None  # perhaps only the compute nodes have it
    checksum = file_sha256(library)
    return then if then and then.sha256 == checksum else MpiSeen("MPI", "", "host", checksum)


def _as_recorded(record: Record, job: Job) -> dict[str, str]:
    """The variables that are set again, by their recorded names."""
    then = record.environment | (record.job or {}).get("env", {})
    return {n: str(v) for n, v in then.items() if {n, n.removeprefix("APPTAINERENV_")} & {*job.env}}
