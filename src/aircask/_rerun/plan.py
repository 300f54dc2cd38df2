"""All that a rerun will do, worked out without writing or running anything of the record's."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from aircask._errors import Check, InputError
from aircask._facts.machine import read_this_machine
from aircask._facts.slurm import read_allocation
from aircask._instances import find_instance
from aircask._job.binds import binds_for
from aircask._job.job import Job
from aircask._job.run import launch_options
from aircask._job.script import export_line
from aircask._models._new_folder import refuse_used
from aircask._plan.proof import FabricInUse
from aircask._process import AIRCASK
from aircask._record import variables
from aircask._record.credentials import WITHHELD
from aircask._record.differences import Difference, differences
from aircask._record.types import Placement, Record, as_document
from aircask._record.watch import is_on_the_host
from aircask._record.writer import own_version
from aircask._rerun.image import choose_image
from aircask._rerun.inputs import find_inputs
from aircask._rerun.move import Move
from aircask._rerun.settings import Settings, Wishes
from aircask._rerun.tree import Text, Tree, plan_tree
from aircask._toml import toml_text

JOB_FILE, LOCAL_SCRIPT, TUNING_FILE = "job.toml", "rerun.sh", "tuning.json"
ABSOLUTE_PATH = re.compile(r"(?<![\w./~})-])(?:\.\.)?/[\w.-][\w./+@-]*")
MOST_NAMED = 10


@dataclass(frozen=True)
class Rerun:
    record: Record
    job: Job
    tree: Tree
    start: Path  # the job file, or the script of a run that starts here
    checks: Sequence[Check]
    differences: Sequence[Difference]

    @property
    def is_local(self) -> bool:
        return self.start.name == LOCAL_SCRIPT

    def text_of(self, place: Path) -> str:
        return self.tree.texts[place].content.decode(errors="backslashreplace")


def plan_rerun(
    record: Record,
    into: Path | None,
    image: str | None,
    roots: Sequence[Path],
    wishes: Wishes,
    say: Callable[[str], None],
) -> Rerun:
    directory = (into or _free_name()).resolve()
    refuse_used(directory)
    move = Move(record, directory)
    allocation = read_allocation(os.environ) if record.job is None else None
    local = record.job is None and (allocation is not None or not _needs_queue(record, wishes))
    if local and (wishes.slurm or wishes.setup):
        raise InputError("--partition, --slurm and --setup are for a run that goes to the queue")
    if local:
        here = allocation.nodes if allocation else 1
        if (wishes.nodes or 1) > here:
            raise InputError(f"--nodes is {wishes.nodes}, and this allocation has {here}")
        wishes = replace(wishes, nodes=wishes.nodes or min(here, record.nodes or 1))

    image_name, image_check = choose_image(record, image)
    found, input_checks = find_inputs(record, roots, say)
    tree = plan_tree(record, move, found)
    settings = Settings(record, wishes, move, image_name, local)
    job = _with_its_files(settings.job, record, tree)
    stdin = move.place(record.files.stdin) if record.files.stdin else None
    if stdin and not local:
        fix = "Rerun it inside an allocation, such as salloc gives."
        raise InputError(
            f"the run read {record.files.stdin} as standard input, and no job can", fix
        )
    start = job.rundir / (LOCAL_SCRIPT if local else JOB_FILE)
    text = _script(job, settings.ranks, stdin) if local else toml_text(job.document())
    try:
        tree.add_text(start, Text(os.fsencode(text), executable=local))
    except UnicodeEncodeError:
        raise InputError(f"{record.source} has a command that is not text") from None
    tree.refuse_clashes()

    checks = [image_check, *input_checks, *settings.checks, *_doubts(record, job, tree)]
    expected = _expected(record, job, settings.ranks, on_this_machine=local)
    return Rerun(record, job, tree, start, checks, differences(record, expected))


def _free_name() -> Path:
    names = (Path("rerun" if number == 1 else f"rerun-{number}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _needs_queue(record: Record, wishes: Wishes) -> bool:
    """For a bare run: it had an allocation and Slurm is here, or it cannot do without one."""
    asked = (wishes.nodes or record.nodes or 1) > 1 or bool(wishes.slurm)
    return asked or bool(record.slurm and shutil.which("sbatch"))


def _with_its_files(job: Job, record: Record, tree: Tree) -> Job:
    if job.script and job.script not in tree.texts:
        raise InputError(f"the record lacks the text of its script {job.script.name}")
    env = dict(job.env)
    for place in (*tree.copies, *tree.links):
        if place.name == next(iter(job.command), None):  # it was found on the host's PATH
            env["PATH"] = ":".join(filter(None, (str(place.parent), env.get("PATH"))))
    tuning = "off"
    if rules := as_document(record.tuning):
        tuning = str(job.rundir / TUNING_FILE)
        tree.add_text(Path(tuning), Text(json.dumps(rules, indent=1).encode()))
    binds = tuple(dict.fromkeys([*job.binds, *binds_for(tree.links.values())]))
    return job.model_copy(update={"env": env, "binds": binds, "tuning": tuning})


def _script(job: Job, ranks: int | None, stdin: Path | None) -> str:
    options = [f"--ranks={ranks}"] if ranks else []
    options += [f"--ranks-per-node={job.ranks_per_node}"] if job.ranks_per_node else []
    options += [*launch_options(job), *(f"--input={path}" for path in job.inputs)]
    lines = ["#!/bin/sh", "set -e", f"cd {shlex.quote(str(job.rundir))}"]
    lines += [export_line(name, value) for name, value in job.env.items()]
    lines += [f"exec <{shlex.quote(str(stdin))}"] if stdin else []
    words = [f"exec {shlex.join(AIRCASK)} run {shlex.quote(job.image)}", shlex.join(options)]
    return "\n".join([*lines, " \\\n    ".join([*words, shlex.join(["--", *job.command])]), ""])


def _doubts(record: Record, job: Job, tree: Tree) -> Iterator[Check]:
    if record.status != "completed":
        yield Check("record", "warn", f"the run's status was {record.status}")
    for sentence in record.files.left_out[:MOST_NAMED]:
        yield Check("record", "warn", f"it leaves out {sentence}")
    for file in record.files.configuration:
        if WITHHELD in (file.text or ""):
            fix = "If the run needs it, use --no-start and fill it in."
            yield Check("credential", "warn", f"{file.path} has {WITHHELD} in place of one", fix)
    if any(WITHHELD in word for word in job.command):
        fix = "Use --no-start, and fill it in."
        yield Check("credential", "fail", f"the command has {WITHHELD} in place of one", fix)
    words = " ".join(job.command).replace(str(tree.top), "DIR")
    named = dict.fromkeys(ABSOLUTE_PATH.findall(words))
    if outside := [p for p in named if p.startswith("..") or is_on_the_host(Path(p))]:
        detail = f"the command names {', '.join(outside[:MOST_NAMED])}, outside the new directory"
        yield Check("paths", "warn", detail, "The program may read or write there.")


def _expected(record: Record, job: Job, ranks: int | None, on_this_machine: bool) -> Record:
    """The record as far as it can be foreseen. What is left unknown counts as no difference."""
    cpu = read_this_machine().cpu_model if on_this_machine else None
    fabric = job.fabric
    if fabric == "auto" and job.nodes == 1:
        fabric = "shm"
    elif fabric == "auto" and job.instance:
        fabric = find_instance(job.instance).fabric
    return record.changed(
        aircask=own_version(),
        ranks=ranks,
        nodes=job.nodes,
        instance=job.instance,
        placement=[Placement(node="", cpu_model=cpu)],
        fabric=None if fabric == "auto" else FabricInUse(fabric),
        environment=variables.affecting(os.environ) | _as_recorded(record, job),
        job=None,
    )


def _as_recorded(record: Record, job: Job) -> dict[str, str]:
    """The variables that are set again, before their paths moved."""
    then = record.environment | (record.job or {}).get("env", {})
    return {n: str(v) for n, v in then.items() if {n, n.removeprefix("APPTAINERENV_")} & {*job.env}}
