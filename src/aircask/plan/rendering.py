"""A plan spelt out: for the launcher and the ranks' shell, and for --dry-run as text or JSON."""

import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from aircask.base.words import counted
from aircask.formats.topology import cpu_ranges
from aircask.plan.fabric import address_of_first
from aircask.plan.parts import Bind, Setting, shell_lines
from aircask.plan.proof import as_planned
from aircask.plan.run import NodePlan, Plan, RankPlan
from aircask.schedulers.interface import Pmi

STEP_FOLDER = Path("/dev/shm/aircask-ID/job")
WITNESS = "/opt/aircask/libexec/witness.so"


@dataclass(frozen=True)
class Step:
    command: tuple[str, ...]
    settings: tuple[Setting, ...]  # of the launcher itself
    files: Mapping[str, str]  # for the launcher, by the variable that is to name each
    relayed: bool  # mpirun's daemons must be carried to the other nodes


def plan_step(plan: Plan, folder: Path) -> Step:
    """One launch. `folder` has the same path on every node, and is local to each."""
    state = folder.parent
    enter = ["/bin/sh", str(state / "enter")]
    rank = ["/bin/sh", str(state / "rank"), str(folder)]
    scheduler = plan.route.scheduler

    if not plan.route.by_mpirun:
        tasks = {node.name: len(node.ranks) for node in plan.nodes}
        starter = scheduler.for_step(tasks, Pmi(plan.mpi.pmi, folder))
        settings = tuple(Setting(*setting) for setting in starter.settings)
        return Step((*starter.words, *enter, *rank), settings, starter.files, relayed=False)

    relayed = len(plan.nodes) > 1
    hosts = [(node.hostname if relayed else "localhost", len(node.ranks)) for node in plan.nodes]
    address = address_of_first(plan.fabric) if relayed else None
    relay = (str(state / "mpirun-relay"), str(folder))
    command = plan.mpi.launcher_command(hosts, address or hosts[0][0], relay)
    if scheduler.task_variable:  # hooks/mpirun-node says why
        command = ["env", "--block-signal=HUP,INT,QUIT,TERM,USR1,USR2", *command]
    command = ["/bin/sh", str(state / "mpirun-input"), str(folder), *command, *rank]
    if scheduler.task_variable:
        node_hook = ["/bin/sh", str(state / "mpirun-node"), str(folder), scheduler.task_variable]
        command = [*node_hook, *command]
    starter = scheduler.for_step({node.name: 1 for node in plan.nodes})
    settings = (
        *(Setting(*setting) for setting in starter.settings),
        *plan.route.settings,
        *plan.mpi.launcher_settings(relay, folder),
    )
    command = [*starter.words, *enter, *command]
    return Step(tuple(command), settings, starter.files, relayed)


def files_for_node(plan: Plan, node: NodePlan, folder: Path) -> dict[str, str]:
    """What hooks/rank sources on that node. Nodes that are alike get the same."""
    starter = plan.mpi if plan.route.by_mpirun else plan.route.scheduler
    own = (
        Setting("AIRCASK_RANKS", str(plan.ranks), "lets a program notice that it is alone"),
        Setting("AIRCASK_MPI", plan.mpi.library, "no other may be started"),
        *plan.mpi.rank_settings(folder),
    )
    job = [
        f". {shlex.quote(str(folder.parent / 'environment'))}",
        f"cd {shlex.quote(str(plan.workdir))} 2>/dev/null",  # by the user's name for it
        *shell_lines((*own, *plan.settings)),
        f"ulimit -S -l {_kibibytes(node.locked_memory_limit)}",
        f"ulimit -S -s {_kibibytes(node.stack_limit)}",
        f"aircask_witness={WITNESS}",
        f"aircask_local=${starter.local_rank_variable}",
        # Here and not on the launcher's command line, where a word such as ":" has a meaning.
        f"set -- {shlex.join(plan.command)}",
    ]
    files = {f"rank.{index}": _rank_file(rank) for index, rank in enumerate(node.ranks)}
    return files | {"job": "\n".join(job) + "\n"}


@lru_cache(maxsize=4096)  # most nodes of a job are alike
def _rank_file(rank: RankPlan) -> str:
    counter = Setting("AIRCASK_COUNTER", rank.network.counter, "read by aircask-probe")
    lines = shell_lines((*rank.settings, counter))
    return "\n".join([*lines, f"aircask_cpus={cpu_ranges(rank.place.cpus)}", ""])


def _kibibytes(limit: int | None) -> str:
    return "unlimited" if limit is None else str(limit // 1024)


def plan_as_json(plan: Plan) -> dict[str, Any]:
    fabric = as_planned(plan)
    libfabric = fabric.libfabric_version or plan.fabric.netstack.libfabric_version
    return {
        "image": plan.image.identity(),
        "command": plan.command,
        "workdir": plan.workdir,
        "ranks": plan.ranks,
        "nodes": len(plan.nodes),
        "threads": plan.threads,
        "launcher": plan.route.launcher,
        "launch_command": plan_step(plan, STEP_FOLDER).command,
        "fabric": asdict(fabric) | {"libfabric_version": libfabric},
        "binds": [asdict(bind) for bind in plan.folders],
        "environment": [asdict(setting) for setting in plan.settings],
        "placement": [_node_as_json(node) for node in plan.nodes],
        "notes": plan.notes,
    }


def _node_as_json(node: NodePlan) -> dict[str, Any]:
    ranks = [_rank_as_json(rank) for rank in node.ranks]
    return {"node": node.name, "binds": [asdict(bind) for bind in node.binds], "ranks": ranks}


def _rank_as_json(rank: RankPlan) -> dict[str, Any]:
    settings = [asdict(setting) for setting in rank.settings]
    return {"cpus": rank.place.cpus, "device": rank.network.device, "environment": settings}


def plan_as_text(plan: Plan) -> str:
    fabric = plan.fabric
    provider = f", provider {fabric.provider}" if fabric.provider else ""
    first = plan.nodes[0]
    lines = [
        f"image     {plan.image.path}",
        f"command   {shlex.join(plan.command)}",
        f"ranks     {plan.ranks}, on {counted(len(plan.nodes), 'node')}, "
        f"{counted(plan.threads, 'thread')} each",
        f"fabric    {fabric.name}{provider}, with the {fabric.netstack.origin}'s libraries",
        f"launcher  {plan.route.launcher} ({plan.route.reason})",
        f"          {shlex.join(plan_step(plan, STEP_FOLDER).command)}",
        f"\nbinds on {first.name}",
        *map(_bind_line, (*plan.folders, *first.binds)),
        "\nvariables of every rank",
        *map(_setting_line, plan.settings),
        "\nvariables of rank 0",
        *map(_setting_line, first.ranks[0].settings),
        "\nCPUs of each rank",
    ]
    for node in plan.nodes:
        cpus = " ".join(cpu_ranges(rank.place.cpus) for rank in node.ranks)
        lines.append(f"  {node.name}: {cpus}")
    return "\n".join([*lines, *(f"\nnote: {note}" for note in plan.notes)])


def _bind_line(bind: Bind) -> str:
    place = bind.source if bind.source == bind.target else f"{bind.source} as {bind.target}"
    return f"  {place}  # {bind.reason}"


def _setting_line(setting: Setting) -> str:
    if setting.value is None:
        return f"  unset {setting.name}  # {setting.reason}"
    return f"  {setting.name}={shlex.quote(setting.value)}  # {setting.reason}"
