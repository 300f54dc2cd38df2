"""IBM Spectrum LSF: a job's allocation, its batch script, and the queue."""

import re
import shlex
import shutil
import signal
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aircask.base import outside
from aircask.base.errors import AircaskError, Check
from aircask.base.processes import Done
from aircask.formats.hostfile import read_hostfile
from aircask.formats.queue_options import each
from aircask.formats.time_limit import seconds_of
from aircask.schedulers.interface import ENDED, RUNNING, Allocation, OwnJob, Requeued
from aircask.schedulers.lettered import Lettered, Options, has_part_of_a_host, name_of, written_at
from aircask.schedulers.shared import SUBMIT_AGAIN, ask_queue, complaint

if TYPE_CHECKING:  # pydantic
    from aircask.formats.job import Job

STATES = {
    "RUN": RUNNING,
    "DONE": ENDED,
    "EXIT": ENDED,
    "PEND": "PENDING",
    **dict.fromkeys(("PSUSP", "USUSP", "SSUSP"), "SUSPENDED"),
    **dict.fromkeys(("UNKWN", "ZOMBI"), "OUT OF REACH"),
}
REQUEUE_STATUS = 99
RESHAPE = "Change nodes, ranks_per_node, threads, time or [lsf]; `bqueues` lists the queues."


class Lsf(Lettered):
    name = "LSF"
    key = script_suffix = "lsf"
    mark = "#BSUB"
    submit_command = "bsub <"
    cancel_command = "bkill"
    config_variable = "LSF_ENVDIR"
    memory_option = "LSF's -M, or rusage[mem=] in its -R"
    cores_option = "LSF's -n or -x"
    node_daemon = "res"
    excluding_nodes = "bsub -m with the hosts other than "
    log_name = 'lsf-"$LSB_JOBID".out'
    log_names = r"lsf-[0-9]+\.out"
    variable_prefixes = "LS[BF]?_|__LSF"
    own_variables = "LSB_BIND_.*|LSF_PM_TASKID|TMPDIR"
    carried_options = ("G", "J", "M", "P", "q", "R", "r", "x")
    limit_signal = signal.SIGUSR2
    requeue_status = REQUEUE_STATUS

    def own_job(self, environ: Mapping[str, str]) -> OwnJob | None:
        if not (job_id := environ.get("LSB_JOBID")):
            return None
        if (index := environ.get("LSB_JOBINDEX", "0")) != "0":
            job_id += f"[{index}]"
        return OwnJob(job_id, started=written_at(environ.get("LSB_DJOB_HOSTFILE", "")))

    def allocation(self, environ: Mapping[str, str]) -> Allocation:
        job_id, hosts = str((self.own_job(environ) or OwnJob()).job_id), _hosts(environ)
        if len(hosts) > 1 and not shutil.which("blaunch"):
            raise AircaskError(
                f"LSF job {job_id} has {len(hosts)} hosts, and blaunch is not on the PATH",
                "Load LSF's module, or source its profile.lsf.",
            )
        # Unless it binds a job, LSF names no CPUs, so two jobs on a host would pin to the same.
        shares_cpus = (
            has_part_of_a_host(hosts) and _bjobs(job_id, "exclusive").stdout.strip() != "Y"
        )
        return replace(self.over(hosts, job_id), shares_cpus=shares_cpus)

    def on_host(self, host: str, command: Sequence[str]) -> list[str]:
        return ["blaunch", "-n", host, shlex.join(command)]  # for a shell, as with rsh

    def version(self) -> str:
        found = re.search(r"[0-9]+(\.[0-9]+)+", _ask("lsid").stdout)
        return found[0] if found else ""

    def own_options(self, job: "Job", can_resume: bool) -> Options:
        # Without -o, LSF sends its report by mail.
        return {
            "J": name_of(job),
            "x": True,
            "o": "lsf-%J.out",
            **({"r": True} if can_resume else {}),
        }

    def quoted(self, value: str) -> str:
        return f"'{value}'" if re.search(r'["$`\\]', value) else f'"{value}"'

    def directives(self, job: "Job", can_resume: bool) -> list[str]:
        table, slots = dict(job.lsf), self.require_ranks(job)
        shape: Options = {"n": str(slots * (job.nodes or 1))}
        shape["R"] = (f"span[ptile={slots}]", *map(str, each(table.pop("R", False))))
        if seconds := seconds_of(job.time):
            shape["W"] = "{}:{:02}".format(*divmod(-(-seconds // 60), 60))
        options = self.own_options(job, can_resume) | shape | table
        if can_resume and table.get("Q") is not False:
            options["Q"] = " ".join(map(str, (REQUEUE_STATUS, *each(table.get("Q", False)))))
        return list(self.lines(options))

    def read_directives(self, script: str, job: "Job", can_resume: bool) -> dict[str, Any]:
        written = self.options_in(script)
        written.pop("n", None)
        limit = [["0", *str(one).split(":")][-2:] for one in written.pop("W", [])]
        written["R"] = [one for one in written.get("R", []) if "span[" not in str(one)]
        statuses = " ".join(map(str, written.pop("Q", []))).split()
        table = self.table_of(written, job, can_resume)
        if others := [status for status in statuses if status != str(REQUEUE_STATUS)]:
            table["Q"] = " ".join(others)
        elif can_resume and not statuses:
            table["Q"] = False
        return {"lsf": table} | ({"time": "{}:{}:00".format(*limit[-1])} if limit else {})

    def after(self, job: "Job", job_id: str, only_if_ok: bool = True) -> "Job":
        # With -ti, it is ended and does not wait for ever if that one fails.
        waiting = {"w": f"{'done' if only_if_ok else 'ended'}({job_id})", "ti": True}
        return job.changed(lsf=job.lsf | waiting)

    def waits(self, job: "Job") -> bool:
        return "w" in job.lsf

    def submit(self, script: Path, environ: Mapping[str, str]) -> str:
        # bsub reads the directives only of a script that is its standard input.
        loud = {name: value for name, value in environ.items() if name != "BSUB_QUIET"}
        text = script.read_text(encoding="utf-8")
        said = ask_queue("bsub", stdin=text, env=loud, cwd=script.parent)
        if job_id := re.search(r"Job <([0-9]+)> is submitted", said.stdout + said.stderr):
            return job_id[1]
        raise AircaskError(f"LSF did not take {script}: {complaint(said)}", RESHAPE)

    def state_of(self, job_id: str, is_anothers: bool = False) -> str | None:
        said = _bjobs(job_id, "stat")
        if "is not found" in said.stdout + said.stderr:
            return None if is_anothers else ENDED  # a site may hide the jobs of others
        state = said.stdout.split()
        return STATES.get(state[0], "WAITING") if state and not said.returncode else None

    def time_of(self, job_id: str) -> tuple[int, int] | None:
        """A site may have times shown as 01:30:00, in place of `5400 second(s)` and `90.0`."""
        said = _bjobs(job_id, "run_time runtimelimit delimiter=';'").stdout
        used, _, limit = said.strip().partition(";")
        with suppress(ValueError):
            seconds = _seconds(limit.partition("/")[0], unit=60)
            return (max(0, seconds - _seconds(used.partition(" ")[0], unit=1)), seconds)
        return None

    def requeue(self, job_id: str, script: str) -> Requeued:
        """LSF does it when the script ends with a status that -Q names."""
        if not re.search(rf"(?m)^#BSUB\s+-Q\s.*\b{REQUEUE_STATUS}\b", script):
            raise AircaskError(
                f"LSF job {job_id} has no -Q {REQUEUE_STATUS}, and will not be requeued",
                SUBMIT_AGAIN,
            )
        return Requeued(job_id, REQUEUE_STATUS)

    def check_job(self, job: "Job") -> Iterator[Check]:
        slots = self.require_ranks(job)
        rows = re.findall(
            r"(?m)^\S+ +\S+ +\S+ +([0-9]+|-) +[0-9]", _ask("bhosts", "-w", "-X").stdout
        )
        if rows and "-" not in rows:  # which stands for no limit
            yield from self.check_sizes(job, slots, list(map(int, rows)), RESHAPE)

    def check_site(self) -> Check:
        if not shutil.which("blaunch"):
            detail = "no blaunch on the PATH, so runs cannot reach other hosts"
            return Check("lsf", "warn", detail, "Load LSF's module, or source its profile.lsf.")
        if not (version := self.version()):
            return Check("lsf", "warn", "LSF does not answer `lsid`", "Ask your administrator.")
        return Check("lsf", "ok", f"LSF {version}")

    def site_settings(self) -> str | None:
        return f"LSF {self.version()}\n"


SCHEDULER = Lsf()


def _hosts(environ: Mapping[str, str]) -> dict[str, int]:
    words, hosts = environ.get("LSB_MCPU_HOSTS", "").split(), Counter[str]()
    if words and all(map(str.isdecimal, words[1::2])) and len(words) % 2 == 0:
        for name, slots in zip(words[::2], words[1::2], strict=True):
            hosts[name] += int(slots)
        return dict(hosts)
    if file := environ.get("LSB_DJOB_HOSTFILE"):
        return {name: slots or 1 for name, slots in read_hostfile(Path(file)).items()}
    raise AircaskError(
        f"this is LSF job {environ['LSB_JOBID']}, but LSB_MCPU_HOSTS does not list its hosts",
        "Start aircask from the job's script, or unset LSB_JOBID to run on this machine alone.",
    )


def _seconds(text: str, unit: int) -> int:
    return (seconds_of(text) or 0) if ":" in text else round(float(text) * unit)


def _bjobs(job_id: str, fields: str) -> Done:
    return _ask("bjobs", "-noheader", "-o", fields, job_id)


def _ask(*command: str) -> Done:
    return ask_queue(*outside.words(command))
