"""Who grants nodes and starts processes on them. Each has a file here, with a `SCHEDULER`."""

import importlib
import os
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from aircask.base.errors import InputError
from aircask.formats.hostfile import read_hostfile
from aircask.formats.topology import Machine
from aircask.schedulers import local, others, slurm, ssh
from aircask.schedulers.by_host import ByHost
from aircask.schedulers.interface import Allocation, Queue, Scheduler

if TYPE_CHECKING:  # pydantic
    from aircask.formats.job import Job

_FILES = (importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__))
SCHEDULERS: list[Scheduler] = [file.SCHEDULER for file in _FILES if hasattr(file, "SCHEDULER")]
SCHEDULERS.sort(key=lambda one: one is not slurm.SCHEDULER)  # it has imitations of the others
QUEUES = [scheduler for scheduler in SCHEDULERS if isinstance(scheduler, Queue)]

# Patterns for what any of them leaves in a run directory, and in the environment.
LOG_NAMES = "|".join(queue.log_names for queue in QUEUES)
SCRIPT_SUFFIXES = "|".join(queue.script_suffix for queue in QUEUES)
VARIABLE_PREFIXES = "|".join(queue.variable_prefixes for queue in QUEUES)
OF_AN_OUTER_STEP = re.compile(
    "|".join(["PMIX_(?!MCA_)|PMI_|OMPI_COMM_WORLD_", *(queue.step_variables for queue in QUEUES)])
)


def scheduler_here() -> Scheduler:
    """The one in whose job this process is, or else this machine alone."""
    return next((one for one in SCHEDULERS if one.own_job(os.environ)), local.SCHEDULER)


def allocation_here(hostfile: Path | None = None) -> Allocation:
    scheduler = scheduler_here()
    if scheduler is local.SCHEDULER:
        if hostfile:
            return ssh.SCHEDULER.over(read_hostfile(hostfile))
        slots = others.slots_here(os.environ)
        return replace(local.ALONE, tasks_per_node=(slots,) if slots else None)
    granted = scheduler.allocation(os.environ)
    return _part_of(granted, hostfile) if hostfile else granted


def _part_of(granted: Allocation, hostfile: Path) -> Allocation:
    """In a job, ssh would start processes that the scheduler neither counts nor ends."""
    scheduler, job = granted.scheduler, f"{granted.scheduler.name} job {granted.job_id}"
    fix = "Leave the host file out: aircask finds the job's nodes by itself."
    if not isinstance(scheduler, ByHost):
        raise InputError(f"a host file cannot be used in {job}", fix)
    spelt = {name.lower().partition(".")[0]: name for name in granted.hosts}
    hosts = {}
    for name, slots in read_hostfile(hostfile).items():
        own = name if name in granted.hosts else spelt.get(name.lower())
        if own is None:
            raise InputError(f"{hostfile} names {name}, which is no host of {job}", fix)
        hosts[own] = slots or granted.hosts[own]
    # The MPI's launcher runs on the first, and only here has it our input and output.
    here = next(iter(granted.hosts))
    if next(iter(hosts)) != here and not scheduler.carries_streams:
        raise InputError(f"{hostfile} must begin with {here}, the first host of {job}", fix)
    part = scheduler.over(hosts, granted.job_id)
    return replace(part, threads=granted.threads, shares_cpus=granted.shares_cpus)


def machine_granted(scheduler: Scheduler) -> Machine:
    return scheduler.this_node(os.environ)[1]


def queue_here() -> Queue:
    """The one that takes jobs from this machine. Without any, a script can still be written."""
    if isinstance(around := scheduler_here(), Queue):
        return around
    return next((queue for queue in QUEUES if queue.is_installed()), slurm.SCHEDULER)


def queue_named(key: str) -> Queue:
    return next(queue for queue in QUEUES if queue.key == key)


def queue_for(job: "Job") -> Queue:
    """The one that it names, or else the one here. Its tables decide between several, or none."""
    if job.scheduler:
        return queue_named(job.scheduler)
    present = [queue for queue in QUEUES if queue.is_installed()] or QUEUES
    with_table = [queue for queue in present if getattr(job, queue.key)]
    return with_table[0] if len(with_table) == 1 else queue_here()


def without_inherited_step(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if not OF_AN_OUTER_STEP.match(name)}
