"""From a record and the user's wishes to the job that repeats it. A bare run becomes a job too."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from aircask.base.credentials import WITHHELD
from aircask.base.errors import Check, InputError
from aircask.formats.instance import find_instance, machine_of
from aircask.formats.job import Job
from aircask.formats.options import OPTIONS, FabricRequest
from aircask.formats.record import variables
from aircask.formats.record.types import Record
from aircask.host.mpi import library_in
from aircask.job.reading import asked_options, parse_job
from aircask.models.command.model import Resume
from aircask.plan.parts import bindable_top
from aircask.plan.placement import capacity
from aircask.schedulers import QUEUES, VARIABLE_PREFIXES, queue_here, scheduler_here
from aircask.workflows.rerun.contents import Contents

OF_THAT_RUN = (
    "rerun",
    "scheduler",
    *("scratch", "scratch_outputs"),
    *(name for name, option in OPTIONS.items() if not option.rerun),
)
OF_A_SITES_NETWORK = {one.name for one in fields(FabricRequest)} - {"fabric", "host_mpi"}
LOADS_CODE = re.compile(
    rf"(APPTAINER|SINGULARITY|AIRCASK_|{VARIABLE_PREFIXES}|LD_|PYTHON|BASH|XDG_|OMPI_|PRTE_|PMIX_).*"
    r"|.*PATH|ENV|HOME|IFS|PS4|SHELLOPTS|TMPDIR"
)


@dataclass(frozen=True)
class Wishes:
    """What the user wants otherwise. A scheduler's option with an empty value is left out."""

    images: tuple[str, ...] = ()
    roots: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    last_set_up: bool = False
    here: bool = False
    hostfile: Path | None = None
    nodes: int | None = None
    ranks: int | None = None
    instance: str | None = None
    fabric: str | None = None
    host_mpi: Path | None = None
    setup: tuple[str, ...] | None = None
    options: Mapping[str, Sequence[str]] = field(default_factory=dict)  # see `asked_options`


class Settings:
    """`job.ranks` is None where the ranks do not fill the nodes evenly, or the nodes decide."""

    def __init__(self, record: Record, wishes: Wishes, contents: Contents, image: str, local: bool):
        self.record, self._wishes = record, wishes
        self._places, self._tree = contents.places, contents.tree
        self.checks: list[Check] = []
        keys = self._recorded_keys()
        self.ranks = self._shape(keys, local)
        self._site(keys)
        self._variables(keys)
        # A job file holds no line break, which a command that runs here may have.
        command = _words(keys.get("command"))
        if local or command:
            keys["command"] = ["-"] if local else command
        keys |= {"image": image, "rundir": str(self._tree.top)}
        job = parse_job(keys, self._tree.top, f"the job in {record.source}")
        self.job = job.changed(command=tuple(command))
        if local and (not command or "\0" in "".join(command)):
            raise InputError(f"{record.source} has no command that can be run")
        self._check_its_files()
        self.checks += _warnings(self.job)
        for one in contents.found:
            if [Path(one.file.path).name] == command[:1]:  # it was on the host's PATH
                folders = str(self._places.name(one.file.path).parent), self.job.env.get("PATH")
                self.job.env["PATH"] = ":".join(filter(None, folders))

    def _recorded_keys(self) -> dict[str, Any]:
        record = self.record
        if record.job is None:
            keys = record.options | {"model": "command", "command": record.command}
            keys |= {"nodes": record.nodes, "threads": record.threads}
        else:
            keys = dict(record.job)
        if keys.get("model") != record.model:
            raise InputError(f"{record.source} names two models")
        keys = {key: value for key, value in keys.items() if value is not None}
        for key in ("env", *(queue.key for queue in QUEUES)):
            if not isinstance(keys.setdefault(key, {}), dict):
                raise InputError(f"{record.source}: job.{key} is not a table")
        if keys.pop("after", None):
            why = "they might overwrite what the original has archived"
            self._drop("the steps of `after`", why)
        for key in OF_THAT_RUN:
            keys.pop(key, None)
        if "script" in keys:
            keys["script"] = str(self._place_of(str(keys["script"]), "script"))
        keys["inputs"] = list(filter(self._is_there, _words(keys.get("inputs"))))
        return keys

    def _shape(self, keys: dict[str, Any], local: bool) -> int | None:
        record, wishes = self.record, self._wishes
        nodes_then = record.nodes or 1
        keys["nodes"] = nodes = wishes.nodes or nodes_then
        ranks = record.ranks
        if wishes.ranks or nodes != nodes_then:
            keys.pop("ranks_per_node", None)
            ranks = wishes.ranks or (ranks and -(-ranks // nodes_then) * nodes)
        if wishes.instance:
            keys.pop("instance", None)
        if wishes.instance not in (None, "auto"):
            instance = find_instance(str(wishes.instance))
            keys["instance"] = instance.name
            fit = capacity(machine_of(instance), record.threads or 1, keys.get("smt") is True)
            if ranks and ranks > fit * nodes and not (wishes.ranks or keys.get("oversubscribe")):
                keys.pop("ranks_per_node", None)
                ranks = None
        if ranks and not local:
            if ranks % nodes:
                fix = "Give --ranks a multiple of --nodes."
                raise InputError(f"{ranks} ranks do not fill {nodes} nodes evenly", fix)
            keys["ranks_per_node"] = ranks // nodes

        table = keys.get(record.model)
        if isinstance(table, dict) and "layout" in table:
            if ranks != record.ranks:
                keys[record.model] = table | {"layout": "auto"}
            elif table["layout"] == "auto" and len(record.layout) == 2:
                keys[record.model] = table | {"layout": "{}x{}".format(*record.layout.values())}
        return ranks

    def _site(self, keys: dict[str, Any]) -> None:
        wishes = self._wishes
        if wishes.fabric or wishes.instance:
            keys["fabric"] = wishes.fabric or "auto"
            for key in OF_A_SITES_NETWORK:
                keys.pop(key, None)
        elif keys.get("fabric") == "shm" and keys["nodes"] > 1:
            keys["fabric"] = "auto"
        if "host_prefix" in keys and not os.path.isdir(str(keys["host_prefix"])):  # noqa: PTH112
            self._drop(f"host_prefix {keys.pop('host_prefix')}", "it is not here")
        if wishes.host_mpi:
            keys["host_mpi"] = str(wishes.host_mpi.absolute())
        elif "host_mpi" in keys and not library_in(Path(str(keys["host_mpi"]))):
            self._drop(f"host_mpi {keys.pop('host_mpi')}", "it is not here (--host-mpi names one)")
        binds, keys["binds"] = _words(keys.get("binds")), []
        for path in binds:
            if self._is_there(path) and bindable_top(Path(path)):
                keys["binds"].append(path)
            else:
                self._drop(f"the bind {path}", "it cannot be shown here")

        self._queues_options(keys)
        if wishes.setup is not None:
            keys["setup"] = list(filter(None, wishes.setup))
            return
        lines, keys["setup"] = _words(keys.get("setup")), []
        for line in lines:
            if WITHHELD in line:
                self._drop(f"the setup line `{line}`", "it held a credential")
            else:
                keys["setup"].append(line)

    def _queues_options(self, keys: dict[str, Any]) -> None:
        """Those of another scheduler than this site's name nothing that is here."""
        queue, asked = asked_options(self._wishes.options)
        if queue is None:
            recorded = (one for one in QUEUES if keys[one.key] and not queue_here().is_installed())
            queue = next(recorded, queue_here())
        for other in QUEUES:
            if other is not queue and keys.pop(other.key):
                self._drop(f"the table [{other.key}]", f"the job goes to {queue.name}")
        starter = scheduler_here() if self._wishes.here else queue
        if keys.get("launcher") == "srun" and starter.launcher != "srun":
            self._drop(f"the launcher {keys.pop('launcher')}", "Slurm does not start this run")
        carried = {}
        for option, value in keys[queue.key].items():
            if option in queue.carried_options and WITHHELD not in str(value):
                carried[option] = value
            elif option not in asked:
                name = f"{queue.submit_command.split()[0]}'s {queue.dashes}{option}"
                self._drop(name, f"only you can give it, with --{queue.key}")
        if time := asked.pop("time", keys.pop("time", "")):
            keys["time"] = time
        keys[queue.key] = {name: value for name, value in (carried | asked).items() if value != ""}

    def _variables(self, keys: dict[str, Any]) -> None:
        recorded = variables.affecting(self.record.environment)
        env = {
            name: value
            for name, value in recorded.items()
            if not variables.is_of_the_site(name)
            and name != "OMP_NUM_THREADS"
            and not value.endswith("/netCDF4/plugins")  # aircask 0.1.0 recorded its own
            and name.removeprefix("APPTAINERENV_") not in keys["env"]
        }
        env, keys["env"] = env | keys["env"], {}
        for name, value in env.items():
            if WITHHELD in str(value):
                self._drop(f"${name}", "it held a credential")
            else:
                keys["env"][name] = str(value)
        keys["env"][variables.RERUN_VARIABLE] = self.record.sha256

    def _check_its_files(self) -> None:
        """A result must lie in the new directory, since aircask moves a half-written one aside."""
        script, resume = self.job.script, self.job.tables.get("resume")
        if script and not any(place.name == script.name for place in self._tree.leaves):
            raise InputError(f"the record lacks the text of its script {script.name}")
        names = (resume.checkpoint, resume.result) if isinstance(resume, Resume) else ()
        for path in filter(None, names):
            self._place_of(path, "checkpoint or result")

    def _place_of(self, path: str, what: str) -> Path:
        places = self._places
        if ".." in Path(path).parts or "\0" in path or not places.covering(places.name(path)):
            raise InputError(f"the record's {what} {path} is outside the new directory")
        return places.place(places.name(path))

    def _is_there(self, path: str) -> bool:
        """Inside the view."""
        name = Path(path)
        if not name.is_absolute() or ".." in name.parts or "\0" in path:
            return False
        places, name = self._places, self._places.name(path)
        if places.covering(name) is None:
            return os.path.exists(name) or any(name in one.parents for one in places.folders)  # noqa: PTH110
        return places.place(name) in self._tree.folders or self._tree.holds(places.place(name))

    def _drop(self, what: str, why: str) -> None:
        self.checks.append(Check("left out", "warn", f"{what}, since {why}"))


def _warnings(job: Job) -> Iterator[Check]:
    if job.setup:
        fix = "--setup replaces them, and --setup '' leaves them out."
        yield Check("setup", "warn", "the setup lines run as you, outside the container", fix)
    names = (name for name in job.env if name != variables.RERUN_VARIABLE)
    if loading := list(filter(LOADS_CODE.fullmatch, names)):
        detail = f"these can change which code runs, on the host too: {', '.join(loading)}"
        yield Check("variables", "warn", detail)
    for folder in filter(None, (job.host_prefix, job.host_mpi)):
        yield Check("libraries", "warn", f"libraries are loaded from {folder}")


def _words(value: object) -> list[str]:
    if value is None or (isinstance(value, list) and all(isinstance(v, str) for v in value)):
        return value or []
    raise InputError(f"the record's job has {value!a:.60} where a list of texts belongs")
