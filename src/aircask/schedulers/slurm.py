"""Slurm: a job's allocation, its steps, its batch script, and the queue."""

import math
import os
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aircask.base.errors import AircaskError, Check, tolerated
from aircask.base.processes import Done, ask, without_passwords
from aircask.base.words import counted
from aircask.formats.time_limit import seconds_of, warning_seconds
from aircask.formats.topology import Machine, parse_cpu_ranges
from aircask.schedulers.interface import (
    ENDED,
    PMI_NAMES,
    Allocation,
    OwnJob,
    Pmi,
    Queue,
    Requeued,
    Settings,
    Starter,
)
from aircask.schedulers.shared import SUBMIT_AGAIN, ask_queue, complaint, is_unconfined, linux_ids

if TYPE_CHECKING:  # pydantic
    from aircask.formats.job import Job

OLDEST = (22, 5)
MAX_NODES = 100_000
# Batch, extern and interactive steps have ids just under 2**32.
FIRST_SPECIAL_STEP = 0xFFFFFFF0
STATES_AFTER_THE_END = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
)
# sbatch lets its variables win over a script's lines. Most are named after their option.
VARIABLE_OF_OPTION = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE"}
OF_THE_PRESENT_JOB = re.compile(
    r"SRUN_|SLURM_(?!(CONF|CONF_SERVER|CLUSTERS|JWT|MPI_TYPE|TIME_FORMAT)$)"
)
TELLING_SETTINGS = re.compile(
    r"(?m)^(?:Mpi|PMIx|Proctrack|Task|Select|Launch|Propagate|Private|Kill|JobContainer|Namespace"
    r"|Constrain|Cgroup|SLURM_VERSION|TmpFS).*\n"
)
RESHAPE = "Change nodes, ranks_per_node, threads, time or [slurm]; `sinfo` shows what exists."

Options = dict[str, str | bool]


class Slurm(Queue):
    name = "Slurm"
    launcher = "srun"
    key = "slurm"
    submit_command = "sbatch"
    cancel_command = "scancel"
    queue_option = "partition"
    # Any other could write elsewhere, send mail, or tie the job to nodes and jobs that are gone.
    carried_options = """
        account constraint distribution exclusive hint job-name mem mem-per-cpu mincpus no-requeue
        partition qos requeue signal switches threads-per-core
    """.split()  # noqa: SIM905
    script_suffix = "sbatch"
    config_variable = "SLURM_CONF"
    task_variable = "SLURM_PROCID"
    local_rank_variable = "SLURM_LOCALID"
    node_variable = "SLURMD_NODENAME"
    nodes_variable = "SLURM_STEP_NODELIST"
    memory_option = "Slurm's --mem"
    cores_option = "Slurm's --ntasks or --exclusive"
    node_daemon = "slurmd"
    excluding_nodes = "sbatch --exclude="
    # In a step with fewer nodes than TreeWidth, Slurm's tree has no edges and its barrier lets each
    # node go on alone. A message can then reach a rank that is still in MPI_Init, which crashes it.
    pmix_settings = (
        ("SLURM_PMIX_FENCE", "ring", "Slurm's tree barrier may not wait for all nodes"),
    )
    aftermath = r"tasks? [-,0-9]+: (Killed|Terminated)$|STEP \S+ ON \S+ CANCELLED|Terminating Step"
    log_names = r"slurm-[0-9_]+\.out"
    variable_prefixes = "SLURM|SRUN_|SBATCH_"
    # A count of CPUs per task shrinks a step, and whether srun inherits it depends on the version.
    step_variables = (
        r"SLURM_(CPU_BIND|MEM_BIND|NTASKS|NPROCS|CPUS_PER_TASK|TRES_PER_TASK|THREADS_PER_CORE|HINT"
        r"|DISTRIBUTION|DIST_|EXACT|EXCLUSIVE|HOSTFILE|LABELIO|STD(IN|OUT|ERR)MODE|UNBUFFEREDIO"
        r"|WAIT$|PTY_|PMIX_MAPPING|PMIXP_)"
        r"|SRUN_(CPUS_PER_TASK|INPUT|OUTPUT|ERROR|EXPORT_ENV)"
    )

    def own_job(self, environ: Mapping[str, str]) -> OwnJob | None:
        if not (job_id := environ.get("SLURM_JOB_ID")):
            return None
        restarts = _number(environ, "SLURM_RESTART_COUNT")
        return OwnJob(job_id, environ.get("SLURM_CLUSTER_NAME"), restarts)

    def allocation(self, environ: Mapping[str, str]) -> Allocation:
        job_id = environ["SLURM_JOB_ID"]
        if not shutil.which("srun"):
            raise AircaskError(
                f"this is Slurm job {job_id}, but srun is not on the PATH",
                "Load Slurm's module, or unset SLURM_JOB_ID to run on this machine alone.",
            )
        copies = _number(environ, "SLURM_STEP_NUM_TASKS")
        if copies > 1 and _number(environ, "SLURM_STEP_ID") < FIRST_SPECIAL_STEP:
            raise AircaskError(
                f"srun started {copies} copies of aircask, and each would start all the ranks",
                "Leave srun out: `aircask run` stands in its place.",
            )
        nodes = _number(environ, "SLURM_JOB_NUM_NODES") or 1
        tasks = None
        if "SLURM_NTASKS" in environ or "SLURM_NTASKS_PER_NODE" in environ:
            tasks = expand_counts(environ.get("SLURM_TASKS_PER_NODE", ""))
        return Allocation(
            self,
            job_id,
            nodes,
            tasks_per_node=tasks if tasks and len(tasks) == nodes else None,
            cpus_per_task=_number(environ, "SLURM_CPUS_PER_TASK") or None,
            pmis=tuple(filter(PMI_NAMES.__contains__, _mpi_plugins())),
        )

    def this_node(self, environ: Mapping[str, str]) -> tuple[str | None, Machine]:
        """Without a task plug-in, a job that has part of a node may use all of it, and must not."""
        name, machine = super().this_node(environ)
        given = _number(environ, "SLURM_CPUS_ON_NODE")
        if name and is_unconfined(machine) and 0 < given < len(machine.allowed_cpus):
            with tolerated(ValueError):
                ids, total = _cpu_ids(environ["SLURM_JOB_ID"], name)
                machine = replace(machine, allowed_cpus=linux_ids(machine, ids, total))
        return name, machine

    def for_agents(self, nodes: int, with_pmix: bool) -> Sequence[str]:
        mpi = "pmix" if with_pmix else "none"
        return _srun(mpi, *_in_blocks(nodes), "--input=all", "--job-name=aircask-agent")

    def names_in(self, listed: str) -> list[str]:
        return _ask("scontrol", "show", "hostnames", listed).stdout.split()

    def for_step(self, tasks: Mapping[str, int], pmi: Pmi | None = None) -> Starter:
        words = _srun(pmi.name if pmi else "none", "--input=0", "--disable-status")
        settings: Settings = ()
        if pmi and pmi.name == "pmix":
            reason = "visible in the container, and removed"
            settings = (("SLURM_PMIX_TMPDIR", str(pmi.folder), reason), *self.pmix_settings)
        if len(counts := set(tasks.values())) == 1:
            words += [f"--nodelist={','.join(tasks)}", *_in_blocks(len(tasks), *counts)]
            return Starter(words, settings)
        words += [f"--ntasks={sum(tasks.values())}", "--distribution=arbitrary"]
        hosts = "".join(f"{name}\n" * count for name, count in tasks.items())
        return Starter(words, settings, {"SLURM_HOSTFILE": hosts})

    def version(self) -> str:
        return _ask("srun", "--version").stdout.strip().rpartition(" ")[2]

    def spool(self) -> Path | None:
        said = _ask("scontrol", "show", "config", prints_secret=True).stdout
        found = re.search(r"(?m)^SlurmdSpoolDir *= *(/.*?)(/[^/]*%.*)?$", said)  # %n is each node
        return Path(found[1]) if found else None

    def directives(self, job: "Job", can_resume: bool) -> list[str]:
        options = sbatch_options(job, can_resume).items()
        return [f"#SBATCH --{option}{_quoted(value)}" for option, value in options]

    def read_directives(self, script: str, job: "Job", can_resume: bool) -> dict[str, Any]:
        from aircask.formats.slurm_options import JOB_KEY_OF_OPTION  # pydantic

        written = _options_in(script)
        time = {"time": written["time"]} if written.get("time") else {}
        given: Options = {} if "exclusive" in written else {"exclusive": False}
        as_written = job.changed(slurm=given | written, **time)
        added = _default_options(as_written, can_resume)
        given |= {option: False for option in added if option not in written}
        given |= {option: value for option, value in written.items() if added.get(option) != value}
        table = {option: given[option] for option in given if option not in JOB_KEY_OF_OPTION}
        return {"slurm": table, **time}

    def after(self, job: "Job", job_id: str, only_if_ok: bool = True) -> "Job":
        kind = "afterok" if only_if_ok else "afterany"
        waiting = {"dependency": f"{kind}:{job_id}", "kill-on-invalid-dep": "yes"}
        return job.changed(slurm=job.slurm | waiting)

    def waits(self, job: "Job") -> bool:
        return "dependency" in job.slurm

    def submit(self, script: Path, environ: Mapping[str, str]) -> str:
        options = _options_in(script.read_text(encoding="utf-8"))
        names = (VARIABLE_OF_OPTION.get(one, one.upper().replace("-", "_")) for one in options)
        overriding = {f"SBATCH_{name}" for name in names}
        if "SLURM_JOB_ID" in environ:  # the shape of this job must not pass for the new one's
            overriding.update(filter(OF_THE_PRESENT_JOB.match, environ))
        clean = {name: value for name, value in environ.items() if name not in overriding}
        waits = "wait" in options or "SBATCH_WAIT" in clean  # then sbatch lasts as long as the job
        said = _ask("sbatch", "--parsable", script, env=clean, seconds=math.inf if waits else 0)
        if job_id := re.search(r"^([0-9]+)(;.*)?$", said.stdout, re.MULTILINE):
            return job_id[1]
        raise AircaskError(f"Slurm did not take {script}: {complaint(said)}", RESHAPE)

    def state_of(self, job_id: str, is_anothers: bool = False) -> str | None:
        said = _squeue(job_id, "%T")
        if said.returncode and "Invalid job id" not in said.stderr:
            return None
        state = said.stdout.strip().partition("\n")[0]
        if state and state not in STATES_AFTER_THE_END:
            return state
        return None if is_anothers and not _shows_every_job() else ENDED

    def time_of(self, job_id: str) -> tuple[int, int] | None:
        if times := re.match(r"([-:0-9]+) ([-:0-9]+)\n", _squeue(job_id, "%L %l").stdout):
            return seconds_of(times[1]) or 0, seconds_of(times[2]) or 0
        return None

    def requeue(self, job_id: str, script: str) -> Requeued:
        said = _ask("scontrol", "requeue", job_id)
        if said.returncode:
            raise AircaskError(
                f"Slurm did not requeue job {job_id}: {complaint(said)}", SUBMIT_AGAIN
            )
        return Requeued(job_id, 1)

    def check_job(self, job: "Job") -> Iterator[Check]:
        """By default Slurm queues a job that does not fit its partition, for ever."""
        if "clusters" in job.slurm or not (partitions := _partitions()):
            return
        named = job.slurm.get("partition") or os.environ.get("SBATCH_PARTITION")
        default = [name for name, kinds in partitions.items() if kinds[0].is_default]
        names = str(named).split(",") if named else default
        lacks = [_lack(job, name, partitions[name]) for name in names]
        if lacks and all(lacks):
            # Neither answer is enough alone. sinfo may hide cloud nodes and knows nothing of a
            # site's own rules, and sbatch also refuses a job whose nodes are only down for now.
            options = sbatch_options(job, can_resume=False).items()
            words = (
                f"--{name}" if value is True else f"--{name}={value}" for name, value in options
            )
            is_refused = _ask("sbatch", "--test-only", *words, "--wrap=true").returncode
            yield Check("partition", "fail" if is_refused else "warn", "; ".join(lacks), RESHAPE)

    def check_site(self) -> Check:
        if not shutil.which("srun"):
            detail = "no Slurm, PBS or LSF is on the PATH, so aircask finds no other nodes"
            fix = "For several, list them in a file for --hostfile, or load the scheduler's module."
            return Check("slurm", "warn", detail, fix)
        return judge_slurm(self.version(), _mpi_plugins())

    def site_settings(self) -> str | None:
        if not shutil.which("scontrol"):
            return None
        said = _ask("scontrol", "show", "config", prints_secret=True)
        return "".join(TELLING_SETTINGS.findall(said.stdout)) or f"{complaint(said)}\n"


SCHEDULER = Slurm()


# The allocation and its steps


def _number(environ: Mapping[str, str], name: str) -> int:
    text = environ.get(name, "")
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) else 0


def expand_counts(text: str) -> tuple[int, ...] | None:
    """Slurm's `96(x2),48` as (96, 96, 48); None for anything else."""
    counts: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r"([0-9]{1,6})(?:\(x([0-9]{1,6})\))?", item)
        if match is None or len(counts) > MAX_NODES:
            return None
        counts += [int(match[1])] * int(match[2] or 1)
    return tuple(counts)


def _mpi_plugins() -> list[str]:
    said = ask(["srun", "--mpi=list"])
    # One name to a line; before 22.05 each line starts with "srun: ".
    return re.findall(r"^(?:srun:)?[ \t]*(\w+)[ \t]*$", said.stdout + said.stderr, re.MULTILINE)


def _cpu_ids(job_id: str, node: str) -> tuple[frozenset[int], int]:
    """Those of the job, and how many the node has."""
    described = _ask("scontrol", "--all", "show", "node", node).stdout
    (cores,), (sockets,), (threads,) = (
        re.findall(rf"\b{key}=([0-9]+)", described)[:1]
        for key in ("CoresPerSocket", "Sockets", "ThreadsPerCore")
    )
    job = _ask("scontrol", "--all", "--details", "show", "job", job_id).stdout
    for nodes, ids in re.findall(r"^ +Nodes=(\S+) CPU_IDs=(\S+)", job, re.MULTILINE):
        if node in SCHEDULER.names_in(nodes):
            return parse_cpu_ranges(ids), int(sockets) * int(cores) * int(threads)
    raise ValueError(f"job {job_id} has no CPUs on {node}")


def _srun(mpi: str, *options: str) -> list[str]:
    """A step that may use all of the job's CPUs, beside the job's other steps."""
    # A site's default binding would leave each task one core. Ranks pin themselves.
    all_cpus = ["--overlap", "--whole", "--overcommit", "--cpu-bind=none"]
    return ["srun", f"--mpi={mpi}", *all_cpus, "--kill-on-bad-exit=1", "--export=ALL", *options]


def _in_blocks(nodes: int, each: int = 1) -> list[str]:
    """All such steps number their tasks along the same order of nodes.

    From Slurm 26.05 on, that is the network's order, and no longer that of SLURM_NODEID.
    """
    counts = [f"--nodes={nodes}", f"--ntasks={nodes * each}", f"--ntasks-per-node={each}"]
    return [*counts, "--distribution=block"]


# The batch script


def sbatch_options(job: "Job", can_resume: bool) -> Options:
    options = _default_options(job, can_resume) | job.slurm
    if options.get("no-requeue") and job.slurm.get("requeue"):
        del options["no-requeue"]
    elif options.get("no-requeue") or options.get("requeue") is False:
        options |= {"requeue": False, "no-requeue": True}
    return {option: value for option, value in options.items() if value is not False}


def _default_options(job: "Job", can_resume: bool) -> Options:
    options: Options = {"job-name": job.rundir.name or job.model, "nodes": str(job.nodes or 1)}
    if job.ranks_per_node and not job.oversubscribe:
        options["ntasks-per-node"] = str(job.ranks_per_node)
    if job.slurm.get("exclusive", True) is True:
        options["exclusive"] = True
        if not any(option in job.slurm for option in ("mem-per-cpu", "mem-per-gpu")):
            options["mem"] = "0"  # --exclusive alone gives all the CPUs, but not all the memory
    elif not job.oversubscribe:
        options["cpus-per-task"] = str(job.threads)
        if not job.smt and "hint" not in job.slurm:
            options["threads-per-core"] = "1"
    if job.time:
        options["time"] = job.time
    options |= {"chdir": str(job.rundir), "open-mode": "append"}
    if not can_resume:
        return options | {"no-requeue": True}
    warning = warning_seconds(seconds_of(job.time))
    return options | {"requeue": True, "signal": f"B:USR1@{warning}"}


def _quoted(value: str | bool) -> str:
    if isinstance(value, bool):
        return ""
    if re.fullmatch(r"[\w@%+=:,./-]+", value, re.ASCII):
        return f"={value}"
    # sbatch expands nothing, but unlike the shell it takes a backslash as an escape in any quotes.
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return f'="{escaped}"'


def _options_in(script: str) -> Options:
    options: Options = {}
    for line in script.split("\n"):
        if line.startswith(("#SBATCH ", "#SBATCH\t")):
            words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
            option, *value = re.split("[= ]", " ".join(words), maxsplit=1)
            options[option.lstrip("-")] = value[0] if value else True
    return options


# The queue and the site


@dataclass(frozen=True)
class KindOfNode:
    is_default: bool  # its partition
    time_limit: str
    count: int
    cores: int
    threads_per_core: int


def _partitions() -> dict[str, list[KindOfNode]]:
    """Empty where Slurm does not answer."""
    said = _ask("sinfo", "--noheader", "--all", "--exact", "--format=%P %l %D %X %Y %Z")
    row = r"(?m)^(\S+?)(\*?) (infinite|[-:0-9]+) ([0-9]+) ([0-9]+) ([0-9]+) ([0-9]+)$"
    partitions = defaultdict(list)
    for name, star, limit, *numbers in re.findall(row, said.stdout):
        count, sockets, cores, threads = map(int, numbers)
        partitions[name].append(KindOfNode(bool(star), limit, count, sockets * cores, threads))
    return partitions


def _lack(job: "Job", name: str, kinds: Sequence[KindOfNode]) -> str:
    if not kinds:
        return f"Slurm shows no partition {name}"
    needed = 1 if job.oversubscribe else (job.ranks_per_node or 1) * job.threads
    unit = "hardware thread" if job.smt else "core"
    sizes = [kind.cores * (kind.threads_per_core if job.smt else 1) for kind in kinds]
    fitting = sum(kind.count for kind, size in zip(kinds, sizes, strict=True) if size >= needed)
    if not fitting and any(sizes):
        return (
            f"the job needs {counted(needed, unit)} on each node, "
            f"and the nodes of partition {name} have at most {max(sizes)}"
        )
    if 0 < fitting < (job.nodes or 1):
        return f"the job needs {job.nodes} nodes, and partition {name} has {fitting} that fit it"
    limit = kinds[0].time_limit
    if 0 < (seconds_of(limit) or 0) < (seconds_of(job.time) or 0):
        return f"the job asks for a time of {job.time}, and partition {name} allows {limit}"
    return ""


def judge_slurm(version: str, plugins: Sequence[str]) -> Check:
    release = re.match(r"(\d+)\.(\d+)", version)
    if not release or not plugins:
        detail = "srun is on the PATH, but cannot read a cluster's configuration"
        return Check("slurm", "warn", detail, "Run this on the cluster, or set SLURM_CONF.")
    if (int(release[1]), int(release[2])) < OLDEST:
        detail = f"Slurm {version} is older than 22.05, and may not let job steps overlap"
        return Check("slurm", "warn", detail, "Ask your administrator to upgrade Slurm.")
    if "pmix" not in plugins:
        detail = (
            f"Slurm {version} has no PMIx plug-in, only {', '.join(plugins)}: `aircask run` uses "
            "the image's mpirun, and plain `srun apptainer exec` cannot start an Open MPI job"
        )
        return Check("slurm", "warn", detail, "Ask your administrator to build Slurm with PMIx.")
    return Check("slurm", "ok", f"Slurm {version}, with PMIx")


def _shows_every_job() -> bool:
    """Under PrivateData=jobs, another user's running job looks like one that is long gone."""
    private = re.search(r"(?m)^PrivateData\s*=(.*)", _ask("scontrol", "show", "config").stdout)
    return private is not None and "jobs" not in private[1].lower()


def _squeue(job_id: str, form: str) -> Done:
    options = ["--noheader", "--all", "--states=all", f"--format={form}", f"--jobs={job_id}"]
    return _ask("squeue", *options)


def _ask(*command: str | Path, **how: Any) -> Done:
    # A user's defaults, such as SQUEUE_PARTITION, would hide a living job or a node.
    given = without_passwords().items()
    unfiltered = {k: v for k, v in given if not k.startswith(("SQUEUE_", "SINFO_"))}
    return ask_queue(*command, **{"env": unfiltered, **how})
