"""The plan of one run: every bind, variable and CPU, each with its reason."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from aircask.base.errors import AircaskError, Check, InputError
from aircask.formats.options import RunRequest
from aircask.formats.topology import Machine
from aircask.host.node import Node
from aircask.image.reading import Image
from aircask.plan.fabric import FabricPlan, RankNetwork, plan_fabric, rank_network
from aircask.plan.facts import Facts
from aircask.plan.fitness import check_cpu, check_locked_memory
from aircask.plan.host_mpi import USE_THE_IMAGES, choose_host_mpi
from aircask.plan.mpi import mpi_of
from aircask.plan.mpi.interface import Mpi
from aircask.plan.parts import Bind, Mending, Setting, bindable_top, override_notes, plan_binds
from aircask.plan.placement import Placement, RankPlace, capacity, place_ranks, unpinned
from aircask.plan.read_only import with_read_only
from aircask.schedulers import QUEUES
from aircask.schedulers.interface import PMI_NAMES, Allocation, Scheduler

NO_HDF5_LOCKS = Setting(
    "HDF5_USE_FILE_LOCKING", "FALSE", "HDF5 opens no file on a file system that has no flock"
)
LEAVE_OUT_THE_LAUNCHER = (
    "`aircask run` stands in the place of mpirun, mpiexec and srun, and starts its command once "
    "for each rank. Take the launcher out of the command or script."
)


@dataclass(frozen=True)
class Route:
    """Who starts the ranks: the scheduler through PMIx or PMI-2, or the image's own mpirun."""

    scheduler: Scheduler
    by_mpirun: bool
    reason: str
    settings: tuple[Setting, ...]
    notes: tuple[str, ...]

    @property
    def launcher(self) -> str:
        return "mpirun" if self.by_mpirun else self.scheduler.launcher


@dataclass(frozen=True)
class RankPlan:
    place: RankPlace
    network: RankNetwork

    @property
    def settings(self) -> tuple[Setting, ...]:
        return self.place.settings + self.network.settings


@dataclass(frozen=True)
class NodePlan(Node):
    """A node, with its part in the run."""

    binds: tuple[Bind, ...]
    ranks: tuple[RankPlan, ...]


@dataclass(frozen=True)
class Plan:
    image: Image
    mpi: Mpi
    command: tuple[str, ...]
    workdir: Path
    threads: int
    route: Route
    fabric: FabricPlan
    folders: tuple[Bind, ...]
    settings: tuple[Setting, ...]
    nodes: tuple[NodePlan, ...]
    notes: tuple[str, ...]

    @property
    def ranks(self) -> int:
        return sum(len(node.ranks) for node in self.nodes)

    @property
    def chosen_components(self) -> dict[str, str]:
        """The variable that names the MPI's collectives, if the plan sets it."""
        name = self.mpi.collectives_variable
        return {s.name: s.value for s in self.settings if s.name == name and s.value}

    @property
    def steady_sums(self) -> bool:
        """They must not depend on how the ranks are spread over the nodes, as GCHP's must not."""
        return bool(self.chosen_components)


def plan_run(request: RunRequest, facts: Facts, rejected: Mapping[str, str]) -> Plan:
    """`rejected` holds the host stacks that have been tried and have failed, and why."""
    nodes, manifest = facts.nodes, facts.image.manifest
    mpi = mpi_of(manifest)
    notes = _warnings([check_cpu(node, manifest) for node in nodes]) + _mixed_cpus(nodes)
    if request.host_mpi:
        mpi = choose_host_mpi(request.host_mpi, facts)
    route = _plan_route(request.launcher, mpi, facts)
    fabric = plan_fabric(request, facts, mpi, rejected)
    if fabric.description.locks_memory:
        notes += _warnings([check_locked_memory(node, fabric.name) for node in nodes])
    if bindable_top(facts.workdir) is None:
        notes.append(f"the ranks see the image's {facts.workdir}, not this machine's")

    if facts.allocation.shares_cpus and not request.unpinned:
        notes.append(
            f"the ranks are not pinned, since {facts.allocation.scheduler.name} does not say "
            "which CPUs are this job's. Ask for whole nodes"
        )

    placements = place(request, facts)
    notes += [warning for placement in placements for warning in placement.warnings]
    settings = (*route.settings, *fabric.settings)
    crowded = any(len(each.ranks) * each.threads > len(each.cpus) for each in placements)
    defaults = (*(mpi.yield_when_idle if crowded else ()), NO_HDF5_LOCKS)
    settings += tuple(each for each in defaults if each.name not in facts.environ)
    return Plan(
        image=facts.image,
        mpi=mpi,
        command=request.command,
        workdir=facts.workdir,
        threads=placements[0].threads,
        route=route,
        fabric=fabric,
        folders=with_read_only(plan_binds(facts.folders, request.binds), request, facts),
        settings=settings,
        nodes=tuple(map(partial(_plan_node, fabric), nodes, placements)),
        notes=tuple(dict.fromkeys([*route.notes, *fabric.notes, *notes])),
    )


def place(request: RunRequest, facts: Facts) -> list[Placement]:
    """Other runs may move the ranks, but never change their number or their threads."""
    machines = [node.machine for node in facts.nodes]
    threads = request.threads or _default_threads(request, facts)
    room = [capacity(machine, threads, request.smt) for machine in machines]
    for index, slots in zip(range(len(room)), facts.allocation.hosts.values(), strict=False):
        room[index] = min(room[index], slots or room[index])
    counts = _asked_counts(request, facts) or spread_ranks(request.ranks or sum(room), room)

    @cache  # most nodes of a job are alike
    def on_node(machine: Machine, ranks: int, taken: frozenset[int]) -> Placement:
        free = replace(machine, allowed_cpus=machine.allowed_cpus - taken)
        placement = place_ranks(
            free if ranks <= capacity(free, threads, request.smt) else machine,
            ranks,
            threads,
            instance=facts.instances[machine],
            smt=request.smt,
            oversubscribe=request.oversubscribe,
        )
        return (
            unpinned(placement) if request.unpinned or facts.allocation.shares_cpus else placement
        )

    taken = [facts.taken.get(node.name, frozenset()) for node in facts.nodes]
    return list(map(on_node, machines, counts, taken))


def _plan_node(fabric: FabricPlan, node: Node, placement: Placement) -> NodePlan:
    ranks = tuple(
        RankPlan(place, rank_network(fabric, node.name, index, place.numa_nodes))
        for index, place in enumerate(placement.ranks)
    )
    return NodePlan(**vars(node), binds=fabric.netstack.binds[node.name], ranks=ranks)


def with_mendings(plan: Plan, mendings: Iterable[Mending], environ: Mapping[str, str]) -> Plan:
    """What hooks/inherited.sh mends on one node is mended on all, unless the plan sets it."""
    found = {each.name: each for each in mendings}.values()
    planned = {plan.fabric.description.device_variable, *(each.name for each in plan.settings)}
    unplanned = [each for each in found if each.name not in planned]
    notes = [each.override_note(environ.get(each.name, "")) for each in unplanned if not each.quiet]
    return replace(
        plan,
        route=replace(plan.route, settings=(*found, *plan.route.settings)),  # for mpirun itself
        settings=(*(Setting(m.name, m.value, m.reason) for m in unplanned), *plan.settings),
        notes=(*plan.notes, *notes),
    )


def refuse_a_second_launcher(plan: Plan) -> None:
    name, *words = plan.command
    names_a_program = any(not word.startswith("-") for word in words)
    launchers = (*plan.mpi.launchers, *(queue.launcher for queue in QUEUES))
    if Path(name).name in launchers and names_a_program and plan.ranks > 1:
        raise AircaskError(f"each of {plan.ranks} ranks would run {name}", LEAVE_OUT_THE_LAUNCHER)


def _warnings(checks: Sequence[Check]) -> list[str]:
    """Raise on the first failure. One warning stands for all the nodes that share it."""
    for check in checks:
        if check.status == "fail":
            raise AircaskError(check.detail, check.fix)
    return [f"{check.detail}. {check.fix}" for check in checks if check.status == "warn"][:1]


def _mixed_cpus(nodes: Sequence[Node]) -> list[str]:
    counts = Counter(node.machine.cpu_model for node in nodes)
    if len(counts) == 1:
        return []
    example = {node.machine.cpu_model: node.name for node in reversed(nodes)}
    kinds = "; ".join(f"{n} with {model}, such as {example[model]}" for model, n in counts.items())
    return [f"the nodes have different CPUs, and the slowest will set the pace: {kinds}"]


def nodes_to_use(request: RunRequest, allocation: Allocation) -> int:
    available = allocation.nodes
    if request.ranks is None:
        return available
    if request.ranks_per_node is None:
        return min(available, request.ranks)
    needed = -(-request.ranks // request.ranks_per_node)
    if needed > available:
        raise InputError(
            f"{request.ranks} ranks at {request.ranks_per_node} per node need {needed} nodes, "
            f"and this run has {available}",
            "Allocate more nodes, or change the counts.",
        )
    return needed


def _asked_counts(request: RunRequest, facts: Facts) -> tuple[int, ...]:
    """Ranks per node, where the command line or the allocation spells them out."""
    nodes, tasks = len(facts.nodes), facts.allocation.tasks_per_node
    if per_node := request.ranks_per_node:
        total = request.ranks or per_node * nodes
        return tuple(min(per_node, total - index * per_node) for index in range(nodes))
    return tasks if tasks and request.ranks in (None, sum(tasks)) else ()


def _default_threads(request: RunRequest, facts: Facts) -> int:
    if facts.allocation.threads:
        return facts.allocation.threads
    inherited = facts.environ.get("OMP_NUM_THREADS", "").strip()
    if inherited.isdecimal() and int(inherited) > 0:
        return int(inherited)
    if not facts.allocation.cpus_per_task:
        return 1
    # The scheduler may be counting hardware threads, so take no more than there are cores for.
    cores = [capacity(node.machine, 1, request.smt) for node in facts.nodes]
    counts = _asked_counts(request, facts) or spread_ranks(request.ranks or len(cores), cores)
    fitting = min(have // ranks for have, ranks in zip(cores, counts, strict=True))
    return max(1, min(facts.allocation.cpus_per_task, fitting))


def spread_ranks(ranks: int, capacities: Sequence[int]) -> tuple[int, ...]:
    """One rank on each node, and each further one on the node that it fills least."""
    counts = [1] * len(capacities)
    room = [max(capacity, 0.5) for capacity in capacities]
    fullness = sorted((2 / room[index], index) for index in range(len(counts)))
    for _ in range(ranks - len(counts)):
        index = fullness[0][1]
        counts[index] += 1
        heapq.heapreplace(fullness, ((counts[index] + 1) / room[index], index))
    return tuple(counts)


def wants_pmix(launcher: str, mpi: Mpi, allocation: Allocation) -> bool:
    return launcher != "mpirun" and mpi.pmi == "pmix" and mpi.pmi in allocation.pmis


def _plan_route(launcher: str, mpi: Mpi, facts: Facts) -> Route:
    scheduler = facts.allocation.scheduler
    obstacle = _why_mpirun(launcher, mpi, facts.allocation, facts.nodes)
    if obstacle and not mpi.starts_under_mpirun:
        raise AircaskError(
            f"{mpi} starts only under srun, with Slurm's {mpi.pmi} plug-in, and the image's "
            f"mpirun would have to start the ranks, since {obstacle}",
            USE_THE_IMAGES,
        )
    if obstacle and launcher not in ("auto", "mpirun"):
        raise AircaskError(
            f"{launcher} cannot start the ranks: {obstacle}",
            "Leave out --launcher, and the image's mpirun will.",
        )
    settings: tuple[Setting, ...]
    if mpi.pmi != "pmix":
        settings = ()
    elif obstacle:
        reason = "the image's mpirun and its ranks have the same PMIx"
        settings = (Setting("PMIX_MCA_psec", None, reason), Setting("PMIX_MCA_gds", None, reason))
    else:
        settings = (
            Setting("PMIX_MCA_psec", "native", "the one security mode that needs no munge"),
            Setting("PMIX_MCA_gds", "hash", "the one storage mode that all PMIx versions share"),
            *(Setting(*setting) for setting in scheduler.pmix_settings),
        )
    notes = override_notes(settings, facts.environ)
    if obstacle and scheduler.launcher and launcher == "auto":
        notes.append(f"the image's mpirun starts the ranks, since {obstacle}")
    reason = obstacle or f"{scheduler.name} offers {PMI_NAMES[mpi.pmi]}"
    return Route(scheduler, bool(obstacle), reason, settings, tuple(notes))


def _why_mpirun(launcher: str, mpi: Mpi, allocation: Allocation, nodes: Sequence[Node]) -> str:
    if not allocation.scheduler.launcher:
        name = allocation.scheduler.name
        return f"this is a job of {name}" if allocation.job_id else "this is not a Slurm allocation"
    if launcher == "mpirun":
        return "it was asked for"
    if mpi.pmi not in allocation.pmis:
        return f"{allocation.scheduler.name} has no {PMI_NAMES[mpi.pmi]} plug-in"
    pmix = f"{allocation.scheduler.name}'s PMIx"
    for node in nodes if mpi.pmi == "pmix" else ():
        if node.pmix_security_modes is None:
            return f"{pmix} plug-in does not start on {node.name}"
        if "native" not in node.pmix_security_modes:
            modes = ", ".join(node.pmix_security_modes)
            return f"{pmix} on {node.name} accepts only {modes} credentials"
    return ""
