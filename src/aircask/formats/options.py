"""The options of a launch, each declared once.

A field of LaunchOptions is an option of `aircask run`, a key of the job file, an argument in the
job's batch script and an entry in the record, from which a rerun takes it. RunRequest adds those
that a job file does not have.
"""
# ruff: noqa: RUF009  (`option` gives a field)

from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from aircask.base.errors import InputError

# Those that an image can have. Each has a folder among the recipes, and a table in a fabric's file.
MPI_NAMES = {"openmpi": "Open MPI", "mpich": "MPICH"}


class Option(NamedTuple):
    """An option whose default is a tuple may be repeated."""

    help: str
    kind: Callable[[str], object] = str  # str, bool, int, Path, or a function that tidies a text
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    most: int = 1_000_000  # of an int
    must_exist: bool = False  # of a Path
    flags: tuple[str, ...] = ()  # where the command line does not spell it as the field's name
    commands: tuple[str, ...] = ("run", "bench", "tune")
    rerun: bool = True  # False for what belongs to one site or run, and so is not repeated
    has_a_say: bool = True  # in the results. False for where and how fast a job runs


def option(default: object, *arguments: Any, **details: Any) -> Any:
    """The field of an option. What follows the default makes its Option."""
    return field(default=default, metadata={"option": Option(*arguments, **details)})


without_a_say = partial(option, has_a_say=False)


def _any_case(text: str) -> str:
    return text.strip().lower()


@dataclass(kw_only=True)
class _Pinning:
    ranks_per_node: int | None = option(None, "Default: spread evenly.", int, "N")
    threads: int | None = option(
        None,
        "Threads per rank. Default: OMP_NUM_THREADS, the job's CPUs per task, or 1.",
        int,
        "T",
        most=4096,
    )
    smt: bool = without_a_say(False, "Use every hardware thread of a core.", bool)
    oversubscribe: bool = without_a_say(False, "Let ranks share CPUs.", bool)
    unpinned: bool = without_a_say(False, "Leave the choice of CPUs to the kernel.", bool)
    instance: str | None = option(
        None, "The pinning template. Default: from the node.", metavar="NAME"
    )


@dataclass(kw_only=True)
class FabricRequest:
    """What the user asks of the network. `aircask doctor` takes these options too."""

    fabric: str = option(
        "auto",
        "auto, efa, infiniband, verbs, slingshot, tcp, shm, or a site's own.",
        _any_case,
        "NAME",
    )
    netstack: str = without_a_say(
        "auto",
        "Whose libfabric or UCX to load. auto prefers the host's.",
        choices=("auto", "host", "image"),
    )
    host_prefix: Path | None = without_a_say(
        None, "The host installation to take libfabric or UCX from.", Path, "DIR"
    )
    host_mpi: Path | None = option(
        None, "Run an MPICH image on the MPI that is installed there.", Path, "DIR"
    )
    interfaces: tuple[str, ...] = without_a_say(
        (),
        "The Ethernet interface for tcp. May be repeated.",
        metavar="NAME",
        flags=("--interface",),
    )
    ethernet: str = without_a_say(
        "single",
        "With several interfaces: use one, split the ranks over them, or stripe messages.",
        choices=("single", "split", "stripe"),
    )

    def __post_init__(self) -> None:
        for name in ("netstack", "ethernet"):
            value, choices = getattr(self, name), OPTIONS[name].choices
            if value not in choices:
                raise InputError(f"there is no {name} {value!r}", f"Choose {', '.join(choices)}.")
        if self.host_prefix and self.netstack == "image":
            raise InputError(
                "--host-prefix names the host's libraries, and --netstack image rules them out",
                "Leave one of the two out.",
            )

    @property
    def asks_for_host_library(self) -> bool:
        with_its_mpi = self.host_mpi and self.netstack != "image"
        return self.netstack == "host" or bool(self.host_prefix or with_its_mpi)


@dataclass(kw_only=True)
class LaunchOptions(FabricRequest, _Pinning):
    """What a job file and the command line can both ask for."""

    launcher: str = without_a_say(
        "auto",
        "In an allocation: Slurm's srun, or the image's mpirun.",
        choices=("auto", "srun", "mpirun"),
    )
    hostfile: Path | None = without_a_say(
        None, "Run on the hosts in this file, by ssh.", Path, "FILE", rerun=False
    )
    stage: Path | None = without_a_say(
        None, "Copy the image to this node-local folder.", Path, "DIR", rerun=False
    )
    binds: tuple[Path, ...] = without_a_say(
        (),
        "One more host path to show in the container. May be repeated.",
        Path,
        flags=("--bind",),
        commands=("run",),
    )
    read_only: tuple[Path, ...] = without_a_say(
        (),
        "A file or folder in which the ranks cannot write. May be repeated.",
        Path,
        commands=("run",),
    )
    writable: tuple[Path, ...] = without_a_say(
        (), "An exception to --read-only. May be repeated.", Path, commands=("run",)
    )
    inputs: tuple[Path, ...] = without_a_say(
        (),
        "For the record: a file or folder that the program reads. May be repeated.",
        Path,
        must_exist=True,
        flags=("--input",),
        commands=("run",),
    )
    tuning: str = option(
        "auto",
        "auto takes what `aircask tune` found for this shape. FILE may be a run's record.",
        metavar="auto|off|FILE",
        commands=("run", "bench"),
        rerun=False,
    )
    profile: str | None = without_a_say(
        None,
        "Write a profile of the program's MPI calls, for `aircask report`.",
        choices=("ipm",),
        commands=("run",),
        rerun=False,
    )

    def arguments(self, command: str = "run", without: Collection[str] = ()) -> list[str]:
        """Those that are not the defaults, as that command of aircask takes them."""
        words = []
        for name in JOB_OPTIONS:
            value, flag = getattr(self, name), OPTIONS[name].flags[-1]
            if value == DEFAULTS[name] or name in without or command not in OPTIONS[name].commands:
                continue
            for one in value if isinstance(value, tuple) else [value]:
                words.append(flag if one is True else f"{flag}={one}")
        return words


@dataclass
class RunRequest(LaunchOptions):
    """What the user asked `aircask run` for."""

    image: str
    command: tuple[str, ...]
    _: KW_ONLY
    ranks: int | None = option(
        None,
        "Ranks in all. Default: the allocation's tasks, or as many as fit.",
        int,
        "N",
        flags=("-n", "--ranks"),
    )
    image_sha256: str | None = option(
        None, "Refuse an image that has another.", metavar="CHECKSUM", commands=("run",)
    )
    record: Path | None = option(
        None, "Default: aircask-run.json.", Path, "FILE", commands=("run",)
    )


def _with_flags(name: str, declared: Option) -> Option:
    return declared._replace(flags=declared.flags or (f"--{name.replace('_', '-')}",))


_FIELDS = [one for one in fields(RunRequest) if one.metadata]
OPTIONS = {one.name: _with_flags(one.name, one.metadata["option"]) for one in _FIELDS}
DEFAULTS = {one.name: one.default for one in _FIELDS}
JOB_OPTIONS = tuple(one.name for one in fields(LaunchOptions))
