"""A job as a batch script, and what the script says once somebody may have edited it."""

import filecmp
import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from aircask.base.errors import InputError, tolerated
from aircask.base.output import say
from aircask.base.processes import AIRCASK
from aircask.base.templates import render
from aircask.formats.job import Job
from aircask.formats.topology import Machine
from aircask.formats.view import MARK
from aircask.host.workplace import working_directory
from aircask.job.confined import as_seen_inside, entering_line, view_for
from aircask.job.reading import filling, parse_job
from aircask.launch.agents import on_nodes
from aircask.models import find_model, model_names
from aircask.plan.placement import capacity
from aircask.schedulers import (
    allocation_here,
    machine_granted,
    queue_for,
    queue_here,
)

# The ranks' alone. On the host they would change what the host's programs load.
ONLY_IN_CONTAINER = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONHOME", "PYTHONPATH")
# The job must find the programs, image and templates that were checked, even under --export=NONE.
OWN_VARIABLES = ("AIRCASK_APPTAINER", "AIRCASK_CACHE", "AIRCASK_CONFIG")
LOOKS_LIKE_CODE = re.compile(r"[$`\\~\u2018\u2019]|^(do|done|then|fi|esac)$")


def write_script(
    job: Job, image_sha256: str | None = None, here: bool = False, instead: Sequence[str] = ()
) -> str:
    """`instead` are the words of another command of ours to run, which is never requeued."""
    queue, log, entering = queue_for(job), None, None
    heading = [] if here else queue.directives(job, False) if instead else directives(job)
    if queue.log_name and not here:
        log = f"exec >>{shlex.quote(f'{job.rundir}/')}{queue.log_name} 2>&1"
    if view := view_for(job):
        log = log and f"[ -e {MARK} ] || {log}"
        entering = entering_line(view.top, "bash", *[f"--stage={job.rerun}"] * bool(job.rerun))
        job = as_seen_inside(job, view)
    arguments, own = _arguments(job, image_sha256, here), own_exports(os.environ)
    texts = [*AIRCASK, str(job.rundir), *arguments, *job.command, *job.env.values(), *own]
    command = [shlex.join([*AIRCASK, "execute"]), *map(_quoted_option, arguments)]
    command.append('--batch-script="$0"')
    if job.command:
        command.append(shlex.join(["--", *job.command]))
    return render(
        "job.sbatch.j2",
        literal_text=any(map(LOOKS_LIKE_CODE.search, texts)),
        directives=heading,
        queue=queue,
        log=log,
        entering=entering,
        own_exports=own,
        rundir=shlex.quote(str(job.rundir)),
        lines=[*job.setup, *(export_line(*variable) for variable in job.env.items())],
        command=[shlex.join([*AIRCASK, *instead])] if instead else command,
    )


def own_exports(environ: Mapping[str, str]) -> list[str]:
    lines = [export_line(name, environ[name]) for name in OWN_VARIABLES if environ.get(name)]
    names = (queue_here().launcher, "apptainer", "singularity")
    programs = (shutil.which(name, path=environ.get("PATH", "")) for name in names)
    folders = dict.fromkeys(str(Path(found).absolute().parent) for found in programs if found)
    if unusual := [folder for folder in folders if folder not in os.defpath.split(":")]:
        lines.append(f"export PATH+={shlex.quote(':' + ':'.join(unusual))}")
    return lines


def directives(job: Job) -> list[str]:
    return queue_for(job).directives(job, find_model(job.model).can_resume(job))


def _arguments(job: Job, image_sha256: str | None, here: bool) -> list[str]:
    own = {
        "model": job.model,
        "image": job.image,
        "image-sha256": image_sha256,
        "script": job.script,
        "scratch": job.scratch,
        "scratch-outputs": job.scratch_outputs is not None and json.dumps(job.scratch_outputs),
    }
    arguments = [f"--{option}={value}" for option, value in own.items() if value]
    # The ranks are the allocation's tasks, of which a queue grants no more than there are CPUs.
    names_shape = here or not queue_for(job).grants_ranks
    arguments += job.arguments(
        without=[] if job.oversubscribe or names_shape else ["ranks_per_node"]
    )
    arguments += [f"--nodes={job.nodes or 1}"] * names_shape + ["--here"] * here
    (table,) = job.tables.values()
    settings = table.model_dump(mode="json", exclude_defaults=True)
    for option, keys in (("settings", settings), ("study", job.study), ("after", job.after)):
        if keys:
            arguments.append(f"--{option}={json.dumps(keys, ensure_ascii=False)}")
    return arguments


def _quoted_option(argument: str) -> str:
    option, equals, value = argument.partition("=")
    return f"{option}={shlex.quote(value)}" if equals else option


def export_line(name: str, value: str) -> str:
    if name == "PATH":  # added, since the scheduler and Apptainer must still be found
        return f'export PATH={shlex.quote(value)}:"$PATH"'
    quoted = shlex.quote(value)
    if quoted.startswith("="):  # shellcheck takes A==b for a mistake
        quoted = f"'{quoted}'"
    return f"export {'APPTAINERENV_' * (name in ONLY_IN_CONTAINER)}{name}={quoted}"


def job_here(
    keys: Mapping[str, Any], settings: object, batch_script: Path | None, here: bool = False
) -> Job:
    """The job as it really is: by its allocation, the options of `execute`, and its script."""
    document, rundir = {**_granted(keys), **keys}, working_directory(os.environ)
    if settings and keys["model"].casefold() in model_names():
        document[find_model(keys["model"].casefold()).table_name] = settings
    job = parse_job(document, rundir, "the options of `aircask execute`")
    if batch_script:
        running = running_script(batch_script)
        try:
            lines = read_back(running.read_text(encoding="utf-8"), job, here)
            job = parse_job(document | lines, rundir, str(batch_script))
        except (InputError, OSError, ValueError) as error:
            say(f"the record will lack the script's own lines: {error}")
        job = job.changed(read_from=_originals(running, rundir))
    return job if job.ranks_per_node else filling(job, _smallest_node(job))


def running_script(name: Path) -> Path:
    """`name` is its $0, from before it changed to the run directory."""
    return Path(os.environ.get("OLDPWD", "."), name)


def _smallest_node(job: Job) -> Machine:
    """The hosts of a host file need not be alike, nor this machine one of them."""
    if not job.hostfile:
        return machine_granted(allocation_here().scheduler)
    allocation = allocation_here(job.hostfile)
    machines = on_nodes(allocation, job.nodes or 1, machine_granted, allocation.scheduler)
    return min(machines, key=lambda machine: capacity(machine, job.threads, job.smt))


def _granted(keys: Mapping[str, Any]) -> dict[str, int]:
    hostfile = Path(keys["hostfile"]) if "hostfile" in keys else None
    allocation = allocation_here(hostfile)
    if str(keys.get("nodes", "")).isdecimal() and int(keys["nodes"]) > allocation.nodes:
        raise InputError(f"the job needs {keys['nodes']} nodes, and was given {allocation.nodes}")
    counts = set(allocation.tasks_per_node or ())
    if len(counts) > 1 and "ranks_per_node" not in keys:
        raise InputError(
            f"the nodes of this job have from {min(counts)} to {max(counts)} tasks",
            "Set ranks_per_node in the job file, or give each host the same slots."
            if hostfile
            else f"Ask {allocation.scheduler.name} for the same number on each node.",
        )
    return {"nodes": allocation.nodes} | ({"ranks_per_node": min(counts)} if counts else {})


def _originals(script: Path, rundir: Path) -> tuple[Path, ...]:
    """A queue runs a copy that only its owner can read. That one counts if no other is found."""
    found = []
    for path in rundir.glob("*"):
        with tolerated(OSError):
            if filecmp.cmp(path, script, shallow=False):
                found.append(path)
    return tuple(found or [script])


def read_back(script: str, job: Job, here: bool = False) -> dict[str, Any]:
    """The keys that are lines of the script: its directives, and what stands from `cd` to `exec`.

    The script has no second copy of them, which an edit would make untrue. Raises ValueError if it
    has been edited beyond what a job file can say.
    """
    lines = script.partition("\ncd ")[2].split("\n")[1:]
    calls = [n for n, line in enumerate(lines) if line.startswith("exec ") and " execute " in line]
    setup = lines[: max(calls, default=0)]
    if setup[-1:] == [""]:
        setup.pop()
    env: dict[str, str] = {}
    while setup and (variable := _exported(setup[-1])) and variable[0] not in env:
        env = {variable[0]: variable[1]} | env
        setup.pop()
    can_resume = find_model(job.model).can_resume(job)
    keys = {} if here else queue_here().read_directives(script, job, can_resume)
    return {"setup": setup, "env": env, **keys}


def _exported(line: str) -> tuple[str, str] | None:
    """The variable of [env] that would be written as exactly this line."""
    with suppress(ValueError):
        _, assignment = shlex.split(line)
        name, _, value = assignment.partition("=")
        if name.removeprefix("APPTAINERENV_") in ONLY_IN_CONTAINER:
            name = name.removeprefix("APPTAINERENV_")
        elif name == "PATH":
            value = value.removesuffix(":$PATH")
        if name.isidentifier() and export_line(name, value) == line:
            return name, value
    return None
