"""What aircask needs of whoever grants nodes. Every launch imports this, so it stays light."""

import shutil
import signal
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from aircask.base.errors import Check
from aircask.formats.topology import Machine
from aircask.host.cpus import read_this_machine

if TYPE_CHECKING:  # pydantic
    from aircask.formats.job import Job

# States of a job. Any other word means that it waits.
RUNNING, COMPLETING, ENDED = "RUNNING", "COMPLETING", "ENDED"

PMI_NAMES = {"pmix": "PMIx", "pmi2": "PMI-2", "cray_shasta": "Cray PMI"}

Settings = Sequence[tuple[str, str, str]]  # a variable, its value, and why


@dataclass(frozen=True)
class OwnJob:
    job_id: str | None = None
    cluster: str | None = None
    restarts: int = 0
    started: int = 0  # where it does not count them, this grows from one start to the next


class Requeued(NamedTuple):
    job_id: str  # under which it goes on
    exit_code: int  # with which the script must end


@dataclass(frozen=True)
class Allocation:
    scheduler: "Scheduler"
    job_id: str | None = None  # None on this machine alone
    nodes: int = 1
    tasks_per_node: tuple[int, ...] | None = None  # None unless the job asked for tasks
    cpus_per_task: int | None = None
    pmis: tuple[str, ...] = ()  # those of PMI_NAMES with which the scheduler can start ranks
    hosts: Mapping[str, int] = field(default_factory=dict)  # as `ByHost.over` takes them
    threads: int | None = None  # in place of an OMP_NUM_THREADS that the scheduler made up
    shares_cpus: bool = False  # with other jobs, and nothing tells which are this one's


class Pmi(NamedTuple):
    """How the ranks of a step find each other."""

    name: str
    folder: Path  # for its own files


@dataclass(frozen=True)
class Starter:
    """What starts the command that follows its words."""

    words: Sequence[str] = ()
    settings: Settings = ()
    files: Mapping[str, str] = field(default_factory=dict)  # by the variable that is to name each


class Scheduler:
    """By default it has no jobs, and a process needs no help to start."""

    name: str
    launcher = ""  # its own program for starting ranks, as --launcher names it
    # The variables that number a step's tasks from 0: all of them, and those of one node.
    task_variable = local_rank_variable = ""
    # Those that give a task its node's name, and a list of all nodes for `names_in`.
    node_variable = nodes_variable = ""
    pmix_settings: Settings = ()  # where it starts the ranks
    aftermath = "(?!)"  # matches what it prints of the sound nodes, once one has failed

    def own_job(self, environ: Mapping[str, str]) -> OwnJob | None:
        """None unless this process is in one of its jobs. It starts no program."""
        return None

    def allocation(self, environ: Mapping[str, str]) -> Allocation:
        """Of `own_job`."""
        return Allocation(self)

    def this_node(self, environ: Mapping[str, str]) -> tuple[str | None, Machine]:
        """The scheduler's name for it, and the machine with only the job's CPUs allowed."""
        return environ.get(self.node_variable), read_this_machine()

    def for_agents(self, nodes: int, with_pmix: bool) -> Sequence[str]:
        """Words that start one process on each node. Each gets all of the standard input."""
        return ()

    def names_in(self, listed: str) -> list[str]:
        return []

    def for_step(self, tasks: Mapping[str, int], pmi: Pmi | None = None) -> Starter:
        """So many tasks on each of these nodes, which may use all of the job's CPUs.

        The first gets the standard input. With `pmi` they are ranks, and otherwise there is
        one on each node. It is a pure function, since it is part of a plan.
        """
        return Starter()

    def version(self) -> str:
        return ""

    def spool(self) -> Path | None:
        """Where it keeps the files of a step, on each node."""
        return None


class Queue(Scheduler, ABC):
    """A scheduler that also takes jobs, as batch scripts."""

    key: str  # its name in a job file, and that of its table there
    submit_command: str  # a script follows
    cancel_command: str
    dashes = "--"  # before an option
    queue_option: str  # the option in its table that names a queue or partition
    carried_options: Sequence[str]  # those that a rerun may take from a stranger's record
    log_name = ""  # as a word of the shell, if the script must open its own log
    warns_of_limit = True  # or aircask watches the clock
    limit_signal = signal.SIGUSR1
    shows_cancelling = True  # or a job that was told to end may still seem to be running
    grants_ranks = True  # or its tasks may be CPUs, and the script names the job's shape
    requeue_status: int | None = None  # a script that ends with it is started again
    script_suffix: str
    config_variable: str  # names its configuration file, which a rerun must not hide
    memory_option: str  # for messages, as are the next three
    cores_option: str
    node_daemon: str
    excluding_nodes: str  # a list of them follows
    # Regular expressions: for its jobs' logs, for the start of all its variables' names, and for
    # those variables of a job or an outer step that would reshape or redirect a step of ours.
    log_names: str
    variable_prefixes: str
    step_variables: str

    def is_installed(self) -> bool:
        return bool(shutil.which(self.submit_command.split()[0]))

    @abstractmethod
    def directives(self, job: "Job", can_resume: bool) -> list[str]:
        """A script's lines. If it `warns_of_limit`, it does so `warning_seconds` before."""

    @abstractmethod
    def read_directives(self, script: str, job: "Job", can_resume: bool) -> dict[str, Any]:
        """The job file's keys that would give this script's directives. May raise ValueError."""

    @abstractmethod
    def after(self, job: "Job", job_id: str, only_if_ok: bool = True) -> "Job":
        """The job, made to wait for the end of that one."""

    @abstractmethod
    def waits(self, job: "Job") -> bool:
        """Whether it starts only after some other job."""

    @abstractmethod
    def submit(self, script: Path, environ: Mapping[str, str]) -> str:
        """Returns the job's id."""

    @abstractmethod
    def state_of(self, job_id: str, is_anothers: bool = False) -> str | None:
        """None if it cannot be told."""

    @abstractmethod
    def time_of(self, job_id: str) -> tuple[int, int] | None:
        """The seconds that are left, and the limit. None if there is none, or it cannot be told."""

    @abstractmethod
    def requeue(self, job_id: str, script: str) -> Requeued:
        """`script` is the text of the job's own, if that is known."""

    @abstractmethod
    def check_job(self, job: "Job") -> Iterator[Check]:
        """For `aircask check`: what keeps the job from ever starting."""

    @abstractmethod
    def check_site(self) -> Check:
        """For `aircask doctor`."""

    @abstractmethod
    def site_settings(self) -> str | None:
        """For a bug report, and so without secrets. None where it is not installed."""
