"""PBS Professional and OpenPBS: a job's allocation, its batch script, and the queue."""

import calendar
import os
import re
import shlex
import shutil
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aircask.base import outside
from aircask.base.errors import AircaskError, Check
from aircask.base.output import say
from aircask.base.processes import Done, without_passwords
from aircask.base.words import counted
from aircask.formats.hostfile import read_hostfile
from aircask.formats.queue_options import each
from aircask.formats.time_limit import seconds_of
from aircask.formats.topology import Machine
from aircask.schedulers.interface import (
    COMPLETING,
    ENDED,
    RUNNING,
    Allocation,
    OwnJob,
    Requeued,
)
from aircask.schedulers.lettered import Lettered, Options, has_part_of_a_host, name_of, written_at
from aircask.schedulers.shared import SUBMIT_AGAIN, ask_queue, complaint, is_unconfined, linux_ids

if TYPE_CHECKING:  # pydantic
    from aircask.formats.job import Job

STATES = {
    "R": RUNNING,
    "E": COMPLETING,
    "F": ENDED,
    "X": ENDED,
    "Q": "QUEUED",
    "H": "HELD",
    "S": "SUSPENDED",
    "U": "SUSPENDED",
}
IN_THE_FOREGROUND = "-f"  # or qsub leaves a process behind, to speed up the next
WHOLE_NODES = "scatter:excl"
RESHAPE = "Change nodes, ranks_per_node, threads, time or [pbs]; `qstat -Q` lists the queues."
TELLING_SETTINGS = re.compile(r"(?m)^ +(?:pbs_version|default_|resources_(?:default|max)).*\n")

Cpus = dict[str, tuple[set[int], int]]  # for each host, the job's and how many it has


class Pbs(Lettered):
    name = "PBS"
    key = script_suffix = "pbs"
    mark = "#PBS"
    submit_command = "qsub"
    cancel_command = "qdel"
    config_variable = "PBS_CONF_FILE"
    memory_option = "mem= in PBS's select"
    cores_option = "ncpus= in PBS's select"
    node_daemon = "pbs_mom"
    excluding_nodes = "PBS's select a host= for each node, other than "
    log_name = 'pbs-"${PBS_JOBID%%.*}".out'
    log_names = r"pbs-[0-9\[\]]+\.out|.+\.o[0-9]{3,}"  # conc.o3 is ozone, not a log
    variable_prefixes = "PBS_"
    own_variables = "PBS_(NODENUM|TASKNUM|MOMPORT)|NCPUS|TMPDIR"
    carried_options = ("A", "N", "P", "place", "q", "r", "select")

    def __init__(self, cpus: Cpus | None = None) -> None:
        """They travel to the nodes with it, so that the server is asked once and not by each."""
        self._cpus = cpus or {}

    def own_job(self, environ: Mapping[str, str]) -> OwnJob | None:
        # Slurm can imitate PBS's variables, but has no cookie. Torque has one, and counts nodes.
        is_torque = "PBS_NUM_NODES" in environ or "TORQUE" in environ.get("PBS_VERSION", "")
        if is_torque or not (environ.get("PBS_JOBID") and environ.get("PBS_JOBCOOKIE")):
            return None
        return OwnJob(environ["PBS_JOBID"], started=written_at(environ.get("PBS_NODEFILE", "")))

    def allocation(self, environ: Mapping[str, str]) -> Allocation:
        job_id, file = environ["PBS_JOBID"], environ.get("PBS_NODEFILE", "")
        if not Path(file).is_file():
            raise AircaskError(
                f"this is PBS job {job_id}, but PBS_NODEFILE names no file here",
                "Start aircask once, from the job's script. It stands in the place of mpiexec.",
            )
        hosts = {name: slots or 1 for name, slots in read_hostfile(Path(file)).items()}
        if len(hosts) > 1 and not shutil.which(program("pbs_tmrsh")):
            raise AircaskError(
                f"PBS job {job_id} has {len(hosts)} nodes, and pbs_tmrsh was not found",
                "Put the folder bin of PBS's installation on the PATH.",
            )
        job = _attributes(job_id)
        select = job.get("Resource_List.select")
        if select and "mpiprocs=" not in select and max(hosts.values()) == 1:
            hosts = dict.fromkeys(hosts, 0)  # the job asked for CPUs, and not for ranks
        # Without ompthreads, PBS tells every rank to use all the CPUs of its chunk.
        is_default = select and "ompthreads=" not in select and max(hosts.values()) != 1
        is_untouched = environ.get("OMP_NUM_THREADS") == environ.get("NCPUS")
        return replace(
            Pbs(_cpus_of(job_id, job, list(hosts))).over(hosts, job_id),
            threads=1 if is_default and is_untouched else None,
            shares_cpus=not job and has_part_of_a_host(hosts),
        )

    def on_host(self, host: str, command: Sequence[str]) -> list[str]:
        return [program("pbs_tmrsh"), host, *command]

    def this_node(self, environ: Mapping[str, str]) -> tuple[str | None, Machine]:
        """Without the cgroups hook, a job with part of a node may use all of it, and must not."""
        name, machine = super().this_node(environ)
        ids, total = self._cpus.get(name or next(iter(self._cpus), ""), (set(), 0))
        if ids and is_unconfined(machine):
            machine = replace(machine, allowed_cpus=linux_ids(machine, ids, total))
        return name, machine

    def version(self) -> str:
        return _ask("qstat", "--version").stdout.strip().rpartition(" ")[2]

    def is_installed(self) -> bool:
        """Grid Engine, Torque and Slurm have a qsub too."""
        return bool(shutil.which(_qsub()) and shutil.which(program("pbs_rstat")))

    def own_options(self, job: "Job", can_resume: bool) -> Options:
        # Under csh, a script for bash would not be given the command `module`.
        return {"N": name_of(job), "S": "/bin/bash", "j": "oe", "r": "y" if can_resume else "n"}

    def quoted(self, value: str) -> str:
        return shlex.quote(value)  # qsub reads quotes as the shell does, and expands nothing

    def directives(self, job: "Job", can_resume: bool) -> list[str]:
        table = dict(job.pbs)
        more, place = table.pop("select", ""), table.pop("place", WHOLE_NODES)
        resources = []
        if more is not False:
            chunk = self._chunk(job, _resources(str(more)))
            resources.append(f"select={job.nodes or 1}:{_joined(chunk)}")
            resources += [f"place={place}"] if place else []
        if seconds := seconds_of(job.time):
            minutes, seconds = divmod(seconds, 60)
            resources.append("walltime={:02}:{:02}:{:02}".format(*divmod(minutes, 60), seconds))
        resources += map(str, each(table.pop("l", False)))
        return list(self.lines(self.own_options(job, can_resume) | {"l": tuple(resources)} | table))

    def _chunk(self, job: "Job", more: Mapping[str, str]) -> dict[str, str]:
        own = {"ncpus": more.get("ncpus") or str(self.require_ranks(job))}
        if job.ranks_per_node:
            own["mpiprocs"] = str(job.ranks_per_node)
        return own | {"ompthreads": str(job.threads), **more}

    def read_directives(self, script: str, job: "Job", can_resume: bool) -> dict[str, Any]:
        written = self.options_in(script)
        named = {str(one).partition("=")[0]: str(one) for one in written.pop("l", [])}
        select, place, walltime = (
            named.pop(name, "").partition("=")[2] for name in ("select", "place", "walltime")
        )
        table = self.table_of(written | {"l": [*named.values()]}, job, can_resume)
        if not select:
            table["select"] = False
        else:
            own = self._chunk(job, {}) if job.ranks_per_node else {}
            chunk = _resources(select.partition(":")[2]).items()
            shape = ("mpiprocs", "ompthreads")
            if more := {name: n for name, n in chunk if own.get(name) != n and name not in shape}:
                table["select"] = _joined(more)
            if place != WHOLE_NODES:
                table["place"] = place or False
        return {"pbs": table} | ({"time": _as_time(walltime)} if walltime else {})

    def after(self, job: "Job", job_id: str, only_if_ok: bool = True) -> "Job":
        others = (str(one) for one in each(job.pbs.get("W", False)) if "depend=" not in str(one))
        waiting = {"W": (*others, f"depend=after{'ok' if only_if_ok else 'any'}:{job_id}")}
        return job.changed(pbs=job.pbs | waiting)

    def waits(self, job: "Job") -> bool:
        return any("depend=" in str(one) for one in each(job.pbs.get("W", False)))

    def submit(self, script: Path, environ: Mapping[str, str]) -> str:
        # PBS leaves its own log in the folder from which the job came.
        said = ask_queue(_qsub(), IN_THE_FOREGROUND, script, env=environ, cwd=script.parent)
        if job_id := _id_in(said):
            return job_id
        raise AircaskError(f"PBS did not take {script}: {complaint(said)}", RESHAPE)

    def state_of(self, job_id: str, is_anothers: bool = False) -> str | None:
        """PBS refuses to show a hidden job in other words than one that it does not have."""
        said = _qstat(job_id)
        if said.returncode:
            return ENDED if re.search("Unknown Job Id|Job has finished", said.stderr) else None
        job = _pairs(said.stdout)
        if "terminated by" in job.get("comment", ""):  # after qdel it is shown as running
            return COMPLETING
        return job.get("job_state") and STATES.get(job["job_state"], "WAITING")

    def time_of(self, job_id: str) -> tuple[int, int] | None:
        """The time that PBS shows as used can be minutes old."""
        job = _attributes(job_id)
        with suppress(KeyError, ValueError):
            if limit := seconds_of(_as_time(job["Resource_List.walltime"])):
                used = time.time() - calendar.timegm(time.strptime(job["stime"]))
                return max(0, round(limit - used)), limit
        return None

    def requeue(self, job_id: str, script: str) -> Requeued:
        """Only an operator may rerun a job, so the script is queued again, behind this one."""
        if not script or re.search(r"(?m)^#PBS\s+-r\s*n", script):
            raise AircaskError(f"PBS job {job_id} may not be started again", SUBMIT_AGAIN)
        waiting = re.findall(r"before(?:ok|any):([^,]+)", _attributes(job_id).get("depend", ""))
        qsub = outside.words([_qsub(), IN_THE_FOREGROUND, "-W", f"depend=afterany:{job_id}"])
        said = ask_queue(*qsub, stdin=script)
        if not (next_id := _id_in(said)):
            fix = "Where nodes may not submit jobs, queue several with `submit --behind`."
            fault = f"PBS did not take the next job: {complaint(said)}"
            raise AircaskError(fault, f"{SUBMIT_AGAIN} {fix}")
        others = [one.partition("@")[0] for ids in waiting for one in ids.split(":")]
        moved = [_put_behind(other, job_id, next_id) for other in others]
        # PBS would delete them at any other status, although they now wait for the next job.
        return Requeued(next_id, 0 if moved and all(moved) else 1)

    def check_job(self, job: "Job") -> Iterator[Check]:
        if (more := job.pbs.get("select", "")) is False:
            return
        chunk = self._chunk(job, _resources(str(more)))
        sizes: Counter[str] = Counter()
        memories: Counter[str] = Counter()
        for node in _nodes("-a"):
            host = node.get("resources_available.host", "")
            sizes[host] += _size(node)
            memories[host] += _bytes(node.get("resources_available.mem", ""))
        if sizes and chunk["ncpus"].isdecimal():
            yield from self.check_sizes(job, int(chunk["ncpus"]), list(sizes.values()), RESHAPE)
        needed, nodes = _bytes(chunk.get("mem", "")), job.nodes or 1
        fitting = sum(memory >= needed for memory in memories.values())
        if needed and any(memories.values()) and fitting < nodes:
            detail = (
                f"the job needs {counted(nodes, 'node')} with mem={chunk['mem']}, and PBS shows "
                f"{fitting}. Its largest has {max(memories.values()) >> 20}mb"
            )
            yield Check("memory", "warn", detail, "Change select under [pbs].")

    def check_site(self) -> Check:
        if not shutil.which(program("pbs_tmrsh")):
            fix = "Put the folder bin of PBS's installation on the PATH."
            return Check("pbs", "warn", "no pbs_tmrsh, so runs cannot reach other nodes", fix)
        if (said := _ask("qstat", "-B")).returncode:
            detail = f"PBS's server does not answer: {complaint(said)}"
            return Check("pbs", "warn", detail, "Ask your administrator.")
        return Check("pbs", "ok", f"PBS {self.version()}")

    def site_settings(self) -> str | None:
        said = _ask("qstat", "-B", "-f", prints_secret=True)
        return "".join(TELLING_SETTINGS.findall(said.stdout)) or f"{complaint(said)}\n"


SCHEDULER = Pbs()


def program(name: str) -> str:
    """PBS's own. A job's PATH may lack it, and a site's wrapper may answer from a cache."""
    folder = os.environ.get("PBS_EXEC")
    with suppress(OSError):
        text = Path(os.environ.get("PBS_CONF_FILE", "/etc/pbs.conf")).read_text(errors="replace")
        folder = folder or "".join(re.findall(r"(?m)^PBS_EXEC=(.*\S)", text)[-1:])
    return (folder and shutil.which(name, path=f"{folder}/bin")) or name


def _qsub() -> str:
    """A site's wrapper comes first here, since it may add what the site needs."""
    return shutil.which("qsub") or program("qsub")


def _ask(name: str, *arguments: str, **how: Any) -> Done:
    env = without_passwords() | {"TZ": "UTC0", "LC_ALL": "C"}
    return ask_queue(*outside.words([program(name), *arguments]), env=env, **how)


def _qstat(job_id: str) -> Done:
    return _ask("qstat", "-f", job_id, prints_secret=True)  # the job's variables are in it


def _attributes(job_id: str) -> dict[str, str]:
    """Empty if the server does not answer."""
    return _pairs(_qstat(job_id).stdout)


def _pairs(text: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^ +([\w.]+) = (.*)", text.replace("\n\t", "")))


def _id_in(said: Done) -> str | None:
    found = re.search(r"(?m)^[0-9]+(\.\S+)?$", said.stdout)
    return found[0] if found and not said.returncode else None


def _as_time(walltime: str) -> str:
    """PBS counts from the right, so a number alone is seconds."""
    return ":".join(["00", "00", *walltime.split(":")][-3:])


def _resources(text: str) -> dict[str, str]:
    pairs = (part.partition("=") for part in text.split(":") if part)
    return {name: value for name, _, value in pairs}


def _joined(resources: Mapping[str, str]) -> str:
    return ":".join(f"{name}={value}" for name, value in resources.items())


def _nodes(*which: str) -> list[dict[str, str]]:
    return list(filter(None, map(_pairs, _ask("pbsnodes", *which).stdout.split("\n\n"))))


def _size(node: Mapping[str, str]) -> int:
    ncpus = node.get("resources_available.ncpus", "")
    return int(ncpus) if ncpus.isdecimal() else 0


def _bytes(size: str) -> int:
    """Of a size such as 235gb, or 0 if it is none. The unit w is a word of eight bytes."""
    if not (found := re.fullmatch(r"([0-9]{1,20})([kmgtp]?)([bw]?)", size.lower())):
        return 0
    power = " kmgtp".index(found[2] or " ")
    return int(found[1]) * (8 if found[3] == "w" else 1) << 10 * power


def _cpus_of(job_id: str, job: Mapping[str, str], hosts: Sequence[str]) -> Cpus:
    """The server numbers each node's CPUs, and lists the job of each."""
    if not job or "excl" in job.get("Resource_List.place", ""):
        return {}
    own = rf"(?:^|[ ,]){re.escape(job_id.partition('.')[0])}(?:\.[^/,]*)?/([0-9]+)"
    found = {}
    vnodes = list(dict.fromkeys(re.findall(r"[(+]([^:()+]+):", job.get("exec_vnode", ""))))
    # A host of several vnodes has them from the hook that also confines its jobs.
    for node in _nodes("-v", *vnodes) if len(vnodes) == len(hosts) else ():
        if "job-exclusive" not in node.get("state", ""):
            ids = set(map(int, re.findall(own, node.get("jobs", ""))))
            found[node.get("Mom", "").partition(".")[0]] = ids, _size(node)
    return {host: found.get(host.partition(".")[0], (set(), 0)) for host in hosts}


def _put_behind(job_id: str, earlier: str, later: str) -> bool:
    """Make a job that waits for one wait for another."""
    depend = re.sub(r"@[^:,]*", "", _attributes(job_id).get("depend", ""))
    waits = ",".join(one for one in depend.split(",") if one.startswith("after"))
    moved = re.sub(rf":{re.escape(earlier.partition('.')[0])}\b[^:,]*", f":{later}", waits)
    if (said := _ask("qalter", "-W", f"depend={moved}", job_id)).returncode:
        say(f"warning: job {job_id} cannot be made to wait for {later}: {complaint(said)}")
    return not said.returncode
